"""Splits each recorded wait of one site by its causes.

A job that was at a cap or on hold at some moment would not have started before then on any
machine. So its wait up to the last such moment counts as `limit` or `held`. Each later moment
counts as `full` if the job did not fit, as `outage` if there was one, and otherwise as `behind`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

import numpy as np
import polars as pl

from peergrid.policies.model.machine import Machine
from peergrid.scenarios.readers.workloads.recorded_use import RecordedUse
from .caps import CAPS, StatedCap, infer_caps, under_stated_cap
from .outages import infer_outages
from .pools import Pool, Supply, pools_of
from .schedule import PATIENCE, Schedule
from .steps import Flags, Floats, Indices, time_above

CAUSES = ("full", "behind", "limit", "outage", "held")
JOBS = pl.Schema(dict.fromkeys([*CAUSES, "limit_until", "held_until"], pl.Float64))
OUTAGES = pl.Schema(
    dict.fromkeys(["start", "end", "share", "cpus"], pl.Float64)
    | {"node_types": pl.List(pl.String)}
)


@dataclass(frozen=True)
class Stated:
    """What the scenario says of a site, besides its hardware. Times are seconds."""

    caps: Sequence[StatedCap] = ()
    # The log lacks some of the jobs that used the machine outside this span.
    seen: tuple[float, float] = (-inf, inf)


@dataclass(frozen=True)
class Waiting:
    """Why one site's jobs waited. Times are seconds, on the clock of the jobs' `submit`.

    `jobs` has a row for each job that was given, which is null if its wait is unknown. The columns
    in CAUSES add up to the wait. The job was at a limit until `limit_until`, and at a limit or on
    hold until `held_until`. Each of those is the job's submit time if there was no such delay.

    `outages` has the inferred outages, with their drains. From `start` to `end`, a `share` of the
    nodes of `node_types` was down, which is `cpus` CPUs. No types are named if the site's nodes are
    all alike. Rows for the same nodes do not overlap, and the recorded jobs fit in what is left.

    `caps` has the inferred caps. The `name` of a `by`, such as a user, ran at `most` so much of a
    `measure`, which is jobs, cpus or gpus, between `since` and `until`.
    """

    jobs: pl.DataFrame
    outages: pl.DataFrame
    caps: pl.DataFrame


def explain_waits(jobs: pl.DataFrame, machine: Machine, stated: Stated | None = None) -> Waiting:
    """Explain the waits of one site's jobs, which ran on that machine.

    The jobs are rows of `Setup.jobs`, but with `submit`, `runtime` and `estimate` in seconds, as
    `wait` is. Only `submit`, `wait`, `runtime` and `cpus` are required.
    """
    stated = stated or Stated()
    known = np.flatnonzero((jobs["wait"] >= 0).fill_null(False).to_numpy())
    timed = jobs if len(known) == len(jobs) else jobs[known]
    columns = np.full((len(JOBS), len(jobs)), np.nan)
    outages, caps = [pl.DataFrame(schema=OUTAGES)], [pl.DataFrame(schema=CAPS)]
    for pool in pools_of(timed, machine) if len(known) else ():
        rows, own = known[pool.rows], timed if len(pool.rows) == len(timed) else timed[pool.rows]
        schedule = Schedule(own, [_as_used(own, supply) for supply in pool.supplies], stated.seen)
        limited = schedule.submit
        for cap in stated.caps:
            own_cap = StatedCap(cap.owners[rows], cap.amounts[rows], cap.most[rows])
            limited = np.maximum(limited, under_stated_cap(schedule, own_cap))
        columns[:, rows], up, own_caps = _explain(schedule, limited)
        outages.append(_outage_rows(schedule, pool, up))
        caps.append(own_caps)
    table = pl.DataFrame(dict(zip(JOBS, columns, strict=True)), nan_to_null=True)
    return Waiting(table, pl.concat(outages).sort("start"), pl.concat(caps))


def _as_used(jobs: pl.DataFrame, supply: Supply) -> Supply:
    """Raise the capacity to what the log used, since a scenario may have made the site smaller."""
    start = (jobs["submit"] + jobs["wait"]).cast(float).to_numpy()
    use = RecordedUse(start, start + jobs["runtime"].to_numpy(), supply.amounts)
    if use.peak <= supply.capacity:
        return supply
    return replace(supply, capacity=max(supply.capacity, use.capacity()))


def _explain(schedule: Schedule, limited: Indices) -> tuple[list[Floats], Floats, pl.DataFrame]:
    """Return the columns of JOBS, the share of the pool that was up at each step, and the caps."""
    times, start = schedule.times, schedule.start

    def is_free(ready: Indices) -> Flags:
        return np.greater_equal(schedule.started - times[ready], PATIENCE)

    is_late = schedule.late_starts(schedule.has_blocker(limited)) & is_free(limited)
    capped, caps = infer_caps(schedule, is_late)
    limited = np.maximum(limited, capped)
    is_late &= is_free(limited)
    up = infer_outages(schedule, is_late)
    is_down = up < 1
    is_late &= schedule.time_within(is_down, (schedule.just_before - 1).clip(0)) == 0
    held = np.where(is_late, start, limited)
    # While no job is a blocker, every job that waits is held. A held job blocks no other.
    is_idle = ~schedule.has_blocker(held) & ~is_down & schedule.is_seen
    held = np.maximum(held, schedule.last_idle(is_idle))

    def time_full(lengths: Floats, first: Indices) -> Floats:
        pairs = zip(schedule.uses, schedule.bounds, strict=True)
        last = schedule.fits_since
        return np.max([time_above(use, lengths, first, last, most) for use, most in pairs], 0)

    outage = schedule.time_within(is_down, held)
    full = time_full(schedule.lengths * ~is_down, held)
    behind = (schedule.started - times[held] - full - outage).clip(0)
    limit, hold = times[limited] - times[schedule.submit], times[held] - times[limited]
    return [full, behind, limit, outage, hold, times[limited], times[held]], up, caps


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
