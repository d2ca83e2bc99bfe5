"""Reading users' files, with errors that name the file and the cause."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, TextIOWrapper
from pathlib import Path

from scenarios.errors import InputError

BLOCK_CHARACTERS = 2**21


def read_bytes(path: Path) -> bytes:
    """The file's contents, unpacked if its name ends in .gz."""
    with _opened(path) as file:
        return file.read()


def read_lines(path: Path) -> Iterator[list[str]]:
    """Many at a time, with a stand-in for any byte that is not UTF-8."""
    with _opened(path) as file, TextIOWrapper(file, "utf-8-sig", "replace") as text:
        while lines := text.readlines(BLOCK_CHARACTERS):
            yield lines


@contextmanager
def _opened(path: Path) -> Iterator[BufferedReader | gzip.GzipFile]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: not a whole gzip file ({error}): copy it again") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def read_text(path: Path) -> str:
    data = read_bytes(path)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text: save it as UTF-8") from None
