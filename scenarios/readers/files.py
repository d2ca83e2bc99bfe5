"""Reading users' files, with errors that name the file and the cause."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, TextIOWrapper
from pathlib import Path

from peergrid.scenarios.errors import InputError
from .workbook import Workbook, read_workbook

BLOCK_CHARACTERS = 2**21
MAX_FILE_BYTES = 4 * 10**9
MAX_LINES = 100_000_000
MAX_LINE_BYTES = 10**7
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SCAN_BYTES = 2**20  # under the longest line, so that only lines that span blocks can be too long


def read_bytes(path: Path) -> bytes:
    """The file's contents, unpacked if its name ends in .gz."""
    for _ in _blocks(path):  # finds one that is too large before it fills the memory
        pass
    with _opened(path) as file:
        return file.read()


def workbook_in(path: Path) -> Workbook | None:
    if Path(path.name.lower().removesuffix(".gz")).suffix not in _WORKBOOKS:
        return None
    return read_workbook(path, read_bytes(path), MAX_FILE_BYTES)


def read_text(path: Path) -> str:
    if workbook := workbook_in(path):
        return workbook.text
    data = read_bytes(path)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text: save it as UTF-8") from None


def text_blocks(path: Path) -> Iterator[str]:
    """Many whole lines at a time, with a stand-in for any byte that is not UTF-8."""
    if workbook := workbook_in(path):
        yield workbook.text
        return
    with _opened(path) as file, TextIOWrapper(file, "utf-8-sig", "replace") as text:
        while block := text.read(BLOCK_CHARACTERS):
            yield block + text.readline()


def lines_of(block: str) -> list[str]:
    return block.removesuffix("\n").split("\n")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    return enumerate((line for block in text_blocks(path) for line in lines_of(block)), 1)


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
        size = path.stat().st_size
        while block := file.read(_SCAN_BYTES):
            if max(size, file.tell()) > MAX_FILE_BYTES:
                raise InputError(f"{path}: over the limit of {MAX_FILE_BYTES:,} bytes, unpacked")
            yield block


@contextmanager
def _opened(path: Path) -> Iterator[BufferedReader | gzip.GzipFile]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: not a whole gzip file ({error}): copy it again") from None
    except OSError as error:
        cause = error.strerror or "it is not a regular file"
        raise InputError(f"{path}: cannot be read: {cause}") from None
