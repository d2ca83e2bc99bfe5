"""The jobs that wait for nodes, in their fixed order.

A job's work and its charge in fair share are worked out once, when it is added. So a job whose
width or time limit changes must be removed and added again.
"""

from bisect import bisect_left
from heapq import heappop, heappush
from math import inf

from peergrid.policies.scheduler.fairshare import Users
from peergrid.policies.scheduler.order import aged_key
from . import NOWHERE
from .entry import Entry, by_key


class Waiting:
    """One site's queue, with the totals that passes and bids need."""

    def __init__(self, ageing: int | None, users: Users | None, takes_turns: bool) -> None:
        """Under `takes_turns`, a user's waiting jobs count towards that user's use."""
        self.entries: list[Entry] = []  # The jobs are sorted by their keys.
        self.aged = 0  # This many jobs have waited longer than `ageing`, and so come first.
        self.unblocked = 0
        # These are the number of jobs that forecasts count, and their slot-time.
        self.counted, self.work = 0, 0.0
        # These bounds cover all the jobs that have ever waited here.
        self.least_urgency, self.most_urgency = inf, -inf
        self.has_limits = False  # Some job with claims or limits has waited.
        self.by_user: dict[int, dict[Entry, None]] = {}
        # Where promises are made, these jobs have come or have lost one since the last pass.
        self.unpromised: dict[Entry, None] | None = None
        # For each width, this has a heap of the jobs by length, which may list jobs that have left.
        self._by_width: dict[int, list[tuple[int, int, Entry]]] | None = None
        self._additions_left = 0
        self._ageing, self._users, self._takes_turns = ageing, users, takes_turns
        # This is a heap of the times at which jobs will have waited for `ageing`.
        self._coming_of_age: list[tuple[int, int, int, Entry]] = []

    def add(self, entry: Entry, now: int) -> None:
        self.insert(entry, now)
        self._lose_promise(entry)
        if self._by_width is not None:
            self._index(entry, now)
        self.least_urgency = min(self.least_urgency, entry.urgency)
        self.most_urgency = max(self.most_urgency, entry.urgency)
        if entry.claims or entry.limits or entry.counts_towards:
            self.has_limits = True
        if self._ageing is not None and not self._is_aged(entry):
            of_age = entry.job.submit + self._ageing
            heappush(self._coming_of_age, (of_age, entry.key[1], id(entry), entry))

    def discard(self, entry: Entry) -> bool:
        """Remove the job if it is waiting, and return whether it was."""
        if not entry.is_waiting:
            return False
        self.remove(entry, self.row(entry))
        self._lose_promise(entry)
        return True

    def set_blocked(self, entry: Entry, is_blocked: bool) -> None:
        if entry.is_waiting:
            self.unblocked += entry.is_blocked - is_blocked
        entry.is_blocked = is_blocked
        self._lose_promise(entry)

    def comes_last(self, entry: Entry) -> bool:
        """Whether the job is last among those that have yet to start and are not blocked."""
        for row in range(self.row(entry) + 1, len(self.entries)):
            if not self.entries[row].is_blocked and self.entries[row].end is None:
                return False
        return True

    def shortest(self, most_width: int, now: int) -> list[Entry]:
        """Return the shortest job of each width up to `most_width`, of those not yet on nodes."""
        if self._by_width is None:
            self._by_width, self._additions_left = {}, 3 * len(self.entries) + 1
            for entry in self.entries:
                self._index(entry, now)
        found = []
        for width, heap in self._by_width.items():
            while heap and width <= most_width:
                entry = heap[0][2]
                is_unchanged = entry.width == width and entry.left_at(now) == heap[0][0]
                if is_unchanged and entry.is_waiting and entry.lane == NOWHERE:
                    found.append(entry)
                    break
                heappop(heap)
        return found

    def age(self, now: int) -> None:
        """Move the jobs that have waited for `ageing` ahead of all that have not."""
        while self._coming_of_age and self._coming_of_age[0][0] <= now:
            entry = heappop(self._coming_of_age)[3]
            if entry.is_waiting:
                self.remove(entry, self.row(entry))
                entry.key = aged_key(entry.job), entry.key[1]
                self.insert(entry, now)

    def row(self, entry: Entry) -> int:
        last = len(self.entries) - 1
        if self.entries[0] is entry:
            return 0
        if self.entries[last] is entry:
            return last
        return self.entries.index(entry, bisect_left(self.entries, entry.key, key=by_key))

    def insert(self, entry: Entry, now: int) -> int:
        """Put a job in the queue and return its row. A forecast uses this for a trial job."""
        row = len(self.entries)
        if row and not self.entries[row - 1].key < entry.key:
            row = bisect_left(self.entries, entry.key, key=by_key)
        self.entries.insert(row, entry)
        entry.is_waiting = True
        entry.work = float(entry.width) * entry.left_at(now) if entry.is_counted else 0.0
        self.work += entry.work
        self.counted += entry.is_counted
        self.unblocked += not entry.is_blocked
        self.aged += self._is_aged(entry)
        if self._users is not None:
            entry.number = self._users.number(entry)
            self.by_user.setdefault(entry.number, {})[entry] = None
            if self._takes_turns:
                entry.charge = self._users.charge(entry, entry.number, now)
        return row

    def remove(self, entry: Entry, row: int) -> None:
        del self.entries[row]
        entry.is_waiting = False
        self.counted -= entry.is_counted
        # The sum is reset when no job counts, so that rounding errors do not pile up.
        self.work = self.work - entry.work if self.counted else 0.0
        self.unblocked -= not entry.is_blocked
        self.aged -= row < self.aged
        if self._users is not None:
            jobs = self.by_user[entry.number]
            del jobs[entry]
            if not jobs:
                del self.by_user[entry.number]

    def _index(self, entry: Entry, now: int) -> None:
        assert self._by_width is not None
        heappush(self._by_width.setdefault(entry.width, []), (entry.left_at(now), id(entry), entry))
        self._additions_left -= 1
        if not self._additions_left:  # This frees the jobs that have left.
            self._by_width = None

    def _lose_promise(self, entry: Entry) -> None:
        entry.promise = None
        if self.unpromised is None:
            return
        if entry.booking is not None or (entry.is_waiting and not entry.is_blocked):
            self.unpromised[entry] = None
        else:
            self.unpromised.pop(entry, None)

    def _is_aged(self, entry: Entry) -> bool:
        return self._ageing is not None and entry.key[0] == aged_key(entry.job)
