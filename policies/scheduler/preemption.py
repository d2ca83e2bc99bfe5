"""Which running jobs make way for a more urgent one, or for the owners of their nodes."""

from collections.abc import Iterable, Iterator

from peergrid.policies.kernel import NOWHERE
from peergrid.policies.kernel.entry import Entry
from peergrid.policies.kernel.plan import Plan


def victims_of(plan: Plan, entry: Entry, protected: int) -> list[Entry]:
    """Return just enough less urgent jobs for `entry` to start in their place, or else none.

    The least urgent go first, and of those the youngest. The plan is left as it was.
    """
    lesser = [other for other in _exposed(plan.running, protected) if other.urgency < entry.urgency]
    victims: list[Entry] = []
    is_enough = False
    for victim in sorted(lesser, key=lambda other: -other.urgency)[::-1]:
        plan.hold(victim, -1)
        victims.append(victim)
        if is_enough := plan.lane_now(entry) != NOWHERE:
            break
    # A later and wider victim may have made an earlier one needless.
    for victim in reversed(victims[:-1]) if is_enough else ():
        plan.hold(victim, +1)
        if plan.lane_now(entry) == NOWHERE:
            plan.hold(victim, -1)
        else:
            victims.remove(victim)
    for victim in victims:
        plan.hold(victim, +1)
    return victims if is_enough else []


def crowded_out(plan: Plan) -> list[Entry]:
    """Return the running jobs that must make way because owners have taken back their nodes.

    The youngest jobs are chosen first, until the rest fit in the slots that are still available.
    """
    used, guests = plan.used, []
    for entry in reversed(plan.running):
        layer = plan.layer(entry.lane)
        if used[layer] > plan.available and not entry.lead:
            used[layer] -= entry.width
            guests.append(entry)
    return guests


def _exposed(running: Iterable[Entry], protected: int) -> Iterator[Entry]:
    """Yield the jobs that may be preempted.

    The oldest jobs that fit in the `protected` slots are assumed to run there, and are safe.
    """
    for entry in running:
        if entry.width <= protected:
            protected -= entry.width
        elif entry.terms.preemptible and entry.queue.preemptible and not entry.lead:
            yield entry
