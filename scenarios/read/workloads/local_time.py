"""Times read off a local clock, which skips an hour in spring and repeats one in autumn."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from itertools import pairwise, product
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl

from peergrid.scenarios.errors import InputError, unknown

_EVENTS = ("submit", "eligible", "start", "end")  # in the order in which they happen
_NO_ZONE = r"^\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([T ]+[\d:.,]+)?$"
_QUARTER, _HOUR, _DAY = 900, 3600, 86400  # clocks change only on a quarter of an hour
_ROUNDING = 2  # seconds
_BUSY = 10  # distinct times in an hour


def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        names = ["Europe/Berlin", "America/New_York", *sorted(available_timezones())]
        raise InputError(f"workload.timezone: {unknown('time zone', name, names)}") from None


def is_local(texts: pl.Series) -> pl.Series:
    """Whether each cell is a date that states no zone."""
    return texts.str.contains(_NO_ZONE).fill_null(False)


def to_epoch(
    path: Path,
    times: Mapping[str, pl.Series],
    texts: Mapping[str, pl.Series],
    timezone: str | None,
    length: pl.Series | None = None,
    order: pl.Series | None = None,
) -> tuple[dict[str, pl.Series], list[str]]:
    """Columns of times in true seconds since 1970, and a notice if their clock still jumps.

    `times` were parsed from `texts` as if those that state no zone were UTC. The columns named
    submit, eligible, start and end settle the repeated hour, with the `length` from start to end
    if the log states it apart, and the `order` of submission, which by default is that of the rows.
    """
    local = {name: is_local(texts[name]) for name in times}
    if not any(cells.any() for cells in local.values()):
        return dict(times), []
    true = pl.DataFrame(dict(times))
    if timezone:
        first, second = (
            pl.DataFrame(
                {
                    name: clock - _offsets(clock, zone(timezone), fold) * local[name]
                    for name, clock in times.items()
                }
            )
            for fold in (0, 1)
        )
        true = _settled(first, second, length, order)
    return true.to_dict(), _jump_notices(path, true, timezone, length)


def _offsets(clock: pl.Series, where: ZoneInfo, fold: int) -> pl.Series:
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
    """For each time in the repeated hour, the reading that best fits the rest of its row."""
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
    in_turn = list(times.values())
    backwards = sum(later < earlier - _ROUNDING for earlier, later in pairwise(in_turn))
    has_span = length is not None and {"start", "end"} <= times.keys()
    error = abs(times["end"] - times["start"] - (length or 0)) if has_span else 0
    out_of_order = submit is not None and times["submit"] != submit
    return backwards, error, out_of_order, sum(abs(b - a) for a, b in pairwise(in_turn))


def _submits_by_order(
    first: pl.DataFrame, second: pl.DataFrame, order: pl.Series | None
) -> dict[int, float]:
    """By row. Where the submit times of a repeated hour step back just once, the clock did."""
    rows = pl.DataFrame({"first": first["submit"], "second": second["submit"]}).with_row_index()
    rows = rows.with_columns(order=pl.col("index") if order is None else order)
    night = (pl.col("first") / (7 * _DAY)).floor()
    steps = (pl.col("first").diff() < -_ROUNDING).fill_null(False)
    repeated = rows.filter(pl.col("second") > pl.col("first")).sort("order", maintain_order=True)
    true = pl.when(steps.cum_sum().over(night) > 0).then("second").otherwise("first")
    return dict(repeated.filter(steps.sum().over(night) == 1).select("index", true).rows())


def _jump_notices(
    path: Path, times: pl.DataFrame, timezone: str | None, length: pl.Series | None
) -> list[str]:
    jump = _jump_in_lengths(times, length) or _step_back(times)
    if not (jump := jump or (None if timezone else _skipped_hour(times))):
        return []
    way, moment = jump
    day = datetime.fromtimestamp(moment, zone(timezone) if timezone else UTC).date()
    advice = f"Is {timezone} its zone?" if timezone else "Times across that are an hour out."
    return [
        f"{path.name}: its clock jumps an hour {way} on about {day}. {advice} "
        "Name its zone, as in --set workload.timezone=Europe/Berlin"
    ]


def _jump_in_lengths(times: pl.DataFrame, length: pl.Series | None) -> tuple[str, float] | None:
    """A job that ran through a jump has an hour more or less between its ends than it lasted."""
    if length is None or not {"start", "end"} <= set(times.columns):
        return None
    start, end = times["start"].to_numpy(), times["end"].to_numpy()
    excess = end - start - length.to_numpy()
    is_plain = abs(excess) <= _ROUNDING
    for way, step in (("forward", _HOUR), ("back", -_HOUR)):
        rows = np.flatnonzero(abs(excess - step) <= _ROUNDING)
        for row in rows[np.argsort(end[rows] - start[rows])][:100]:
            # If another job ran through the same time and shows nothing, this one only paused.
            if not (is_plain & (start <= start[row]) & (end >= end[row]) & (step > 0)).any():
                return way, float(start[row] + end[row]) / 2
    return None


def _step_back(times: pl.DataFrame) -> tuple[str, float] | None:
    """A job that starts before it is submitted, or ends before it starts, in the small hours."""
    for earlier, later in pairwise(n for n in ("submit", "start", "end") if n in times.columns):
        is_back = (times[earlier] - times[later]).is_between(60, _HOUR)
        if len(moments := times[later].filter(is_back & (times[later] % _DAY < 4 * _HOUR))):
            return "back", moments[0]
    return None


def _skipped_hour(times: pl.DataFrame) -> tuple[str, float] | None:
    """An empty hour between two busy ones, early on a Sunday in either hemisphere's spring."""
    moments = pl.concat([column.drop_nulls() for column in times.cast(pl.Float64)]).unique()
    counts = dict((moments // _HOUR).value_counts().rows())
    for hour in sorted(before + 1 for before, count in counts.items() if count >= _BUSY):
        if hour not in counts and counts.get(hour + 1, 0) >= _BUSY:
            clock = datetime.fromtimestamp(hour * _HOUR, UTC)
            if clock.isoweekday() == 7 and clock.hour <= 3 and clock.month in (3, 4, 9, 10):
                return "forward", hour * _HOUR
    return None
