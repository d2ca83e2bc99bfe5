"""Measures how much a log's runs held at once, and estimates the machine's size from that.

In real logs, some records overlap although their jobs cannot have run together. The cause may be an
end that was written late, a rerun, or a clock that jumped. Such records make a brief peak far above
the usual highest level of use. So the machine is sized by that usual level.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

Quantities = NDArray[np.float64]

# Use exceeds the *usual level* for at most the share RARE_TIME of the time. A peak is *rare* only
# if at most the share RARE_STARTS of the runs start while use exceeds that level.
RARE_TIME, RARE_STARTS = 0.02, 0.1
# A peak of up to this many times the usual level is taken as real, since a machine is seldom full.
MARGIN = 1.1
_OFTEN = 10  # A peak that is reached this many times is the machine's real size.
_EARLY_STARTS = 0.05


class RecordedUse:
    """The amount of one resource that runs held over time. There must be at least one run.

    A run of zero length adds nothing to the use at any moment. Even so, the peak is never less than
    that run's amount.
    """

    def __init__(self, starts: Quantities, ends: Quantities, amounts: Quantities) -> None:
        times = np.concatenate([ends, starts])
        order = np.argsort(times, kind="stable")
        self._starts, self._times = starts, times[order]
        self._levels = np.concatenate([-amounts, amounts])[order].cumsum()
        self.widest = int(amounts.max())
        self.peak = int(max(self._levels.max(), self.widest))

    def at(self, moments: Quantities) -> Quantities:
        """Returns the amount held at each moment, after all the starts and ends at that moment."""
        return np.append(0, self._levels)[self._times.searchsorted(moments, "right")]

    def capacity(self) -> int:
        """Estimates the machine's size. It is the peak, or the usual level if the peak is rare."""
        # The time before the bulk of the starts is left out. A few early jobs may run alone for
        # weeks, which would make all the real work seem rare.
        since, until = np.quantile(self._starts, [_EARLY_STARTS, 1])
        lengths = np.diff(self._times.clip(since, until), append=until) * (self._levels > 0)
        if not lengths.any():
            return self.peak
        usual = np.quantile(self._levels, 1 - RARE_TIME, weights=lengths, method="inverted_cdf")
        level, at_starts = max(int(usual), self.widest), self.at(self._starts)
        is_rare = self.peak > MARGIN * level and (at_starts > level).mean() <= RARE_STARTS
        if level > self.widest:
            is_rare &= len(np.unique(self._starts[at_starts == self.peak])) < _OFTEN
        return level if is_rare else self.peak


def contradiction(peak: int, capacity: int, what: str) -> str:
    """Returns the notice that tells the user that a peak was left out."""
    return (
        f"its log seems to contradict itself: records overlap to hold up to {peak:,} {what}, yet "
        f"use stays within {capacity:,} for {1 - RARE_TIME:.0%} of the time, so that peak is "
        "left out"
    )


def use_of_cpus(jobs: pl.DataFrame) -> RecordedUse:
    """Returns the use of CPUs. If the log records no waits, each job starts at its submit time.

    If the log records some waits, a job whose start is unknown is given a length of zero.
    """
    start = jobs.select(pl.sum_horizontal("^(submit|wait)$")).to_series().to_numpy()
    lengths = jobs["runtime"].to_numpy()
    if "wait" in jobs.columns and jobs["wait"].count():
        lengths = lengths * jobs["wait"].is_not_null().to_numpy()
    return RecordedUse(start, start + lengths, jobs["cpus"].to_numpy())
