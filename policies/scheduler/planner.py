"""The plan of a machine's free capacity over time, by estimates.

Capacity comes in *lanes*: one for each layer of time sharing, and then one for each reservation,
whose nodes belong to the first layer. A limit on running jobs is planned like a lane in which
each job takes one slot, and so is each limit of the site's agreement. Where nodes are named, a job
needs room on them too.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache

from peergrid.policies.machine import Machine
from peergrid.policies.profile import Profile
from peergrid.policies.resources import NodeShares
from peergrid.policies.shares.agreement import CPU, EPOCH, LENT, Limit
from peergrid.policies.shares.headroom import Budget, cap_over_time
from peergrid.policies.timebase import DAY, FAR, FULL_RATE, NEVER
from .calendar import WEEK, steady_from, unreserved
from .entry import Entry
from .node_lanes import NodeLanes
from .rules import Reservation, Rules

Reserved = dict[Entry, tuple[int, int, NodeShares]]  # each job's start, lane and nodes
LONGEST = FAR // 1024  # that a job is planned to last
# How far past the horizon a calendar is laid out, at most. Since it repeats each week, a job that
# starts within the horizon and fits that far fits for any length of time.
CALENDAR_REACH = 8 * WEEK


class Planner:
    def __init__(
        self,
        now: int,
        rules: Rules,
        machine: Machine,
        slots: int,
        down: Sequence[int],
        owned: tuple[int, int],
        entries: Sequence[Entry],
        spent: Callable[[str, int], int] = lambda account, now: 0,
    ) -> None:
        """`owned` is the slots that owners have, and until when. `entries` are all the jobs."""
        self.now, self._machine, agreement = now, machine, machine.agreement
        self.available = max(0, slots - owned[0])
        self.used = [0] * rules.layers  # by layer, right now
        self.reserved: Reserved = {}
        self.rules = rules
        running = [entry for entry in entries if entry.lane is not None]
        self._stretch = rules.stretch if rules.reservations else len({e.lane for e in running}) or 1
        self._periods, self._epoch = (agreement.periods, agreement.epoch) if agreement else ((), 0)
        self._epoch_began = agreement.epoch_began(now) if agreement and self._epoch else 0
        self._spent = spent
        longest = self._stretch * max((entry.duration for entry in entries), default=0)
        self.horizon = max(now, owned[1], steady_from(rules.reservations, self._periods)) + WEEK
        self.horizon += self._epoch
        until = self._until = self.horizon + min(longest, CALENDAR_REACH)
        common, *reserved = _empty_lanes(rules.reservations, slots, now // DAY, until // DAY + 1)
        self.lanes = [lane.copy() for lane in (*[common] * rules.layers, *reserved)]
        for lane in self.lanes:
            lane.forget_before(now)
            lane.times[0] = now
        for lane in self.lanes[: rules.layers] if owned[0] else ():
            lane.add(now, owned[1], -owned[0])
        self._limits: dict[Hashable, Profile] = {}
        self._caps: dict[Limit, Profile | Budget] = {}
        self._durations: dict[Entry, int] = {}
        self.nodes: NodeLanes | None = None  # set last, since it takes all running jobs at once
        for entry in running:
            assert entry.lane is not None
            self.occupy(entry, entry.lane)
        if cluster := machine.named_nodes:
            held = [(now + self._duration(entry), entry.shares) for entry in running]
            self.nodes = NodeLanes(cluster, down, held, rules.reservations, now, until)

    def layer(self, lane: int) -> int:
        return lane if lane < len(self.used) else 0

    @property
    def room(self) -> int:
        """For the widest job that could start. After nodes have failed, a layer may be overfull."""
        in_all = len(self.used) * self.available - sum(self.used)
        return max(0, min(self.available - min(self.used), in_all))

    def is_at_limit(self, entry: Entry) -> bool:
        return any(limit.free[0] < 1 for limit in self._limits_on(entry))

    def caps_reached(self, entry: Entry) -> set[Limit]:
        """Those of the agreement that keep the job from starting now."""
        return {
            limit
            for limit, amount in entry.claims
            if self._cap(limit).earliest(amount, self._duration(entry), self.now) > self.now
        }

    def slot_caps(self, entry: Entry) -> list[Profile]:
        caps = (self._cap(limit) for limit, _ in entry.claims if limit.what in (CPU, LENT))
        return [cap for cap in caps if isinstance(cap, Profile)]

    def grow(self, entry: Entry, slots: int) -> int:
        """Up to that many more for a running job, within its caps. Epochs pay for no growth."""
        caps = self.slot_caps(entry)
        slots = max(0, min([slots, *(cap.free[0] for cap in caps)]))
        if not slots or any(limit.what == EPOCH for limit, _ in entry.claims):
            return 0
        for cap in caps:
            cap.add(self.now, self.now + 1, -slots)
        return slots

    def lane_now(self, entry: Entry, reserved_only: bool = False) -> int | None:
        """Where the job can start at once, without delaying anything that is planned."""
        width = entry.width
        if width > self.room or (self.nodes and entry.fit and not self.nodes.fits_idle(entry.fit)):
            return None
        for lane in self._lanes_for(entry):
            if (
                self.used[self.layer(lane)] + width <= self.available
                and not (reserved_only and lane < len(self.used))
                and self._can_start(lane, entry, self.now)
            ):
                return lane
        return None

    def earliest(self, entry: Entry, not_before: int) -> tuple[int, int]:
        """The job's first possible start, and its lane."""
        starts = ((self._earliest_in(n, entry, not_before), n) for n in self._lanes_for(entry))
        return min(starts, key=lambda found: found[0])

    def foresees(self, entry: Entry, reserved_only: bool) -> bool:
        """Whether the job has a start within the horizon."""
        return any(
            self._earliest_in(lane, entry, self.now) <= self.horizon
            for lane in self._lanes_for(entry)
            if not (reserved_only and lane < len(self.used))
        )

    def reserve(self, entry: Entry, not_before: int, before: int = FAR) -> int:
        """Returns the job's start. If that is not `before`, nothing is reserved."""
        start, lane = self.earliest(entry, not_before)
        if start < before:
            shares = self._choose(entry, lane, start)
            if self.nodes and self.rules.reserve_whole_nodes and start > self.now:
                shares = self.nodes.whole(shares)
            self.reserved[entry] = start, lane, shares
            self._take(entry, lane, start, shares, 1)
        return start

    def keep(self, reserved: Reserved) -> None:
        """Enter the reservations of an earlier pass, unless any of them no longer holds."""
        for entry, (start, lane, shares) in reserved.items():
            if start < self.now or not self._can_start(lane, entry, start, shares):
                for entered in list(self.reserved):
                    self.cancel(entered)
                return
            self.reserved[entry] = start, lane, shares
            self._take(entry, lane, start, shares, 1)

    def cancel(self, entry: Entry) -> int:
        """Take out a job's reservation. Returns its start, or the present if it had none."""
        if entry not in self.reserved:
            return self.now
        start, lane, shares = self.reserved.pop(entry)
        self._take(entry, lane, start, shares, -1)
        return start

    def occupy(self, entry: Entry, lane: int, times: int = 1) -> None:
        """From now on. -1 times undoes it."""
        if self.nodes:
            if not entry.shares:
                entry.seat(self._choose(entry, lane, self.now), self._machine)
                del self._durations[entry]
            self.nodes.occupy(entry.shares, times)
        self.used[self.layer(lane)] += times * entry.width
        self._take(entry, lane, self.now, entry.shares, times)

    def _choose(self, entry: Entry, lane: int, start: int) -> NodeShares:
        if not (self.nodes and entry.fit):
            return ()
        # Slurm, which reserves whole nodes, picks them as it would for a start.
        spares_idle = start > self.now and not self.rules.reserve_whole_nodes
        return self.nodes.lanes[lane].choose(entry.fit, start, self._duration(entry), spares_idle)

    def _take(self, entry: Entry, lane: int, start: int, shares: NodeShares, times: int) -> None:
        end = start + self._duration(entry)
        if self.nodes:
            self.nodes.take(shares, start, end, times)
        self.lanes[lane].add(start, end, -times * entry.width)
        for limit, amount in self._claims_of(entry):
            limit.add(start, end, -times * amount)

    def _can_start(self, lane: int, entry: Entry, start: int, shares: NodeShares = ()) -> bool:
        """On those nodes, or else on any."""
        if self._earliest_by_counts(lane, entry, start) != start:
            return False
        if not (self.nodes and entry.fit):
            return True
        nodes, duration = self.nodes.lanes[lane], self._duration(entry)
        if shares:
            return nodes.has_room(shares, start, duration)
        return entry.fit.fits(nodes.free_during(start, duration))

    def _earliest_in(self, lane: int, entry: Entry, start: int) -> int:
        start = self._earliest_by_counts(lane, entry, start)
        while self.nodes and entry.fit:
            found = self.nodes.lanes[lane].earliest(entry.fit, self._duration(entry), start)
            if (start := self._earliest_by_counts(lane, entry, found)) == found:
                break
        return start

    def _earliest_by_counts(self, lane: int, entry: Entry, start: int) -> int:
        duration, limits = self._duration(entry), self._claims_of(entry)
        while True:
            if not self.nodes:  # which tell all that a lane would, and more
                start = self.lanes[lane].earliest(entry.width, duration, start)
            found = start
            for limit, amount in limits:
                start = limit.earliest(amount, duration, start)
            if start == found:
                return start

    def _duration(self, entry: Entry) -> int:
        if entry not in self._durations:
            left = entry.left_at(self.now)
            at_its_rate = -(-left * FULL_RATE // entry.rate) if entry.rate else left
            self._durations[entry] = min(max(left * self._stretch, at_its_rate), LONGEST)
        return self._durations[entry]

    def _lanes_for(self, entry: Entry) -> list[int]:
        """Its own reservation first; then the fullest layer, so that few are in use."""
        layers = len(self.used)
        reservations = enumerate(self.rules.reservations, layers)
        own = [lane for lane, r in reservations if r.name and r.name == entry.terms.queue]
        return own + sorted(range(layers), key=lambda layer: -self.used[layer])

    def _claims_of(self, entry: Entry) -> list[tuple[Profile | Budget, int]]:
        caps = [(self._cap(limit), amount) for limit, amount in entry.claims]
        return caps + [(limit, 1) for limit in self._limits_on(entry)]

    def _cap(self, limit: Limit) -> Profile | Budget:
        if (cap := self._caps.get(limit)) is None:
            now = self.now
            if limit.what == EPOCH:
                spent = self._spent(str(limit.whose), now)
                cap = Budget(limit.most[0], self._epoch, self._epoch_began, spent)
            else:
                cap = cap_over_time(limit.most, self._periods, now, self._until)
            self._caps[limit] = cap
        return cap

    def _limits_on(self, entry: Entry) -> Iterator[Profile]:
        queue = entry.queue
        for key, most in (
            (None, int(self.rules.sharing == "dedicated")),
            (queue.name, queue.max_running),
            ((queue.name, entry.user), queue.max_running_per_user),
        ):
            if most:
                if key not in self._limits:
                    self._limits[key] = Profile((self.now, NEVER), (most,))
                yield self._limits[key]


@lru_cache(maxsize=256)
def _empty_lanes(
    reservations: tuple[Reservation, ...], slots: int, first_day: int, last_day: int
) -> list[Profile]:
    """What is not reserved, and then each reservation."""
    since, until = first_day * DAY, last_day * DAY
    lanes = [unreserved(reservations, slots, since, until)]
    for reservation in reservations:
        lanes.append(Profile((since, FAR, NEVER), (0, NEVER)))
        for start, end in reservation.window.spans(since, until):
            lanes[-1].add(max(start, since), end, reservation.slots)
    return lanes
