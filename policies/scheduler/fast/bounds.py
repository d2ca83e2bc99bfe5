"""Searches in a profile that only fills up, each of which begins where earlier ones leave off.

A job cannot start sooner than a job of its width, and no longer than it, could before.
"""

from bisect import bisect_right

from peergrid.policies.profile import Profile

FEW_STEPS = 40  # in a profile of no more, a search costs less than a note of it


class Bounds:
    __slots__ = ("_by_width",)

    def __init__(self) -> None:
        self._by_width: dict[int, tuple[list[int], list[int]]] = {}  # durations and starts, rising

    def clear(self) -> None:
        """For when the profile has gained room."""
        self._by_width.clear()

    def earliest(self, profile: Profile, width: int, duration: int, now: int) -> int:
        if len(profile.free) <= FEW_STEPS:
            return profile.earliest(width, duration, now)
        durations, starts = self._by_width.get(width) or self._by_width.setdefault(width, ([], []))
        place = bisect_right(durations, duration)
        bound = max(starts[place - 1], now) if place else now
        if (start := profile.earliest(width, duration, bound)) > bound:
            outdone = slice(place, bisect_right(starts, start, place))
            durations[outdone], starts[outdone] = (duration,), (start,)
        return start
