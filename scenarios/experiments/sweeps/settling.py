"""Whether a window's warm-up was enough: its jobs must wait as they do in one run of all windows.

A second, longer warm-up would cost more, and would miss a backlog that is older than both.
"""

from typing import Any

import polars as pl

from peergrid.scenarios.results.rivals import MANY_LOST, WHOLE_WAIT, WINDOW_WAIT
from .sweep import SweepRun
from .trial import Trial

TOLERANCE = 0.1
LEAST_SECONDS = 1  # a smaller difference is a matter of messages, and not of queues


def settledness(run: SweepRun) -> dict[str, Any]:
    """Columns of sweep.csv. They are null if either run failed."""
    if not (run.trial and run.whole and run.whole.trial):
        return {WINDOW_WAIT: None, WHOLE_WAIT: None, "is_settled": None}
    jobs = _in_whole(run, run.whole.trial)
    own, whole = run.trial.summary["mean_wait"], jobs.select(pl.mean("wait")).item()
    if own is None or whole is None:
        is_settled = own == whole
    else:
        is_settled = abs(own - whole) <= max(TOLERANCE * whole, LEAST_SECONDS)
    # A hub that died for good in an earlier window strands this one's jobs too.
    lost_more = abs(jobs["wait"].null_count() - run.trial.jobs["wait"].null_count())
    is_settled &= lost_more <= MANY_LOST * len(jobs)
    return {WINDOW_WAIT: own, WHOLE_WAIT: whole, "is_settled": is_settled}


def settled_trial(run: SweepRun) -> Trial | None:
    """The run's trial, but with the whole run's times for a window that is not settled."""
    if not (run.trial and run.whole and run.whole.trial) or settledness(run)["is_settled"]:
        return run.trial
    jobs, summary = _in_whole(run, run.whole.trial), run.trial.summary
    figures = jobs.select(
        ran_share=pl.col("wait").is_not_null().mean(),
        mean_wait=pl.mean("wait"),
        max_wait=pl.max("wait"),
        mean_response=pl.mean("response"),
    ).row(0, named=True)
    waits = dict(jobs.group_by("home").agg(pl.mean("wait")).rows())
    counts = dict(jobs["home"].value_counts().rows())
    sites = {
        name: site | {"jobs": counts.get(home, 0), "mean_wait": waits.get(home)}
        for home, (name, site) in enumerate(summary["sites"].items())
    }
    same_jobs = run.trial.workload if len(jobs) == len(run.trial.jobs) else run.whole.trial.workload
    return Trial(summary | figures | {"sites": sites}, same_jobs, jobs.drop("home"))


def _in_whole(run: SweepRun, whole: Trial) -> pl.DataFrame:
    span = run.scenario.workload
    is_within = pl.col("submit").is_between(span.from_, span.until, closed="left")
    return whole.jobs.with_columns(home=whole.homes).filter(is_within)
