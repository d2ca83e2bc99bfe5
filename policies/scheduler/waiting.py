"""The jobs that wait for nodes, in their fixed order, with what ranks them kept in columns.

A job's row is filled in when it is added, so one whose width or limit changes must be added anew.
"""

from array import array
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from heapq import heappop, heappush
from math import inf

from .entry import ARRIVALS, Entry, by_key
from .fairshare import Users
from .order import aged_key
from .rules import Rules

SizeOf = Callable[[Entry], float]  # a job's share of the machine


class WaitingJobs:
    def __init__(self, rules: Rules, ageing: int | None, users: Users | None, size: SizeOf) -> None:
        self._rules, self._ageing, self._users, self._size = rules, ageing, users, size
        self.entries: list[Entry] = []  # by key
        self.aged = 0  # how many are past their `ageing`, and so come first
        self.widths: list[float] = [inf]  # of those that are not blocked, the least first
        self.by_user: dict[int, dict[Entry, None]] = {}
        self._coming_of_age: list[tuple[int, int, Entry]] = []  # a heap
        self._members: set[Entry] = set()
        self.width = array("d")  # infinite while the job is blocked
        self.submit, self.duration, self.arrival = array("d"), array("d"), array("d")
        self.tier, self.rank = array("d"), array("d")
        self.static, self.size = array("d"), array("d")  # two terms of the priority
        self.user, self.charge = array("q"), array("d")
        self.number = array("d")  # tells jobs apart, as a rounded `arrival` may not
        self.work = array("d")  # that forecasts count

    def __contains__(self, entry: Entry) -> bool:
        return entry in self._members

    def row(self, entry: Entry) -> int:
        return self.entries.index(entry, bisect_left(self.entries, entry.key, key=by_key))

    def comes_last(self, entry: Entry) -> bool:
        """Among the jobs that have yet to start, and are not blocked."""
        later = self.entries[self.row(entry) + 1 :]
        return all(other.is_blocked or other.end is not None for other in later)

    @contextmanager
    def visited_by(self, newcomer: Entry, now: int) -> Iterator[None]:
        """For a bid. A job's place depends on the others, and its user's standing moves theirs."""
        self._insert(newcomer, now)
        try:
            yield
        finally:
            self.discard(newcomer)

    def add(self, entry: Entry, now: int) -> None:
        self._insert(entry, now)
        if self._ageing is not None and not _is_aged(entry):
            heappush(self._coming_of_age, (entry.job.submit + self._ageing, entry.key[1], entry))

    def discard(self, entry: Entry) -> bool:
        """Says whether it was here."""
        if entry not in self._members:
            return False
        self._members.remove(entry)
        row = self.row(entry)
        self.aged -= row < self.aged
        del self.widths[bisect_left(self.widths, self.width[row])]
        if self._users:
            jobs = self.by_user[self.user[row]]
            del jobs[entry]
            if not jobs:
                del self.by_user[self.user[row]]
        del self.entries[row], self.width[row], self.submit[row], self.duration[row]
        del self.arrival[row], self.tier[row], self.rank[row], self.static[row], self.size[row]
        del self.user[row], self.charge[row], self.work[row], self.number[row]
        return True

    def age(self, now: int) -> None:
        coming = self._coming_of_age
        while coming and coming[0][0] <= now:
            _, arrival, entry = heappop(coming)
            if self.discard(entry):
                entry.key = aged_key(entry.job), arrival
                self._insert(entry, now)

    def _insert(self, entry: Entry, now: int) -> None:
        weights, user, charge = self._rules.weights, 0, 0.0
        if users := self._users:
            user = users.number(entry)
            self.by_user.setdefault(user, {})[entry] = None
            if self._rules.order == "fairshare":
                charge = users.charge(entry, user, now)
        row = bisect_left(self.entries, entry.key, key=by_key)
        self._members.add(entry)
        self.entries.insert(row, entry)
        self.aged += self._ageing is not None and _is_aged(entry)
        self.width.insert(row, inf if entry.is_blocked else entry.width)
        insort(self.widths, self.width[row])
        self.submit.insert(row, entry.job.submit)
        self.duration.insert(row, entry.duration)
        self.arrival.insert(row, entry.key[1])
        self.number.insert(row, entry.key[1] % ARRIVALS)
        self.tier.insert(row, entry.fit.partition.tier if entry.fit else 0)
        self.rank.insert(row, entry.rank)
        self.static.insert(row, weights.static * entry.priority)
        self.size.insert(row, weights.size and weights.size * self._size(entry))
        self.user.insert(row, user)
        self.charge.insert(row, charge)
        self.work.insert(row, entry.width * entry.left_at(now) * entry.is_counted)


def _is_aged(entry: Entry) -> bool:
    return entry.key[0] == aged_key(entry.job)
