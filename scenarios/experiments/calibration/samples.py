"""Samples: the stretches of a site's log that are simulated, and the error of their waits.

A sample from the middle of a log starts with the jobs that the log has as running or waiting at
that time, so that the machine is not empty. A sample for tuning uses nothing from after its end, so
the unseen part cannot leak into the search. Times are microseconds, but waits are seconds.

The jobs that are compared with the log are *scored*. A third of them are set aside to *check* a
change, and changes are *tuned* only to the others.
"""

from dataclasses import dataclass
from functools import cached_property
from math import log
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from peergrid.policies.model.timebase import NEVER, SECOND
from peergrid.scenarios.columns import column_or
from peergrid.scenarios.results.holds import as_run
from peergrid.scenarios.setup.eligibility import has_holds, hold_ends

# When each job started and ended, according to the log.
START = pl.col("submit") + (pl.col("wait").fill_null(0) * SECOND).round().cast(pl.Int64)
END = START + pl.min_horizontal("runtime", "estimate")

IS_CHECKED = pl.col("is_scored") & column_or("is_set_aside", False)
IS_TUNED = pl.col("is_scored") & ~column_or("is_set_aside", False)

LARGE, SMALL = 36_000, 2000  # These are the numbers of jobs in the two samples for tuning.
# The first fifth of a sample is not scored, up to this many jobs, unless the sample begins the log.
WARM_UP = 1000
UNSEEN_WARM_UP = 6000  # This many jobs are simulated before the unseen part.
# The large sample is cut into this many blocks, and every third is set aside. A single stretch
# would often be a quiet or a busy spell, and reject changes that suit the whole log.
BLOCKS = 12


_Waits = NDArray[np.float64]


class Errors(NamedTuple):
    """How far a trial's waits are from the log's, among the tuned jobs and the checked jobs."""

    tuned: float
    checked: float


@dataclass(frozen=True)
class Sample:
    """Some of a site's jobs, numbered from 0.

    Only those marked `is_scored` are compared with the log. Nothing from the time `until` on is
    simulated, or taken from the log.
    """

    jobs: pl.DataFrame
    until: int = NEVER

    def waits(self, starts: pl.Series) -> pl.DataFrame:
        """The scored jobs' recorded and simulated waits, in the form that `fit_of` takes."""
        jobs = self.jobs.with_columns(start=starts)
        if has_holds(jobs):
            ends = jobs.select(pl.col("start") + pl.min_horizontal("runtime", "estimate"))
            # A job that is held beyond the sample's end has not waited within it.
            jobs = as_run(jobs, hold_ends(jobs, ends.to_series()).fill_null(self.until))
        return jobs.filter("is_scored").select(
            pl.col("submit", "runtime") / SECOND,
            pl.col("^(cpus|partition)$"),
            recorded="wait",
            simulated=(pl.col("start") - pl.col("submit")) / SECOND,
        )

    def errors(self, starts: pl.Series, before: pl.Series) -> Errors:
        """The errors of a trial. `before` has the starts under the settings as they were."""
        return Errors(
            *(
                _error(*self._within(starts, jobs), self._within(before, jobs)[1])
                for jobs in (IS_TUNED, IS_CHECKED)
            )
        )

    def mean_waits(self, starts: pl.Series, jobs: pl.Expr) -> tuple[float, float]:
        """The recorded and the simulated mean wait of the scored jobs that `jobs` selects."""
        recorded, simulated = self._within(starts, jobs)
        return recorded.mean(), simulated.mean()

    def _within(self, starts: pl.Series, jobs: pl.Expr) -> tuple[_Waits, _Waits]:
        """The recorded and the simulated waits of some jobs, counted up to the sample's end."""
        waits = self.waits(starts).filter(self.jobs.filter("is_scored").select(jobs).to_series())
        most = (self.until / SECOND - waits["submit"].to_numpy()).clip(0)
        recorded, simulated = waits["recorded"].to_numpy(), waits["simulated"].to_numpy()
        return np.fmin(recorded, most), np.fmin(simulated, most)

    @cached_property
    def crowd(self) -> tuple[float, float]:
        """The mean numbers of waiting and of running jobs that an arrival finds in the log."""
        times = self.jobs.select(pl.col("submit").sort(), start=START.sort(), end=END.sort())
        submitted, started, ended = (
            column.search_sorted(times["submit"], "right").to_numpy().mean() for column in times
        )
        return submitted - started, started - ended


