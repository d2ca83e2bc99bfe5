"""Going down the queue of one group of partitions, once its first job has been found blocked.

While nothing changes, this goes on from where it stopped, so an arrival costs only its own turn.
"""

from collections.abc import Callable

import numpy as np

from peergrid.policies.nodes.cluster import Amounts
from peergrid.policies.nodes.fit import Fit
from peergrid.policies.resources import NodeShares
from peergrid.policies.scheduler.entry import Entry
from .node_group import NodeGroup


class _Room:
    """Free amounts that only shrink. Most jobs can be ruled out without a look at each node."""

    def __init__(self, free: Amounts) -> None:
        self.free = free
        # Since a job takes a CPU on each node, only nodes with one to spare count.
        cpus = free[0][free[0] > 0]
        cpus.sort()
        self._cpus, self._in_all = cpus.data, int(np.add.reduce(cpus))
        self._unfit: set[Fit] = set()

    def may_fit(self, fit: Fit) -> bool:
        if fit.cpus > self._in_all or fit in self._unfit:
            return False
        shape, cpus = fit.shapes[0], self._cpus
        return shape.is_loose or (fit.nodes <= len(cpus) and cpus[-fit.nodes] >= shape.unit[0])

    def choose(self, fit: Fit) -> NodeShares | None:
        if not (shares := fit.choose(self.free)):
            self._unfit.add(fit)
        return shares


class NodeBackfill:
    def __init__(self, group: NodeGroup, head: Entry) -> None:
        self._group, self._changes, self._seen = group, group.changes, [head]
        self._idle: _Room | None = None
        self._for_long: _Room | None = None  # for jobs that outlast the shadow

    def holds_for(self, queue: list[Entry]) -> bool:
        return self._changes == self._group.changes and queue[: len(self._seen)] == self._seen

    def go_on(
        self, queue: list[Entry], now: int, start: Callable[[Entry, NodeShares], None]
    ) -> None:
        group, head, rest = self._group, queue[0].fit, queue[len(self._seen) :]
        self._seen = queue
        if not (rest and head):
            return
        idle = self._idle = self._idle or _Room(group.now.amounts)
        for entry in rest:
            if not (entry.fit and idle.may_fit(entry.fit)):
                continue
            if self._for_long is None:  # the reservation matters only once some job may fit
                group.reserve(head)
                self._for_long = _Room(group.free_past_shadow())
            room = self._for_long if now + entry.duration > group.shadow else idle
            if room.may_fit(entry.fit) and (shares := room.choose(entry.fit)):
                start(entry, shares)
                self._for_long.free = group.free_past_shadow()
