"""The order of the queue at one moment.

The site's `rank` comes first. Then come jobs past their `ageing`, and then the `order`.
Shares are a term of the priority, or under an order without priorities, come before it.
"""

from collections.abc import Mapping, Sequence
from math import fsum

from peergrid.policies.scheduler.entry import Entry, User
from peergrid.policies.scheduler.fairshare import Usage
from peergrid.policies.scheduler.order import aged_key
from peergrid.policies.scheduler.rules import SCORED_ORDERS, Rules
from peergrid.policies.timebase import HOUR


def in_order(
    entries: Sequence[Entry],
    now: int,
    rules: Rules,
    usage: Usage,
    slots: int,
    by_account: Mapping[str, float],
) -> list[Entry]:
    def owed(entry: Entry) -> float:
        return rules.weights.shares * sum(by_account[account.name] for account in entry.accounts)

    keys: dict[Entry, tuple[float, ...]]
    if rules.order in SCORED_ORDERS:
        scores = _scores(entries, now, rules, usage, slots)
        keys = {entry: (-scores[entry] - owed(entry), entry.key[1]) for entry in entries}
    elif by_account:
        keys = {entry: (-owed(entry), *entry.key) for entry in entries}
    else:
        keys = {entry: entry.key for entry in entries}
    if rules.order == "fairshare":
        keys = _in_turns(sorted(entries, key=keys.__getitem__), now, usage)

    def key(entry: Entry) -> tuple[float, ...]:
        if entry.key[0] == aged_key(entry.job):
            return -entry.rank, *entry.key
        return -entry.rank, 0, *keys[entry]

    return sorted(entries, key=key)


def _scores(
    entries: Sequence[Entry], now: int, rules: Rules, usage: Usage, slots: int
) -> dict[Entry, float]:
    weights = rules.weights
    periods = [period for period in rules.periods if period.window.span_at(now)]
    standings = {
        entry.user: usage.standing(entry.user, now) for entry in entries if weights.fairshare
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


def _in_turns(entries: Sequence[Entry], now: int, usage: Usage) -> dict[Entry, tuple[float, ...]]:
    """Each job is ranked as if its user's earlier ones had ended, so that users take turns."""
    standings: dict[User, float] = {}
    keys: dict[Entry, tuple[float, ...]] = {}
    for place, entry in enumerate(entries):
        user = entry.user
        if user not in standings:
            standings[user] = usage.standing(user, now) + usage.committed.get(user, 0)
        keys[entry] = (standings[user], place)
        standings[user] += usage.charge(entry, entry.left_at(now))
    return keys
