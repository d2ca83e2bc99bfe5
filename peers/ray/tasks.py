"""Calls a function many times, as Ray tasks. One that fails does not disturb the others.

Each task runs in a *slot*, a Ray placement group of one CPU. A slot is asked for before the call's
arguments are made, since those may be large. Slots that the cluster has no room for are the demand
that its autoscaler sees. Ray drops them if this process dies, whereas a request made with
`request_resources` would keep the nodes for ever, and would replace the user's own request.
"""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from . import PRIVATE_LABEL
from .node_check import check_nodes
from .placement import living_nodes

Label = TypeVar("Label")
RETRIES = 5  # A task is run again this often if its process or its node dies.
# Ray's head tries each waiting slot again and again, which costs it CPU time. So only as many wait
# as are in use, within these bounds. A cluster can then double in size at each step.
FEWEST_WAITING, MOST_WAITING = 64, 256
LOOK_EVERY_SECONDS = 1.0
NOTE_AFTER_SECONDS = 30
NO_CPU = "note: waiting for the Ray cluster to free a CPU, or for its autoscaler to add a node"


def map_tasks(
    function: Callable[..., Any], calls: Iterable[tuple[Label, tuple[Any, ...]]], count: int
) -> Iterator[tuple[Label, Any]]:
    """Yields each call's label with its value or its exception, in the order in which they end.

    `calls` has at most `count` items. The next is read only when a CPU is free for it.
    """
    task = ray.remote(num_cpus=1, max_retries=RETRIES)(function)
    remaining, slots = iter(calls), _Slots()
    running: dict[Any, tuple[Label, PlacementGroup]] = {}
    note_at: float | None = time.monotonic() + NOTE_AFTER_SECONDS

    def use(slot: PlacementGroup) -> int:
        """Starts the next call in this slot, if there is one. Returns how many calls are left."""
        if not (count and (call := next(remaining, None))):
            slots.give_back(slot)
            return 0
        label, arguments = call
        where = PlacementGroupSchedulingStrategy(slot)
        running[task.options(scheduling_strategy=where).remote(*arguments)] = label, slot
        return count - 1

    try:
        while count or running:
            slots.wait_for(count)
            ended, _ = ray.wait([*running, *slots.waiting], timeout=LOOK_EVERY_SECONDS)
            check_nodes(nodes := living_nodes(), seconds=0)
            if not ended:
                if note_at and time.monotonic() > note_at:
                    note_at = None
                    print(NO_CPU, file=sys.stderr)
            elif ended[0] in slots.waiting:
                note_at = None
                count = use(slots.waiting.pop(ended[0]))
            else:
                label, slot = running.pop(ended[0])
                # The task may have been quicker than the check of a node that has just joined.
                used = ray.util.placement_group_table(slot)["bundles_to_node_id"].values()
                check_nodes({node: nodes[node] for node in used if node in nodes})
                yield label, _value_of(ended[0])
                count = use(slot)
    finally:
        # If the session has ended, a call to Ray would start another with Ray's own defaults.
        if ray.is_initialized():
            for unfinished in running:
                ray.cancel(unfinished, force=True)
            slots.close()


def _value_of(ended: Any) -> Any:
    try:
        return ray.get(ended)
    except RayError as error:
        return error.cause if isinstance(error, RayTaskError) else error


class _Slots:
    """The slots that one `map_tasks` has asked for."""

    def __init__(self) -> None:
        # These are the slots not yet in use, each under the call that ends when it has its CPU.
        self.waiting: dict[Any, PlacementGroup] = {}
        self._all: list[PlacementGroup] = []
        # A private Ray cannot grow, so it gets no more slots than it has CPUs.
        nodes = living_nodes().values()
        cpus = sum(int(node["Resources"].get("CPU", 0)) for node in nodes)
        self._most = cpus if all(PRIVATE_LABEL in n["Labels"] for n in nodes) else sys.maxsize

    def wait_for(self, count: int) -> None:
        """Asks for more slots, or withdraws some, so that up to `count` are waiting."""
        in_use = len(self._all) - len(self.waiting)
        wanted = min(count, max(FEWEST_WAITING, in_use), MOST_WAITING)
        while len(self.waiting) > count:
            self.give_back(self.waiting.popitem()[1])
        while len(self.waiting) < wanted and len(self._all) < self._most:
            self._all.append(slot := ray.util.placement_group([{"CPU": 1}]))
            self.waiting[slot.ready()] = slot

    def give_back(self, slot: PlacementGroup) -> None:
        ray.util.remove_placement_group(slot)
        self._all.remove(slot)

    def close(self) -> None:
        # The latest go first, so that no waiting slot takes a CPU that another has just freed.
        while self._all:
            self.give_back(self._all[-1])
