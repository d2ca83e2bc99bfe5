"""How well a site's waits, simulated alone, match those in its log. docs/concepts/trust.md has the rules."""

from math import inf
from typing import Any

import polars as pl

from .sizes import size_class

GOOD, ROUGH, POOR, UNKNOWN = "good", "rough", "poor", "unknown"
CLOSE, FAR_OFF = 1.25, 2  # factors between a simulated figure and a recorded one
# A difference that is under both of these is no more than the delay of a real scheduling cycle.
SLACK_SECONDS, SLACK_OF_RUN_TIME = 60, 0.05
LARGE_GROUP = 0.1  # of a site's jobs
MOST_LEFT_OUT = 0.05  # of the jobs that ran in the log
WEEK = 7 * 86_400
_SIDES = ("recorded", "simulated")
_FIGURES = [
    pl.len().alias("jobs"),
    *(pl.mean(side).alias(f"{side}_wait") for side in _SIDES),
    *(pl.median(side).alias(f"{side}_median") for side in _SIDES),
    *(pl.quantile(side, 0.9, "linear").alias(f"{side}_p90") for side in _SIDES),
]


def fit_of(jobs: pl.DataFrame) -> dict[str, Any]:
    """Over `submit`, `cpus`, `runtime`, `recorded`, `simulated` and perhaps `partition`.

    Times are seconds, and `simulated` is null for a job that did not run.
    """
    logged = jobs.drop_nulls("recorded")
    if logged.is_empty():
        return unknown_fit(jobs["simulated"].mean())
    both = logged.drop_nulls("simulated")
    fit = both.select(_FIGURES).row(0, named=True)
    fit["left_out_share"] = 1 - len(both) / len(logged)
    groups = {"size": size_class(), "week": (pl.col("submit") // WEEK).cast(pl.Int64) + 1}
    if "partition" in both.columns and both["partition"].count():
        groups["partition"] = pl.col("partition").fill_null("none")
    for name, key in groups.items():
        fit[f"by_{name}"] = both.group_by(key.alias(name)).agg(_FIGURES).sort(name).to_dicts()
    slack = min(SLACK_SECONDS, SLACK_OF_RUN_TIME * logged["runtime"].to_numpy().mean())
    return {"verdict": _verdict(fit, slack), **fit}


def unknown_fit(simulated: object = None, recorded: object = None) -> dict[str, Any]:
    return {"verdict": UNKNOWN, "recorded_wait": recorded, "simulated_wait": simulated}


def factor(figures: dict[str, Any], which: str, slack: float = 0) -> float:
    """By which the greater of a recorded and a simulated figure exceeds the other."""
    low, high = sorted(figures[f"{side}_{which}"] for side in _SIDES)
    return 1 if high - low <= slack else high / low if low else inf


def _verdict(fit: dict[str, Any], slack: float) -> str:
    if fit["left_out_share"] > MOST_LEFT_OUT:
        return POOR
    worst = max(factor(fit, "wait", slack), factor(fit, "p90", slack))
    if worst > FAR_OFF:
        return POOR
    # Errors in different groups of jobs can cancel in the mean.
    groups = (*fit["by_size"], *fit.get("by_partition", ()), *fit["by_week"], fit)
    large = (group for group in groups if group["jobs"] >= LARGE_GROUP * fit["jobs"])
    others = [factor(fit, "median", slack), *(factor(group, "wait", slack) for group in large)]
    return GOOD if worst <= CLOSE and max(others) <= FAR_OFF else ROUGH
