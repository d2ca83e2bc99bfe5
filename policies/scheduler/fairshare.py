"""How much each user has had of late. The user who has had least, for their share, goes first."""

from collections import Counter
from collections.abc import Callable, Iterable
from math import exp2

from peergrid.policies.scheduler.rules import Rules
from peergrid.policies.scheduler.task import Task
from peergrid.policies.timebase import SECOND

User = tuple[int, str]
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


class Usage:
    def __init__(self, rules: Rules) -> None:
        self._accrue = ACCRUALS[rules.fairshare]
        self._half_life = rules.half_life / SECOND
        self._shares = rules.user_shares
        self._use: dict[User, float] = {}
        self._since = 0
        self._waiting: set[User] = set()
        self._held = Counter[User]()
        self.committed: dict[User, float] = {}  # what running jobs have yet to add to a standing

    def settle(self, now: int, tasks: Iterable[Task]) -> None:
        """Count use up to now, and go on from these jobs."""
        users = [*self._use, *self._held, *self._waiting]
        self._use = {user: use for user in users if (use := self._use_at(user, now))}
        self._since, self._held, self._waiting = now, Counter(), set()
        self.committed = {}
        for task in tasks:
            if task.slots:
                self._held[task.user] += task.slots
                to_come = self.charge(task, task.left_at(now)) - self.charge(task, 0)
                self.committed[task.user] = self.committed.get(task.user, 0) + to_come
            else:
                self._waiting.add(task.user)

    def standing(self, user: User, now: int) -> float:
        return self._use_at(user, now) / self._shares.get(user[1], 1)

    def charge(self, task: Task, time: int) -> float:
        """What running the job for that long would add to its user's standing."""
        use = self._accrue(0, task.entry.width, False, time / SECOND, self._half_life)
        return use / self._shares.get(task.terms.user, 1)

    def _use_at(self, user: User, now: int) -> float:
        use, seconds = self._use.get(user, 0.0), (now - self._since) / SECOND
        return self._accrue(use, self._held[user], user in self._waiting, seconds, self._half_life)
