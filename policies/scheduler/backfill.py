"""Going down the queue: for a pass, who starts or is reserved for; for a bid, when each would."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Container, Iterable

from peergrid.policies.shares.agreement import Limit
from peergrid.policies.timebase import FAR, NEVER
from .entry import Entry
from .planner import Planner
from .rules import Rules
from .tiling import best_fitting_first

# How many blocked jobs get a reservation in a pass, in each group of partitions.
DEPTHS = {"none": 0, "greedy": 0, "easy": 1, "conservative": NEVER}


def depth_of(rules: Rules) -> int:
    return rules.depth if rules.backfill == "easy" else DEPTHS[rules.backfill]


def fill(
    plan: Planner,
    queue: Iterable[Entry],
    standing: Container[Entry],
    place: Callable[[Entry, int], None],
    make_way_for: Callable[[Entry], bool],
    is_lazy: bool,
) -> bool:
    """The `standing` jobs keep their reservations, or get one even if the machine is full.

    A lazy pass stops once no job that is left can start, since further reservations would bind
    nobody. Says whether a job awaits the calendar, if no end will come first.
    """
    waiting, now, rules = deque(queue), plan.now, plan.rules
    depth = depth_of(rules)
    before = now + rules.window if rules.window else FAR
    blocked, is_awaited = Counter[int](), False  # by group
    groups = {entry.group for entry in waiting} if is_lazy else ()
    may_preempt = rules.preempt != "none"
    waiting_tiers: dict[int, tuple[bool, ...]] = {}  # by group. No job of a later tier starts.
    queued_at: set[Limit] = set()  # caps at which a job has been reserved for
    while waiting and (plan.room or not any(plan.used) or may_preempt or waiting[0] in standing):
        while is_lazy and waiting and plan.lane_now(waiting[-1]) is None:
            waiting.pop()
        if not waiting or (is_lazy and rules.backfill == "none" and len(blocked) == len(groups)):
            break
        entry = waiting.popleft()
        group, tier = entry.group, entry.tier
        is_closed = rules.backfill == "none" and group in blocked
        is_shut_out = is_closed or tier > waiting_tiers.get(group, tier)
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
                    plan.reserve(entry, not_before, before)
        else:
            is_awaited = is_awaited or is_lazy or plan.foresees(entry, reserved_only=is_shut_out)
            waiting_tiers[group] = min(waiting_tiers.get(group, tier), tier)
            if blocked[group] < depth:
                plan.reserve(entry, not_before, before)
            blocked[group] += 1
            if rules.tiling and blocked[group] == max(depth, 1) and rules.backfill != "none":
                waiting = deque(_tiled(plan, waiting, group))
    return is_awaited


def _tiled(plan: Planner, waiting: Collection[Entry], group: int) -> list[Entry]:
    """Other groups keep their order, since their first jobs have yet to be reserved for."""
    own = [entry for entry in waiting if entry.group == group]
    tiles = best_fitting_first(own, [e for e in own if plan.lane_now(e) is not None], plan.room)
    others = [entry for entry in waiting if entry.group != group]
    return sorted(tiles, key=lambda entry: entry.tier) + others


def forecast(
    plan: Planner, queue: Iterable[Entry], until: Entry | None, make_way: Callable[[Entry], object]
) -> int:
    """Place the jobs ahead of one, or all, in order. Returns that one's start."""
    tier: tuple[bool, ...] = ()
    opens = latest = plan.now  # a tier opens once the earlier ones have started
    last_starts: dict[int, int] = {}  # by group
    for entry in queue:
        if entry.tier != tier:
            tier, opens = entry.tier, latest
        start = last_starts.get(entry.group, plan.now) if plan.rules.backfill == "none" else opens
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
                last_starts[entry.group], latest = planned, max(latest, planned)
    return plan.now
