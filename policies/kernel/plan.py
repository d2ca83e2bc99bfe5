"""Plans a site's free capacity over time, going by the jobs' estimated run times.

Capacity comes in *lanes*: one for each layer of time sharing, and then one for each advance
reservation, whose nodes belong to the first layer. Where nodes are named, each lane also has a
profile of what is free on each node. Each limit on running jobs, and each cap of the site's
agreement, is planned like a lane of its own.

The plan is kept from one pass to the next, and holds three kinds of booking: the running jobs, the
reservations that a pass makes, and on top of those the jobs that a forecast places. Any other
change first takes the forecast's bookings out.
"""

from array import array
from collections.abc import Iterable
from heapq import heappop, heappush
from math import inf
from typing import Any

from peergrid.policies.model.machine import Machine
from peergrid.policies.model.resources import NodeShares
from peergrid.policies.model.shares.agreement import CPU, EPOCH, LENT, Limit
from peergrid.policies.model.timebase import FAR, FULL_RATE, NEVER, WEEK
from peergrid.policies.scheduler.layout import Layout
from peergrid.policies.scheduler.rules import Rules
from . import NOWHERE, let_signals_in
from .entry import Booking, Entry
from .node_limits import NodeLimits
from .profile import Profile

# No job is planned to last longer than this, which is over 1,000 years. So sums of times cannot
# overflow, and nor can a duration that is stretched over the 64 layers that a site may have.
LONGEST = FAR // 64
EFFORT = 10**6  # After searches over this many steps and nodes, it checks for Ctrl-C.


