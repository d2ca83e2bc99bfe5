"""Splits the jobs that are over a time limit at their homes, where `long_jobs = "split"`.

Such a job becomes a chain of *parts*, each of which is a job that waits for the one before it. The
last part keeps the job's name, so that the job's dependents wait for all of it. Each earlier part
has the id of the last in its column `part_of`. Times are microseconds.
"""

from collections.abc import Sequence

import polars as pl
from msgspec import structs

from peergrid.peers.grid import Grid
from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.timebase import SECOND, from_seconds
from peergrid.policies.model.units import show_duration
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.spec.schema import Scenario
from .expanded import ExpandedSite, scheduler_keys
from .jobs import submissions
from .terms import with_terms

MAX_PARTS = 10_000_000
_OF_THE_FIRST = ("held", "counted_hold", "think", "not_before")
_OF_THE_LAST = ("fails",)


def time_limits(machine: Machine) -> list[int]:
    """Return every limit that a site puts on the time of some jobs, the longest first."""
    limits = [one.max_time for one in machine.cluster.partitions] if machine.cluster else []
    if admission := machine.admission:
        limits += [queue.max_time for queue in admission.queues]
        limits += [length for _, length in admission.gaps or ()]
        if accounting := admission.accounting:
            caps = [*(q.caps for q in accounting.qos), *(a.caps for a in accounting.associations)]
            limits += [cap.most for own in caps for cap in own if cap.measure == "time"]
    return sorted(set(filter(None, limits)), reverse=True)


def limit_exceeded(job: Job, machine: Machine, limits: Sequence[int]) -> int | None:
    """If the job would fit but for a time limit, return the longest time that it may ask for."""
    if machine.can_run(job):
        return None
    if job.terms and job.terms.overrun:
        job = job.with_terms(overrun=0)
    for limit in limits:
        estimate = max(1, int(limit * machine.speed / job.speed))
        if estimate < job.estimate and machine.can_run(structs.replace(job, estimate=estimate)):
            return limit
    return None


def with_long_jobs_split(
    jobs: pl.DataFrame,
    grid: Grid,
    sites: Sequence[ExpandedSite],
    scenario: Scenario,
    notices: list[str],
) -> pl.DataFrame:
    """Return the table of all jobs, with the parts of each split job in the place of that job."""
    over: list[tuple[int, int, int]] = []
    for home, site in enumerate(sites):
        if "split" in (site.table.scheduler.long_jobs, scenario.scheduler.long_jobs):
            keys = scheduler_keys(site, scenario)
            if keys["long_jobs"] == "split":
                cost = from_seconds(keys["restart_cost"] or 0)
                over += [(*pair, cost) for pair in _over_limits(jobs, grid, home, notices)]
    if not over:
        return jobs
    schema = {"id": pl.UInt32, "limit": pl.Int64, "restart": pl.Int64}
    limits = pl.DataFrame(over, schema, orient="row")
    jobs = jobs.join(limits, "id", "left", maintain_order="left")
    limit, restart = pl.col("limit"), pl.col("restart")
    work = pl.min_horizontal("runtime", "estimate")  # A job is stopped at its estimate.
    if len(stuck := jobs.filter(work > limit, restart >= limit)):
        raise InputError(
            f"{scenario.source}: restart_cost must be shorter than the time limit of "
            f"{show_duration(stuck['limit'][0] / SECOND)}, or a split job would never end"
        )
    later = pl.when(work > limit).then(-((limit - work) // (limit - restart))).otherwise(0)
    jobs = jobs.with_columns(parts=1 + later)
    if (parts := int(jobs.filter(pl.col("parts") > 1)["parts"].sum())) > MAX_PARTS:
        raise InputError(
            f"{scenario.source}: long_jobs: {parts:,} parts; the limit is {MAX_PARTS:,}. "
            "Lengthen the time limit"
        )
    split = int((jobs["parts"] > 1).sum())
    if split:
        notices.append(f"{split:,} jobs ran past a time limit, and are split into {parts:,} parts")
    if asked := len(over) - split:
        notices.append(f"{asked:,} jobs only asked for too long, and now ask for the time limit")
    return _as_parts(jobs)


def _over_limits(
    jobs: pl.DataFrame, grid: Grid, home: int, notices: list[str]
) -> list[tuple[int, int]]:
    """Return the id of each of a home's jobs that is over a time limit, with that limit."""
    machine = grid.sites[home].machine
    if not (limits := time_limits(machine)):
        notices.append(f"{grid.names[home]} has no time limit, so long_jobs has no effect there")
        return []
    long = jobs.filter(pl.col("estimate") > limits[-1], home=home).drop("after", strict=False)
    if long.is_empty():
        return []
    packed = submissions(*with_terms(long, grid, 0, []))[home]
    found = (
        (job.id, limit_exceeded(job, machine, limits)) for job in packed.jobs(home, machine.speed)
    )
    return [(job, limit) for job, limit in found if limit]


def _as_parts(jobs: pl.DataFrame) -> pl.DataFrame:
    """Make a row for each part, from the jobs' columns `parts`, `limit` and `restart`."""
    limit, number, parts = pl.col("limit"), pl.col("number"), pl.col("parts")
    jobs = jobs.with_columns(pl.col("^overrun$") * pl.when(limit.is_null()).then(1))
    helpers = ("limit", "restart", "parts", "number", "stem")
    if jobs["parts"].max() == 1:
        shortened = jobs.with_columns(estimate=pl.min_horizontal("estimate", limit))
        return shortened.drop(helpers, strict=False)
    if "wait" in jobs.columns:  # A log's schedule says nothing about parts.
        jobs = jobs.with_columns(pl.when(parts.max().over("home") == 1).then("wait"))
        jobs = jobs if jobs["wait"].count() else jobs.drop("wait")
    # `after` goes by names, so jobs that share a name must not share the names of their parts.
    repeat = pl.int_range(pl.len()).over("home", "name")
    stem = pl.when(repeat > 0).then(pl.format("{}#{}", "name", repeat)).otherwise("name")
    rows = jobs.with_columns(stem=stem, number=pl.int_ranges(1, parts + 1)).explode("number")
    is_first, is_last = number == 1, number == parts
    # This is the work that all the earlier parts have done, minus this part's time to restart.
    done = (number - 1) * (limit - pl.col("restart")).fill_null(0)
    previous = pl.format("{}#part{}", "stem", number - 1)
    parents = pl.col("after") if "after" in rows.columns else pl.lit(None, pl.String)
    row = pl.int_range(pl.len())
    return (
        rows.with_columns(
            *(pl.when(is_first).then(c).alias(c) for c in _OF_THE_FIRST if c in rows.columns),
            *(pl.when(is_last).then(c).alias(c) for c in _OF_THE_LAST if c in rows.columns),
            id=row.cast(pl.UInt32),
            name=pl.when(is_last).then("name").otherwise(pl.format("{}#part{}", "stem", number)),
            runtime=pl.when(is_last).then(pl.col("runtime") - done).otherwise(limit),
            estimate=pl.min_horizontal(pl.col("estimate") - done, limit),
            after=pl.when(is_first).then(parents).otherwise(previous),
            part_of=pl.when(~is_last).then(row + parts - number).cast(pl.UInt32),
        )
        .with_columns(pl.col("^(held|counted_hold)$").fill_null(0))
        .drop(helpers)
    )
