"""The part of a plan that names nodes. Like the counts, it has a lane for each reservation."""

from collections.abc import Sequence

from peergrid.policies.nodes.cluster import OFF, Cluster
from peergrid.policies.nodes.fit import Fit
from peergrid.policies.nodes.node_profile import NodeProfile
from peergrid.policies.resources import Shares
from .rules import Reservation


class NodeLanes:
    """A job is entered in every lane, since they differ only in the nodes that they may use."""

    def __init__(
        self,
        cluster: Cluster,
        down: Sequence[int],
        held: Sequence[tuple[int, Shares]],
        reservations: Sequence[Reservation],
        now: int,
        until: int,
    ) -> None:
        self._cluster = cluster
        common = NodeProfile.of(cluster.capacity_without(down), now, held)
        self._idle = common.free_now()  # of running jobs, whatever is reserved
        self._fits_idle: dict[Fit, bool] = {}
        self.lanes = [common]
        for _ in reservations:
            closed = cluster.capacity_without(down)
            closed[0] -= OFF
            self.lanes.append(NodeProfile.of(closed, now, held))
        for reservation, own in zip(reservations, self.lanes[1:], strict=True):
            nodes = tuple((node, OFF, 0, 0) for node in reservation.nodes)
            for start, end in reservation.window.spans(now, until):
                common.add(max(start, now), end, nodes, -1)
                own.add(max(start, now), end, nodes, +1)

    def fits_idle(self, fit: Fit) -> bool:
        if fit not in self._fits_idle:
            self._fits_idle[fit] = fit.fits(self._idle)
        return self._fits_idle[fit]

    def occupy(self, shares: Shares, times: int) -> None:
        self._fits_idle.clear()
        for node, *amounts in shares:
            self._idle[:, node] -= [times * amount for amount in amounts]

    def take(self, shares: Shares, start: int, end: int, times: int) -> None:
        for lane in self.lanes:
            lane.add(start, end, shares, -times)

    def whole(self, shares: Shares) -> Shares:
        """With all the CPUs of each node, which leaves no room for any other job."""
        cpus = self._cluster.cpus_by_node
        return tuple((node, cpus[node], gpus, memory) for node, _, gpus, memory in shares)
