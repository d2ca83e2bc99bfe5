"""The one reader of tables, for job tables and series alike.

`split_rows` cuts delimited text into cells. The caller finds its header among the top rows, and
`read_body` makes a `Sheet` of the rest. The readers of Parquet and of batch systems' logs make a
`Sheet` too, so every format parses its cells and reports a bad one in the same way.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path

import polars as pl

from peergrid.scenarios.errors import InputError, unknown
from .cells import MISSING

HEADER_WITHIN = 50  # The header must be among this many rows at the top of a file.
MAX_CELL_CHARACTERS = 2**17
RULE = re.compile(r" *-[- ]*")  # A program draws this under the headings of aligned columns.
_QUOTED = r' *"((?:[^"]|"")*)(?:"|\z)'  # A quote that is never closed takes in the rest.
Splitter = Callable[[str, str], pl.DataFrame]  # It takes a text and its delimiter.


@dataclass(frozen=True)
class Sheet:
    """Rows of text under headings, whatever kind of file they came from.

    `column` returns the text under the heading at an index, with null for an empty cell. `places`
    says where each row is in the file, and `unit` is the word for such a place in an error, such as
    "line" or "row".

    A parser is called once for each distinct text in a column. A ValueError from it becomes an
    InputError that names the first such cell.
    """

    path: Path
    header: Sequence[str]
    column: Callable[[int], pl.Series]
    places: Sequence[int]
    unit: str = "line"
    is_typed: bool = False  # The file's format tells numbers from dates, as Parquet does.

    @classmethod
    def of_rows(
        cls,
        path: Path,
        header: Sequence[str],
        rows: Sequence[Sequence[str | None]],
        places: Sequence[int],
        unit: str = "line",
    ) -> "Sheet":
        @cache
        def column(index: int) -> pl.Series:
            return pl.Series([row[index] or None for row in rows], dtype=pl.String)

        return cls(path, header, column, places, unit)

    def of_one(self, name: str, texts: pl.Series) -> "Sheet":
        """Returns a sheet of the same rows that has only this column."""
        return replace(self, header=[name], column=lambda _: texts)

    def stripped(self) -> "Sheet":
        return replace(self, column=lambda n: self.column(n).str.strip_chars().replace("", None))

    def text(self, name: str) -> pl.Series:
        if self.header.count(name) > 1:
            raise InputError(f"{self.path}: two columns are named {name!r}: remove one")
        return self.column(self.header.index(name)).alias(name)

    def optional(self, name: str) -> pl.Series:
        """Returns the column's text, or nulls if there is no such column."""
        if name in self.header:
            return self.text(name)
        return pl.repeat(None, len(self.places), dtype=pl.String, eager=True).alias(name)

    def parsed(
        self, name: str, parse: Callable[[str], object], dtype: type[pl.DataType] = pl.Float64
    ) -> pl.Series:
        return self._parsed(self.text(name), parse, dtype)

    def numbers(
        self, name: str, parse: Callable[[str], float | None], and_fractions: bool = False
    ) -> pl.Series:
        """Parses a column of numbers. Plain whole numbers are cast without calling `parse`.

        With `and_fractions`, the column holds seconds. Plain decimal fractions are then cast too,
        and a number may end in `s`. A number with exactly three decimals still goes to `parse`,
        because its point may separate thousands.
        """
        texts = self.text(name)
        decimals = "([0-9]{1,2}|[0-9]{4,20})" if and_fractions else "0"
        bare = texts.str.strip_suffix("s") if and_fractions else texts
        is_plain = bare.str.contains(rf"^[0-9]{{1,12}}(\.{decimals})?$")
        plain = bare.cast(pl.Float64, strict=False)
        if is_plain.all():  # Empty cells do not count.
            return plain
        is_plain = is_plain.fill_null(False)
        return plain.zip_with(is_plain, self._parsed(texts.set(is_plain, None), parse, pl.Float64))

    def fields(self, name: str, parse: Callable[[str], object], dtype: pl.Struct) -> pl.DataFrame:
        """Parses an optional column whose cells hold several values, into a column for each."""
        return self._parsed(self.optional(name), parse, dtype).struct.unnest()

    def parts(self, split: str) -> pl.Series:
        """Returns the column by which the scenario splits the log into sites."""
        if split not in self.header:
            raise InputError(f"{self.path}: split: {unknown('column', split, self.header)}")
        return self.text(split)

    def error(self, row: int, name: str, cause: object) -> InputError:
        """Makes the error for one cell, with the cell's place in the file."""
        return InputError(f"{self.path}, {self.unit} {self.places[row]}, {name}: {cause}")

    def _parsed(
        self, texts: pl.Series, parse: Callable[[str], object], dtype: type[pl.DataType] | pl.Struct
    ) -> pl.Series:
        values = {}
        for text in texts.drop_nulls().unique(maintain_order=True):
            try:
                values[text] = None if text.lower() in MISSING else parse(text)
            except ValueError as error:
                raise self.error(texts.index_of(text) or 0, texts.name, error) from None
        places = texts.cast(pl.Enum(list(values))).to_physical()
        return pl.Series(texts.name, [*values.values(), None], dtype).gather(places)


