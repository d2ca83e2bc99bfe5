"""Opens users' files and turns their bytes into text, with errors that name the file.

Readers get UTF-8 text with plain line ends and no byte-order marks. A file whose name ends in .gz
is unpacked. A spreadsheet's workbook or a Parquet file becomes text with tabs, so that it is read
like any other table. A `MemoryFile` is read as the file that it would be saved as.
"""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.spec.in_memory import MemoryFile
from .frames import as_text

if TYPE_CHECKING:
    import fastexcel

BLOCK_CHARACTERS = 2**21
MAX_FILE_BYTES = 4 * 10**9
MAX_LINES = 100_000_000
MAX_LINE_BYTES = 10**7
PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# This is less than MAX_LINE_BYTES, so only a line that spans blocks can be too long.
_SCAN_BYTES = 2**20

_KINDS: "tuple[fastexcel.DType, ...]" = ("duration", "float")
# A cell that is read as text keeps only nine decimals, so a number smaller than this is read as a
# float instead.
_TINY = 1e-3


@dataclass(frozen=True)
class Workbook:
    """One sheet of a workbook as text, with a notice if other sheets were left out."""

    text: str
    notices: tuple[str, ...]


def read_bytes(path: Path) -> bytes:
    """Returns the file's contents, unpacked if its name ends in .gz."""
    check_size(path)
    with _opened(path) as file:
        return file.read()


def suffix_of(path: Path) -> str:
    """Returns the ending that tells the file's format: `.csv` for `Jobs.CSV.gz`."""
    name = path.saved_as if isinstance(path, MemoryFile) else path.name
    return Path(name.lower().removesuffix(".gz")).suffix


def workbook_in(path: Path) -> Workbook | None:
    """Reads the file as a workbook, or returns None if its name has another ending."""
    if suffix_of(path) not in _WORKBOOKS:
        return None
    return _read_workbook(path, read_bytes(path))


def read_text(path: Path) -> str:
    """Returns the whole text of a file, which must be UTF-8 throughout."""
    check_size(path)
    text = "".join(text_blocks(path, errors="surrogateescape"))
    if not text.isascii() and (stray_byte := re.search(r"[\udc80-\udcff]", text)):
        line = text.count("\n", 0, stray_byte.start()) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text: save it as UTF-8")
    return text


def text_blocks(path: Path, errors: str = "replace") -> Iterator[str]:
    """Yields the file's text, many whole lines at a time. All decoding happens here.

    By default a byte that is not UTF-8 is replaced. Batch systems copy users' job names into their
    logs in any encoding, and one such name must not make a whole log unreadable.
    """
    if workbook := workbook_in(path):
        yield workbook.text
        return
    if suffix_of(path) in PARQUET:
        yield _parquet_as_text(path)
        return
    with _opened(path) as file, io.TextIOWrapper(file, "utf-8", errors) as text:
        while block := text.read(BLOCK_CHARACTERS):
            # Files that were joined have a byte-order mark at the start of each part.
            yield (block + text.readline()).replace("\ufeff", "")


def lines_of(block: str) -> list[str]:
    return block.removesuffix("\n").split("\n")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    return enumerate((line for block in text_blocks(path) for line in lines_of(block)), 1)


def check_size(path: Path) -> None:
    """Refuses a file that is too large once it is unpacked, before it can fill the memory."""
    for _ in _blocks(path):
        pass


def check_lines(path: Path) -> None:
    """Refuses a text file that is past a limit, in far less time than parsing it would take."""
    lines = length = 0
    for block in _blocks(path):
        lines += block.count(b"\n")
        last_end = max(block.rfind(b"\n"), block.rfind(b"\r"))
        length = length + len(block) if last_end < 0 else len(block) - last_end
        if length > MAX_LINE_BYTES:
            raise InputError(
                f"{path}, line {lines + 1}: over the limit of {MAX_LINE_BYTES:,} bytes in a line"
            )
        if lines > MAX_LINES:
            raise InputError(f"{path}: over the limit of {MAX_LINES:,} lines")


def _blocks(path: Path) -> Iterator[bytes]:
    with _opened(path) as file:
        size = len(path.data) if isinstance(path, MemoryFile) else path.stat().st_size
        while block := file.read(_SCAN_BYTES):
            if max(size, file.tell()) > MAX_FILE_BYTES:
                raise InputError(f"{path}: over the limit of {MAX_FILE_BYTES:,} bytes, unpacked")
            yield block


@contextmanager
def _opened(path: Path) -> Iterator[io.BufferedReader | io.BytesIO | gzip.GzipFile]:
    if isinstance(path, MemoryFile):
        yield io.BytesIO(path.data)
        return
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: not a whole gzip file ({error}): copy it again") from None
    except OSError as error:
        cause = error.strerror or "it is not a regular file"
        raise InputError(f"{path}: cannot be read: {cause}") from None


@contextmanager
def parquet_table(path: Path) -> Iterator[pl.LazyFrame]:
    """Yields the table of a Parquet file. A failure to read it becomes an InputError."""
    try:
        yield pl.scan_parquet(io.BytesIO(read_bytes(path)))
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path}: not a readable Parquet table: {cause}") from None


def _parquet_as_text(path: Path) -> str:
    """The headings are line 1 of the text, so row n of the table becomes line n + 1."""
    with parquet_table(path) as table:
        kinds = table.collect_schema()
        cells = table.select(
            as_text(pl.nth(index), kind).str.replace_all(r"[\r\n\t]", " ").alias(name)
            for index, (name, kind) in enumerate(kinds.items())
            if not isinstance(kind, pl.Struct | pl.Binary)
        )
        return cells.collect().write_csv(separator="\t")


@lru_cache(maxsize=1)  # A file is opened to recognize it, and again to read it.
def _read_workbook(path: Path, data: bytes) -> Workbook:
    """Reads the largest visible sheet. Row n of the sheet becomes line n of the text."""
    import fastexcel  # Few runs read a workbook, and the others start sooner without it.

    try:
        if zipfile.is_zipfile(io.BytesIO(data)):
            parts = zipfile.ZipFile(io.BytesIO(data)).infolist()
            if sum(part.file_size for part in parts) > MAX_FILE_BYTES:
                raise InputError(f"{path}: over the limit of {MAX_FILE_BYTES:,} bytes, unpacked")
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


def _with_exact_values(
    book: "fastexcel.ExcelReader", name: str, texts: pl.DataFrame
) -> pl.DataFrame:
    """Corrects durations and very small numbers, which come out wrong when read as text.

    As text, a duration looks like a date near the spreadsheet's day zero.
    """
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
    """Guesses the header as the fullest row near the top, since a title fills fewer cells."""
    return max(([cell for cell in row if cell] for row in table.head(20).rows()), key=len)


def _as_text(table: pl.DataFrame) -> str:
    filled = [column for column in table if column.count()]
    if len(filled) == 1:  # These are the lines of a log, pasted into one column.
        return "".join(f"{line or ''}\n" for line in filled[0])
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(table.iter_rows())
    return text.getvalue()
