"""Samples: the stretches of a site's log that are simulated, and the error of their waits.

A sample from the middle of a log starts with the jobs that the log has as running or waiting at
that time, so that the machine is not empty. A sample for tuning uses nothing from after its end, so
the unseen part cannot leak into the search. Times are microseconds, but waits are seconds.
"""

from dataclasses import dataclass
from math import log

import numpy as np
import polars as pl

from peergrid.policies.model.timebase import NEVER, SECOND
from peergrid.scenarios.results.holds import as_run
from peergrid.scenarios.setup.eligibility import has_holds, hold_ends

# When each job started and ended, according to the log.
START = pl.col("submit") + (pl.col("wait").fill_null(0) * SECOND).round().cast(pl.Int64)
END = START + pl.min_horizontal("runtime", "estimate")

LARGE, SMALL = 6000, 1200  # These are the numbers of jobs in the two samples for tuning.
WARM_UP = 0.2  # This share of a sample's jobs is not scored, unless the sample begins the log.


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

    def error(self, starts: pl.Series) -> float:
        """How far the simulated waits are from the recorded ones. A perfect match gives 0.

        The error is a sum of three terms, each based on |log(simulated / recorded)|. The first term
        compares each job's waits, and averages over the jobs. The second compares the mean waits.
        The third compares the 90th percentiles, and has half the weight. A wait that lasts beyond
        the sample counts only up to the sample's end.
        """
        waits = self.waits(starts)
        most = (self.until / SECOND - waits["submit"].to_numpy()).clip(0)
        recorded, simulated = (
            np.fmin(waits[side].to_numpy(), most) for side in ("recorded", "simulated")
        )
        # A floor is added to every wait. Without it, simulating a minute in place of a second would
        # be as large an error as simulating an hour in place of a minute.
        floor = recorded.mean() / 10 + 1
        recorded, simulated = recorded + floor, simulated + floor
        by_job = np.abs(np.log(simulated / recorded)).mean()
        mean = abs(log(simulated.mean() / recorded.mean()))
        tail = abs(log(np.quantile(simulated, 0.9) / np.quantile(recorded, 0.9)))
        return round(float(by_job + mean + tail / 2), 6)


def tuning_samples(seen: pl.DataFrame, cut: int) -> tuple[Sample, Sample]:
    """Return a small sample and a large one, both from the last jobs before the cut.

    The small sample is the stretch of the large sample whose mean wait is closest to that of the
    whole large sample. For a short log, the two samples are the same object.
    """
    end = int(seen["is_scored"].arg_true()[-1]) + 1
    first = max(0, end - LARGE)
    large = _stretch(seen, first, end, cut)
    if end - first < 1.5 * SMALL:
        return large, large
    usual = _log_mean_wait(large)
    firsts = range(end - SMALL, first - 1, -SMALL // 2)
    smalls = [_stretch(seen, at, at + SMALL, cut) for at in firsts]
    scored = (small for small in smalls if small.jobs["is_scored"].any())
    return min(scored, key=lambda small: abs(_log_mean_wait(small) - usual)), large


def unseen_sample(jobs: pl.DataFrame, cut: int) -> Sample:
    """The jobs from the cut on, preceded by enough earlier jobs to fill the machine and queue."""
    first = max(0, int((jobs["submit"] < cut).sum()) - LARGE)
    unseen = jobs.with_columns(pl.col("is_scored") & (pl.col("submit") >= cut))
    return Sample(_from(unseen, first))


def crowd(jobs: pl.DataFrame) -> tuple[float, float]:
    """The mean numbers of jobs that the log has as waiting and as running when a job arrives."""
    times = jobs.select(pl.col("submit").sort(), start=START.sort(), end=END.sort())
    submitted, started, ended = (
        column.search_sorted(times["submit"], "right").to_numpy().mean() for column in times
    )
    return submitted - started, started - ended


def _stretch(seen: pl.DataFrame, first: int, end: int, cut: int) -> Sample:
    """The sample of the jobs from number `first` up to, but not including, number `end`."""
    warm = first + round(WARM_UP * (end - first)) if first else 0
    jobs = seen.head(end).with_columns(pl.col("is_scored") & (pl.int_range(pl.len()) >= warm))
    return Sample(_from(jobs, first), seen["submit"][end] if end < len(seen) else cut)


def _from(jobs: pl.DataFrame, first: int) -> pl.DataFrame:
    """The jobs from number `first` on, preceded by the earlier jobs that had not yet ended.

    An earlier job that was running is submitted at its recorded start, and one that was waiting is
    submitted with the first job. Neither is scored.
    """
    now = jobs["submit"][first]
    still_there = jobs.head(first).filter(now < END)
    carried = still_there.with_columns(submit=START.clip(upper_bound=now), is_scored=False)
    jobs = pl.concat([carried.sort("submit", maintain_order=True), jobs.slice(first)])
    return jobs.drop("id").with_row_index("id")


def _log_mean_wait(sample: Sample) -> float:
    return log(sample.jobs.filter("is_scored")["wait"].to_numpy().mean() + 1)
