"""Sums amounts, such as CPUs or bytes, that are each in use from a `start` to an `end`."""

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from peergrid.policies.model.nodes.cluster import Numbers


def in_use_at(moments: Numbers, holdings: pl.DataFrame, amount: str) -> Numbers:
    """Return the total of the column `amount` that is in use at each of the moments."""
    start, end, amounts = (holdings[column].to_numpy() for column in ("start", "end", amount))
    return total_by(moments, start, amounts) - total_by(moments, end, amounts)


def total_by(moments: Numbers, times: Numbers, amounts: Numbers) -> Numbers:
    """Return, for each moment, the sum of the amounts whose time is at or before that moment."""
    order = np.argsort(times, kind="stable")
    return np.append(0, amounts[order].cumsum())[np.searchsorted(times[order], moments, "right")]


def mean_between(edges: ArrayLike, holdings: pl.DataFrame) -> NDArray[np.float64]:
    """Return the mean of the total `amount` in use, between each edge and the next."""
    edges = np.asarray(edges)
    lengths, amount = np.diff(edges), holdings["amount"].to_numpy().astype(float)
    means = np.zeros(len(lengths))
    for column, sign in (("start", 1), ("end", -1)):
        times = holdings[column].to_numpy().clip(edges[0], edges[-1])
        spans = (edges.searchsorted(times, "right") - 1).clip(max=len(lengths) - 1)
        # A change counts for the rest of its own span, and for the whole of each later one.
        rest = (edges[spans + 1] - times) / lengths[spans]
        changes = np.bincount(spans, amount, len(lengths))
        within = np.bincount(spans, amount * rest, len(lengths))
        means += sign * (within + changes.cumsum() - changes)
    return means
