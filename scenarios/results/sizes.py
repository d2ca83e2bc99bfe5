"""The classes of size by which results group jobs."""

from itertools import pairwise

import polars as pl

_MOST = [4**power for power in range(7)]
_NAMES = [
    "1 CPU",
    *(f"{low + 1:,} to {high:,} CPUs" for low, high in pairwise(_MOST)),
    f"over {_MOST[-1]:,} CPUs",
]


def size_class() -> pl.Expr:
    """Of the column `cpus`. The classes sort by size."""
    place = pl.sum_horizontal(pl.col("cpus") > most for most in _MOST)
    return pl.lit(pl.Series(_NAMES, dtype=pl.Enum(_NAMES))).gather(place)
