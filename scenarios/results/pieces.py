"""The pieces of attempts during which nothing changes, for sums over time that must be exact."""

import numpy as np
import polars as pl

from peergrid.peers.grid import Grid
from peergrid.policies.model.timebase import FULL_RATE, SECOND
from .allocations import paced
from .history import ATTEMPT, Chunk


def pieces_of(attempts: pl.DataFrame, chunk: Chunk) -> pl.DataFrame:
    """`pace` is 1 for a job that is undisturbed."""
    about = attempts.select(
        *ATTEMPT,
        "site",
        is_counted=pl.col("returned").is_not_null(),
        part_cpus=pl.coalesce("^part_cpus$", pl.lit(None, pl.Int64)),
    )
    return (
        paced(attempts, chunk)
        .filter(pl.col("slots") > 0, pl.col("until") > pl.col("start"))
        .select(*ATTEMPT, "start", "slots", end="until", pace=pl.col("rate") / FULL_RATE)
        .join(about, ATTEMPT, maintain_order="left")
    )


def charges(
    grid: Grid, pieces: pl.DataFrame, jobs: pl.DataFrame, checkpoints: pl.DataFrame
) -> pl.DataFrame:
    """Rows of `job`, `site` and `cost` where prices vary. Work costs the price of its own time."""
    length, pace = pl.col("end") - pl.col("start"), pl.col("pace")
    before = (length * pace).cum_sum().over(ATTEMPT) - length * pace
    # A checkpoint has the first part of its attempt's work.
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
