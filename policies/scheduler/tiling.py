"""Repacking, so that fewer nodes stand idle."""

from collections.abc import Sequence

from peergrid.policies.scheduler.planner import Planner
from peergrid.policies.scheduler.task import Task

MAX_TILES = 100  # waiting jobs that one pass tries to combine


def best_fitting_first(plan: Planner, waiting: Sequence[Task]) -> list[Task]:
    """First the jobs that together fill the most idle slots; of equal sets, the earliest."""
    room = plan.room
    tiles = [task for task in waiting if plan.lane_now(task) is not None][:MAX_TILES]
    sums = [1]  # sums[n] has bit w set if some of the last n tiles are w wide together
    for task in reversed(tiles):
        sums.append((sums[-1] | sums[-1] << task.entry.width) & ((2 << room) - 1))
    goal, chosen = sums.pop().bit_length() - 1, []
    for task in tiles:
        rest, without_it = sums.pop(), goal - task.entry.width
        if without_it >= 0 and rest >> without_it & 1:
            goal = without_it
            chosen.append(task)
    return chosen + [task for task in waiting if task not in chosen]


def repack_layers(running: Sequence[Task], layers: int, slots: int) -> None:
    """Move running jobs among the layers of time sharing, if that frees one."""
    movable = [task for task in running if task.lane is not None and task.lane < layers]
    used = [sum(task.entry.width for task in running if task not in movable)] + [0] * (layers - 1)
    lanes = {}
    for task in sorted(movable, key=lambda task: -task.entry.width):
        lane = next((n for n in range(layers) if used[n] + task.entry.width <= slots), None)
        if lane is None:
            return
        used[lane] += task.entry.width
        lanes[task] = lane
    if len(set(lanes.values())) < len({task.lane for task in movable}):
        for task, lane in lanes.items():
            task.lane = lane
