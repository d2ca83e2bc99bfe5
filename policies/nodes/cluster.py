"""A site's node types and partitions. Its nodes are numbered type by type."""

from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import accumulate

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Numbers = NDArray[np.int64]
Amounts = Numbers  # three rows, for CPUs, GPUs and memory, and a column for each node
UNLIMITED = 2**62  # the memory of a node that states none
OFF = 2**40  # a node that cannot be used is this many CPUs short


class NodeType(Struct, frozen=True, array_like=True):
    name: str
    count: int
    cpus: int
    memory: int = UNLIMITED
    gpus: int = 0
    gpu_types: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    speed: float = 1.0  # times the site's
    weight: int = 0  # the lowest is taken first
    is_pooled: bool = False  # each stands for several, whose number and size are unknown


class Partition(Struct, frozen=True, array_like=True):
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


class Cluster(Struct, frozen=True, array_like=True, cache_hash=True, dict=True):
    site: int
    types: tuple[NodeType, ...]
    partitions: tuple[Partition, ...]  # at least one, which may have no name
    whole_nodes: bool = False
    partition_map: tuple[tuple[int, str, str], ...] = ()  # a home, its partition, and ours
    singles_out_nodes: bool = False  # some fault or reservation names particular ones

    @cached_property
    def is_counted(self) -> bool:
        """Whether its nodes are alike and taken whole, so that schedulers need only count them."""
        is_whole = self.whole_nodes or self.partitions[0].exclusive or self.types[0].cpus == 1
        are_alike = len(self.types) == len(self.partitions) == 1 and not self.singles_out_nodes
        return are_alike and is_whole

    @cached_property
    def cpus(self) -> int:
        return sum(kind.count * kind.cpus for kind in self.types)

    @cached_property
    def gpus(self) -> int:
        return sum(kind.count * kind.gpus for kind in self.types)

    @cached_property
    def has_tiers(self) -> bool:
        return len({partition.tier for partition in self.partitions}) > 1

    @cached_property
    def has_speeds(self) -> bool:
        """Whether any node is faster or slower than its site."""
        return any(kind.speed != 1 for kind in self.types)

    @cached_property
    def type_of(self) -> Numbers:
        """By node."""
        return np.repeat(np.arange(len(self.types)), [kind.count for kind in self.types])

    @cached_property
    def capacity(self) -> Amounts:
        by_type = np.array([(kind.cpus, kind.gpus, kind.memory) for kind in self.types], np.int64)
        return np.ascontiguousarray(by_type[self.type_of].T)

    @cached_property
    def cpus_by_node(self) -> list[int]:
        return [kind.cpus for kind in self.types for _ in range(kind.count)]

    @cached_property
    def first_nodes(self) -> list[int]:
        """By type, and then the number of nodes."""
        return [0, *accumulate(kind.count for kind in self.types)]

    @cached_property
    def ranks(self) -> list[int]:
        """By type, the order of preference: the lowest weight, and then the fastest."""
        keys = [(kind.weight, -kind.speed) for kind in self.types]
        places = {key: place for place, key in enumerate(sorted(set(keys)))}
        return [places[key] for key in keys]

    @cached_property
    def groups(self) -> list[int]:
        """By partition, from 0 up. Those that share nodes, even through others, are one group."""
        groups = list(range(len(self.partitions)))
        for kind in range(len(self.types)):
            joined = {g for g, p in zip(groups, self.partitions, strict=True) if kind in p.types}
            groups = [min(joined) if group in joined else group for group in groups]
        numbers = {group: number for number, group in enumerate(sorted(set(groups)))}
        return [numbers[group] for group in groups]

    def capacity_without(self, down: Collection[int]) -> Amounts:
        capacity = self.capacity.copy()
        capacity[0, list(down)] -= OFF
        return capacity

    def speed_of(self, nodes: Iterable[int]) -> float:
        """A job goes as fast as its slowest node."""
        if len(self.types) == 1:
            return self.types[0].speed
        return min(self.types[int(self.type_of[node])].speed for node in nodes)

    def partitions_named(self, home: int, names: str) -> tuple[int, ...]:
        """Names mean something only at their home, unless they are mapped."""
        wanted = names.split(",")
        ours = [to for at, name, to in self.partition_map if at == home and name in wanted]
        ours = ours or (wanted if home == self.site else [])
        return tuple(n for n, partition in enumerate(self.partitions) if partition.name in ours)
