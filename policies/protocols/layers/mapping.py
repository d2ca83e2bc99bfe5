"""Algorithms that give each job of a batch a site. They send nothing, and work on copies of plans.

The input is each job's options and each site's plan of free slots. An *option* gives the slots, the
time and the money that a job would need at one site. A *pick* is a job with its chosen option. The
result is a *mapping*, which is a list of picks in the order in which they are booked. The file has
three families of algorithms, in this order:

- Min-min, max-min and sufferage are greedy. Each takes one job at a time, and gives it the site
  where it ends first. They differ in which job goes next.
- Annealing, tabu search and a genetic algorithm search for the least makespan. Each begins with
  min-min's mapping, tries `grid.steps` others, and keeps the best.
- `Market` has Nimrod/G's strategies for jobs that share one deadline and one budget.
"""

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
    """The slots, the time and the money that one job would need at one site."""

    site: int
    width: int
    duration: int
    inward: int = 0
    outward: int = 0  # This is the time from the job's end until its result is home.
    cost: int = 0
    price: float = 0.0
    fit: Fit | None = None  # This is given only where nodes are named.


JobOptions = tuple[Option, ...]  # One job has an option for each site that it may use.
Pick = tuple[int, Option]  # A pick is a job's index in the batch, and its option.


class SitePlan:
    """A site's free slots over time, as jobs are booked in it.

    The inputs of those jobs are taken to arrive one after another.
    """

    def __init__(self, profile: Profile, ready: int, nodes: NodeProfile | None = None) -> None:
        """`ready` is the earliest time at which a job that is awarded now could start."""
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
        # The job needs both its nodes and its count of slots. The plan of slots heeds the job's
        # caps, and so may show less room than the plan of nodes does.
        while (start := self._nodes.earliest(fit.shapes, option.duration, staged)) < FAR:
            if (staged := self._profile.earliest(fit.cpus, option.duration, start)) == start:
                break
        return start

    def finish(self, option: Option) -> int:
        return self.start(option) + option.duration + option.outward

    def take(self, option: Option) -> int:
        """Book a job at its earliest start, and return its finish."""
        start = self.start(option)
        if start < FAR:
            self._profile.add(start, start + option.duration, -option.width)
            if self._nodes and option.fit:
                self._nodes.book(option.fit.shapes, start, option.duration, self._ready)
        self._link_free += option.inward
        return start + option.duration + option.outward


SitePlans = Mapping[int, SitePlan]  # The key is a site.


def copied(plans: SitePlans) -> dict[int, SitePlan]:
    return {site: plan.copy() for site, plan in plans.items()}


def book_picks(plans: SitePlans, picks: Sequence[Pick]) -> list[Pick]:
    """Book the picks, and return them in order of start. The jobs are awarded in that order."""
    starts = {job: plans[o.site].take(o) - o.duration - o.outward for job, o in picks}
    return sorted(picks, key=lambda pick: starts[pick[0]])


# An urgency turns a job's finish times, one for each site, into a number. The job with the lowest
# number goes next.
Urgency = Callable[[list[int]], int]


def _suffers_most(finishes: list[int]) -> int:
    """Return an urgency that puts first the job that would lose most at its second-best site."""
    best, *second = nsmallest(2, finishes)
    return best - second[0] if second else -(2**63)


GREEDY: dict[str, Urgency] = {
    "min-min": min,
    "max-min": lambda finishes: -min(finishes),
    "sufferage": _suffers_most,
}


def greedy(urgency: Urgency, jobs: Sequence[JobOptions], plans: SitePlans) -> list[Pick]:
    """Give the most urgent job the site where it ends first, until all the jobs have one."""
    plans = copied(plans)
    # Jobs with the same options have the same finishes, so they are weighed as one kind.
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
NEIGHBOURS = 12  # Tabu search weighs this many mappings for each move.
Score = tuple[int, int]  # A score is the last finish, and then the sum of all finishes.
Scored = tuple[Score, list[Pick]]


class Search:
    """The state that every search shares: the steps that are left, and the best mapping so far."""

    def __init__(
        self, jobs: Sequence[JobOptions], plans: SitePlans, random: Random, steps: int
    ) -> None:
        self.jobs, self.random, self.steps = jobs, random, steps
        self._plans = plans
        # This remembers the score of each list of options that one site has been given.
        self._known: dict[tuple[Option, ...], Score] = {}
        self.best = self._scored(greedy(GREEDY["min-min"], jobs, plans))

    def step(self, picks: list[Pick]) -> Scored:
        """Use one step to score a mapping, and keep the mapping if it is the best so far."""
        self.steps -= 1
        scored = self._scored(picks)
        if scored[0] < self.best[0]:
            self.best = scored
        return scored

    def near(self, picks: list[Pick]) -> list[Pick]:
        """A mapping in which one job has a new site or place in the order, or two trade sites."""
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
        """A mapping that is drawn at random."""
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


def _anneal(search: Search) -> None:
    """Simulated annealing. It accepts a worse mapping less often as the steps run out."""
    current, steps = search.best, search.steps
    usual = sum(option.duration for _, option in current[1]) / len(search.jobs)
    while search.steps > 0:
        heat = usual * 0.3 * 0.03 ** (1 - search.steps / steps)
        tried = search.step(search.near(current[1]))
        if search.random.random() < exp(min(0, (current[0][0] - tried[0][0]) / heat)):
            current = tried


