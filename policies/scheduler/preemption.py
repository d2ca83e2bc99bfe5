"""Which running jobs make way for a more urgent one, or for the owners of their nodes."""

from collections.abc import Iterator, Sequence

from peergrid.policies.scheduler.planner import Planner
from peergrid.policies.scheduler.task import Task


def make_way(plan: Planner, task: Task, running: Sequence[Task], protected: int) -> list[Task]:
    """Take out of the plan just enough jobs of lower priority for this one to start, or none.

    `running` is in order of start. The least urgent go first, and of those the youngest.
    """
    lesser = [other for other in _exposed(running, protected) if other.priority < task.priority]
    victims: list[Task] = []
    for victim in sorted(lesser, key=lambda other: -other.priority)[::-1]:
        _set(plan, victim, -1)
        victims.append(victim)
        if plan.lane_now(task) is not None:
            break
    else:
        for victim in victims:
            _set(plan, victim, +1)
        return []
    for victim in reversed(victims[:-1]):  # a later, wider victim may have made this one needless
        _set(plan, victim, +1)
        if plan.lane_now(task) is None:
            _set(plan, victim, -1)
        else:
            victims.remove(victim)
    return victims


def crowded_out(plan: Planner, running: Sequence[Task]) -> list[Task]:
    """The youngest jobs, until the others fit on the nodes that owners have left."""
    used, guests = plan.used.copy(), []
    for task in reversed(running):
        assert task.lane is not None
        layer = plan.layer(task.lane)
        if used[layer] > plan.available and not task.is_placeholder:
            used[layer] -= task.entry.width
            guests.append(task)
    return guests


def _exposed(running: Sequence[Task], protected: int) -> Iterator[Task]:
    """The oldest jobs that fit on the protected slots are taken to be there."""
    for task in running:
        if task.entry.width <= protected:
            protected -= task.entry.width
        elif task.terms.preemptible and task.queue.preemptible and not task.is_placeholder:
            yield task


def _set(plan: Planner, task: Task, times: int) -> None:
    assert task.lane is not None
    plan.occupy(task, task.lane, times)
