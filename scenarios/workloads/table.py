"""Job tables: delimited text with a header row, as people and spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import polars as pl

from scenarios import units
from scenarios.errors import InputError, some, unknown
from scenarios.files import read_text
from scenarios.spec.fields import expression
from scenarios.workloads import cells
from scenarios.workloads.chains import with_parents, with_recurrences
from scenarios.workloads.log import MOMENTS, Log

_REQUIRED = ("submit", "runtime", "cpus")
_NUMBERS: dict[str, Callable[[str], float | None]] = {
    **dict.fromkeys([*MOMENTS, "runtime", "estimate", "wait", "every"], units.duration),
    **dict.fromkeys(["memory", "disk", "input", "output"], cells.size),
    **dict.fromkeys(["cpus", "min_cpus", "max_cpus"], cells.count),
    **dict.fromkeys(["priority", "times"], cells.number),
    "budget": cells.money,
}
_OTHERS: dict[str, tuple[Callable[[str], object], type[pl.DataType]]] = {
    "requires": (cells.requirements, pl.String),
    "requirements": (expression, pl.String),
    "rank": (expression, pl.String),
    "preemptible": (cells.flag, pl.Boolean),
    "after": (str, pl.String),
}
_TEXTS = ("id", "user", "vo", "group", "queue", "bag")
_KNOWN = (*_NUMBERS, *_TEXTS, *_OTHERS)
_DELIMITERS = ",;\t|"
_TOTAL = re.compile(r"(?i)(grand |sub)?totals?:?")
_HEADER_WITHIN = 50  # rows


class _Sheet:
    """The rows under the header, as text."""

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.delimiter, above, self.header = _find_header(path, text)
        self.totals = 0
        self.lines: list[int] = []
        self.rows: list[list[str]] = []
        width = len(self.header)
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=self.delimiter, skipinitialspace=True
        )
        for row in islice(reader, above + 1, None):
            row = [cell.strip() for cell in row]
            if not any(row) or (row[0].startswith(("#", "```")) and not any(row[1:])):
                continue
            if _TOTAL.fullmatch(row[0]) and self.header[0] not in ("user", "vo", "group"):
                self.totals += 1
                continue
            if "submit" in map(str.lower, row) and list(map(_key, row)) == self.header:
                continue  # files that were joined
            if any(row[width:]):
                raise InputError(
                    f"{path}, line {reader.line_num}: has {len(row)} cells under {width} "
                    f"headings: put quotes around a cell that contains {self.delimiter!r}"
                )
            if any("\n" in cell and cell.count(self.delimiter) >= width for cell in row):
                raise InputError(
                    f"{path}, above line {reader.line_num}: a quote is not closed, and takes in "
                    "the rows after it"
                )
            self.lines.append(reader.line_num)
            self.rows.append(row + [""] * (width - len(row)))

    def text(self, column: str) -> pl.Series:
        if self.header.count(column) > 1:
            raise InputError(f"{self.path}: two columns are named {column!r}: remove one")
        index = self.header.index(column)
        return pl.Series(column, [row[index] or None for row in self.rows], pl.String)

    def parsed(
        self, column: str, parse: Callable[[str], object], dtype: type[pl.DataType]
    ) -> pl.Series:
        texts = self.text(column)
        values: dict[str | None, object] = {None: None}
        for text in texts.drop_nulls().unique(maintain_order=True):
            try:
                values[text] = None if text.lower() in cells.MISSING else parse(text)
            except ValueError as error:
                line = self.lines[texts.to_list().index(text)]
                raise InputError(f"{self.path}, line {line}, {column}: {error}") from None
        return pl.Series(column, [values[text] for text in texts], dtype)


def read_table(path: Path, split: str | None) -> Log:
    text = read_text(path)
    try:
        sheet = _Sheet(path, text if text.strip() else ",".join(_REQUIRED))
    except csv.Error as error:
        raise InputError(f"{path}: not a readable table ({error}): check its quotes") from None
    dated = any(map(cells.is_date, sheet.text("submit").drop_nulls().head(1000)))
    columns = {"estimate": pl.Series([None] * len(sheet.rows), dtype=pl.Float64)}
    for name in sheet.header:
        if name in MOMENTS and dated:
            columns[name] = sheet.parsed(name, cells.date, pl.Float64)
        elif name in _NUMBERS:
            parse = cells.with_local_digits(_NUMBERS[name], sheet.delimiter)
            columns[name] = sheet.parsed(name, parse, pl.Float64)
        elif name in _OTHERS:
            columns[name] = sheet.parsed(name, *_OTHERS[name])
        elif name in _TEXTS:
            columns[name] = sheet.text(name)
    row_numbers = pl.int_range(1, len(sheet.rows) + 1, eager=True).cast(pl.String)
    columns["id"] = columns["id"].fill_null(row_numbers) if "id" in columns else row_numbers
    if split := split and _key(split):
        if split not in sheet.header:
            raise InputError(f"{path}: split: {unknown('column', split, sheet.header)}")
        columns["part"] = sheet.text(split)
    jobs = pl.DataFrame(columns)
    if "after" in columns:
        jobs = with_parents(path, jobs)
    if "every" in columns or "times" in columns:
        jobs = with_recurrences(path, jobs)
    log = Log(path, jobs, dated=dated, skipped=Counter(total_row=sheet.totals))
    if _looks_like_serial_dates(log.jobs["submit"]):
        log.notices.append(
            f"{path.name}: submit is read as seconds. If it holds a spreadsheet's day numbers, "
            "format that column as ISO dates"
        )
    if unused := [name for name in sheet.header if name and name not in (*_KNOWN, split)]:
        log.notices.append(f"{path.name}: these columns are not used: {some(unused)}")
    return log


def _looks_like_serial_dates(submit: pl.Series) -> bool:
    return bool(submit.is_between(30_000, 60_000).all() and (submit % 1 > 0).any())


def _key(heading: str) -> str:
    key = re.sub(r"[\s_-]+", "_", heading.strip("# \t\ufeff\xa0").lower())
    return {"run_time": "runtime", "job_id": "id"}.get(key, key)


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """The delimiter, the number of rows above the header, and the header."""
    candidates = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        for above, row in enumerate(islice(reader, _HEADER_WITHIN)):
            header = [_key(cell) for cell in row]
            found = sum(name in header for name in _REQUIRED)
            if found == len(_REQUIRED):
                return delimiter, above, header
            candidates.append((found, len(header), -above, header))
    header = max(candidates)[3]
    missing = [name for name in _REQUIRED if name not in header]
    raise InputError(
        f"{path}: no column named {' or '.join(missing)}. A job table needs a header row with "
        f"submit, runtime and cpus; the nearest here is {some(header)[:100]!r}"
    )
