"""Placing waiting jobs one after another in a profile of free slots, by their estimates."""

from collections.abc import Sequence

import numpy as np

from peergrid.policies.profile import Profile
from peergrid.policies.timebase import NEVER
from .entry import Entry
from .lineup import Lineup, RowArray

STAGE = 8  # jobs between the points that a kept dry run can go on from


class DryRun:
    __slots__ = ("_bounds", "first_start", "free", "now", "opens")

    def __init__(self, free: Profile, now: int) -> None:
        """It takes the profile over."""
        free.forget_before(now)
        free.times[0] = now
        self.free, self.now = free, now
        self.opens = now  # nothing starts earlier
        self.first_start = NEVER
        # A job cannot start sooner than one as wide and no longer could. So this has the last
        # (duration, start) that was found, by width and by the bits in the duration.
        self._bounds: dict[tuple[int, int], tuple[int, int]] = {}

    @property
    def room(self) -> int:
        return self.free.free[0]

    def copy(self, now: int) -> "DryRun":
        """To go on with at a time that is not after its first start."""
        other = DryRun(self.free.copy(), now)
        other.opens, other._bounds = max(now, self.opens), self._bounds.copy()
        other.first_start = self.first_start
        return other

    def earliest(self, entry: Entry) -> int:
        width, duration, start = entry.width, entry.duration, self.opens
        bound = self._bounds.get((width, bits := duration.bit_length()))
        if bound is None or bound[0] > duration:
            bound = self._bounds.get((width, bits - 1))
        if bound and bound[1] > start:
            start = bound[1]
        start = self.free.earliest(width, duration, start)
        self._bounds[width, bits] = duration, start
        return start

    def enter(self, entry: Entry, start: int) -> None:
        self.free.add(start, start + entry.duration, -entry.width)

    def fits_now(self, entry: Entry) -> bool:
        return entry.duration <= self.free.lasts(entry.width)


class KeptDryRun:
    """Bids for one queue share their work, as far as they agree on the jobs that are ahead."""

    def __init__(self, free: Profile, now: int, overtakes: bool) -> None:
        self._overtakes = overtakes
        self._placed = np.zeros(0)  # each job's number of arrival
        self._stages = [DryRun(free.copy(), now)]  # after every STAGE of those

    def holds_at(self, now: int) -> bool:
        """False once a job has missed the start that was foreseen for it."""
        return now <= self._stages[-1].first_start

    def after(self, lineup: Lineup, ahead: RowArray, now: int) -> DryRun:
        rows, stages = lineup.in_order(ahead), self._stages
        queue = lineup.arrivals(rows)
        agreed = min(len(queue), (len(stages) - 1) * STAGE)
        if len(differences := (queue[:agreed] != self._placed[:agreed]).nonzero()[0]):
            agreed = int(differences[0])
        stage = agreed // STAGE
        run, rest = stages[stage].copy(now), lineup.at(rows[stage * STAGE :])
        if len(rest) >= STAGE:
            self._placed = queue
            del stages[stage + 1 :]
        for first in range(0, len(rest), STAGE):
            self._place(run, jobs := rest[first : first + STAGE])
            if len(jobs) == STAGE:
                stages.append(run.copy(now))
        return run

    def _place(self, run: DryRun, jobs: Sequence[Entry]) -> None:
        starts = []
        for entry in jobs:
            starts.append(start := run.earliest(entry))
            run.enter(entry, start)
            if not self._overtakes:
                run.opens = start
        run.first_start = min(run.first_start, *starts)
