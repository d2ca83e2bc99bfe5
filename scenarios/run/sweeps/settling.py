"""Whether a window's warm-up was enough: its jobs must wait as they do in one run of all windows.

A second, longer warm-up would cost more, and would miss a backlog that is older than both.
"""

from typing import Any

import polars as pl

from peergrid.scenarios.results.rivals import WHOLE_WAIT
from .sweep import SweepRun

TOLERANCE = 0.1
LEAST_SECONDS = 1  # a smaller difference is a matter of messages, and not of queues


def settledness(run: SweepRun) -> dict[str, Any]:
    """Columns of sweep.csv. They are null if either run failed."""
    if not (run.trial and run.whole and run.whole.trial):
        return {WHOLE_WAIT: None, "is_settled": None}
    span = run.scenario.workload
    is_within = pl.col("submit").is_between(span.from_, span.until, closed="left")
    whole = run.whole.trial.jobs.filter(is_within).select(pl.mean("wait")).item()
    own = run.trial.summary["mean_wait"]
    if own is None or whole is None:
        return {WHOLE_WAIT: whole, "is_settled": own == whole}
    is_settled = abs(own - whole) <= max(TOLERANCE * whole, LEAST_SECONDS)
    return {WHOLE_WAIT: whole, "is_settled": is_settled}
