"""The order of the queue at one moment.

Jobs are sorted first by their partition's tier, and then by the site's `rank` expression. Among
equals, the jobs that have waited longer than `ageing` go first, and the rest follow the site's
`order`. The shares of the site's agreement add a term to a job's priority. If the order has no
priorities, the shares count before the order does. Jobs that tie keep their order in `Waiting`.
"""

from array import array
from math import inf
from typing import Any

import numpy as np

from peergrid.policies.model.timebase import HOUR
from peergrid.policies.scheduler.fairshare import Users
from peergrid.policies.scheduler.rules import SCORED_ORDERS, Rules
from peergrid.policies.scheduler.vo_shares import VoShares
from .entry import Entry
from .plan import Plan
from .waiting import Waiting


class Ranking:
    """`rank` gives each waiting job a key, which holds until a job is added or removed."""

    def __init__(
        self,
        plan: Plan,
        waiting: Waiting,
        rules: Rules,
        users: Users | None,
        accounts: VoShares | None,
        has_tiers: bool,
    ) -> None:
        self._plan, self._waiting, self._rules = plan, waiting, rules
        self._users, self._accounts = users, accounts
        self._is_scored = rules.order in SCORED_ORDERS
        self._takes_turns = rules.order == "fairshare"
        # Enforced shares are not also added to an order that has no priorities. Otherwise the jobs
        # of an account with a large share would overtake older jobs of one with a small share.
        self.is_enforced = accounts is not None and accounts.are_enforced
        self._adds_shares = accounts is not None and (self._is_scored or not self.is_enforced)
        self._has_classes = has_tiers or bool(rules.rank)
        self.is_fixed = not (self._is_scored or self._adds_shares or self._has_classes)
        self.changes_with_time = self._is_scored or accounts is not None
        weights = rules.weights
        self._static, self._age, self._size = weights.static, weights.age, weights.size
        self._expansion, self._fairshare = weights.expansion, weights.fairshare
        self._max_age: float = rules.max_age or inf
        self._array = np.zeros(0)  # This is a view of `_keys`, so that NumPy can sort them.
        self._by_user: Any  # This holds each user's standing or next turn, by the user's number.
        self.work_ahead = 0.0  # This is the work of the jobs that `ahead_of` last counted.

    def rank(self) -> None:
        entries, count, now = self._waiting.entries, len(self._waiting.entries), self._plan.now
        if self.is_fixed or count < 2:
            return
        if count > len(self._array):
            self._keys = keys = array("d", [0.0]) * (2 * count)
            self._array = np.frombuffer(keys)
        if self._is_scored:
            self._score(now, self._plan.slots)
        else:
            self._array[:count] = 0
        if self._adds_shares and self._accounts is not None:
            priorities = self._accounts.priorities(now)
            for row in range(count):
                owed = sum([priorities[account.name] for account in entries[row].accounts])
                self._keys[row] -= self._rules.weights.shares * owed
        if self._takes_turns:
            self._take_turns(now)
        for row in range(self._waiting.aged):
            self._keys[row] = -inf
        if self._has_classes:
            ranks, tiers = [-e.rank for e in entries], [-e.tier for e in entries]
            self._rows = np.lexsort((self._array[:count], np.array(ranks), np.array(tiers)))
            self._number_in_order()

    def ahead_of(self, row: int) -> int:
        """Count the jobs ahead of the one in `row`, leaving out those that forecasts ignore."""
        waiting, count = self._waiting, len(self._waiting.entries)
        if count < 2 or (self.is_fixed and row == count - 1):
            self.work_ahead = waiting.work - waiting.entries[row].work
            return waiting.counted - waiting.entries[row].is_counted
        ahead, work = 0, 0.0
        for other in range(row if self.is_fixed else count):
            if (
                self.is_fixed
                or self._keys[other] < self._keys[row]
                or (self._keys[other] == self._keys[row] and other < row)
            ):
                entry = waiting.entries[other]
                ahead += entry.is_counted
                work += entry.work
        self.work_ahead = work
        return ahead

    def in_order(self, blocked_too: bool) -> list[Entry]:
        """Return the waiting jobs in order.

        The result may be the queue's own list, so do not change it. It may include blocked jobs
        even if `blocked_too` is false.
        """
        queue, count = self._waiting.entries, len(self._waiting.entries)
        if count > 1 and not self.is_fixed:
            self._rows = self._array[:count].argsort(kind="stable")
            queue = [queue[self._rows[place]] for place in range(count)]
        if self.is_enforced and self._accounts is not None:
            queue = [entry for entry in queue if blocked_too or not entry.is_blocked]
            queue = self._accounts.entitled_first(queue, self._plan.running, self._plan.now)
        return queue

    def up_to(self, row: int) -> list[Entry]:
        """Return the waiting jobs in order, at least as far as the job in `row`."""
        queue, count = self._waiting.entries, len(self._waiting.entries)
        if count < 2 or self.is_fixed or self.is_enforced:
            return self.in_order(True)
        rows = (self._array[:count] <= self._keys[row]).nonzero()[0]
        self._rows = rows[self._array[rows].argsort(kind="stable")]
        return [queue[self._rows[place]] for place in range(len(self._rows))]

    def _score(self, now: int, slots: int) -> None:
        """Set each job's key to minus its score, since the lowest key goes first."""
        entries, whole = self._waiting.entries, 1.0
        periods = [period for period in self._rules.periods if period.window.span_at(now)]
        if self._fairshare and self._users is not None:
            self._by_user, whole = self._users.standings(self._waiting.by_user, now)
        has_periods = len(periods) > 0
        for row in range(len(entries)):
            entry = entries[row]
            score, waited = self._static * entry.priority, now - entry.submit
            if has_periods:
                queues = entry.queue.name, entry.terms.queue
                extra = sum([p.priority for p in periods if p.covers(queues, entry.duration)])
                score += extra
            if self._age:
                score += self._age * min(waited, self._max_age) / HOUR
            if self._size:
                size = entry.width / max(slots, 1)
                score += self._size * ((size + entry.node_share) / 2 if entry.node_share else size)
            if self._expansion:
                score += self._expansion * (1.0 + waited / entry.duration)
            if self._fairshare:
                score -= self._fairshare * self._by_user[entry.number] / whole
            self._keys[row] = -score

    def _take_turns(self, now: int) -> None:
        """Each job is ranked as if its user's earlier ones had ended, so that users take turns."""
        assert self._users is not None
        entries, count = self._waiting.entries, len(self._waiting.entries)
        turns = self._users.next_turns(self._waiting.by_user, now)
        self._by_user = array("d", [0.0]) * (max(turns) + 1)
        for user in turns:
            self._by_user[user] = turns[user]
        is_in_order = not self._waiting.aged
        for row in range(count):
            is_in_order = is_in_order and self._keys[row] == self._keys[0]
        if not is_in_order:
            arrivals = np.array([float(entry.key[1]) for entry in entries])
            self._rows = by_score = np.lexsort((arrivals, self._array[:count]))
        for place in range(count):
            entry = entries[place if is_in_order else self._rows[place]]
            self._keys[place] = self._by_user[entry.number]
            self._by_user[entry.number] += entry.charge
        if not is_in_order:
            self._rows = by_score[self._array[:count].argsort(kind="stable")]
            self._number_in_order()

    def _number_in_order(self) -> None:
        """Give keys that put the rows in the order of `_rows`."""
        for place in range(len(self._rows)):
            self._keys[self._rows[place]] = place
