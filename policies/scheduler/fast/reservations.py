"""Conservative backfilling on the fast path: every job has a reservation, and none gets later.

It needs no timer: a reservation begins where another job ends, and each end has a pass.
"""

from peergrid.policies.profile import Profile
from peergrid.policies.scheduler.entry import Entry
from .free_slots import FreeSlots


class Reservations:
    def __init__(self, free: FreeSlots, queue: list[Entry]) -> None:
        self.starts: dict[Entry, int] = {}
        self._free, self._queue, self._profile = free, queue, free.profile(0)
        self._has_gaps = False  # some reservation might move earlier

    def clear(self, now: int) -> None:
        self._profile = self._free.profile(now)
        self.starts.clear()

    def profile(self, now: int) -> Profile:
        if self.starts and min(self.starts.values()) < now:
            self.clear(now)  # a paused scheduler slept through a start
        self._profile.forget_before(now)
        return self._profile

    def due(self, now: int) -> list[Entry]:
        """Reserve for the new jobs, and take out those that start now."""
        profile, starts = self.profile(now), self.starts
        for entry in self._queue if len(starts) < len(self._queue) else ():
            if entry not in starts:
                starts[entry] = profile.place(entry.width, entry.duration, now)
        due = [entry for entry in self._queue if starts[entry] == now]
        for entry in due:
            del starts[entry]
        return due

    def cancel(self, entry: Entry, now: int) -> None:
        self.profile(now)
        if (start := self.starts.pop(entry, None)) is not None:
            self.give_back(now, start, start + entry.duration, entry.width)

    def give_back(self, now: int, free_from: int, end: int, width: int) -> None:
        """Then each waiting job is placed once more, in order, with the others standing."""
        if end > free_from:
            self._profile.add(free_from, end, width)
        has_gaps, self._has_gaps = self._has_gaps or end > free_from, False
        profile, starts = self.profile(now), self.starts
        for entry in self._queue if has_gaps else ():
            old = starts.get(entry, now)
            new = profile.earliest(entry.width, entry.duration, now, held_from=old)
            if new < old:
                profile.add(old, old + entry.duration, entry.width)
                profile.add(new, new + entry.duration, -entry.width)
                starts[entry], self._has_gaps = new, True
