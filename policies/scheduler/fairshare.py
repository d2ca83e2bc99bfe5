"""How much each user has had of late. The user who has had least, for their share, goes first."""

from collections import Counter
from collections.abc import Callable, Iterable
from math import exp2

from peergrid.policies.timebase import SECOND
from .entry import Entry, User
from .rules import Rules

# A user's use after some seconds: (use, slots held, whether a job waits, seconds, half-life).
Accrual = Callable[[float, int, bool, float, float], float]


def _decayed(use: float, held: int, waits: bool, seconds: float, half_life: float) -> float:
    return held + (use - held) * exp2(-seconds / half_life)


def _at_present(use: float, held: int, waits: bool, seconds: float, half_life: float) -> float:
    return held


def _up_down(use: float, held: int, waits: bool, seconds: float, half_life: float) -> float:
    """Up while the user has nodes, down while they are kept waiting, and else towards zero."""
    if held:
        return use + held * seconds
    if waits:
        return use - seconds
    return max(use - seconds, 0) if use > 0 else min(use + seconds, 0)


ACCRUALS: dict[str, Accrual] = {"decay": _decayed, "equal": _at_present, "up-down": _up_down}


class Users:
    def __init__(self, rules: Rules) -> None:
        self._accrue = ACCRUALS[rules.fairshare]
        self._half_life = rules.half_life / SECOND
        self._shares = rules.user_shares
        self.use: dict[User, float] = {}
        self.since = 0
        self._waiting: set[User] = set()
        self._held = Counter[User]()
        self.committed: dict[User, float] = {}  # what running jobs have yet to add to a standing

    def settle(self, now: int, entries: Iterable[Entry]) -> None:
        """Count use up to now, and go on from these jobs."""
        users = [*self.use, *self._held, *self._waiting]
        self.use = {user: use for user in users if (use := self._use_at(user, now))}
        self.since, self._held, self._waiting = now, Counter(), set()
        self.committed = {}
        for entry in entries:
            if entry.slots:
                self._held[entry.user] += entry.slots
                to_come = self.charge(entry, entry.left_at(now)) - self.charge(entry, 0)
                self.committed[entry.user] = self.committed.get(entry.user, 0) + to_come
            else:
                self._waiting.add(entry.user)

    def standing(self, user: User, now: int) -> float:
        return self._use_at(user, now) / self._shares.get(user[1], 1)

    def charge(self, entry: Entry, time: int) -> float:
        """What running the job for that long would add to its user's standing."""
        use = self._accrue(0, entry.width, False, time / SECOND, self._half_life)
        return use / self._shares.get(entry.terms.user, 1)

    def _use_at(self, user: User, now: int) -> float:
        use, seconds = self.use.get(user, 0.0), (now - self.since) / SECOND
        return self._accrue(use, self._held[user], user in self._waiting, seconds, self._half_life)
