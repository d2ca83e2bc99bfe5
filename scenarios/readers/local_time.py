"""Converts times from a local clock, which skips an hour in spring and repeats one in autumn.

If the scenario names the zone, its rules are applied. If not, the log is searched for signs that
its clock jumped. A jump is corrected if the rules of a common zone explain it, and the user gets a
notice either way.
"""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl

from peergrid.scenarios.errors import InputError, unknown

_EVENTS = ("submit", "eligible", "start", "end")  # These are in the order in which they happen.
_QUARTER, _HOUR, _DAY = 900, 3600, 86400  # Clocks change only on a quarter of an hour.
_ROUNDING = 2  # A log's times may disagree by this many seconds.
_BUSY = 10  # An hour is busy if it has this many distinct times.
# Many zones change their clocks on the same days and hours. Each zone here stands for such a group.
_CLOCK_RULES = (
    "Europe/Berlin",
    "America/New_York",
    "Europe/London",
    "Europe/Helsinki",
    "Australia/Sydney",
    "Pacific/Auckland",
)


class _Jump(NamedTuple):
    """A change of the clock, "forward" or "back", between two times as the log writes them."""

    way: str
    earliest: float
    latest: float


def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        names = ["Europe/Berlin", "America/New_York", *sorted(available_timezones())]
        raise InputError(f"workload.timezone: {unknown('time zone', name, names)}") from None


def to_epoch(
    path: Path,
    times: Mapping[str, pl.Series],
    local: Mapping[str, pl.Series],
    timezone: str | None,
    length: pl.Series | None = None,
    order: pl.Series | None = None,
) -> tuple[dict[str, pl.Series], list[str]]:
    """Returns the columns in true seconds since 1970, and a notice if their clock jumps.

    `local` marks the times that stated no zone, and that were read as if they were UTC.

    A time in the repeated hour could be either of two moments, and three things decide between
    them. The first is the row's other times, in the columns named submit, eligible, start and end.
    The second is the `length` from start to end, if the log states it. The third is the `order` of
    submission, which by default is the order of the rows.
    """
    if not any(local[name].any() for name in times):
        return dict(times), []

    def in_zone(where: ZoneInfo, shift: float = 0) -> pl.DataFrame:
        first, second = (
            pl.DataFrame(
                {
                    name: clock - (_offsets(clock, where, fold) - shift) * local[name]
                    for name, clock in times.items()
                }
            )
            for fold in (0, 1)
        )
        return _settled(first, second, length, order)

    true = in_zone(zone(timezone)) if timezone else pl.DataFrame(dict(times))
    jump = _jump_in_lengths(true, length) or _step_back(true)
    if not jump and not timezone:
        jump = _skipped_hour(true)
    if not jump:
        return true.to_dict(), []
    middle = (jump.earliest + jump.latest) / 2
    day = datetime.fromtimestamp(middle, zone(timezone) if timezone else UTC).date()
    seen = f"{path.name}: its clock jumps an hour {jump.way} on about {day}"
    advice = "Name its zone, as in --set workload.timezone=Europe/Berlin"
    if timezone:
        return true.to_dict(), [f"{seen}. Is {timezone} its zone? {advice}"]
    clock = pl.concat([column.drop_nulls() for column in true.cast(pl.Float64)]).unique().sort()
    for where in map(zone, _CLOCK_RULES):
        if _explains(where, jump, clock):
            # The zone itself stays unknown, so the log's first time stays as it is written.
            mended = in_zone(where, _offsets(clock[:1], where, 0)[0])
            if not (_jump_in_lengths(mended, length) or _step_back(mended)):
                return mended.to_dict(), [f"{seen}, as in {where.key}. That hour is allowed for"]
    return true.to_dict(), [f"{seen}. Times across that are an hour out. {advice}"]


def _explains(where: ZoneInfo, jump: _Jump, clock: pl.Series) -> bool:
    """Tells whether the zone's clocks change at the jump, and skip none of the log's times."""
    before = _offsets(pl.Series([jump.earliest - 1]), where, 0)[0]
    after = _offsets(pl.Series([jump.latest]), where, 1)[0]
    if after - before != (_HOUR if jump.way == "forward" else -_HOUR):
        return False
    return not (_offsets(clock, where, 1) > _offsets(clock, where, 0)).any()


def _offsets(clock: pl.Series, where: ZoneInfo, fold: int) -> pl.Series:
    """Returns the zone's offset from UTC at each local time. `fold=1` takes the later reading."""
    quarters = clock // _QUARTER
    midnight = datetime(1970, 1, 1, tzinfo=where)
    offsets = {
        n: (midnight + timedelta(seconds=n * _QUARTER)).replace(fold=fold).utcoffset()
        for n in quarters.drop_nulls().unique()
    }
    seconds = {n: offset.total_seconds() for n, offset in offsets.items() if offset}
    return quarters.replace_strict(seconds, default=0.0, return_dtype=pl.Float64)


