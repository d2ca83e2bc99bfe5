"""A site's own scheduler. It sees estimates only, and asking it changes nothing.

A pass is: order the jobs that were admitted, place them, backfill to a depth, and set the pace of
those that run. Each rule is a step that is present or absent, and one that restricts nothing
changes no start.
"""

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from itertools import takewhile

from msgspec import structs

from peergrid.policies.job import Job
from peergrid.policies.machine import Machine
from peergrid.policies.nodes.node_profile import NodeProfile
from peergrid.policies.profile import Profile
from peergrid.policies.resources import Allocation, NodeShares
from peergrid.policies.timebase import FAR, FULL_RATE, NEVER
from . import calendar
from .admitter import Admitter
from .backfill import fill, forecast
from .decisions import Evict, Lapse, Pace, Revisit
from .entry import Entry
from .order import Order, aged_key, first_come
from .pace_forecast import PaceForecast
from .pacing import paces
from .planner import Planner, Reserved
from .preemption import crowded_out, make_way
from .ranking import in_order
from .reservations import keep_reservations, move_up
from .rules import Limit, Rules
from .tiling import repack_layers
from .use import Use

Paces = Sequence[tuple[int, int, int]]  # each (time, slots, rate), from a job's start on


class Scheduler(Admitter):
    __slots__ = (
        *("changes", "decisions", "needs_pass", "use", "_entries", "_next_backfill", "_next_edge"),
        *("_overdue", "_limits_reached", "_pace_forecast", "_reserved", "_running"),
    )

    def __init__(
        self, machine: Machine, rules: Rules, seed: int = 0, order: Order | None = None
    ) -> None:
        super().__init__(machine, rules, seed, order)
        self.needs_pass = False
        self.changes = 0  # goes up with every change of load
        self.decisions: list[Pace | Evict | Lapse | Revisit | Limit] = []
        self._limits_reached: tuple[Limit, ...] = ()
        self.use = Use(rules, self._agreement)
        self._pace_forecast = PaceForecast()
        self._next_edge = 0  # of the agreement's calendar
        self._next_backfill = 0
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

    def wait(self, job: Job, now: int) -> int | None:
        """One more job's approximate wait, or None if it does not fit."""
        entry = self.offer(job, now)
        return self.wait_of(entry, now) if entry else None

    def starts_within(self, job: Job, now: int, limit: int) -> bool:
        entry = self.offer(job, now)
        return entry is not None and self.wait_of(entry, now) <= limit

    @property
    def favours_shorter(self) -> bool:
        """Whether, of two jobs with one request and no terms, the longer never waits less."""
        return False

    def wait_of(self, entry: Entry, now: int, is_queued: bool = False) -> int:
        return min(self._forecast(now, entry)[1], FAR // 2) - now

    def is_past_bid_depth(self, entry: Entry, now: int) -> bool:
        """Whether more jobs are ahead of this one than a forecast places."""
        if len(self._entries) <= self.bid_depth:
            return False
        queue = self._in_order(now, {**self._entries, entry: None})
        ahead = takewhile(lambda other: other is not entry, queue)
        return self._is_past_bid_depth(sum(other.is_counted for other in ahead))

    def free_after_queue(
        self, now: int, job: Job | None = None
    ) -> tuple[Profile, NodeProfile | None]:
        """What is left once every job here has its turn: of the machine, or of this job's caps."""
        plan = self._forecast(now)[0]
        lane = plan.lanes[plan.used.index(min(plan.used))]
        if job and (entry := self.entry_for(job, now)):
            lane = reduce(Profile.within, plan.slot_caps(entry), lane)
        slots = Profile(lane.times, (max(free, 0) for free in lane.free))
        return slots, plan.nodes.lanes[0] if plan.nodes else None

    def laggards(self, now: int) -> list[tuple[Entry, int]]:
        """The jobs that are slowed or suspended, each with its finish."""
        return [
            (entry, self._finish(entry, now))
            for entry in list(self._entries)
            if entry.end is not None and entry.rate < FULL_RATE and entry.terms.preemptible
        ]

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

    def adopt(self, job: Job, paces: Paces, shares: NodeShares, now: int) -> Entry:
        """Take on a job that an earlier incarnation of this scheduler started."""
        entry = self.admit(job, now)
        if entry.fit:
            entry.seat(shares, self.machine)
            entry.fit = entry.fit.pinned(shares)
        self._start(entry, paces[0][0])
        for pace in paces:
            entry.pace(*pace)
        if entry.slots:
            plan = self._plan(now)
            lane = plan.lane_now(entry)
            self._place(entry, plan.used.index(min(plan.used)) if lane is None else lane)
        self._reserved = {}
        return entry

    def swap(self, placeholder: Entry, entry: Entry, now: int) -> None:
        """Start a blocked job on its placeholder's slots, which are held for at least as long."""
        assert placeholder.lane is not None
        entry.is_blocked = False
        if entry.fit:
            entry.seat(placeholder.shares, self.machine)
        self._start(entry, now)
        self._place(entry, placeholder.lane)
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
        self.use.settle(now, self._entries)
        plan, edge = self._plan(now), calendar.next_edge(rules, agreement, now)
        if rules.owners and rules.owners.guests != "stay" and plan.available < self.slots:
            self._yield_to_owners(plan)
        queue = self._in_order(now, self._entries, blocked_too=False)
        standing = keep_reservations(plan, queue, self._running, self._reserved)
        is_lazy = bool(plan.nodes) and not (standing or rules.preempt != "none" or edge)
        if is_put_off := self._puts_off_backfilling(now):
            plan.rules = structs.replace(rules, backfill="none")
        is_awaited = fill(plan, queue, standing, self._place, partial(self._preempt, plan), is_lazy)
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
        self.use.settle(now, self._entries)
        if edge:
            self.decisions.append(Revisit(edge if self._entries else None, is_awaited))
        return started

    # The steps.

    def _is_past_bid_depth(self, ahead: int) -> bool:
        if is_past := ahead > self._rules.bid_depth:
            self._note_limit(Limit.BID_DEPTH)
        return is_past

    def _note_limit(self, limit: Limit) -> None:
        """The next pass puts it on record, so that the output can tell."""
        if limit not in self._limits_reached:
            self._limits_reached += (limit,)
            self.decisions.append(limit)

    def _is_up(self, entry: Entry) -> bool:
        return self.has_nodes_up(entry, self.slots, self.down)

    def _puts_off_backfilling(self, now: int) -> bool:
        """Between one backfilling pass and the next, jobs start only in order."""
        if now < self._next_backfill:
            return True
        if self._rules.backfill == "easy":
            self._next_backfill = now + self._rules.backfill_interval
        return False

    def _expire(self, now: int) -> None:
        """Jobs that have run undisturbed to their time limit cannot be running any longer."""
        for entry in [e for e in self._running if e.end is not None and e.end <= now]:
            if entry.since + entry.duration == entry.end and not entry.is_disturbed:
                self._running.remove(entry)
                del self._entries[entry]
                entry.lane = None
                self._overdue.add(entry)

    def _arrive(self, entry: Entry, now: int) -> None:
        """A job that comes last and does not fit needs no pass, or leaves it to a finish."""
        self._expire(now)
        is_first_come = self._order is first_come and self._rules.backfill != "conservative"
        ready = (other for other in self._entries if other.end is None and not other.is_blocked)
        if self._is_up(entry) and not (
            is_first_come
            and (self.passes_at_once or self._overdue)
            and entry.width > self.idle
            and all(other.key <= entry.key or not self._is_up(other) for other in ready)
        ):
            self.needs_pass = True

    def _in_order(
        self, now: int, entries: Iterable[Entry], blocked_too: bool = True
    ) -> list[Entry]:
        waiting = [entry for entry in entries if entry.lane is None and entry.width <= self.slots]
        waiting = list(filter(self._is_up, waiting)) if self.down else waiting
        for entry in waiting if self._ageing is not None else ():
            if now >= entry.job.submit + (self._ageing or 0):
                entry.key = aged_key(entry.job), entry.key[1]
        return in_order(waiting, self._running, now, self._rules, self.use, self._size, blocked_too)

    def _plan(self, now: int, *newcomers: Entry) -> Planner:
        entries = [*self._entries, *newcomers]
        owned, spent = self._owned(now), self.use.spent
        return Planner(now, self._rules, self.machine, self.slots, self.down, owned, entries, spent)

    def _move_up(self, now: int, leaving: Entry | None = None) -> None:
        if self._reserved:
            self._reserved = move_up(self._plan(now), self._reserved, leaving)

    def _forecast(self, now: int, until: Entry | None = None) -> tuple[Planner, int]:
        self._expire(now)
        newcomers = [until] if until and until not in self._entries else []
        plan, queue = self._plan(now, *newcomers), self._in_order(now, [*self._entries, *newcomers])
        keep_reservations(plan, queue, self._running, self._reserved)
        return plan, forecast(plan, queue, until, lambda entry: self._victims(plan, entry))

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

    def _drop_lapsed(self, now: int) -> None:
        for entry in [e for e in self._entries if e.lane is None and self.can_never_start(e, now)]:
            if entry.end is not None:
                self._evict(entry, now, self._checkpointed(entry, now))
            else:
                entry.is_blocked = True
                self.decisions.append(Lapse(entry))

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
        if entry.fit and entry.end is None:
            entry.seat((), self.machine)
        elif entry.fit:
            entry.fit = entry.fit.pinned(entry.shares)
        self._changed()

    def _size(self, entry: Entry) -> float:
        """Its share of the machine. Where nodes are named, they count as much as CPUs."""
        of_slots = entry.width / max(self.slots, 1)
        return (of_slots + entry.fit.nodes / self.machine.nodes) / 2 if entry.fit else of_slots

    def _pace(self, entry: Entry, now: int, slots: int, rate: int) -> None:
        if (slots, rate) != (entry.slots, entry.rate):
            entry.pace(now, slots, rate)
            self._reserved = {}
            self.decisions.append(Pace(entry.job, Allocation(slots, entry.shares), rate))

    def _evict(self, entry: Entry, now: int, served: int) -> None:
        self._remove(entry, now)
        self._reserved = {}
        self.decisions.append(
            Evict(entry.job, self.machine.work_done(entry.job, served, entry.shares))
        )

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
