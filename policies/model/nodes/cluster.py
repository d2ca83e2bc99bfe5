"""A site's node types and partitions. Its nodes are numbered type by type.

The scheduler counts three *amounts* on each node: CPUs, whole GPUs and memory. Some clusters need
two more kinds of amount.

A *pool* is a node's GPUs of one type, or a single GPU that jobs may share. It is counted in parts
of a GPU.

A *tally* counts the CPUs that some of the jobs hold on a node. A node needs tallies if it is in
several partitions, and at least one of those partitions oversubscribes it.
"""

from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import accumulate

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from peergrid.policies.kernel import POOLS
from peergrid.policies.model.resources import GPU_PARTS, NodeShare

Numbers = NDArray[np.int64]
# Amounts have a row for each kind of amount, and a column for each node.
Amounts = Numbers
# A node that states no memory has this much.
UNLIMITED = 2**62
MOST_SEPARATE_GPUS = 64
# A node that cannot be used is planned as if it were short of this many CPUs.
OFF = 2**40


class GpuGroup(Struct, frozen=True, array_like=True):
    """Those GPUs of a node that are alike."""

    count: int
    # A job may ask for them by any of these names.
    types: tuple[str, ...] = ()
    # Each GPU offers this much of Slurm's `shard` resource and of its `mps` resource.
    shards: int = 0
    mps: int = 0

    def is_of(self, wanted: str) -> bool:
        """Whether these GPUs are of a type that the job wants.

        `wanted` lists types with commas between them. If it is empty, any type will do.
        """
        return not wanted or any(name.strip() in self.types for name in wanted.split(","))


class NodeType(Struct, frozen=True, array_like=True):
    """Some nodes that are all alike."""

    name: str
    count: int
    cpus: int
    memory: int = UNLIMITED
    gpus: int = 0
    gpu_types: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    # This is a multiple of the site's speed.
    speed: float = 1.0
    # Nodes of the lowest weight are taken first.
    weight: int = 0
    # If this is true, each node stands for several real nodes of unknown number and size.
    is_pooled: bool = False
    # The groups add up to `gpus`.
    gpu_groups: tuple[GpuGroup, ...] = ()
    # A core has this many CPUs, and jobs do not share a core.
    threads: int = 1
    sockets: int = 1


class Partition(Struct, frozen=True, array_like=True):
    """A partition: its node types, its limits on jobs, and its rules for giving jobs nodes."""

    name: str
    types: tuple[int, ...]
    default: bool = False
    exclusive: bool = False
    max_time: int | None = None
    min_nodes: int | None = None
    max_nodes: int | None = None
    max_cpus: int | None = None
    memory_per_cpu: int | None = None
    memory_per_node: int | None = None
    priority: float = 0.0
    tier: float = 0.0
    memory_per_gpu: int | None = None
    # A job that asks for no memory gets all that each of its nodes has.
    gives_all_memory: bool = False
    whole_sockets: bool = False
    one_task_per_core: bool = False
    spreads_shards: bool = False  # A job's shards on a node may lie on several GPUs.
    # This many of the partition's jobs may hold one CPU at once.
    oversubscribe: int = 1


