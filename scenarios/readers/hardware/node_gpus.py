"""The GPUs that each named node must have, by type, for the runs that it held."""

from collections import defaultdict

import polars as pl

from .node_sizes import Stays
from .nodes import Node
from .shared_gpus import gpus_needed, shards_per_gpu, with_shards_as_shares

_TYPE = pl.col("gpu_type")


def gpus_of_nodes(runs: pl.DataFrame, stays: Stays) -> dict[int, Node]:
    """By the number of each node that has any, a node with nothing but its GPUs."""
    whole = runs["whole_gpus"].to_numpy()
    totals = stays.sizes(whole)
    typed = defaultdict[int, dict[str, int]](dict)
    for name in runs["gpu_type"].drop_nulls().unique().sort():
        is_own = (runs["gpu_type"] == name).fill_null(False).to_numpy()
        sizes = stays.sizes(whole * is_own)
        for node in stays.most(1.0 * is_own).nonzero()[0].tolist():
            typed[node][name] = int(sizes[node])
    is_shared = stays.most(runs["gpus"].to_numpy() - whole) > 0
    nodes = {}
    for node in ((totals > 0) | is_shared).nonzero()[0].tolist():
        counts, total, shards = typed[node] or {"": 0}, int(totals[node]), {}
        if is_shared[node]:
            jobs = stays.of_node(node)
            own = runs[jobs].with_columns(pl.col("gpus") // stays.widths[jobs])
            shards = {name: shards_per_gpu(_could_use(own, name)) for name in counts}
            for name, count in counts.items():
                named = with_shards_as_shares(own.filter(name == _TYPE), shards[name])
                counts[name] = max(count, gpus_needed(named))
            total = max(total, gpus_needed(with_shards_as_shares(own, max(shards.values()))))
        # Runs that name no type may have used any. What more they need is of the commonest.
        counts[max(counts, key=counts.__getitem__)] += max(total - sum(counts.values()), 0)
        nodes[node] = _node({name: count for name, count in counts.items() if count}, shards)
    return nodes


def _could_use(runs: pl.DataFrame, gpu_type: str) -> pl.DataFrame:
    return runs.filter(_TYPE.is_null() | (gpu_type == _TYPE))


def _node(counts: dict[str, int], shards: dict[str, int]) -> Node:
    return Node(
        gpus=sum(counts.values()),
        gpu_type=",".join(counts) or None,
        gpu_counts=tuple(counts.items()) if len(counts) > 1 else (),
        shards=tuple(
            shards[name]
            for name, count in counts.items()
            if any(shards.values())
            for _ in range(count)
        ),
    )
