"""The batch scheduler. Its order can change with time, so each pass plans afresh."""

from collections import deque
from collections.abc import Sequence

from policies import matching
from policies.admission import Admission
from policies.batch import calendar
from policies.batch.fairshare import Usage
from policies.batch.pacing import paces
from policies.batch.planner import FAR, Planner
from policies.batch.preemption import crowded_out, make_way
from policies.batch.ranking import in_order
from policies.batch.task import Task
from policies.batch.tiling import best_fitting_first, repack_layers
from policies.job import PLAIN, Job
from policies.local.floor import Entry
from policies.local.rules import Rules
from policies.local.scheduler import Evict, LocalScheduler, Pace, Paces, Revisit
from policies.machine import Machine
from policies.profile import Profile
from policies.timebase import FULL_RATE, NEVER

# How many blocked jobs get a reservation in a pass.
DEPTHS = {"none": 0, "greedy": 0, "easy": 1, "conservative": NEVER}


class BatchScheduler(LocalScheduler):
    def __init__(self, machine: Machine, rules: Rules, seed: int = 0) -> None:
        super().__init__(machine, rules, seed)
        self._rules = rules
        self._slots_per_node = machine.cpus_per_node // machine.cpus_per_slot
        self._tasks: dict[Entry, Task] = {}
        self._running: list[Task] = []  # in order of start
        self._usage = Usage(rules)

    @property
    def idle(self) -> int:
        return max(0, self.slots - sum(task.entry.width for task in self._running))

    def queue(self, entry: Entry, now: int, blocked: bool = False) -> None:
        self._arrivals += 1
        self._tasks[entry] = self._task(entry)
        self._tasks[entry].is_blocked = blocked
        self._changed()

    def unblock(self, entry: Entry, now: int) -> None:
        self._tasks[entry].is_blocked = False
        self._changed()

    def withdraw(self, entry: Entry, now: int) -> None:
        del self._tasks[entry]
        self._changed()

    def release(self, entry: Entry, now: int) -> None:
        if task := self._tasks.pop(entry, None):  # one that was evicted has gone already
            if task.lane is not None:
                self._running.remove(task)
            if self._predictor and not task.is_placeholder:
                self._predictor.learn(entry.job, min(entry.duration, task.served_at(now)))
            self._changed()

    def adopt(self, job: Job, start: int, paces: Paces, now: int) -> Entry:
        task = self._tasks[entry := self.admit(job, now)]
        self._start(task, start)
        for pace in paces:
            task.pace(*pace)
        if task.slots:
            plan = self._plan(now)
            lane = plan.lane_now(task)
            self._place(task, plan.used.index(min(plan.used)) if lane is None else lane)
        return entry

    def swap(self, placeholder: Entry, entry: Entry, now: int) -> None:
        task, lane = self._tasks[entry], self._tasks[placeholder].lane
        assert lane is not None
        self.release(placeholder, now)
        task.is_blocked = False
        self._start(task, now)
        self._place(task, lane)

    def resize(self, slots: int, now: int) -> list[Entry]:
        unfit = [t for t in self._tasks.values() if t.lane is None and t.entry.width > slots]
        for task in unfit:
            if task.has_started:
                self._evict(task, self._checkpointed(task, now))
        before, self.slots = self.slots, slots
        self._changed()
        return [task.entry for task in unfit if not task.has_started and task.entry.width <= before]

    def start_jobs(self, now: int) -> list[Entry]:
        rules, self.needs_pass = self._rules, False
        if rules.tiling and rules.layers > 1:
            repack_layers(self._running, rules.layers, self.slots - self._owned(now)[0])
        self._count_use(now)
        plan = self._plan(now)
        if rules.owners and rules.owners.guests != "stay" and plan.available < self.slots:
            self._yield_to_owners(plan)
        is_awaited = self._fill(plan)
        started = self._give_orders(plan)
        self._count_use(now)
        if edge := calendar.next_edge(rules, now):
            self.orders.append(Revisit(edge if self._tasks else None, is_awaited))
        return started

    def wait_of(self, entry: Entry, now: int, is_queued: bool = False) -> int:
        task = self._tasks[entry] if is_queued else self._task(entry)
        return min(self._forecast(now, task)[1], FAR // 2) - now

    def outlook(self, now: int) -> Profile:
        plan = self._forecast(now)[0]
        lane = plan.lanes[plan.used.index(min(plan.used))]
        return Profile(lane.times, (max(free, 0) for free in lane.free))

    def _fill(self, plan: Planner) -> bool:
        """Put jobs on nodes. Says whether one awaits the calendar, if no end will come first."""
        rules, now = self._rules, plan.now
        waiting = deque(task for task in self._waiting(now) if not task.is_blocked)
        depth, is_closed, is_tiled, is_awaited = DEPTHS[rules.backfill], False, False, False
        while waiting and (plan.room or not self._running or rules.preempt != "none"):
            task = waiting.popleft()
            lane = plan.lane_now(task, reserved_only=is_closed)
            if lane is None and not is_closed and (victims := self._victims(plan, task)):
                for victim in victims:
                    self._preempt(victim, now)
                lane = plan.lane_now(task)
            if lane is not None:
                plan.occupy(task, lane)
                self._place(task, lane)
            elif not plan.is_at_limit(task):  # which holds up nobody else
                is_awaited = is_awaited or plan.earliest(task, now)[0] <= plan.horizon
                is_closed = rules.backfill == "none"
                if depth:
                    plan.reserve(task, now)
                    depth -= 1
                if rules.tiling and not (depth or is_tiled or is_closed):
                    waiting, is_tiled = deque(best_fitting_first(plan, waiting)), True
        return is_awaited

    def _forecast(self, now: int, until: Task | None = None) -> tuple[Planner, int]:
        """The plan once the jobs ahead of one, or all, are placed in order; and its start."""
        plan, start = self._plan(now, until), now
        for task in self._waiting(now, until):
            if self._rules.backfill != "none":
                start = now
            if start == now and plan.lane_now(task) is None and task is until:
                self._victims(plan, task)
            if task is until:
                return plan, plan.earliest(task, start)[0]
            if task.entry.counts:
                start = min(plan.reserve(task, start), FAR)
        return plan, now

    def _give_orders(self, plan: Planner) -> list[Entry]:
        now, started = plan.now, []
        for task, slots, rate in paces(plan, self._running, self._rules, self.machine, self.slots):
            if not task.has_started:
                self._start(task, now)
                started.append(task.entry)
            self._pace(task, now, slots, rate)
        return started

    def _victims(self, plan: Planner, task: Task) -> list[Task]:
        if self._rules.preempt == "none" or task.is_placeholder:
            return []
        protected = self._rules.protected_nodes * self._slots_per_node
        return make_way(plan, task, self._running, protected)

    def _preempt(self, task: Task, now: int) -> None:
        self._take_off(task)
        if task.has_started and self._rules.preempt == "requeue":
            self._evict(task, self._checkpointed(task, now))
        elif task.has_started:
            self._pace(task, now, 0, 0)

    def _yield_to_owners(self, plan: Planner) -> None:
        assert self._rules.owners
        for task in crowded_out(plan, self._running):
            assert task.lane is not None
            plan.occupy(task, task.lane, -1)
            self._take_off(task)
            if self._rules.owners.guests == "migrate":
                self._evict(task, task.served_at(plan.now))
            else:
                self._pace(task, plan.now, 0, 0)

    def _count_use(self, now: int) -> None:
        if self._rules.order == "fairshare" or self._rules.weights.fairshare:
            self._usage.settle(now, self._tasks.values())

    def _checkpointed(self, task: Task, now: int) -> int:
        served, interval = task.served_at(now), self._rules.checkpoint
        return 0 if interval is None else served - served % max(interval, 1)

    def _task(self, entry: Entry) -> Task:
        job, rules, machine = entry.job, self._rules, self.machine
        terms = job.terms or PLAIN
        queue = (machine.admission or Admission()).route(job, machine.duration(job, job.estimate))
        assert queue
        priority = terms.priority + rules.user_priority.get(terms.user, 0) + queue.priority
        rank = matching.rank(rules.rank, job, machine.facts()) if rules.rank else 0.0
        return Task(entry, terms, queue, priority, rank)

    def _plan(self, now: int, newcomer: Task | None = None) -> Planner:
        return Planner(now, self._rules, self.slots, self._owned(now), self._with(newcomer))

    def _owned(self, now: int) -> tuple[int, int]:
        nodes, until = calendar.reclaimed(self._rules.owners, self._seed, now)
        return nodes * self._slots_per_node, until

    def _waiting(self, now: int, newcomer: Task | None = None) -> list[Task]:
        tasks = [t for t in self._with(newcomer) if t.lane is None and t.entry.width <= self.slots]
        return in_order(tasks, now, self._rules, self._usage, self.slots)

    def _with(self, newcomer: Task | None) -> Sequence[Task]:
        is_new = newcomer and newcomer.entry not in self._tasks
        return [*self._tasks.values(), *([newcomer] if newcomer and is_new else [])]

    def _start(self, task: Task, now: int) -> None:
        task.entry.end = now + task.entry.duration
        task.pace(now, task.entry.width, FULL_RATE)

    def _place(self, task: Task, lane: int) -> None:
        task.lane = lane
        self._running.append(task)
        self.changes += 1

    def _take_off(self, task: Task) -> None:
        task.lane = None
        self._running.remove(task)
        self._changed()

    def _pace(self, task: Task, now: int, slots: int, rate: int) -> None:
        if (slots, rate) != (task.slots, task.rate):
            task.pace(now, slots, rate)
            self.orders.append(Pace(task.entry.job.id, slots, rate))

    def _evict(self, task: Task, saved: int) -> None:
        del self._tasks[task.entry]
        self.orders.append(Evict(task.entry.job.id, saved))

    def _changed(self) -> None:
        self.needs_pass = True
        self.changes += 1
