"""Keeps the *promises* of conservative backfilling: reservations that last from pass to pass.

A promised start may move earlier, but not later. That holds until some rule puts a job ahead of one
that came before it. From that place in the queue on, each pass plans afresh, or priorities and
shares would count for nothing.
"""

from heapq import heapify, heappop, heappush
from math import inf

from peergrid.policies.model.timebase import FAR, NEVER
from peergrid.policies.scheduler.rules import Rules
from .entry import Booking, Entry
from .plan import Plan
from .waiting import Waiting


class Promises:
    """Keeps the plan's reservations in step with what the waiting jobs were promised."""

    def __init__(self, plan: Plan, waiting: Waiting, rules: Rules) -> None:
        self.are_made = rules.backfill == "conservative"
        self._plan, self._waiting, self._may_preempt = plan, waiting, rules.preempt != "none"
        # While the plan's count of rebookings equals this, its reservations are the promises.
        self._rebookings = -1
        self._first_start = NEVER
        # This is a heap of the promised starts. Moving the promises up would change most of it, so
        # it is built only when it is needed.
        self._starts: list[tuple[int, int, Entry]] | None = None
        self._is_partial = False  # The pass under way has only the unsettled jobs.
        if self.are_made:
            self._waiting.unpromised = {}

    def keep(self, queue: list[Entry], blocked_too: bool) -> int:
        """Returns how many jobs at the head of the queue keep their reservations, or get one.

        The plan then has those reservations, and no others.
        """
        if not self.are_made:
            return 0
        self._is_partial = False
        fixed, row, promised_places = self._waiting.entries, 0, 0
        lowest = self._plan.least_urgency() if self._may_preempt else inf
        for place in range(len(queue)):
            entry = queue[place]
            if blocked_too or not entry.is_blocked:
                while fixed[row].is_blocked and not blocked_too:
                    row += 1
                if entry is not fixed[row] or entry.over_share or entry.urgency > lowest:
                    break
                row, promised_places = row + 1, place + 1
        self._enter(queue, promised_places)
        return promised_places

    def renew(self, queue: list[Entry], promised_places: int) -> None:
        """After a pass, promise the jobs in the first places the reservations that it gave them."""
        unpromised, are_all_kept = self._waiting.unpromised, True
        assert unpromised is not None
        unpromised.clear()
        if not self._is_partial:
            self._first_start, self._starts = NEVER, None
        for place in range(len(queue)):
            entry = queue[place]
            entry.promise = promise = entry.booking if place < promised_places else None
            if promise is not None:
                self._first_start = min(self._first_start, promise.start)
                if self._starts is not None:
                    heappush(self._starts, (promise.start, id(entry), entry))
            elif entry.is_waiting and not entry.is_blocked:
                are_all_kept = False
        self._rebookings, self._is_partial = self._plan.rebookings if are_all_kept else -1, False

    def unsettled(self) -> list[Entry] | None:
        """Return the jobs that are due to start or have no promise, in the queue's fixed order.

        A pass in that order would leave all the others as they are, however many there are. The
        result is None if that cannot be told without going through the queue.
        """
        waiting, now = self._waiting, self._plan.now
        if waiting.has_limits or not self._are_in_plan():
            return None
        assert waiting.unpromised is not None
        jobs = list(waiting.unpromised)
        if self._first_start == now:
            starts = self._heap_of_starts()
            while starts and starts[0][0] == now:
                jobs.append(heappop(starts)[2])
            self._first_start = starts[0][0] if starts else NEVER
        self._rebookings, self._is_partial = -1, True
        return [waiting.entries[row] for row in sorted([waiting.row(entry) for entry in jobs])]

    def has(self, entry: Entry) -> bool:
        return entry.promise is not None

    def is_settled(self, entry: Entry) -> bool:
        """Whether the job has a reservation in the future that a pass would leave as it is."""
        booking = entry.booking
        return booking is not None and booking.start > self._plan.now and self._is_plain(entry)

    def drop(self) -> None:
        if self.are_made:
            self._rebookings = -1
            for entry in self._waiting.entries:
                entry.promise = None

    def move_up(self, leaving: Entry | None = None) -> None:
        """Move each promised job, in turn, to the earliest start that the other promises allow."""
        plan, queue = self._plan, self._waiting.entries
        if not self._are_in_plan():
            self._enter(queue, len(queue))
        elif leaving is None and not plan.has_gaps:
            return
        if leaving is not None:
            plan.cancel(leaving)
        if plan.has_gaps:
            plan.forget_from(0)
            has_moved = False
            for entry in queue:
                if (old := entry.booking) is None:
                    continue
                if not self._is_plain(entry):
                    plan.cancel(entry)
                    plan.reserve(entry, plan.now, FAR)
                    has_moved = True
                    continue
                plan.spend()
                duration = old.end - old.start
                start = plan.lanes[0].earliest(entry.width, duration, plan.now, old.start)
                if start < old.start:
                    plan.cancel(entry)
                    plan.enter(entry, Booking.of(start, start + duration, 0, ()))
                    has_moved = True
            plan.has_gaps = has_moved
        self._is_partial = False
        self.renew(queue, len(queue))
        # The next pass has as much to do as this had, so it would gain nothing from the heap.
        self._rebookings = -1

    def _are_in_plan(self) -> bool:
        """Whether the plan is known to hold just the promises, and none of them is overdue."""
        plan = self._plan
        if self._rebookings != plan.rebookings or self._first_start < plan.now:
            return False
        assert self._waiting.unpromised is not None
        for entry in self._waiting.unpromised:
            if entry.booking is not None:
                return False
        return plan.is_plain()

    def _heap_of_starts(self) -> list[tuple[int, int, Entry]]:
        if self._starts is None:
            self._starts = []
            for entry in self._waiting.entries:
                if entry.promise is not None:
                    self._starts.append((entry.promise.start, id(entry), entry))
            heapify(self._starts)
        return self._starts

    def _enter(self, queue: list[Entry], count: int) -> None:
        """Put the promises of the first `count` jobs in the plan, or none if any cannot be kept."""
        plan, promised, are_in = self._plan, 0, True
        for place in range(count):
            entry = queue[place]
            if entry.promise is not None:
                promised += 1
                are_in = are_in and entry.booking is entry.promise and not plan.nodes
                are_in = are_in and entry.promise.start >= plan.now
        if are_in and promised == len(plan.reserved):
            return
        plan.clear()
        for place in range(count):
            entry = queue[place]
            if entry.promise is not None:
                if not plan.can_enter(entry, entry.promise):
                    plan.clear()
                    return
                plan.enter(entry, entry.promise)

    def _is_plain(self, entry: Entry) -> bool:
        """Whether the job's reservation involves no choice of lane or nodes, and no limits."""
        return self._plan.is_plain() and not (entry.claims or entry.limits)
