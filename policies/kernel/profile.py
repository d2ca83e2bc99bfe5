"""Free capacity over time: the step function behind reservations and wait forecasts."""

from array import array
from collections.abc import Iterable

from peergrid.policies.model.timebase import FAR, NEVER


class Profile:
    """`free[i]` slots are free from `times[i]` until `times[i + 1]`, and the last time is NEVER.

    The first step begins at the present. Earlier times count as the present.
    """

    def __init__(self, times: Iterable[int], free: Iterable[int]) -> None:
        all_times, all_free = array("q", times), array("q", free)
        self.steps = len(all_free)
        all_free.append(0)
        self._times, self._free = all_times * 2, all_free * 2  # The second halves are spare room.
        # When `fits_now` last failed, it found only `_scarce` slots free at `_scarce_at`. That
        # rules out most later jobs without a search.
        self._scarce, self._scarce_at = 0, NEVER

    @property
    def times(self) -> list[int]:
        return [self._times[step] for step in range(self.steps + 1)]

    @property
    def free(self) -> list[int]:
        return [self._free[step] for step in range(self.steps)]

    def copy(self) -> "Profile":
        # An array takes bytes as they are, which is faster than a number at a time.
        return Profile(bytes(self._times[: self.steps + 1]), bytes(self._free[: self.steps]))

    def within(self, other: "Profile") -> "Profile":
        """Return the minimum of two profiles at each time. Both must begin at the same time."""
        starts = sorted({*self.times, *other.times} - {NEVER})
        free = [min(self.free_at(start), other.free_at(start)) for start in starts]
        return Profile([*starts, NEVER], free)

    def free_now(self) -> int:
        return self._free[0]

    def free_at(self, time: int) -> int:
        return self._free[self._step_at(time)]

    def fits_now(self, width: int, duration: int) -> bool:
        end, step = self._times[0] + duration, 0
        if width > self._scarce and end > self._scarce_at:
            return False
        while self._times[step] < end:
            if self._free[step] < width:
                self._scarce, self._scarce_at = self._free[step], self._times[step]
                return False
            step += 1
        return True

    def earliest(self, width: int, duration: int, not_before: int, held_from: int = FAR) -> int:
        """The first time at which `width` slots stay free for `duration`, or FAR if there is none.

        A job that already has a reservation at `held_from` may overlap that reservation, and never
        gets a later start.
        """
        start, end = not_before, min(not_before + duration, held_from)
        for step in range(self._step_at(not_before), self.steps):
            until = self._times[step + 1]
            if self._free[step] < width:
                if until >= held_from:
                    break
                start, end = until, min(until + duration, held_from)
            elif until >= end:
                return start
        return max(held_from, not_before)

    def add(self, start: int, end: int, slots: int) -> None:
        """Give back slots from `start` until `end`, or take them if `slots` is negative."""
        start = max(start, self._times[0])
        if start >= end:
            return
        first = self._split(start)
        last = self._split(end)
        for step in range(first, last):
            self._free[step] += slots
        if last < self.steps and self._free[last] == self._free[last - 1]:
            self._delete(last, 1)
        if first and self._free[first] == self._free[first - 1]:
            self._delete(first, 1)
        if slots > 0:
            self._scarce_at = NEVER

    def advance(self, now: int) -> None:
        """Forget what is past."""
        if self._times[1] <= now:
            self._delete(0, self._step_at(now))
        self._times[0], self._scarce_at = now, NEVER

    def _step_at(self, time: int) -> int:
        if time < self._times[1]:
            return 0
        low, high = 1, self.steps
        while high - low > 1:
            middle = (low + high) >> 1
            if self._times[middle] <= time:
                low = middle
            else:
                high = middle
        return low

    def _split(self, time: int) -> int:
        """Returns the step that begins at that time, which it makes if there is none."""
        if time >= NEVER:
            return self.steps
        step = self._step_at(time)
        if self._times[step] == time:
            return step
        if self.steps + 1 == len(self._times):
            self._times, self._free = array("q", self._times) * 2, array("q", self._free) * 2
        count = self.steps
        for place in range(count, step, -1):
            self._times[place + 1] = self._times[place]
        for place in range(count, step, -1):
            self._free[place] = self._free[place - 1]
        self._times[step + 1] = time
        self.steps += 1
        return step + 1

    def _delete(self, first: int, count: int) -> None:
        self.steps = left = self.steps - count
        for step in range(first, left + 1):
            self._times[step] = self._times[step + count]
        for step in range(first, left):
            self._free[step] = self._free[step + count]
