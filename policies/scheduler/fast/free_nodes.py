"""The jobs that hold named nodes, by group of partitions."""

from bisect import bisect_left, insort
from collections.abc import Collection, Sequence
from itertools import count

import numpy as np

from peergrid.policies.nodes.cluster import OFF, Cluster
from peergrid.policies.nodes.node_profile import NodeProfile, Span
from peergrid.policies.scheduler.entry import Entry
from peergrid.policies.timebase import NEVER
from .free_slots import FreeSlots
from .node_group import NodeGroup


class FreeNodes(FreeSlots):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.cpus)
        self._cluster, self._turns = cluster, count()
        self._down: Collection[int] = ()
        kinds: dict[int, list[int]] = {}
        for group, partition in zip(cluster.groups, cluster.partitions, strict=True):
            kinds.setdefault(group, []).extend(partition.types)
        self.groups = {
            group: NodeGroup(cluster.capacity * np.isin(cluster.type_of, own))
            for group, own in kinds.items()
        }

    def occupy(self, entry: Entry, start: int) -> None:
        super().occupy(entry, start)
        end, group = start + entry.duration, self.groups[entry.group]
        insort(group.ends, (end, next(self._turns), entry.shares))
        group.add(end, entry.shares, -1)

    def vacate(self, entry: Entry) -> None:
        super().vacate(entry)
        end, group = entry.end or 0, self.groups[entry.group]
        place = bisect_left(group.ends, (end,))
        while group.ends[place][2] is not entry.shares:
            place += 1
        del group.ends[place]
        group.add(end, entry.shares, +1)

    def expire(self, now: int) -> None:
        super().expire(now)
        for group in self.groups.values():
            while group.ends and group.ends[0][0] <= now:
                end, _, shares = group.ends.pop(0)
                group.add(end, shares, +1)

    def keep_down(self, nodes: Collection[int]) -> None:
        """Any others come back."""
        for group in self.groups.values():
            group.head = None
            group.add(NEVER, tuple((node, OFF, 0, 0) for node in self._down), +1)
            group.add(NEVER, tuple((node, OFF, 0, 0) for node in nodes), -1)
        self._down = nodes

    def node_profile(self, now: int, booked: Sequence[Span]) -> NodeProfile:
        held = [(end, shares) for group in self.groups.values() for end, _, shares in group.ends]
        return NodeProfile.of(self._cluster.capacity_without(self._down), now, held, booked=booked)

    def all_busy(self, now: int, until: int) -> NodeProfile:
        capacity = self._cluster.capacity_without(self._down)
        return NodeProfile.of(capacity, now, [], [(range(capacity.shape[1]), [(now, until)], -1)])
