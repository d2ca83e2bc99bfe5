"""The batch scheduler. Its order can change with time, so each pass plans afresh."""

from collections.abc import Sequence
from functools import reduce

from peergrid.policies import matching
from peergrid.policies.admission import Admission
from peergrid.policies.job import PLAIN, Job
from peergrid.policies.machine import Machine
from peergrid.policies.profile import Profile
from peergrid.policies.resources import Allocation
from peergrid.policies.scheduler import calendar
from peergrid.policies.scheduler.accounts import Accounts
from peergrid.policies.scheduler.backfill import fill
from peergrid.policies.scheduler.decisions import Evict, Lapse, Pace, Revisit
from peergrid.policies.scheduler.entry import Entry
from peergrid.policies.scheduler.fairshare import Usage
from peergrid.policies.scheduler.order import Order
from peergrid.policies.scheduler.pace_forecast import PaceForecast
from peergrid.policies.scheduler.pacing import paces
from peergrid.policies.scheduler.planner import Planner
from peergrid.policies.scheduler.preemption import crowded_out, make_way
from peergrid.policies.scheduler.ranking import BATCH_ORDERS, in_order
from peergrid.policies.scheduler.rules import Rules
from peergrid.policies.scheduler.scheduler import Paces, Scheduler
from peergrid.policies.scheduler.task import Task
from peergrid.policies.scheduler.tiling import repack_layers
from peergrid.policies.timebase import FAR, FULL_RATE


def may_lapse(machine: Machine, rules: Rules) -> bool:
    """Whether the site's calendar can shut out a job that its admission lets in."""
    if machine.agreement and machine.agreement.periods:
        return True
    is_certain = rules.owners is not None and rules.owners.chance == 1
    return is_certain and any(reservation.window.every for reservation in rules.reservations)


