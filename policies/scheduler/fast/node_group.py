"""What is free on the nodes of one group of partitions: now, and when its blocked head can start.

The head's reservation is found anew only after a change that could alter it.
"""

from bisect import bisect_left, bisect_right

import numpy as np

from peergrid.policies.nodes.cluster import Amounts
from peergrid.policies.nodes.fit import Fit
from peergrid.policies.resources import NodeShares
from peergrid.policies.timebase import NEVER


class ByNode:
    """Amounts by node. Memory views change single cells far faster than NumPy does."""

    def __init__(self, amounts: Amounts) -> None:
        self.amounts = amounts
        self.cpus, self._gpus, self._memory = amounts[0].data, amounts[1].data, amounts[2].data

    def add(self, shares: NodeShares, times: int) -> None:
        cpus, gpus, memory = self.cpus, self._gpus, self._memory
        for node, some_cpus, some_gpus, some_memory in shares:
            cpus[node] += times * some_cpus
            if some_gpus:
                gpus[node] += times * some_gpus
            memory[node] += times * some_memory


class NodeGroup:
    def __init__(self, capacity: Amounts) -> None:
        """Other groups' nodes have no capacity here."""
        self.now = ByNode(capacity)
        self.ends: list[tuple[int, int, NodeShares]] = []  # sorted; the middle is a job's turn
        self.changes = 0
        self.head: Fit | None = None  # for as long as its reservation is known to stand
        self.shadow = 0  # when that begins
        self._later: ByNode | None = None  # what is free then
        self._reserved: Amounts | None = None  # of that
        self._had_choice = False

    def add(self, end: int, shares: NodeShares, times: int) -> None:
        """Of a job that has that limit: -1 times at its start, and once at its end."""
        self.changes += 1
        self.now.add(shares, times)
        if (later := self._later) is None:
            return
        if times > 0 and end > self.shadow:
            later.add(shares, times)
        if self.head and (self._had_choice or (times > 0 and end >= self.shadow)):
            needed = self.head.shapes[0].unit[0]
            if any(later.cpus[share[0]] >= needed for share in shares):
                self.head = None
        if times < 0 and end > self.shadow:
            later.add(shares, times)

    def reserve(self, head: Fit) -> None:
        """For a job that does not fit now."""
        if head is self.head:
            return
        later, shape = self._move_to_fit(head), head.shapes[0]
        reserved = ByNode(np.zeros_like(later))
        reserved.add(head.choose(later, self.now.amounts) or (), 1)
        self.head, self._reserved = head, reserved.amounts
        self._had_choice = shape.is_loose or int(np.count_nonzero(shape.units(later))) > shape.count

    def forget_reservation(self) -> None:
        self.head = self._later = None

    def free_past_shadow(self) -> Amounts:
        """What a job may take that starts now, and outlasts the shadow."""
        assert self._later and self._reserved is not None
        spare: Amounts = self._later.amounts - self._reserved
        np.minimum(self.now.amounts, spare, out=spare)
        return spare

    def _move_to_fit(self, fit: Fit) -> Amounts:
        """The search for the shadow begins where the last one ended."""
        if self._later is None:
            self._later, self.shadow = ByNode(self.now.amounts.copy()), 0
        ends, later = self.ends, self._later
        low, high, step = -1, len(ends) - 1, 1  # it fits after `high`, and not after `low`
        guess = max(0, bisect_right(ends, (self.shadow, NEVER)) - 1)
        while high - low > 1:
            time = ends[guess if low < guess < high else (low + high) // 2][0]
            self._move(later, time)
            if fit.fits(later.amounts):
                high = max(low + 1, bisect_left(ends, (time,)))
                guess = high - step
            else:
                low = min(high - 1, bisect_right(ends, (time, NEVER)) - 1)
                guess = low + step
            step *= 2
        self._move(later, ends[high][0])
        return later.amounts

    def _move(self, later: ByNode, shadow: int) -> None:
        ends = self.ends
        old, new = bisect_right(ends, (self.shadow, NEVER)), bisect_right(ends, (shadow, NEVER))
        for _, _, shares in ends[old:new] or ends[new:old]:
            later.add(shares, 1 if new > old else -1)
        self.shadow = shadow
