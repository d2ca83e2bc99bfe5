"""Numbers for the CPUs of each stay. Schedulers only count them, but charts need places."""

from bisect import insort
from collections.abc import Iterable, Iterator
from heapq import heappop, heappush

Ranges = list[tuple[int, int]]  # each from its first CPU up to, but not including, its second
_UNBOUNDED = 2**62  # stays that share nodes in time go on above the machine's last CPU


def lowest_free(stays: Iterable[tuple[float, float, int]]) -> Iterator[Ranges]:
    """For one site's (start, end, CPUs), in order of start."""
    free: Ranges = [(0, _UNBOUNDED)]
    running: list[tuple[float, Ranges]] = []
    for start, end, cpus in stays:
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
