"""When a log's jobs ran, and the most that they held at once."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from peergrid.scenarios.readers.workloads.gpu_shares import GPU_SHARE, MPS_PER_GPU, NODES
from peergrid.scenarios.readers.workloads.recorded_use import RecordedUse

Indices = NDArray[np.int64]
ROUNDING = 1.0  # logs keep whole seconds, so one run may seem to outlast the start of the next

_COLUMNS = {
    **dict.fromkeys(["wait", "eligible", "suspended", "memory", "gpus", "nodes"], pl.Float64()),
    **dict.fromkeys(["gpu_shards", "mps"], pl.Float64()),
    **dict.fromkeys(["gpu_type", "gpu_type_used", "partition", "features"], pl.String()),
    **dict.fromkeys(["exclusive", "only_gpus", "only_nodes"], pl.Boolean()),
    "node_list": pl.List(pl.String()),
}


def runs_of(jobs: pl.DataFrame) -> pl.DataFrame:
    """Every column that inference reads, whichever the log has.

    A run that ends at its start counts only by itself. So does one that was suspended, since the
    log does not say when, and one whose start is unknown among others that are recorded.
    """
    jobs = jobs.with_columns(
        pl.lit(None, kind).alias(name) for name, kind in _COLUMNS.items() if name not in jobs
    )
    start = (pl.col("submit") + pl.col("wait")).fill_null(pl.coalesce("eligible", "submit"))
    has_waits = pl.col("wait").is_not_null().any()
    is_timed = pl.when(has_waits).then(pl.col("wait").is_not_null())
    is_timed_or_spread = is_timed.otherwise(pl.col("submit").min() < pl.col("submit").max())
    is_steady = is_timed_or_spread & (pl.col("suspended").fill_null(0) <= 0)
    length = (pl.col("runtime") - ROUNDING).clip(0)
    shards = pl.when(pl.col("gpu_shards") > 0).then((pl.col("gpu_shards") / NODES).ceil())
    by_mps = pl.when(pl.col("mps") > 0).then((pl.col("mps") / NODES / MPS_PER_GPU).clip(0, 1))
    share = pl.when(shards.is_null()).then(pl.coalesce(by_mps, GPU_SHARE))
    is_sharing = share.is_not_null() | shards.is_not_null()
    whole = pl.when(is_sharing).then(0).otherwise(pl.col("gpus").fill_null(0).clip(0).ceil())
    gpus = pl.when(is_sharing).then(NODES).otherwise(whole).cast(pl.Float64)
    nodes = pl.col("nodes").fill_null(0)
    return jobs.select(
        "node_list",
        pl.col("partition", "features").replace("", None),
        pl.col("exclusive", "only_gpus", "only_nodes").fill_null(False),
        pl.when(pl.col("memory", "nodes") > 0).then(pl.col("memory", "nodes").cast(float).ceil()),
        # CPUs that a log does not state must not keep its jobs from the GPUs: one comes with each.
        cpus=pl.max_horizontal(pl.col("cpus").cast(float).ceil(), pl.when("only_gpus").then(gpus)),
        gpus=gpus,  # with those that it shares
        whole_gpus=whole.cast(pl.Float64),
        gpu_share=share,
        gpu_shards=shards,  # of each GPU
        gpu_type=pl.when(gpus > 0).then(pl.coalesce("gpu_type", "gpu_type_used")),
        # Set-up drops a number of nodes only if the log shows that the job was placed on several.
        may_spread=((nodes > 1) & pl.col("node_list").is_not_null()) | (nodes == 0),
        has_waits=has_waits,
        queued=pl.coalesce("eligible", "submit"),
        start=start,
        end=start + pl.when(is_steady).then(length).otherwise(0),
    )


def use_of(runs: pl.DataFrame, amount: pl.Expr) -> RecordedUse:
    amounts = runs.select(amount).to_series().to_numpy()
    return RecordedUse(runs["start"].to_numpy(), runs["end"].to_numpy(), amounts)


def peak(runs: pl.DataFrame, amount: pl.Expr) -> int:
    return use_of(runs, amount).peak if len(runs) else 0
