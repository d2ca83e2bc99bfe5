"""The rules by which a hub picks one of the sites that fit a job. `grid.selector` names one.

Each built-in rule gives every candidate a sort key, and the lowest key wins. Ties go to a seeded
draw. If a job has a rank expression, only the sites that it ranks highest are considered.
"""

from collections.abc import Callable, Sequence
from random import Random
from typing import TypeVar

from msgspec import Struct

from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.protocols.own.code import Guarded
from .quote import Quote

CPU_WEIGHT, MEMORY_WEIGHT = 6, 4
# The selector `art` picks the lowest approximate response time. For that rule, a hub's index finds
# the choice without weighing every site.
INDEXED_SELECTOR = "art"
Tied = TypeVar("Tied")


class Candidate(Struct, frozen=True, gc=False):
    """A site that fits a job, with the hub's forecast for the job there."""

    site: int
    machine: Machine
    quote: Quote
    free_cpus: int
    # This many CPUs would be left if the job started now. The number is negative if too few are
    # free.
    spare_cpus: int
    memory_use: float


def score(
    speed: float, load: float, memory: float, memory_use: float, min_speed: float, min_memory: float
) -> float:
    """The resource score of Li and Baker. A higher score is better."""
    cpu_part = CPU_WEIGHT * (1 - load) * speed / min_speed
    memory_part = MEMORY_WEIGHT * (1 - memory_use) * memory / min_memory
    return (cpu_part + memory_part) / (CPU_WEIGHT + MEMORY_WEIGHT)


class Selector:
    """Applies one rule, or a user's function. It remembers its choices, which some rules use."""

    def __init__(self, name: str, random: Random, own: Guarded | None = None) -> None:
        self._name, self._own = name, own
        self._random = random
        self.uses: dict[int, int] = {}
        self.last_use: dict[int, int] = {}
        self.last_site = -1
        self._turn = 0

    def pick(self, candidates: Sequence[Candidate], job: Job, now: int) -> Candidate:
        if any(candidate.quote.rank for candidate in candidates):
            best_rank = max(candidate.quote.rank for candidate in candidates)
            candidates = [c for c in candidates if c.quote.rank == best_rank]
        if own := self._own:
            bids = [own.bid(job, now, candidate.site, candidate.quote) for candidate in candidates]
            return candidates[own.choice(own.target, job, bids)]
        choice = self.draw(self.best(candidates, job))
        self._turn += 1
        self.uses[choice.site] = self.uses.get(choice.site, 0) + 1
        self.last_use[choice.site] = self._turn
        self.last_site = choice.site
        return choice

    def best(self, candidates: Sequence[Candidate], job: Job) -> list[Candidate]:
        """The candidates that share the lowest key."""
        keys = SELECTORS[self._name](self, candidates, job.home)
        best = min(keys)
        return [candidate for candidate, key in zip(candidates, keys, strict=True) if key == best]

    def draw(self, tied: Sequence[Tied]) -> Tied:
        return tied[0] if len(tied) == 1 else self._random.choice(tied)


SortKeys = list[tuple[float, ...]]


def _lowest_art(selector: Selector, sites: Sequence[Candidate], home: int) -> SortKeys:
    return [(c.quote.response, c.quote.utilization, c.site != home) for c in sites]


def _random(selector: Selector, sites: Sequence[Candidate], home: int) -> SortKeys:
    return [()] * len(sites)


def _round_robin(selector: Selector, sites: Sequence[Candidate], home: int) -> SortKeys:
    return [(c.site <= selector.last_site, c.site) for c in sites]


def _least_used(selector: Selector, sites: Sequence[Candidate], home: int) -> SortKeys:
    return [(c.quote.utilization, selector.uses.get(c.site, 0)) for c in sites]


def _least_recently_used(selector: Selector, sites: Sequence[Candidate], home: int) -> SortKeys:
    return [(selector.last_use.get(c.site, 0),) for c in sites]


def _most_free(selector: Selector, sites: Sequence[Candidate], home: int) -> SortKeys:
    return [(-c.free_cpus, c.quote.wait) for c in sites]


def _best_fit(selector: Selector, sites: Sequence[Candidate], home: int) -> SortKeys:
    return [(c.quote.wait, abs(c.spare_cpus)) for c in sites]


def _highest_score(selector: Selector, sites: Sequence[Candidate], home: int) -> SortKeys:
    min_speed = min(c.machine.speed for c in sites)
    min_memory = min(filter(None, (c.machine.memory_per_node for c in sites)), default=1)

    def of(c: Candidate) -> float:
        speed, memory = c.machine.speed, c.machine.memory_per_node or min_memory
        return score(speed, c.quote.utilization, memory, c.memory_use, min_speed, min_memory)

    return [(-of(c), c.quote.wait) for c in sites]


SELECTORS: dict[str, Callable[[Selector, Sequence[Candidate], int], SortKeys]] = {
    "art": _lowest_art,
    "random": _random,
    "round-robin": _round_robin,
    "least-used": _least_used,
    "least-recently-used": _least_recently_used,
    "most-free": _most_free,
    "best-fit": _best_fit,
    "score": _highest_score,
}
