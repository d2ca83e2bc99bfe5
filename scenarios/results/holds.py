"""Works out when jobs became eligible to run. A wait counts from then, so it never includes a hold.

A log's `eligible` time is known beforehand, so set-up simply submits such a job later. This module
handles the holds that end during a run. A job may be held until its `not_before` time, and until
its *parents*, the jobs that it depends on, have ended.
"""

import polars as pl

from peergrid.peers.records import RESULTS, State
from peergrid.policies.model.timebase import NEVER, SECOND
from peergrid.scenarios.columns import column_or

_SUBMIT, _ELIGIBLE = pl.col("submit"), pl.col("eligible")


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


def eligible_times(jobs: pl.DataFrame, outcomes: pl.DataFrame) -> pl.Series:
    """Return when each job became eligible in a run, or null if its hold never ended.

    `outcomes` has the `job`, `time` and `state` of each outcome of the run.
    """
    outcomes = outcomes.unique("job").select("time", "state", id=pl.col("job").cast(pl.UInt32))
    by_job = jobs.select("id").join(outcomes, "id", "left", maintain_order="left")
    time, state = by_job["time"], by_job["state"]
    after_any_end = hold_ends(jobs, time)
    after_success = hold_ends(jobs, time.set((state != State.COMPLETED).fill_null(True), None))
    # A think time is a pause between the end of a job's parents and its own submission. A job with
    # a think time becomes eligible even if its parents fail.
    follows_any_end = column_or("think", None).is_not_null()
    eligible = pl.when(follows_any_end).then(after_any_end).otherwise(after_success)
    ended_while_held = (pl.lit(time) < eligible) & ~pl.lit(state).is_in(list(RESULTS.values()))
    return jobs.select(
        eligible=pl.when(~ended_while_held.fill_null(False)).then(eligible)
    ).to_series()


def as_run(jobs: pl.DataFrame, eligible: pl.Series) -> pl.DataFrame:
    """Return a run's jobs as if each had been submitted when it became eligible.

    The jobs must have the column `start`. The length of each hold is added to `held`.
    """
    # A site whose clock is fast can start a job before its time.
    eligible = jobs.select(pl.lit(eligible).clip(upper_bound=pl.col("start"))).to_series()
    recorded = as_logged(jobs).select("^wait$")
    return _submitted_at(jobs, eligible).with_columns(
        *recorded, was_eligible=eligible.is_not_null()
    )


def as_logged(jobs: pl.DataFrame) -> pl.DataFrame:
    """Return the jobs as if each had been submitted when it became eligible in the log.

    Unlike `as_run`, this uses the starts and ends that the log recorded. Each hold is also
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
    return _submitted_at(jobs.with_columns(wait=wait), eligible)


def _submitted_at(jobs: pl.DataFrame, eligible: pl.Series) -> pl.DataFrame:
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
