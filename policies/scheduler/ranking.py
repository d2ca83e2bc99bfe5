"""The order of the queue at one moment.

A partition's tier comes first, and then the site's `rank`. Then come jobs past their `ageing`, and
then the `order`. Shares are a term of the priority, or under an order without one, come before it.
"""

from collections.abc import Callable, Sequence

from peergrid.policies.timebase import HOUR, NEVER
from .entry import Entry, User
from .fairshare import Users
from .order import aged_key
from .rules import SCORED_ORDERS, Rules
from .use import Use

SizeOf = Callable[[Entry], float]  # a job's share of the machine


def in_order(
    entries: Sequence[Entry],
    running: Sequence[Entry],
    now: int,
    rules: Rules,
    use: Use,
    size: SizeOf,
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
        scores = _scores(entries, now, rules, users, size)
        keys = {entry: (-scores[entry] - owed(entry), entry.key[1]) for entry in entries}
    elif by_account:
        keys = {entry: (-owed(entry), *entry.key) for entry in entries}
    else:
        keys = {entry: entry.key for entry in entries}
    if rules.order == "fairshare":
        keys = _in_turns(sorted(entries, key=keys.__getitem__), now, users)

    def key(entry: Entry) -> tuple[float, ...]:
        tier = entry.fit.partition.tier if entry.fit else 0
        if entry.key[0] == aged_key(entry.job):
            return -tier, -entry.rank, *entry.key
        return -tier, -entry.rank, 0, *keys[entry]

    queue = [entry for entry in sorted(entries, key=key) if blocked_too or not entry.is_blocked]
    return (
        accounts.entitled_first(queue, running, now)
        if accounts and accounts.are_enforced
        else queue
    )


def _scores(
    entries: Sequence[Entry], now: int, rules: Rules, users: Users, size: SizeOf
) -> dict[Entry, float]:
    weights = rules.weights
    periods = [period for period in rules.periods if period.window.span_at(now)]
    standings, total = users.standings(entries if weights.fairshare else (), now)
    oldest = rules.max_age or NEVER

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
            + weights.age * min(waited, oldest) / HOUR
            + weights.size * size(entry)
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
