"""How many GPUs a log's runs need where some of them share one, and how many shards each has."""

from bisect import bisect_left, insort
from collections import defaultdict

import polars as pl

from peergrid.policies.model.resources import GPU_PARTS
from peergrid.scenarios.spec.hardware import MAX_SHARDS
from .runs import peak

_SHARDS, _SHARE = pl.col("gpu_shards"), pl.col("gpu_share")


def gpus_needed(runs: pl.DataFrame) -> int:
    """The most in use at once, if each run that shares one joins the fullest that has room."""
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
    shared: list[tuple[int, int]] = []  # the free parts and the number of each, fullest first
    free, held = dict[int, int](), defaultdict[int, list[int]](list)
    for run, count, size, _, is_start in events.sort("time", maintain_order=True).iter_rows():
        if not size:
            whole += count if is_start else -count
        elif is_start:
            for _ in range(count):
                if (place := bisect_left(shared, (size, 0))) == len(shared):
                    shared.append((GPU_PARTS, numbered := numbered + 1))
                left, gpu = shared.pop(place)
                free[gpu] = left - size
                held[run].append(gpu)
            for gpu in held[run]:  # only now, since each is on a node of its own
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
    """A log does not tell. This is the fewest with which its runs fit on the fewest GPUs."""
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
