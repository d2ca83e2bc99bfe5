"""The changes of settings that a calibration tries at a site.

The search asks four *questions* about the site: its queue order, its backfilling, its down time,
and its limit on a user's running jobs. An *answer* is a few scheduler keys, and a *move* gives one
question a new answer. Moves are derived only from the first, or *seen*, part of the log, and never
change a key that the scenario states. Nodes are taken down, and users are limited, only where the
log agrees. A setting that the log contradicts could fit the seen part as a stand-in for holds, but
its waits would explode under a heavier load. Times from the log are in microseconds.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, product, zip_longest
from math import ceil, copysign, log

import numpy as np
import polars as pl

from peergrid.policies.model.timebase import HOUR, SECOND, WEEK, from_seconds
from peergrid.scenarios.setup.expanded import Keys
from peergrid.scenarios.spec.presets import SCHEDULERS
from .samples import END, START, as_known_at
from .subject import NODES_DOWN, Answers, Subject

Move = tuple[str, Keys]  # A move is a question, and a new answer to it.
_BUSIEST_USERS, _USERS_AT_A_LIMIT = 6, 3
_ROUNDING = SECOND  # Most logs keep whole seconds, so jobs may seem to overlap for this long.
_HOURS_DOWN = (8, 24, 3)  # These are the lengths of a weekly stop.
# Administrators write round numbers, and a busy site's waits depend on the exact value, so only
# round weights and durations are tried.
_WEIGHTS = [float(f"{digit}e{power}") for power in range(-6, 7) for digit in (1, 2, 5)]
_HOURS = (1, 1.5, 2, 3, 4, 6, 8, 12, 24, 48, 72, 168, 336, 720)
_WEEKS_FOR_A_PATTERN = 3


class Moves:
    """Proposes the moves for one site."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        seen, machine = subject.seen, subject.machine
        known = as_known_at(seen, subject.cut)
        self._user_peaks = peaks_of_users(known) if seen["user"].n_unique() > 1 else []
        widest = ceil(seen["cpus"].to_numpy().max() / machine.cpus_per_node)
        if machine.named_nodes and "nodes" in seen.columns:
            widest = max(widest, int(seen["nodes"].fill_null(0).to_numpy().max()))
        busiest = ceil(peak_cpus(known) / machine.cpus_per_node)
        self._most_down = machine.nodes - max(widest, busiest)
        hours = max(seen["wait"].quantile(0.9) or 0, 60) / 3600
        # At these weights, each term of the priority matters about as much as any other.
        self._usual_weights = {"size": 1, "age": _nearest(1 / hours, _WEIGHTS), "expansion": 0.1}
        if self._user_peaks:
            self._usual_weights["fairshare"] = 1

    def first(self) -> list[Move]:
        """The moves to begin with.

        The questions take turns, each with its likeliest answers first, so that even a few trials
        cover all four.
        """
        answers = {
            "order": self._orders(),
            "backfill": self._backfills(),
            "down time": self._down_times(),
            "limit": self._limits(),
        }
        lists = [self._allowed([(q, keys) for keys in some]) for q, some in answers.items()]
        return list(filter(None, chain(*zip_longest(*lists))))

    def near(self, answers: Answers) -> list[Move]:
        """The moves that change one of these answers a little, or remove it."""
        nearby = [(q, other) for q, keys in answers.items() for other in self._near(keys)]
        return self._allowed(nearby) + [(question, {}) for question in answers]

    def _allowed(self, moves: list[Move]) -> list[Move]:
        """Keep the moves that are possible, and that contradict no stated key.

        A key that would change nothing is dropped from its move.
        """
        present, stated = self._subject.keys, self._subject.stated
        allowed: list[Move] = []
        for question, keys in moves:
            new = {key: value for key, value in keys.items() if value != present.get(key)}
            if NODES_DOWN in new and not 0 < new[NODES_DOWN] <= self._most_down:
                continue
            if new and not stated & set(new) and (question, new) not in allowed:
                allowed.append((question, new))
        return allowed

    def _orders(self) -> Iterator[Keys]:
        age, has_users = self._usual_weights["age"], bool(self._user_peaks)
        yield {"order": "sjf"}
        yield {"order": "priority", "weights": {"size": 1}}
        if has_users:
            yield {"order": "fairshare"}
            yield {
                "order": "priority",
                "weights": {"fairshare": 1, "age": _nearest(age / 10, _WEIGHTS)},
            }
            yield from ({"order": "fairshare", "half_life": f"{h}h"} for h in (168, 48))
        yield {"order": "priority", "weights": {"expansion": 0.1}}
        yield {"order": "priority", "weights": {"size": -1}}
        yield {"order": "priority", "weights": {"size": 1, "age": age}}
        yield {"order": "sjf", "ageing": f"{_nearest(1 / age, _HOURS):g}h"}
        if "priority" in self._subject.jobs.columns:
            yield {"order": "priority"}
        if has_users:
            # Real sites use blends, which a search that adds one weight at a time may not reach.
            usual = {"order": "priority", "half_life": "168h"}
            yield usual | {"weights": SCHEDULERS["maui"]["weights"]}
            yield usual | {"weights": SCHEDULERS["maui"]["weights"], "tiling": True}
            yield usual | {"weights": SCHEDULERS["slurm"]["weights"], "fairshare": "tree"}

    def _backfills(self) -> Iterator[Keys]:
        for backfill in ("none", "conservative", "greedy"):
            # Each move names the depth, so that it is dropped if the scenario states another depth.
            yield {"backfill": backfill, "depth": 1}
        yield {"backfill": "easy", "depth": 4}
        yield {"backfill": "easy", "depth": 1, "tiling": True}

    def _down_times(self) -> Iterator[Keys]:
        """Yield the answers for down time.

        The first takes down the nodes that the log did not need even at its peak. The others stop
        the whole machine once a week.
        """
        yield {NODES_DOWN: self._most_down}
        yield from self._weekly_stops(_HOURS_DOWN)

    def _weekly_stops(self, lengths: Iterable[int]) -> Iterator[Keys]:
        """Yield a weekly stop of each length, which begins at the week's quietest hour.

        A length is left out if the longest job would not fit between two stops.
        """
        seen = self._subject.seen
        longest = seen["estimate"].to_numpy().max()
        for hours in lengths:
            at = quietest_hour(seen, hours, from_seconds(self._subject.site.time_of_week or 0))
            if longest <= WEEK - hours * HOUR and at is not None:
                yield _weekly_stop(at, hours)

    def _limits(self) -> Iterator[Keys]:
        """Yield limits on a user's running jobs, taken from the peaks of the busiest users.

        The highest peak is tried. So is any peak that several users share, since the few users
        above it may be exempt from the limit.
        """
        peaks = self._user_peaks[:_BUSIEST_USERS]
        for most in peaks:
            if most == peaks[0] or peaks.count(most) >= _USERS_AT_A_LIMIT:
                yield {"queues": [{"name": "all", "max_running_per_user": most}]}

    def _near(self, keys: Keys) -> Iterator[Keys]:
        """Yield the answers that differ from this one by a small step in one setting."""
        if "weights" in keys:
            for weights in self._near_weights(keys["weights"]):
                yield keys | {"weights": weights}
        if keys.get("order") == "fairshare" or "fairshare" in keys.get("weights", ()):
            keys = {"half_life": "24h"} | keys
        for key in ("half_life", "ageing"):
            if key in keys:
                for hours in _beside(float(keys[key][:-1]), _HOURS):
                    yield keys | {key: f"{hours:g}h"}
        if depth := keys.get("depth"):
            yield from (keys | {"depth": other} for other in (depth // 2, depth * 2, depth * 4))
        if down := keys.get(NODES_DOWN):
            step = max(1, round(self._subject.machine.nodes / 25))
            yield from ({NODES_DOWN: down - steps * step} for steps in (1, 2, 4))
        if "reservations" in keys:
            hours = int(keys["reservations"][0]["duration"][:-1])
            yield from self._weekly_stops(int(h) for h in _beside(hours, _HOURS) if 1 < h <= 72)
            # The machine drains before a stop, so the stop may begin after the quietest hour.
            at = int(keys["reservations"][0]["at"][:-1])
            longest = self._subject.seen["estimate"].to_numpy().max()
            for later, length in product((2, 4, 1), (ceil(hours * 1.5), hours)):
                if longest <= WEEK - length * HOUR:
                    yield _weekly_stop((at + later) % (WEEK // HOUR), length)

    def _near_weights(self, weights: dict[str, float]) -> Iterator[dict[str, float]]:
        for term, usual in self._usual_weights.items():
            if term not in weights:
                # Nearly every site gives age some weight, so that term is tried in finer steps.
                parts = (1, 0.5, 0.2, 0.1, 0.05, 0.02) if term == "age" else (1, 0.1)
                yield from (weights | {term: _nearest(usual * part, _WEIGHTS)} for part in parts)
            elif len(weights) > 1:  # A lone weight gives the same order whatever its size.
                yield {other: weight for other, weight in weights.items() if other != term}
                # Only ratios matter, so of two weights it is enough to vary the second.
                if term != next(iter(weights)) or len(weights) > 2:
                    sign, others = copysign(1, weights[term]), _beside(abs(weights[term]), _WEIGHTS)
                    yield from (weights | {term: sign * other} for other in others)
        if "priority" in self._subject.jobs.columns:
            yield weights | {"static": 0}


def _weekly_stop(at: int, hours: int) -> Keys:
    return {"reservations": [{"at": f"{at}h", "duration": f"{hours}h", "every": "7d"}]}


def _nearest(number: float, series: Sequence[float]) -> float:
    """The member of the series that is nearest to the number, by their ratio."""
    return min(series, key=lambda other: abs(log(other / number)))


def _beside(number: float, series: Sequence[float]) -> list[float]:
    """Up to three members of the series on each side of the number, with the nearest first."""
    place = series.index(_nearest(number, series))
    return [series[place + n] for n in (1, -1, 2, -2, 3, -3) if 0 <= place + n < len(series)]


def peak_cpus(jobs: pl.DataFrame) -> int:
    """The most CPUs that the log's running jobs had at once."""
    held = _runs(jobs)
    ends, starts = (
        held.select(time="end", change=-pl.col("cpus")),
        held.select(time="start", change="cpus"),
    )
    changes = pl.concat([ends, starts])
    return int(changes.sort("time", "change")["change"].cum_sum().to_numpy().max(initial=0))


def peaks_of_users(jobs: pl.DataFrame) -> list[int]:
    """The most jobs that each user had running at once, with the greatest first."""
    held = _runs(jobs).drop_nulls("user")
    edges = [
        held.select("user", time="end", change=-1),
        held.select("user", time="start", change=1),
    ]
    running = pl.concat(edges).sort("time", "change").group_by("user")
    return sorted(running.agg(pl.col("change").cum_sum().max())["change"], reverse=True)


def _runs(jobs: pl.DataFrame) -> pl.DataFrame:
    """The `start` and `end` of each job that ran, cut short so that rounding makes no overlap."""
    runs = jobs.drop_nulls("wait").select("user", "cpus", start=START, end=END - _ROUNDING)
    return runs.filter(pl.col("end") > pl.col("start"))


def quietest_hour(jobs: pl.DataFrame, hours: int, time_of_week: int) -> int | None:
    """Find the weekly stretch of `hours` with the fewest busy CPUs, and return its first hour.

    The result is None if the log has too few whole weeks to show a pattern. Hours are counted as in
    the site's calendar, in which time zero falls `time_of_week` into a week.
    """
    jobs = jobs.with_columns(pl.col("submit") + time_of_week)
    ran = jobs.drop_nulls("wait").select("cpus", start=START, end=END)
    start, end, cpus = (ran[column].to_numpy() for column in ("start", "end", "cpus"))
    submits = jobs.filter("is_scored")["submit"].to_numpy()
    first, last = -(-submits.min() // WEEK), submits.max() // WEEK
    if last - first < _WEEKS_FOR_A_PATTERN:
        return None
    # A job counts in each hour whose middle it covers, and all the weeks are added into one.
    per_week, span = WEEK // HOUR, (first * WEEK, last * WEEK)
    changes = np.zeros(per_week)
    for times, sign in ((start, 1), (end, -1)):
        hour = (times.clip(*span) + HOUR // 2) // HOUR % per_week
        changes += sign * np.bincount(hour, cpus, per_week)
    busy = changes.cumsum()
    return int(np.argmin(sum(np.roll(busy, -hour) for hour in range(hours))))
