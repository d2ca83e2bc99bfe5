"""Conservative backfilling on the fast path: every job has a reservation, and none gets later.

It needs no timer: a reservation begins where another job ends, and each end has a pass.
"""

from heapq import heapify, heappop, heappush
from itertools import islice

from peergrid.policies.profile import Profile
from peergrid.policies.scheduler.entry import Entry, by_key
from .bounds import Bounds
from .free_slots import FreeSlots


class Reservations:
    def __init__(self, free: FreeSlots, queue: list[Entry]) -> None:
        self.starts: dict[Entry, int] = {}
        self._free, self._queue, self._profile = free, queue, free.profile(0)
        self._coming: list[tuple[int, int, Entry]] = []  # a heap of (start, arrival, job)
        self._bounds = Bounds()
        self._has_gaps = False  # some reservation might move earlier

    def clear(self, now: int) -> None:
        self._profile = self._free.profile(now)
        self.starts.clear()
        self._coming.clear()
        self._bounds.clear()

    def profile(self, now: int) -> Profile:
        if self._coming and self._coming[0][0] < now:
            self.clear(now)  # a paused scheduler slept through a start
        self._profile.forget_before(now)
        return self._profile

    def due(self, now: int) -> list[Entry]:
        """Reserve for the new jobs, and take out those that start now."""
        profile, starts, coming = self.profile(now), self.starts, self._coming
        if new := len(self._queue) - len(starts):
            from_the_end = (entry for entry in reversed(self._queue) if entry not in starts)
            for entry in reversed(list(islice(from_the_end, new))):
                start = self._bounds.earliest(profile, entry.width, entry.duration, now)
                profile.add(start, start + entry.duration, -entry.width)
                starts[entry] = start
                heappush(coming, (start, entry.key[1], entry))
        due = []
        while coming and coming[0][0] == now:
            due.append(heappop(coming)[2])
            del starts[due[-1]]
        return sorted(due, key=by_key)

    def cancel(self, entry: Entry, now: int) -> None:
        self.profile(now)
        if (start := self.starts.pop(entry, None)) is not None:
            self._sort_coming()
            self.give_back(now, start, start + entry.duration, entry.width)

    def give_back(self, now: int, free_from: int, end: int, width: int) -> None:
        """Then each waiting job is placed once more, in order, with the others standing."""
        if end > free_from:
            self._profile.add(free_from, end, width)
        has_gaps, self._has_gaps = self._has_gaps or end > free_from, False
        profile, starts = self.profile(now), self.starts
        if not has_gaps:
            return
        self._bounds.clear()
        for entry in self._queue:
            old = starts.get(entry, now)
            new = profile.earliest(entry.width, entry.duration, now, held_from=old)
            if new < old:
                profile.add(old, old + entry.duration, entry.width)
                profile.add(new, new + entry.duration, -entry.width)
                starts[entry], self._has_gaps = new, True
        if self._has_gaps:
            self._sort_coming()

    def _sort_coming(self) -> None:
        self._coming = [(start, entry.key[1], entry) for entry, start in self.starts.items()]
        heapify(self._coming)
