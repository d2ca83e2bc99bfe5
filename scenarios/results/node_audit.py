"""The audit's rules for named nodes. Each takes every stay, and gives those at fault."""

from collections.abc import Callable
from functools import partial

import polars as pl

from peergrid.peers import records as r
from peergrid.policies.timebase import NEVER
from .history import ATTEMPT, History

_RESOURCES = dict(zip(("CPUs", "GPUs", "memory"), r.TAKEN, strict=True))
_NODE = ["site", "node"]


def _nodes(history: History) -> pl.DataFrame:
    columns = dict.fromkeys(["site", "count", *_RESOURCES], pl.Int64)
    types = pl.DataFrame(history.header.node_types, columns, orient="row")
    nodes = types.with_columns(node=pl.int_ranges("count")).explode("node")
    return nodes.with_columns(node=pl.int_range(pl.len()).over("site"))


def _holdings(stays: pl.DataFrame, history: History, record: type[r.Taken]) -> pl.DataFrame:
    return stays.join(history.select(record, node="node", amount="amount"), ATTEMPT)


def _overfilled(resource: str, stays: pl.DataFrame, history: History) -> pl.DataFrame:
    """The jobs whose start took a node past what it has. A node that does not exist has nothing."""
    held = _holdings(stays, history, _RESOURCES[resource]).filter(pl.col("start") < pl.col("end"))
    taken = held.select("job", *_NODE, time="start", change="amount")
    freed = held.select("job", *_NODE, time="end", change=-pl.col("amount"))
    # Each node's changes come to nothing, so one running sum serves for all nodes.
    changes = pl.concat([freed, taken]).sort(*_NODE, "time", maintain_order=True)
    starts = changes.with_columns(total=pl.col("change").cum_sum()).filter(pl.col("change") > 0)
    sized = starts.join(_nodes(history).select(*_NODE, resource), _NODE, "left")
    return sized.filter(pl.col("total") > pl.col(resource).fill_null(0))


def _without_nodes(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    named = stays.filter(pl.col("site").is_in([site for site, *_ in history.header.node_types]))
    cpus = history.select(r.CpusTaken, cpus="amount").group_by(ATTEMPT).sum()
    return named.join(cpus, ATTEMPT, "left").filter(pl.col("cpus").ne_missing(pl.col("slots")))


def _on_a_failed_node(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    downs = history.select(r.NodeDown, site="peer", node="node", down="time").drop(ATTEMPT)
    if downs.is_empty():
        return stays.clear()
    ups = history.select(r.NodeUp, site="peer", node="node", up="time").drop(ATTEMPT)
    outages = downs.join_asof(
        ups, left_on="down", right_on="up", by=_NODE, strategy="forward", check_sortedness=False
    )
    both = _holdings(stays, history, r.CpusTaken).join(outages, _NODE)
    since = pl.max_horizontal("start", "down")
    return both.filter(since < pl.min_horizontal("end", pl.col("up").fill_null(NEVER)))


NODE_RULES: dict[str, Callable[[pl.DataFrame, History], pl.DataFrame]] = {
    **{f"took more {name} than a node has": partial(_overfilled, name) for name in _RESOURCES},
    "its nodes on record do not add up to its CPUs": _without_nodes,
    "running on a node that was down": _on_a_failed_node,
}
