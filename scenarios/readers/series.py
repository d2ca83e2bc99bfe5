"""Reads a file of times and values, which gives a site's carbon intensity or its price.

Such files are usually downloads, with titles, notes and many columns. The reader finds the two
columns that matter, and asks the user to name one if several could be meant. Each value holds until
the next time. A notice tells the user of anything that is left out or converted.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path

import numpy as np
import polars as pl

from peergrid.policies.model import units
from peergrid.policies.model.meter import Reals
from peergrid.scenarios.errors import InputError, some, unknown
from peergrid.scenarios.spec.energy import MAX_RATE, SeriesFile
from peergrid.scenarios.spec.fields import MAX_SECONDS
from . import cells, dates
from .files import read_text, workbook_in
from .local_time import zone
from .tables import Dialect, Sheet, read_body, split_rows, top_rows

_MISSING = {*cells.MISSING, "nan", "n/e", "nd"}
_UNIT = re.compile(r"(?<![a-z])(g|kg|t|tonnes?|lbs?)(?:[ _]?co.*?)?[ _]?(?:/|per)[ _]?([km])wh")
_GRAMS = {"g": 1, "k": 1e3, "t": 1e6, "l": 453.59237}  # The key is the unit's first letter.
# A step is the time between two rows. If at least this share of the steps are equally long, a much
# longer step is a gap.
_REGULAR = 0.9

_Rows = list[tuple[int, list[str]]]  # Each row comes with the number of its line.
# The comma is tried last, since a file with any other delimiter may have commas in its numbers.
_DELIMITERS = "\t;|,"
_NUMERIC = re.compile(r"[-+\N{MINUS SIGN}$€£]{0,2} ?\.?\d")
_OF_TIME = re.compile(
    r"(?i)time|date|datum|zeit|heure|period|mtu|^(t|from|to|start|end|at)\b"
    r"|^(second|minute|hour|day)s?$"
)
_OF_AN_END = re.compile(r"(?i)(?<![a-z])(end|ending|to|until|bis)(?![a-z])")
_OF_VALUES = {  # The first of these patterns that matches any heading decides.
    "carbon": (r"^carbon$", "intensity", "carbon|co2|co₂|moer|emission", "value"),
    "price": (r"^price$", "price|preis|prix|lmp|cost", "value"),
}
_TOTALS = "((grand |sub)?totals?|sum|average|mean):?"

_SINCE_1970 = 10**9  # No simulation lasts this many seconds, so a larger number is a date.


@dataclass(frozen=True)
class _Cells:
    """The two columns of a file that matter, still as text."""

    delimiter: str
    time_heading: str
    value_heading: str
    lines: list[int]
    times: list[str]
    values: list[str]


@dataclass(frozen=True, eq=False)
class SeriesRows:
    """A series in order of time. Times are in seconds, and count from 1970 if `is_dated`."""

    times: Reals
    values: Reals
    end: float  # The last step is taken to be as long as the one before it.
    is_dated: bool
    zone: tzinfo  # This is the zone of the dates that state none.
    notices: list[str]


def read_series(source: SeriesFile, key: str, usual_zone: str | None) -> SeriesRows:
    """Reads the file that a site gives for `key`, which is "carbon" or "price"."""
    path, found = source.file, _find_cells(source.file, key, source.column)
    notices: list[str] = []
    where = _zone(source, found.time_heading, usual_zone)
    moments, is_dated = _read_times(source, found, where)
    scale = source.scale or _scale(key, found.value_heading, notices)
    values = _parsed(path, found.lines, found.values, _value_parser(key, found.delimiter, scale))
    by_time = _by_time(source, found, moments, values)
    if blank := len(set(moments)) - len(by_time):
        notices.append(f"{blank:,} of its rows have no value, so the one before holds on")
    starts = np.array(sorted(by_time))
    steps = np.diff(starts)
    ordered, last = np.array([by_time[start] for start in starts]), np.inf
    if len(steps):
        last = steps[-1]
        notices += _gaps(steps) if is_dated and not blank else []
        if _OF_AN_END.search(found.time_heading):
            starts = np.append(starts[0] - steps[0], starts[:-1])
            notices.append(f"each time under {found.time_heading!r} is taken as a step's end")
    notices = [f"{path.name}: {notice}" for notice in notices]
    notices += workbook.notices if (workbook := workbook_in(path)) else ()
    return SeriesRows(starts, ordered, starts[-1] + last, is_dated, where, notices)


def _find_cells(path: Path, key: str, column: str | None) -> _Cells:
    """Finds the times and the values among the titles, notes and other columns of a download."""
    text = read_text(path)
    delimiter = _delimiter(text)
    everything = split_rows(text, delimiter)
    above, (first_line, first) = _top(path, everything)
    header = _header(above, first) or [""] * len(first)
    below = everything.filter(pl.col("line") >= first_line)
    rows = _without_footnotes(read_body(path, below, header, Dialect(delimiter, _TOTALS)).sheet)
    when = _time_columns(header, rows[0][1])
    what = _value_column(path, key, column, header, when, rows)
    return _Cells(
        delimiter,
        time_heading=" ".join(header[n] for n in when),
        value_heading=header[what],
        lines=[line for line, _ in rows],
        times=[" ".join(_beginning(row[n]) for n in when) for _, row in rows],
        values=[row[what] for _, row in rows],
    )


def _delimiter(text: str) -> str:
    """Returns the first delimiter that gives at least half as many rows of data as any other."""
    counts = {d: sum(_is_data(row) for _, row in top_rows(text, d)) for d in _DELIMITERS}
    return next(d for d in _DELIMITERS if 2 * counts[d] >= max(counts.values()))


def _top(path: Path, rows: pl.DataFrame) -> tuple[_Rows, tuple[int, list[str]]]:
    """Returns the rows above the data (the header and any titles), and the first data row."""
    above: _Rows = []
    for line, row in rows["line", "cells"].iter_rows():
        if not any(row) or re.fullmatch(_TOTALS, row[0], re.IGNORECASE):
            continue
        if not _is_data(row):
            above.append((line, row))  # Remarks are kept, since a header may be written as one.
        elif not row[0].startswith(("#", "```")):
            first = line, row
            while above and _has_values(above[-1][1]):
                first = above.pop()  # This row is data with a missing cell, and not a title.
            return above, first
    raise InputError(f"{path}: has no rows with a time and a value, such as 2h,350")


def _without_footnotes(sheet: Sheet) -> _Rows:
    columns = (sheet.column(index).fill_null("") for index in range(len(sheet.header)))
    rows = list(zip(sheet.places, map(list, zip(*columns, strict=True)), strict=True))
    while len(rows) > 1 and _is_footnote(rows[-1][1]):
        rows.pop()
    return rows


def _is_footnote(row: list[str]) -> bool:
    filled = [cell for cell in row if cell]
    return len(filled) == 1 and not _NUMERIC.match(filled[0])


def _is_data(row: list[str]) -> bool:
    """Tells whether a row has two numbers or dates, which could be a time and a value."""
    return sum(bool(_NUMERIC.match(cell)) or dates.is_date(cell) for cell in row) >= 2


def _has_values(row: list[str]) -> bool:
    """Tells whether a row that `_is_data` rejects still holds a time or a value."""
    is_table_row = len(row) > 1 and not row[0].startswith(("#", "```"))
    return is_table_row and any(
        dates.is_date(cell) or re.fullmatch(r"[\d.,:]+ ?[a-z]{0,3}", cell) for cell in row
    )


def _header(above: _Rows, first: list[str]) -> list[str]:
    """Picks the header among the rows above the data, or returns [] if there is none.

    The header is the last row with a heading such as "time" or "date". It need not be the very last
    row, since a row of units may lie below it. If no row has such a heading, the header is the last
    row with text in several cells.
    """
    wide = [
        row for _, row in above if sum(map(bool, row)) > 1 and not any(map(_NUMERIC.match, row))
    ]
    wide = [[cell.lstrip("# ") for cell in row] for row in wide]
    wide = [row for row in wide if not any(first[len(row) :])] or wide
    named = (row for row in reversed(wide) if any(map(_OF_TIME.search, row)))
    return next(named, wide[-1] if wide else [])


def _time_columns(header: list[str], first: list[str]) -> list[int]:
    """Returns the index of the time column, or two indices if the date and clock are apart."""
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
    """Returns the index of the column that the user names, or else of the column for `key`."""
    others = [n for n in range(len(header)) if n not in when]
    if column:
        wanted = column.lower()
        found = [n for n in others if header[n].lower() == wanted]
        found = found or [n for n in others if wanted in header[n].lower()]
        if not found:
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


def _zone(source: SeriesFile, heading: str, usual: str | None) -> tzinfo:
    """Returns the file's time zone.

    The zone that the scenario names for the file comes first, then a zone in the heading, then
    `usual`, and last UTC.
    """
    stated = re.search(r"(?<![a-z])(utc|gmt|cet)(?![a-z+-])", heading.lower())
    name = source.timezone or (stated[1].upper() if stated else usual)
    try:
        return zone(name) if name else UTC
    except InputError as error:
        raise InputError(str(error).replace("workload.", f"{source.file}: ", 1)) from None


def _read_times(source: SeriesFile, found: _Cells, where: tzinfo) -> tuple[list[float], bool]:
    """Returns each row's time in seconds, and whether the times count from 1970."""
    path, texts = source.file, pl.Series(found.times)
    if dates.is_date(texts[0]):
        day_first = dates.day_first_in([texts]) if source.day_first is None else source.day_first
        seconds, is_local = dates.parse_dates(texts, day_first)
        if len(unread := seconds.is_null().arg_true()):
            advice = ", or put day_first = true or false beside the file's name"
            cause = dates.why_not_a_date(texts[unread[0]], day_first, advice)
            raise InputError(f"{path}, line {found.lines[unread[0]]}: {cause}")
        return _in_zone(seconds, is_local, where), True
    if are_spreadsheet_days(path, texts, found.time_heading):
        seconds = dates.of_spreadsheet(dates.numbers(texts))
        return _in_zone(seconds, seconds.is_not_null(), where), True
    parse = cells.with_local_digits(lambda t: _seconds(t, found.time_heading), found.delimiter)
    moments = [moment or 0 for moment in _parsed(path, found.lines, found.times, parse)]
    return moments, min(moments) >= _SINCE_1970


