"""Chooses which jobs run, by `from`, `until` and `warm_up`, and which of them are measured.

The jobs of a warm-up run so that the measured jobs meet a busy machine, but they count in no
figure. *Stragglers* are the few jobs in a log that were submitted long before the rest. They do
count in the figures, but utilization is measured only from the time when the other jobs begin.

The tasks of a workflow all go by its arrival, so a workflow runs and is measured only as a whole.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from peergrid.policies.model.timebase import SECOND, from_seconds
from peergrid.policies.model.units import show_time
from peergrid.scenarios.columns import workflow_arrival
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.workloads.adjusting import resample
from peergrid.scenarios.readers.workloads.log import RECORDED_END
from peergrid.scenarios.spec.schema import Scenario, WorkloadTable
from peergrid.scenarios.spec.workload import Lublin
from .expanded import Diagnostics, ExpandedSite

NOT_MEASURED = "run but are not measured"


def warm_up_of(site: ExpandedSite, workload: WorkloadTable) -> float | None:
    """Return the site's own warm-up in seconds, or else the scenario's."""
    own = site.source.warm_up if site.source else None
    return workload.warm_up if own is None else own


def within_span(
    site: ExpandedSite,
    jobs: pl.DataFrame,
    workload: WorkloadTable,
    rng: np.random.Generator,
    diagnostics: Diagnostics,
) -> pl.DataFrame:
    """Return the site's jobs that run, resampled if they come from a log and `scale` is not 1.

    The span is the time between `from` and `until`. A warm-up widens the span at both ends, because
    jobs that are submitted after `until` compete with the last jobs of the span.
    """
    is_bounded = workload.from_ is not None or workload.until is not None
    if not (is_bounded or site.log):
        return jobs
    warm_up = warm_up_of(site, workload)
    first = (workload.from_ or 0) - (warm_up or 0)
    end = (workload.until or math.inf) + (warm_up or 0)
    arrival = workflow_arrival(jobs)
    is_within = arrival.is_between(first, end, closed="left")
    if warm_up and site.log and site.begins:
        # Stragglers were submitted before any warm-up begins. A straggler is kept if the log shows
        # it still running when the warm-up begins, because it takes up part of the machine.
        lasting = jobs.filter(arrival < min(site.begins, end), first < RECORDED_END)
        for name in {"id", "workflow"} & set(jobs.columns):
            is_within |= pl.col(name).is_in(lasting[name].drop_nulls().implode()).fill_null(False)
    within = jobs.filter(is_within) if is_bounded else jobs
    if not site.log:
        return within
    diagnostics.skipped += Counter(outside_span=len(jobs) - len(within))
    if workload.scale == 1:
        if is_bounded and len(within) and "wait" in jobs.columns:
            last = within.select(RECORDED_END.max()).item()
            site.cut_jobs = jobs.filter(~is_within, pl.col("submit") < last, first < RECORDED_END)
        return within
    # The recorded waits belong to another load, so they cannot be compared with this run's.
    jobs, within = jobs.drop("wait", strict=False), within.drop("wait", strict=False)
    if warm_up is None:
        return resample(within, workload.scale, rng, site.begins)
    # The whole log is scaled, so that a span has the same jobs with any warm-up.
    return resample(jobs, workload.scale, rng, site.begins).filter(is_within)


def mark_measured(
    sites: Sequence[ExpandedSite], scenario: Scenario, diagnostics: Diagnostics
) -> None:
    """If there is a warm-up, set each site's `measured_from` and its jobs' `is_measured`."""
    workload, until = scenario.workload, scenario.workload.until or math.inf
    busy = [(site, site.jobs) for site in sites if site.jobs is not None and len(site.jobs)]
    if not any(warm_up_of(site, workload) for site, _ in busy):
        return
    start = work_begins(sites)
    total = measured = 0
    for site, jobs in busy:
        margin = warm_up_of(site, workload) or 0
        since = start + margin if workload.from_ is None else workload.from_
        arrival = workflow_arrival(jobs)
        is_measured = arrival < until
        if margin:
            site.measured_from, is_measured = since, is_measured & (arrival >= since)
        site.jobs = jobs.with_columns(is_measured=is_measured)
        total, measured = total + len(jobs), measured + int(site.jobs["is_measured"].sum())
    if not measured:
        raise InputError(
            f"{scenario.source}: workload.warm_up: no job is left to measure: "
            "shorten it, or widen from and until"
        )
    if total > measured:
        when = "warm-up" if workload.until is None else "warm-up, and of as long after until,"
        diagnostics.notices.append(f"{total - measured:,} jobs of the {when} {NOT_MEASURED}")


def work_begins(sites: Sequence[ExpandedSite]) -> float:
    """Return when the first job that is not a straggler is submitted, in seconds."""
    return min(_start(s, s.jobs) for s in sites if s.jobs is not None and len(s.jobs))


def _start(site: ExpandedSite, jobs: pl.DataFrame) -> float:
    first = 0 if isinstance(site.source, Lublin) else jobs["submit"].to_numpy().min()
    return float(max(first, site.begins or 0))


def measured_span(
    sites: Sequence[ExpandedSite], jobs: pl.DataFrame, workload: WorkloadTable, notices: list[str]
) -> tuple[int | None, int | None]:
    """Return the times between which utilization is measured, in microseconds.

    None stands for the beginning or the end of the run.
    """
    since = _after_stragglers(sites, jobs)
    warmed = [from_seconds(site.measured_from) for site in sites if site.measured_from is not None]
    if since is not None and since > max(warmed, default=0):
        notices.append(
            f"utilization is measured from {show_time(since / SECOND)} on: "
            "before that, the logs have only stragglers"
        )
    if not warmed:
        return since, None
    first: int = jobs["submit"].to_numpy().min().item()
    return max(since or first, *warmed), from_seconds(workload.until) if workload.until else None


def _after_stragglers(sites: Sequence[ExpandedSite], jobs: pl.DataFrame) -> int | None:
    """Return the time at which the earliest site's jobs begin, not counting stragglers.

    Return None if no straggler is submitted before that time, or if no job is submitted from that
    time on.
    """
    if all(site.begins is None for site in sites):
        return None
    firsts = dict(jobs.group_by("home").agg(pl.min("submit")).rows())
    since: int = min(max(at, from_seconds(sites[home].begins or 0)) for home, at in firsts.items())
    is_idle = since == min(firsts.values()) or since > jobs["submit"].to_numpy().max()
    return None if is_idle else since
