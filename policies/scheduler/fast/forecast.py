"""A dry run of the queue, which gives the approximate wait (AWT) of one more job.

Jobs are placed in order, by their estimates, and only as far as a question needs. A job's place
depends only on those ahead of it, so a change in the queue undoes only what comes after it.
"""

from peergrid.policies.nodes.node_profile import NodeProfile
from peergrid.policies.profile import Profile
from peergrid.policies.scheduler.entry import Entry
from peergrid.policies.timebase import NEVER
from .backlog import Backlog
from .bounds import Bounds
from .free_slots import FreeSlots
from .reservations import Reservations

SNAPSHOT_GAP = 16  # jobs, between the profiles that are kept for newcomers who go ahead of others


class Forecast:
    __slots__ = (
        *("backlog", "_bounds", "_free", "_holds_until", "_overtakes", "_profile"),
        *("_reservations", "_snapshots", "_starts"),
    )

    def __init__(
        self, backlog: Backlog, free: FreeSlots, reservations: Reservations | None, overtakes: bool
    ) -> None:
        self.backlog, self._free, self._reservations = backlog, free, reservations
        self._overtakes = overtakes
        self._profile: Profile | None = None  # what the jobs that are placed leave free
        self._starts: list[int] = []  # of those, which are the first in the backlog
        self._holds_until = NEVER  # after this, some job may have missed its start
        self._snapshots: dict[int, Profile] = {}  # by the number of jobs placed
        self._bounds = Bounds()

    def start_of(self, entry: Entry, ahead: int, now: int) -> int:
        """Of a job that has that many ahead of it in the backlog. It need not be queued."""
        profile, starts = self._place_first(ahead, now), self._starts
        if self._reservations and entry in self._reservations.starts:
            return self._reservations.starts[entry]
        if ahead == len(starts):
            return self._earliest(profile, entry, now)
        if self.backlog.entries[ahead] is entry:
            return starts[ahead]
        opens = now if self._overtakes or not ahead else starts[ahead - 1]
        return self._after_first(ahead).earliest(entry.width, entry.duration, opens)

    def free_after_all(self, now: int) -> tuple[Profile, NodeProfile | None]:
        profile = self._place_first(len(self.backlog.entries), now)
        profile.forget_before(now)
        return profile.copy(), None

    def busy_nodes(self, now: int, until: int) -> NodeProfile | None:
        """For a forecast that goes by work alone."""
        return None

    def add(self, entry: Entry, now: int) -> None:
        if self._starts:
            self._undo_from(self.backlog.ahead_of(entry))
        self.backlog.add(entry)

    def withdraw(self, entry: Entry) -> None:
        if self._starts and entry.is_counted:
            self._undo_from(self.backlog.ahead_of(entry))
        self.backlog.discard(entry)

    def absorb_starts(self, started: list[Entry], now: int) -> None:
        """The rest still holds if these starts were foreseen."""
        starts = self._starts
        for entry in started:
            place = self.backlog.discard(entry)
            if place is not None and place < len(starts) and starts[place] == now:
                del starts[place]
                self._snapshots.clear()
            elif self._profile:
                self.forget()

    def forget(self) -> None:
        self._profile = None
        self._starts.clear()

    def _place_first(self, count: int, now: int) -> Profile:
        profile, starts, reservations = self._profile, self._starts, self._reservations
        if profile and now > self._holds_until and not reservations:  # which move unforeseen
            self._holds_until = min(starts, default=NEVER)
        if profile is None or now > self._holds_until:
            starts.clear()
            self._snapshots.clear()
            self._bounds.clear()
            self._holds_until = now if reservations else NEVER
            profile = reservations.profile(now).copy() if reservations else self._free.profile(now)
            self._profile = profile
        for entry in self.backlog.entries[len(starts) : count]:
            if reservations and entry in reservations.starts:
                starts.append(NEVER)  # the profile has it already
                continue
            start = self._earliest(profile, entry, now)
            profile.add(start, start + entry.duration, -entry.width)
            starts.append(start)
            if start < self._holds_until:
                self._holds_until = start
        return profile

    def _earliest(self, profile: Profile, entry: Entry, now: int) -> int:
        """Behind all the jobs that are placed."""
        width, duration = entry.width, entry.duration
        if not self._overtakes:
            return profile.earliest(width, duration, self._starts[-1] if self._starts else now)
        return self._bounds.earliest(profile, width, duration, now)

    def _after_first(self, count: int) -> Profile:
        """Found by taking the later jobs out again, which needs no search."""
        starts, entries, snapshots = self._starts, self.backlog.entries, self._snapshots
        placed = -(-count // SNAPSHOT_GAP) * SNAPSHOT_GAP
        while placed < len(starts) and placed not in snapshots:
            placed += SNAPSHOT_GAP
        assert self._profile
        profile = (snapshots[placed] if placed < len(starts) else self._profile).copy()
        for place in reversed(range(count, min(placed, len(starts)))):
            if (start := starts[place]) != NEVER:
                profile.add(start, start + entries[place].duration, entries[place].width)
            if not place % SNAPSHOT_GAP:
                snapshots[place] = profile.copy()
        return profile

    def _undo_from(self, place: int) -> None:
        if place < len(self._starts):
            self._profile = self._after_first(place)
            del self._starts[place:]
            self._snapshots = {n: kept for n, kept in self._snapshots.items() if n <= place}
            self._bounds.clear()
