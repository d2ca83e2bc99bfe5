"""Sets aside the runs that make a rare peak, so that they do not enlarge inferred hardware.

Such a run is made to end at its start. It then counts only by itself, and so still fits.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import polars as pl

from peergrid.scenarios.readers.workloads.recorded_use import Quantities, RecordedUse, contradiction
from .node_sizes import Stays
from .runs import Indices, use_of

_RESOURCES = {"whole_gpus": "GPUs", "cpus": "CPUs"}


def without_rare_peaks(runs: pl.DataFrame, remarks: list[str], where: str = "") -> pl.DataFrame:
    """Of these runs as a whole."""
    for key, words in _RESOURCES.items() if len(runs) and runs["has_waits"][0] else ():
        use = use_of(runs, pl.col(key))
        if (capacity := use.capacity()) < use.peak:
            what = "nodes" if key == "cpus" and runs["only_nodes"].all() else words
            remarks.append(contradiction(use.peak, capacity, what + where))
            is_over = (use.at(runs["start"].to_numpy()) > capacity) & (runs[key] > 0).to_numpy()
            runs = _set_aside(runs, np.flatnonzero(is_over))
    return runs


def without_overfilled_nodes(runs: pl.DataFrame, stays: Stays, remarks: list[str]) -> pl.DataFrame:
    """Of each named node. These are the same runs if no node has a rare peak."""
    found: dict[int, list[int]] = {}
    for key in _RESOURCES if runs["has_waits"][0] else ():
        for node, jobs in _overfilled(stays, runs[key].to_numpy() // stays.widths):
            found.setdefault(node, []).extend(jobs.tolist())
    if not found:
        return runs
    remarks.append(
        f"its log seems to contradict itself: on {len(found):,} of its nodes, records briefly "
        "overlap to hold more than such a node does otherwise, so those peaks are left out"
    )
    return _set_aside(runs, np.concatenate(list(found.values())))


def _overfilled(stays: Stays, shares: Quantities) -> Iterator[tuple[int, Indices]]:
    """Each such node, with the jobs that start above its size.

    A node may well be seldom full, so its lower level must also be a size that the log shows
    elsewhere: that of more nodes than have its peak, or the most that any job took of a node.
    """
    widest, peaks = stays.most(shares), stays.peaks(stays.levels(shares))
    nodes_with, largest = Counter(np.maximum(widest, peaks).tolist()), widest.max()
    for node in np.flatnonzero(peaks > widest).tolist():
        jobs = stays.of_node(node)
        use = RecordedUse(stays.starts[jobs], stays.ends[jobs], shares[jobs])
        size = use.capacity()
        if size < use.peak and (size == largest > 1 or nodes_with[size] > nodes_with[use.peak]):
            yield node, jobs[(use.at(stays.starts[jobs]) > size) & (shares[jobs] > 0)]


def _set_aside(runs: pl.DataFrame, rows: Indices) -> pl.DataFrame:
    return runs.with_columns(runs["end"].clone().scatter(rows, runs["start"].gather(rows)))
