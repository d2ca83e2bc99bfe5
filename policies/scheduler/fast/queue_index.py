"""Lets backfilling skip the stretches of a long queue in which no job could start.

A stretch is a range of keys. Its summary may still count jobs that have left, which costs only a
look, after which it is made anew. So the index need only be told of jobs that come.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterator

from peergrid.policies.scheduler.entry import Entry, by_key
from peergrid.policies.timebase import NEVER

STRETCH = 128  # jobs
Shortest = list[tuple[int, int]]  # in order, each width with its shortest duration
# The idle slots; how long a job may take them for; and how many it may take for longer.
Opening = tuple[int, int, int]


class QueueIndex:
    __slots__ = ("_last_keys", "_queue", "_summaries")

    def __init__(self, queue: list[Entry]) -> None:
        self._queue = queue
        self._last_keys: list[tuple[float, int]] = []
        self._summaries: list[Shortest] = []

    def note(self, entry: Entry) -> None:
        if (stretch := bisect_left(self._last_keys, entry.key)) < len(self._summaries):
            insort(self._summaries[stretch], (entry.width, entry.duration))

    def candidates(self, room: Callable[[], Opening]) -> Iterator[Entry]:
        """In order, at least the jobs that fit the room, which may shrink on the way."""
        queue, last_keys, summaries = self._queue, self._last_keys, self._summaries
        passed = bisect_left(last_keys, queue[0].key)
        del last_keys[:passed], summaries[:passed]
        stretch = 0
        while (stretch := self._next_with_a_fit(stretch, *room())) < len(summaries):
            first, end = self._start_of(stretch), self._start_of(stretch + 1)
            stretch += self._sum_up(stretch, 1, queue[first:end])
            yield from queue[first:end]
        rest = queue[self._start_of(stretch) :]
        if len(rest) >= STRETCH:
            self._sum_up(stretch, 0, rest)
        yield from rest

    def _start_of(self, stretch: int) -> int:
        return bisect_right(self._queue, self._last_keys[stretch - 1], key=by_key) if stretch else 0

    def _next_with_a_fit(self, first: int, idle: int, window: int, extra: int) -> int:
        for stretch, summary in enumerate(self._summaries[first:], first):
            for width, duration in summary:
                if width > idle:
                    break
                if duration <= window or width <= extra:
                    return stretch
        return len(self._summaries)

    def _sum_up(self, stretch: int, replaced: int, jobs: list[Entry]) -> int:
        """Returns how many stretches the jobs make."""
        size = STRETCH if len(jobs) >= 2 * STRETCH else 2 * STRETCH
        parts = [jobs[first : first + size] for first in range(0, len(jobs), size)]
        self._last_keys[stretch : stretch + replaced] = [part[-1].key for part in parts]
        self._summaries[stretch : stretch + replaced] = map(_summary, parts)
        return len(parts)


def _summary(jobs: list[Entry]) -> Shortest:
    shortest: dict[int, int] = {}
    for entry in jobs:
        if entry.duration < shortest.get(entry.width, NEVER):
            shortest[entry.width] = entry.duration
    return sorted(shortest.items())
