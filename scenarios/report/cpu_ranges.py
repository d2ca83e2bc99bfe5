"""Assigns numbered CPUs to the jobs of a finished schedule.

Schedulers only count CPUs, but a Gantt chart and Batsim's format need to say which ones a job had.
The numbers are made up afterwards, and had no effect on the run.
"""

from bisect import insort
from collections.abc import Iterable, Iterator
from heapq import heappop, heappush

# Each range runs from its first CPU up to, but not including, its second.
Ranges = list[tuple[int, int]]
# The numbers have no upper bound, because jobs that take turns on the same CPUs each get their own.
_UNBOUNDED = 2**62


def lowest_free(allocations: Iterable[tuple[float, float, int]]) -> Iterator[Ranges]:
    """Give each allocation the lowest CPUs that are free at its start.

    The allocations are one site's, as (start, end, CPUs), in order of start.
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
