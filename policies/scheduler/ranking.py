"""The order of the queue at one moment.

A partition's tier comes first, and then the site's `rank`. Then come jobs past their `ageing`, and
then the `order`. Shares are a term of the priority, or under an order without one, come before it.

All jobs are scored at once, by the columns of `WaitingJobs`. Every sort is stable, so ties keep
their fixed order.
"""

import numpy as np
from numpy import frombuffer as column

from peergrid.policies.timebase import HOUR
from .entry import Entry
from .fair_tree import Floats
from .fairshare import Users
from .rules import SCORED_ORDERS, Rules
from .use import Use
from .waiting import Rows, WaitingJobs


def ranked(waiting: WaitingJobs, now: int, rules: Rules, use: Use, has_tiers: bool) -> Rows:
    if len(waiting.entries) < 2:
        return np.arange(len(waiting.entries))
    is_scored, accounts = rules.order in SCORED_ORDERS, use.accounts
    scores = _scores(waiting, now, rules, use.users) if is_scored else None
    # Where shares are enforced, a large one must not also outrank a small one's older jobs.
    if accounts and (is_scored or not accounts.are_enforced):
        owed = accounts.priorities(now)
        sums = [sum(owed[account.name] for account in e.accounts) for e in waiting.entries]
        scores = (0 if scores is None else scores) + rules.weights.shares * np.array(sums, float)
    if scores is None:
        rows = np.arange(len(waiting.entries))
    elif rules.order == "fairshare" and waiting.aged:  # which still use up their users' turns
        rows = np.lexsort((column(waiting.arrival), -scores))
    else:
        rows = (-scores).argsort(kind="stable")
    if rules.order == "fairshare" and use.users:
        rows = _in_turns(waiting, rows, now, use.users)
    if waiting.aged:
        rows = np.concatenate((np.arange(waiting.aged), rows[rows >= waiting.aged]))
    if has_tiers or rules.rank:
        rows = rows[np.lexsort((-column(waiting.rank)[rows], -column(waiting.tier)[rows]))]
    return rows


def _scores(waiting: WaitingJobs, now: int, rules: Rules, users: Users | None) -> Floats:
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
        scores = scores - weights.fairshare * standings[column(waiting.user, np.int64)] / total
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


def _in_turns(waiting: WaitingJobs, rows: Rows, now: int, users: Users) -> Rows:
    """Each job is ranked as if its user's earlier ones had ended, so that users take turns."""
    turns, standings = users.next_turns(waiting.by_user, now), []
    whose, charges = column(waiting.user, np.int64)[rows], column(waiting.charge)[rows]
    for user, charge in zip(whose.tolist(), charges.tolist(), strict=True):
        standings.append(standing := turns[user])
        turns[user] = standing + charge
    return rows[np.array(standings).argsort(kind="stable")]
