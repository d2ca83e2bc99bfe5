"""More or fewer jobs from a log, in the same span of time."""

import numpy as np
import polars as pl

from .log import MOMENTS

_DAY = 86_400


def resample(jobs: pl.DataFrame, scale: float, rng: np.random.Generator) -> pl.DataFrame:
    """Below 1, a random subset. Above, copies of random jobs, moved by whole days if possible."""
    wanted = round(len(jobs) * scale)
    if wanted <= len(jobs):
        return jobs[np.sort(rng.permutation(len(jobs))[:wanted])]
    copies = jobs[np.resize(rng.permutation(len(jobs)), wanted - len(jobs))]
    submit = jobs["submit"].to_numpy()
    first, last = submit.min(), submit.max()
    old = copies["submit"].to_numpy()
    if last - first >= 2 * _DAY:
        new = old + _DAY * rng.integers(-((old - first) // _DAY), (last - old) // _DAY + 1)
    else:
        new = first + np.floor(rng.random(len(old)) * (last - first))
    copy_number = pl.int_range(pl.len()) // len(jobs) + 1
    moved = (pl.col(moment) + (new - old) for moment in MOMENTS if moment in jobs.columns)
    return pl.concat([jobs, copies.with_columns(*moved, id=pl.format("{}+{}", "id", copy_number))])
