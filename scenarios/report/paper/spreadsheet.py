"""Writes a table as CSV, with plain values in the cells and their units in the headings."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from peergrid.scenarios.report.page.table import ReportColumn, ReportTable
from peergrid.scenarios.results.tables import escape_formulas


def as_csv(table: ReportTable) -> str:
    """Return the table as CSV.

    The headings are written as an ordinary row, since they may repeat, and may be users' text that
    needs escaping.
    """
    columns = [part for column in table.columns for part in _with_ends(column)]
    headings = _csv([pl.Series([column.raw_heading]) for column in columns])
    return headings + _csv(list(map(_series, columns)))


def _with_ends(column: ReportColumn) -> Iterator[ReportColumn]:
    """Yield the column and, if it has intervals, a column for each of their ends."""
    yield column
    if not any(column.intervals):
        return
    for end, name in enumerate(("low", "high")):
        values = [interval and interval[end] for interval in column.intervals]
        yield replace(column, name=f"{column.name}, {name}", values=values)


def _series(column: ReportColumn) -> pl.Series:
    if column.shown_as == "text":
        return pl.Series([None if v is None else str(v) for v in column.values], dtype=pl.String)
    if all(isinstance(value, int | None) for value in column.values):
        return pl.Series(column.values, dtype=pl.Int64)
    # The last digits of a sum depend on the number of threads, so they are rounded away.
    return pl.Series(
        [v and float(f"{v:.12g}") for v in column.values], dtype=pl.Float64, strict=False
    )


def _csv(columns: list[pl.Series]) -> str:
    frame = pl.DataFrame({str(number): column for number, column in enumerate(columns)})
    texts = [name for name, kind in frame.schema.items() if kind == pl.String]
    return frame.with_columns(map(escape_formulas, texts)).write_csv(include_header=False)
