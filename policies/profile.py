"""Free capacity over time: the step function behind reservations and wait forecasts."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from .timebase import NEVER


class Profile:
    """A step function. `free[i]` slots are free from `times[i]` until `times[i + 1]`.

    The last step has the whole machine free and ends at NEVER. Callers ask only about
    widths that the machine has, and about times from the first step on.
    """

    __slots__ = ("free", "times")

    def __init__(self, times: Iterable[int], free: Iterable[int]) -> None:
        self.times = list(times)
        self.free = list(free)

    def copy(self) -> "Profile":
        return Profile(self.times, self.free)

    def free_at(self, time: int) -> int:
        return self.free[bisect_right(self.times, time) - 1]

    def lasts(self, width: int) -> int:
        """For how long from the first step on that many slots stay free."""
        for step, free in enumerate(self.free):
            if free < width:
                return self.times[step] - self.times[0]
        return NEVER

    def earliest(self, width: int, duration: int, not_before: int, held_from: int = NEVER) -> int:
        """The first time at which `width` slots stay free for `duration`.

        A job that already has a reservation at `held_from` may overlap it, and gets no later.
        """
        times, free = self.times, self.free
        step = bisect_right(times, not_before) - 1
        start = not_before
        while start < held_from:
            while free[step] < width:
                step += 1
                start = times[step]
            end = start + duration
            if end > held_from:
                end = held_from
            while free[step] >= width:
                step += 1
                if times[step] >= end:
                    return start if start < held_from else held_from
        return held_from

    def place(self, width: int, duration: int, not_before: int) -> int:
        """Reserve the earliest slot, and return its start."""
        start = self.earliest(width, duration, not_before)
        self.add(start, start + duration, -width)
        return start

    def add(self, start: int, end: int, slots: int) -> None:
        """Give back slots from `start` until `end`, or take them if `slots` is negative."""
        times, free = self.times, self.free
        first = bisect_left(times, start)
        if times[first] != start:
            times.insert(first, start)
            free.insert(first, free[first - 1])
        last = bisect_left(times, end, first)
        if times[last] != end:
            times.insert(last, end)
            free.insert(last, free[last - 1])
        for step in range(first, last):
            free[step] += slots
        if free[last] == free[last - 1]:
            del times[last], free[last]
        if first and free[first] == free[first - 1]:
            del times[first], free[first]

    def within(self, other: "Profile") -> "Profile":
        """The lesser of the two at each time. They begin together."""
        times = sorted({*self.times, *other.times})
        return Profile(times, (min(self.free_at(t), other.free_at(t)) for t in times[:-1]))

    def forget_before(self, now: int) -> None:
        past = bisect_right(self.times, now, 1) - 1
        del self.times[:past], self.free[:past]
