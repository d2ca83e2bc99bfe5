"""The dry run of the queue on named nodes."""

from collections.abc import Iterable

from peergrid.policies.nodes.fit import Fit
from peergrid.policies.nodes.node_profile import NodeProfile, Span
from peergrid.policies.profile import Profile
from peergrid.policies.scheduler.entry import Entry
from peergrid.policies.timebase import NEVER
from .forecast import Forecast


class NodeForecast(Forecast):
    """It lasts only until a job starts or ends, which may move others."""

    def __init__(
        self,
        now: int,
        profile: Profile,
        nodes: NodeProfile,
        booked: dict[Entry, Span],
        queue: Iterable[Entry],
        overtakes: bool,
    ) -> None:
        """`nodes` counts the `booked` jobs already. Each job that is placed is added to them."""
        self.nodes, self.booked = nodes, booked
        self._last_starts: dict[int, int] = {}  # by group, if nothing overtakes
        self._last_alike: dict[Fit, tuple[int, int]] = {}  # as the bounds by width
        self._first_end = profile.times[1]
        super().__init__(now, profile, queue, overtakes)

    def append(self, entry: Entry, now: int) -> None:
        fit, duration = entry.fit, entry.duration
        assert fit
        if entry not in self.booked:
            self.booked[entry] = self.nodes.book(fit, self.earliest(entry, now), duration, now)
        start = self.starts[entry] = self.booked[entry][0]
        self.profile.add(start, start + duration, -entry.width)
        self.last_key, self._first_start = entry.key, None
        self._last_alike[fit] = duration, start
        if not self._overtakes:
            self._last_starts[entry.group] = start

    def earliest(self, entry: Entry, now: int) -> int:
        assert entry.fit
        duration, start = self._last_alike.get(entry.fit, (NEVER, now))
        not_before = max(now, self._last_starts.get(entry.group, now))
        not_before = max(not_before, start) if entry.duration >= duration else not_before
        return self.nodes.earliest(entry.fit, entry.duration, not_before)

    def holds_at(self, now: int) -> bool:
        return now < self._first_end and super().holds_at(now)
