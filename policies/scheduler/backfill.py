"""One pass down a batch scheduler's queue: who starts, makes way, or is reserved for."""

from collections import deque
from collections.abc import Callable, Iterable

from peergrid.policies.scheduler.planner import Planner
from peergrid.policies.scheduler.rules import Rules
from peergrid.policies.scheduler.task import Task
from peergrid.policies.scheduler.tiling import best_fitting_first
from peergrid.policies.shares.agreement import Limit
from peergrid.policies.timebase import NEVER

# How many blocked jobs get a reservation in a pass.
DEPTHS = {"none": 0, "greedy": 0, "easy": 1, "conservative": NEVER}


def fill(
    plan: Planner,
    queue: Iterable[Task],
    rules: Rules,
    place: Callable[[Task, int], None],
    make_way_for: Callable[[Task], bool],
) -> bool:
    """Says whether a job awaits the calendar, if no end will come first."""
    waiting, now = deque(queue), plan.now
    depth, is_closed, is_tiled, is_awaited = DEPTHS[rules.backfill], False, False, False
    may_preempt = rules.preempt != "none"
    waiting_tier: tuple[bool, ...] | None = None  # no job of a later tier starts
    queued_at: set[Limit] = set()  # caps at which a job has been reserved for
    while waiting and (plan.room or not any(plan.used) or may_preempt):
        task = waiting.popleft()
        is_shut_out = is_closed or (waiting_tier is not None and task.tier > waiting_tier)
        lane = plan.lane_now(task, reserved_only=is_shut_out)
        if lane is None and not is_shut_out and may_preempt and make_way_for(task):
            lane = plan.lane_now(task)
        if lane is not None:
            plan.occupy(task, lane)
            place(task, lane)
        elif plan.is_at_limit(task):  # which holds up nobody else
            continue
        elif caps := plan.caps_reached(task):  # which holds up only those under the same cap
            if not caps <= queued_at:
                queued_at |= caps
                is_awaited = is_awaited or plan.foresees(task, reserved_only=is_shut_out)
                if rules.backfill != "greedy":
                    plan.reserve(task, now)
        else:
            is_awaited = is_awaited or plan.foresees(task, reserved_only=is_shut_out)
            is_closed = rules.backfill == "none"
            waiting_tier = task.tier if waiting_tier is None else min(waiting_tier, task.tier)
            if depth:
                plan.reserve(task, now)
                depth -= 1
            if rules.tiling and not (depth or is_tiled or is_closed):
                tiled = sorted(best_fitting_first(plan, waiting), key=lambda task: task.tier)
                waiting, is_tiled = deque(tiled), True
    return is_awaited
