"""What travels between a job's home and its runner, besides the protocol's messages.

These are stored in journals, by the names of their fields: add fields, and never rename one.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from peergrid.peers.records import Ending

MAX_FILES_BYTES = 64_000_000  # of a job's inputs, and again of its outputs
MAX_STREAM_BYTES = 8_000_000  # of its standard output, and again of its standard error
STREAMS = ("stdout", "stderr")


class PackedFile(Struct):
    name: bytes  # relative
    content: bytes | None  # None for a folder
    is_executable: bool = False


class Invocation(Struct):
    """What to run. Bytes, since arguments and file names need not be text."""

    command: list[bytes]
    environment: dict[bytes, bytes]
    inputs: list[PackedFile]
    outputs: list[bytes]


class ExitStatus(Struct):
    """How an attempt ended."""

    ending: Ending
    started: int  # this and the next are wall times
    ended: int
    exit_code: int | None = None
    remarks: list[str] = []


class Output(Struct):
    stdout: bytes = b""
    stderr: bytes = b""
    outputs: list[PackedFile] = []


def gather(sources: Iterable[tuple[Path, Path]]) -> list[PackedFile]:
    """Files and whole folders, from pairs of where each is and what it is to be called."""
    files, room = [], MAX_FILES_BYTES
    for source, name in sources:
        for path, mode, size in _tree(source):
            packed_name = os.fsencode(name / path.relative_to(source))
            room -= size + len(packed_name)
            if room < 0:
                raise ValueError(f"over the limit of {MAX_FILES_BYTES // 10**6} MB")
            content = path.read_bytes() if stat.S_ISREG(mode) else None
            files.append(PackedFile(packed_name, content, bool(mode & stat.S_IXUSR)))
    return files


def scatter(files: Iterable[PackedFile], folder: Path) -> list[Path]:
    written = []
    for file in files:
        path = folder / os.fsdecode(file.name)
        (path if file.content is None else path.parent).mkdir(parents=True, exist_ok=True)
        if file.content is not None:
            path.write_bytes(file.content)
            if file.is_executable:
                path.chmod(path.stat().st_mode | stat.S_IXUSR)
            written.append(path)
    return written


def _tree(path: Path) -> Iterator[tuple[Path, int, int]]:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        yield path, status.st_mode, 0
        for child in sorted(path.iterdir()):
            yield from _tree(child)
    elif stat.S_ISREG(status.st_mode):
        yield path, status.st_mode, status.st_size
    else:
        raise ValueError(f"{path.name} is neither a file nor a folder")
