"""Works out when jobs became eligible to run. A wait counts from then, so it never includes a hold.

A log's `eligible` time is known beforehand, so set-up simply submits such a job later. This module
handles the holds that end during a run. A job may be held until its `not_before` time, and until
its *parents*, the jobs that it depends on, have ended.
"""

import polars as pl

from peergrid.peers.records import RESULTS, State
from peergrid.scenarios.columns import column_or
from peergrid.scenarios.setup.eligibility import as_logged, hold_ends, submitted_at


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
    return submitted_at(jobs, eligible).with_columns(*recorded, was_eligible=eligible.is_not_null())
