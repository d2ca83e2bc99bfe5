"""What a site's own schedule, as its log records it, hints at. Times are microseconds."""

import numpy as np
import polars as pl

from peergrid.policies.model.timebase import HOUR, SECOND, WEEK

START = pl.col("submit") + (pl.col("wait").fill_null(0) * SECOND).round().cast(pl.Int64)
END = START + pl.min_horizontal("runtime", "estimate")
_WEEKS_FOR_A_PATTERN = 3


def peak(jobs: pl.DataFrame, amount: pl.Expr) -> int:
    """The most that the jobs held at once. Those that end make way for those that start."""
    held = jobs.drop_nulls("wait").select(start=START, end=END, amount=amount.cast(pl.Int64))
    changes = pl.concat(
        [
            held.select(time="end", change=-pl.col("amount")),
            held.select(time="start", change="amount"),
        ]
    )
    return int(changes.sort("time", "change")["change"].cum_sum().to_numpy().max(initial=0))


def crowd(jobs: pl.DataFrame) -> tuple[float, float]:
    """How many jobs were waiting, and how many running, when the mean job was submitted."""
    times = jobs.select(pl.col("submit").sort(), start=START.sort(), end=END.sort())
    submitted, started, ended = (
        column.search_sorted(times["submit"], "right").to_numpy().mean() for column in times
    )
    return submitted - started, started - ended


def peaks_of_users(jobs: pl.DataFrame) -> list[int]:
    """The most jobs that each user had running, from the greatest down."""
    held = jobs.drop_nulls(["wait", "user"])
    edges = [held.select("user", time=END, change=-1), held.select("user", time=START, change=1)]
    running = pl.concat(edges).sort("time", "change").group_by("user")
    return sorted(running.agg(pl.col("change").cum_sum().max())["change"], reverse=True)


def quietest_hour(jobs: pl.DataFrame, hours: int, time_of_week: int) -> int | None:
    """The hour of the week from which the fewest CPUs were busy for so long, if weeks recur.

    It counts as a site's calendar does, whose week is `time_of_week` old at time zero.
    """
    jobs = jobs.with_columns(pl.col("submit") + time_of_week)
    ran = jobs.drop_nulls("wait").select("cpus", start=START, end=END)
    start, end, cpus = (ran[column].to_numpy() for column in ("start", "end", "cpus"))
    submits = jobs.filter("is_scored")["submit"].to_numpy()
    first, last = -(-submits.min() // WEEK), submits.max() // WEEK
    if last - first < _WEEKS_FOR_A_PATTERN:
        return None
    # A job counts in each hour whose middle it covers. Weeks are folded as they are counted.
    per_week, span = WEEK // HOUR, (first * WEEK, last * WEEK)
    changes = np.zeros(per_week)
    for times, sign in ((start, 1), (end, -1)):
        hour = (times.clip(*span) + HOUR // 2) // HOUR % per_week
        changes += sign * np.bincount(hour, cpus, per_week)
    busy = changes.cumsum()
    return int(np.argmin(sum(np.roll(busy, -hour) for hour in range(hours))))
