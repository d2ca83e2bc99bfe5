"""Works out how much of a resource each named node must have, for the recorded runs to fit.

A job on one node says exactly what it held there. A job on several nodes gives only its total. Its
nodes are enlarged only if that total cannot be spread over them in any way, and the smallest nodes
then grow first.

Real logs have records that overlap by mistake. A run that makes a rare peak is set aside: it is
made to end at its start, so that it must still fit but overlaps nothing.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import polars as pl

from peergrid.scenarios.readers.workloads.recorded_use import Quantities, RecordedUse, contradiction
from .runs import Indices, use_of

_MOST_VISITS = 4  # A node is examined at most this often, which bounds the work on a large log.

_RESOURCES = {"whole_gpus": "GPUs", "cpus": "CPUs"}


class Placements:
    """Every pair of a job and a node that it ran on, as arrays in the order of the jobs.

    Nodes are numbered from 0, and each has at least one job. `jobs` and `nodes` hold the pairs. Job
    j has `widths[j]` of them, from the index `firsts[j]` on.

    `events` holds the starts and ends on each node in order of time. The events of node n lie
    between `bounds[n]` and `bounds[n + 1]`. The end of job j is stored as j, and its start as j
    plus the count of all jobs.
    """

    def __init__(self, runs: pl.DataFrame, nodes: Indices) -> None:
        self.nodes = nodes
        self.widths = runs["node_list"].list.len().to_numpy().astype(np.int64)
        self.firsts = self.widths.cumsum() - self.widths
        self.jobs = np.repeat(np.arange(len(runs)), self.widths)
        self.starts, self.ends = runs["start"].to_numpy(), runs["end"].to_numpy()
        # Events go by node and then by time, with ends before starts.
        times = np.concatenate([self.ends, self.starts])
        by_time = np.argsort(times, kind="stable")
        turns = np.argsort(by_time).reshape(2, -1)
        events = (nodes * len(times) + turns[:, self.jobs]).ravel()
        events.sort()
        self.bounds = np.searchsorted(events, np.arange(nodes.max() + 2) * len(times))
        self.events = by_time[events % len(times)]
        self._timetables: dict[int, tuple[Indices, Quantities, Quantities]] = {}

    def sizes(self, totals: Quantities) -> Quantities:
        """Returns the size of each node. `totals` has each job's amount, or NaN if unstated."""
        is_single, is_stated, totals = self.widths == 1, ~np.isnan(totals), np.nan_to_num(totals)
        sizes = self.most(totals * is_single)
        if not totals.any():
            return sizes
        sizes = np.maximum(sizes, self.peaks(self.levels(totals * is_single)))
        if not totals[~is_single].any():
            return sizes
        self._fit_each(sizes, totals)
        is_unknown = (sizes == 0) & (self.most(1.0 * (is_single & is_stated)) == 0)
        sizes[is_unknown] = self.most(totals // self.widths)[is_unknown]
        self._fit_together(sizes, totals)
        return sizes

    def of_job(self, job: int) -> Indices:
        return self.nodes[self.firsts[job] : self.firsts[job] + self.widths[job]]

    def of_node(self, node: int) -> Indices:
        """Returns the node's jobs, in the order in which they start."""
        events = self.events[self.bounds[node] : self.bounds[node + 1]]
        return events[events >= len(self.starts)] - len(self.starts)

    def most(self, amounts: Quantities) -> Quantities:
        """Returns, for each node, the largest amount of any one job on it."""
        most = np.zeros(len(self.bounds) - 1)
        np.maximum.at(most, self.nodes, amounts[self.jobs])
        return most

    def levels(self, amounts: Quantities) -> Quantities:
        """Returns the amount that is held after each event, on that event's node."""
        return np.concatenate([-amounts, amounts])[self.events].cumsum()

    def peaks(self, levels: Quantities) -> Quantities:
        return np.maximum.reduceat(levels, self.bounds[:-1])

    def _fit_each(self, sizes: Quantities, totals: Quantities) -> None:
        """Enlarges nodes until every job fits its own nodes when it is alone."""
        jobs, batch = np.argsort(-totals / self.widths, kind="stable"), 256
        while True:
            lacks_room = np.add.reduceat(sizes[self.nodes], self.firsts) < totals
            jobs = jobs[lacks_room[jobs]]
            if not len(jobs):
                return
            for job in jobs[:batch]:
                _fill(sizes, self.of_job(job), totals[job])
            jobs, batch = jobs[batch:], batch * 4

    def _fit_together(self, sizes: Quantities, totals: Quantities) -> None:
        """Enlarges nodes for jobs that overlap, at the moment when each node is fullest."""
        levels = self.levels(totals // self.widths)
        peaks, visits = self.peaks(levels), np.zeros(len(sizes))
        for node in np.argsort(sizes - peaks, kind="stable").tolist():
            if peaks[node] > sizes[node] and visits[node] < _MOST_VISITS:
                first, last = self.bounds[node : node + 2]
                job = self.events[first + levels[first:last].argmax()] % len(totals)
                nodes, jobs = self._connected(node, self.starts[job])
                visits[nodes] += 1
                _fill(sizes, nodes, totals[jobs].sum())

    def _connected(self, node: int, time: float) -> tuple[Indices, Indices]:
        """Returns the nodes that are linked to `node` at `time`, and the jobs running on them.

        Two nodes are linked if one job runs on both, or if a chain of such jobs joins them.
        """
        nodes, jobs, pending = {node}, set[int](), [node]
        while pending:
            for job in self._running(pending.pop(), time):
                if job not in jobs:
                    jobs.add(job)
                    others = set(self.of_job(job).tolist()) - nodes
                    pending += others
                    nodes |= others
        return np.fromiter(nodes, np.int64), np.fromiter(jobs, np.int64)

    def _running(self, node: int, time: float) -> list[int]:
        if node not in self._timetables:
            jobs = self.of_node(node)
            self._timetables[node] = jobs, self.starts[jobs], np.maximum.accumulate(self.ends[jobs])
        jobs, starts, latest_ends = self._timetables[node]
        jobs = jobs[latest_ends.searchsorted(time, "right") : starts.searchsorted(time, "right")]
        return list(jobs[self.ends[jobs] > time].tolist())


def _fill(sizes: Quantities, nodes: Indices, total: float) -> None:
    """Raises the smallest of these nodes to the least level at which they hold the total."""
    own = sizes[nodes]
    if (missing := total - own.sum()) > 0:
        levels = (np.sort(own).cumsum() + missing) / np.arange(1, len(own) + 1)
        sizes[nodes] = np.maximum(own, np.ceil(levels.min()))


def without_rare_peaks(runs: pl.DataFrame, remarks: list[str], where: str = "") -> pl.DataFrame:
    """Sets aside the runs that make a rare peak in the total use of GPUs or CPUs."""
    if runs.is_empty() or not runs["has_waits"][0]:
        return runs
    for key, words in _RESOURCES.items():
        use = use_of(runs, pl.col(key))
        if (capacity := use.capacity()) < use.peak:
            what = "nodes" if key == "cpus" and runs["only_nodes"].all() else words
            remarks.append(contradiction(use.peak, capacity, what + where))
            is_over = (use.at(runs["start"].to_numpy()) > capacity) & (runs[key] > 0).to_numpy()
            runs = _set_aside(runs, np.flatnonzero(is_over))
    return runs


def without_overfilled_nodes(
    runs: pl.DataFrame, placements: Placements, remarks: list[str]
) -> pl.DataFrame:
    """Sets aside the runs that make a rare peak on a node. If none do, returns `runs` itself."""
    if not runs["has_waits"][0]:
        return runs
    found: dict[int, list[int]] = {}
    for key in _RESOURCES:
        for node, jobs in _overfilled(placements, runs[key].to_numpy() // placements.widths):
            found.setdefault(node, []).extend(jobs.tolist())
    if not found:
        return runs
    remarks.append(
        f"its log seems to contradict itself: on {len(found):,} of its nodes, records briefly "
        "overlap to hold more than such a node does otherwise, so those peaks are left out"
    )
    return _set_aside(runs, np.concatenate(list(found.values())))


def _overfilled(placements: Placements, shares: Quantities) -> Iterator[tuple[int, Indices]]:
    """Yields each node that has a rare peak, with the jobs that start above its usual level.

    A rare peak may be real, since a node may seldom be full. So a node is yielded only if its usual
    level is a node size that the log shows elsewhere. That is so in two cases:

    - More nodes have that level as their peak than have this node's peak.
    - That level is the most that any one job took of a node.
    """
    widest, peaks = placements.most(shares), placements.peaks(placements.levels(shares))
    nodes_with, largest = Counter(np.maximum(widest, peaks).tolist()), widest.max()
    for node in np.flatnonzero(peaks > widest).tolist():
        jobs = placements.of_node(node)
        use = RecordedUse(placements.starts[jobs], placements.ends[jobs], shares[jobs])
        size = use.capacity()
        if size < use.peak and (size == largest > 1 or nodes_with[size] > nodes_with[use.peak]):
            yield node, jobs[(use.at(placements.starts[jobs]) > size) & (shares[jobs] > 0)]


def _set_aside(runs: pl.DataFrame, rows: Indices) -> pl.DataFrame:
    return runs.with_columns(runs["end"].clone().scatter(rows, runs["start"].gather(rows)))
