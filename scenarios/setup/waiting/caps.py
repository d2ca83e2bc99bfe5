"""Finds how long a cap on running jobs kept each job waiting. The cap may be stated or inferred.

A cap shows in a log as a *plateau*. The running jobs or CPUs of a user or an account never pass
some level, and its next job starts late, just as one of its own ends.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from .schedule import Schedule, Timeline
from .steps import Flags, Floats, Indices, after_last_above, total

CAPS = pl.Schema(
    {"by": pl.String, "name": pl.String, "measure": pl.String, "most": pl.Float64}
    | dict.fromkeys(["since", "until"], pl.Float64)
)
# Sites change their caps, so a plateau is sought in each period of this many seconds.
PERIOD = 28 * 86_400
# A plateau must explain this many late starts, and this share of its owner's late starts.
LEAST_STARTS, LEAST_SHARE = 3, 1 / 3
MOST_EXCEEDED = 0.05  # A stated cap is believed if at most this share of starts exceed it.
_OWNERS = (("user",), ("account",), ("user", "partition"), ("user", "queue"), ("user", "qos"))


class _Owned:
    """The schedules of several owners of jobs, laid end to end as one step function."""

    def __init__(self, schedule: Timeline, rows: Indices, owners: Indices) -> None:
        self._schedule, self._rows, self._offsets = schedule, rows, owners * schedule.steps
        own = np.concatenate([schedule.start[rows], schedule.end[rows]])
        self._keys, steps = np.unique(own + np.tile(self._offsets, 2), return_inverse=True)
        self.start, self.end = np.split(steps, 2)
        self._submit = self.step_from(schedule.submit) - 1

    def step_from(self, steps: Indices) -> Indices:
        """Given a step of the schedule for each job, return its owner's first step from then on."""
        return self._keys.searchsorted(self._offsets + steps[self._rows])

    def use(self, amounts: Floats) -> Floats:
        return total(self.start, self.end, amounts, len(self._keys))

    def capped_until(self, use: Floats, bounds: Floats) -> Indices:
        """Return the schedule's step at which each job last came within its bound."""
        first = self._submit.clip(0)
        edge = after_last_above(use, first, self.start, bounds)
        return np.where(edge > first, self._keys[edge] - self._offsets, 0)


def under_stated_caps(timeline: Timeline, caps: pl.DataFrame) -> Floats:
    """Return the time until which stated caps kept each job waiting, or else its submit time.

    `caps` has the columns of `Stated.caps`. A cap that the log often exceeds is left out. The user
    must be trying that cap out in the scenario, since it was not in force on the real machine.
    """
    rows, owners, amounts, most = (caps[c].to_numpy() for c in ("row", "cap", "amount", "most"))
    owned, until = _Owned(timeline, rows, owners), timeline.submit.copy()
    use = owned.use(amounts)
    exceeded = np.bincount(owners, use[owned.start] > most)
    is_real = exceeded <= MOST_EXCEEDED * np.bincount(owners)
    own = owned.capped_until(use, np.where(amounts > 0, (most - amounts).clip(0), np.inf))
    np.maximum.at(until, rows, own * is_real[owners])
    return timeline.times[until]


def infer_caps(schedule: Schedule, is_late: Flags) -> tuple[Indices, pl.DataFrame]:
    """Return the step until which each job was at an inferred cap, or else 0, and those caps."""
    until, found = np.zeros_like(schedule.start), [pl.DataFrame(schema=CAPS)]
    jobs = schedule.jobs
    for by in _OWNERS:
        if set(by) <= set(jobs.columns) and (len(by) == 1 or jobs[by[1]].n_unique() > 1):
            is_open = is_late & schedule.follows_an_end & (until < schedule.just_before)
            for rows, own, caps in _plateaus(schedule, by, is_late, is_open):
                until[rows] = np.maximum(until[rows], own)
                found.append(caps)
    return until, pl.concat(found)


def _plateaus(
    schedule: Schedule, by: tuple[str, ...], is_late: Flags, is_open: Flags
) -> Iterator[tuple[Indices, Indices, pl.DataFrame]]:
    """Look for caps on each measure in turn: running jobs, GPUs and CPUs.

    For each measure, yield the rows of the jobs that were examined, the step until which each was
    at a cap, and the caps that were found.

    `is_open` marks the late starts that a cap might explain, and that none has explained yet.
    """
    if is_open.sum() < LEAST_STARTS:
        return
    jobs = (
        schedule.jobs.select(*by, "cpus", "^gpus$")
        .with_columns(
            row=np.arange(len(is_late)),
            period=(schedule.started - schedule.times[0]) // PERIOD,
            started=schedule.started,
            is_late=is_late,
            is_open=is_open,
        )
        .filter(pl.col(by[0]).is_not_null(), pl.sum("is_open").over(by) >= LEAST_STARTS)
        .with_columns(owner=pl.first("row").over(by), jobs=1)
        .sort("owner", maintain_order=True)  # The searches are faster when they go in order.
    )
    if jobs.is_empty():
        return
    rows = jobs["row"].to_numpy()
    owned = _Owned(schedule, rows, jobs["owner"].to_numpy())
    before = owned.step_from(schedule.just_before)
    for measure in (name for name in ("jobs", "gpus", "cpus") if name in jobs.columns):
        amounts = jobs[measure].fill_null(0).cast(float).to_numpy()
        use = owned.use(amounts)
        levels = jobs.with_columns(level=use[owned.start])
        peaks = levels.select(pl.max("level").over("owner", "period"))
        most = peaks.to_series().to_numpy()
        bounds = np.where(amounts > 0, (most - amounts).clip(0) + 1e-6, np.inf)
        until = owned.capped_until(use, bounds)
        is_explained = (until > 0) & (until >= schedule.just_before[rows]) & (before <= owned.start)
        jobs = jobs.with_columns(most=most, shows=pl.col("is_open") & pl.lit(is_explained))
        shown, late = (pl.sum(name).over("owner", "most") for name in ("shows", "is_late"))
        is_cap = jobs.select((shown >= LEAST_STARTS) & (shown >= LEAST_SHARE * late)).to_series()
        caps = jobs.filter(is_cap).group_by("owner", "most", maintain_order=True)
        described = caps.agg(
            by=pl.lit(" and ".join(by)),
            name=pl.concat_str(by, separator=", ", ignore_nulls=True).first(),
            measure=pl.lit(measure),
            since=pl.min("started"),
            until=pl.max("started"),
        )
        yield rows, until * is_cap.to_numpy(), described.select(CAPS.names())
        jobs = jobs.with_columns(is_open=pl.col("is_open") & ~(pl.col("shows") & is_cap))
