"""A site's own scheduler. `Scheduler` says what each of its methods is for.

A pass has four steps. It orders the waiting jobs, starts them in that order, backfills, and sets
the pace of the running jobs. `policies/kernel/` does the first three, both for a pass and for a
forecast. This file keeps the kernel's queue and plan in step with what happens to jobs, and adds
the rarer steps around a pass. Each of the site's rules adds such a step. A rule that is set so that
it restricts nothing must leave the schedule unchanged.
"""

from collections.abc import Iterable
from functools import reduce

from peergrid.policies.kernel import NOWHERE
from peergrid.policies.kernel.backfill import Backfill
from peergrid.policies.kernel.entry import Entry, by_key
from peergrid.policies.kernel.forecast import Forecast
from peergrid.policies.kernel.node_profile import NodeProfile
from peergrid.policies.kernel.plan import Plan
from peergrid.policies.kernel.profile import Profile
from peergrid.policies.kernel.promises import Promises
from peergrid.policies.kernel.ranking import Ranking
from peergrid.policies.kernel.waiting import Waiting
from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.resources import Allocation, NodeShares
from peergrid.policies.model.timebase import FAR, FULL_RATE, HOUR, MINUTE, NEVER
from . import calendar
from .admitter import Admitter
from .layout import Layout, busy_until
from .order import Order, first_come, shortest_first
from .pacing import PaceForecast, paces
from .preemption import crowded_out, victims_of
from .rules import DepthLimit, Rules
from .scheduler import Decision, Evict, Lapse, Pace, Paces, Revisit
from .tiling import repack_layers
from .use import PastUse, Use


