"""A dry run of the queue, which gives the approximate wait (AWT) of one more job."""

from collections.abc import Iterable

from peergrid.policies.profile import Profile
from peergrid.policies.scheduler.entry import Entry
from peergrid.policies.timebase import NEVER


class Forecast:
    """The profile that is left once the given jobs are placed in order, by their estimates."""

    def __init__(self, now: int, profile: Profile, queue: Iterable[Entry], overtakes: bool) -> None:
        self.profile = profile
        self.starts: dict[Entry, int] = {}
        self.last_key: tuple[float, int] = (-NEVER, 0)
        self._overtakes = overtakes
        self._opens = now  # without backfilling, nothing starts before the job ahead of it
        self._first_start: int | None = NEVER
        # By width, the last (duration, start): a job at least as long cannot start sooner.
        self._bounds: dict[int, tuple[int, int]] = {}
        for entry in queue:
            self.append(entry, now)

    def append(self, entry: Entry, now: int) -> None:
        width, duration = entry.width, entry.duration
        start = self.earliest(entry, now)
        self.profile.add(start, start + duration, -width)
        self.starts[entry] = start
        self.last_key = entry.key
        self._bounds[width] = (duration, start)
        self._first_start = None
        if not self._overtakes:
            self._opens = start

    def earliest(self, entry: Entry, now: int) -> int:
        width, duration = entry.width, entry.duration
        not_before = now if now > self._opens else self._opens
        bound = self._bounds.get(width)
        if bound and duration >= bound[0] and bound[1] > not_before:
            not_before = bound[1]
        return self.profile.earliest(width, duration, not_before)

    def absorb_starts(self, started: list[Entry], now: int) -> bool:
        """Note these starts, and say whether they were foreseen, so that the rest still holds."""
        self._first_start = None
        return all(self.starts.pop(entry, None) == now for entry in started)

    def holds_at(self, now: int) -> bool:
        """False once a job has missed the start that was foreseen for it."""
        if self._first_start is None:
            self._first_start = min(self.starts.values(), default=NEVER)
        return now <= self._first_start