def heading_key(heading: str) -> str:
    """Normalizes a heading, so that `Run Time`, `run-time` and `# runtime` are the same."""
    key = re.sub(r"[\s_-]+", "_", heading.strip("# \t\xa0").lower())
    return {"run_time": "runtime", "job_id": "id", "jobid": "id"}.get(key, key)


@dataclass(frozen=True)
class Dialect:
    """How a delimited file is written, and which of its rows are not data."""

    delimiter: str
    # This pattern matches the first cell of a row that sums up the others.
    totals: str | None = None
    # If this is true, a row such as `#1,0,60` is data, and not a comment.
    remarks_fill_one_cell: bool = False


@dataclass(frozen=True)
class Body:
    """The rows below the header of a delimited file.

    `widths` has the number of cells that each row was written with. `totals` counts the rows of
    totals that were left out.
    """

    sheet: Sheet
    widths: pl.Series
    totals: int


def split_rows(text: str, delimiter: str) -> pl.DataFrame:
    """Splits text into rows. Each has `cells`, and runs from its `first_line` to its `line`.

    `polars.read_csv` is not used, because it wants rows of one width and strict quoting, and gives
    no line numbers. Files that people save have titles, spaces before quotes, and quotes within
    cells such as `5" disk`.
    """
    mark = pl.escape_regex(delimiter)
    cell = pl.col("cell")
    if not text.endswith("\n"):
        text += "\n"
    # Each match ends with the delimiter or the line break that follows its cell.
    matches = pl.Series("cell", [text]).str.extract_all(rf"(?:{_QUOTED})?[^{mark}\n]*[{mark}\n]?")
    cells = matches.explode().to_frame()
    bare = cell.str.strip_suffix(delimiter)
    if '"' in text:
        within = bare.str.extract(f"^{_QUOTED}").str.replace_all('""', '"', literal=True)
        bare = within.fill_null("") + bare.str.replace(f"^{_QUOTED}", "")
    cells = cells.select(
        cells=bare.str.strip_chars(),
        row=cell.str.ends_with("\n").shift(fill_value=False).cum_sum().set_sorted(),
        line=cell.str.count_matches("\n", literal=True).cum_sum(),
    )
    rows = cells.group_by("row", maintain_order=True).agg("cells", pl.last("line"))
    return rows.select("cells", "line", first_line=pl.col("line").shift(fill_value=0) + 1)


def split_aligned(path: Path, lines: Sequence[str], above: int) -> pl.DataFrame:
    """Splits an aligned table as `split_rows` does, at the gaps in the rule under its header.

    `above` is the number of lines before the header.
    """
    spans, rows = list[tuple[int, int]](), []
    for number, (line, below) in enumerate(pairwise([*lines[above:], ""]), above + 1):
        if RULE.fullmatch(line):
            spans = [dashes.span() for dashes in re.finditer("-+", line)]
        elif line.strip() and not RULE.fullmatch(below):
            if not (row := aligned_cells(line, spans)):
                raise InputError(
                    f"{path}, line {number}: it does not line up with the dashes under the headings"
                )
            rows.append((row, number, number))
    schema = pl.Schema({"cells": pl.List(pl.String), "line": pl.Int64(), "first_line": pl.Int64()})
    return pl.DataFrame(rows, schema, orient="row")


