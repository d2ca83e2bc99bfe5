"""Job tables: the columns that they may have, and what their cells mean."""

from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl

from peergrid.scenarios import units
from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.read.spec.fields import expression
from . import cells
from .chains import with_parents, with_recurrences
from .log import MOMENTS, Log, Reading
from .sheet import Sheet, heading_key

REQUIRED = ("submit", "runtime", "cpus")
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


def require_columns(path: Path, header: Sequence[str]) -> None:
    if missing := [name for name in REQUIRED if name not in header]:
        raise InputError(
            f"{path}: no column named {' or '.join(missing)}. A job table needs a header row with "
            f"submit, runtime and cpus; the nearest here is {some(header)[:100]!r}"
        )


def job_table_log(sheet: Sheet, reading: Reading, delimiter: str = ",") -> Log:
    path, rows = sheet.path, len(sheet.places)
    dated = any(map(cells.is_date, sheet.text("submit").drop_nulls().head(1000)))
    columns = {"estimate": pl.repeat(None, rows, dtype=pl.Float64, eager=True)}
    for name in sheet.header:
        if name in MOMENTS and dated:
            columns[name] = sheet.parsed(name, cells.date)
        elif name in _NUMBERS:
            columns[name] = sheet.numbers(name, cells.with_local_digits(_NUMBERS[name], delimiter))
        elif name in _OTHERS:
            columns[name] = sheet.parsed(name, *_OTHERS[name])
        elif name in _TEXTS:
            columns[name] = sheet.text(name)
    row_numbers = pl.int_range(1, rows + 1, eager=True).cast(pl.String)
    columns["id"] = columns["id"].fill_null(row_numbers) if "id" in columns else row_numbers
    if split := reading.split and heading_key(reading.split):
        columns["part"] = sheet.parts(split)
    jobs = pl.DataFrame(columns)
    if "after" in columns:
        jobs = with_parents(path, jobs)
    if "every" in columns or "times" in columns:
        jobs = with_recurrences(path, jobs)
    log = Log(path, jobs, dated=dated)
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
