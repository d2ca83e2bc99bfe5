"""Reads a file of time and value. What it leaves out or converts, it tells in a notice."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import TypeVar

import numpy as np
import polars as pl

from peergrid.policies.model.meter import Reals
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.files import workbook_in
from peergrid.scenarios.readers.workloads import cells, dates
from peergrid.scenarios.readers.workloads.local_time import zone
from peergrid.scenarios.spec.energy import MAX_RATE, SeriesFile
from peergrid.scenarios.units import show_duration
from . import times
from .columns import SeriesCells, find_cells

_Parsed = TypeVar("_Parsed")
_MISSING = {*cells.MISSING, "nan", "n/e", "nd"}
_UNIT = re.compile(r"(?<![a-z])(g|kg|t|tonnes?|lbs?)(?:[ _]?co.*?)?[ _]?(?:/|per)[ _]?([km])wh")
_GRAMS = {"g": 1, "k": 1e3, "t": 1e6, "l": 453.59237}  # by the unit's first letter
_REGULAR = 0.9  # if so many steps are of one length, a longer one is a gap


@dataclass(frozen=True, eq=False)
class SeriesRows:
    """In order of time, which is in seconds: since 1970 if it `is_dated`."""

    times: Reals
    values: Reals
    end: float  # of the last step, which is taken to be as long as the one before it
    is_dated: bool
    zone: tzinfo  # of its dates that state none
    notices: list[str]


def read_series(source: SeriesFile, key: str, usual_zone: str | None) -> SeriesRows:
    path, found = source.file, find_cells(source.file, key, source.column)
    notices: list[str] = []

    def parsed(place: int, parse: Callable[[str], _Parsed]) -> Iterator[_Parsed]:
        for row in found.rows:
            try:
                yield parse(str(row[place]))
            except ValueError as error:
                raise InputError(f"{path}, line {row[0]}: {error}") from None

    where, texts = _zone(source, found.time_heading, usual_zone), [row[1] for row in found.rows]
    try:
        counts_days = times.are_spreadsheet_days(texts, found.time_heading)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    if is_dated := dates.is_date(texts[0]):
        day_first = dates.has_day_first(texts) if source.day_first is None else source.day_first
        moments = times.since_1970(list(parsed(1, lambda t: times.date(t, day_first, where))))
    elif is_dated := counts_days:
        days = map(dates.of_spreadsheet, dates.numbers(pl.Series(texts)))
        moments = times.since_1970([day.replace(tzinfo=where) for day in days])
    else:
        read = cells.with_local_digits(
            lambda t: times.seconds(t, found.time_heading), found.delimiter
        )
        moments = [moment or 0 for moment in parsed(1, read)]
        is_dated = min(moments) >= times.SINCE_1970
    scale = source.scale or _scale(key, found.value_heading, notices)
    values = list(parsed(2, _value_parser(key, found.delimiter, scale)))
    by_time = _by_time(source, found, moments, values)
    if blank := len(set(moments)) - len(by_time):
        notices.append(f"{blank:,} of its rows have no value, so the one before holds on")
    starts = np.array(sorted(by_time))
    steps = np.diff(starts)
    ordered, last = np.array([by_time[start] for start in starts]), np.inf
    if len(steps):
        last = steps[-1]
        notices += _gaps(steps) if is_dated and not blank else []
        if found.marks_ends:
            starts = np.append(starts[0] - steps[0], starts[:-1])
            notices.append(f"each time under {found.time_heading!r} is taken as a step's end")
    notices = [f"{path.name}: {notice}" for notice in notices]
    notices += workbook.notices if (workbook := workbook_in(path)) else ()
    return SeriesRows(starts, ordered, starts[-1] + last, is_dated, where, notices)


def _zone(source: SeriesFile, heading: str, usual: str | None) -> tzinfo:
    stated = re.search(r"(?<![a-z])(utc|gmt|cet)(?![a-z+-])", heading.lower())
    name = source.timezone or (stated[1].upper() if stated else usual)
    try:
        return zone(name) if name else UTC
    except InputError as error:
        raise InputError(str(error).replace("workload.", f"{source.file}: ", 1)) from None


def _scale(key: str, heading: str, notices: list[str]) -> float:
    if key == "price" and "wh" in heading.lower():
        notices.append(
            f"its heading is {heading!r}, but a price is of a CPU-second: "
            "to convert it, put a scale beside the file's name"
        )
    if key == "price" or not (unit := _UNIT.search(heading.lower())):
        return 1
    scale = _GRAMS[unit[1][0]] / (1000 if unit[2] == "m" else 1)
    if scale != 1:
        notices.append(f"{heading!r} is multiplied by {scale:g}, to give grams a kWh")
    return scale


def _value_parser(key: str, delimiter: str, scale: float) -> Callable[[str], float | None]:
    number = cells.with_local_digits(cells.number, delimiter)
    least = -MAX_RATE if key == "price" else 0  # markets do pay for using electricity

    def parse(text: str) -> float | None:
        if text.lower() in _MISSING:
            return None
        value = (number(re.sub(r"\s*[$€£]\s*", "", text)) or 0) * scale
        if not least <= value <= MAX_RATE:
            raise ValueError(f"a {key} of {value:g} is not from {least:,.0f} to {MAX_RATE:,.0f}")
        return value

    return parse


def _by_time(
    source: SeriesFile, found: SeriesCells, moments: list[float], values: list[float | None]
) -> dict[float, float]:
    by_time: dict[float, float] = {}
    for (line, text, _), moment, value in zip(found.rows, moments, values, strict=True):
        if value is not None and by_time.setdefault(moment, value) != value:
            advice = "keep one region's rows"
            if dates.is_date(text):
                advice += ", or if clocks went back then, put a timezone beside the file's name"
            raise InputError(f"{source.file}, line {line}: a second value for {text!r}: {advice}")
    if not by_time:
        raise InputError(f"{source.file}: the column {found.value_heading!r} has no values")
    return by_time


def _gaps(steps: Reals) -> list[str]:
    usual = float(np.median(steps))
    gaps = steps[steps > 1.5 * usual]
    if not len(gaps) or (steps == usual).mean() < _REGULAR:
        return []
    missing = show_duration(float((gaps - usual).sum()))
    return [f"it has no rows for {missing} in all, during which the value before holds on"]
