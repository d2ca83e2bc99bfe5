"""Finds the times and the values in a CSV, among the titles, notes and columns of a download."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from peergrid.scenarios.errors import InputError, some, unknown
from peergrid.scenarios.readers.files import read_text
from peergrid.scenarios.readers.workloads import dates
from peergrid.scenarios.readers.workloads.delimited import HEADER_WITHIN
from . import times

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


@dataclass(frozen=True)
class SeriesCells:
    delimiter: str
    time_heading: str
    value_heading: str
    rows: list[tuple[int, str, str]]  # the line, the time and the value

    @property
    def marks_ends(self) -> bool:
        return bool(_OF_AN_END.search(self.time_heading))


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
    cells = [
        (line, " ".join(times.beginning(row[n]) for n in when), row[what]) for line, row in rows
    ]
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
