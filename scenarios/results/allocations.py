"""Splits attempts into stays and pieces, and finds the nodes that they were on.

A site's *slots* are its nodes, or its CPUs if jobs share nodes. A *stay* is an unbroken time that
an attempt spends on the same slots. Each stay is a row of allocations.csv. A scheduler that
suspends or resizes a job breaks its attempt into several stays. A *piece* is a part of a stay in
which the job's speed, or *pace*, does not change either. Energy and cost are summed over pieces.
"""

from heapq import heappop, heappush
from itertools import accumulate

import numpy as np
import polars as pl

from peergrid.peers import records as r
from peergrid.peers.grid import Grid
from peergrid.policies.model.timebase import FULL_RATE, SECOND
from .history import ATTEMPT, Chunk, History, row_ranges


def stays_of(attempts: pl.DataFrame, chunk: Chunk) -> pl.DataFrame:
    """Split attempts, which have `start`, `end` and `slots`, into their stays.

    This adds two columns. `served` is how long the work of the stay would take undisturbed. `then`
    is the number of slots that the attempt had next. It is 0 if the attempt was suspended, and null
    for the attempt's last stay.
    """
    whole = attempts.with_columns(
        served=pl.col("end") - pl.col("start"), then=pl.lit(None, pl.Int64)
    )
    if chunk.select(r.Paced).is_empty():
        return whole
    length = pl.col("until") - pl.col("start")
    is_new = pl.any_horizontal(
        pl.col(column).ne_missing(pl.col(column).shift()) for column in (*ATTEMPT, "slots")
    )
    return (
        _paced(attempts, chunk)
        .filter(
            (length > 0)
            | (length.sum().over(ATTEMPT) == 0) & pl.struct(ATTEMPT).is_first_distinct()
        )
        .group_by(stay=is_new.cum_sum(), maintain_order=True)
        .agg(
            pl.first(*ATTEMPT, "start", "slots"),
            end=pl.last("until"),
            served=(length * (pl.col("rate") / FULL_RATE)).sum().round().cast(pl.Int64),
        )
        .with_columns(then=pl.col("slots").shift(-1).over(ATTEMPT))
        .filter(pl.col("slots") > 0)
        .join(attempts.drop("start", "end", "slots"), on=ATTEMPT, maintain_order="left")
        .select(whole.columns)
    )


def _paced(attempts: pl.DataFrame, chunk: Chunk) -> pl.DataFrame:
    """Split each attempt wherever a `Paced` record changed its size or its speed.

    Each row has the `slots` and the `rate` that applied from `start` to `until`.
    """
    first = attempts.select(*ATTEMPT, "start", "slots", rate=pl.lit(FULL_RATE, pl.Int64))
    return (
        pl.concat([first, chunk.select(r.Paced, start="time", slots="slots", rate="rate")])
        .sort(*ATTEMPT, "start", maintain_order=True)
        .join(attempts.select(*ATTEMPT, "end"), on=ATTEMPT, maintain_order="left")
        # A peer may change the pace of a job that has just ended.
        .filter(pl.col("start") <= pl.col("end"))
        .with_columns(until=pl.col("start").shift(-1).over(ATTEMPT).fill_null(pl.col("end")))
    )


def with_node_lists(stays: pl.DataFrame, chunk: Chunk, grid: Grid) -> pl.DataFrame:
    """Add `node_list` and `node_count`, which are null where the scheduler only counted nodes."""
    names = [name for site in grid.sites for name in site.node_names]
    counts = np.array([len(site.node_names) for site in grid.sites])
    taken = chunk.select(r.CpusTaken, site="peer", node="node")
    # A wide job's nodes mostly lie in a few ranges. Slicing each range out of one string of all the
    # names is faster than joining the names one by one.
    runs = row_ranges(taken, counting="node")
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
    """Fill in `node_list` at sites whose nodes have names but were only counted.

    Such nodes are alike and taken whole, so each stay is given the first nodes that are free.
    """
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
    """Return how fast each attempt's nodes were, relative to the speed of its `site`."""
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


def pieces_of(attempts: pl.DataFrame, chunk: Chunk) -> pl.DataFrame:
    """Split attempts into their pieces. `pace` is 1 for a job that runs undisturbed."""
    about = attempts.select(
        *ATTEMPT,
        "site",
        is_counted=pl.col("returned").is_not_null(),
        part_cpus=pl.coalesce("^part_cpus$", pl.lit(None, pl.Int64)),
    )
    return (
        _paced(attempts, chunk)
        .filter(pl.col("slots") > 0, pl.col("until") > pl.col("start"))
        .select(*ATTEMPT, "start", "slots", end="until", pace=pl.col("rate") / FULL_RATE)
        .join(about, ATTEMPT, maintain_order="left")
    )


def charges(
    grid: Grid, pieces: pl.DataFrame, jobs: pl.DataFrame, checkpoints: pl.DataFrame
) -> pl.DataFrame:
    """Return rows of `job`, `site` and `cost` for the sites whose prices vary.

    Work is charged at the price of the time when it was done. A job pays only for the attempt that
    gave its result, and for any earlier work that checkpoints kept.
    """
    length, pace = pl.col("end") - pl.col("start"), pl.col("pace")
    before = (length * pace).cum_sum().over(ATTEMPT) - length * pace
    # A checkpoint keeps the first part of its attempt's work.
    saved = ((pl.col("served") - before) / pace).clip(0, length).round().cast(pl.Int64)
    paid = (
        pieces.with_columns(cpus=jobs["cpus"].gather(pieces["job"]))
        .filter(pace > 0)
        .join(checkpoints.select(*ATTEMPT, "served"), ATTEMPT, "left", maintain_order="left")
        .with_columns(end=pl.when("is_counted").then("end").otherwise(pl.col("start") + saved))
        .drop_nulls("end")
        .with_columns(cpus=pl.coalesce("part_cpus", "cpus") * pace)
    )
    costs = np.zeros(len(paid))
    for (site,), own in paid.with_row_index().group_by("site"):
        if (meter := grid.sites[site].meter) and meter.price:
            price = meter.price.integral(own["start"].to_numpy(), own["end"].to_numpy())
            costs[own["index"].to_numpy()] = price / SECOND * own["cpus"].to_numpy()
    return paid.select(pl.col("job").cast(pl.UInt32), pl.col("site").cast(pl.Int32), cost=costs)
