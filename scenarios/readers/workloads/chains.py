"""Jobs of a table that wait for others, or recur."""

import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import polars as pl

from peergrid.scenarios.errors import InputError, some, unknown
from peergrid.scenarios.spec.fields import MAX_JOBS
from .log import MOMENTS


def with_parents(path: Path, jobs: pl.DataFrame) -> pl.DataFrame:
    """Checks `after`, and leaves one id on each of its lines."""
    ids, repeated = set(jobs["id"]), set(jobs["id"].filter(jobs["id"].is_duplicated()))
    order = TopologicalSorter[str]()
    cells: list[str | None] = []
    for job, cell in jobs.select("id", "after").rows():
        parents = [cell] if cell in ids else re.findall(r"[^\s,;|]+", cell or "")
        # A column of whole numbers with gaps is often saved as decimals.
        parents = [parent if parent in ids else parent.removesuffix(".0") for parent in parents]
        for parent in parents:
            if parent not in ids:
                raise InputError(f"{path}: job {job}, after: {unknown('job', parent, sorted(ids))}")
            if parent in repeated:
                raise InputError(f"{path}: job {job}, after: two jobs have the id {parent!r}")
        order.add(job, *parents)
        cells.append("\n".join(dict.fromkeys(parents)) or None)
    try:
        order.prepare()
    except CycleError as error:
        cycle = some(error.args[1][:-1])
        raise InputError(f"{path}: after: these jobs wait for each other: {cycle}") from None
    return jobs.with_columns(after=pl.Series(cells, dtype=pl.String))


def with_recurrences(path: Path, jobs: pl.DataFrame) -> pl.DataFrame:
    """A row for each time. Later times get `@2` and up, and wait for their parents' of the same."""
    for column in ("every", "times"):
        if column not in jobs.columns:
            jobs = jobs.with_columns(pl.lit(None, pl.Float64).alias(column))
    recurs = (pl.col("every") > 0).fill_null(False)
    times = pl.col("times").fill_null(1).clip(1).cast(pl.Int64, strict=False)
    is_unclear = (recurs & pl.col("times").is_null()) | (~recurs & (times > 1))
    for job in jobs.filter(is_unclear)["id"]:
        raise InputError(f"{path}: job {job}: a recurring job needs both every and times")
    if jobs["times"].sum() > MAX_JOBS:
        raise InputError(f"{path}: times: that is over the limit of {MAX_JOBS:,} jobs")
    last = dict(jobs.select("id", times).rows())
    copies = jobs.with_columns(time=pl.int_ranges(1, times + 1)).explode("time")
    shift = (pl.col("time") - 1) * pl.col("every").fill_null(0)
    copies = copies.with_columns(
        *(pl.col(c) + shift for c in MOMENTS if c in jobs.columns),
        *(
            pl.when(pl.col("time") > 1).then(pl.format("{}@{}", c, "time")).otherwise(c).alias(c)
            for c in ("id", "bag")
            if c in jobs.columns
        ),
    )
    if "after" in jobs.columns:
        cells = [
            cell and "\n".join(_nth(parent, min(time, last[parent])) for parent in cell.split("\n"))
            for cell, time in copies.select("after", "time").rows()
        ]
        copies = copies.with_columns(after=pl.Series(cells, dtype=pl.String))
    return copies.drop("every", "times", "time")


def _nth(job: str, time: int) -> str:
    return f"{job}@{time}" if time > 1 else job
