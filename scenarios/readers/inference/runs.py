"""The table of runs that inference reads, and the most CPUs and GPUs that they held at once."""

from bisect import bisect_left, insort
from collections import defaultdict

import numpy as np
import polars as pl
from numpy.typing import NDArray

from peergrid.policies.model.resources import GPU_PARTS
from peergrid.scenarios.readers.workloads.log import GPU_SHARE, MPS_PER_GPU, NODES
from peergrid.scenarios.readers.workloads.recorded_use import RecordedUse
from peergrid.scenarios.spec.hardware import MAX_SHARDS

Indices = NDArray[np.int64]
# Logs keep whole seconds, so a run may seem to outlast the start of the next by this much.
ROUNDING = 1.0

_COLUMNS = {
    **dict.fromkeys(["wait", "eligible", "suspended", "memory", "gpus", "nodes"], pl.Float64()),
    **dict.fromkeys(["gpu_shards", "mps"], pl.Float64()),
    **dict.fromkeys(["gpu_type", "gpu_type_used", "partition", "features"], pl.String()),
    **dict.fromkeys(["exclusive", "only_gpus", "only_nodes"], pl.Boolean()),
    "node_list": pl.List(pl.String()),
}

_SHARDS, _SHARE = pl.col("gpu_shards"), pl.col("gpu_share")


def runs_of(jobs: pl.DataFrame) -> pl.DataFrame:
    """Returns a table with every column that inference reads, whichever of them the log has.

    A run whose times are in doubt is made to end at its start. It must then fit the hardware, but
    it overlaps no other run. This applies to a run that was suspended, since the log does not say
    when it was suspended. It also applies to a run whose start is unknown while other starts are
    recorded.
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
        # A job that states only GPUs counts one CPU for each GPU, so that a lack of CPUs cannot
        # leave GPUs idle.
        cpus=pl.max_horizontal(pl.col("cpus").cast(float).ceil(), pl.when("only_gpus").then(gpus)),
        gpus=gpus,  # This includes the GPUs that the run shares.
        whole_gpus=whole.cast(pl.Float64),
        gpu_share=share,
        gpu_shards=shards,  # This is the number on each GPU.
        gpu_type=pl.when(gpus > 0).then(pl.coalesce("gpu_type", "gpu_type_used")),
        # A run may be spread over any number of nodes if it states no number, or if its node list
        # shows that it ran on several. The simulation's set-up follows the same rule.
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


def gpus_needed(runs: pl.DataFrame) -> int:
    """Returns the most GPUs in use at once.

    A run that needs only a part of a GPU is put on the fullest GPU that has room for it.
    """
    if not runs["gpu_share"].count():
        return peak(runs, pl.col("gpus"))
    parts = (_SHARE * GPU_PARTS + 1e-3).fill_null(0).cast(pl.Int64)
    gpus = pl.col("gpus").cast(pl.Int64)
    rows = runs.with_row_index().select("index", "start", "end", gpus, parts)
    timed = rows.filter(pl.col("end") > pl.col("start"))
    events = pl.concat(
        timed.select("index", "gpus", "gpu_share", time=edge, is_start=edge == "start")
        for edge in ("end", "start")
    )
    most, whole, numbered = max(rows["gpus"]), 0, 0
    # This has the free parts and the number of each shared GPU, with the fullest first.
    shared: list[tuple[int, int]] = []
    free, held = dict[int, int](), defaultdict[int, list[int]](list)
    for run, count, size, _, is_start in events.sort("time", maintain_order=True).iter_rows():
        if not size:
            whole += count if is_start else -count
        elif is_start:
            for _ in range(count):
                if (place := bisect_left(shared, (size, 0))) == len(shared):
                    numbered += 1
                    shared.append((GPU_PARTS, numbered))
                left, gpu = shared.pop(place)
                free[gpu] = left - size
                held[run].append(gpu)
            # The GPUs are put back in `shared` only now, since the run needs a different GPU on
            # each node.
            for gpu in held[run]:
                insort(shared, (free[gpu], gpu))
        else:
            for gpu in held.pop(run):
                del shared[bisect_left(shared, (free[gpu], gpu))]
                free[gpu] += size
                if free[gpu] < GPU_PARTS:
                    insort(shared, (free[gpu], gpu))
        most = max(most, whole + len(shared))
    return int(most)


def shards_per_gpu(runs: pl.DataFrame) -> int:
    """Estimates how many shards each GPU is divided into, since a log does not state that.

    The estimate is the smallest number that lets the runs fit on as few GPUs as possible.
    """
    if not runs["gpu_shards"].count():
        return 0
    most = min(peak(runs, _SHARDS.fill_null(0) * pl.col("gpus")), MAX_SHARDS)
    sizes = range(min(int(max(runs["gpu_shards"].drop_nulls())), most), most)
    fewest = gpus_needed(with_shards_as_shares(runs, most))

    def is_enough(shards: int) -> bool:
        return gpus_needed(with_shards_as_shares(runs, shards)) <= fewest

    return sizes.start + bisect_left(sizes, True, key=is_enough)


def with_shards_as_shares(runs: pl.DataFrame, per_gpu: int) -> pl.DataFrame:
    return runs.with_columns(gpu_share=pl.coalesce((_SHARDS / (per_gpu or 1)).clip(0, 1), _SHARE))
