"""Works out which slots would be free over time if a site had no jobs. A plan begins from this.

Even with no jobs, advance reservations set slots aside, and desktop owners take their nodes back.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache

from peergrid.policies.kernel.entry import Entry
from peergrid.policies.kernel.node_profile import NodeProfile
from peergrid.policies.kernel.profile import Profile
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.nodes.cluster import OFF, Cluster
from peergrid.policies.model.shares.agreement import EPOCH, Limit
from peergrid.policies.model.timebase import DAY, FAR, NEVER, WEEK
from .calendar import steady_from, unreserved
from .rules import Reservation, Rules, Window, names_of

# A calendar is laid out at most this far past `Layout.horizon`. That is enough even for a job that
# lasts longer, because past the horizon each week is like the last. A job that fits these weeks
# fits all later ones.
CALENDAR_REACH = 8 * WEEK


class Layout:
    """The free slots of a machine with no jobs, from one moment on.

    The slots are divided into *lanes*: one for each layer of time sharing, and then one for each
    name of advance reservations. A layout must be made again once the time reaches `valid_until`.
    """

    def __init__(
        self,
        now: int,
        rules: Rules,
        machine: Machine,
        slots: int,
        down: Sequence[int],
        owned: tuple[int, int],
        entries: Collection[Entry],
        spent: Callable[[str, int], int] = lambda account, now: 0,
    ) -> None:
        """Lay out the machine from `now` on.

        `owned` says how many slots the nodes' owners have taken back, and until when. `entries` are
        all the site's jobs, both running and waiting.
        """
        self.now, self.slots, self.available = now, slots, max(0, slots - owned[0])
        self._agreement, self._spent = machine.agreement, spent
        self._periods = self._agreement.periods if self._agreement else ()
        epoch = self._agreement.epoch if self._agreement else 0
        # A job is planned to last this many times its limit, since others share its nodes in time.
        self.stretch = rules.stretch
        if rules.layers > 1 and not rules.reservations:
            self.stretch = len({entry.lane for entry in entries if entry.is_on_nodes}) or 1
        # The *horizon* is the latest start that is worth trying on the empty machine. Later weeks
        # only repeat earlier ones, so a job that cannot start by then can never start.
        self.horizon = max(now, owned[1], steady_from(rules.reservations, self._periods))
        self.horizon += WEEK + epoch
        self.has_calendar = bool(rules.reservations or self._periods)
        # The layout is valid only for jobs no longer than `longest`, and only before `valid_until`.
        self.longest = self.valid_until = NEVER
        self._until = self.horizon
        # Reservations that do not recur are all over by the horizon, so they are laid out in full.
        if self._periods or rules.recurring_reservations:
            self.longest = max((entry.duration for entry in entries), default=0)
            self._until += min(self.stretch * self.longest, CALENDAR_REACH)
            self.valid_until = now + DAY - self._until % DAY
        if rules.changes_paces or epoch:
            self.valid_until = 0
        days = now // DAY, self._until // DAY + 1
        common, *reserved = _empty_lanes(rules.reservations, slots, *days)
        self.lanes = [lane.copy() for lane in (*[common] * rules.layers, *reserved)]
        for lane in self.lanes:
            lane.advance(now)
        for lane in self.lanes[: rules.layers] if owned[0] else ():
            lane.add(now, owned[1], -owned[0])
        self.nodes: list[NodeProfile] = []
        if cluster := machine.named_nodes:
            empty = _empty_nodes(cluster, tuple(down), rules.reservations, *days)
            self.nodes = [lane.copy(now) for lane in empty]

    def headroom(self, limit: Limit) -> "Profile | Budget":
        """What is left of a limit over time, while no job counts against it."""
        if limit.what == EPOCH and (agreement := self._agreement):
            spent = self._spent(str(limit.whose), self.now)
            return Budget(limit.most[0], agreement.epoch, agreement.epoch_began(self.now), spent)
        periods = self._periods if len(limit.most) > 1 else ()
        return _cap_over_time(limit.most, periods, self.now, self._until)


def busy_until(
    now: int, until: int, machine: Machine, slots: int, down: Sequence[int]
) -> tuple[Profile, NodeProfile | None]:
    """Return a machine that is full up to `until` and empty after it, in place of a plan."""
    nodes = None
    if cluster := machine.named_nodes:
        closure = list(range(machine.nodes)), Profile((now, until, NEVER), (-OFF, 0))
        nodes = NodeProfile.of(cluster.capacity_without(down), now, [closure])
    return Profile((now, until, NEVER), (0, slots)), nodes


@lru_cache(maxsize=256)
def _empty_lanes(
    reservations: tuple[Reservation, ...], slots: int, first_day: int, last_day: int
) -> list[Profile]:
    """Return a lane of the unreserved slots, followed by a lane for each reservation's name."""
    since, until = first_day * DAY, last_day * DAY
    lanes = [unreserved(reservations, slots, since, until)]
    for name in names_of(reservations):
        lanes.append(Profile((since, NEVER), (0,)))
        for reservation in (one for one in reservations if one.name == name):
            for start, end in reservation.window.spans(since, until):
                lanes[-1].add(start, end, reservation.slots)
    return lanes


