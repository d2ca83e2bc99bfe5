"""Finds when a job could start at a site with named nodes, and on which of them.

`Profile` does the same for a site that only counts slots.

A job is a list of shapes, one for each of its components, which all start together.
"""

from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from peergrid.policies.model.resources import GPU_PARTS, NodeShare, NodeShares
from peergrid.policies.model.timebase import FAR, NEVER
from . import CPUS, GPUS, MEMORY, POOLS
from .heap import NodeHeap
from .node_steps import NodeSteps
from .profile import Profile
from .shape import NodeRange, Shape

# Nodes are chosen by a key, the lowest first. The key is a sum of these terms and of a count of
# CPUs or units.
IDLE, RANK_STEP, TOO_SMALL = 2**60, 2**33, 2**32


class NodeProfile:
    """Searches the steps of named nodes for starts, and chooses nodes."""

    def __init__(self, steps: NodeSteps) -> None:
        self._steps, self._heap = steps, NodeHeap(steps.nodes)
        # For each node, these hold how many units the current search or choice counts on it, and
        # which of the shape's ranges it is in.
        self._units = array("q", [0]) * steps.nodes
        self._range_of = array("q", [0]) * steps.nodes
        # `_open` lists the nodes on which the last search found room for a unit. The list is valid
        # for the shape `_open_to`, the duration `_open_for`, and starts from `_open_from` up to
        # `_open_before`. Choosing nodes after a search then needs to look at no others.
        self._open, self._open_count = array("q", [0]) * steps.nodes, 0
        self._open_to: Shape | None = None
        self._open_for = self._open_from = self._open_before = 0
        # This maps a shape to a duration and a time. No job of that shape that lasts at least that
        # long can start before that time. The bounds hold until some share is given back.
        self._bounds: dict[Shape, tuple[int, int]] = {}

    @staticmethod
    def of(
        capacity: "np.ndarray", now: int, changes: Sequence[tuple[list[int], Profile]] = ()
    ) -> "NodeProfile":
        """`capacity` has a row for each kind of amount, and a column for each node.

        Each of `changes` is some nodes, and the CPUs that are added to each of them over time.
        """
        counts = np.ones(capacity.shape[1], np.int64)
        for nodes, added in changes:
            counts[nodes] = added.steps
        steps = np.vstack([np.full(len(counts), NEVER), capacity]).T.repeat(counts, axis=0)
        for nodes, added in changes:
            rows = (counts.cumsum() - counts)[nodes, None] + np.arange(added.steps)
            steps[rows, 0] = added.times[1:]
            steps[rows, CPUS] += added.free
        return NodeProfile(NodeSteps(counts, steps, now))

    @staticmethod
    def unpacked(packed: bytes, shift: int = 0) -> "NodeProfile":
        """Rebuild a profile from the bytes that `packed` made, and add `shift` to its times."""
        numbers = np.frombuffer(packed, "<i8")
        now, nodes = numbers[:2].tolist()
        counts, cells = np.split(numbers[2:], [nodes])
        steps = cells.reshape(counts.sum(), -1).copy()
        steps[steps[:, 0] < NEVER, 0] += shift
        return NodeProfile(NodeSteps(counts, steps, now + shift))

    def packed(self) -> bytes:
        counts, steps = self._steps.as_rows(self._steps.now)
        numbers = np.concatenate([[self._steps.now, len(counts)], counts, steps.ravel()])
        return numbers.astype("<i8", copy=False).tobytes()

    def copy(self, since: int = 0) -> "NodeProfile":
        """Return a copy that leaves out everything before `since`."""
        now = max(since, self._steps.now)
        return NodeProfile(NodeSteps(*self._steps.as_rows(now), now))

    def advance(self, now: int) -> None:
        """Forget what is past."""
        self._steps.now = now

    def add(self, start: int, end: int, shares: NodeShares, times: int) -> None:
        """Give back shares from `start` until `end`, or take them if `times` is -1."""
        self._steps.add(start, end, shares, times)
        if times > 0:
            self._open_to = None
            self._bounds.clear()

    def book(self, shapes: list[Shape], start: int, duration: int, now: int) -> None:
        """Take nodes from a start that `earliest` has found."""
        duration = min(duration, FAR // 2)
        self.add(start, start + duration, self.choose(shapes, start, duration, start > now), -1)

    def fits(self, shapes: list[Shape], start: int, duration: int) -> bool:
        for shape in shapes:
            if not self._has_units(shape, start, duration):
                return False
        return len(shapes) == 1 or len(self.choose(shapes, start, duration, False)) > 0

    def has_room(self, shares: NodeShares, start: int, duration: int) -> bool:
        for share in shares:
            if not self._steps.look(share[0], start, start + duration, share[CPUS]):
                return False
            for place in range(GPUS, len(share)):
                amount = share[place]
                if self._steps.least[place] < amount:
                    return False
        return True

    def earliest(
        self, shapes: list[Shape], duration: int, not_before: int, before: int = FAR
    ) -> int:
        """The first time from which the job has nodes for `duration`.

        If there is none before `before`, it returns some time that is not before it.
        """
        # A search adds a duration to the end of a booking, and must not get past NEVER.
        start, duration = not_before, min(duration, FAR // 2)
        while start < before:
            found = start
            for shape in shapes:
                start = self._search(shape, duration, start, before)
            # The start that a search finds needs another check only if the shape uses pools or
            # tallies, or if several components may want the same nodes.
            if len(shapes) == 1 and shapes[0].is_plain:
                break
            if start == found:
                if self.fits(shapes, start, duration):
                    break
                start = self._next_step(start, range(self._steps.nodes))
        return start

    def earliest_on(self, shares: NodeShares, duration: int, not_before: int) -> int:
        """Return the first start on exactly these shares, for a job that must resume on them."""
        start = not_before
        while start < FAR and not self.has_room(shares, start, duration):
            start = self._next_step(start, [share[0] for share in shares])
        return start

    def choose(
        self, shapes: list[Shape], start: int, duration: int, spares_idle: bool
    ) -> NodeShares:
        """Choose the job's nodes, and return its shares of them, or none if it does not fit.

        Nodes of the lowest rank go first, and among them the fullest, so that empty nodes stay
        empty. A reservation passes `spares_idle` to avoid the nodes that have room now, which
        leaves them for other jobs.
        """
        end = start + duration
        if len(shapes) == 1:
            return self._choose(shapes[0], start, end, spares_idle)
        parts: list[NodeShares] = []
        for shape in shapes:
            parts.append(shares := self._choose(shape, start, end, spares_idle))
            self._steps.add(start, end, shares, -1)
        for shares in parts:
            self._steps.add(start, end, shares, +1)
        self._open_to = None
        return _summed(parts) if all(parts) else ()

    def _has_units(self, shape: Shape, start: int, duration: int) -> bool:
        if start < self._bound(shape, duration):
            return False
        steps, missing = self._steps, shape.count
        for nodes in shape.ranges:
            node = nodes.first - 1
            while (node := steps.next_open(shape, nodes, node, start, duration, 0)) < nodes.end:
                missing -= self._units_on(shape, nodes, node, start, start + duration)
                if missing <= 0:
                    return True
        if start == self._steps.now:
            self._bounds[shape] = duration, start + 1
        return False

    def _bound(self, shape: Shape, duration: int) -> int:
        if (known := self._bounds.get(shape)) is not None:
            shortest, start = known
            if duration >= shortest:
                return max(start, self._steps.now)
        return self._steps.now

    def _search(self, shape: Shape, duration: int, time: int, before: int) -> int:
        """Return the first start from `time` on at which the nodes can take all the units.

        The search visits, in order, each moment at which some node can take more units or fewer.
        """
        bound = self._bound(shape, duration)
        is_from_the_start, time = time <= bound, max(time, bound)
        if time >= before:
            return time
        steps, heap, total, limit = self._steps, self._heap, 0, before
        heap.size, self._open_count, self._open_to = 0, 0, None
        for number in range(len(shape.ranges)):
            nodes = shape.ranges[number]
            node = nodes.first - 1
            while (node := steps.next_open(shape, nodes, node, time, duration, limit)) < nodes.end:
                self._open[self._open_count] = node
                self._open_count += 1
                self._units[node], self._range_of[node], change = 0, number, steps.opens
                if change == time:
                    self._units[node] = self._units_on(shape, nodes, node, time, time + duration)
                    total += self._units[node]
                    if total >= shape.count:
                        return time
                    change = self._next_change(shape, nodes, node, time, duration)
                if change < limit:
                    heap.append(change, node)
                    if shape.count == 1 and shape.is_plain:
                        limit = change + 1  # No later start matters now.
        self._open_to, self._open_for = shape, duration
        self._open_from, self._open_before = time, limit
        heap.arrange()
        while total < shape.count and time < before:
            time = min(heap.least_key(), before) if heap.size else before
            while time < before and heap.least_key() == time:
                node = heap.least_node()
                nodes = shape.ranges[self._range_of[node]]
                units = self._units_on(shape, nodes, node, time, time + duration)
                total += units - self._units[node]
                self._units[node] = units
                heap.rekey(self._next_change(shape, nodes, node, time, duration))
        if is_from_the_start:
            self._bounds[shape] = duration, time
        return time

    def _units_on(self, shape: Shape, nodes: NodeRange, node: int, start: int, end: int) -> int:
        """How many units the node could take for that span."""
        if not self._steps.look(node, start, end, max(nodes.cpus, nodes.grain)):
            return 0
        cpus, units = self._steps.least[CPUS], nodes.most
        gpus, memory = self._steps.least[GPUS], self._steps.least[MEMORY]
        if nodes.tally:
            cpus = min(cpus, self._steps.least[nodes.tally])
            for place in range(POOLS, self._steps.stride):
                if nodes.untouched[place] and self._steps.least[place] < nodes.untouched[place]:
                    return 0
        if nodes.grain > 1:
            cpus -= cpus % nodes.grain
        if cpus < units * nodes.cpus:
            units = cpus // nodes.cpus if nodes.cpus > 1 else cpus
        if shape.gpus and gpus < units * shape.gpus:
            units = gpus // shape.gpus
        if nodes.memory_grain > 1:
            memory -= memory % nodes.memory_grain
        if nodes.memory and memory < units * nodes.memory:
            units = memory // nodes.memory
        if shape.pieces:
            pieces = 0
            for pool in range(nodes.pools):
                if nodes.sizes[pool]:
                    pieces += max(self._steps.least[POOLS + pool], 0) // nodes.sizes[pool]
            units = min(units, pieces // shape.pieces)
        return max(units, 0)

    def _next_change(
        self, shape: Shape, nodes: NodeRange, node: int, time: int, duration: int
    ) -> int:
        """The next start from which the node may take more units than it does now, or fewer."""
        units, stride, change = self._units[node], self._steps.stride, NEVER
        first = self._steps.step_at(node, time)
        if units < nodes.most:
            cpus = nodes.cpus_for(units + 1)
            memory = nodes.memory_for(units + 1)
            gpus = (units + 1) * shape.gpus
            step, change = first, self._steps.cells[first]
            while change < NEVER and self._steps.cells[step] < change + duration:
                step += stride
                if not self._takes(step, cpus, gpus, memory):
                    change = self._steps.cells[step]
        if units:
            cpus = nodes.cpus_for(units)
            memory = nodes.memory_for(units)
            gpus, step = units * shape.gpus, first
            while (until := self._steps.cells[step]) < NEVER and until - duration < change:
                step += stride
                if not self._takes(step, cpus, gpus, memory):
                    return until - duration + 1
        return change

    def _takes(self, step: int, cpus: int, gpus: int, memory: int) -> bool:
        return (
            self._steps.cells[step + CPUS] >= cpus
            and (not gpus or self._steps.cells[step + GPUS] >= gpus)
            and (not memory or self._steps.cells[step + MEMORY] >= memory)
        )

    def _next_step(self, time: int, nodes: Iterable[int]) -> int:
        soonest = FAR
        for node in nodes:
            soonest = min(soonest, self._steps.cells[self._steps.step_at(node, time)])
        return soonest

    def _list_open(self, shape: Shape, start: int, duration: int) -> None:
        is_searched = shape is self._open_to and duration == self._open_for
        if is_searched and self._open_from <= start < self._open_before:
            return
        steps, self._open_count, self._open_to = self._steps, 0, None
        for number in range(len(shape.ranges)):
            nodes = shape.ranges[number]
            node = nodes.first - 1
            while (node := steps.next_open(shape, nodes, node, start, duration, 0)) < nodes.end:
                self._open[self._open_count], self._range_of[node] = node, number
                self._open_count += 1

    def _choose(self, shape: Shape, start: int, end: int, spares_idle: bool) -> NodeShares:
        heap, now, limit = self._heap, self._steps.now, NEVER
        heap.size = 0
        self._list_open(shape, start, end - start)
        for place in range(self._open_count):
            node = self._open[place]
            nodes = shape.ranges[self._range_of[node]]
            if not (units := self._units_on(shape, nodes, node, start, end)):
                continue
            key = self._steps.least[CPUS]
            if shape.spreads_load:
                key = TOO_SMALL - min(key, TOO_SMALL)
            elif shape.is_loose and units < shape.count:  # It takes as few nodes as possible.
                key = TOO_SMALL - units
            key += nodes.rank * RANK_STEP
            if spares_idle and key < limit and self._units_on(shape, nodes, node, now, now + 1):
                key += IDLE
            if key < limit:
                heap.append(key, node)
                self._units[node] = units
                if units >= shape.count:  # No node that comes after this one will be needed.
                    limit = key
        heap.arrange()
        chosen, missing = [], shape.count
        while missing and heap.size:
            node = heap.least_node()
            heap.pop()
            self._units[node] = min(self._units[node], missing)
            missing -= self._units[node]
            chosen.append(node)
        if not shape.is_loose:
            chosen.sort()
        return () if missing else tuple([self._share(shape, one, start, end) for one in chosen])

    def _share(self, shape: Shape, node: int, start: int, end: int) -> NodeShare:
        nodes, units = shape.ranges[self._range_of[node]], self._units[node]
        cpus = nodes.cpus_for(units)
        memory = nodes.memory_for(units)
        gpus = units * shape.gpus
        if not (shape.pieces or nodes.tally):
            return node, cpus, gpus, memory
        self._steps.look(node, start, end, 0)
        taken = self._pieces(nodes, units * shape.pieces)
        if nodes.tally:
            taken[nodes.tally - POOLS] = cpus
        return (node, cpus, gpus, memory, *taken)

    def _pieces(self, nodes: NodeRange, count: int) -> list[int]:
        """Return how many parts of a GPU `count` pieces take from each pool of the node.

        GPUs that are partly in use go first, and of those the fullest, so that whole GPUs stay
        whole. The others go in their order, as in Slurm.
        """
        free: Any = [self._steps.least[place] for place in range(POOLS, self._steps.stride)]
        left = [parts % GPU_PARTS or GPU_PARTS for parts in free]
        taken = [0] * len(free)
        for pool in sorted(range(nodes.pools), key=left.__getitem__):
            size = nodes.sizes[pool]
            if size and free[pool] > 0:
                pieces = min(count, free[pool] // size)
                taken[pool], count = pieces * size, count - pieces
        return taken


def _summed(parts: Sequence[NodeShares]) -> NodeShares:
    """Add up the components' shares into one share for each node, in order of node."""
    size = max([len(share) for shares in parts for share in shares])
    totals: dict[int, list[int]] = {}
    for shares in parts:
        for share in shares:
            total = totals.setdefault(share[0], [share[0]] + [0] * (size - 1))
            for place in range(1, len(share)):
                total[place] += share[place]
    return tuple([tuple(totals[node]) for node in sorted(totals)])
