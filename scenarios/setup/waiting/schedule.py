"""One pool's recorded schedule, and the starts in it that no usual scheduler explains.

A waiting job *fits* while enough of every supply is idle. A *blocker* is a waiting job that does
not fit, and for which a scheduler may therefore keep nodes idle. A start is *late* if the job had
fitted for a while, and no blocker accounts for that.
"""

from functools import cached_property

import numpy as np
import polars as pl

from peergrid.scenarios.columns import column_or
from .pools import Supply
from .steps import Flags, Floats, Indices, after_last_above, largest, running, spans, total

# A real scheduler may take this many seconds to start a job that could run.
PATIENCE = 600
_ROUNDING = 1.0  # Logs keep whole seconds.
_TOLERANCE = 1e-6  # Sums of fractions of a GPU are not exact.


class Schedule:
    """Times are seconds. `submit`, `start` and `end` give each job's steps, which index `times`."""

    def __init__(self, jobs: pl.DataFrame, supplies: list[Supply], seen: tuple[float, float]):
        """`seen` is the span of time in which the log has all the jobs that used the machine."""
        self.jobs, self.supplies = jobs, supplies
        submit, wait, runtime = (
            jobs[name].cast(float).to_numpy() for name in ("submit", "wait", "runtime")
        )
        moments = np.concatenate([submit, submit + wait, submit + wait + runtime]).round(3)
        self.times, steps = np.unique(moments, return_inverse=True)
        self.submit, self.start, self.end = np.split(steps, 3)
        self.steps, self.lengths = len(self.times), np.diff(self.times, append=self.times[-1])
        self.started = self.times[self.start]
        self.is_seen = (self.times >= seen[0]) & (self.times <= seen[1])
        self.uses = [total(self.start, self.end, s.amounts, self.steps) for s in supplies]
        # A job fits while the use of each supply is at most this.
        self.bounds = [
            np.where(s.amounts > 0, s.capacity - s.amounts + _TOLERANCE, np.inf) for s in supplies
        ]
        self.fits_since: Indices = np.maximum.reduce(
            [
                after_last_above(use, self.submit, self.start, bounds)
                for use, bounds in zip(self.uses, self.bounds, strict=True)
            ]
        )
        self.fitted = self.started - self.times[self.fits_since]

    @cached_property
    def reaction(self) -> float:
        """How many seconds the scheduler takes to start a job for which room has been made."""
        lags = self.fitted[(self.fits_since > self.submit) & (self.fitted < PATIENCE)]
        return min(PATIENCE, _ROUNDING + 3 * float(np.median(lags))) if len(lags) else _ROUNDING

    @cached_property
    def just_before(self) -> Indices:
        """For each job, the first step at which an event may have led to its start."""
        return self.times.searchsorted(self.started - self.reaction)

    @cached_property
    def just_after(self) -> Indices:
        """For each job, the first step that is clearly later than its start."""
        return self.times.searchsorted(self.started + _ROUNDING, "right")

    @cached_property
    def follows_an_end(self) -> Flags:
        ends = running(np.bincount(self.end, minlength=self.steps) > 0)
        return np.greater(ends[self.just_after], ends[self.just_before])

    @cached_property
    def users(self) -> Indices:
        """A number for each job's user. A job with no user is taken to have one of its own."""
        names = pl.col("user").rank("dense") if "user" in self.jobs.columns else pl.lit(None)
        numbers = self.jobs.select(pl.coalesce(names, -pl.int_range(pl.len()))).to_series()
        return numbers.to_numpy().astype(np.intp)

    def has_blocker(self, ready: Indices) -> Flags:
        """Return whether a blocker waits at each step, if jobs count from the steps `ready`."""
        may_block = np.flatnonzero(self.fits_since > ready)
        first, last = ready[may_block], self.fits_since[may_block]
        found = np.zeros(self.steps, bool)
        for supply, use in zip(self.supplies, self.uses, strict=True):
            widest = largest(first, last, supply.amounts[may_block], self.steps)
            found |= (widest > 0) & (use + widest > supply.capacity + _TOLERANCE)
        return found

    def late_starts(self, has_blocker: Flags) -> Flags:
        """Return which jobs started late."""
        has_fitted = (self.fitted >= PATIENCE) & self.is_seen[self.start]
        blocked = running(has_blocker)
        recently = self.times.searchsorted(self.started - PATIENCE, "right") - 1
        was_blocked = blocked[self.start] > blocked[recently.clip(0)]
        # A blocker that starts frees the jobs behind it.
        blockers = np.flatnonzero((self.fits_since > self.submit) & (self.fitted < PATIENCE))
        starts = running(np.bincount(self.start[blockers], minlength=self.steps) > 0)
        follows_blocker = starts[self.just_after] > starts[self.just_before]
        # A job that ends early moves the reservations, and so may let another start. That does not
        # explain a job that could have run to its time limit while it waited.
        estimates = self.jobs.select(column_or("estimate", None).fill_null(pl.col("runtime")))
        is_brief = self.fitted < estimates.to_series().to_numpy()
        is_explained = was_blocked & (follows_blocker | (self.follows_an_end & is_brief))
        return np.logical_and(has_fitted, ~is_explained)

    def last_idle(self, is_idle: Flags) -> Indices:
        """Return the step at which each job's last long idle spell ended, or else its submit."""
        first, last = spans(is_idle)
        last = last.clip(max=self.steps - 1)
        ends = np.append(0, last[self.times[last] - self.times[first] >= PATIENCE])
        latest = ends[ends.searchsorted(self.start, "right") - 1]
        waited_through = self.times[latest] - self.times[self.submit] >= PATIENCE
        return np.where(waited_through, latest, self.submit)

    def time_within(self, flags: Flags, first: Indices) -> Floats:
        """Return how long the flag was set between the steps `first` and each job's start."""
        time = running(self.lengths * flags)
        return np.subtract(time[self.start], time[first])