@lru_cache(maxsize=16)
def _empty_nodes(
    cluster: Cluster,
    down: tuple[int, ...],
    reservations: tuple[Reservation, ...],
    first_day: int,
    last_day: int,
) -> list[NodeProfile]:
    """Return the same lanes as `_empty_lanes`, but as profiles of named nodes."""
    since, until = first_day * DAY, last_day * DAY
    capacity = cluster.capacity_without(down)
    lanes = [NodeProfile.of(capacity, since, _changes(reservations, OFF, since, until))]
    capacity[0] -= OFF
    for name in names_of(reservations):
        own = tuple(one for one in reservations if one.name == name)
        lanes.append(NodeProfile.of(capacity, since, _changes(own, -OFF, since, until)))
    return lanes


@lru_cache(maxsize=256)  # The result does not change when nodes go down or come up.
def _changes(
    reservations: tuple[Reservation, ...], taken: int, since: int, until: int
) -> list[tuple[list[int], Profile]]:
    """Group the nodes by the times at which they are reserved.

    Each group comes with a profile that drops by `taken` during those times.
    """
    reserved_in = defaultdict[int, list[Window]](list)
    for reservation in reservations:
        if next(reservation.window.spans(since, until), None):
            for node in reservation.nodes:
                reserved_in[node].append(reservation.window)
    alike = defaultdict[tuple[Window, ...], list[int]](list)
    for node, windows in reserved_in.items():
        alike[tuple(windows)].append(node)
    return [
        (nodes, unreserved([Reservation("", one, taken) for one in windows], 0, since, until))
        for windows, nodes in alike.items()
    ]


def _cap_over_time(
    most: tuple[int, ...], periods: tuple[Window, ...], now: int, until: int
) -> Profile:
    profile = _cap_by_day(most, periods, now // DAY, until // DAY + 1).copy()
    profile.advance(now)
    return profile


@lru_cache(maxsize=1024)
def _cap_by_day(
    most: tuple[int, ...], periods: tuple[Window, ...], first_day: int, last_day: int
) -> Profile:
    since, usual = first_day * DAY, most[0]
    profile = Profile((since, FAR, NEVER), (usual, NEVER))
    for window, own in zip(periods, most[1:], strict=True):
        for start, end in window.spans(since, last_day * DAY) if own != usual else ():
            profile.add(max(start, since), end, own - usual)
    return profile


class Budget:
    """What is left of an account's slot-time in each epoch.

    It has the methods of a profile, so that a plan can treat the two alike.
    """

    def __init__(self, each: int, epoch: int, began: int, spent: int) -> None:
        """`each` is the budget for one epoch. Epoch 0 is the present one, and starts at `began`."""
        self._each, self._epoch, self._began = each, epoch, began
        self._spent = Counter({0: spent})

    def earliest(self, width: int, duration: int, not_before: int) -> int:
        start, epoch, spent = not_before, self._epoch, self._spent
        while start < FAR and any(
            spent[number] + width * time > self._each
            for number, time in self._parts(start, start + duration)
        ):
            number, age = divmod(start - self._began, epoch)
            start = FAR if not age and number > max(spent) else start - age + epoch
        return start

    def advance(self, now: int) -> None:
        """Nothing is forgotten, since what was spent counts until its epoch ends."""

    def add(self, start: int, end: int, slots: int) -> None:
        for number, time in self._parts(start, end):
            self._spent[number] -= slots * time

    def _parts(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        epoch, start, end = self._epoch, start - self._began, end - self._began
        for number in range(start // epoch, (end - 1) // epoch + 1):
            yield number, min(end, (number + 1) * epoch) - max(start, number * epoch)
