"""What a job would take at each site, and each site's future as jobs are pencilled in."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from heapq import nsmallest
from math import exp
from random import Random

from msgspec import Struct

from peergrid.policies.kernel.node_profile import NodeProfile
from peergrid.policies.kernel.profile import Profile
from peergrid.policies.model.nodes.fit import Fit
from peergrid.policies.model.timebase import FAR, NEVER, SECOND


class Option(Struct, frozen=True, gc=False):
    """One job at one site."""

    site: int
    width: int
    duration: int
    inward: int = 0
    outward: int = 0  # until its result is home
    cost: int = 0
    price: float = 0.0
    fit: Fit | None = None  # where nodes are named


JobOptions = tuple[Option, ...]  # of one job
Pick = tuple[int, Option]  # a job's place in the batch, and where it goes


class SitePlan:
    """Inputs are taken to arrive one after another."""

    def __init__(self, profile: Profile, ready: int, nodes: NodeProfile | None = None) -> None:
        """`ready` is when an award made now could start."""
        self._profile, self._ready, self._link_free = profile, ready, ready
        self._nodes = nodes

    def copy(self) -> "SitePlan":
        plan = SitePlan(self._profile.copy(), self._ready, self._nodes and self._nodes.copy())
        plan._link_free = self._link_free
        return plan

    def start(self, option: Option) -> int:
        staged = self._link_free + option.inward if option.inward else self._ready
        if not (self._nodes and (fit := option.fit)):
            return self._profile.earliest(option.width, option.duration, staged)
        # The count of slots may be less than the nodes have, since it heeds the job's caps.
        while (start := self._nodes.earliest(fit.shapes, option.duration, staged)) < FAR:
            if (staged := self._profile.earliest(fit.cpus, option.duration, start)) == start:
                break
        return start

    def finish(self, option: Option) -> int:
        return self.start(option) + option.duration + option.outward

    def take(self, option: Option) -> int:
        """Returns the finish."""
        start = self.start(option)
        if start < FAR:
            self._profile.add(start, start + option.duration, -option.width)
            if self._nodes and option.fit:
                self._nodes.book(option.fit.shapes, start, option.duration, self._ready)
        self._link_free += option.inward
        return start + option.duration + option.outward


SitePlans = Mapping[int, SitePlan]  # by site. Planners work on copies.


def copied(plans: SitePlans) -> dict[int, SitePlan]:
    return {site: plan.copy() for site, plan in plans.items()}


def pencil_in(plans: SitePlans, picks: Sequence[Pick]) -> list[Pick]:
    """Returns them in order of start, which is the order in which sites should get them."""
    starts = {job: plans[o.site].take(o) - o.duration - o.outward for job, o in picks}
    return sorted(picks, key=lambda pick: starts[pick[0]])


# From the finish of a job at each site: the job with the lowest goes next.
Urgency = Callable[[list[int]], int]


def _suffers_most(finishes: list[int]) -> int:
    best, *second = nsmallest(2, finishes)
    return best - second[0] if second else -(2**63)


GREEDY: dict[str, Urgency] = {
    "min-min": min,
    "max-min": lambda finishes: -min(finishes),
    "sufferage": _suffers_most,
}


def greedy(urgency: Urgency, jobs: Sequence[JobOptions], plans: SitePlans) -> list[Pick]:
    plans = copied(plans)
    alike: dict[JobOptions, deque[int]] = {}
    for job, options in enumerate(jobs):
        alike.setdefault(options, deque()).append(job)
    kinds = [(left, own, [plans[o.site].finish(o) for o in own]) for own, left in alike.items()]
    picks = []
    while kinds:
        left, own, finishes = min(kinds, key=lambda kind: urgency(kind[2]))
        chosen = own[finishes.index(min(finishes))]
        picks.append((left.popleft(), chosen))
        plan = plans[chosen.site]
        plan.take(chosen)
        kinds = [kind for kind in kinds if kind[0]]
        for _, own, finishes in kinds:
            for number, option in enumerate(own):
                if option.site == chosen.site:
                    finishes[number] = plan.finish(option)
    return picks


POPULATION = 24
NEIGHBOURS = 12  # that tabu search weighs for each move
Score = tuple[int, int]  # the last finish, then the sum of them all
Scored = tuple[Score, list[Pick]]


class Space:
    def __init__(
        self, jobs: Sequence[JobOptions], plans: SitePlans, random: Random, steps: int
    ) -> None:
        self.jobs, self.random, self.steps = jobs, random, steps
        self._plans = plans
        self._known: dict[tuple[Option, ...], Score] = {}  # for what one site is given
        self.best = self._scored(greedy(GREEDY["min-min"], jobs, plans))

    def step(self, picks: list[Pick]) -> Scored:
        self.steps -= 1
        scored = self._scored(picks)
        if scored[0] < self.best[0]:
            self.best = scored
        return scored

    def near(self, picks: list[Pick]) -> list[Pick]:
        """One job moves to another site or turn, or two trade sites."""
        random, picks = self.random, picks.copy()
        first, second = random.randrange(len(picks)), random.randrange(len(picks))
        (job, here), (other, there) = picks[first], picks[second]
        if random.random() < 0.5:
            del picks[first]
            picks.insert(second, (job, random.choice(self.jobs[job])))
        else:
            picks[first] = other, next((o for o in self.jobs[other] if o.site == here.site), there)
            picks[second] = job, next((o for o in self.jobs[job] if o.site == there.site), here)
        return picks

    def anywhere(self) -> list[Pick]:
        order = self.random.sample(range(len(self.jobs)), len(self.jobs))
        return [(job, self.random.choice(self.jobs[job])) for job in order]

    def _scored(self, picks: list[Pick]) -> Scored:
        by_site: dict[int, list[Option]] = {}
        for _, option in picks:
            by_site.setdefault(option.site, []).append(option)
        scores = [self._score_at(site, tuple(options)) for site, options in by_site.items()]
        return (max(last for last, _ in scores), sum(total for _, total in scores)), picks

    def _score_at(self, site: int, options: tuple[Option, ...]) -> Score:
        if (score := self._known.get(options)) is None:
            finishes = list(map(self._plans[site].copy().take, options))
            score = self._known[options] = max(finishes), sum(finishes)
        return score


def _anneal(space: Space) -> None:
    current, steps = space.best, space.steps
    usual = sum(option.duration for _, option in current[1]) / len(space.jobs)
    while space.steps > 0:
        heat = usual * 0.3 * 0.03 ** (1 - space.steps / steps)
        tried = space.step(space.near(current[1]))
        if space.random.random() < exp(min(0, (current[0][0] - tried[0][0]) / heat)):
            current = tried


def _tabu(space: Space) -> None:
    """It takes the best move that leads to no recent division of the jobs, even if it is worse."""
    current = space.best
    recent: deque[frozenset[Pick]] = deque(maxlen=8 * NEIGHBOURS)
    while space.steps > 0:
        recent.append(frozenset(current[1]))
        tried = [space.step(space.near(current[1])) for _ in range(min(NEIGHBOURS, space.steps))]
        allowed = [one for one in tried if one is space.best or frozenset(one[1]) not in recent]
        current = min(allowed or tried, key=_score)


def _evolve(space: Space) -> None:
    """A child has the first picks of one parent and the rest of the other, and one mutation."""
    random, first = space.random, space.best
    population = [first, *(space.step(space.anywhere()) for _ in range(POPULATION)[: space.steps])]
    while space.steps > 0:
        one, other = (min(random.sample(population, 2), key=_score)[1] for _ in range(2))
        head = dict(one[: random.randint(0, len(one))])
        picks = [*head.items(), *(pick for pick in other if pick[0] not in head)]
        child = space.step(space.near(picks))
        # It replaces a rival of the same makespan, if any, so that the stock stays varied.
        twins = [one for one in population if one[0][0] == child[0][0]]
        rival = max(twins or population, key=_score)
        if twins or child[0] < rival[0]:
            population[population.index(rival)] = child


def _score(scored: Scored) -> Score:
    return scored[0]


SEARCHES: dict[str, Callable[[Space], None]] = {
    "genetic": _evolve,
    "annealing": _anneal,
    "tabu": _tabu,
}
MAPPINGS = (*GREEDY, *SEARCHES)


def map_batch(
    name: str, jobs: Sequence[JobOptions], plans: SitePlans, random: Random, steps: int
) -> list[Pick]:
    if name in GREEDY:
        return greedy(GREEDY[name], jobs, plans)
    space = Space(jobs, plans, random, steps)
    if len(set(jobs)) > 1:  # among equal jobs there is nothing to gain
        SEARCHES[name](space)
    return space.best[1]


# From an option, its finish and the job's other options: the lowest wins.
Strategy = Callable[[Option, int, JobOptions], tuple[int, ...]]
STRATEGIES: dict[str, Strategy] = {
    "cost": lambda option, finish, others: (option.cost, option.site),
    "time": lambda option, finish, others: (finish, option.cost),
    "cost-time": lambda option, finish, others: (
        min(other.cost for other in others if other.price == option.price),
        finish,
    ),
}


class Deal(Struct, frozen=True):
    picks: list[Pick]
    finish: int
    cost: int


class Market:
    def __init__(self, jobs: Sequence[JobOptions], plans: SitePlans) -> None:
        self._jobs, self._plans = jobs, plans
        self._cheapest = [min(option.cost for option in options) for options in jobs]
        self._largest_first = sorted(
            range(len(jobs)), key=lambda job: -min(o.width * o.duration for o in jobs[job])
        )

    def deal(self, strategy: str, deadline: int, budget: int) -> Deal | None:
        """Each is greedy, so where the chosen one finds no way, another still may."""
        deals = (
            self._try(name, deadline, budget) for name in dict.fromkeys([strategy, *STRATEGIES])
        )
        return next(filter(None, deals), None)

    def nearest(self, deadline: int, budget: int) -> list[tuple[int, int]]:
        """Deadlines with budgets that would do: one gives way on money, and one on time."""
        least = sum(self._cheapest)
        fastest, cheapest = self._try("time", NEVER, NEVER), self._try("cost", NEVER, least)
        assert fastest and cheapest
        soon = (
            max(deadline, _whole(fastest.finish)) if deadline < NEVER else _whole(cheapest.finish)
        )
        deals = (self._try(name, soon, NEVER) for name in STRATEGIES)
        cost = min(deal.cost for deal in deals if deal)
        offers = [(soon, cost if budget == NEVER else max(cost, budget))]
        if cost > budget and cost > least:
            budget, late = max(budget, least), _whole(cheapest.finish)
            while late - soon > SECOND:
                middle = _whole((soon + late) // 2 - SECOND // 2)
                soon, late = (soon, middle) if self.deal("cost", middle, budget) else (middle, late)
            offers.append((late, budget))
        return offers

    def _try(self, strategy: str, deadline: int, budget: int) -> Deal | None:
        prefer, plans = STRATEGIES[strategy], copied(self._plans)
        spare = budget - sum(self._cheapest)  # once every job is sure of its cheapest site
        picks, last = [], 0
        for job in self._largest_first:
            options, most = self._jobs[job], self._cheapest[job] + spare
            able = [
                (prefer(option, finish, options), number)
                for number, option in enumerate(options)
                if option.cost <= most and (finish := plans[option.site].finish(option)) <= deadline
            ]
            if not able:
                return None
            chosen = options[min(able)[1]]
            spare = most - chosen.cost
            last = max(last, plans[chosen.site].take(chosen))
            picks.append((job, chosen))
        return Deal(picks, last, sum(option.cost for _, option in picks))


def _whole(time: int) -> int:
    return -(-time // SECOND) * SECOND
