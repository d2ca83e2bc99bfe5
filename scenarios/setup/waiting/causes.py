"""Splits each recorded wait of one site by its causes.

A job that was at a cap or on hold at some moment would not have started before then on any
machine. So its wait up to the last such moment counts as `limit` or `held`. Each later moment
counts as the first of these that applies:

- `outage`, if an outage kept the job from starting.
- `full`, if the job did not fit in what was idle.
- `behind`, in any other case.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import polars as pl

from peergrid.policies.model.machine import Machine
from peergrid.scenarios.columns import column_or
from .caps import CAPS, infer_caps, under_stated_caps
from .outages import infer_outages, planned_drains
from .pools import Pool, pools_of
from .schedule import PATIENCE, Schedule, Timeline
from .stated import Stated
from .steps import Flags, Floats, Indices, time_above

CAUSES = ("full", "behind", "limit", "outage", "held")
JOBS = pl.Schema(dict.fromkeys([*CAUSES, "stated_until", "limit_until", "held_until"], pl.Float64))
OUTAGES = pl.Schema(
    dict.fromkeys(["start", "end", "share", "cpus"], pl.Float64)
    | {"node_types": pl.List(pl.String)}
)
# A job whose wait is unknown is taken to wait at most this quantile of the waits of jobs of
# about its size.
_LONG_WAIT = 0.95
# These patterns match Slurm's reasons. Its `Priority` and `Resources` match neither.
_LIMITS = r"^(Assoc|QOS|Max|AccountingPolicy|Licenses|JobArrayTaskLimit|Partition\w+Limit)"
_OUTAGES = r"^(ReqNodeNotAvail|NodeDown|PartitionDown|PartitionInactive|Nodes required)"


@dataclass(frozen=True)
class Waiting:
    """Why one site's jobs waited. Times are seconds, on the clock of the jobs' `submit`.

    `jobs` has a row for each job that was given, which is null if its wait is unknown. The columns
    in CAUSES add up to the wait. The job was at a limit until `limit_until`, and at a limit or on
    hold until `held_until`. Each of those is the job's submit time if there was no such delay.
    `stated_until` is like `limit_until`, but counts only the caps that the scenario states.

    `outages` has the inferred outages, with their drains, but none that were stated. From `start`
    to `end`, a `share` of the nodes of `node_types` was down, which is `cpus` CPUs. No types are
    named if the site's nodes are all alike. Rows for the same nodes do not overlap, and the
    recorded jobs fit in what is left.

    `caps` has the inferred caps. `by` is the kind of owner, such as "user", and `name` says which
    one. `measure` is "jobs", "cpus" or "gpus". Between `since` and `until`, that owner never had
    more than `most` of these running at once.
    """

    jobs: pl.DataFrame
    outages: pl.DataFrame
    caps: pl.DataFrame


def explain_waits(jobs: pl.DataFrame, machine: Machine, stated: Stated | None = None) -> Waiting:
    """Explain the waits of one site's jobs, which ran on that machine.

    The jobs are rows of `Setup.jobs`, but with `submit`, `runtime` and `estimate` in seconds, as
    `wait` is. Only `submit`, `wait`, `runtime` and `cpus` are required.
    """
    stated, jobs = stated or Stated(), _with_guesses(jobs)
    is_guessed = jobs["is_guessed"].to_numpy()
    columns = np.full((len(JOBS), len(jobs)), np.nan)
    outages, caps = [pl.DataFrame(schema=OUTAGES)], [pl.DataFrame(schema=CAPS)]
    limited = jobs["submit"].cast(float).to_numpy()
    if len(own_caps := stated.caps.filter(~is_guessed[stated.caps["row"].to_numpy()])):
        limited = under_stated_caps(Timeline(jobs), own_caps)
    for pool in () if is_guessed.all() else pools_of(jobs, machine):
        own = jobs if len(pool.rows) == len(jobs) else jobs[pool.rows]
        schedule = Schedule(own, pool.supplies, stated)
        ready = np.minimum(schedule.step_at(limited[pool.rows]), schedule.start)
        columns[:, pool.rows], up, own_caps = _explain(schedule, ready)
        outages.append(_outage_rows(schedule, pool, up))
        caps.append(own_caps)
    columns[:, is_guessed] = np.nan
    table = pl.DataFrame(dict(zip(JOBS, columns, strict=True)), nan_to_null=True)
    return Waiting(table, pl.concat(outages).sort("start", maintain_order=True), pl.concat(caps))


def _with_guesses(jobs: pl.DataFrame) -> pl.DataFrame:
    """Let each job whose wait is unknown hold its nodes for all the time when it may have run.

    Without such jobs the machine would seem idle, and the jobs behind them would seem held.
    """
    wait = pl.when(pl.col("wait") >= 0).then(pl.col("wait").cast(float))
    if jobs.select(wait.null_count()).item() == 0:
        return jobs.with_columns(is_guessed=False)
    long = wait.quantile(_LONG_WAIT)
    of_like_jobs = long.over(pl.col("cpus").log(2).ceil())
    return jobs.with_columns(
        pl.col("runtime") + wait.is_null() * pl.coalesce(of_like_jobs, long, 0),
        wait=wait.fill_null(0),
        is_guessed=wait.is_null(),
    )


def _explain(schedule: Schedule, limited: Indices) -> tuple[list[Floats], Floats, pl.DataFrame]:
    """Return the columns of JOBS, the share of the pool that was up at each step, and the caps.

    `limited` has the step until which each job was at a stated cap.
    """
    times, start, stated = schedule.times, schedule.start, limited

    def has_waited(since: Indices) -> Flags:
        return np.greater_equal(schedule.started - times[since], PATIENCE)

    has_blocker = schedule.has_blocker(limited)
    is_late = schedule.late_starts(has_blocker) & has_waited(limited)
    capped, caps = infer_caps(schedule, is_late)
    limited = np.maximum(limited, capped)
    is_late &= has_waited(limited)
    up = infer_outages(schedule, is_late, limited, has_blocker)
    is_down = (up < 1) | planned_drains(schedule)
    is_late &= schedule.time_within(is_down, (schedule.just_before - 1).clip(0)) == 0
    held = np.where(is_late, start, limited)
    # While no job is a blocker, every job that waits is held. A held job blocks no other.
    held = np.maximum(held, schedule.last_idle(~schedule.has_blocker(held) & ~is_down))

    def time_without_room(uses: list[Floats], lengths: Floats) -> Floats:
        pairs, last = zip(uses, schedule.bounds, strict=True), schedule.fits_since
        return reduce(np.maximum, (time_above(use, lengths, held, last, at) for use, at in pairs))

    while_up = schedule.lengths * ~is_down
    full = time_without_room(schedule.busy, while_up)
    outage = schedule.time_within(is_down, held)
    if schedule.uses is not schedule.busy:
        outage += (time_without_room(schedule.uses, while_up) - full).clip(0)
    behind = (schedule.started - times[held] - full - outage).clip(0)
    # The log's own reason for a delay tells what kind of hold it was.
    reason = column_or("wait_reason", None).cast(pl.String).str.contains
    reasons = schedule.jobs.select(limit=reason(_LIMITS), outage=reason(_OUTAGES)).fill_null(False)
    limited = np.where(reasons["limit"], held, limited)
    limit, hold = times[limited] - times[schedule.submit], times[held] - times[limited]
    for_nodes = hold * reasons["outage"].to_numpy()
    parts = [full, behind, limit, outage + for_nodes, hold - for_nodes]
    return [*parts, times[stated], times[limited], times[held]], up, caps


def _outage_rows(schedule: Schedule, pool: Pool, up: Floats) -> pl.DataFrame:
    first = np.flatnonzero(np.diff(up, prepend=1))
    first, last = first[:-1], first[1:]
    rows = {"start": schedule.times[first], "end": schedule.times[last], "share": 1 - up[first]}
    return (
        pl.DataFrame(rows)
        .filter(pl.col("share") > 0)
        .with_columns(
            cpus=(pl.col("share") * schedule.supplies[0].capacity).round(),
            node_types=pl.lit(list(pool.node_types), pl.List(pl.String)),
        )
    )
