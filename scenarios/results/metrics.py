"""Makes metrics.csv from the counters and series that a protocol declares.

Each of these metrics also gets one figure in the summary.
"""

import math
from typing import Any

import numpy as np
import polars as pl

from peergrid.peers import records as r
from peergrid.policies.model.timebase import NEVER
from peergrid.scenarios.setup.setup import Setup
from .history import History

COUNTER, SERIES = "counter", "series"


def metrics_table(setup: Setup, history: History, notices: list[str]) -> pl.DataFrame | None:
    """Return a row for each count or sample, or None if the protocol declares no metrics.

    Times are microseconds.
    """
    grid = setup.plan.grid
    if not grid.metrics:
        return None
    names = {r.metric_id(name): name for name in grid.metrics}
    fields = {"time": "time", "peer": "peer", "metric": "metric", "bits": "bits"}
    rows = pl.concat(
        history.select(record, **fields).with_columns(kind=pl.lit(kind))
        for record, kind in ((r.Counted, COUNTER), (r.Sampled, SERIES))
    )
    # A live grid's journals may have the metrics of a protocol that it ran earlier.
    is_declared = rows["metric"].is_in(list(names))
    if others := (~is_declared).sum():
        notices.append(f"{others:,} records of metrics that are no longer declared are left out")
    rows = rows.filter(is_declared).sort("time", "peer", maintain_order=True)
    return rows.select(
        "time",
        site=pl.Series(grid.names).gather(rows["peer"]),
        metric=pl.col("metric").replace_strict(names, return_dtype=pl.String).cast(pl.String),
        kind="kind",
        value=pl.Series(rows["bits"].to_numpy().view(np.float64)),
    )


def metrics_summary(setup: Setup, table: pl.DataFrame) -> dict[str, Any]:
    """Return each counter's total and the mean of each series' samples, leaving out any warm-up."""
    if "is_measured" in setup.jobs.columns:
        since, until = setup.measured_from or 0, setup.measured_until or NEVER
        table = table.filter(pl.col("time").is_between(since, until, closed="left"))
    units = dict(setup.plan.grid.metrics)
    numbers: dict[str, float | None] = dict.fromkeys(units, 0.0)
    for (name,), rows in table.group_by("metric"):
        parts = len(rows) if rows["kind"][0] == SERIES else 1
        # No figure makes sense if one peer counts a metric and another samples it.
        is_mixed = rows["kind"].n_unique() > 1
        numbers[name] = None if is_mixed else _total(rows["value"], parts)
    return {"metrics": numbers, "metric_units": units}


def _total(values: pl.Series, parts: int) -> float | None:
    """Return the sum divided by `parts`, or None if the result is not finite.

    JSON cannot hold such a number. The sum is exact, so it is the same in any order.
    """
    try:
        total = math.fsum(values) / parts
    except (OverflowError, ValueError):
        return None
    return total if math.isfinite(total) else None
