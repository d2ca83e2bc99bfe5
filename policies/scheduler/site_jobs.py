"""The jobs at a site, waiting or on nodes, and the indexes that follow each change to them."""

from peergrid.policies.machine import Machine
from peergrid.policies.timebase import FULL_RATE, NEVER
from .admitter import Admitter
from .count_plan import CountPlan, is_counted_site
from .entry import Entry, by_key
from .lineup import Lineup
from .order import Order
from .planner import Planner, Reserved
from .preemption import make_way
from .ranking import ranked
from .rules import Rules
from .use import Use
from .waiting import WaitingJobs


class SiteJobs(Admitter):
    __slots__ = (
        *("changes", "use", "_count_plan", "_entries", "_first_end", "_overdue", "_reserved"),
        *("_running", "_used", "_waiting"),
    )

    def __init__(
        self, machine: Machine, rules: Rules, seed: int = 0, order: Order | None = None
    ) -> None:
        super().__init__(machine, rules, seed, order)
        self.changes = 0  # goes up with every change of load
        self.use = Use(rules, machine)
        self._entries: dict[Entry, None] = {}  # in order of arrival
        self._running: list[Entry] = []  # in order of start
        self._used = 0  # by those
        self._first_end = NEVER  # none of their limits is earlier
        self._overdue: set[Entry] = set()  # past their limits, and not yet known to have ended
        self._reserved: Reserved = {}
        self._count_plan: CountPlan | None = None  # until a job comes that it cannot plan
        self._sort_out(0, is_counted_site(rules, machine))

    @property
    def idle(self) -> int:
        return max(0, self.slots - self._used)

    @property
    def utilization(self) -> float:
        return 1 - self.idle / self.slots if self.slots else 1.0

    def validate(self) -> set[Entry]:
        """Checks that the indexes agree, and returns the jobs that have yet to start."""
        assert set(self._running) == {e for e in self._entries if e.lane is not None}, "lanes"
        assert all(e in self._entries and e.lane is None for e in self._reserved), "reservations"
        assert self._used == sum(entry.width for entry in self._running), "used slots"
        waiting = [e for e in self._entries if e.lane is None and self._is_up(e)]
        assert self._waiting.entries == sorted(waiting, key=by_key), "the order"
        return {entry for entry in self._entries if entry.end is None}

    def _sort_out(self, now: int, is_counted: bool) -> None:
        """Sort the jobs out anew, for the nodes that are up."""
        self._waiting = WaitingJobs(self._rules, self._ageing, self.use.users, self._size)
        for entry in self._entries:
            if entry.lane is None:
                self._add_waiting(entry, now)
        if is_counted:
            self._count_plan = CountPlan(self._rules, self.slots, now)
            for entry in self._entries:
                self._count_plan.takes(entry)
            for entry in self._running:
                self._count_plan.occupy(entry, now)

    def _add_waiting(self, entry: Entry, now: int) -> None:
        if self._is_up(entry):
            self._waiting.add(entry, now)

    def _set_blocked(self, entry: Entry, is_blocked: bool, now: int) -> None:
        entry.is_blocked = is_blocked
        if self._waiting.discard(entry):
            self._waiting.add(entry, now)

    def _start(self, entry: Entry, now: int) -> None:
        entry.end = now + entry.duration
        entry.pace(now, entry.width, FULL_RATE)
        self._first_end = min(self._first_end, entry.end)
        self.use.note(entry)

    def _place(self, now: int, entry: Entry, lane: int) -> None:
        entry.lane = lane
        self._waiting.discard(entry)
        self._running.append(entry)
        self._used += entry.width
        if self._count_plan:
            self._count_plan.occupy(entry, now)
        self.changes += 1

    def _vacate(self, entry: Entry, now: int) -> None:
        entry.lane = None
        self._running.remove(entry)
        self._used -= entry.width
        if self._count_plan:
            self._count_plan.occupy(entry, now, -1)

    def _catch_up(self, now: int) -> None:
        self._expire(now)
        self._waiting.age(now)

    def _expire(self, now: int) -> None:
        """Jobs that have run undisturbed to their time limit cannot be running any longer."""
        if now < self._first_end:
            return
        for entry in [e for e in self._running if e.end is not None and e.end <= now]:
            if entry.since + entry.duration == entry.end and not entry.is_disturbed:
                self._vacate(entry, now)
                del self._entries[entry]
                self._overdue.add(entry)
                self.use.note(entry)
        self._first_end = min((entry.end or now for entry in self._running), default=NEVER)

    def _is_up(self, entry: Entry) -> bool:
        return self.has_nodes_up(entry, self.slots, self.down)

    def _size(self, entry: Entry) -> float:
        """Its share of the machine. Where nodes are named, they count as much as CPUs."""
        of_slots = entry.width / max(self.slots, 1)
        return (of_slots + entry.fit.nodes / self.machine.nodes) / 2 if entry.fit else of_slots

    def _ranked(self, now: int) -> Lineup:
        return ranked(self._waiting, now, self._rules, self.use, self._has_tiers)

    def _in_order(self, now: int, lineup: Lineup, blocked_too: bool = True) -> list[Entry]:
        queue, accounts = lineup.everyone(), self.use.accounts
        queue = queue if blocked_too else [entry for entry in queue if not entry.is_blocked]
        if accounts and accounts.are_enforced:
            return accounts.entitled_first(queue, self._running, now)
        return queue

    def _plan(self, now: int, *newcomers: Entry) -> Planner:
        entries = [*self._entries, *newcomers]
        owned, spent = self._owned(now), self.use.spent
        return Planner(now, self._rules, self.machine, self.slots, self.down, owned, entries, spent)

    def _victims(self, plan: Planner, entry: Entry) -> list[Entry]:
        if self._rules.preempt == "none" or entry.lead:
            return []
        protected = self._rules.protected_nodes * self.machine.slots_per_node
        return make_way(plan, entry, self._running, protected)
