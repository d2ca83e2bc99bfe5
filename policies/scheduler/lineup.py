"""The queue at one moment. A long one is sorted only as far as a pass or a bid reads it."""

from collections.abc import Iterator
from math import inf

import numpy as np
from numpy import frombuffer as column
from numpy.typing import NDArray

from peergrid.policies.profile import Profile
from .entry import Entry
from .waiting import WaitingJobs

FloatArray = NDArray[np.float64]
RowArray = NDArray[np.intp]
BATCH = 128  # jobs that are sorted at a time


class Lineup:
    """It holds until a job is added or removed."""

    __slots__ = ("_head", "_keys", "_waiting")

    def __init__(self, waiting: WaitingJobs, keys: FloatArray) -> None:
        """The lowest key goes first, and of equal ones, the first row."""
        self._waiting, self._keys = waiting, keys

    def everyone(self) -> list[Entry]:
        return self.at(self._keys.argsort(kind="stable"))

    def head(self, count: int) -> list[Entry]:
        """The first of the jobs that are not blocked."""
        waiting = self._waiting
        if len(waiting.entries) < count:
            queue = self.everyone()
            return [e for e in queue if not e.is_blocked] if waiting.widths[-2] == inf else queue
        self._head = self._first(np.flatnonzero(column(waiting.width) < inf), count)
        return self.at(self._head)

    def fitting_after_head(self, free: Profile) -> Iterator[Entry]:
        """In order, the others that could start at once. The caller may fill `free` meanwhile."""
        widths, durations = np.array(self._waiting.width), np.array(self._waiting.duration)
        widths[self._head] = inf
        while True:
            rows = np.flatnonzero(widths <= free.free[0])
            steps = (-np.minimum.accumulate(free.free)).searchsorted(-widths[rows], "right")
            lasts = np.array(free.times) - free.times[0]
            rows = self._first(rows[durations[rows] <= lasts[steps]], BATCH)
            yield from self.at(rows)
            if len(rows) < BATCH:
                return
            widths[rows] = inf

    def ahead_of(self, entry: Entry | None) -> RowArray:
        """The rows that forecasts count before that job, or all of them. They are not sorted."""
        keys, is_ahead = self._keys, column(self._waiting.work) > 0
        if entry is not None and entry in self._waiting:
            row = self._waiting.row(entry)
            is_ahead[:row] &= keys[:row] <= keys[row]
            is_ahead[row:] &= keys[row:] < keys[row]
        return is_ahead.nonzero()[0]

    def work_of(self, rows: RowArray) -> int:
        return int(column(self._waiting.work)[rows].sum())

    def in_order(self, rows: RowArray) -> RowArray:
        return rows[self._keys[rows].argsort(kind="stable")]

    def arrivals(self, rows: RowArray) -> FloatArray:
        return column(self._waiting.number)[rows]

    def at(self, rows: RowArray) -> list[Entry]:
        entries = self._waiting.entries
        return [entries[row] for row in rows.tolist()]

    def _first(self, rows: RowArray, count: int) -> RowArray:
        if len(rows) > 2 * count:
            keys = self._keys[rows]
            rows = rows[keys <= np.partition(keys, count)[count]]
        return self.in_order(rows)[:count]
