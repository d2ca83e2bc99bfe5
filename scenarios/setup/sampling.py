"""Cuts a long run down to some of its periods, so that running it under another model costs less.

A period would begin on an empty machine. So the earlier jobs that the log shows waiting or running
at that time run too, although their own waits are not used.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from peergrid.policies.model.timebase import NEVER, SECOND
from peergrid.scenarios.columns import column_or
from .setup import Setup, replanned

# A sample has half of the jobs, in this many periods, but no fewer jobs than LEAST_JOBS.
PERIODS, LEAST_JOBS = 8, 15_000

Periods = list[tuple[int, int]]


@dataclass(frozen=True)
class Sample:
    """A set-up with only the sampled jobs.

    For each job of the whole run, `rows` has its row in that set-up, or null if its wait is unused.
    """

    setup: Setup
    rows: pl.Series


def periods_of(setup: Setup) -> Periods | None:
    """Return evenly spread periods of submission, or None if the run is short enough as it is."""
    submits = setup.jobs["submit"].sort().to_numpy()
    if len(submits) <= LEAST_JOBS:
        return None
    step, length = len(submits) / PERIODS, max(len(submits) / 2, LEAST_JOBS) / PERIODS
    firsts = np.arange(PERIODS) * step + (step - length) / 2
    return [(int(submits[int(at)]), int(submits[int(at + length) - 1])) for at in firsts]


def sample_of(setup: Setup, periods: Periods | None) -> Sample:
    jobs, submit = setup.jobs, pl.col("submit")
    # A job may depend on one of another period, and then both must run.
    if periods is None or "after" in jobs.columns:
        periods = [(-NEVER, NEVER)]
    end = submit + column_or("wait", 0).fill_null(0) * SECOND + pl.col("runtime")
    marked = jobs.select(
        runs=pl.any_horizontal((submit <= last) & (end > first) for first, last in periods),
        counts=pl.any_horizontal(submit.is_between(*period) for period in periods),
    )
    rows = marked.select(pl.when("counts").then(pl.col("runs").cum_sum() - 1)).to_series()
    if marked["runs"].all() or not marked["runs"].any():
        return Sample(setup, rows)
    kept = jobs.filter(marked["runs"]).drop("id").with_row_index("id")
    return Sample(replanned(setup, setup.grid, kept), rows)
