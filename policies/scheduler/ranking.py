"""The order of the queue at one moment.

The site's `rank` comes first. Then come jobs past their `ageing`, and then the `order`.
Shares are a term of the priority, or under an order without priorities, come before it.
"""

from collections.abc import Sequence
from math import fsum

from peergrid.policies.timebase import HOUR
from .entry import Entry, User
from .fairshare import Users
from .order import aged_key
from .rules import SCORED_ORDERS, Rules
from .use import Use


def in_order(
    entries: Sequence[Entry],
    running: Sequence[Entry],
    now: int,
    rules: Rules,
    use: Use,
    slots: int,
    blocked_too: bool,
) -> list[Entry]:
    accounts, users = use.accounts, use.users
    # Where shares are enforced, a large one must not also outrank a small one's older jobs.
    is_weighed = accounts and (not accounts.are_enforced or rules.order in SCORED_ORDERS)
    by_account = accounts.priorities(now) if accounts and is_weighed else {}

    def owed(entry: Entry) -> float:
        return rules.weights.shares * sum(by_account[account.name] for account in entry.accounts)

    keys: dict[Entry, tuple[float, ...]]
    if rules.order in SCORED_ORDERS:
        scores = _scores(entries, now, rules, users, slots)
        keys = {entry: (-scores[entry] - owed(entry), entry.key[1]) for entry in entries}
    elif by_account:
        keys = {entry: (-owed(entry), *entry.key) for entry in entries}
    else:
        keys = {entry: entry.key for entry in entries}
    if rules.order == "fairshare":
        keys = _in_turns(sorted(entries, key=keys.__getitem__), now, users)

    def key(entry: Entry) -> tuple[float, ...]:
        if entry.key[0] == aged_key(entry.job):
            return -entry.rank, *entry.key
        return -entry.rank, 0, *keys[entry]

    queue = [entry for entry in sorted(entries, key=key) if blocked_too or not entry.is_blocked]
    return (
        accounts.entitled_first(queue, running, now)
        if accounts and accounts.are_enforced
        else queue
    )


def _scores(
    entries: Sequence[Entry], now: int, rules: Rules, users: Users, slots: int
) -> dict[Entry, float]:
    weights = rules.weights
    periods = [period for period in rules.periods if period.window.span_at(now)]
    standings = {
        entry.user: users.standing(entry.user, now) for entry in entries if weights.fairshare
    }
    total = fsum(map(abs, standings.values())) or 1.0

    def score(entry: Entry) -> float:
        waited = now - entry.job.submit
        of_the_hour = sum(
            period.priority
            for period in periods
            if period.queue in (None, entry.queue.name, entry.terms.queue)
            and entry.duration <= (period.max_time or entry.duration)
        )
        return (
            weights.static * entry.priority
            + of_the_hour
            + weights.age * waited / HOUR
            + weights.size * entry.width / max(slots, 1)
            + weights.expansion * (1 + waited / entry.duration)
            - weights.fairshare * standings.get(entry.user, 0) / total
        )

    return {entry: score(entry) for entry in entries}


def _in_turns(entries: Sequence[Entry], now: int, users: Users) -> dict[Entry, tuple[float, ...]]:
    """Each job is ranked as if its user's earlier ones had ended, so that users take turns."""
    standings: dict[User, float] = {}
    keys: dict[Entry, tuple[float, ...]] = {}
    for place, entry in enumerate(entries):
        user = entry.user
        if user not in standings:
            standings[user] = users.standing(user, now) + users.committed.get(user, 0)
        keys[entry] = (standings[user], place)
        standings[user] += users.charge(entry, entry.left_at(now))
    return keys
