"""Reads a file of time and value. What it leaves out or converts, it tells in a notice."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from peergrid.policies.model import units
from peergrid.policies.model.meter import Reals
from peergrid.policies.model.units import show_duration
from peergrid.scenarios.errors import InputError, some, unknown
from peergrid.scenarios.readers.workloads.job_table import HEADER_WITHIN
from peergrid.scenarios.spec.energy import MAX_RATE, SeriesFile
from peergrid.scenarios.spec.fields import MAX_SECONDS
from . import cells, dates
from .files import read_text, workbook_in
from .local_time import zone

_Parsed = TypeVar("_Parsed")
_MISSING = {*cells.MISSING, "nan", "n/e", "nd"}
_UNIT = re.compile(r"(?<![a-z])(g|kg|t|tonnes?|lbs?)(?:[ _]?co.*?)?[ _]?(?:/|per)[ _]?([km])wh")
_GRAMS = {"g": 1, "k": 1e3, "t": 1e6, "l": 453.59237}  # by the unit's first letter
_REGULAR = 0.9  # if so many steps are of one length, a longer one is a gap

_Rows = list[tuple[int, list[str]]]  # with their lines
_DELIMITERS = "\t;|,"  # the comma is last, since a file with any other may have it in numbers
_NUMERIC = re.compile(r"[-+\N{MINUS SIGN}$€£]{0,2} ?\.?\d")
_OF_TIME = re.compile(
    r"(?i)time|date|datum|zeit|heure|period|mtu|^(t|from|to|start|end|at)\b"
    r"|^(second|minute|hour|day)s?$"
)
_OF_AN_END = re.compile(r"(?i)(?<![a-z])(end|ending|to|until|bis)(?![a-z])")
_OF_VALUES = {  # the first that matches any heading decides
    "carbon": (r"^carbon$", "intensity", "carbon|co2|co₂|moer|emission", "value"),
    "price": (r"^price$", "price|preis|prix|lmp|cost", "value"),
}
_SUMS = re.compile(r"(?i)((grand |sub)?totals?|sum|average|mean):?")

SINCE_1970 = 10**9  # no run lasts as many seconds, so such a number is a date


@dataclass(frozen=True)
class SeriesCells:
    delimiter: str
    time_heading: str
    value_heading: str
    rows: list[tuple[int, str, str]]  # the line, the time and the value

    @property
    def marks_ends(self) -> bool:
        return bool(_OF_AN_END.search(self.time_heading))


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
        counts_days = are_spreadsheet_days(texts, found.time_heading)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    if is_dated := dates.is_date(texts[0]):
        day_first = dates.has_day_first(texts) if source.day_first is None else source.day_first
        moments = since_1970(list(parsed(1, lambda t: date(t, day_first, where))))
    elif is_dated := counts_days:
        days = map(dates.of_spreadsheet, dates.numbers(pl.Series(texts)))
        moments = since_1970([day.replace(tzinfo=where) for day in days])
    else:
        read = cells.with_local_digits(lambda t: seconds(t, found.time_heading), found.delimiter)
        moments = [moment or 0 for moment in parsed(1, read)]
        is_dated = min(moments) >= SINCE_1970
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


def find_cells(path: Path, key: str, column: str | None) -> SeriesCells:
    delimiter, rows = _split(path, read_text(path))
    first = next((n for n, (_, row) in enumerate(rows) if _is_data(row)), None)
    if first is None:
        raise InputError(f"{path}: has no rows with a time and a value, such as 2h,350")
    while first and len(rows[first - 1][1]) > 1 and any(map(_is_value, rows[first - 1][1])):
        first -= 1  # it lacks a cell, but is no title
    header, rows = _header(rows[:first], rows[first][1]), rows[first:]
    rows = [(n, row) for n, row in rows if _lowered(row) != _lowered(header)]  # of joined files
    while sum(map(bool, rows[-1][1])) == 1 and not _NUMERIC.match("".join(rows[-1][1])):
        rows.pop()  # a footnote
    width = max(len(header), 2)
    for line, row in rows:
        if any(row[width:]) and (header or len(row) != len(rows[0][1])):
            raise InputError(
                f"{path}, line {line}: has {len(row)} cells and not {width}: "
                f"put quotes around a cell that contains {delimiter!r}"
            )
    header = header or [""] * len(rows[0][1])
    rows = [(line, row + [""] * (len(header) - len(row))) for line, row in rows]
    when = _time_columns(header, rows[0][1])
    what = _value_column(path, key, column, header, when, rows)
    cells = [(line, " ".join(beginning(row[n]) for n in when), row[what]) for line, row in rows]
    return SeriesCells(delimiter, " ".join(header[n] for n in when), header[what], cells)


def _split(path: Path, text: str) -> tuple[str, _Rows]:
    def rows(part: str, delimiter: str) -> _Rows:
        reader = csv.reader(
            io.StringIO(part, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            found = [
                (reader.line_num, [cell.strip().strip("\ufeff") for cell in r]) for r in reader
            ]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: not a CSV file: {error}") from None
        return [(n, row) for n, row in found if any(row) and not _SUMS.fullmatch(row[0])]

    top = "\n".join(text.splitlines()[: 2 * HEADER_WITHIN])
    counts = {d: sum(_is_data(row) for _, row in rows(top, d)) for d in _DELIMITERS}
    delimiter = next(d for d in _DELIMITERS if 2 * counts[d] >= max(counts.values()))
    found = rows(text, delimiter)
    is_remark = re.compile("#|```").match
    body = next((line for line, row in found if _is_data(row) and not is_remark(row[0])), 0)
    # A header may be written as a remark.
    return delimiter, [
        (line, row)
        for line, row in found
        if not is_remark(row[0]) or (line < body and not _is_data(row))
    ]


def _is_data(row: list[str]) -> bool:
    return sum(bool(_NUMERIC.match(cell)) or dates.is_date(cell) for cell in row) >= 2


def _is_value(cell: str) -> bool:
    return dates.is_date(cell) or bool(re.fullmatch(r"[\d.,:]+ ?[a-z]{0,3}", cell))


def _lowered(row: list[str]) -> list[str]:
    return [cell.lstrip("# ").lower() for cell in row]


def _header(above: _Rows, first: list[str]) -> list[str]:
    """The row that names a time, or else the nearest. A row of units may lie below it."""
    wide = [
        row for _, row in above if sum(map(bool, row)) > 1 and not any(map(_NUMERIC.match, row))
    ]
    wide = [[cell.lstrip("# ") for cell in row] for row in wide]
    wide = [row for row in wide if not any(first[len(row) :])] or wide
    named = (row for row in reversed(wide) if any(map(_OF_TIME.search, row)))
    return next(named, wide[-1] if wide else [])


def _time_columns(header: list[str], first: list[str]) -> list[int]:
    """One, or a day and the time of day."""
    dated = [n for n, cell in enumerate(first) if dates.is_date(cell)]
    named = [n for n, heading in enumerate(header) if _OF_TIME.search(heading)]
    when = min(
        dated or named or [0],
        key=lambda n: (bool(_OF_AN_END.search(header[n])), "utc" not in header[n].lower()),
    )
    has_clock = when + 1 < len(first) and dates.is_clock(first[when + 1])
    return [when, when + 1] if dated and ":" not in first[when] and has_clock else [when]


def _value_column(
    path: Path, key: str, column: str | None, header: list[str], when: list[int], rows: _Rows
) -> int:
    others = [n for n in range(len(header)) if n not in when]
    if column:
        wanted = column.lower()
        found = [n for n in others if header[n].lower() == wanted]
        if not (found := found or [n for n in others if wanted in header[n].lower()]):
            raise InputError(f"{path}: {unknown('column', column, filter(None, header))}")
    else:
        numeric = [
            n
            for n in others
            if any(_NUMERIC.match(row[n]) for _, row in rows)
            and not (dates.is_date(rows[0][1][n]) or dates.is_clock(rows[0][1][n]))
        ]
        tiers = ([n for n in numeric if re.search(p, header[n].lower())] for p in _OF_VALUES[key])
        found = next(filter(None, tiers), [n for n in numeric if header[n]] or numeric)
    if len(found) == 1:
        return found[0]
    if not found or not any(header):
        raise InputError(f"{path}: needs two columns, time and {key}, or a row of headings")
    raise InputError(
        f"{path}: the {key} could be in any of {some(repr(header[n]) for n in found)}: "
        f'write {key} = {{ file = "{path.name}", column = "{header[found[0]]}" }}'
    )


def beginning(text: str) -> str:
    """Of a span such as `01.01.2024 00:00 - 01.01.2024 01:00`."""
    return re.split(r"\s[-\N{EN DASH}]\s", text)[0].strip()


def seconds(text: str, heading: str) -> float:
    """A plain number is in the unit that the heading names, if it names one."""
    if re.fullmatch(r"\d+:\d\d", text):
        text += ":00"
    value = cells.duration(text)
    if re.fullmatch(r"[-+\d.eE]+", text):
        words = re.findall(r"[a-z]+", heading.lower())
        unit = next((units.SECONDS[word] for word in words if word in units.SECONDS), None)
        value *= unit or (1e-3 if value >= 1000 * SINCE_1970 else 1)
    if abs(value) > MAX_SECONDS:
        raise ValueError(f"{text!r} is over the limit of {MAX_SECONDS:g} seconds")
    return value


def are_spreadsheet_days(texts: Sequence[str], heading: str) -> bool:
    """Raises ValueError if the numbers could as well be seconds."""
    column = pl.Series(texts)
    numbers = dates.numbers(column)
    if numbers.has_nulls() or not dates.may_count_days(numbers):
        return False
    if "date" in heading.lower() or dates.are_whole_seconds_in_days(column):
        return True
    if (numbers % 1 > 0).any():
        raise ValueError(
            f"{texts[0]!r} looks like a spreadsheet's count of days: "
            "format it as a date, or write seconds like 90s"
        )
    return False


def date(text: str, day_first: bool | None, zone: tzinfo) -> datetime:
    """`zone` is for a date that states none."""
    advice = ", or put day_first = true or false beside the file's name"
    moment = dates.date(text, day_first, advice)
    return moment.replace(tzinfo=moment.tzinfo or zone)


def since_1970(dates: Sequence[datetime]) -> list[float]:
    """Where clocks go back, a time that has come already is the second of its kind."""
    is_rising = dates[0].timestamp() <= dates[-1].timestamp()
    seen, found = set[float](), []
    for moment in dates if is_rising else reversed(dates):
        time = moment.timestamp()
        found.append(max(time, moment.replace(fold=1).timestamp()) if time in seen else time)
        seen.add(time)
    return found if is_rising else found[::-1]
