"""How much each user has had of late. The user who has had least, for their share, goes first.

Users are numbered as they come, and the use of all of them is one array, which accrues in one step.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from functools import reduce
from math import exp2, fsum
from operator import add
from typing import Any

import numpy as np

from peergrid.policies.timebase import SECOND
from .entry import Entry, User
from .fair_tree import FairTree, FloatArray
from .rules import Rules

# Use after some seconds, for one user or an array of them:
# (use, slots held, whether a job waits, seconds, half-life).
Accrual = Callable[[Any, Any, Any, float, float], Any]


def _decayed(use: Any, held: Any, waits: Any, seconds: float, half_life: float) -> Any:
    excess = use - held
    return held + (excess * exp2(-seconds / half_life) if seconds else excess)


def _at_present(use: Any, held: Any, waits: Any, seconds: float, half_life: float) -> Any:
    return held * 1.0


def _up_down(use: Any, held: Any, waits: Any, seconds: float, half_life: float) -> Any:
    """Up while the user has nodes, down while they are kept waiting, and else towards zero."""
    idle = use - np.clip(use, -seconds, seconds)
    return np.where(held, use + held * seconds, np.where(waits, use - seconds, idle))


ACCRUALS: dict[str, Accrual] = {
    "decay": _decayed,
    "tree": _decayed,
    "equal": _at_present,
    "up-down": _up_down,
}


class Users:
    def __init__(self, rules: Rules) -> None:
        self._rules, self._accrue = rules, ACCRUALS[rules.fairshare]
        self._half_life = rules.half_life / SECOND
        self._numbers: dict[User, int] = {}
        self._since = 0
        # By user, as of that time. The holders are the jobs that had slots.
        self._jobs = defaultdict[int, dict[Entry, None]](dict)
        self._holders = defaultdict[int, dict[Entry, float]](dict)
        self._use, self._held, self._waits, self._shares = (np.zeros(0) for _ in range(4))
        self._latest: tuple[int, FloatArray] | None = None  # the use at the time last asked about
        self._tree = FairTree() if rules.fairshare == "tree" else None

    def number(self, user: User) -> int:
        if (number := self._numbers.get(user)) is None:
            number = self._numbers[user] = len(self._numbers)
            if number == len(self._use):
                more, arrays = (0, number // 4 + 8), (self._use, self._held, self._waits)
                self._use, self._held, self._waits = (np.pad(array, more) for array in arrays)
                self._shares = np.pad(self._shares, more, constant_values=1)
                self._latest = None
            self._shares[number] = self._rules.user_shares.get(user[1], 1)
        return number

    def saved(self) -> dict[User, float]:
        uses = zip(self._numbers, self._use.tolist(), strict=False)
        return {user: use for user, use in uses if use}

    def restore(self, since: int, saved: Mapping[User, float]) -> None:
        self._since, self._latest = since, None
        for user, use in saved.items():
            number = self.number(user)
            self._use[number] = use

    def settle(self, now: int, changed: Collection[Entry], present: Container[Entry]) -> None:
        """Count use up to now. Since the last time, these jobs came, went, or changed size."""
        self._use, self._since, self._latest = self._use_at(now), now, None
        for entry in changed:
            user = self.number(entry.user)
            holders, is_present = self._holders[user], entry in present
            if holders.pop(entry, 0) or entry.slots:
                if is_present and entry.slots:
                    holders = self._holders[user] = _joined(holders, entry)
                self._held[user] = reduce(add, holders.values(), 0.0)
            jobs = self._jobs[user]
            if is_present:
                jobs[entry] = None
            else:
                jobs.pop(entry, None)
            self._waits[user] = len(jobs) > len(holders)
        if tree := self._tree:
            for entry in changed:
                jobs = self._jobs[user := self._numbers[entry.user]]
                if jobs and (entry in jobs or user in tree.accounts):
                    tree.file(user, next(reversed(jobs)))

    def standings(
        self, waiting: Mapping[int, Collection[Entry]], now: int
    ) -> tuple[FloatArray, float]:
        """By user; and the whole that those of the waiting users are parts of."""
        use = self._use_at(now)
        standings = use / self._shares if self._rules.user_shares else use
        if self._tree:
            return self._tree.ranks(use, standings, waiting)
        return standings, fsum(map(abs, map(standings.item, waiting))) or 1.0

    def next_turns(self, waiting: Iterable[int], now: int) -> dict[int, float]:
        """Each user's standing, with what their running jobs have yet to add to it."""
        use, turns = self._use_at(now), {}
        adds_up = self._accrue is not _at_present  # which counts a running job in full already
        for user in waiting:
            to_come = 0.0
            for entry in self._holders[user] if adds_up else ():
                to_come += self.charge(entry, user, self._since)
            turns[user] = use.item(user) / self._shares.item(user) + to_come
        return turns

    def charge(self, entry: Entry, user: int, now: int) -> float:
        """What the rest of the job would add to its user's standing."""
        held, seconds = entry.width + entry.gpu_charge, entry.left_at(now) / SECOND
        use = self._accrue(0, held, False, seconds, self._half_life)
        return float(use) / self._shares.item(user)

    def _use_at(self, now: int) -> FloatArray:
        if self._latest is None or self._latest[0] != now:
            seconds = (now - self._since) / SECOND
            use = self._accrue(self._use, self._held, self._waits, seconds, self._half_life)
            self._latest = now, use
        return self._latest[1]


def _joined(holders: dict[Entry, float], entry: Entry) -> dict[Entry, float]:
    """They stay in order of arrival, so that their sums are rounded alike however they started."""
    is_last = not holders or next(reversed(holders)).key[1] <= entry.key[1]
    holders[entry] = entry.slots + entry.gpu_charge
    return holders if is_last else dict(sorted(holders.items(), key=lambda held: held[0].key[1]))
