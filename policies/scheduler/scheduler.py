"""A site's own scheduler. It sees estimates only, and asking it changes nothing.

A pass is: order the jobs that were admitted, place them, backfill to a depth, and set the pace of
those that run. Each rule is a step that is present or absent, and one that restricts nothing
changes no start.
"""

from collections.abc import Sequence
from functools import partial

from msgspec import structs

from peergrid.policies.job import Job
from peergrid.policies.machine import Machine
from peergrid.policies.resources import Allocation, NodeShares
from peergrid.policies.timebase import FULL_RATE, HOUR, MINUTE, NEVER
from . import calendar
from .backfill import fill
from .count_plan import CountPlan
from .decisions import Evict, Lapse, Pace, Revisit
from .entry import Entry
from .forecaster import Forecaster
from .order import Order, first_come
from .pacing import paces
from .planner import Planner
from .preemption import crowded_out
from .reservations import keep_reservations, move_up
from .rules import Rules
from .tiling import repack_layers

Paces = Sequence[tuple[int, int, int]]  # each (time, slots, rate), from a job's start on


class Scheduler(Forecaster):
    __slots__ = ("_next_backfill", "_next_edge", "needs_pass")

    def __init__(
        self, machine: Machine, rules: Rules, seed: int = 0, order: Order | None = None
    ) -> None:
        super().__init__(machine, rules, seed, order)
        self.needs_pass = False
        self._next_edge = 0  # of the agreement's calendar
        self._next_backfill = 0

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
        self._add_waiting(entry, now)
        self.use.note(entry)
        if self._count_plan and not self._count_plan.takes(entry):
            self._count_plan = None
        if not entry.is_blocked:
            self._arrive(entry, now)
        elif self._is_scored or calendar.next_edge(self._rules, self._agreement, now):
            self.needs_pass = True

    def unblock(self, entry: Entry, now: int) -> None:
        self._set_blocked(entry, False, now)
        self._arrive(entry, now)

    def withdraw(self, entry: Entry, now: int) -> None:
        """Take out a job that has not started."""
        self._expire(now)
        if entry in self._reserved:
            self._move_up(now, leaving=entry)
        self._remove(entry, now)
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

    def adopt(self, job: Job, paces: Paces, shares: NodeShares, now: int) -> Entry:
        """Take on a job that an earlier incarnation of this scheduler started."""
        entry = self.admit(job, now)
        self._waiting.discard(entry)
        if entry.fit:
            entry.seat(shares, self.machine)
            entry.fit = entry.fit.pinned(shares)
        self._start(entry, paces[0][0])
        for pace in paces:
            entry.pace(*pace)
        if len(paces) > 1 or entry.is_disturbed or entry.slots != entry.width:
            self._count_plan = None
        if entry.slots:
            plan = self._plan(now)
            lane = plan.lane_now(entry)
            self._place(now, entry, plan.used.index(min(plan.used)) if lane is None else lane)
        else:
            self._add_waiting(entry, now)
        self._reserved = {}
        return entry

    def prolong(self, entry: Entry, now: int) -> bool:
        """Plan more time for a job that runs on past its planned end, unless it was evicted."""
        if entry not in self._entries:
            return False
        self._lengthen(entry, now)
        if self._count_plan and entry.lane is not None:
            self._count_plan.occupy(entry, now)
        elif self._waiting.discard(entry):  # it is suspended
            self._waiting.add(entry, now)
        self._reserved = {}
        self._changed()
        return True

    def swap(self, placeholder: Entry, entry: Entry, now: int) -> None:
        """Start a blocked job on its placeholder's slots, which are held for at least as long."""
        assert placeholder.lane is not None
        entry.is_blocked = False
        if entry.fit:
            entry.seat(placeholder.shares, self.machine)
        self._start(entry, now)
        self._place(now, entry, placeholder.lane)
        self.release(placeholder, now)

    def evict(self, entry: Entry, now: int, loss: int) -> None:
        """Let a laggard go, with all its work but `loss`."""
        if entry in self._entries and entry.rate < FULL_RATE:
            self._evict(entry, now, max(0, entry.served_at(now) - loss))
            self._changed()

    def resize(self, slots: int, down: tuple[int, ...], now: int) -> list[Entry]:
        """Change what is up. Returns the waiting jobs that have stopped fitting."""
        self._expire(now)
        waiting = (entry for entry in self._entries if entry.lane is None)
        unfit = [entry for entry in waiting if not self.has_nodes_up(entry, slots, down)]
        for entry in unfit:
            if entry.end is not None:
                self._evict(entry, now, self._checkpointed(entry, now))
        unfit = [entry for entry in unfit if entry.end is None and self._is_up(entry)]
        self.slots, self.down, self._reserved = slots, down, {}
        self._sort_out(now, is_counted=self._count_plan is not None)
        self._changed()
        return sorted(unfit, key=lambda entry: (1,) if entry.is_blocked else (0, entry.key))

    def start_jobs(self, now: int) -> list[Entry]:
        """One pass over the queue."""
        self.needs_pass = False
        self._catch_up(now)
        plan = self._count_plan
        started = self._pass_by_count(plan, now) if plan else self._pass(now)
        self.use.settle(now, self._entries)
        return started

    # The steps.

    def _lengthen(self, entry: Entry, now: int) -> None:
        """A job that has a time limit is only late, so it gets little more."""
        assert entry.end is not None
        more = now - entry.end + (MINUTE if entry.job.has_time_limit else HOUR)
        entry.duration, entry.end = entry.duration + more, entry.end + more

    def _pass_by_count(self, plan: CountPlan, now: int) -> list[Entry]:
        self.use.settle(now, self._entries)
        room, narrowest = self.slots - self._used, self._waiting.widths[0]
        if narrowest > room:
            return []
        for entry in (started := plan.starts(self._ranked(now), room, narrowest, now)):
            self._start(entry, now)
            self._place(now, entry, 0)
        return started

    def _pass(self, now: int) -> list[Entry]:
        rules, agreement = self._rules, self._agreement
        if rules.tiling and rules.layers > 1:
            repack_layers(self._running, rules.layers, self.slots - self._owned(now)[0])
        if agreement and agreement.periods and now >= self._next_edge:
            self._next_edge = agreement.next_edge(now)
            self._drop_lapsed(now)
        self.use.settle(now, self._entries)
        plan, edge = self._plan(now), calendar.next_edge(rules, agreement, now)
        if rules.owners and rules.owners.guests != "stay" and plan.available < self.slots:
            self._yield_to_owners(plan)
        queue = self._in_order(now, self._ranked(now), blocked_too=False)
        standing = keep_reservations(plan, queue, self._running, self._reserved)
        is_lazy = bool(plan.nodes) and not (standing or rules.preempt != "none" or edge)
        if is_put_off := self._puts_off_backfilling(now):
            plan.rules = structs.replace(rules, backfill="none")
        place, preempt = partial(self._place, now), partial(self._preempt, plan)
        is_awaited = fill(plan, queue, standing, place, preempt, is_lazy)
        if is_put_off and any(entry.lane is None for entry in queue):
            edge, is_awaited = min(edge or NEVER, self._next_backfill), True
        if not self.needs_pass:  # or a job was taken off, and the next pass plans anew
            self._reserved = {e: slot for e, slot in plan.reserved.items() if e in standing}
        if agreement and agreement.disk:  # a job may be blocked until its quota grows
            is_awaited |= any(entry.is_blocked for entry in self._entries)
        started = [entry for entry in self._running if entry.end is None]
        for entry, slots, rate in paces(plan, self._running, rules, self.machine, self.slots):
            if entry.end is None:
                self._start(entry, now)
            self._pace(entry, now, slots, rate)
        if edge:
            self.decisions.append(Revisit(edge if self._entries else None, is_awaited))
        return started

    def _puts_off_backfilling(self, now: int) -> bool:
        """Between one backfilling pass and the next, jobs start only in order."""
        if now < self._next_backfill:
            return True
        if self._rules.backfill == "easy":
            self._next_backfill = now + self._rules.backfill_interval
        return False

    def _arrive(self, entry: Entry, now: int) -> None:
        """A job that comes last and does not fit needs no pass, or leaves it to a finish."""
        self._expire(now)
        is_first_come = self._order is first_come and self._rules.backfill != "conservative"
        if self._is_up(entry) and not (
            is_first_come
            and (self.passes_at_once or self._overdue)
            and entry.width > self.idle
            and self._waiting.comes_last(entry)
        ):
            self.needs_pass = True

    def _move_up(self, now: int, leaving: Entry | None = None) -> None:
        if self._reserved:
            self._reserved = move_up(self._plan(now), self._reserved, leaving)

    def _preempt(self, plan: Planner, urgent: Entry) -> bool:
        for victim in (victims := self._victims(plan, urgent)):
            self._take_off(victim, plan.now)
            if victim.end is not None and self._rules.preempt == "requeue":
                self._evict(victim, plan.now, self._checkpointed(victim, plan.now))
            elif victim.end is not None:
                self._pace(victim, plan.now, 0, 0)
        return bool(victims)

    def _yield_to_owners(self, plan: Planner) -> None:
        for entry in crowded_out(plan, self._running):
            assert entry.lane is not None and self._rules.owners
            plan.occupy(entry, entry.lane, -1)
            self._take_off(entry, plan.now)
            if self._rules.owners.guests == "migrate":
                self._evict(entry, plan.now, entry.served_at(plan.now))
            else:
                self._pace(entry, plan.now, 0, 0)

    def _drop_lapsed(self, now: int) -> None:
        for entry in [e for e in self._entries if e.lane is None and self.can_never_start(e, now)]:
            if entry.end is not None:
                self._evict(entry, now, self._checkpointed(entry, now))
            else:
                self._set_blocked(entry, True, now)
                self.decisions.append(Lapse(entry))

    def _checkpointed(self, entry: Entry, now: int) -> int:
        served, interval = entry.served_at(now), self._rules.checkpoint
        return 0 if interval is None else served - served % max(interval, 1)

    def _take_off(self, entry: Entry, now: int) -> None:
        self._vacate(entry, now)
        self._reserved = {}
        if entry.fit and entry.end is None:
            entry.seat((), self.machine)
        elif entry.fit:
            entry.fit = entry.fit.pinned(entry.shares)
        self._add_waiting(entry, now)
        self._changed()

    def _pace(self, entry: Entry, now: int, slots: int, rate: int) -> None:
        if (slots, rate) != (entry.slots, entry.rate):
            entry.pace(now, slots, rate)
            self.use.note(entry)
            self._reserved = {}
            self.decisions.append(Pace(entry.job, Allocation(slots, entry.shares), rate))

    def _evict(self, entry: Entry, now: int, served: int) -> None:
        self._remove(entry, now)
        self._reserved = {}
        self.decisions.append(
            Evict(entry.job, self.machine.work_done(entry.job, served, entry.shares))
        )

    def _remove(self, entry: Entry, now: int) -> None:
        self._entries.pop(entry, None)
        self._overdue.discard(entry)
        self._reserved.pop(entry, None)
        self.use.note(entry)
        if entry.lane is None:
            self._waiting.discard(entry)
        else:
            self._vacate(entry, now)
        if entry.end is not None and not entry.lead:
            took = now - entry.end + entry.duration
            self._pace_forecast.observe(entry.served_at(now) / took if took else 1)

    def _changed(self) -> None:
        self.needs_pass = True
        self.changes += 1
