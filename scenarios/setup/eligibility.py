"""Works out when jobs become eligible to run, given the times at which their parents end.

A job may be held until its `not_before` time, and until its *parents*, the jobs that it depends on,
have ended. A wait counts from then. `results/holds.py` applies this to the ends of a run.
"""

import polars as pl

from peergrid.policies.model.timebase import NEVER, SECOND
from peergrid.scenarios.columns import column_or

_SUBMIT = pl.col("submit")


def has_holds(jobs: pl.DataFrame) -> bool:
    """Return whether any job has a hold that ends during the run."""
    return "after" in jobs.columns or "not_before" in jobs.columns


def hold_ends(jobs: pl.DataFrame, ends: pl.Series) -> pl.Series:
    """Return when each job becomes eligible, given the time at which each job ends.

    The result is null for a job with a parent that never ends.
    """
    latest = _after_parents(jobs, ends)
    eligible = pl.max_horizontal(_SUBMIT, _microseconds("not_before"), latest)
    return jobs.select(eligible=pl.when(latest.is_not_null()).then(eligible)).to_series()


def as_logged(jobs: pl.DataFrame) -> pl.DataFrame:
    """Return the jobs as if each had been submitted when it became eligible in the log.

    This uses the starts and ends that the log recorded. Each hold is also
    subtracted from the recorded `wait`, so that the wait can be compared with a simulated one.
    """
    if not (has_holds(jobs) and "wait" in jobs.columns):
        return jobs
    start = _SUBMIT + (pl.col("wait") * SECOND).round().cast(pl.Int64)
    # A parent whose start is not in the log does not delay its children.
    times = jobs.select(start=start, end=(start + pl.col("runtime")).fill_null(-NEVER))
    eligible = hold_ends(jobs, times["end"])
    eligible = times.select(pl.lit(eligible).clip(upper_bound=pl.col("start"))).to_series()
    wait = (pl.col("wait") - (pl.lit(eligible) - _SUBMIT) / SECOND).clip(0)
    return submitted_at(jobs.with_columns(wait=wait), eligible)


def submitted_at(jobs: pl.DataFrame, eligible: pl.Series) -> pl.DataFrame:
    later = (pl.lit(eligible) - _SUBMIT).clip(0).fill_null(0)
    return jobs.with_columns(submit=_SUBMIT + later, held=column_or("held", 0) + later)


def _after_parents(jobs: pl.DataFrame, ends: pl.Series) -> pl.Expr:
    """Return the latest end among each job's parents, plus its think time.

    It is 0 for a job with no parents, and null if a parent has no end.
    """
    if "after" not in jobs.columns:
        return pl.lit(0, pl.Int64)
    children = jobs.select(
        "id", "home", name=pl.col("after").str.split("\n"), think=_microseconds("think")
    )
    parents = jobs.select("home", "name", end=ends)
    latest = (
        children.drop_nulls()
        .explode("name")
        .join(parents, ["home", "name"])
        .group_by("id")
        .agg(pl.max("end") + pl.first("think"), is_open=pl.col("end").has_nulls())
    )
    by_job = jobs.select("id").join(latest, "id", "left", maintain_order="left")
    end = pl.when(~pl.col("is_open").fill_null(False)).then(pl.col("end").fill_null(0))
    return pl.lit(by_job.select(end).to_series())


def _microseconds(column: str) -> pl.Expr:
    return (column_or(column, 0) * SECOND).round().cast(pl.Int64)
