"""Min-min, max-min and sufferage: each gives one job at a time the site where it ends first."""

from collections import deque
from collections.abc import Callable, Sequence
from heapq import nsmallest

from .site_plan import JobOptions, Pick, SitePlans, copied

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