class BatchScheduler(Scheduler):
    def __init__(
        self, machine: Machine, rules: Rules, seed: int = 0, order: Order | None = None
    ) -> None:
        super().__init__(machine, rules, seed, order)
        self._rules = rules
        self._slots_per_node = machine.slots_per_node
        self._tasks: dict[Entry, Task] = {}
        self._running: list[Task] = []  # in order of start
        self._usage = Usage(rules)
        self._agreement = agreement = machine.agreement
        self._accounts = (
            Accounts(agreement, rules.half_life) if agreement and agreement.cpu else None
        )
        self._pace_forecast = PaceForecast()
        self._next_edge = 0  # of the agreement's calendar

    @property
    def idle(self) -> int:
        return max(0, self.slots - sum(task.entry.width for task in self._running))

    @property
    def pace(self) -> float:
        return self._pace_forecast.pace

    def has_lapsed(self, job: Job, now: int) -> bool:
        entry = may_lapse(self.machine, self._rules) and self.entry_for(job, now)
        return self.can_never_start(entry, now) if entry else False

    def can_never_start(self, entry: Entry, now: int) -> bool:
        return self._has_lapsed(self._task(entry), now)

    def laggards(self, now: int) -> list[tuple[Job, int, int]]:
        return [
            (task.entry.job, task.served_at(now), self._finish(task, now))
            for task in self._tasks.values()
            if task.has_started and task.rate < FULL_RATE and task.terms.preemptible
        ]

    def evict(self, entry: Entry, now: int, loss: int) -> None:
        if (task := self._tasks.get(entry)) and task.rate < FULL_RATE:
            if task.lane is not None:
                self._take_off(task)
            self._evict(task, now, max(0, task.served_at(now) - loss))
            self._changed()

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
            self._observe(task, now)
            self._changed()

    def adopt(self, job: Job, paces: Paces, now: int) -> Entry:
        task = self._tasks[entry := self.admit(job, now)]
        self._start(task, paces[0][0])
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
                self._evict(task, now, self._checkpointed(task, now))
        before, self.slots = self.slots, slots
        self._changed()
        return [task.entry for task in unfit if not task.has_started and task.entry.width <= before]

    def start_jobs(self, now: int) -> list[Entry]:
        rules, self.needs_pass = self._rules, False
        if rules.tiling and rules.layers > 1:
            repack_layers(self._running, rules.layers, self.slots - self._owned(now)[0])
        if self._agreement and self._agreement.periods and now >= self._next_edge:
            self._next_edge = self._agreement.next_edge(now)
            self._drop_lapsed(now)
        self._count_use(now)
        plan = self._plan(now)
        if rules.owners and rules.owners.guests != "stay" and plan.available < self.slots:
            self._yield_to_owners(plan)
        queue = self._waiting(now, blocked_too=False)
        is_awaited = fill(plan, queue, rules, self._place, lambda task: self._make_way(plan, task))
        if self._agreement and self._agreement.disk:  # a job may be blocked until its quota grows
            is_awaited |= any(task.is_blocked for task in self._tasks.values())
        started = self._give_orders(plan)
        self._count_use(now)
        if edge := calendar.next_edge(rules, self._agreement, now):
            self.decisions.append(Revisit(edge if self._tasks else None, is_awaited))
        return started

    def wait_of(self, entry: Entry, now: int, is_queued: bool = False) -> int:
        task = self._tasks[entry] if is_queued else self._task(entry)
        return min(self._forecast(now, task)[1], FAR // 2) - now

    def free_after_queue(self, now: int, job: Job | None = None) -> Profile:
        plan = self._forecast(now)[0]
        lane = plan.lanes[plan.used.index(min(plan.used))]
        if job and (entry := self.entry_for(job, now)):
            lane = reduce(Profile.within, plan.slot_caps(self._task(entry)), lane)
        return Profile(lane.times, (max(free, 0) for free in lane.free))

    def validate(self) -> dict[Entry, bool]:
        return {e: task.is_blocked for e, task in self._tasks.items() if not task.has_started}

    def _forecast(self, now: int, until: Task | None = None) -> tuple[Planner, int]:
        """The plan once the jobs ahead of one, or all, are placed in order; and its start."""
        plan, start = self._plan(now, until), now
        tier: tuple[bool, ...] = ()
        opens = latest = now  # a tier opens once the earlier ones have started
        for task in self._waiting(now, until):
            if task.tier != tier:
                tier, opens = task.tier, latest
            if self._rules.backfill != "none":
                start = opens
            if start == now and plan.lane_now(task) is None and task is until:
                self._victims(plan, task)
            if task is until:
                return plan, plan.earliest(task, start)[0]
            if task.entry.counts:
                is_capped = plan.caps_reached(task)
                planned = min(plan.reserve(task, start), FAR)
                if not is_capped:
                    start, latest = planned, max(latest, planned)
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

    def _make_way(self, plan: Planner, task: Task) -> bool:
        victims = self._victims(plan, task)
        for victim in victims:
            self._preempt(victim, plan.now)
        return bool(victims)

    def _has_lapsed(self, task: Task, now: int) -> bool:
        alone = Planner(now, self._rules, self.machine.slots, (0, now), [task], self._agreement)
        start, owners = now, self._rules.owners
        while (start := alone.earliest(task, start)[0]) <= alone.horizon:
            # Owners who always come can take the beginning of every gap.
            taken, start = self._owned(start) if owners and owners.chance == 1 else (0, start)
            if task.entry.width + taken <= self.machine.slots:
                return False
        return True

    def _drop_lapsed(self, now: int) -> None:
        for task in list(self._tasks.values()):
            if task.lane is None and self._has_lapsed(task, now):
                if task.has_started:
                    self._evict(task, now, self._checkpointed(task, now))
                else:
                    task.is_blocked = True
                    self.decisions.append(Lapse(task.entry))

    def _finish(self, task: Task, now: int) -> int:
        if task.rate:
            return now + min(task.left_at(now) * FULL_RATE // task.rate, FAR)
        return now + self.wait_of(task.entry, now, is_queued=True) + task.left_at(now)

    def _observe(self, task: Task, now: int) -> None:
        if task.entry.end is not None and not task.is_placeholder:
            took = now - task.entry.end + task.entry.duration
            self._pace_forecast.observe(task.served_at(now) / took if took else 1)

    def _preempt(self, task: Task, now: int) -> None:
        self._take_off(task)
        if task.has_started and self._rules.preempt == "requeue":
            self._evict(task, now, self._checkpointed(task, now))
        elif task.has_started:
            self._pace(task, now, 0, 0)

    def _yield_to_owners(self, plan: Planner) -> None:
        assert self._rules.owners
        for task in crowded_out(plan, self._running):
            assert task.lane is not None
            plan.occupy(task, task.lane, -1)
            self._take_off(task)
            if self._rules.owners.guests == "migrate":
                self._evict(task, plan.now, task.served_at(plan.now))
            else:
                self._pace(task, plan.now, 0, 0)

    def _count_use(self, now: int) -> None:
        if self._rules.order == "fairshare" or self._rules.weights.fairshare:
            self._usage.settle(now, self._tasks.values())
        if self._accounts:
            self._accounts.settle(now, self._running)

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
        task = Task(entry, terms, queue, priority, rank)
        if agreement := self._agreement:
            task.claims = agreement.claims(job, entry.width)
            task.accounts = agreement.cpu.charged(terms.account) if agreement.cpu else ()
        return task

    def _plan(self, now: int, newcomer: Task | None = None) -> Planner:
        given = (
            now,
            self._rules,
            self.slots,
            self._owned(now),
            self._with(newcomer),
            self._agreement,
        )
        return Planner(*given, self._accounts.spent) if self._accounts else Planner(*given)

    def _owned(self, now: int) -> tuple[int, int]:
        nodes, until = calendar.reclaimed(self._rules.owners, self._seed, now)
        return nodes * self._slots_per_node, until

    def _waiting(
        self, now: int, newcomer: Task | None = None, blocked_too: bool = True
    ) -> list[Task]:
        tasks = [t for t in self._with(newcomer) if t.lane is None and t.entry.width <= self.slots]
        accounts = self._accounts
        is_enforced = self._agreement is not None and self._agreement.sla != "none"
        # Where shares are enforced, a large one must not also outrank a small one's older jobs.
        is_weighed = not is_enforced or self._rules.order in BATCH_ORDERS
        owed = accounts.priorities(now) if accounts and is_weighed else {}
        tasks = in_order(tasks, now, self._rules, self._usage, self.slots, owed)
        if not blocked_too:
            tasks = [task for task in tasks if not task.is_blocked]
        if accounts and is_enforced:
            return accounts.entitled_first(tasks, self._running, now)
        return tasks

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
            self.decisions.append(Pace(task.entry.job, Allocation(slots), rate))

    def _evict(self, task: Task, now: int, saved: int) -> None:
        self._observe(task, now)
        del self._tasks[task.entry]
        self.decisions.append(Evict(task.entry.job, saved))

    def _changed(self) -> None:
        self.needs_pass = True
        self.changes += 1
