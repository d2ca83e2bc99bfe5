"""The dry run of the queue on named nodes. It lasts only until a job starts or ends."""

from collections.abc import Sequence

from peergrid.policies.nodes.fit import Fit
from peergrid.policies.nodes.node_profile import NodeProfile, Span
from peergrid.policies.profile import Profile
from peergrid.policies.scheduler.entry import Entry
from peergrid.policies.timebase import NEVER
from .backlog import Backlog
from .forecast import Forecast
from .free_nodes import FreeNodes

# Placing a long queue anew for each bid would take most of a run's time. Its jobs keep their places
# in the forecast until the starts and ends since then come to a share of its length.
SHORT_QUEUE, STALE_SHARE = 16, 0.5


class _Placing:
    """Some jobs, placed in order."""

    def __init__(
        self, slots: Profile, nodes: NodeProfile, booked: dict[Entry, Span], overtakes: bool
    ) -> None:
        """`nodes` counts the `booked` jobs already. Each job that is placed is added to them."""
        self.slots, self.nodes, self.booked, self._overtakes = slots, nodes, booked, overtakes
        self.starts: dict[Entry, int] = {}
        self.holds_until = slots.times[1] - 1
        self._last_starts: dict[int, int] = {}  # by group, if nothing overtakes
        self._last_alike: dict[Fit, tuple[int, int]] = {}  # a longer job starts no sooner

    def append(self, entry: Entry, now: int) -> None:
        fit, duration = entry.fit, entry.duration
        assert fit
        if entry not in self.booked:
            self.booked[entry] = self.nodes.book(fit, self.earliest(entry, now), duration, now)
        start = self.starts[entry] = self.booked[entry][0]
        self.slots.add(start, start + duration, -entry.width)
        self.holds_until = min(self.holds_until, start)
        self._last_alike[fit] = duration, start
        if not self._overtakes:
            self._last_starts[entry.group] = start

    def earliest(self, entry: Entry, now: int) -> int:
        assert entry.fit
        duration, start = self._last_alike.get(entry.fit, (NEVER, now))
        not_before = max(now, self._last_starts.get(entry.group, now))
        not_before = max(not_before, start) if entry.duration >= duration else not_before
        return self.nodes.earliest(entry.fit, entry.duration, not_before)


class NodeForecast(Forecast):
    _free: FreeNodes

    def __init__(self, backlog: Backlog, free: FreeNodes, overtakes: bool, depth: int) -> None:
        super().__init__(backlog, free, None, overtakes)
        self.booked: dict[Entry, Span] = {}  # in the last layout
        self._depth = depth
        self._kept: _Placing | None = None  # of the backlog, to that depth
        self._planned_at = 0  # the count of starts and ends when all were last placed anew

    def start_of(self, entry: Entry, ahead: int, now: int) -> int:
        layout = self._whole(now)
        if entry in layout.starts:
            return layout.starts[entry]
        if ahead < len(layout.starts):
            layout = self._lay_out(self.backlog.entries[:ahead], now)
        return layout.earliest(entry, now)

    def free_after_all(self, now: int) -> tuple[Profile, NodeProfile | None]:
        layout = self._whole(now)
        slots = layout.slots.copy()
        slots.forget_before(now)
        return slots, layout.nodes.since(now)

    def busy_nodes(self, now: int, until: int) -> NodeProfile | None:
        return self._free.all_busy(now, until)

    def add(self, entry: Entry, now: int) -> None:
        place = self.backlog.ahead_of(entry)
        self.backlog.add(entry)
        if self._kept and place < len(self._kept.starts):
            self._kept = None
        elif self._kept and place < self._depth:
            self._kept.append(entry, now)

    def withdraw(self, entry: Entry) -> None:
        self.backlog.discard(entry)
        self._kept = None

    def absorb_starts(self, started: list[Entry], now: int) -> None:
        for entry in started:
            self.withdraw(entry)

    def forget(self) -> None:
        self._kept = None

    def _whole(self, now: int) -> _Placing:
        if self._kept is None or now > self._kept.holds_until:
            self._kept = self._lay_out(self.backlog.entries[: self._depth], now)
        return self._kept

    def _lay_out(self, queue: Sequence[Entry], now: int) -> _Placing:
        free = self._free
        changes = sum(group.changes for group in free.groups.values())
        if len(queue) <= SHORT_QUEUE or changes - self._planned_at > len(queue) * STALE_SHARE:
            self.booked, self._planned_at = {}, changes
        kept = self.booked
        self.booked = {e: kept[e] for e in queue if e in kept and kept[e][0] >= now}
        nodes = free.node_profile(now, list(self.booked.values()))
        layout = _Placing(free.profile(now), nodes, self.booked, self._overtakes)
        for entry in queue:
            layout.append(entry, now)
        return layout
