"""Infers the nodes of one partition from jobs that say how much they held, but not where."""

import re
from math import ceil, gcd
from typing import Any

import polars as pl

from .runs import gpus_needed, peak

TypeKeys = dict[str, Any]
_CPUS, _GPUS, _NODES = pl.col("cpus"), pl.col("gpus"), pl.col("nodes")


def tells_of_nodes(runs: pl.DataFrame) -> bool:
    """Tells whether the jobs show a node's size.

    The size cannot be seen if every job has one node, or if every job has one CPU on each node.
    """
    return bool(runs.select((_NODES > 1).any() & (_CPUS > _NODES).any()).item())


def from_counts(runs: pl.DataFrame) -> list[TypeKeys]:
    """Returns the keys of each node type, except for its name."""
    if runs["exclusive"].any() and runs["nodes"].is_null().all():
        size = gcd(*map(int, runs.filter("exclusive")["cpus"].unique()))
        runs = runs.with_columns(nodes=(_CPUS / size).ceil())
    is_counted = runs["nodes"].count() * 2 >= len(runs)
    is_shaped = is_counted and (runs["gpus"].sum() > 0 or runs["exclusive"].any())
    types = _like_nodes(runs) if is_shaped or _most(runs, _NODES) > 1 else _large_nodes(runs)
    asked = "&".join(runs["features"].drop_nulls().unique())
    features = sorted(set(re.split("[&|]", asked)) - {""})
    return [keys | {"features": features} for keys in types if keys.get("count", 1) > 0]


def _large_nodes(runs: pl.DataFrame) -> list[TypeKeys]:
    """Makes one pooled node that is as large as the peak use, or one for each type of GPU.

    A pooled node stands for many real nodes whose sizes are not known.
    """
    types: list[TypeKeys] = [
        {"cpus": peak(own, _CPUS), "gpus": gpus_needed(own), "gpu_type": gpu_type}
        for gpu_type, own in _by_gpu_type(runs)
    ] or [{"cpus": 0, "gpus": 0}]
    first, others = types[0], types[1:]
    untyped = runs.filter(pl.col("gpu_type").is_null())
    for key, needed in (("cpus", peak(runs, _CPUS)), ("gpus", gpus_needed(runs))):
        rest = needed - sum(keys[key] for keys in others)
        first[key] = max(first[key], rest, _most(untyped, pl.col(key)))
    return [keys | {"pooled": True} for keys in types]


def _like_nodes(runs: pl.DataFrame) -> list[TypeKeys]:
    """Makes node types that all have the same number of CPUs. Only some of the types get GPUs.

    That number is the most CPUs that any job took on one node.
    """
    cpus = _most(runs, _CPUS / _NODES)
    # A log may give every job one CPU, which must not keep jobs from sharing a node's GPUs.
    if cpus == 1:
        cpus = max(1, _most(runs, _GPUS / _NODES))
    runs = runs.with_columns(_NODES.fill_null((_CPUS / cpus).ceil()))
    types: list[TypeKeys] = []
    for gpu_type, own in _by_gpu_type(runs):
        gpus = _most(own, _GPUS / _NODES)
        types.append({"count": _count(own, cpus, gpus), "gpus": gpus, "gpu_type": gpu_type})
    if len(untyped := runs.filter(_GPUS > 0, pl.col("gpu_type").is_null())):
        gpus = _most(untyped, _GPUS / _NODES)
        missing = gpus_needed(runs) - sum(keys["count"] * keys["gpus"] for keys in types)
        suited = sum(keys["count"] for keys in types if keys["gpus"] >= gpus)
        count = max(ceil(missing / gpus), _count(untyped, cpus, gpus) - suited, 0)
        types.append({"count": count, "gpus": gpus})
    plain = _count(runs, cpus) - sum(keys["count"] for keys in types)
    return [keys | {"cpus": cpus} for keys in [{"count": plain}, *types]]


def _count(runs: pl.DataFrame, cpus: int, gpus: int = 0) -> int:
    """Returns how many nodes of this size the runs need at least.

    Two jobs that each take over half of a node cannot share that node.
    """
    counts = [_most(runs, _NODES)]
    if gpus and runs["gpu_share"].count():
        counts.append(ceil(gpus_needed(runs) / gpus))
    resources = [(_CPUS, cpus)]
    if gpus:
        resources.append((pl.col("whole_gpus"), gpus))
    for amount, size in resources:
        held = pl.when("exclusive").then(_NODES * size).otherwise(amount)
        counts.append(ceil(peak(runs, held) / size))
        counts.append(peak(runs.filter((held / _NODES).ceil() * 2 > size), _NODES))
    return max(counts)


def _by_gpu_type(runs: pl.DataFrame) -> list[tuple[str, pl.DataFrame]]:
    groups = runs.drop_nulls("gpu_type").sort("gpu_type").partition_by("gpu_type")
    return [(own["gpu_type"][0], own) for own in groups]


def _most(runs: pl.DataFrame, amount: pl.Expr) -> int:
    return ceil(runs.select(amount.max()).item() or 0)
