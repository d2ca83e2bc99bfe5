"""Checks whether inferred nodes can hold a run, which is one job as its log recorded it.

A run fits if its nodes can each take an even share of it. Some runs may also be spread freely, over
any number of nodes.
"""

from collections.abc import Sequence
from math import ceil

import polars as pl

from peergrid.scenarios.readers.hardware.hardware import Hardware
from peergrid.scenarios.spec.hardware import NodeTypeTable

NEEDS = (
    "partition",
    "gpu_type",
    "gpu_shards",
    "features",
    "nodes",
    "cpus",
    "memory",
    "gpus",
    "may_spread",
)
PerNode = tuple[int, int, int]  # These are amounts of CPUs, memory and GPUs.
# These are a node's CPUs, memory and GPUs. Only the GPUs that suit the run are counted.
_Sizes = tuple[int, float | None, int]
_Suited = tuple[int, _Sizes]  # This is a number of nodes, and their sizes.


def without_room(runs: pl.DataFrame, hardware: Hardware) -> pl.DataFrame:
    """Returns the runs that fit in none of their partitions."""
    by_name = {table.name: table for table in hardware.node_types}
    members = {p.name: [by_name[name] for name in p.node_types or ()] for p in hardware.partitions}
    members[""] = hardware.node_types
    needs = runs.select(NEEDS).unique()
    lacks_room = [
        not any(
            _fits(_suited(members.get(name, []), gpu_type, shards, features), *amounts)
            for name in (partition or "").split(",")
        )
        for partition, gpu_type, shards, features, *amounts in needs.rows()
    ]
    lacking = needs.filter(pl.Series(lacks_room, dtype=pl.Boolean))
    return runs.join(lacking, NEEDS, "semi", nulls_equal=True, maintain_order="left")


def free_spread(cpus: float, memory: float, gpus: float) -> tuple[int, PerNode]:
    """Returns the number and the size of the units in which a job is spread freely.

    A unit is one GPU with its share of the CPUs and memory, or one CPU if the job has no GPUs.
    """
    count = int(gpus or cpus)
    return count, _share(count, cpus, memory, gpus)


def _suited(
    types: Sequence[NodeTypeTable], gpu_type: str | None, shards: float | None, features: str | None
) -> list[_Suited]:
    choices = [set(choice.split("&")) - {""} for choice in (features or "").split("|")]
    return [
        (table.count, (table.cpus, table.memory, _gpus_of(table, gpu_type, shards or 0)))
        for table in types
        if not features or any(choice.issubset(table.features) for choice in choices)
    ]


def _gpus_of(table: NodeTypeTable, gpu_type: str | None, shards: float) -> int:
    groups = table.gpu_groups
    return sum(g.count for g in groups if g.is_of(gpu_type or "") and g.shards >= shards)


def _fits(
    types: Sequence[_Suited],
    nodes: float | None,
    cpus: float,
    memory: float | None,
    gpus: float,
    may_spread: bool,
) -> bool:
    share = _share(int(nodes or 1), cpus, memory or 0, gpus)
    if sum(count for count, sizes in types if _room(sizes, share)) >= (nodes or 1):
        return True
    units, unit = free_spread(cpus, memory or 0, gpus)
    return may_spread and sum(count * _room(sizes, unit) for count, sizes in types) >= units


def _share(count: int, cpus: float, memory: float, gpus: float) -> PerNode:
    return ceil(cpus / count), int(memory) // count, ceil(gpus / count)


def _room(sizes: _Sizes, share: PerNode) -> int:
    """Returns how many times `share` fits in a node of these sizes."""
    pairs = zip(sizes, share, strict=True)
    return min(int(size // each) for size, each in pairs if each and size is not None)
