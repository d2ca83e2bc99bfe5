"""What is left of a limit over time, in one dry run of a scheduler."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from peergrid.policies.kernel.profile import Profile
from peergrid.policies.model.timebase import DAY, FAR, NEVER
from peergrid.policies.scheduler.rules import Window


def cap_over_time(
    most: tuple[int, ...], periods: tuple[Window, ...], now: int, until: int
) -> Profile:
    profile = _cap_by_day(most, periods, now // DAY, until // DAY + 1).copy()
    profile.advance(now)
    return profile


@lru_cache(maxsize=1024)
def _cap_by_day(
    most: tuple[int, ...], periods: tuple[Window, ...], first_day: int, last_day: int
) -> Profile:
    since, standing = first_day * DAY, most[0]
    profile = Profile((since, FAR, NEVER), (standing, NEVER))
    for window, own in zip(periods, most[1:], strict=True):
        for start, end in window.spans(since, last_day * DAY) if own != standing else ():
            profile.add(max(start, since), end, own - standing)
    return profile


class Budget:
    """Slot-time for each epoch. It is planned like a profile."""

    def __init__(self, each: int, epoch: int, began: int, spent: int) -> None:
        """Epochs are numbered from the present one, which `began` then."""
        self._each, self._epoch, self._began = each, epoch, began
        self._spent = Counter({0: spent})

    def earliest(self, width: int, duration: int, not_before: int) -> int:
        start, epoch, spent = not_before, self._epoch, self._spent
        while start < FAR and any(
            spent[number] + width * time > self._each
            for number, time in self._parts(start, start + duration)
        ):
            number, age = divmod(start - self._began, epoch)
            start = FAR if not age and number > max(spent) else start - age + epoch
        return start

    def advance(self, now: int) -> None:
        """Nothing is forgotten, since what was spent counts until its epoch ends."""

    def add(self, start: int, end: int, slots: int) -> None:
        for number, time in self._parts(start, end):
            self._spent[number] -= slots * time

    def _parts(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        epoch, start, end = self._epoch, start - self._began, end - self._began
        for number in range(start // epoch, (end - 1) // epoch + 1):
            yield number, min(end, (number + 1) * epoch) - max(start, number * epoch)
