"""Going down the queue: for a pass, who starts or is reserved for; for a bid, when each would."""

from collections import deque
from collections.abc import Callable, Container, Iterable

from peergrid.policies.shares.agreement import Limit
from peergrid.policies.timebase import FAR, NEVER
from .entry import Entry
from .planner import Planner
from .tiling import best_fitting_first

# How many blocked jobs get a reservation in a pass.
DEPTHS = {"none": 0, "greedy": 0, "easy": 1, "conservative": NEVER}


def fill(
    plan: Planner,
    queue: Iterable[Entry],
    standing: Container[Entry],
    place: Callable[[Entry, int], None],
    make_way_for: Callable[[Entry], bool],
) -> bool:
    """The `standing` jobs keep their reservations, or get one even if the machine is full.

    Says whether a job awaits the calendar, if no end will come first.
    """
    waiting, now, rules = deque(queue), plan.now, plan.rules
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


def forecast(
    plan: Planner, queue: Iterable[Entry], until: Entry | None, make_way: Callable[[Entry], object]
) -> int:
    """Place the jobs ahead of one, or all, in order. Returns that one's start."""
    tier: tuple[bool, ...] = ()
    start = opens = latest = plan.now  # a tier opens once the earlier ones have started
    for entry in queue:
        if entry.tier != tier:
            tier, opens = entry.tier, latest
        if plan.rules.backfill != "none":
            start = opens
        if entry in plan.reserved:
            latest = max(latest, plan.reserved[entry][0])
            if entry is until:
                return plan.reserved[entry][0]
        elif entry is until:
            if start == plan.now and plan.lane_now(entry) is None:
                make_way(entry)
            return plan.earliest(entry, start)[0]
        elif entry.is_counted:
            is_capped = plan.caps_reached(entry)
            planned = min(plan.reserve(entry, start), FAR)
            if not is_capped:
                start, latest = planned, max(latest, planned)
    return plan.now
