"""The order of the queue at one moment.

A partition's tier comes first, and then the site's `rank`. Then come jobs past their `ageing`, and
then the `order`. Shares are a term of the priority, or under an order without one, come before it.

All jobs are scored at once, by the columns of `WaitingJobs`. Ties keep their fixed order.
"""

from math import inf

import numpy as np
from numpy import frombuffer as column
from numpy.typing import NDArray

from peergrid.policies.timebase import HOUR
from .entry import Entry
from .fairshare import Users
from .lineup import FloatArray, Lineup, RowArray
from .rules import SCORED_ORDERS, Rules
from .use import Use
from .waiting import WaitingJobs


def ranked(waiting: WaitingJobs, now: int, rules: Rules, use: Use, has_tiers: bool) -> Lineup:
    count, is_scored, accounts = len(waiting.entries), rules.order in SCORED_ORDERS, use.accounts
    if count < 2:
        return Lineup(waiting, np.zeros(count))
    keys = -_scores(waiting, now, rules, use.users) if is_scored else np.zeros(count)
    # Where shares are enforced, a large one must not also outrank a small one's older jobs.
    if accounts and (is_scored or not accounts.are_enforced):
        owed = accounts.priorities(now)
        sums = [sum(owed[account.name] for account in e.accounts) for e in waiting.entries]
        keys -= rules.weights.shares * np.array(sums, float)
    if rules.order == "fairshare" and use.users:
        keys = _in_turns(waiting, keys, now, use.users)
    if waiting.aged:
        keys[: waiting.aged] = -inf
    if has_tiers or rules.rank:
        keys = _places(np.lexsort((keys, -column(waiting.rank), -column(waiting.tier))))
    return Lineup(waiting, keys)


def _scores(waiting: WaitingJobs, now: int, rules: Rules, users: Users | None) -> FloatArray:
    weights, scores = rules.weights, column(waiting.static)
    if rules.periods:
        scores = scores + _of_the_hour(waiting.entries, now, rules)
    if weights.age or weights.expansion:
        waited = float(now) - column(waiting.submit)
    if weights.age:
        counted = np.minimum(waited, float(rules.max_age)) if rules.max_age else waited
        scores = scores + weights.age * counted / float(HOUR)
    if weights.size:
        scores = scores + column(waiting.size)
    if weights.expansion:
        scores = scores + weights.expansion * (1.0 + waited / column(waiting.duration))
    if weights.fairshare and users:
        standings, total = users.standings(waiting.by_user, now)
        scores = (
            scores - weights.fairshare * column(standings)[column(waiting.user, np.int64)] / total
        )
    return scores


def _of_the_hour(entries: list[Entry], now: int, rules: Rules) -> list[float]:
    periods = [period for period in rules.periods if period.window.span_at(now)]
    return [
        sum(
            period.priority
            for period in periods
            if period.queue in (None, entry.queue.name, entry.terms.queue)
            and entry.duration <= (period.max_time or entry.duration)
        )
        for entry in entries
    ]


def _in_turns(waiting: WaitingJobs, keys: FloatArray, now: int, users: Users) -> FloatArray:
    """Each job is ranked as if its user's earlier ones had ended, so that users take turns."""
    turns = users.next_turns(waiting.by_user, now)
    whose, charges = column(waiting.user, np.int64), column(waiting.charge)
    if not (waiting.aged or np.count_nonzero(keys != keys[0])):  # the rows are in order already
        return _running_sums(waiting, turns, whose, charges)
    rows = np.lexsort((column(waiting.arrival), keys))
    standings = _running_sums(waiting, turns, whose[rows], charges[rows])
    return _places(rows[standings.argsort(kind="stable")])


def _running_sums(
    waiting: WaitingJobs, turns: dict[int, float], whose: NDArray[np.int64], charges: FloatArray
) -> FloatArray:
    """For each job, its user's next turn plus the charges of their earlier jobs."""
    # Narrow numbers are sorted in linear time.
    grouped = whose.astype(np.min_scalar_type(max(turns))).argsort(kind="stable")
    sums, end = np.empty(len(grouped)), 0
    sums[1:] = charges[grouped[:-1]]
    for user in sorted(turns):
        start, end = end, end + len(waiting.by_user[user])
        sums[start] = turns[user]
        if end > start + 1:
            np.add.accumulate(own := sums[start:end], out=own)
    sums[grouped] = sums.copy()
    return sums


def _places(rows: RowArray) -> FloatArray:
    """Keys that give this order."""
    places = np.empty(len(rows))
    places[rows] = np.arange(len(rows))
    return places
