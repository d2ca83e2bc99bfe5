"""A request as so many equal units, and the choice of nodes for them."""

from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from peergrid.policies.resources import NodeShares
from .cluster import RANK_STEP, Amounts, Cluster, Numbers

Units = NDArray[Any]  # flags, unless a node may take several
# A node's place in the choice is one number: its rank, and what is added to that.
_TOO_SMALL, _FREE_NOW = RANK_STEP // 2, 2**60


class Shape(Struct, frozen=True, eq=False, gc=False):
    cluster: Cluster
    unit: tuple[int, int, int]  # CPUs, GPUs and memory
    count: int
    room: Units  # by node, what it takes when it is empty; nothing if it does not suit
    is_loose: bool = False  # a node may take several units
    is_whole: bool = False  # it takes all of each node's CPUs
    asked: tuple[int, int] | None = None  # CPUs and GPUs, if the units were rounded up

    def units(self, free: Amounts, nodes: Numbers | None = None) -> Units:
        """How many fit in each column. `nodes` tells whose those are, unless each node has one."""
        room = self.room if nodes is None else self.room[nodes]
        cpus, gpus, memory = self.unit
        if self.is_whole:
            all_cpus = self.cluster.capacity[0]
            units = room * (free[0] == (all_cpus if nodes is None else all_cpus[nodes]))
        elif self.is_loose:
            units = np.minimum(room, free[0] // cpus if cpus > 1 else free[0])
            if gpus:
                np.minimum(units, free[1], out=units)
            if memory:
                np.minimum(units, free[2] // memory, out=units)
            np.maximum(units, 0, out=units)
        else:
            units = room & (free[0] >= cpus)
            if gpus:
                units &= free[1] >= gpus
            if memory:
                units &= free[2] >= memory
        return units  # type: ignore[no-any-return]

    def fits(self, free: Amounts) -> bool:
        units = self.units(free)
        return bool((units.sum() if self.is_loose else np.count_nonzero(units)) >= self.count)

    def choose(self, free: Amounts, free_now: Amounts | None = None) -> NodeShares | None:
        """The nodes of lowest rank, and of those the fullest, so that empty ones stay empty.

        A reservation passes `free_now`, and leaves the nodes that are idle to others if it can.
        """
        units, count = self.units(free), self.count
        nodes = (units > 0 if self.is_loose else units).nonzero()[0]
        if self.is_loose:  # on as few nodes as possible
            if (units := units[nodes]).sum() < count:
                return None
            key = np.where(units < count, _TOO_SMALL - units, free[0][nodes])
            key += self.cluster.ranks[nodes]
        elif len(nodes) < count:
            return None
        else:
            key = (free[0] + self.cluster.ranks)[nodes]
        if free_now is not None:
            key += (self.units(free_now)[nodes] > 0) * _FREE_NOW
        best = key.argmin()
        if count == 1 or (self.is_loose and units[best] >= count):
            return self._shares([nodes.item(best)], [count])
        order = key.argsort(kind="stable")[:count]
        if not self.is_loose:
            return self._shares(sorted(nodes[order].tolist()), [1] * count)
        totals = units[order].cumsum()
        order = order[: totals.searchsorted(count) + 1]
        taken = units[order].tolist()
        taken[-1] -= totals.item(len(order) - 1) - count
        return self._shares(nodes[order].tolist(), taken)

    def _shares(self, nodes: list[int], taken: list[int]) -> NodeShares:
        cpus, gpus, memory = self.unit
        if not (self.is_whole or self.is_loose):
            return tuple([(node, cpus, gpus, memory) for node in nodes])
        all_cpus = self.cluster.cpus_by_node
        return tuple(
            (node, all_cpus[node] if self.is_whole else cpus * units, gpus * units, memory * units)
            for node, units in zip(nodes, taken, strict=True)
        )
