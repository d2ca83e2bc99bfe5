"""Whether inferred nodes can hold a run, in even shares or else spread freely."""

from collections.abc import Sequence
from math import ceil

import polars as pl

from peergrid.scenarios.read.spec.hardware import NodeTypeTable
from .hardware import Hardware

NEEDS = ("partition", "gpu_type", "features", "nodes", "cpus", "memory", "gpus", "may_spread")
PerNode = tuple[int, int, int]  # of CPUs, memory and GPUs


def without_room(runs: pl.DataFrame, hardware: Hardware) -> pl.DataFrame:
    by_name = {table.name: table for table in hardware.node_types}
    members = {p.name: [by_name[name] for name in p.node_types or ()] for p in hardware.partitions}
    members[""] = hardware.node_types
    needs = runs.select(NEEDS).unique()
    lacks_room = [
        not any(
            _fits(_suited(members.get(name, []), gpu_type, features), *amounts)
            for name in (partition or "").split(",")
        )
        for partition, gpu_type, features, *amounts in needs.rows()
    ]
    lacking = needs.filter(pl.Series(lacks_room, dtype=pl.Boolean))
    return runs.join(lacking, NEEDS, "semi", nulls_equal=True, maintain_order="left")


def free_spread(cpus: float, memory: float, gpus: float) -> tuple[int, PerNode]:
    """A job goes GPU by GPU, or else CPU by CPU. How many such units it has, and their size."""
    count = int(gpus or cpus)
    return count, _share(count, cpus, memory, gpus)


def _suited(
    types: Sequence[NodeTypeTable], gpu_type: str | None, features: str | None
) -> Sequence[NodeTypeTable]:
    choices = [set(choice.split("&")) - {""} for choice in (features or "").split("|")]
    return [
        table
        for table in types
        if (not gpu_type or gpu_type in (table.gpu_type or "").split(","))
        and (not features or any(choice.issubset(table.features) for choice in choices))
    ]


def _fits(
    types: Sequence[NodeTypeTable],
    nodes: float | None,
    cpus: float,
    memory: float | None,
    gpus: float,
    may_spread: bool,
) -> bool:
    share = _share(int(nodes or 1), cpus, memory or 0, gpus)
    if sum(table.count for table in types if _room(table, share)) >= (nodes or 1):
        return True
    count, unit = free_spread(cpus, memory or 0, gpus)
    return may_spread and sum(table.count * _room(table, unit) for table in types) >= count


def _share(count: int, cpus: float, memory: float, gpus: float) -> PerNode:
    return ceil(cpus / count), int(memory) // count, ceil(gpus / count)


def _room(table: NodeTypeTable, share: PerNode) -> int:
    sizes = zip((table.cpus, table.memory, table.gpus), share, strict=True)
    return min(int(size // each) for size, each in sizes if each and size is not None)
