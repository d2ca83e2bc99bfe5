"""Jobs that ran for longer than they asked to: whether they are stopped, as most schedulers do."""

from collections import Counter
from dataclasses import replace

import polars as pl

from peergrid.scenarios.readers.workloads.log import Log
from peergrid.scenarios.units import show_share

WORTH_A_NOTICE = 0.01  # of a log's work


def with_overruns(log: Log, overruns: str | None) -> Log:
    """A job that may go on gets its run time as its limit, and the difference as `overrun`."""
    jobs, excess = log.jobs, (pl.col("runtime") - pl.col("estimate")).clip(0)
    if not (jobs["runtime"] > jobs["estimate"]).any():
        return log
    may_run = pl.lit(overruns == "run")
    if overruns is None and "may_overrun" in jobs.columns:
        may_run = pl.col("may_overrun").fill_null(False)
    overrun = jobs.select(overrun=pl.when(may_run & (excess > 0)).then(excess)).to_series()
    if overrun.count():
        jobs = jobs.with_columns(
            overrun, estimate=pl.when(overrun > 0).then("runtime").otherwise("estimate")
        )
    lost = jobs.select(excess.dot("cpus") / pl.col("runtime").dot("cpus")).item()
    notices = list(log.notices)
    if lost > WORTH_A_NOTICE:
        notices.append(
            f"{log.path.name}: stopping jobs at their estimates drops {show_share(lost)} of its "
            "work. To let them run on: --set workload.overruns=run"
        )
    repaired = log.repaired + Counter(past_its_limit=overrun.count())
    return replace(log, jobs=jobs, notices=notices, repaired=repaired)