def _error(recorded: _Waits, simulated: _Waits, before: _Waits) -> float:
    """How far the simulated waits are from the recorded ones. A perfect match gives 0.

    The main term is the jobs' mean of |log(simulated / recorded)|. A mean wait that is too short
    adds no error in itself, because holds can supply the missing waiting later. So a setting gains
    nothing by adding waits to the wrong jobs. The error does grow if the mean or the 90th
    percentile is too long, or if the mean falls further short than it did `before`.
    """
    if not len(recorded):
        return 0
    # A floor is added to every wait. Without it, simulating a minute in place of a second would be
    # as large an error as simulating an hour in place of a minute.
    floor = recorded.mean() / 10 + 1
    recorded, simulated, before = recorded + floor, simulated + floor, before + floor
    by_job = np.abs(np.log(simulated / recorded)).mean()
    too_long = log(simulated.mean() / recorded.mean())
    too_short = log(min(before.mean(), recorded.mean()) / simulated.mean())
    tail = log(np.quantile(simulated, 0.9) / np.quantile(recorded, 0.9))
    return round(float(by_job + max(0, too_long) + max(0, too_short) / 2 + max(0, tail) / 2), 6)


def tuning_samples(seen: pl.DataFrame, cut: int) -> tuple[Sample, Sample]:
    """Return a small sample and a large one, both from the last jobs before the cut.

    The small sample is the stretch of the large sample whose tuned jobs have the most typical mean
    wait. For a short log, the two samples are the same object.
    """
    scored = seen["is_scored"].arg_true()
    end = int(scored[-1]) + 1
    first = max(0, end - LARGE)
    # Blocks are counted back from the cut, so that the latest jobs are among those set aside.
    block = (pl.col("is_scored").cum_sum(reverse=True) - 1) * BLOCKS // int((scored >= first).sum())
    seen = seen.with_columns(is_set_aside=block % 3 == 0)
    large = _stretch(seen, first, end, cut)
    if end - first < 1.5 * SMALL:
        return large, large
    firsts = range(end - SMALL, first - 1, -SMALL // 2)
    smalls = [_stretch(seen, at, at + SMALL, cut) for at in firsts]
    tuned = [len(small.jobs.filter(IS_TUNED)) for small in smalls]
    full = (small for small, jobs in zip(smalls, tuned, strict=True) if jobs > max(tuned) / 2)
    usual = _log_mean_wait(large)
    return min(full, key=lambda small: abs(_log_mean_wait(small) - usual), default=large), large


def unseen_sample(jobs: pl.DataFrame, cut: int) -> Sample:
    """The jobs from the cut on, preceded by enough earlier jobs to fill the machine and queue."""
    first = max(0, int((jobs["submit"] < cut).sum()) - UNSEEN_WARM_UP)
    unseen = jobs.with_columns(pl.col("is_scored") & (pl.col("submit") >= cut))
    return Sample(_from(unseen, first))


def as_known_at(jobs: pl.DataFrame, time: int) -> pl.DataFrame:
    """The jobs that had started by that time, with their run times counted up to it."""
    started = jobs.filter(time > START)
    return started.with_columns(pl.col("runtime").clip(upper_bound=time - START))


def _stretch(seen: pl.DataFrame, first: int, end: int, cut: int) -> Sample:
    """The sample of the jobs from number `first` up to, but not including, number `end`."""
    jobs = seen.head(end)
    if first:
        # The warm-up takes at most a fifth of the scored jobs, so that some are left to score.
        scored = jobs["is_scored"].slice(first).arg_true()
        warm = first + scored[min(WARM_UP, len(scored) // 5)] if len(scored) else end
        jobs = jobs.with_columns(pl.col("is_scored") & (pl.int_range(pl.len()) >= warm))
    return Sample(_from(jobs, first), seen["submit"][end] if end < len(seen) else cut)


def _from(jobs: pl.DataFrame, first: int) -> pl.DataFrame:
    """The jobs from number `first` on, preceded by the earlier jobs that had not yet ended.

    An earlier job that was running is submitted at its recorded start, and one that was waiting is
    submitted with the first job. Both are marked `is_carried`, and neither is scored.
    """
    now = jobs["submit"][first]
    jobs = jobs.with_columns(is_carried=pl.int_range(pl.len()) < first)
    still_there = jobs.head(first).filter(now < END)
    submit = START.clip(upper_bound=now)
    carried = still_there.with_columns(
        submit=submit, wait=(START - submit) / SECOND, is_scored=False
    )
    jobs = pl.concat([carried.sort("submit", maintain_order=True), jobs.slice(first)])
    return jobs.drop("id").with_row_index("id")


def _log_mean_wait(sample: Sample) -> float:
    return log(sample.jobs.filter(IS_TUNED)["wait"].to_numpy().mean() + 1)