def _settled(
    first: pl.DataFrame, second: pl.DataFrame, length: pl.Series | None, order: pl.Series | None
) -> pl.DataFrame:
    """Chooses, for each time in the repeated hour, the reading that best fits its row."""
    names = [name for name in _EVENTS if name in first.columns]
    if not names:
        return first
    rows = pl.DataFrame([second[name] > first[name] for name in names]).max_horizontal().arg_true()
    if rows.is_empty():
        return first
    by_order = _submits_by_order(first, second, order) if "submit" in names else {}
    chosen = []
    for row, *readings in zip(
        rows, first[rows, names].rows(), second[rows, names].rows(), strict=True
    ):
        stated = None if length is None else length[row]
        options = [
            {name: time for name, time in zip(names, option, strict=True) if time is not None}
            for option in product(*map(dict.fromkeys, zip(*readings, strict=True)))
        ]
        misfits = [_misfit(option, stated, by_order.get(row)) for option in options]
        chosen.append(options[misfits.index(min(misfits))])
    return first.with_columns(
        first[name]
        .clone()
        .scatter(rows, pl.Series([c.get(name) for c in chosen], dtype=pl.Float64))
        for name in names
    )


def _misfit(
    times: dict[str, float], length: float | None, submit: float | None
) -> tuple[float, ...]:
    """Scores one reading of a row's times. The lowest tuple is the most plausible reading."""
    in_turn = list(times.values())
    backwards = sum(later < earlier - _ROUNDING for earlier, later in pairwise(in_turn))
    has_span = length is not None and {"start", "end"} <= times.keys()
    error = abs(times["end"] - times["start"] - (length or 0)) if has_span else 0
    out_of_order = submit is not None and times["submit"] != submit
    return backwards, error, out_of_order, sum(abs(b - a) for a, b in pairwise(in_turn))


def _submits_by_order(
    first: pl.DataFrame, second: pl.DataFrame, order: pl.Series | None
) -> dict[int, float]:
    """Returns true submit times, by row, where the order of submission settles a repeated hour.

    If the submit times within that hour step back exactly once, the clock went back at that row.
    """
    rows = pl.DataFrame({"first": first["submit"], "second": second["submit"]}).with_row_index()
    rows = rows.with_columns(order=pl.col("index") if order is None else order)
    night = (pl.col("first") / (7 * _DAY)).floor()
    steps = (pl.col("first").diff() < -_ROUNDING).fill_null(False)
    repeated = rows.filter(pl.col("second") > pl.col("first")).sort("order", maintain_order=True)
    true = pl.when(steps.cum_sum().over(night) > 0).then("second").otherwise("first")
    return dict(repeated.filter(steps.sum().over(night) == 1).select("index", true).rows())


def _jump_in_lengths(times: pl.DataFrame, length: pl.Series | None) -> _Jump | None:
    """Looks for a job whose end minus its start differs from its stated length by an hour."""
    if length is None or not {"start", "end"} <= set(times.columns):
        return None
    start, end = times["start"].to_numpy(), times["end"].to_numpy()
    excess = end - start - length.to_numpy()
    is_plain = abs(excess) <= _ROUNDING
    for way, step in (("forward", _HOUR), ("back", -_HOUR)):
        rows = np.flatnonzero(abs(excess - step) <= _ROUNDING)
        for row in rows[np.argsort(end[rows] - start[rows])][:100]:
            # If another job ran through the same period with no extra hour, the clock did not jump,
            # and this job was only paused.
            if not (is_plain & (start <= start[row]) & (end >= end[row]) & (step > 0)).any():
                return _Jump(way, float(start[row]), float(end[row]))
    return None


def _step_back(times: pl.DataFrame) -> _Jump | None:
    """Looks for a job that starts before it is submitted, or ends before it starts, at night."""
    for earlier, later in pairwise(n for n in ("submit", "start", "end") if n in times.columns):
        is_back = (times[earlier] - times[later]).is_between(60, _HOUR)
        if len(moments := times[later].filter(is_back & (times[later] % _DAY < 4 * _HOUR))):
            return _Jump("back", moments[0], moments[0])
    return None


def _skipped_hour(times: pl.DataFrame) -> _Jump | None:
    """Looks for an empty hour between two busy ones, early on a Sunday in spring.

    Spring is March or April in the north, and September or October in the south.
    """
    moments = pl.concat([column.drop_nulls() for column in times.cast(pl.Float64)]).unique()
    counts = dict((moments // _HOUR).value_counts().rows())
    for hour in sorted(before + 1 for before, count in counts.items() if count >= _BUSY):
        if hour not in counts and counts.get(hour + 1, 0) >= _BUSY:
            clock = datetime.fromtimestamp(hour * _HOUR, UTC)
            if clock.isoweekday() == 7 and clock.hour <= 3 and clock.month in (3, 4, 9, 10):
                return _Jump("forward", hour * _HOUR, (hour + 1) * _HOUR)
    return None
