"""No backfilling: jobs start strictly in queue order. The other disciplines extend this."""

from bisect import bisect_left, insort
from operator import attrgetter

from peergrid.policies.profile import Profile
from peergrid.policies.scheduler.entry import Entry
from peergrid.policies.scheduler.free_slots import FreeSlots

by_rank = attrgetter("rank")


class Strict:
    overtakes = False  # whether a job may start before one that is ahead of it
    reserves = False  # whether it keeps a plan of its own, which a cached forecast would miss

    def __init__(self, floor: FreeSlots) -> None:
        self.floor = floor
        self.queue: list[Entry] = []

    def add(self, entry: Entry) -> bool:
        """Queue a job, and say whether its arrival calls for a pass."""
        queue = self.queue
        if queue and entry.rank < queue[-1].rank:
            insort(queue, entry, key=by_rank)
            return True
        queue.append(entry)
        return entry.width <= self.floor.idle

    def remove(self, entry: Entry) -> None:
        del self.queue[bisect_left(self.queue, entry.rank, key=by_rank)]

    def start_jobs(self, now: int) -> list[Entry]:
        """One pass: move jobs from the queue to the floor, and return them."""
        queue, floor = self.queue, self.floor
        started = []
        while queue and queue[0].width <= floor.idle:
            entry = queue.pop(0)
            floor.occupy(entry, now)
            started.append(entry)
        if len(queue) > 1 and floor.idle > 0:
            self.backfill(now, started)
        return started

    def backfill(self, now: int, started: list[Entry]) -> None:
        """Start jobs from behind a head that does not fit."""

    def rerank(self, entry: Entry, rank: tuple[float, int]) -> None:
        index = bisect_left(self.queue, entry.rank, key=by_rank)
        is_queued = index < len(self.queue) and self.queue[index] is entry
        entry.rank = rank
        if is_queued:
            insort(self.queue, self.queue.pop(index), key=by_rank)

    def promised(self, entry: Entry) -> int | None:
        """The start that is reserved for a job, if any."""
        return None

    def withdraw(self, entry: Entry, now: int) -> None:
        """A job leaves the queue without starting."""
        self.remove(entry)

    def ended(self, now: int, free_from: int, end: int, width: int) -> None:
        """Slots that were taken until `end` are free from `free_from`, now or later."""

    def floor_changed(self, now: int) -> None:
        """The floor changed other than by a start or an end."""

    def commitments(self, now: int) -> tuple[Profile, list[Entry]]:
        """The capacity that is not yet promised, and the jobs that have no promise."""
        return self.floor.profile(now), self.queue
