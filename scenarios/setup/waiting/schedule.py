"""One pool's recorded schedule, and the starts in it that no usual scheduler explains.

A waiting job *fits* while enough of every supply is idle. A *blocker* is a waiting job that does
not fit, and for which a scheduler may therefore keep nodes idle. A start is *late* if the job had
fitted for a while, and no blocker accounts for that.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from peergrid.scenarios.columns import column_or
from peergrid.scenarios.readers.workloads.recorded_use import RARE_TIME
from .pools import Supply
from .stated import Stated
from .steps import Flags, Floats, Indices, after_last_above, largest, running, spans, total

# A real scheduler may take this many seconds to start a job that could run.
PATIENCE = 600
# A few nodes of a real machine are always down, so a pool that is busier than this is not idle.
_NEARLY_FULL = 0.95
_ROUNDING = 1.0  # Logs keep whole seconds.
_TOLERANCE = 1e-6  # Sums of fractions of a GPU are not exact.


class Timeline:
    """The times of some jobs' events, in seconds. Step N lasts from `times[N]` until the next time.

    `submit`, `start` and `end` have the steps of each job's own events.
    """

    def __init__(self, jobs: pl.DataFrame, others: Floats | None = None) -> None:
        """`others` has any more times at which a step must begin."""
        self.jobs = jobs
        submit, wait, runtime = (
            jobs[name].cast(float).to_numpy() for name in ("submit", "wait", "runtime")
        )
        own = [submit, submit + wait, submit + wait + runtime]
        moments = np.concatenate(own if others is None else [*own, others]).round(3)
        self.times, steps = np.unique(moments, return_inverse=True)
        self.submit, self.start, self.end = np.split(steps[: 3 * len(jobs)], 3)
        self.steps, self.lengths = len(self.times), np.diff(self.times, append=self.times[-1])
        self.started = self.times[self.start]

    def step_at(self, times: Floats) -> Indices:
        """Return the first step that begins no earlier than each time."""
        return self.times.searchsorted(times.round(3))


class Schedule(Timeline):
    """What one pool's jobs held and needed. Each list has an item for each supply.

    `busy` is what jobs held at each step, and `uses` also counts the nodes that were stated to be
    down. A job fits while each of `uses` is at most its value in `bounds`.
    """

    def __init__(self, jobs: pl.DataFrame, supplies: list[Supply], stated: Stated) -> None:
        """The column `is_guessed` marks the jobs whose waits are unknown.

        Such a job holds its supplies throughout the time when it may have run.
        """
        down, begins = stated.outages, [] if stated.begins is None else [stated.begins]
        super().__init__(jobs, np.concatenate([down["start"], down["end"], begins]))
        self.busy = [total(self.start, self.end, s.amounts, self.steps) for s in supplies]
        self.supplies = [self._as_used(*pair) for pair in zip(supplies, self.busy, strict=True)]
        for supply, busy in zip(self.supplies, self.busy, strict=True) if begins else ():
            # What the log does not show is taken to be busy, so that it is no sign of a hold.
            busy[: self.step_at(np.array(begins))[0]] = supply.capacity
        self.uses, self.planned = self._with_outages(down)
        self.bounds = [
            np.where(s.amounts > 0, s.capacity - s.amounts + _TOLERANCE, np.inf)
            for s in self.supplies
        ]
        self._find_fits()
        lags = self.fitted[(self.fits_since > self.submit) & (self.fitted < PATIENCE)]
        # The scheduler takes at most this many seconds to start a job for which room was made.
        self.reaction = min(PATIENCE, _ROUNDING + 3 * float(np.median(lags) if len(lags) else 0))
        # On shared nodes, totals do not show whether a job had room. A job that started when
        # another ended is taken to have lacked room whenever it may have.
        for supply, bounds in zip(supplies, self.bounds, strict=True):
            if supply.scattered is not None:
                bounds -= supply.scattered * self.follows_an_end
        if any(supply.scattered is not None for supply in supplies):
            self._find_fits()
        estimates = jobs.select(column_or("estimate", None).fill_null(pl.col("runtime")))
        self.estimates = estimates.to_series().to_numpy()

    def _find_fits(self) -> None:
        """Find since which step, and for how long, each job had fitted when it started."""
        pairs = zip(self.uses, self.bounds, strict=True)
        each = [after_last_above(use, self.submit, self.start, bounds) for use, bounds in pairs]
        self.fits_since: Indices = np.maximum.reduce(each)
        self.fitted: Floats = self.started - self.times[self.fits_since]

    def _as_used(self, supply: Supply, busy: Floats) -> Supply:
        """Raise the capacity to what the log used, as a scenario may make its site smaller."""
        if busy.max() <= supply.capacity + _TOLERANCE:
            return supply
        amounts = supply.amounts * ~self.jobs["is_guessed"].to_numpy()
        known = total(self.start, self.end, amounts, self.steps)
        # Records that overlap by mistake make brief peaks, which do not count.
        weights = self.lengths * (known > _TOLERANCE) + _TOLERANCE
        usual = np.quantile(known, 1 - RARE_TIME, weights=weights, method="inverted_cdf")
        return replace(supply, capacity=max(supply.capacity, float(usual), amounts.max()))

    def _with_outages(self, down: pl.DataFrame) -> tuple[list[Floats], Indices]:
        """Return `uses`, and the steps at which planned outages begin.

        If a job started during an outage although the outage left no room for it, the outage never
        happened, and the user is only trying it out in the scenario. Such an outage is left out.

        There is one exception, since a node that drains still runs its jobs. If an outage is
        unplanned, and all such starts are in its first half, it is taken to begin after them.
        """
        if down.is_empty():
            return self.busy, np.zeros(0, np.intp)
        first, last = (self.step_at(down[edge].to_numpy()) for edge in ("start", "end"))
        nodes, kinds = down["nodes"].to_numpy(), down["type"].to_numpy()
        cpus = self.supplies[0]
        at_starts = np.zeros(self.steps)
        at_starts[self.start] = self.busy[0][self.start]
        left = (cpus.capacity - nodes * cpus.per_node[kinds]).clip(0) + _TOLERANCE
        is_planned, edges = down["is_planned"].to_numpy(), self.times[[first, last]]
        first = after_last_above(at_starts, first, last, left)
        is_whole = self.times[first] == edges[0]
        is_mostly = ~is_planned & (self.times[first] <= edges.mean(axis=0))
        is_real = (is_whole | is_mostly) & (left < cpus.capacity)
        uses = [
            np.minimum(
                busy + total(first, last, nodes * is_real * supply.per_node[kinds], self.steps),
                np.maximum(busy, supply.capacity),
            )
            for supply, busy in zip(self.supplies, self.busy, strict=True)
        ]
        return uses, np.unique(first[is_real & is_planned])

    @cached_property
    def just_before(self) -> Indices:
        """For each job, the first step at which an event may have led to its start."""
        return self.times.searchsorted(self.times - self.reaction)[self.start]

    @cached_property
    def follows_an_end(self) -> Flags:
        ends = running(np.bincount(self.end, minlength=self.steps) > 0)
        just_after = self.times.searchsorted(self.times + _ROUNDING, "right")[self.start]
        return np.greater(ends[just_after], ends[self.just_before])

    @cached_property
    def users(self) -> Indices:
        """A number for each job's user. A job with no user is taken to have one of its own."""
        names = column_or("user", None).cast(pl.String).cast(pl.Categorical).to_physical()
        numbers = self.jobs.select(pl.coalesce(names, -pl.int_range(pl.len()))).to_series()
        return numbers.to_numpy().astype(np.intp)

    @cached_property
    def busiest(self) -> tuple[Floats, Floats]:
        """The use of the pool's busiest supply, and each job's amount, as shares of that supply."""
        shares = [
            (use / max(supply.capacity, 1), supply.amounts / max(supply.capacity, 1))
            for supply, use in zip(self.supplies, self.uses, strict=True)
            if supply.is_whole
        ]
        return max(shares, key=lambda pair: pair[0] @ self.lengths)

    def has_blocker(self, ready: Indices) -> Flags:
        """Return whether a blocker waits at each step. No job blocks before its step in `ready`."""
        may_block = np.flatnonzero(self.fits_since > ready)
        first, last = ready[may_block], self.fits_since[may_block]
        found = np.zeros(self.steps, bool)
        for supply, use, bounds in zip(self.supplies, self.uses, self.bounds, strict=True):
            needs = (supply.capacity - bounds[may_block]).clip(0)
            widest = largest(first, last, needs, self.steps)
            found |= (widest > 0) & (use + widest > supply.capacity)
        return found

    def late_starts(self, has_blocker: Flags) -> Flags:
        """Return which jobs started late."""
        has_fitted = self.fitted >= PATIENCE
        blocked = running(has_blocker)
        recently = self.times.searchsorted(self.times - PATIENCE, "right")[self.start] - 1
        was_blocked = blocked[self.start] > blocked[recently.clip(0)]
        # A blocker that starts frees the jobs behind it.
        blockers = np.flatnonzero((self.fits_since > self.submit) & (self.fitted < PATIENCE))
        starts = running(np.bincount(self.start[blockers], minlength=self.steps) > 0)
        # Jobs that one pass starts may be logged in any order.
        same_pass = self.times.searchsorted(self.times + self.reaction, "right")[self.start]
        follows_blocker = starts[same_pass] > starts[self.just_before]
        # A job that ends early moves the reservations, and so may let another start. That does not
        # explain a job that could have run to its time limit while it waited.
        is_brief = self.fitted < self.estimates
        is_explained = was_blocked & (follows_blocker | (self.follows_an_end & is_brief))
        is_late: Flags = has_fitted & ~is_explained
        return is_late

    def last_idle(self, is_idle: Flags) -> Indices:
        """Return the step at which each job's last long idle spell ended, or else its submit."""
        first, last = spans(is_idle & (self.busiest[0] <= _NEARLY_FULL))
        last = last.clip(max=self.steps - 1)
        ends = np.append(0, last[self.times[last] - self.times[first] >= PATIENCE])
        latest = ends[ends.searchsorted(self.start, "right") - 1]
        waited_through = self.times[latest] - self.times[self.submit] >= PATIENCE
        return np.where(waited_through, latest, self.submit)

    def time_within(self, flags: Flags, first: Indices) -> Floats:
        """Return how long the flag was set between the steps `first` and each job's start."""
        time = running(self.lengths * flags)
        return np.subtract(time[self.start], time[first])
