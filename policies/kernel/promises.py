"""Keeps the *promises* of conservative backfilling: reservations that last from pass to pass.

A promised start may move earlier, but not later. That holds until some rule puts a job ahead of one
that came before it. From that place in the queue on, each pass plans afresh, or priorities and
shares would count for nothing.
"""

from math import inf

from peergrid.policies.model.timebase import FAR
from peergrid.policies.scheduler.rules import Rules
from .entry import Booking, Entry
from .plan import Plan
from .waiting import Waiting


class Promises:
    """Keeps the plan's reservations in step with what the waiting jobs were promised."""

    def __init__(self, plan: Plan, waiting: Waiting, rules: Rules) -> None:
        self.are_made = rules.backfill == "conservative"
        self._plan, self._waiting, self._may_preempt = plan, waiting, rules.preempt != "none"

    def keep(self, queue: list[Entry], blocked_too: bool) -> int:
        """Returns how many jobs at the head of the queue keep their reservations, or get one.

        The plan then has those reservations, and no others.
        """
        if not self.are_made:
            return 0
        fixed, row, promised_places, lowest = self._waiting.entries, 0, 0, inf
        if self._may_preempt:
            for entry in self._plan.running:
                lowest = min(lowest, entry.urgency)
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
        for place in range(len(queue)):
            entry = queue[place]
            entry.promise = entry.booking if place < promised_places else None

    def has(self, entry: Entry) -> bool:
        return entry.promise is not None

    def is_settled(self, entry: Entry) -> bool:
        """Whether the job has a reservation in the future that a pass would leave as it is."""
        booking = entry.booking
        return booking is not None and booking.start > self._plan.now and self._is_plain(entry)

    def drop(self) -> None:
        if self.are_made:
            for entry in self._waiting.entries:
                entry.promise = None

    def move_up(self, leaving: Entry | None = None) -> None:
        """Move each promised job, in turn, to the earliest start that the other promises allow."""
        plan, queue = self._plan, self._waiting.entries
        self._enter(queue, len(queue))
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
        self.renew(queue, len(queue))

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
        return len(self._plan.lanes) == 1 and not (self._plan.nodes or entry.claims or entry.limits)
