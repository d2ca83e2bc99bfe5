"""The jobs that hold a machine's slots, and when their time limits end."""

from bisect import bisect_left, insort

from peergrid.policies.profile import Profile
from peergrid.policies.scheduler.entry import Entry
from peergrid.policies.timebase import NEVER


class FreeSlots:
    __slots__ = ("ends", "idle")

    def __init__(self, slots: int) -> None:
        self.idle = slots
        self.ends = [(NEVER, 0)]  # (end, width), sorted; the last stands for no job

    def occupy(self, entry: Entry, start: int) -> None:
        entry.end = start + entry.duration
        self.idle -= entry.width
        insort(self.ends, (entry.end, entry.width))

    def vacate(self, entry: Entry) -> None:
        del self.ends[bisect_left(self.ends, (entry.end or 0, entry.width))]
        self.idle += entry.width

    def expire(self, now: int) -> None:
        """Free the slots of jobs at their time limit: they cannot be running any longer."""
        ends = self.ends
        while ends[0][0] <= now:
            self.idle += ends.pop(0)[1]

    def shadow(self, width: int) -> tuple[int, int]:
        """When `width` slots will be free, and how many more than that are free then."""
        free, shadow = self.idle, 0
        for end, freed in self.ends:
            if free >= width and end > shadow:
                break
            free += freed
            shadow = end
        return shadow, free - width

    def work_left(self, now: int) -> int:
        return sum([(end - now) * width for end, width in self.ends])

    def profile(self, now: int) -> Profile:
        times, free = [now], [self.idle]
        for end, width in self.ends[:-1]:
            if end > times[-1]:
                times.append(end)
                free.append(free[-1])
            free[-1] += width
        return Profile([*times, NEVER], free)
