"""One dry run of a batch scheduler's machine, by estimates.

Capacity comes in *lanes*: one for each layer of time sharing, and then one for each reservation,
whose nodes belong to the first layer. A limit on running jobs is planned like a lane in which
each job takes one slot, and so is each limit of the site's agreement.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache

from peergrid.policies.profile import Profile
from peergrid.policies.scheduler.calendar import WEEK, steady_from, unreserved
from peergrid.policies.scheduler.rules import Reservation, Rules
from peergrid.policies.scheduler.task import Task
from peergrid.policies.shares.agreement import CPU, EPOCH, LENT, Agreement, Limit
from peergrid.policies.shares.headroom import Budget, cap_over_time
from peergrid.policies.timebase import DAY, FAR, FULL_RATE, NEVER


class Planner:
    def __init__(
        self,
        now: int,
        rules: Rules,
        slots: int,
        owned: tuple[int, int],
        tasks: Sequence[Task],
        agreement: Agreement | None,
        spent: Callable[[str, int], int] = lambda account, now: 0,
    ) -> None:
        """`owned` is the slots that owners have, and until when. `tasks` are all the jobs."""
        self.now = now
        self.available = max(0, slots - owned[0])
        self.used = [0] * rules.layers  # by layer, right now
        self._rules = rules
        running = [task for task in tasks if task.lane is not None]
        # With reservations to keep, a job must fit even if every layer fills up later.
        self._stretch = rules.layers if rules.reservations else len({t.lane for t in running}) or 1
        self._periods, self._epoch = (agreement.periods, agreement.epoch) if agreement else ((), 0)
        self._spent = spent
        longest = self._stretch * max((task.entry.duration for task in tasks), default=0)
        self.horizon = max(now, owned[1], steady_from(rules.reservations, self._periods)) + WEEK
        self.horizon += self._epoch
        until = self._until = self.horizon + longest
        common, *reserved = _empty_lanes(rules.reservations, slots, now // DAY, until // DAY + 1)
        self.lanes = [lane.copy() for lane in (*[common] * rules.layers, *reserved)]
        for lane in self.lanes:
            lane.forget_before(now)
            lane.times[0] = now
        for lane in self.lanes[: rules.layers] if owned[0] else ():
            lane.add(now, owned[1], -owned[0])
        self._limits: dict[Hashable, Profile] = {}
        self._caps: dict[Limit, Profile | Budget] = {}
        self._durations: dict[Task, int] = {}
        for task in running:
            assert task.lane is not None
            self.occupy(task, task.lane)

    def layer(self, lane: int) -> int:
        return lane if lane < len(self.used) else 0

    @property
    def room(self) -> int:
        """For the widest job that could start. After nodes have failed, a layer may be overfull."""
        in_all = len(self.used) * self.available - sum(self.used)
        return max(0, min(self.available - min(self.used), in_all))

    def is_at_limit(self, task: Task) -> bool:
        return any(limit.free[0] < 1 for limit in self._limits_on(task))

    def caps_reached(self, task: Task) -> set[Limit]:
        """Those of the agreement that keep the job from starting now."""
        return {
            limit
            for limit, amount in task.claims
            if self._cap(limit).earliest(amount, self._duration(task), self.now) > self.now
        }

    def slot_caps(self, task: Task) -> list[Profile]:
        caps = (self._cap(limit) for limit, _ in task.claims if limit.what in (CPU, LENT))
        return [cap for cap in caps if isinstance(cap, Profile)]

    def grow(self, task: Task, slots: int) -> int:
        """Up to that many more for a running job, within its caps. Epochs pay for no growth."""
        caps = self.slot_caps(task)
        slots = max(0, min([slots, *(cap.free[0] for cap in caps)]))
        if not slots or any(limit.what == EPOCH for limit, _ in task.claims):
            return 0
        for cap in caps:
            cap.add(self.now, self.now + 1, -slots)
        return slots

    def lane_now(self, task: Task, reserved_only: bool = False) -> int | None:
        """Where the job can start at once, without delaying anything that is planned."""
        width = task.entry.width
        if width > self.room:
            return None
        for lane in self._lanes_for(task):
            if (
                self.used[self.layer(lane)] + width <= self.available
                and not (reserved_only and lane < len(self.used))
                and self._earliest_in(lane, task, self.now) == self.now
            ):
                return lane
        return None

    def earliest(self, task: Task, not_before: int) -> tuple[int, int]:
        """The job's first possible start, and its lane."""
        starts = ((self._earliest_in(n, task, not_before), n) for n in self._lanes_for(task))
        return min(starts, key=lambda found: found[0])

    def foresees(self, task: Task, reserved_only: bool) -> bool:
        """Whether the job has a start within the horizon."""
        return any(
            self._earliest_in(lane, task, self.now) <= self.horizon
            for lane in self._lanes_for(task)
            if not (reserved_only and lane < len(self.used))
        )

    def reserve(self, task: Task, not_before: int) -> int:
        start, lane = self.earliest(task, not_before)
        if start < FAR:
            self._take(task, lane, start, 1)
        return start

    def occupy(self, task: Task, lane: int, times: int = 1) -> None:
        """From now on. -1 times undoes it."""
        self.used[self.layer(lane)] += times * task.entry.width
        self._take(task, lane, self.now, times)

    def _take(self, task: Task, lane: int, start: int, times: int) -> None:
        end = start + self._duration(task)
        self.lanes[lane].add(start, end, -times * task.entry.width)
        for limit, amount in self._claims_of(task):
            limit.add(start, end, -times * amount)

    def _earliest_in(self, lane: int, task: Task, start: int) -> int:
        duration, limits = self._duration(task), self._claims_of(task)
        while True:
            found = start = self.lanes[lane].earliest(task.entry.width, duration, start)
            for limit, amount in limits:
                start = limit.earliest(amount, duration, start)
            if start == found:
                return start

    def _duration(self, task: Task) -> int:
        if task not in self._durations:
            left = task.left_at(self.now)
            at_its_rate = -(-left * FULL_RATE // task.rate) if task.rate else left
            self._durations[task] = min(max(left * self._stretch, at_its_rate), FAR // 1024)
        return self._durations[task]

    def _lanes_for(self, task: Task) -> list[int]:
        """Its own reservation first; then the fullest layer, so that few are in use."""
        layers = len(self.used)
        reservations = enumerate(self._rules.reservations, layers)
        own = [lane for lane, r in reservations if r.name and r.name == task.terms.queue]
        return own + sorted(range(layers), key=lambda layer: -self.used[layer])

    def _claims_of(self, task: Task) -> list[tuple[Profile | Budget, int]]:
        caps = [(self._cap(limit), amount) for limit, amount in task.claims]
        return caps + [(limit, 1) for limit in self._limits_on(task)]

    def _cap(self, limit: Limit) -> Profile | Budget:
        if (cap := self._caps.get(limit)) is None:
            now = self.now
            if limit.what == EPOCH:
                cap = Budget(limit.most[0], self._epoch, now, self._spent(str(limit.whose), now))
            else:
                cap = cap_over_time(limit.most, self._periods, now, self._until)
            self._caps[limit] = cap
        return cap

    def _limits_on(self, task: Task) -> Iterator[Profile]:
        queue = task.queue
        for key, most in (
            (None, int(self._rules.sharing == "dedicated")),
            (queue.name, queue.max_running),
            ((queue.name, task.user), queue.max_running_per_user),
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
