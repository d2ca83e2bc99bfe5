"""A site's own scheduler. It sees estimates only, and asking it changes nothing.

A pass is: order (`ranking.py`), admit, place and backfill to a depth (`backfill.py`, on the plan of
`planner.py`), and then set each running job's pace (`pacing.py`). Each rule is a step that is
present or absent, and one that restricts nothing changes no start.

Under conservative backfilling, reservations stand from pass to pass and only move up, until some
rule puts a job ahead of one that came before it.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from math import inf
from operator import attrgetter

from peergrid.policies import matching
from peergrid.policies.job import Job
from peergrid.policies.machine import Machine
from peergrid.policies.profile import Profile
from peergrid.policies.resources import Allocation
from peergrid.policies.scheduler import calendar
from peergrid.policies.scheduler.accounts import Accounts
from peergrid.policies.scheduler.backfill import fill
from peergrid.policies.scheduler.decisions import Evict, Lapse, Pace, Revisit
from peergrid.policies.scheduler.entry import Entry
from peergrid.policies.scheduler.fairshare import PastUse, Usage
from peergrid.policies.scheduler.order import ORDERS, Order, aged_key, first_come
from peergrid.policies.scheduler.pace_forecast import PaceForecast
from peergrid.policies.scheduler.pacing import paces
from peergrid.policies.scheduler.planner import Planner, Reserved
from peergrid.policies.scheduler.prediction import Predictor
from peergrid.policies.scheduler.preemption import crowded_out, make_way
from peergrid.policies.scheduler.ranking import in_order
from peergrid.policies.scheduler.rules import SCORED_ORDERS, Rules
from peergrid.policies.scheduler.tiling import repack_layers
from peergrid.policies.timebase import FAR, FULL_RATE, NEVER

Paces = Sequence[tuple[int, int, int]]  # each (time, slots, rate), from a job's start on
by_key = attrgetter("key")


class Scheduler:
    def __init__(
        self, machine: Machine, rules: Rules, seed: int = 0, order: Order | None = None
    ) -> None:
        self.machine, self._rules, self._seed = machine, rules, seed
        self.slots = machine.slots  # that are up
        self.needs_pass = False
        self.changes = 0  # goes up with every change of load
        self.decisions: list[Pace | Evict | Lapse | Revisit] = []
        self._agreement = agreement = machine.agreement
        self._accounts = (
            Accounts(agreement, rules.half_life) if agreement and agreement.cpu else None
        )
        self._usage, self._pace_forecast = Usage(rules), PaceForecast()
        self._counts_users = rules.order == "fairshare" or rules.weights.fairshare != 0
        self._predictor = Predictor() if rules.predict else None
        self._order = order or ORDERS.get(rules.order, first_come)
        self._is_scored = rules.order in SCORED_ORDERS or self._accounts is not None
        is_first_come = self._order is first_come and not self._is_scored
        self._ageing = None if is_first_come else rules.ageing
        # Otherwise an instant's submissions are all queued first, since a later one may go ahead.
        reorders = rules.rank or rules.tiling or rules.can_change_running_jobs
        self.passes_at_once = is_first_come and not reorders
        self._may_lapse = calendar.may_lapse(rules, agreement)
        self._arrivals = self._next_edge = 0
        self._entries: dict[Entry, None] = {}  # in order of arrival
        self._running: list[Entry] = []  # in order of start
        self._overdue: set[Entry] = set()  # past their limits, and not yet known to have ended
        self._reserved: Reserved = {}

    # Questions.

    @property
    def idle(self) -> int:
        return max(0, self.slots - sum(entry.width for entry in self._running))

    @property
    def utilization(self) -> float:
        return 1 - self.idle / self.slots if self.slots else 1.0

    @property
    def pace(self) -> float:
        """A forecast of work done over the time that it takes."""
        return self._pace_forecast.pace

    def fits(self, job: Job, now: int) -> bool:
        width = self.machine.width(job)
        return width is not None and width <= self.slots and not self._has_lapsed(job, now)

    def never_fits(self, job: Job, now: int) -> bool:
        """Not even with all nodes up."""
        return self.machine.width(job) is None or self._has_lapsed(job, now)

    def can_never_start(self, entry: Entry, now: int) -> bool:
        """Even alone on the machine, for want of a long enough gap in its calendar."""
        if not (self._rules.reservations or self._rules.owners or self._agreement):
            return False
        alone = Planner(now, self._rules, self.machine.slots, (0, now), [entry], self._agreement)
        start, owners = now, self._rules.owners
        while (start := alone.earliest(entry, start)[0]) <= alone.horizon:
            # Owners who always come can take the beginning of every gap.
            taken, start = self._owned(start) if owners and owners.chance == 1 else (0, start)
            if entry.width + taken <= self.machine.slots:
                return False
        return True

    def entry_for(self, job: Job, now: int) -> Entry | None:
        """The job as it would stand here if it came next, or None if it can never run here."""
        machine, rules = self.machine, self._rules
        if (width := machine.width(job)) is None:
            return None
        duration = (
            job.estimate if job.speed == machine.speed else machine.duration(job, job.estimate)
        )
        if self.passes_at_once:
            key: float = 0
        elif self._ageing is not None and now >= job.submit + self._ageing:
            key = aged_key(job)
        else:
            guess = self._predictor.guess(job, duration) if self._predictor else duration
            key = self._order(job, guess, self._seed)
        entry = Entry(job, width, duration, (key, self._arrivals))
        if machine.admission:
            entry.queue = machine.admission.route(job, duration) or entry.queue
        if job.terms or machine.admission:
            own = entry.terms.priority + rules.user_priority.get(entry.terms.user, 0)
            entry.priority = own + entry.queue.priority
        if rules.rank:
            entry.rank = matching.rank(rules.rank, job, machine.facts())
        if agreement := self._agreement:
            entry.claims = agreement.claims(job, width)
            entry.accounts = agreement.cpu.charged(job.account) if agreement.cpu else ()
        return entry

    def offer(self, job: Job, now: int) -> Entry | None:
        """As `entry_for`, but only if the job fits as things stand."""
        entry = self.entry_for(job, now)
        if entry is None or entry.width > self.slots:
            return None
        return None if self._may_lapse and self.can_never_start(entry, now) else entry

    def wait(self, job: Job, now: int) -> int | None:
        """One more job's approximate wait, or None if it does not fit."""
        entry = self.offer(job, now)
        return self.wait_of(entry, now) if entry else None

    def wait_of(self, entry: Entry, now: int, is_queued: bool = False) -> int:
        return min(self._forecast(now, entry)[1], FAR // 2) - now

    def free_after_queue(self, now: int, job: Job | None = None) -> Profile:
        """What is left once every job here has its turn: of the machine, or of this job's caps."""
        plan = self._forecast(now)[0]
        lane = plan.lanes[plan.used.index(min(plan.used))]
        if job and (entry := self.entry_for(job, now)):
            lane = reduce(Profile.within, plan.slot_caps(entry), lane)
        return Profile(lane.times, (max(free, 0) for free in lane.free))

    def laggards(self, now: int) -> list[tuple[Job, int, int]]:
        """The jobs that are slowed or suspended, each with its service so far, and its finish."""
        return [
            (entry.job, entry.served_at(now), self._finish(entry, now))
            for entry in list(self._entries)
            if entry.end is not None and entry.rate < FULL_RATE and entry.terms.preemptible
        ]

    def past_use(self) -> PastUse | None:
        """As of the last pass, if any rule counts use."""
        if accounts := self._accounts:
            return PastUse(accounts.since, self._usage.use, accounts.recent, accounts.spent_before)
        return PastUse(self._usage.since, self._usage.use, {}, {}) if self._counts_users else None

    def validate(self) -> set[Entry]:
        """Checks that the indexes agree, and returns the jobs that have yet to start."""
        assert set(self._running) == {e for e in self._entries if e.lane is not None}, "lanes"
        assert all(e in self._entries and e.lane is None for e in self._reserved), "reservations"
        return {entry for entry in self._entries if entry.end is None}

    # Changes.

    def admit(self, job: Job, now: int, blocked: bool = False) -> Entry:
        """Queue a job that the machine can run. Passes skip a blocked one; forecasts count it."""
        entry = self.entry_for(job, now)
        assert entry is not None
        entry.is_blocked = blocked
        self.queue(entry, now)
        return entry

    def queue(self, entry: Entry, now: int) -> None:
        self._arrivals += 1
        self.changes += 1
        self._entries[entry] = None
        if not entry.is_blocked:
            self._arrive(entry, now)
        elif self._is_scored or calendar.next_edge(self._rules, self._agreement, now):
            self.needs_pass = True

    def unblock(self, entry: Entry, now: int) -> None:
        entry.is_blocked = False
        self._arrive(entry, now)

    def withdraw(self, entry: Entry, now: int) -> None:
        """Take out a job that has not started."""
        self._expire(now)
        if entry in self._reserved:
            self._move_up(now, leaving=entry)
        del self._entries[entry]
        self._changed()

    def release(self, entry: Entry, now: int) -> None:
        """Free the slots of a job that has ended."""
        self._expire(now)
        if entry in self._entries or entry in self._overdue:  # an evicted one has gone already
            if self._predictor and not entry.lead:
                self._predictor.learn(entry.job, min(entry.duration, entry.served_at(now)))
            self._remove(entry, now)
            self._move_up(now)
            self._changed()

    def adopt(self, job: Job, paces: Paces, now: int) -> Entry:
        """Take on a job that an earlier incarnation of this scheduler started."""
        entry = self.admit(job, now)
        self._start(entry, paces[0][0])
        for pace in paces:
            entry.pace(*pace)
        if entry.slots:
            plan = self._plan(now)
            lane = plan.lane_now(entry)
            self._place(entry, plan.used.index(min(plan.used)) if lane is None else lane)
        self._reserved = {}
        return entry

    def restore_use(self, past: PastUse, running: Iterable[tuple[Job, int, int]]) -> None:
        """Go on from there, with the jobs that were running: each with its slots and its end."""
        self._usage.use, self._usage.since = past.users, past.since
        if accounts := self._accounts:
            accounts.recent, accounts.spent_before = past.accounts, past.spent
            accounts.since = past.since
        ends = {}
        for job, slots, end in running:
            if entry := self.entry_for(job, past.since):
                entry.slots, ends[entry] = slots, end
        for time in [past.since, *sorted(end for end in ends.values() if end != NEVER)]:
            self._count_use(time, [entry for entry, end in ends.items() if end > time])

    def swap(self, placeholder: Entry, entry: Entry, now: int) -> None:
        """Start a blocked job on its placeholder's slots, which are held for at least as long."""
        assert placeholder.lane is not None
        entry.is_blocked = False
        self._start(entry, now)
        self._place(entry, placeholder.lane)
        self.release(placeholder, now)

    def evict(self, entry: Entry, now: int, loss: int) -> None:
        """Let a laggard go, with all its work but `loss`."""
        if entry in self._entries and entry.rate < FULL_RATE:
            self._evict(entry, now, max(0, entry.served_at(now) - loss))
            self._changed()

    def resize(self, slots: int, now: int) -> list[Entry]:
        """Change the slots that are up. Returns the waiting jobs that have stopped fitting."""
        self._expire(now)
        unfit = [entry for entry in self._entries if entry.lane is None and entry.width > slots]
        for entry in unfit:
            if entry.end is not None:
                self._evict(entry, now, self._checkpointed(entry, now))
        unfit = [entry for entry in unfit if entry.end is None and entry.width <= self.slots]
        self.slots, self._reserved = slots, {}
        self._changed()
        return sorted(unfit, key=lambda entry: (1,) if entry.is_blocked else (0, entry.key))

    def start_jobs(self, now: int) -> list[Entry]:
        """One pass over the queue."""
        rules, agreement, self.needs_pass = self._rules, self._agreement, False
        self._expire(now)
        if rules.tiling and rules.layers > 1:
            repack_layers(self._running, rules.layers, self.slots - self._owned(now)[0])
        if agreement and agreement.periods and now >= self._next_edge:
            self._next_edge = agreement.next_edge(now)
            self._drop_lapsed(now)
        self._count_use(now, self._entries)
        plan = self._plan(now)
        if rules.owners and rules.owners.guests != "stay" and plan.available < self.slots:
            self._yield_to_owners(plan)
        queue = self._in_order(now, self._entries, blocked_too=False)
        standing = self._keep_reservations(plan, queue)
        is_awaited = fill(
            plan, queue, standing, rules, self._place, lambda e: self._preempt(plan, e)
        )
        if not self.needs_pass:  # or a job was taken off, and the next pass plans anew
            self._reserved = {e: slot for e, slot in plan.reserved.items() if e in standing}
        if agreement and agreement.disk:  # a job may be blocked until its quota grows
            is_awaited |= any(entry.is_blocked for entry in self._entries)
        started = [entry for entry in self._running if entry.end is None]
        for entry, slots, rate in paces(plan, self._running, rules, self.machine, self.slots):
            if entry.end is None:
                self._start(entry, now)
            self._pace(entry, now, slots, rate)
        self._count_use(now, self._entries)
        if edge := calendar.next_edge(rules, agreement, now):
            self.decisions.append(Revisit(edge if self._entries else None, is_awaited))
        return started

    # The steps.

    def _expire(self, now: int) -> None:
        """Jobs that have run undisturbed to their time limit cannot be running any longer."""
        for entry in [e for e in self._running if e.end is not None and e.end <= now]:
            if entry.since + entry.duration == entry.end and entry.rate == FULL_RATE:
                self._running.remove(entry)
                del self._entries[entry]
                entry.lane = None
                self._overdue.add(entry)

    def _arrive(self, entry: Entry, now: int) -> None:
        """A job that comes last and does not fit needs no pass, or leaves it to a finish."""
        self._expire(now)
        is_first_come = self._order is first_come and self._rules.backfill != "conservative"
        ready = (other for other in self._entries if other.end is None and not other.is_blocked)
        if entry.width <= self.slots and not (
            is_first_come
            and (self.passes_at_once or self._overdue)
            and entry.width > self.idle
            and all(other.key <= entry.key or other.width > self.slots for other in ready)
        ):
            self.needs_pass = True

    def _in_order(
        self, now: int, entries: Iterable[Entry], blocked_too: bool = True
    ) -> list[Entry]:
        waiting = [entry for entry in entries if entry.lane is None and entry.width <= self.slots]
        for entry in waiting if self._ageing is not None else ():
            if now >= entry.job.submit + (self._ageing or 0):
                entry.key = aged_key(entry.job), entry.key[1]
        accounts = self._accounts
        is_enforced = self._agreement is not None and self._agreement.sla != "none"
        # Where shares are enforced, a large one must not also outrank a small one's older jobs.
        is_weighed = not is_enforced or self._rules.order in SCORED_ORDERS
        owed = accounts.priorities(now) if accounts and is_weighed else {}
        waiting = in_order(waiting, now, self._rules, self._usage, self.slots, owed)
        if not blocked_too:
            waiting = [entry for entry in waiting if not entry.is_blocked]
        return (
            accounts.entitled_first(waiting, self._running, now)
            if accounts and is_enforced
            else waiting
        )

    def _plan(self, now: int, *newcomers: Entry) -> Planner:
        entries = [*self._entries, *newcomers]
        given = now, self._rules, self.slots, self._owned(now), entries, self._agreement
        return Planner(*given, self._accounts.spent) if self._accounts else Planner(*given)

    def _keep_reservations(self, plan: Planner, queue: Sequence[Entry]) -> dict[Entry, None]:
        """Returns the jobs at the head of the queue that no rule has moved, or lets preempt."""
        standing: dict[Entry, None] = {}
        if self._rules.backfill == "conservative":
            victims = self._running if self._rules.preempt != "none" else ()
            lowest = min((entry.priority for entry in victims), default=inf)
            for entry, by_fixed_order in zip(queue, sorted(queue, key=by_key), strict=True):
                if entry is not by_fixed_order or any(entry.tier) or entry.priority > lowest:
                    break
                standing[entry] = None
            plan.keep({entry: slot for entry, slot in self._reserved.items() if entry in standing})
        return standing

    def _move_up(self, now: int, leaving: Entry | None = None) -> None:
        """Place each job that has a reservation once more, in order, with the others standing."""
        if self._reserved:
            plan = self._plan(now)
            plan.keep(self._reserved)
            if leaving:
                plan.cancel(leaving)
            for entry in sorted(plan.reserved, key=by_key):
                plan.cancel(entry)
                plan.reserve(entry, now)
            self._reserved = plan.reserved

    def _forecast(self, now: int, until: Entry | None = None) -> tuple[Planner, int]:
        """The plan once the jobs ahead of one, or all, are placed in order; and its start."""
        self._expire(now)
        newcomers = [until] if until and until not in self._entries else []
        plan, queue = self._plan(now, *newcomers), self._in_order(now, [*self._entries, *newcomers])
        self._keep_reservations(plan, queue)
        tier: tuple[bool, ...] = ()
        start = opens = latest = now  # a tier opens once the earlier ones have started
        for entry in queue:
            if entry.tier != tier:
                tier, opens = entry.tier, latest
            if self._rules.backfill != "none":
                start = opens
            if entry in plan.reserved:
                latest = max(latest, plan.reserved[entry][0])
                if entry is until:
                    return plan, plan.reserved[entry][0]
            elif entry is until:
                if start == now and plan.lane_now(entry) is None:
                    self._victims(plan, entry)
                return plan, plan.earliest(entry, start)[0]
            elif entry.is_counted:
                is_capped = plan.caps_reached(entry)
                planned = min(plan.reserve(entry, start), FAR)
                if not is_capped:
                    start, latest = planned, max(latest, planned)
        return plan, now

    def _victims(self, plan: Planner, entry: Entry) -> list[Entry]:
        if self._rules.preempt == "none" or entry.lead:
            return []
        protected = self._rules.protected_nodes * self.machine.slots_per_node
        return make_way(plan, entry, self._running, protected)

    def _preempt(self, plan: Planner, urgent: Entry) -> bool:
        for victim in (victims := self._victims(plan, urgent)):
            self._take_off(victim)
            if victim.end is not None and self._rules.preempt == "requeue":
                self._evict(victim, plan.now, self._checkpointed(victim, plan.now))
            elif victim.end is not None:
                self._pace(victim, plan.now, 0, 0)
        return bool(victims)

    def _yield_to_owners(self, plan: Planner) -> None:
        for entry in crowded_out(plan, self._running):
            assert entry.lane is not None and self._rules.owners
            plan.occupy(entry, entry.lane, -1)
            self._take_off(entry)
            if self._rules.owners.guests == "migrate":
                self._evict(entry, plan.now, entry.served_at(plan.now))
            else:
                self._pace(entry, plan.now, 0, 0)

    def _has_lapsed(self, job: Job, now: int) -> bool:
        entry = self.entry_for(job, now) if self._may_lapse else None
        return entry is not None and self.can_never_start(entry, now)

    def _drop_lapsed(self, now: int) -> None:
        for entry in [e for e in self._entries if e.lane is None and self.can_never_start(e, now)]:
            if entry.end is not None:
                self._evict(entry, now, self._checkpointed(entry, now))
            else:
                entry.is_blocked = True
                self.decisions.append(Lapse(entry))

    def _count_use(self, now: int, entries: Collection[Entry]) -> None:
        if self._counts_users:
            self._usage.settle(now, entries)
        if self._accounts:
            self._accounts.settle(now, entries)

    def _owned(self, now: int) -> tuple[int, int]:
        nodes, until = calendar.reclaimed(self._rules.owners, self._seed, now)
        return nodes * self.machine.slots_per_node, until

    def _finish(self, entry: Entry, now: int) -> int:
        if entry.rate:
            return now + min(entry.left_at(now) * FULL_RATE // entry.rate, FAR)
        return now + self.wait_of(entry, now) + entry.left_at(now)

    def _checkpointed(self, entry: Entry, now: int) -> int:
        served, interval = entry.served_at(now), self._rules.checkpoint
        return 0 if interval is None else served - served % max(interval, 1)

    def _start(self, entry: Entry, now: int) -> None:
        entry.end = now + entry.duration
        entry.pace(now, entry.width, FULL_RATE)

    def _place(self, entry: Entry, lane: int) -> None:
        entry.lane = lane
        self._running.append(entry)
        self.changes += 1

    def _take_off(self, entry: Entry) -> None:
        entry.lane, self._reserved = None, {}
        self._running.remove(entry)
        self._changed()

    def _pace(self, entry: Entry, now: int, slots: int, rate: int) -> None:
        if (slots, rate) != (entry.slots, entry.rate):
            entry.pace(now, slots, rate)
            self._reserved = {}
            self.decisions.append(Pace(entry.job, Allocation(slots), rate))

    def _evict(self, entry: Entry, now: int, served: int) -> None:
        self._remove(entry, now)
        self._reserved = {}
        self.decisions.append(Evict(entry.job, served))

    def _remove(self, entry: Entry, now: int) -> None:
        """Of a job that has started."""
        self._entries.pop(entry, None)
        self._overdue.discard(entry)
        self._reserved.pop(entry, None)
        if entry.lane is not None:
            self._running.remove(entry)
        if entry.end is not None and not entry.lead:
            took = now - entry.end + entry.duration
            self._pace_forecast.observe(entry.served_at(now) / took if took else 1)

    def _changed(self) -> None:
        self.needs_pass = True
        self.changes += 1