class Plan:
    """What is booked at one site, and the questions that passes and bids ask about it."""

    def __init__(self, machine: Machine, rules: Rules) -> None:
        """The plan can answer no question until `lay_out` has been called."""
        self.running: dict[Entry, None] = {}  # The jobs are in order of start.
        self.taken = 0  # The running jobs have this many slots in all.
        self.first_end = NEVER  # No running job's time limit ends before this time.
        self.reserved: dict[Entry, None] = {}
        self.rebookings = 0  # It goes up with every change to the reservations.
        self.foreseen: list[Entry] = []  # The last forecast placed these jobs, in this order.
        self.has_gaps = False  # Room has been freed, so some reservation might move up.
        self.now = self.valid_until = 0
        self._first_foreseen = NEVER
        self._version = 0  # It goes up with every change.
        self.layers = rules.layers
        self._machine, self._whole_nodes = machine, rules.reserve_whole_nodes
        self._used = array("q", [0]) * rules.layers  # This counts the slots in use in each layer.
        # This is a heap of the times at which time limits end. It may still list jobs that have
        # left.
        self._ends: list[tuple[int, int, Entry]] = []
        self._node_cpus = machine.named_nodes.slots_by_node if machine.named_nodes else []
        self._turns = self._effort = 0

    @property
    def used(self) -> list[int]:
        return [self._used[layer] for layer in range(self.layers)]

    def is_plain(self) -> bool:
        """Whether a booking involves no choice of lane or nodes."""
        return len(self.lanes) == 1 and not self.nodes

    def lay_out(self, layout: Layout) -> None:
        """Begin anew from an empty machine, and enter the running jobs."""
        for entry in self.reserved:
            entry.booking = None
        self.reserved, self.foreseen, self._first_foreseen = {}, [], NEVER
        self._layout, self._has_calendar = layout, layout.has_calendar
        self.now, self.valid_until, self.horizon = layout.now, layout.valid_until, layout.horizon
        self.slots, self.available, self.stretch = layout.slots, layout.available, layout.stretch
        self.lanes, self.nodes = layout.lanes, layout.nodes
        self._node_limits = NodeLimits()
        self.rebookings += 1
        self._version += 1
        # A `Profile` or a `Budget` says what is left of each limit.
        self.limits: dict[Limit, Any] = {}
        self.has_gaps = True
        for layer in range(self.layers):
            self._used[layer] = 0
        self._count_room()
        for entry in self.running:
            self.spend()
            self._hold_from_now(entry)

    def outdate(self) -> None:
        self.valid_until = 0

    def advance(self, now: int) -> bool:
        """Move the plan on to `now`. Return False if it must be laid out anew instead."""
        if now >= self.valid_until or now < self.now:
            return False
        if now > self.now:
            self._version += 1
            if self.foreseen and (now >= self._first_foreseen or self._has_calendar or self.limits):
                self.forget_from(0)
            self.now, self.horizon = now, max(self.horizon, now + WEEK)
            for lane in self.lanes:
                lane.advance(now)
            for nodes in self.nodes:
                nodes.advance(now)
        return True

    # Running jobs.

    def place(self, entry: Entry, lane: int) -> None:
        """Put a job on nodes from now on. Its nodes are chosen here, unless it has some already."""
        self.forget_from(0)
        if self.nodes and not entry.shares:
            if entry.node_limits:
                shares = self._within_node_limits(entry, lane)
            else:
                shares = self.nodes[lane].choose(
                    entry.shapes, self.now, self.duration(entry), False
                )
            entry.seat(shares, self._machine)
        entry.lane, entry.promise = lane, None
        self.running[entry] = None
        self.taken += entry.width
        self._hold_from_now(entry)

    def start(self, entry: Entry, now: int) -> None:
        """Start the job, so that its time limit runs from `now`."""
        entry.start(now)
        self.watch(entry)

    def watch(self, entry: Entry) -> None:
        """Have `expire` look at the job when its time limit ends."""
        assert entry.end is not None
        if len(self._ends) > 2 * len(self.running) + 1000:
            # Jobs that have left would otherwise stay in memory until their limits came. A list
            # in order is a heap.
            self._ends = sorted([item for item in self._ends if item[2].is_on_nodes])
        self._turns += 1
        heappush(self._ends, (entry.end, self._turns, entry))
        self.first_end = self._ends[0][0]

    def vacate(self, entry: Entry, now: int) -> None:
        self.advance(now)
        self.forget_from(0)
        self.has_gaps = self.has_gaps or entry.hold.end > self.now
        self.hold(entry, -1)
        entry.lane = NOWHERE
        del self.running[entry]
        self.taken -= entry.width

    def expire(self, now: int) -> list[Entry]:
        """Vacate the jobs that have run undisturbed to their time limit, and return them."""
        expired = []
        while self._ends and self._ends[0][0] <= now:
            end, _, entry = heappop(self._ends)
            is_due = entry.end == end and entry.since + entry.duration == end
            if is_due and entry.lane != NOWHERE and not entry.is_disturbed:
                self.vacate(entry, now)
                expired.append(entry)
        self.first_end = self._ends[0][0] if self._ends else NEVER
        return expired

    def hold(self, entry: Entry, times: int) -> None:
        """With -1, plan as if a running job were gone. With +1, put it back."""
        self._used[self.layer(entry.lane)] += times * entry.width
        self._count_room()
        self._take(entry, entry.hold, times)
        if entry.node_limits:
            self._node_limits.count(entry, times)

    def grow(self, entry: Entry, slots: int) -> int:
        """Give a running job up to `slots` more slots, within its limits, and return how many.

        A job that draws on an account's budget for an epoch does not grow.
        """
        # Each cap is paired with the amount of it that one slot takes.
        caps = [(cap, 1) for cap in self.slot_caps(entry)]
        for limit, _ in entry.limits + entry.counts_towards:
            if limit.what == "cpus":
                caps.append((self._left_of(limit), self._machine.cpus_per_slot))
        slots = min(slots, entry.most_slots - entry.width)
        slots = max(0, min([slots] + [cap.free_now() // units for cap, units in caps]))
        if not slots or EPOCH in [limit.what for limit, _ in entry.claims]:
            return 0
        for cap, units in caps:
            cap.add(self.now, self.now + 1, -slots * units)
        return slots

    # Questions.

    def least_urgency(self) -> float:
        """Only a job that is more urgent than this may preempt a running job."""
        least = inf
        for entry in self.running:
            least = min(least, entry.urgency)
        return least

    def layer(self, lane: int) -> int:
        return lane if lane < self.layers else 0

    def lane_now(self, entry: Entry, reserved_only: bool = False) -> int:
        """Return a lane where the job can start now without delaying any booking, or NOWHERE.

        The advance reservation that the job names is tried first. After that the fullest layer is
        preferred, so that few layers are in use.
        """
        if entry.width > self.room:
            return NOWHERE
        if entry.limits and entry.own_lane == NOWHERE and self.is_at_limit(entry):
            return NOWHERE
        self.spend()
        most, own = self.available - entry.width, entry.own_lane
        if own != NOWHERE and self._used[0] <= most and self._can_start(entry, own, self.now, ()):
            return own
        lane, fullest = NOWHERE, -1
        for layer in range(0 if reserved_only else self.layers):
            if fullest < self._used[layer] <= most and self._can_start(entry, layer, self.now, ()):
                lane, fullest = layer, self._used[layer]
        return lane

    def earliest(self, entry: Entry, not_before: int) -> int:
        """The job's first possible start, or FAR if it has none."""
        return self._find(entry, not_before, FAR).start

    def foresees(self, entry: Entry, reserved_only: bool) -> bool:
        """Whether the job has a start within the horizon."""
        before = self.horizon + 1
        if not reserved_only:
            return self._find(entry, self.now, before).start < before
        lane = entry.own_lane
        return lane != NOWHERE and self._earliest_in(entry, lane, self.now, before) < before

    def is_at_limit(self, entry: Entry) -> bool:
        check = entry.limit_check
        if check is None or entry.end is not None:
            return self._has_reached_limit(entry)
        if check.version != self._version or (
            entry.node_limits and check.duration != entry.duration
        ):
            check.version, check.duration = self._version, entry.duration
            check.is_at_limit = self._has_reached_limit(entry)
        return check.is_at_limit

    def caps_reached(self, entry: Entry) -> set[Limit]:
        """Return the caps of the site's agreement that keep the job from starting now."""
        reached, duration = set(), self.duration(entry)
        for limit, amount in entry.claims:
            if self._left_of(limit).earliest(amount, duration, self.now) > self.now:
                reached.add(limit)
        return reached

    def slot_caps(self, entry: Entry) -> list[Profile]:
        return [self._left_of(limit) for limit, _ in entry.claims if limit.what in (CPU, LENT)]

    def duration(self, entry: Entry) -> int:
        """For how long the job is planned from now on."""
        left = min(entry.left_at(self.now), LONGEST)
        planned = min(left * self.stretch, LONGEST)
        if entry.rate and entry.rate < FULL_RATE:
            return max(planned, _time_for(left, entry.rate))
        return planned

    # Reservations.

    def reserve(self, entry: Entry, not_before: int, before: int) -> None:
        """Book the job's first possible start, if that is earlier than `before`."""
        booking = self._booking(entry, not_before, before)
        if booking.start < before:
            self.enter(entry, booking)

    def can_enter(self, entry: Entry, booking: Booking) -> bool:
        return booking.start >= self.now and self._can_start(
            entry, booking.lane, booking.start, booking.shares
        )

    def enter(self, entry: Entry, booking: Booking) -> None:
        entry.booking, self.reserved[entry] = booking, None
        self.rebookings += 1
        self._take(entry, booking, 1)

    def cancel(self, entry: Entry) -> int:
        """Take out a job's reservation. Returns its start, or the present if it had none."""
        if (booking := entry.booking) is None:
            return self.now
        self.forget_from(0)
        self._take(entry, booking, -1)
        del self.reserved[entry]
        entry.booking, self.has_gaps = None, True
        self.rebookings += 1
        return booking.start

    def clear(self) -> None:
        """Leave only the running jobs."""
        self.forget_from(0)
        if self.reserved:
            for entry in list(self.reserved):
                self.cancel(entry)

    # Forecasts.

    def foreseen_at(self, place: int, entry: Entry, not_before: int) -> Booking | None:
        """Return the last forecast's booking at `place`, if the new forecast would repeat it."""
        if place >= len(self.foreseen) or self.foreseen[place] is not entry:
            return None
        return entry.forecast if max(entry.forecast.not_before, self.now) == not_before else None

    def foresee(self, place: int, entry: Entry, not_before: int) -> Booking:
        """Book a job at `place` in a forecast, or reuse the last forecast's booking there.

        A new booking first takes out the last forecast's bookings from `place` on.
        """
        if (booking := self.foreseen_at(place, entry, not_before)) is None:
            self.forget_from(place)
            is_capped = len(entry.claims) > 0 and len(self.caps_reached(entry)) > 0
            entry.forecast = booking = self._booking(entry, not_before, FAR)
            booking.not_before, booking.is_capped = not_before, is_capped
            self._take(entry, booking, 1)
            self.foreseen.append(entry)
            self._first_foreseen = min(self._first_foreseen, booking.start)
        return booking

    def forget_from(self, place: int) -> None:
        while len(self.foreseen) > place:
            entry = self.foreseen[len(self.foreseen) - 1]
            self.foreseen.pop()
            self._take(entry, entry.forecast, -1)
        if not place:
            self._first_foreseen = NEVER

    def spend(self) -> None:
        """Count the effort of one search, and check for Ctrl-C once enough has added up."""
        self._effort += self.lanes[0].steps + len(self._node_cpus)
        if self._effort > EFFORT:
            self._effort = 0
            let_signals_in()

    def _hold_from_now(self, entry: Entry) -> None:
        end = self.now + self.duration(entry)
        entry.hold = Booking.of(self.now, end, entry.lane, entry.shares)
        self.hold(entry, 1)
        # The job may outlast this booking if its rate has changed, or if the booking was cut short.
        if entry.is_disturbed or end - self.now == LONGEST:
            self.valid_until = min(self.valid_until, entry.hold.end)

    def _count_room(self) -> None:
        """Set `room` to the width of the widest job that could start now.

        After nodes have failed a layer may be overfull, and its excess counts against the others.
        """
        in_one = in_all = self.available - self._used[0]
        for layer in range(1, self.layers):
            in_one = max(in_one, self.available - self._used[layer])
            in_all += self.available - self._used[layer]
        self.room = max(0, min(in_one, in_all))

    def _find(self, entry: Entry, not_before: int, before: int) -> Booking:
        """Find the job's first start and its lane, but choose no nodes yet.

        If several lanes offer the same start, it prefers the one that `lane_now` would.
        """
        first, lane, fullest = before, NOWHERE, NEVER
        if entry.own_lane != NOWHERE:
            lane = entry.own_lane
            first = min(first, self._earliest_in(entry, lane, not_before, before))
        for layer in range(self.layers):
            start = self._earliest_in(entry, layer, not_before, before)
            if start < first or (start == first and self._used[layer] > fullest):
                first, lane, fullest = start, layer, self._used[layer]
        duration = self.duration(entry) if first < before else 0
        return Booking.of(first, first + duration, lane, ())

    def _booking(self, entry: Entry, not_before: int, before: int) -> Booking:
        if not self.nodes:
            return self._find(entry, not_before, before)
        # A search that may stop early costs far less, and a job's start seldom gets later.
        soon = entry.last_start + 1 if not_before <= entry.last_start < before else before
        booking = self._find(entry, not_before, soon)
        if soon < before and booking.start >= soon:
            booking = self._find(entry, soon, before)
        if booking.start >= before:
            return booking
        entry.last_start = booking.start
        is_later, duration = booking.start > self.now, booking.end - booking.start
        if entry.is_pinned:
            booking.shares = entry.shares
        else:  # Slurm, which reserves whole nodes, picks them as it would for a start.
            nodes, spares_idle = self.nodes[booking.lane], is_later and not self._whole_nodes
            booking.shares = nodes.choose(entry.shapes, booking.start, duration, spares_idle)
        if is_later and self._whole_nodes:
            booking.shares = _whole(booking.shares, self._node_cpus)
        return booking

    def _can_start(self, entry: Entry, lane: int, start: int, shares: NodeShares) -> bool:
        """Whether the job can start then on these shares, or on any nodes if `shares` is empty."""
        duration = self.duration(entry)
        if (entry.claims or entry.limits) and self._within_limits(entry, duration, start) > start:
            return False
        if not self.nodes:
            if start == self.now:
                return self.lanes[lane].fits_now(entry.width, duration)
            return (
                self.lanes[lane].earliest(entry.width, duration, start, start + duration) == start
            )
        # In the common lane, `lane_now` has seen to the limits on nodes already.
        if entry.node_limits and entry.own_lane != NOWHERE and start == self.now and not shares:
            return bool(self._within_node_limits(entry, lane))
        if shares or entry.is_pinned:
            return self.nodes[lane].has_room(shares or entry.shares, start, duration)
        return self.nodes[lane].fits(entry.shapes, start, duration)

    def _has_reached_limit(self, entry: Entry) -> bool:
        for limit, amount in entry.limits:
            if self._left_of(limit).free_now() < amount:
                return True
        return len(entry.node_limits) > 0 and self._within_node_limits(entry, 0) is None

    def _within_node_limits(self, entry: Entry, lane: int) -> Any:
        """The job's shares if it started now, or None if those would pass one of its limits."""
        shares = self._node_limits.choose(entry, self.nodes[lane], self.now, self.duration(entry))
        if not shares:
            return shares
        assert entry.fit is not None
        for limit, binds in entry.node_limits:
            if binds and limit.what == "cpus":
                cpus = sum([share[1] for share in entry.fit.trimmed(shares)])
                if self._left_of(limit).free_now() < min(cpus, limit.most[0]):
                    return None
        return shares

    def _earliest_in(self, entry: Entry, lane: int, start: int, before: int) -> int:
        """Return the job's first start in the lane. A result of `before` or later means none."""
        self.spend()
        duration = self.duration(entry)
        while start < before:
            # Where nodes are named, searching them makes the count of slots needless.
            if not self.nodes:
                start = self.lanes[lane].earliest(entry.width, duration, start)
            elif entry.is_pinned:
                start = self.nodes[lane].earliest_on(entry.shares, duration, start)
            else:
                start = self.nodes[lane].earliest(entry.shapes, duration, start, before)
            if start >= before or not (entry.claims or entry.limits):
                break
            found = start
            start = self._within_limits(entry, duration, found)
            if start == found:
                break
        return start

    def _within_limits(self, entry: Entry, duration: int, start: int) -> int:
        """Return `start` if all the job's limits allow it, or else a later start to try."""
        for limit, amount in entry.claims + entry.limits:
            start = self._left_of(limit).earliest(amount, duration, start)
        return start

    def _take(self, entry: Entry, booking: Booking, times: int) -> None:
        self._version += 1
        start, end = max(booking.start, self.now), booking.end
        if start >= end:
            return
        self.lanes[booking.lane].add(start, end, -times * entry.width)
        for nodes in self.nodes:  # The lanes differ only in the nodes that they may use.
            nodes.add(start, end, booking.shares, -times)
        if entry.claims or entry.limits or entry.counts_towards:
            for limit, amount in entry.claims + entry.limits + entry.counts_towards:
                self._left_of(limit).add(start, end, -times * amount)

    def _left_of(self, limit: Limit) -> Any:
        if (left := self.limits.get(limit)) is None:
            left = self.limits[limit] = self._layout.headroom(limit)
        left.advance(self.now)
        return left


def _whole(shares: Iterable[tuple[int, ...]], slots_by_node: list[int]) -> NodeShares:
    """Widen each share to all the CPUs of its node, so that no other job has room there."""
    return tuple([(share[0], slots_by_node[share[0]], *share[2:]) for share in shares])


def _time_for(work: int, rate: int) -> int:
    """Return the time that the work takes. It has no C types, as the product can pass 64 bits."""
    return min(-(-work * FULL_RATE // rate), LONGEST)
