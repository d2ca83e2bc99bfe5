"""What is free on each node over time, kept in one array.

A *step* is a run of cells: the time at which it ends, and then the CPUs, GPUs, memory and pools of
GPUs that are free until then. A node's steps lie side by side, and its last one ends at NEVER.
Neighbouring steps always differ, so taking a share and giving it back leaves no trace.
"""

from array import array

import numpy as np

from peergrid.policies.model.resources import NodeShares
from peergrid.policies.model.timebase import NEVER
from . import CPUS, GPUS, MEMORY
from .shape import NodeRange, Shape


class NodeSteps:
    """The steps of all the nodes of one lane."""

    def __init__(self, counts: "np.ndarray", steps: "np.ndarray", now: int) -> None:
        """`steps` has a row for each step, and `counts` says how many of them each node has."""
        self.nodes, self.now = len(counts), now
        self.stride: int = steps.shape[1]
        sizes = counts * steps.shape[1]
        self.cells, self._used = _cells(steps), steps.size
        self._first, self._end = _cells(sizes.cumsum() - sizes), _cells(sizes.cumsum())
        self._limit = _cells(sizes.cumsum())  # A node's steps may grow in place this far.
        self.least = array("q", [0]) * self.stride  # `look` leaves its result here.
        self._amounts = array("q", [0]) * self.stride

    def as_rows(self, now: int) -> tuple["np.ndarray", "np.ndarray"]:
        """Return `counts` and `steps` for the constructor, without the steps that end by `now`."""
        firsts = np.array([self.step_at(node, now) for node in range(self.nodes)])
        counts = (np.asarray(self._end) - firsts) // self.stride
        rows = np.arange(counts.sum()) + (firsts // self.stride - counts.cumsum() + counts).repeat(
            counts
        )
        return counts, np.asarray(self.cells).reshape(-1, self.stride)[rows]

    def step_at(self, node: int, time: int) -> int:
        step = self._first[node]
        while self.cells[step] <= time:
            step += self.stride
        return step

    def next_open(
        self, shape: Shape, nodes: NodeRange, node: int, start: int, duration: int, before: int
    ) -> int:
        """Return the next node after `node` that has room for a unit, or else the range's end.

        The room must last for `duration`, from `start` or from a later time before `before`.
        `self.opens` is set to the first such time. Most of a search is spent here, so checking the
        pools of GPUs is left to the caller.
        """
        cpus, gpus, memory = nodes.cpus_for(1), shape.gpus, nodes.memory_for(1)
        stride, end = self.stride, nodes.end
        while (node := node + 1) < end:
            step, opens = self._first[node], start
            while True:
                if (until := self.cells[step]) > opens:
                    if (
                        self.cells[step + CPUS] < cpus
                        or self.cells[step + MEMORY] < memory
                        or self.cells[step + GPUS] < gpus
                    ):
                        if until >= before:
                            break
                        opens = until
                    elif until >= opens + duration:
                        self.opens = opens
                        return node
                step += stride
        return end

    def look(self, node: int, start: int, end: int, cpus: int) -> bool:
        """Return whether the node has that many CPUs free from `start` until `end`.

        If it does, `self.least` is set to the amount of each resource that stays free that long.
        """
        first = step = self.step_at(node, start)
        while self.cells[step + CPUS] >= cpus and self.cells[step] < end:
            step += self.stride
        if self.cells[step + CPUS] < cpus:
            return False
        for place in range(1, self.stride):
            least, earlier = self.cells[step + place], first
            while earlier < step:
                least = min(least, self.cells[earlier + place])
                earlier += self.stride
            self.least[place] = least
        return True

    def add(self, start: int, end: int, shares: NodeShares, times: int) -> None:
        if end <= max(start, self.now):
            return
        for share in shares:
            node = share[0]
            for place in range(1, self.stride):
                amount = share[place] if place < len(share) else 0
                self._amounts[place] = times * amount
            self._add_on(node, start, end)

    def _add_on(self, node: int, start: int, end: int) -> None:
        self._make_room(node)
        first = self._split(node, start) if start > self.now else self._first[node]
        last = self._split(node, end) if end < NEVER else self._end[node]
        step = first
        while step < last:
            for place in range(1, self.stride):
                self.cells[step + place] += self._amounts[place]
            step += self.stride
        self._join(node, last)
        self._join(node, first)

    def _make_room(self, node: int) -> None:
        """Drop the steps that are past, and see to it that two more fit."""
        target, source = self._first[node], self.step_at(node, self.now)
        size = self._end[node] - source
        if target + size + 2 * self.stride > self._limit[node]:
            target = self._used
            self._used = self._limit[node] = target + 2 * (size + self.stride)
            if self._used > len(self.cells):
                self.cells = _cells(np.resize(self.cells, 2 * self._used))
        if source != target:
            self._move(source, target, size)
            self._first[node], self._end[node] = target, target + size

    def _split(self, node: int, time: int) -> int:
        """Returns the step that begins at that time, which it makes if there is none."""
        step = self.step_at(node, time - 1)
        if self.cells[step] > time:
            self._move(step, step + self.stride, self._end[node] - step)
            self._end[node] += self.stride
            self.cells[step] = time
        return step + self.stride

    def _join(self, node: int, step: int) -> None:
        """Merge a step with the step before it, if they have the same amounts."""
        if step == self._first[node] or step == self._end[node]:
            return
        for place in range(1, self.stride):
            if self.cells[step + place] != self.cells[step - self.stride + place]:
                return
        self._move(step, step - self.stride, self._end[node] - step)
        self._end[node] -= self.stride

    def _move(self, source: int, target: int, count: int) -> None:
        if target < source:
            for place in range(count):
                self.cells[target + place] = self.cells[source + place]
        else:
            for place in range(count - 1, -1, -1):
                self.cells[target + place] = self.cells[source + place]


def _cells(numbers: "np.ndarray") -> "array[int]":
    """Copy numbers into an `array`, so uncompiled code gets Python's integers, not NumPy's."""
    return array("q", numbers.astype(np.int64, copy=False).tobytes())
