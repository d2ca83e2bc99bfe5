"""Assigns numbered CPUs to the jobs of a finished schedule.

Schedulers only count CPUs, but a Gantt chart and Batsim's format need to say which ones a job had.
The numbers are made up afterwards, and had no effect on the run.
"""

from bisect import insort
from collections.abc import Iterable, Iterator
from heapq import heappop, heappush

# A range (first, end) holds the CPUs from `first` up to, but not including, `end`.
Ranges = list[tuple[int, int]]
# CPU numbers are not limited to the site's size, because jobs that take turns on the same CPUs each
# get numbers of their own.
_UNBOUNDED = 2**62


def lowest_free(allocations: Iterable[tuple[float, float, int]]) -> Iterator[Ranges]:
    """Give each allocation the lowest CPUs that are free at its start.

    Each allocation is (start, end, number of CPUs). They must all be at one site, and in order of
    start.
    """
    free: Ranges = [(0, _UNBOUNDED)]
    running: list[tuple[float, Ranges]] = []
    for start, end, cpus in allocations:
        while running and running[0][0] <= start:
            for span in heappop(running)[1]:
                insort(free, span)
        taken: Ranges = []
        while cpus:
            first, last = free.pop(0)
            while free and free[0][0] == last:
                last = free.pop(0)[1]
            if last - first > cpus:
                free.insert(0, (first + cpus, last))
                last = first + cpus
            taken.append((first, last))
            cpus -= last - first
        heappush(running, (end, taken))
        yield taken