def _beginning(text: str) -> str:
    """Returns the start of a span such as `01.01.2024 00:00 - 01.01.2024 01:00`."""
    return re.split(r"\s[-\N{EN DASH}]\s", text)[0].strip()


def _seconds(text: str, heading: str) -> float:
    """Reads a time that is not a date. A plain number is in the heading's unit, if it has one."""
    if re.fullmatch(r"\d+:\d\d", text):
        text += ":00"
    value = cells.duration(text)
    if re.fullmatch(r"[-+\d.eE]+", text):
        words = re.findall(r"[a-z]+", heading.lower())
        unit = next((units.SECONDS[word] for word in words if word in units.SECONDS), None)
        value *= unit or (1e-3 if value >= 1000 * _SINCE_1970 else 1)
    if abs(value) > MAX_SECONDS:
        raise ValueError(f"{text!r} is over the limit of {MAX_SECONDS:g} seconds")
    return value


def are_spreadsheet_days(path: Path, texts: pl.Series, heading: str) -> bool:
    """Tells whether the times are a spreadsheet's dates. Numbers that leave doubt are refused."""
    numbers = dates.numbers(texts)
    if numbers.has_nulls() or not dates.may_count_days(numbers):
        return False
    if "date" in heading.lower() or dates.are_whole_seconds_in_days(texts):
        return True
    if (numbers % 1 > 0).any():
        raise InputError(
            f"{path}: {texts[0]!r} looks like a spreadsheet's count of days: "
            "format it as a date, or write seconds like 90s"
        )
    return False


