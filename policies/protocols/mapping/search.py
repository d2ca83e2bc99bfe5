"""Searches for the mapping with the least makespan. Each begins at min-min's, and keeps its best.

A step is one mapping tried. A mapping is a list of picks, which each site takes in that order.
"""

from collections import deque
from collections.abc import Callable, Sequence
from math import exp
from random import Random

from .greedy import GREEDY, greedy
from .site_plan import JobOptions, Option, Pick, SitePlans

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
