"""What is free on each named node: now, and at the time reserved for a blocked job."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Collection
from itertools import count

from peergrid.policies.nodes.cluster import OFF, Amounts, Cluster
from peergrid.policies.nodes.fit import Fit
from peergrid.policies.nodes.node_profile import NodeProfile
from peergrid.policies.resources import Shares
from peergrid.policies.scheduler.entry import Entry
from peergrid.policies.timebase import NEVER
from .free_slots import FreeSlots


class Tally:
    """Amounts by node. Memory views change single cells far faster than NumPy does."""

    def __init__(self, amounts: Amounts) -> None:
        self.amounts = amounts
        self.cpus, self.gpus, self.memory = (row.data for row in amounts)

    def add(self, shares: Shares, times: int) -> None:
        cpus, gpus, memory = self.cpus, self.gpus, self.memory
        for node, some_cpus, some_gpus, some_memory in shares:
            cpus[node] += times * some_cpus
            gpus[node] += times * some_gpus
            memory[node] += times * some_memory


class Group:
    """The jobs that run in one group of partitions."""

    def __init__(self) -> None:
        self.ends: list[tuple[int, int, Shares]] = []  # sorted; the middle is a job's turn
        self.shadow = 0  # `FreeNodes.later` has the nodes of those that end by then
        self.is_settled = False  # no job that a pass has left waiting could start now


class FreeNodes(FreeSlots):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.cpus)
        self.now, self.later = Tally(cluster.capacity.copy()), Tally(cluster.capacity.copy())
        self.groups = defaultdict[int, Group](Group)
        self._cluster, self._turns = cluster, count()

    def occupy(self, entry: Entry, start: int) -> None:
        super().occupy(entry, start)
        end, group = start + entry.duration, self.groups[entry.group]
        insort(group.ends, (end, next(self._turns), entry.shares))
        self._count(group, end, entry.shares, -1)

    def vacate(self, entry: Entry) -> None:
        super().vacate(entry)
        end, group = entry.end or 0, self.groups[entry.group]
        place = bisect_left(group.ends, (end,))
        while group.ends[place][2] is not entry.shares:
            place += 1
        del group.ends[place]
        self._count(group, end, entry.shares, +1)

    def expire(self, now: int) -> None:
        super().expire(now)
        for group in self.groups.values():
            while group.ends and group.ends[0][0] <= now:
                end, _, shares = group.ends.pop(0)
                self._count(group, end, shares, +1)

    def switch(self, nodes: Collection[int], times: int) -> None:
        """On, or with -1 off."""
        for tally in (self.now, self.later):
            tally.amounts[0, list(nodes)] += times * OFF

    def shadow_of(self, fit: Fit) -> int:
        """When a job that does not fit now will. The search begins where the last one ended."""
        group = self.groups[fit.group]
        ends, later = group.ends, self.later.amounts

        def fits_after(place: int) -> bool:
            self._move(group, ends[place][0])
            return fit.fits(later)

        low, high, step = -1, len(ends) - 1, 1  # it fits after `high`, and not after `low`
        guess = max(0, bisect_right(ends, (group.shadow, NEVER)) - 1)
        while high - low > 1:
            guess = guess if low < guess < high else (low + high) // 2
            if fits_after(guess):
                high = max(low + 1, bisect_left(ends, (ends[guess][0],)))
                guess = high - step
            else:
                low = min(high - 1, bisect_right(ends, (ends[guess][0], NEVER)) - 1)
                guess = low + step
            step *= 2
        self._move(group, ends[high][0])
        return group.shadow

    def node_profile(self, now: int, down: Collection[int]) -> NodeProfile:
        held = [(end, shares) for group in self.groups.values() for end, _, shares in group.ends]
        return NodeProfile.of(self._cluster.capacity_without(down), now, held)

    def _count(self, group: Group, end: int, shares: Shares, times: int) -> None:
        group.is_settled = False
        self.now.add(shares, times)
        if end > group.shadow:
            self.later.add(shares, times)

    def _move(self, group: Group, shadow: int) -> None:
        old, new = (bisect_right(group.ends, (time, NEVER)) for time in (group.shadow, shadow))
        for _, _, shares in group.ends[min(old, new) : max(old, new)]:
            self.later.add(shares, 1 if new > old else -1)
        group.shadow = shadow
