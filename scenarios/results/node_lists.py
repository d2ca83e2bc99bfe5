"""The nodes that each stay was on."""

from heapq import heappop, heappush
from itertools import accumulate

import numpy as np
import polars as pl

from peergrid.peers import records as r
from peergrid.peers.grid import Grid
from .history import ATTEMPT, Chunk, History, runs_of


def with_node_lists(stays: pl.DataFrame, chunk: Chunk, grid: Grid) -> pl.DataFrame:
    """Adds `node_list` and `node_count`, which are null where the scheduler only counted."""
    names = [name for site in grid.sites for name in site.node_names]
    counts = np.array([len(site.node_names) for site in grid.sites])
    taken = chunk.select(r.CpusTaken, site="peer", node="node")
    # A wide job's nodes mostly lie in a few ranges, and each is a slice of one text of all names.
    runs = runs_of(taken, counting="node")
    sites, nodes = (taken[column].gather(runs["first"]).to_numpy() for column in ("site", "node"))
    first = (counts.cumsum() - counts)[sites] + nodes
    ranges = runs.select(*ATTEMPT, first=first, length=pl.col("last") - pl.col("first") + 1)
    ranges = ranges.filter(counts[sites] > 0).sort(*ATTEMPT, "first")
    text, at = ",".join(names), [0, *accumulate(len(name) + 1 for name in names)]
    texts = [text[at[n] : at[n + more] - 1] for n, more in ranges.drop(ATTEMPT).iter_rows()]
    lists = ranges.with_columns(text=pl.Series(texts, dtype=pl.String)).group_by(ATTEMPT)
    named = lists.agg("text", node_count=pl.sum("length").cast(pl.UInt32)).select(
        *ATTEMPT, node_list=pl.col("text").list.join(","), node_count="node_count"
    )
    return stays.join(named, ATTEMPT, "left", maintain_order="left")


def with_like_nodes_named(stays: pl.DataFrame, grid: Grid) -> pl.DataFrame:
    """Where nodes are alike and taken whole, any will do, so each stay gets the first free ones."""
    lists = stays["node_list"]
    for number, site in enumerate(grid.sites):
        if not site.node_names or site.machine.named_nodes:
            continue
        own = stays.with_row_index().filter(site=number).sort("start", "end", maintain_order=True)
        free, running, found = list(range(len(site.node_names))), list[tuple[int, list[int]]](), []
        for start, end, count in own.select("start", "end", "slots").iter_rows():
            while running and running[0][0] <= start:
                free += heappop(running)[1]
            free.sort()
            nodes, free = free[:count], free[count:]
            heappush(running, (end, nodes))
            found.append(",".join([site.node_names[node] for node in nodes]))
        lists = lists.scatter(own["index"], pl.Series(found, dtype=pl.String))
    return stays.with_columns(lists)


def node_speeds(attempts: pl.DataFrame, history: History, grid: Grid) -> pl.Series:
    """For each row, how fast the attempt's nodes were, relative to its `site`."""
    clusters = [site.machine.cluster for site in grid.sites]
    if attempts.is_empty() or not any(clusters):
        return pl.ones(len(attempts), eager=True)
    taken = history.select(r.CpusTaken, node="node").group_by(ATTEMPT).agg("node")
    rows = (
        attempts.join(taken, ATTEMPT, "left", maintain_order="left").select("site", "node").rows()
    )
    return pl.Series(
        cluster.speed_of(nodes or ()) if (cluster := clusters[site]) else 1.0
        for site, nodes in rows
    )