def _in_zone(seconds: pl.Series, is_local: pl.Series, where: tzinfo) -> list[float]:
    """Converts times to seconds since 1970, and applies the zone `where` to the local ones.

    When clocks go back, a local time can occur twice. Its second occurrence is the later moment.
    """
    moments = [
        datetime(1970, 1, 1, tzinfo=where if local else UTC) + timedelta(seconds=time)
        for time, local in zip(seconds, is_local, strict=True)
    ]
    is_rising = moments[0].timestamp() <= moments[-1].timestamp()
    seen, found = set[float](), []
    for moment in moments if is_rising else reversed(moments):
        time = moment.timestamp()
        found.append(max(time, moment.replace(fold=1).timestamp()) if time in seen else time)
        seen.add(time)
    return found if is_rising else found[::-1]


def _parsed(
    path: Path, lines: list[int], texts: list[str], parse: Callable[[str], float | None]
) -> list[float | None]:
    values = []
    for line, text in zip(lines, texts, strict=True):
        try:
            values.append(parse(text))
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    return values


def _scale(key: str, heading: str, notices: list[str]) -> float:
    """Returns the factor from the unit in the heading to grams a kWh. A price is not converted."""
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
    least = -MAX_RATE if key == "price" else 0  # Prices of electricity can be negative.

    def parse(text: str) -> float | None:
        if text.lower() in _MISSING:
            return None
        value = (number(re.sub(r"\s*[$€£]\s*", "", text)) or 0) * scale
        if not least <= value <= MAX_RATE:
            raise ValueError(f"a {key} of {value:g} is not from {least:,.0f} to {MAX_RATE:,.0f}")
        return value

    return parse


def _by_time(
    source: SeriesFile, found: _Cells, moments: list[float], values: list[float | None]
) -> dict[float, float]:
    """Maps each time to its value. Two different values for one time are refused."""
    by_time: dict[float, float] = {}
    for line, text, moment, value in zip(found.lines, found.times, moments, values, strict=True):
        if value is not None and by_time.setdefault(moment, value) != value:
            advice = "keep one region's rows"
            if dates.is_date(text):
                advice += ", or if clocks went back then, put a timezone beside the file's name"
            raise InputError(f"{source.file}, line {line}: a second value for {text!r}: {advice}")
    if not by_time:
        raise InputError(f"{source.file}: the column {found.value_heading!r} has no values")
    return by_time


def _gaps(steps: Reals) -> list[str]:
    """Returns a notice if a series with regular steps lacks some of them."""
    usual = float(np.median(steps))
    gaps = steps[steps > 1.5 * usual]
    if not len(gaps) or (steps == usual).mean() < _REGULAR:
        return []
    missing = units.show_duration(float((gaps - usual).sum()))
    return [f"it has no rows for {missing} in all, during which the value before holds on"]