def aligned_cells(line: str, spans: list[tuple[int, int]]) -> list[str] | None:
    """Cuts a line by bytes, as Slurm counts widths, or else by letters, as an editor does."""
    for encoding in ("utf-8", "ascii"):
        data = line.encode(encoding, "replace").rstrip()
        if len(data) <= spans[-1][1] and not any(data[end : end + 1].strip() for _, end in spans):
            return [data[start:end].decode(errors="replace").strip() for start, end in spans]
    return None


def top_rows(
    text: str, delimiter: str, split: Splitter = split_rows
) -> list[tuple[int, list[str]]]:
    """Splits only the top of a text, so that a reader can try one delimiter after another."""
    top = re.match(rf"(?:.*\n?){{0,{2 * HEADER_WITHIN}}}", text)
    return split(top[0] if top else "", delimiter)["line", "cells"].rows()


def read_body(path: Path, rows: pl.DataFrame, header: Sequence[str], dialect: Dialect) -> Body:
    """Puts rows from `split_rows` under a header, and refuses rows that do not fit it.

    Empty rows, remarks (comment lines) and totals are left out. Repeats of the header, which occur
    in files that were joined, are left out too. A short row is filled up with empty cells.
    """
    cells, first = pl.col("cells"), pl.col("cells").list.first()
    filled = cells.list.eval(pl.element() != "").list.sum()
    is_remark = first.str.contains("^(#|```)")
    if dialect.remarks_fill_one_cell:
        is_remark &= filled == 1
    _check_lengths(path, rows)
    rows = _without_header(rows.filter(filled > 0, ~is_remark), header)
    data = rows.filter(~first.str.contains(f"(?i)^({dialect.totals})$")) if dialect.totals else rows
    _check_widths(path, data, len(header), dialect.delimiter)

    @cache
    def column(index: int) -> pl.Series:
        return data.select(cells.list.get(index, null_on_oob=True).replace("", None)).to_series()

    sheet = Sheet(path, header, column, data["line"].to_list())
    return Body(sheet, data["cells"].list.len(), len(rows) - len(data))


def _without_header(rows: pl.DataFrame, header: Sequence[str]) -> pl.DataFrame:
    keys = list(map(heading_key, header))
    # The last letter of one heading rules out nearly every row, which saves comparing them whole.
    place = max(range(len(header)), key=lambda place: len(header[place]))
    cell = pl.col("cells").list.get(place, null_on_oob=True)
    likely = rows.filter(cell.str.slice(-1).str.to_lowercase() == header[place][-1:].lower())
    numbered = likely["line", "cells"].rows()
    lines = [line for line, row in numbered if list(map(heading_key, row)) == keys]
    return rows.filter(~pl.col("line").is_in(lines)) if lines else rows


def _check_lengths(path: Path, rows: pl.DataFrame) -> None:
    """Refuses a very long cell, which most often comes from a quote that was not closed."""
    is_long = pl.element().str.len_chars() > MAX_CELL_CHARACTERS
    if len(long := rows.filter(pl.col("cells").list.eval(is_long).list.any())):
        begins, ends = long["first_line", "line"].row(0)
        cause = f"a cell is over the limit of {MAX_CELL_CHARACTERS:,} characters"
        if ends > begins:
            cause = "a quote is not closed, and takes in the rows after it"
        raise InputError(f"{path}, line {begins}: {cause}")


def _check_widths(path: Path, rows: pl.DataFrame, width: int, delimiter: str) -> None:
    """Refuses a row with more cells than the header, or with a cell that holds a whole row."""
    cells, cell = pl.col("cells"), pl.element()
    spills = cells.list.slice(width).list.eval(cell != "").list.any()
    holds_a_row = cell.str.contains("\n", literal=True) & (
        cell.str.count_matches(delimiter, literal=True) >= width
    )
    if not len(bad := rows.filter(spills | cells.list.eval(holds_a_row).list.any())):
        return
    line, row = bad["line", "cells"].row(0)
    if any(row[width:]):
        raise InputError(
            f"{path}, line {line}: has {len(row)} cells under {width} headings: "
            f"put quotes around a cell that contains {delimiter!r}"
        )
    raise InputError(
        f"{path}, above line {line}: a quote is not closed, and takes in the rows after it"
    )
