"""The part of a plan that names nodes. Like the counts, it has a lane for each reservation."""

from collections.abc import Sequence

import numpy as np

from peergrid.policies.nodes.cluster import OFF, Cluster
from peergrid.policies.nodes.fit import Fit
from peergrid.policies.nodes.node_profile import NodeProfile
from peergrid.policies.resources import NodeShares
from .rules import Reservation


class NodeLanes:
    """A job is entered in every lane, since they differ only in the nodes that they may use."""

    def __init__(
        self,
        cluster: Cluster,
        down: Sequence[int],
        held: Sequence[tuple[int, NodeShares]],
        reservations: Sequence[Reservation],
        now: int,
        until: int,
    ) -> None:
        self._cluster = cluster
        capacity = cluster.capacity_without(down)
        windows = [(one.nodes, list(one.window.spans(now, until))) for one in reservations]
        closed = capacity - np.array([[OFF], [0], [0]], np.int64)
        self.lanes = [
            NodeProfile.of(capacity, now, held, [(*window, -1) for window in windows]),
            *(NodeProfile.of(closed, now, held, [(*window, +1)]) for window in windows),
        ]
        unreserved = NodeProfile.of(capacity, now, held) if windows else self.lanes[0]
        self._idle = unreserved.free_now()
        self._fits_idle: dict[Fit, bool] = {}

    def fits_idle(self, fit: Fit) -> bool:
        if fit not in self._fits_idle:
            self._fits_idle[fit] = fit.fits(self._idle)
        return self._fits_idle[fit]

    def occupy(self, shares: NodeShares, times: int) -> None:
        self._fits_idle.clear()
        for node, *amounts in shares:
            self._idle[:, node] -= [times * amount for amount in amounts]

    def take(self, shares: NodeShares, start: int, end: int, times: int) -> None:
        for lane in self.lanes:
            lane.add(start, end, shares, -times)

    def whole(self, shares: NodeShares) -> NodeShares:
        """With all the CPUs of each node, which leaves no room for any other job."""
        cpus = self._cluster.cpus_by_node
        return tuple((node, cpus[node], gpus, memory) for node, _, gpus, memory in shares)
