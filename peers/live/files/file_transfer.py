"""What travels between a job's home and its runner, besides the protocol's messages.

These are stored in journals, by the names of their fields: add fields, and never rename one.
"""

import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct, structs

from peergrid.peers.records import Ending

MAX_INLINE_BYTES = 64_000_000  # of a job's inputs, and again of its outputs. The rest is streamed.
MAX_STREAM_BYTES = 8_000_000  # of the start of its standard output, and again of its standard error
TAIL_BYTES = 1_000_000  # of the end of each
MAX_DEPTH = 200
STREAMS = ("stdout", "stderr")


class PackedFile(Struct, omit_defaults=True):
    name: bytes  # relative
    content: bytes | None  # None for a folder, and for a large file
    is_executable: bool = False
    large: bytes = b""  # where a large file is: see `large_files.py`
    size: int = 0  # of that

    @property
    def is_folder(self) -> bool:
        return self.content is None and not self.large


class Invocation(Struct, omit_defaults=True):
    """What to run. Bytes, since arguments and file names need not be text."""

    command: list[bytes]
    environment: dict[bytes, bytes]
    inputs: list[PackedFile]
    outputs: list[bytes]  # names or patterns
    directory: bytes | None = None  # to run in, with only that environment
    array: int | None = None  # of a task: the first job of its array, with which all else is kept
    problem: str | None = None  # why it cannot run
    has_parents: bool = False
    slurm_variables: list[str] = []  # those that its script reads
    # The submitter's variables, which never go through a prefix. With None it gets its site's.
    inherited: dict[bytes, bytes] | None = None
    wants_login: bool = False  # it inherits nothing, and starts from a login's variables
    script: bytes = b""  # as it was at submission. A copy of it runs, wherever the job does.
    script_word: int = 0  # the word of the command that the copy's path replaces


class ExitStatus(Struct):
    """How an attempt ended."""

    ending: Ending
    started: int  # this and the next are wall times
    ended: int
    exit_code: int | None = None
    remarks: list[str] = []
    is_assumed: bool = False  # nobody saw it end


class Output(Struct):
    stdout: bytes = b""
    stderr: bytes = b""
    outputs: list[PackedFile] = []


Skip = Callable[[Path, str], None]  # is told of a path that cannot be packed, and why


def gather(sources: Iterable[tuple[Path, Path]], skip: Skip) -> list[PackedFile]:
    """Files and whole folders, from pairs of where each is and what it is to be called."""
    files, room = dict[bytes, PackedFile](), MAX_INLINE_BYTES
    for source, name in sources:
        for path, status in _tree(source, skip, frozenset()):
            file = PackedFile(os.fsencode(name / path.relative_to(source)), None)
            if file.name in files:  # as a folder and a file within it are both named
                continue
            file.is_executable = bool(status.st_mode & stat.S_IXUSR)
            try:
                if stat.S_ISREG(status.st_mode) and status.st_size > room:
                    path.open("rb").close()
                    file.large, file.size = os.fsencode(path.absolute()), status.st_size
                elif stat.S_ISREG(status.st_mode):
                    file.content, room = path.read_bytes(), room - status.st_size
                files[file.name] = file
            except OSError as error:
                skip(path, str(error.strerror))
    return list(files.values())


def scatter(
    files: Iterable[PackedFile], folder: Path, copy_large: Callable[[PackedFile, Path], None]
) -> list[Path]:
    written = []
    for file in files:
        path = folder / os.fsdecode(file.name)
        (path if file.is_folder else path.parent).mkdir(parents=True, exist_ok=True)
        if file.is_folder:
            continue
        if file.content is None:
            copy_large(file, path)
        else:
            path.write_bytes(file.content)
        if file.is_executable:
            path.chmod(path.stat().st_mode | stat.S_IXUSR)
        written.append(path)
    return written


def side_by_side(outputs: Mapping[str, Sequence[PackedFile]]) -> list[PackedFile]:
    """Those of several jobs. Files whose names clash go in folders named after their jobs."""
    uses = Counter(file.name for files in outputs.values() for file in files if not file.is_folder)
    return [
        structs.replace(file, name=os.fsencode(job) + b"/" + file.name)
        if uses[file.name] > 1
        else file
        for job, files in outputs.items()
        for file in files
    ]


def _tree(
    path: Path, skip: Skip, above: frozenset[tuple[int, int]]
) -> Iterator[tuple[Path, os.stat_result]]:
    """Links are followed."""
    try:
        status = path.stat()
        children = sorted(path.iterdir()) if stat.S_ISDIR(status.st_mode) else []
    except OSError as error:
        is_dangling = isinstance(error, FileNotFoundError) and os.path.lexists(path)
        skip(path, "it is a link to nothing" if is_dangling else str(error.strerror))
        return
    if (identity := (status.st_dev, status.st_ino)) in above:
        skip(path, "it is a link to a folder that it is in")
    elif len(above) > MAX_DEPTH:
        skip(path, f"it is over {MAX_DEPTH} folders deep")
    elif stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode):
        yield path, status
        for child in children:
            yield from _tree(child, skip, above | {identity})
    else:
        skip(path, "it is neither a file nor a folder")