class Cluster(Struct, frozen=True, array_like=True, cache_hash=True, dict=True):
    """All the node types and partitions of one site."""

    site: int
    types: tuple[NodeType, ...]
    # There is at least one partition, which may have no name.
    partitions: tuple[Partition, ...]
    whole_nodes: bool = False
    # Each entry has another site's number, the name of a partition there, and the name of the
    # partition here that takes that partition's jobs.
    partition_map: tuple[tuple[int, str, str], ...] = ()
    # Some fault or reservation names particular nodes.
    singles_out_nodes: bool = False
    # Some job in the grid needs only a part of a GPU.
    shares_gpus: bool = False

    @cached_property
    def is_counted(self) -> bool:
        """Whether all nodes are alike and taken whole, so that schedulers need only count them."""
        is_whole = self.whole_nodes or self.partitions[0].exclusive or self.types[0].cpus == 1
        are_alike = len(self.types) == len(self.partitions) == 1 and not self.singles_out_nodes
        return are_alike and is_whole and self.partitions[0].oversubscribe == 1

    @cached_property
    def cpus(self) -> int:
        return sum(kind.count * kind.cpus for kind in self.types)

    @cached_property
    def gpus(self) -> int:
        return sum(kind.count * kind.gpus for kind in self.types)

    @cached_property
    def pools(self) -> list[list[GpuGroup]]:
        """The pools of each node type. A *pool* is a set of a node's GPUs that is counted apart.

        A node has pools if its GPUs differ in type, or if jobs may share them.
        """
        groups = [list(kind.gpu_groups) for kind in self.types]
        if not self.shares_gpus:
            return groups if any(len(own) > 1 for own in groups) else [[] for _ in groups]
        return [[pool for group in own for pool in _one_by_one(group)] for own in groups]

    @cached_property
    def pool_count(self) -> int:
        """The most pools that any node has."""
        return max(map(len, self.pools))

    @cached_property
    def tallies(self) -> list[list[int]]:
        """For each node type, the CPUs that each of its tallies may count.

        The first tally is for the jobs that share no CPU, as in Slurm. Then there is a tally for
        each partition that oversubscribes the node. A node that would have only one tally needs
        none.
        """
        tallies = []
        for number, kind in enumerate(self.types):
            levels = [p.oversubscribe for p in self.partitions if number in p.types]
            sizes = [kind.cpus, *(kind.cpus * level for level in levels if level > 1)]
            tallies.append(sizes if len(levels) > 1 and len(sizes) > 1 else [])
        return tallies

    @cached_property
    def tally_count(self) -> int:
        return max(map(len, self.tallies))

    @cached_property
    def slots_by_type(self) -> list[int]:
        """The slots of one node of each type. A CPU that n jobs may share counts as n slots."""
        sharing = [partition for partition in self.partitions if partition.oversubscribe > 1]
        return [
            kind.cpus * (sum(p.oversubscribe for p in sharing if number in p.types) or 1)
            for number, kind in enumerate(self.types)
        ]

    @cached_property
    def slots(self) -> int:
        return sum(k.count * slots for k, slots in zip(self.types, self.slots_by_type, strict=True))

    @cached_property
    def has_tiers(self) -> bool:
        return len({partition.tier for partition in self.partitions}) > 1

    @cached_property
    def has_speeds(self) -> bool:
        """Whether any node is faster or slower than its site."""
        return any(kind.speed != 1 for kind in self.types)

    @cached_property
    def type_of(self) -> Numbers:
        """The number of each node's type."""
        return np.repeat(np.arange(len(self.types)), [kind.count for kind in self.types])

    @cached_property
    def capacity(self) -> Amounts:
        first_tally = 3 + self.pool_count
        by_type = np.zeros((len(self.types), first_tally + self.tally_count), np.int64)
        for number, (row, kind) in enumerate(zip(by_type, self.types, strict=True)):
            pools, tallies = self.pools[number], self.tallies[number]
            row[:3] = self.slots_by_type[number], kind.gpus, kind.memory
            row[3 : 3 + len(pools)] = [pool.count * GPU_PARTS for pool in pools]
            row[first_tally : first_tally + len(tallies)] = tallies
        return np.ascontiguousarray(by_type[self.type_of].T)

    @cached_property
    def slots_by_node(self) -> list[int]:
        slots: list[int] = self.capacity[0].tolist()
        return slots

    @cached_property
    def first_nodes(self) -> list[int]:
        """The first node of each type, and then the number of all nodes."""
        return [0, *accumulate(kind.count for kind in self.types)]

    @cached_property
    def ranks(self) -> list[int]:
        """Each type's place in the order in which nodes are chosen.

        The lowest weight comes first. Among types of equal weight, the fastest comes first.
        """
        keys = [(kind.weight, -kind.speed) for kind in self.types]
        places = {key: place for place, key in enumerate(sorted(set(keys)))}
        return [places[key] for key in keys]

    @cached_property
    def groups(self) -> list[int]:
        """The group of each partition, numbered from 0.

        Partitions are one group if they share nodes, or if a chain of such partitions links them.
        """
        groups = list(range(len(self.partitions)))
        for kind in range(len(self.types)):
            joined = {g for g, p in zip(groups, self.partitions, strict=True) if kind in p.types}
            groups = [min(joined) if group in joined else group for group in groups]
        numbers = {group: number for number, group in enumerate(sorted(set(groups)))}
        return [numbers[group] for group in groups]

    def tally_of(self, kind: int, partition: int) -> tuple[int, list[int]] | None:
        """Return the arguments of `NodeRange.use_tally` for a partition's jobs on a node type.

        Jobs that share CPUs and jobs that do not are never on one node.
        """
        if not (sizes := self.tallies[kind]):
            return None
        first = POOLS + self.pool_count
        untouched = [0] * (first + self.tally_count)
        if self.partitions[partition].oversubscribe == 1:
            untouched[first + 1 : first + len(sizes)] = sizes[1:]
            return first, untouched
        untouched[first] = sizes[0]
        so_far = self.partitions[: partition + 1]
        return first + sum(kind in p.types and p.oversubscribe > 1 for p in so_far), untouched

    def gpus_in(self, share: NodeShare) -> list[tuple[tuple[str, ...], float]]:
        """Return the GPUs that a job holds on one node, as pairs of type names and a count."""
        number = self.type_of[share[0]]
        if not self.pool_count:
            return [(self.types[number].gpu_types, share[2])] if share[2] else []
        taken = zip(self.pools[number], share[POOLS:], strict=False)
        return [(pool.types, parts / GPU_PARTS) for pool, parts in taken if parts]

    def capacity_without(self, down: Collection[int]) -> Amounts:
        capacity = self.capacity.copy()
        capacity[0, list(down)] -= OFF
        return capacity

    def speed_of(self, nodes: Iterable[int]) -> float:
        """Return the speed of a job on these nodes, which is the speed of the slowest node."""
        if len(self.types) == 1:
            return self.types[0].speed
        return min(self.types[int(self.type_of[node])].speed for node in nodes)

    def partitions_named(self, home: int, names: str) -> tuple[int, ...]:
        """Return the numbers of the partitions here that `names` means for a job from `home`.

        A partition's name applies only at the job's home, unless this site's `partition_map` has
        it.
        """
        wanted = names.split(",")
        ours = [to for at, name, to in self.partition_map if at == home and name in wanted]
        ours = ours or (wanted if home == self.site else [])
        return tuple(n for n, partition in enumerate(self.partitions) if partition.name in ours)


def _one_by_one(group: GpuGroup) -> list[GpuGroup]:
    """Split a group into one pool for each GPU, so that a job's share lies on one device.

    A group of more than `MOST_SEPARATE_GPUS` stays one pool. No real node has so many GPUs, so such
    a node stands for a whole site.
    """
    if group.count > MOST_SEPARATE_GPUS:
        return [group]
    return [structs.replace(group, count=1)] * group.count