def _tabu(search: Search) -> None:
    """Tabu search. Each move goes to the best nearby mapping that was not visited recently.

    The move is made even if that mapping is worse than the current mapping.
    """
    current = search.best
    recent: deque[frozenset[Pick]] = deque(maxlen=8 * NEIGHBOURS)
    while search.steps > 0:
        recent.append(frozenset(current[1]))
        tried = [search.step(search.near(current[1])) for _ in range(min(NEIGHBOURS, search.steps))]
        allowed = [one for one in tried if one is search.best or frozenset(one[1]) not in recent]
        current = min(allowed or tried, key=_score)


def _evolve(search: Search) -> None:
    """A genetic algorithm.

    A child has the first picks of one parent, the rest from the other, and one mutation.
    """
    random, first = search.random, search.best
    population = [
        first,
        *(search.step(search.anywhere()) for _ in range(POPULATION)[: search.steps]),
    ]
    while search.steps > 0:
        one, other = (min(random.sample(population, 2), key=_score)[1] for _ in range(2))
        head = dict(one[: random.randint(0, len(one))])
        picks = [*head.items(), *(pick for pick in other if pick[0] not in head)]
        child = search.step(search.near(picks))
        # A child replaces a rival of the same makespan, if any, so the population stays varied.
        twins = [one for one in population if one[0][0] == child[0][0]]
        rival = max(twins or population, key=_score)
        if twins or child[0] < rival[0]:
            population[population.index(rival)] = child


def _score(scored: Scored) -> Score:
    return scored[0]


SEARCHES: dict[str, Callable[[Search], None]] = {
    "genetic": _evolve,
    "annealing": _anneal,
    "tabu": _tabu,
}
MAPPINGS = (*GREEDY, *SEARCHES)


def map_batch(
    name: str, jobs: Sequence[JobOptions], plans: SitePlans, random: Random, steps: int
) -> list[Pick]:
    """Map a batch of jobs by the algorithm that `grid.mapping` names."""
    if name in GREEDY:
        return greedy(GREEDY[name], jobs, plans)
    search = Search(jobs, plans, random, steps)
    if len(set(jobs)) > 1:  # If all the jobs are alike, there is nothing to gain.
        SEARCHES[name](search)
    return search.best[1]


# A strategy makes a sort key from an option, its finish and all the job's options. The option with
# the lowest key wins.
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
    """A mapping that meets a deadline and a budget, with its last finish and its total cost."""

    picks: list[Pick]
    finish: int
    cost: int


class Market:
    """Finds mappings for a *bag*, which is a set of jobs that share a deadline and a budget."""

    def __init__(self, jobs: Sequence[JobOptions], plans: SitePlans) -> None:
        self._jobs, self._plans = jobs, plans
        self._cheapest = [min(option.cost for option in options) for options in jobs]
        self._largest_first = sorted(
            range(len(jobs)), key=lambda job: -min(o.width * o.duration for o in jobs[job])
        )

    def deal(self, strategy: str, deadline: int, budget: int) -> Deal | None:
        """Return a deal by the chosen strategy, or else by any other. Return None if all fail.

        Each strategy is greedy, so one may find a deal where another finds none.
        """
        deals = (
            self._try(name, deadline, budget) for name in dict.fromkeys([strategy, *STRATEGIES])
        )
        return next(filter(None, deals), None)

    def nearest(self, deadline: int, budget: int) -> list[tuple[int, int]]:
        """Counter-offers, as pairs of a deadline and a budget that could be met.

        The first offer stays as near to the deadline as it can, and may cost more than the budget.
        There may be a second offer, which stays as near to the budget as it can, and ends later.
        """
        least = sum(self._cheapest)
        fastest, cheapest = self._try("time", NEVER, NEVER), self._try("cost", NEVER, least)
        assert fastest and cheapest
        soon = (
            max(deadline, _whole_seconds(fastest.finish))
            if deadline < NEVER
            else _whole_seconds(cheapest.finish)
        )
        deals = (self._try(name, soon, NEVER) for name in STRATEGIES)
        cost = min(deal.cost for deal in deals if deal)
        offers = [(soon, cost if budget == NEVER else max(cost, budget))]
        if cost > budget and cost > least:
            budget, late = max(budget, least), _whole_seconds(cheapest.finish)
            while late - soon > SECOND:
                middle = _whole_seconds((soon + late) // 2 - SECOND // 2)
                soon, late = (soon, middle) if self.deal("cost", middle, budget) else (middle, late)
            offers.append((late, budget))
        return offers

    def _try(self, strategy: str, deadline: int, budget: int) -> Deal | None:
        """Give each job, largest first, the strategy's choice of site within the limits."""
        prefer, plans = STRATEGIES[strategy], copied(self._plans)
        # This much of the budget would be left if every job ran at its cheapest site.
        spare = budget - sum(self._cheapest)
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


def _whole_seconds(time: int) -> int:
    """Round a time up to a whole number of seconds."""
    return -(-time // SECOND) * SECOND
