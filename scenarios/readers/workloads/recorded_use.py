"""How much a log's recorded runs held at once, and how large a machine that shows.

Real logs have records that overlap though their jobs cannot have: an end that was written late,
a rerun, a clock that jumped. These make a brief peak far above the level at which use otherwise
stops, so a machine is sized by that level.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

Quantities = NDArray[np.float64]

# A peak is rare if at most these shares of the time and of the starts lie above the usual level.
RARE_TIME, RARE_STARTS = 0.02, 0.1
# A peak within this factor of the level only shows a machine that is seldom quite full.
MARGIN = 1.1
_OFTEN = 10  # A peak that is reached this many times is the machine's real size.
_EARLY_STARTS = 0.05


class RecordedUse:
    """The amount of one resource that runs held over time. There must be at least one run.

    A run that ends at its start adds to no level, but the peak is never less than its amount.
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
        """Returns the peak, or the level at which use usually stops if the peak is rare."""
        # Stragglers may run alone for weeks, which would make all the real work seem rare.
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
    """Words the notice for a peak that was left out."""
    return (
        f"its log seems to contradict itself: records overlap to hold up to {peak:,} {what}, yet "
        f"use stays within {capacity:,} for {1 - RARE_TIME:.0%} of the time, so that peak is "
        "left out"
    )


def use_of_cpus(jobs: pl.DataFrame) -> RecordedUse:
    """Returns the use of CPUs. If the log records no waits, each job starts at its submit time.

    If it records some, a job whose start is unknown is taken to end at its start.
    """
    start = jobs.select(pl.sum_horizontal("^(submit|wait)$")).to_series().to_numpy()
    lengths = jobs["runtime"].to_numpy()
    if "wait" in jobs.columns and jobs["wait"].count():
        lengths = lengths * jobs["wait"].is_not_null().to_numpy()
    return RecordedUse(start, start + lengths, jobs["cpus"].to_numpy())
