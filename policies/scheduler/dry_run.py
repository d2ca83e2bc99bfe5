"""Placing waiting jobs one after another in a profile of free slots, by their estimates."""

from collections.abc import Sequence

from peergrid.policies.profile import Profile
from peergrid.policies.timebase import NEVER
from .entry import Entry

STAGE = 32  # jobs between the points that a kept dry run can go on from


class DryRun:
    __slots__ = ("_bounds", "first_start", "free", "last_start", "now", "opens")

    def __init__(self, free: Profile, now: int) -> None:
        """It takes the profile over."""
        free.forget_before(now)
        free.times[0] = now
        self.free, self.now = free, now
        self.opens = now  # nothing starts earlier
        self.first_start, self.last_start = NEVER, now
        # By width, the last (duration, start) found: a job at least as long cannot start sooner.
        self._bounds: dict[int, tuple[int, int]] = {}

    @property
    def room(self) -> int:
        return self.free.free[0]

    def copy(self, now: int) -> "DryRun":
        """To go on with at a time that is not after its first start."""
        other = DryRun(self.free.copy(), now)
        other.opens, other._bounds = max(now, self.opens), self._bounds.copy()
        other.first_start, other.last_start = self.first_start, max(now, self.last_start)
        return other

    def earliest(self, entry: Entry) -> int:
        width, duration, start = entry.width, entry.duration, self.opens
        bound = self._bounds.get(width)
        if bound and duration >= bound[0] and bound[1] > start:
            start = bound[1]
        start = self.free.earliest(width, duration, start)
        self._bounds[width] = duration, start
        return start

    def enter(self, entry: Entry, start: int) -> None:
        self.free.add(start, start + entry.duration, -entry.width)

    def fits_now(self, entry: Entry) -> bool:
        return entry.duration <= self.free.lasts(entry.width)


class KeptDryRun:
    """Bids for one queue share their work, as far as they agree on the jobs that are ahead."""

    def __init__(self, free: Profile, now: int, overtakes: bool) -> None:
        self._overtakes = overtakes
        self._placed: list[Entry] = []
        self._stages = [DryRun(free.copy(), now)]  # after every STAGE of those

    def holds_at(self, now: int) -> bool:
        """False once a job has missed the start that was foreseen for it."""
        return now <= self._stages[-1].first_start

    def after(self, queue: Sequence[Entry], now: int) -> DryRun:
        placed, stages, done = self._placed, self._stages, 0
        while done < len(placed) and placed[done : done + STAGE] == queue[done : done + STAGE]:
            done += STAGE
        run = stages[done // STAGE].copy(now)
        while jobs := queue[done : done + STAGE]:
            self._place(run, jobs)
            if len(jobs) == STAGE:
                placed[done:], stages[done // STAGE + 1 :] = jobs, [run.copy(now)]
            done += STAGE
        return run

    def _place(self, run: DryRun, jobs: Sequence[Entry]) -> None:
        starts = []
        for entry in jobs:
            starts.append(start := run.earliest(entry))
            run.enter(entry, start)
            if not self._overtakes:
                run.opens = start
        run.first_start = min(run.first_start, *starts)
        run.last_start = max(run.last_start, *starts)
