"""Which running jobs make way for a more urgent one, or for the owners of their nodes."""

from collections.abc import Iterator, Sequence

from .entry import Entry
from .planner import Planner


def make_way(plan: Planner, entry: Entry, running: Sequence[Entry], protected: int) -> list[Entry]:
    """Take out of the plan just enough jobs of lower priority for this one to start, or none.

    `running` is in order of start. The least urgent go first, and of those the youngest.
    """
    lesser = [other for other in _exposed(running, protected) if other.urgency < entry.urgency]
    victims: list[Entry] = []
    for victim in sorted(lesser, key=lambda other: -other.urgency)[::-1]:
        _set(plan, victim, -1)
        victims.append(victim)
        if plan.lane_now(entry) is not None:
            break
    else:
        for victim in victims:
            _set(plan, victim, +1)
        return []
    for victim in reversed(victims[:-1]):  # a later, wider victim may have made this one needless
        _set(plan, victim, +1)
        if plan.lane_now(entry) is None:
            _set(plan, victim, -1)
        else:
            victims.remove(victim)
    return victims


def crowded_out(plan: Planner, running: Sequence[Entry]) -> list[Entry]:
    """The youngest jobs, until the others fit on the nodes that owners have left."""
    used, guests = plan.used.copy(), []
    for entry in reversed(running):
        assert entry.lane is not None
        layer = plan.layer(entry.lane)
        if used[layer] > plan.available and not entry.lead:
            used[layer] -= entry.width
            guests.append(entry)
    return guests


def _exposed(running: Sequence[Entry], protected: int) -> Iterator[Entry]:
    """The oldest jobs that fit on the protected slots are taken to be there."""
    for entry in running:
        if entry.width <= protected:
            protected -= entry.width
        elif entry.terms.preemptible and entry.queue.preemptible and not entry.lead:
            yield entry


def _set(plan: Planner, entry: Entry, times: int) -> None:
    assert entry.lane is not None
    plan.occupy(entry, entry.lane, times)
