"""The nodes that each stay was on."""

from heapq import heappop, heappush

import polars as pl

from peergrid.peers import records as r
from peergrid.peers.grid import Grid
from .history import ATTEMPT, Chunk, History


def with_node_lists(stays: pl.DataFrame, chunk: Chunk, grid: Grid) -> pl.DataFrame:
    """Adds `node_list` and `node_count`, which are null where the scheduler only counted."""
    names = pl.Series([name for site in grid.sites for name in site.node_names], dtype=pl.String)
    counts = pl.Series([len(site.node_names) for site in grid.sites])
    taken = chunk.select(r.CpusTaken, site="peer", node="node")
    taken = taken.filter(pl.lit(counts).gather("site") > 0).sort(*ATTEMPT, "node")
    places = (counts.cum_sum() - counts).gather(taken["site"]) + taken["node"]
    lists = taken.with_columns(name=names.gather(places)).group_by(ATTEMPT).agg("name")
    named = lists.select(
        *ATTEMPT, node_list=pl.col("name").list.join(","), node_count=pl.col("name").list.len()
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