class LocalScheduler:
    """The scheduler of a site that decides for itself when its jobs start."""

    def __init__(
        self,
        machine: Machine,
        rules: Rules,
        seed: int = 0,
        order: Order | None = None,
        goes_by_submission: bool = False,
    ) -> None:
        self.machine, self.slots, self.bid_depth = machine, machine.slots, rules.bid_depth
        self.down: tuple[int, ...] = ()
        self.needs_pass, self.changes = False, 0
        self.use = use = Use(rules, machine)
        self._rules = rules
        self._admitter = admitter = Admitter(machine, rules, seed, order, goes_by_submission)
        self.passes_at_once = admitter.passes_at_once
        self._entries: dict[Entry, None] = {}  # The jobs are in order of arrival.
        # These jobs are past their time limits, but are not yet known to have ended.
        self._overdue: set[Entry] = set()
        self._decisions: list[Decision] = []
        self._pace_forecast = PaceForecast()
        self._has_steps = bool(rules.has_calendar or rules.changes_paces or machine.agreement)
        # `_next_edge` is when the agreement's calendar next changes.
        self._next_edge = self._next_backfill = 0
        self._longest = NEVER  # A job longer than this needs the plan to be laid out anew.
        self._has_told_depth = False

        self._plan = plan = Plan(machine, rules)
        self._waiting = waiting = Waiting(admitter.ageing, use.users, rules.order == "fairshare")
        self._promises = Promises(plan, waiting, rules)
        ranking = Ranking(plan, waiting, rules, use.users, use.accounts, admitter.has_tiers)
        groups = max(machine.named_nodes.groups) + 1 if machine.named_nodes else 1
        parts = plan, waiting, ranking, self._promises, rules, groups
        self._backfill = Backfill(*parts, self._preempt)
        self._forecast = Forecast(*parts, self._victims)

    @property
    def idle(self) -> int:
        return max(0, self.slots - self._plan.taken)

    @property
    def utilization(self) -> float:
        return 1 - self.idle / self.slots if self.slots else 1.0

    @property
    def pace(self) -> float:
        return self._pace_forecast.pace

    @property
    def favours_shorter(self) -> bool:
        admitter, rules = self._admitter, self._rules
        if admitter.is_scored or rules.rank:
            return False
        is_by_length = admitter.order is shortest_first and not rules.predict
        is_by_length = is_by_length and rules.ageing is None
        # Past `bid_depth`, waits are approximate anyway, and the same shortcut holds under every
        # rule.
        if is_by_length and self._waiting.counted > self.bid_depth:
            return True
        is_steady = is_by_length or admitter.order is first_come
        return is_steady and not (self.machine.admission or self.machine.cluster)

    @property
    def has_decisions(self) -> bool:
        return bool(self._decisions) or self._forecast.has_gone_by_work > self._has_told_depth

    # Jobs that are not here yet.

    def fits(self, job: Job, now: int) -> bool:
        fits_now = self.machine.can_run_on(job, self.slots, self.down)
        return fits_now and not self._admitter.has_lapsed(job, now)

    def never_fits(self, job: Job, now: int) -> bool:
        return self._admitter.never_fits(job, now)

    def offer(self, job: Job, now: int) -> Entry | None:
        return self._admitter.offer(job, now, self.slots, self.down)

    def placeholder(self, job: Job, lead: int, is_counted: bool, now: int) -> Entry:
        return self._admitter.placeholder(job, lead, is_counted, now)

    def can_never_start(self, entry: Entry, now: int) -> bool:
        return self._admitter.can_never_start(entry, now)

    def has_nodes_up(self, entry: Entry, slots: int, down: tuple[int, ...]) -> bool:
        return entry.can_run_on(slots, down)

    # Forecasts.

    def starts_within(self, job: Job, now: int, limit: int) -> bool:
        entry = self._admitter.offer(job, now, self.slots, self.down)
        return entry is not None and self.wait_of(entry, now) <= limit

    def wait_of(self, entry: Entry, now: int) -> int:
        self._catch_up(now, entry)
        return self._forecast.wait(entry)

    def is_past_bid_depth(self, entry: Entry, now: int) -> bool:
        if self._waiting.counted <= self.bid_depth:
            return False
        self._catch_up(now)
        return self._forecast.is_past_depth(entry)

    def free_after_queue(
        self, now: int, job: Job | None = None
    ) -> tuple[Profile, NodeProfile | None]:
        self._catch_up(now)
        if wait := self._forecast.place_all():
            return busy_until(now, now + wait, self.machine, self.slots, self.down)
        plan, used = self._plan, self._plan.used
        lane = plan.lanes[used.index(min(used))]
        if job and self.machine.agreement and (entry := self._admitter.entry_for(job, now)):
            lane = reduce(Profile.within, plan.slot_caps(entry), lane)
        slots = Profile(lane.times, [max(free, 0) for free in lane.free])
        return slots, plan.nodes[0].copy() if plan.nodes else None

    def laggards(self, now: int) -> list[tuple[Entry, int]]:
        return [
            (entry, self._finish(entry, now))
            for entry in list(self._entries)
            if entry.end is not None and entry.rate < FULL_RATE and entry.terms.preemptible
        ]

    # Changes.

    def admit(self, job: Job, now: int, blocked: bool = False) -> Entry:
        entry = self._admitter.entry_for(job, now)
        assert entry is not None
        entry.is_blocked = blocked
        self.queue(entry, now)
        return entry

    def queue(self, entry: Entry, now: int) -> None:
        self._admitter.arrivals += 1
        self.changes += 1
        self._entries[entry] = None
        self._add_waiting(entry, now)
        self.use.note(entry)
        if entry.duration > self._longest:
            self._plan.outdate()
        if not entry.is_blocked:
            self._arrive(entry, now)
        elif self._admitter.is_scored or (self.machine.agreement and self._edge_after(now)):
            # Even a blocked job needs a pass. It may change other jobs' scores, and when the
            # calendar next changes, it may lapse or get its disk space.
            self.needs_pass = True

    def unblock(self, entry: Entry, now: int) -> None:
        self._waiting.set_blocked(entry, False)
        self._arrive(entry, now)

    def withdraw(self, entry: Entry, now: int) -> None:
        self._expire(now)
        if self._promises.has(entry):
            self._move_up(now, leaving=entry)
        self._remove(entry, now)
        self.revisit()

    def release(self, entry: Entry, now: int) -> None:
        if now >= self._plan.first_end:
            self._expire(now)
        if entry in self._entries or entry in self._overdue:  # An evicted job has gone already.
            if self._rules.predict and not entry.lead:
                self._admitter.learn(entry, now)
            self._remove(entry, now)
            if self._promises.are_made:
                self._move_up(now)
            self.changes += 1
            if self._waiting.unblocked or self._has_steps or self.use.users:
                self.needs_pass = True

    def prolong(self, entry: Entry, now: int) -> bool:
        if entry not in self._entries:  # It was evicted.
            return False
        assert entry.end is not None
        # A job that has a time limit is only late, so it gets little more.
        more = now - entry.end + (MINUTE if entry.job.has_time_limit else HOUR)
        entry.duration, entry.end = entry.duration + more, entry.end + more
        self._plan.watch(entry)
        self._plan.outdate()
        if self._waiting.discard(entry):  # It is suspended.
            self._waiting.add(entry, now)
        self._promises.drop()
        self.revisit()
        return True

    def may_swap(self, placeholder: Entry, now: int) -> bool:
        if not self._has_accounting_limits(placeholder):
            return True
        self._bring_plan_to(now)
        self._plan.forget_from(0)
        self._plan.hold(placeholder, -1)
        is_at_limit = self._plan.is_at_limit(placeholder)
        self._plan.hold(placeholder, +1)
        return not is_at_limit

    def swap(self, placeholder: Entry, entry: Entry, now: int) -> None:
        lane = placeholder.lane
        self._waiting.discard(entry)
        self._remove(placeholder, now)
        entry.is_blocked = False
        if entry.fit:
            entry.seat(placeholder.shares, self.machine)
        self._start(entry, now)
        self._bring_plan_to(now)
        self._plan.place(entry, lane)
        self._expire(now)
        self._move_up(now)
        self.revisit()

    def evict(self, entry: Entry, now: int, loss: int) -> None:
        if entry in self._entries and entry.rate < FULL_RATE:
            self._evict(entry, now, max(0, entry.served_at(now) - loss))
            self.revisit()

    def resize(self, slots: int, down: tuple[int, ...], now: int) -> list[Entry]:
        self._expire(now)
        waiting = [entry for entry in self._entries if not entry.is_on_nodes]
        unfit = [entry for entry in waiting if not entry.can_run_on(slots, down)]
        for entry in unfit:
            if entry.end is not None:
                self._evict(entry, now, self._checkpointed(entry, now))
        unfit = [entry for entry in unfit if self._waiting.discard(entry)]
        self.slots, self.down = slots, down
        for entry in waiting:
            if entry in self._entries:
                self._add_waiting(entry, now)
        self._promises.drop()
        self._plan.outdate()
        self.revisit()
        return sorted(unfit, key=lambda entry: (1,) if entry.is_blocked else (0, entry.key))

    def revisit(self) -> None:
        self.needs_pass = True
        self.changes += 1

    def start_jobs(self, now: int) -> list[Entry]:
        self.needs_pass = False
        if self._has_steps:
            return self._pass_with_steps(now)
        self._catch_up(now)
        if counts_use := self.use.users is not None:
            self.use.settle(now, self._entries)
        placed = self._backfill.run(True, False)
        self._backfill.finish(not self.needs_pass)
        started = self._set_going(placed, now) if placed else placed
        if counts_use:
            self.use.settle(now, self._entries)
        return started

    def take_decisions(self) -> list[Decision]:
        decisions, self._decisions = self._decisions, []
        if self._forecast.has_gone_by_work and not self._has_told_depth:
            self._has_told_depth = True
            decisions.insert(0, DepthLimit.BID_DEPTH)
        return decisions

    # After a restart.

    def restore(self, past: PastUse, ran: Iterable[tuple[Job, int, int]]) -> None:
        ends = {}
        for job, slots, end in ran:
            if entry := self._admitter.entry_for(job, past.since):
                entry.slots, ends[entry] = slots, end
        self.use.restore(past, ends)

    def adopt(self, job: Job, paces: Paces, shares: NodeShares, now: int) -> Entry:
        entry, plan = self.admit(job, now), self._plan
        self._waiting.discard(entry)
        self._promises.drop()
        self._bring_plan_to(now)
        plan.clear()
        if entry.fit:
            # A live site may have come up with less hardware than its journal speaks of.
            amounts, nodes = entry.fit.cluster.capacity.shape
            entry.seat(
                tuple([one[: 1 + amounts] for one in shares if one[0] < nodes]), self.machine
            )
            entry.is_pinned = True
        self._start(entry, paces[0][0])
        for pace in paces:
            entry.pace(*pace)
        if not entry.slots:
            self._add_waiting(entry, now)
        elif (lane := plan.lane_now(entry)) != NOWHERE:
            plan.place(entry, lane)
        else:
            plan.place(entry, plan.used.index(min(plan.used)))
        return entry

    def validate(self) -> set[Entry]:
        plan, waiting = self._plan, self._waiting
        assert set(plan.running) == {e for e in self._entries if e.is_on_nodes}, "lanes"
        assert plan.taken == sum(entry.width for entry in plan.running), "used slots"
        up = [e for e in self._entries if not e.is_on_nodes and e.can_run_on(self.slots, self.down)]
        assert waiting.entries == sorted(up, key=by_key), "the order"
        assert waiting.unblocked == sum(not entry.is_blocked for entry in up), "blocked jobs"
        assert waiting.counted == sum(entry.is_counted for entry in up), "counted jobs"
        return {entry for entry in self._entries if entry.end is None}

    # Keeping the queue and the plan in step.

    def _catch_up(self, now: int, newcomer: Entry | None = None) -> None:
        plan = self._plan
        if now >= plan.first_end:
            self._expire(now)
        if self._admitter.ageing is not None:
            self._waiting.age(now)
        if not plan.advance(now) or (newcomer and newcomer.duration > self._longest):
            self._lay_out(now, newcomer)

    def _bring_plan_to(self, now: int) -> None:
        if not self._plan.advance(now):
            self._lay_out(now)

    def _lay_out(self, now: int, newcomer: Entry | None = None) -> None:
        entries = [*self._entries, newcomer] if newcomer else self._entries
        capacity = self.machine, self.slots, self.down, self._admitter.owned(now)
        layout = Layout(now, self._rules, *capacity, entries, self.use.spent)
        self._plan.lay_out(layout)
        self._longest = layout.longest

    def _expire(self, now: int) -> None:
        """Free the slots of undisturbed jobs whose time limit is over, as they must have ended."""
        for entry in self._plan.expire(now):
            del self._entries[entry]
            self._overdue.add(entry)
            self.use.note(entry)

    def _add_waiting(self, entry: Entry, now: int) -> None:
        if not entry.is_waiting and entry.can_run_on(self.slots, self.down):
            self._waiting.add(entry, now)

    def _arrive(self, entry: Entry, now: int) -> None:
        """Ask for a pass now that a job has arrived, unless the pass can be skipped.

        It can be skipped under first come, first served if the job is last in the queue and too
        wide for the idle slots. Either the pass would start nothing, or the end of an overdue job
        is about to call for one anyway.
        """
        if now >= self._plan.first_end:
            self._expire(now)
        if entry.is_waiting and not (
            entry.width > self.slots - self._plan.taken
            and self._admitter.order is first_come
            and not self._promises.are_made
            and (self.passes_at_once or self._overdue)
            and self._waiting.comes_last(entry)
        ):
            self.needs_pass = True

    def _move_up(self, now: int, leaving: Entry | None = None) -> None:
        if self._promises.are_made and self._waiting.unblocked:
            self._bring_plan_to(now)
            self._promises.move_up(leaving)

    def _start(self, entry: Entry, now: int) -> None:
        self._plan.start(entry, now)
        self.use.note(entry)

    def _set_going(self, placed: list[Entry], now: int) -> list[Entry]:
        """Of the jobs that a pass has put on nodes, return those that start. The rest resume."""
        started = []
        for entry in placed:
            if entry.end is None:
                self._start(entry, now)
                started.append(entry)
            else:
                self._pace(entry, now, entry.width, FULL_RATE)
        self.changes += len(placed)
        return started

    def _remove(self, entry: Entry, now: int) -> None:
        if self._entries.pop(entry, entry) is entry:
            self._overdue.discard(entry)
        elif entry.lane != NOWHERE:
            self._plan.vacate(entry, now)
        else:
            self._plan.cancel(entry)
            self._waiting.discard(entry)
        self.use.note(entry)
        if entry.end is not None and not entry.lead:
            pace = entry.pace_until(now)
            if pace != 1 or self._pace_forecast.has_begun:
                self._pace_forecast.observe(pace)

    def _finish(self, entry: Entry, now: int) -> int:
        if entry.rate:
            return now + min(entry.left_at(now) * FULL_RATE // entry.rate, FAR)
        return now + self.wait_of(entry, now) + entry.left_at(now)

    # The steps of calendars, agreements, owners, time sharing and preemption.

    def _pass_with_steps(self, now: int) -> list[Entry]:
        rules, agreement, plan = self._rules, self.machine.agreement, self._plan
        self._expire(now)
        if rules.tiling and rules.layers > 1:
            repack_layers(plan.running, rules.layers, self.slots - self._admitter.owned(now)[0])
        if agreement and agreement.periods and now >= self._next_edge:
            self._next_edge = agreement.next_edge(now)
            self._drop_lapsed(now)
        self.use.settle(now, self._entries)
        self._catch_up(now)
        if rules.owners and rules.owners.guests != "stay" and plan.available < self.slots:
            self._yield_to_owners(now)
        edge, backfills = self._edge_after(now), self._backfills(now)
        placed = self._backfill.run(backfills, edge is not None)
        is_awaited = self._backfill.is_awaited
        if not backfills and self._waiting.unblocked:
            edge, is_awaited = min(edge or NEVER, self._next_backfill), True
        if agreement and agreement.disk:  # A job may be blocked until its quota grows.
            is_awaited |= any(entry.is_blocked for entry in self._entries)
        paced = list(paces(plan, rules, self.machine)) if rules.changes_paces else []
        self._backfill.finish(not self.needs_pass)
        started = self._set_going([e for e in placed if e.end is None or not paced], now)
        for entry, slots, rate in paced:
            self._pace(entry, now, slots, rate)
        if edge:
            self._decisions.append(Revisit(edge if self._entries else None, is_awaited))
        self.use.settle(now, self._entries)
        return started

    def _edge_after(self, now: int) -> int | None:
        agreement = self.machine.agreement
        return calendar.next_edge(self._rules, agreement, now) if self._has_steps else None

    def _backfills(self, now: int) -> bool:
        """Between one backfilling pass and the next, jobs start only in order."""
        if now < self._next_backfill:
            return False
        if self._rules.backfill == "easy":
            self._next_backfill = now + self._rules.backfill_interval
        return True

    def _drop_lapsed(self, now: int) -> None:
        waiting = [entry for entry in self._entries if not entry.is_on_nodes]
        for entry in [entry for entry in waiting if self.can_never_start(entry, now)]:
            if entry.end is not None:
                self._evict(entry, now, self._checkpointed(entry, now))
            else:
                self._waiting.set_blocked(entry, True)
                self._decisions.append(Lapse(entry))

    def _yield_to_owners(self, now: int) -> None:
        assert self._rules.owners
        for entry in crowded_out(self._plan):
            self._take_off(entry, now)
            if self._rules.owners.guests == "migrate":
                self._evict(entry, now, entry.served_at(now))
            else:
                self._pace(entry, now, 0, 0)

    def _has_accounting_limits(self, entry: Entry) -> bool:
        admission = self.machine.admission
        return bool(entry.limits and admission and admission.accounting)

    def _victims(self, urgent: Entry) -> list[Entry]:
        # A job does not preempt its way under a limit. A victim that only counts towards the
        # limit, and is not bound by it, could go on at once.
        if self._has_accounting_limits(urgent) and self._plan.is_at_limit(urgent):
            return []
        protected = self._rules.protected_nodes * self.machine.slots_per_node
        return [] if urgent.lead else victims_of(self._plan, urgent, protected)

    def _preempt(self, urgent: Entry) -> bool:
        now = self._plan.now
        for victim in (victims := self._victims(urgent)):
            self._take_off(victim, now)
            if victim.end is not None and self._rules.preempt == "requeue":
                self._evict(victim, now, self._checkpointed(victim, now))
            elif victim.end is not None:
                self._pace(victim, now, 0, 0)
        return bool(victims)

    def _take_off(self, entry: Entry, now: int) -> None:
        self._plan.vacate(entry, now)
        self._promises.drop()
        if entry.fit and entry.end is None:
            entry.seat((), self.machine)
        elif entry.fit:
            entry.is_pinned = True
        self._add_waiting(entry, now)
        self.revisit()

    def _pace(self, entry: Entry, now: int, slots: int, rate: int) -> None:
        if (slots, rate) != (entry.slots, entry.rate):
            entry.pace(now, slots, rate)
            self.use.note(entry)
            self._promises.drop()
            self._decisions.append(Pace(entry.job, Allocation(slots, entry.shares), rate))

    def _evict(self, entry: Entry, now: int, served: int) -> None:
        self._remove(entry, now)
        self._promises.drop()
        kept = self.machine.work_done(entry.job, served, entry.shares)
        self._decisions.append(Evict(entry.job, kept))

    def _checkpointed(self, entry: Entry, now: int) -> int:
        served, interval = entry.served_at(now), self._rules.checkpoint
        return 0 if interval is None else served - served % max(interval, 1)
