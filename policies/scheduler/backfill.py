"""One pass down the queue: who starts, makes way, or is reserved for."""

from collections import deque
from collections.abc import Callable, Container, Iterable

from peergrid.policies.scheduler.entry import Entry
from peergrid.policies.scheduler.planner import Planner
from peergrid.policies.scheduler.rules import Rules
from peergrid.policies.scheduler.tiling import best_fitting_first
from peergrid.policies.shares.agreement import Limit
from peergrid.policies.timebase import NEVER

# How many blocked jobs get a reservation in a pass.
DEPTHS = {"none": 0, "greedy": 0, "easy": 1, "conservative": NEVER}


def fill(
    plan: Planner,
    queue: Iterable[Entry],
    standing: Container[Entry],
    rules: Rules,
    place: Callable[[Entry, int], None],
    make_way_for: Callable[[Entry], bool],
) -> bool:
    """The `standing` jobs keep their reservations, or get one even if the machine is full.

    Says whether a job awaits the calendar, if no end will come first.
    """
    waiting, now = deque(queue), plan.now
    depth, is_closed, is_tiled, is_awaited = DEPTHS[rules.backfill], False, False, False
    may_preempt = rules.preempt != "none"
    waiting_tier: tuple[bool, ...] | None = None  # no job of a later tier starts
    queued_at: set[Limit] = set()  # caps at which a job has been reserved for
    while waiting and (plan.room or not any(plan.used) or may_preempt or waiting[0] in standing):
        entry = waiting.popleft()
        is_shut_out = is_closed or (waiting_tier is not None and entry.tier > waiting_tier)
        not_before = plan.cancel(entry)
        lane = plan.lane_now(entry, reserved_only=is_shut_out) if not_before == now else None
        if lane is None and not is_shut_out and may_preempt and make_way_for(entry):
            lane = plan.lane_now(entry)
        if lane is not None:
            plan.occupy(entry, lane)
            place(entry, lane)
        elif plan.is_at_limit(entry):  # which holds up nobody else
            continue
        elif caps := plan.caps_reached(entry):  # which holds up only those under the same cap
            if not caps <= queued_at or not_before > now:
                queued_at |= caps
                is_awaited = is_awaited or plan.foresees(entry, reserved_only=is_shut_out)
                if rules.backfill != "greedy":
                    plan.reserve(entry, not_before)
        else:
            is_awaited = is_awaited or plan.foresees(entry, reserved_only=is_shut_out)
            is_closed = rules.backfill == "none"
            waiting_tier = entry.tier if waiting_tier is None else min(waiting_tier, entry.tier)
            if depth:
                plan.reserve(entry, not_before)
                depth -= 1
            if rules.tiling and not (depth or is_tiled or is_closed):
                tiled = sorted(best_fitting_first(plan, waiting), key=lambda entry: entry.tier)
                waiting, is_tiled = deque(tiled), True
    return is_awaited
