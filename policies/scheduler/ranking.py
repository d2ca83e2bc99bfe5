"""The order of a batch scheduler's queue at one moment.

The site's `rank` comes first. Then come jobs past their `ageing`, and then the `order`.
Shares are a term of the priority, or under an order without priorities, come before it.
"""

from collections.abc import Mapping, Sequence
from math import fsum

from peergrid.policies.scheduler.fairshare import Usage, User
from peergrid.policies.scheduler.order import aged_key
from peergrid.policies.scheduler.rules import Rules
from peergrid.policies.scheduler.task import Task
from peergrid.policies.timebase import HOUR

BATCH_ORDERS = ("priority", "fairshare")


def in_order(
    tasks: Sequence[Task],
    now: int,
    rules: Rules,
    usage: Usage,
    slots: int,
    by_account: Mapping[str, float],
) -> list[Task]:
    def owed(task: Task) -> float:
        return rules.weights.shares * sum(by_account[account.name] for account in task.accounts)

    keys: dict[Task, tuple[float, ...]]
    if rules.order in BATCH_ORDERS:
        scores = _scores(tasks, now, rules, usage, slots)
        keys = {task: (-scores[task] - owed(task), task.entry.rank[1]) for task in tasks}
    elif by_account:
        keys = {task: (-owed(task), *task.entry.rank) for task in tasks}
    else:
        keys = {task: task.entry.rank for task in tasks}
    if rules.order == "fairshare":
        keys = _in_turns(sorted(tasks, key=keys.__getitem__), now, usage)

    def key(task: Task) -> tuple[float, ...]:
        job = task.entry.job
        is_aged = rules.ageing is not None and now >= job.submit + rules.ageing
        if is_aged:
            return -task.rank, aged_key(job), task.entry.rank[1]
        return -task.rank, 0, *keys[task]

    return sorted(tasks, key=key)


def _scores(
    tasks: Sequence[Task], now: int, rules: Rules, usage: Usage, slots: int
) -> dict[Task, float]:
    weights = rules.weights
    periods = [period for period in rules.periods if period.window.span_at(now)]
    standings = {task.user: usage.standing(task.user, now) for task in tasks if weights.fairshare}
    total = fsum(map(abs, standings.values())) or 1.0

    def score(task: Task) -> float:
        entry = task.entry
        waited = now - entry.job.submit
        of_the_hour = sum(
            period.priority
            for period in periods
            if period.queue in (None, task.queue.name, task.terms.queue)
            and entry.duration <= (period.max_time or entry.duration)
        )
        return (
            weights.static * task.priority
            + of_the_hour
            + weights.age * waited / HOUR
            + weights.size * entry.width / max(slots, 1)
            + weights.expansion * (1 + waited / entry.duration)
            - weights.fairshare * standings.get(task.user, 0) / total
        )

    return {task: score(task) for task in tasks}


def _in_turns(tasks: Sequence[Task], now: int, usage: Usage) -> dict[Task, tuple[float, ...]]:
    """Each job is ranked as if its user's earlier ones had ended, so that users take turns."""
    standings: dict[User, float] = {}
    keys: dict[Task, tuple[float, ...]] = {}
    for place, task in enumerate(tasks):
        user = task.user
        if user not in standings:
            standings[user] = usage.standing(user, now) + usage.committed.get(user, 0)
        keys[task] = (standings[user], place)
        standings[user] += usage.charge(task, task.left_at(now))
    return keys
