"""Conservative backfilling: every job gets a reservation, and no reservation gets later."""

from peergrid.policies.profile import Profile
from peergrid.policies.scheduler.entry import Entry
from peergrid.policies.scheduler.free_slots import FreeSlots
from peergrid.policies.scheduler.strict import Strict


class Conservative(Strict):
    """Needs no timer: a reservation begins where another job ends, and each end has a pass."""

    overtakes = True
    reserves = True

    def __init__(self, floor: FreeSlots) -> None:
        super().__init__(floor)
        self._profile = floor.profile(0)
        self._starts: dict[Entry, int] = {}
        self._has_gaps = False  # some reservation might move earlier

    def add(self, entry: Entry) -> bool:
        super().add(entry)
        return True

    def promised(self, entry: Entry) -> int | None:
        return self._starts.get(entry)

    def withdraw(self, entry: Entry, now: int) -> None:
        self._catch_up(now)
        self.remove(entry)
        if entry in self._starts:
            start = self._starts.pop(entry)
            self._profile.add(start, start + entry.duration, entry.width)
            self._has_gaps = True
            self._compress(now)

    def ended(self, now: int, free_from: int, end: int, width: int) -> None:
        if end > free_from:
            self._profile.add(free_from, end, width)
            self._has_gaps = True
        self._catch_up(now)
        self._compress(now)

    def floor_changed(self, now: int) -> None:
        self._profile = self.floor.profile(now)
        self._starts.clear()

    def start_jobs(self, now: int) -> list[Entry]:
        self._catch_up(now)
        starts = self._starts
        if len(starts) < len(self.queue):
            for entry in self.queue:
                if entry not in starts:
                    starts[entry] = self._profile.place(entry.width, entry.duration, now)
        due = [entry for entry in self.queue if starts[entry] == now]
        for entry in due:
            self.remove(entry)
            del starts[entry]
            self.floor.occupy(entry, now)
        return due

    def commitments(self, now: int) -> tuple[Profile, list[Entry]]:
        self._catch_up(now)
        return self._profile.copy(), [entry for entry in self.queue if entry not in self._starts]

    def _catch_up(self, now: int) -> None:
        if self._starts and min(self._starts.values()) < now:
            self.floor_changed(now)  # a paused scheduler slept through a start
        self._profile.forget_before(now)

    def _compress(self, now: int) -> None:
        """Re-place each waiting job once, in order, with the other reservations standing."""
        if not self._has_gaps:
            return
        self._has_gaps = False
        profile, starts = self._profile, self._starts
        for entry in self.queue:
            old = starts.get(entry, now)
            new = profile.earliest(entry.width, entry.duration, now, held_from=old)
            if new < old:
                profile.add(old, old + entry.duration, entry.width)
                profile.add(new, new + entry.duration, -entry.width)
                starts[entry] = new
                self._has_gaps = True
