"""More or fewer jobs from a log, in the same span of time."""

import numpy as np
import polars as pl

from .log import MOMENTS

_DAY = 86_400


def resample(
    jobs: pl.DataFrame, scale: float, rng: np.random.Generator, begins: float | None = None
) -> pl.DataFrame:
    """Below 1, a random subset. Above, copies of random jobs, moved by whole days if possible.

    The stragglers from before the span `begins` are not copied, and no copy moves among them.
    """
    if scale <= 1:
        return jobs[np.sort(rng.permutation(len(jobs))[: round(len(jobs) * scale)])]
    within = jobs if begins is None else jobs.filter(pl.col("submit") >= begins)
    if not (extra := round(len(within) * scale) - len(within)):
        return jobs
    copies = within[np.resize(rng.permutation(len(within)), extra)]
    submit = within["submit"].to_numpy()
    first, last = submit.min(), submit.max()
    old = copies["submit"].to_numpy()
    if last - first >= 2 * _DAY:
        new = old + _DAY * rng.integers(-((old - first) // _DAY), (last - old) // _DAY + 1)
    else:
        new = first + np.floor(rng.random(len(old)) * (last - first))
    copy_number = pl.int_range(pl.len()) // len(within) + 1
    moved = (pl.col(moment) + (new - old) for moment in MOMENTS if moment in jobs.columns)
    return pl.concat([jobs, copies.with_columns(*moved, id=pl.format("{}+{}", "id", copy_number))])
