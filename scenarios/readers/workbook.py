"""A spreadsheet's workbook as text with tabs, which is then read like any other table."""

import csv
import io
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import fastexcel
import polars as pl

from peergrid.scenarios.errors import InputError, some

_KINDS: tuple[fastexcel.DType, ...] = ("duration", "float")
_TINY = 1e-3  # as text, a number has only nine decimals


@dataclass(frozen=True)
class Workbook:
    text: str
    notices: tuple[str, ...]


@lru_cache(maxsize=1)  # a file is opened to recognize it, and again to read it
def read_workbook(path: Path, data: bytes, max_bytes: int) -> Workbook:
    """Its largest visible sheet. Each line has the number of its row."""
    try:
        if zipfile.is_zipfile(io.BytesIO(data)):
            parts = zipfile.ZipFile(io.BytesIO(data)).infolist()
            if sum(part.file_size for part in parts) > max_bytes:
                raise InputError(f"{path}: over the limit of {max_bytes:,} bytes, unpacked")
        book = fastexcel.read_excel(data)
        sheets = (
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            for name in book.sheet_names
        )
        tables = {s.name: s.to_polars() for s in sheets if s.visible == "visible" and s.width}
        if not tables:
            return Workbook("", ())
        name = max(tables, key=lambda name: sum(column.count() for column in tables[name]))
        table = _with_exact_values(book, name, tables.pop(name))
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{path}: not a readable workbook ({cause}): save it again without a password, "
            "or as CSV"
        ) from None
    if alike := [other for other in tables if _headings(tables[other]) == _headings(table)]:
        raise InputError(
            f"{path}: the sheets {some([name, *alike])} have the same headings: "
            "join them into one sheet, or save each as a file of its own"
        )
    notice = f"{path.name}: only its largest sheet, {name}, is read, and not {some(tables)}"
    return Workbook(_as_text(table), (notice,) if tables else ())


def _with_exact_values(book: fastexcel.ExcelReader, name: str, texts: pl.DataFrame) -> pl.DataFrame:
    """As text, a duration looks like a date near the spreadsheet's day zero."""
    lengths, numbers = (
        book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind).to_polars()
        for kind in _KINDS
    )

    def exact(text: pl.Series, length: pl.Series, number: pl.Series) -> pl.Expr:
        millis = length.dt.total_milliseconds()
        minutes = (millis // 60_000 % 60).cast(pl.String).str.zfill(2)
        seconds = (millis // 1000 % 60).cast(pl.String).str.zfill(2)
        rest = ("." + (millis % 1000).cast(pl.String).str.zfill(3)).str.strip_suffix(".000")
        clock = pl.format("{}:{}:{}{}", millis // 3_600_000, minutes, seconds, rest)
        return (
            pl.when(text.str.contains(r"^(1899|190\d)-") & (millis >= 0))
            .then(clock)
            .when((number.abs() < _TINY) & (number != 0))
            .then(number.cast(pl.String))
            .otherwise(text.str.replace_all(r"[\r\n\t]", " "))
            .alias(text.name)
        )

    return pl.select(map(exact, texts, lengths, numbers))


def _headings(table: pl.DataFrame) -> list[str]:
    """A title above them fills fewer cells."""
    return max(([cell for cell in row if cell] for row in table.head(20).rows()), key=len)


def _as_text(table: pl.DataFrame) -> str:
    filled = [column for column in table if column.count()]
    if len(filled) == 1:  # the lines of a log, which were pasted whole
        return "".join(f"{line or ''}\n" for line in filled[0])
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(table.iter_rows())
    return text.getvalue()
