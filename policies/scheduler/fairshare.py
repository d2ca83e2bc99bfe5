"""How much each user has had of late. The user who has had least, for their share, goes first."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from math import exp2, fsum

from peergrid.policies.timebase import SECOND
from .entry import Entry, User
from .rules import Rules

# A user's use after some seconds: (use, slots held, whether a job waits, seconds, half-life).
Accrual = Callable[[float, float, bool, float, float], float]


def _decayed(use: float, held: float, waits: bool, seconds: float, half_life: float) -> float:
    return held + (use - held) * exp2(-seconds / half_life)


def _at_present(use: float, held: float, waits: bool, seconds: float, half_life: float) -> float:
    return held


def _up_down(use: float, held: float, waits: bool, seconds: float, half_life: float) -> float:
    """Up while the user has nodes, down while they are kept waiting, and else towards zero."""
    if held:
        return use + held * seconds
    if waits:
        return use - seconds
    return max(use - seconds, 0) if use > 0 else min(use + seconds, 0)


ACCRUALS: dict[str, Accrual] = {
    "decay": _decayed,
    "tree": _decayed,
    "equal": _at_present,
    "up-down": _up_down,
}


class Users:
    def __init__(self, rules: Rules) -> None:
        self._accrue = ACCRUALS[rules.fairshare]
        self._half_life = rules.half_life / SECOND
        self._shares = rules.user_shares
        self._is_tree = rules.fairshare == "tree"
        self._accounts: dict[User, str] = {}  # of each user's latest job
        self.use: dict[User, float] = {}
        self.since = 0
        self._waiting: set[User] = set()
        self._held: dict[User, float] = {}
        self.committed: dict[User, float] = {}  # what running jobs have yet to add to a standing

    def settle(self, now: int, entries: Iterable[Entry]) -> None:
        """Count use up to now, and go on from these jobs."""
        users = [*self.use, *self._held, *self._waiting]
        self.use = {user: use for user in users if (use := self._use_at(user, now))}
        self.since, self._held, self._waiting = now, {}, set()
        self.committed = {}
        for entry in entries:
            if self._is_tree:
                self._accounts[entry.user] = entry.terms.account.partition("/")[0]
            if entry.slots:
                held = entry.slots + entry.gpu_charge
                self._held[entry.user] = self._held.get(entry.user, 0) + held
                to_come = self.charge(entry, entry.left_at(now)) - self.charge(entry, 0)
                self.committed[entry.user] = self.committed.get(entry.user, 0) + to_come
            else:
                self._waiting.add(entry.user)

    def standing(self, user: User, now: int) -> float:
        return self._use_at(user, now) / self._shares.get(user[1], 1)

    def standings(self, waiting: Iterable[Entry], now: int) -> tuple[dict[User, float], float]:
        """Those of the jobs' users, and the whole that each is a part of."""
        standings = {entry.user: self.standing(entry.user, now) for entry in waiting}
        if self._is_tree and standings:
            return self._ranks([*self._accounts, *standings], now)
        return standings, fsum(map(abs, standings.values())) or 1.0

    def _ranks(self, users: Iterable[User], now: int) -> tuple[dict[User, float], float]:
        """Slurm's Fair Tree: users are ranked by their account's use, and then by their own."""
        standings = {user: self.standing(user, now) for user in users}
        accounts = {user: (user[0], self._accounts.get(user, "")) for user in standings}
        by_account = defaultdict[tuple[int, str], float](float)
        for user, account in accounts.items():
            by_account[account] += self._use_at(user, now)
        keys = {user: (by_account[accounts[user]], standings[user]) for user in standings}
        ranked = sorted(keys.values())
        return {user: bisect_left(ranked, key) for user, key in keys.items()}, len(ranked)

    def charge(self, entry: Entry, time: int) -> float:
        """What running the job for that long would add to its user's standing."""
        use = self._accrue(0, entry.width + entry.gpu_charge, False, time / SECOND, self._half_life)
        return use / self._shares.get(entry.terms.user, 1)

    def _use_at(self, user: User, now: int) -> float:
        held = self._held.get(user, 0)
        use, seconds = self.use.get(user, 0.0), (now - self.since) / SECOND
        return self._accrue(use, held, user in self._waiting, seconds, self._half_life)
