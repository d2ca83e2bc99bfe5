"""Under conservative backfilling, reservations stand from pass to pass, and only move up.

That lasts until some rule puts a job ahead of one that came before it. From that place in the queue
on, each pass plans afresh, or priorities and shares would count for nothing.
"""

from collections.abc import Container, Sequence
from math import inf

from .entry import Entry, by_key
from .planner import Planner, Reserved


def keep_reservations(
    plan: Planner, queue: Sequence[Entry], running: Sequence[Entry], reserved: Reserved
) -> Container[Entry]:
    """Enters those that stand in the plan. Returns the jobs whose reservations will stand."""
    standing = set()
    if plan.rules.backfill == "conservative":
        victims = running if plan.rules.preempt != "none" else ()
        lowest = min((entry.urgency for entry in victims), default=inf)
        for entry, by_fixed_order in zip(queue, sorted(queue, key=by_key), strict=True):
            if entry is not by_fixed_order or any(entry.tier) or entry.urgency > lowest:
                break
            standing.add(entry)
        plan.keep({entry: slot for entry, slot in reserved.items() if entry in standing})
    return standing


def move_up(plan: Planner, reserved: Reserved, leaving: Entry | None) -> Reserved:
    """Place each job that has a reservation once more, in order, with the others standing."""
    plan.keep(reserved)
    if leaving:
        plan.cancel(leaving)
    for entry in sorted(plan.reserved, key=by_key):
        plan.cancel(entry)
        plan.reserve(entry, plan.now)
    return plan.reserved
