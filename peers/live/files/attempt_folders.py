"""Each attempt's folder at its site: inputs are unpacked there, and logs and outputs packed.

Both take long for large files, so executors do them in threads.
"""

import errno
import os
import secrets
import shutil
import stat
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from glob import escape, iglob
from pathlib import Path

from msgspec import DecodeError, msgpack

from peergrid.peers.handoff import AttemptKey
from peergrid.peers.live.requests import PIECE_BYTES, STREAMS, Blob, ExitStatus, Invocation, Output
from peergrid.peers.records import Ending
from . import log_files
from .archive import Entry, Skip, extract, members_of, pack, walk
from .blobs import HEAD_BYTES, Blobs, room_in

WORK, GIVEN = "work", "given"  # within an attempt's folder. The second lists its inputs.
FAILURE = "failure"  # there too. In it, the shell code around a command says why the job failed.
UNSENT = "unsent"  # within a site's folder, for outputs that there was no room to pack
COPIED_LOG_BYTES = 16_000_000
MOST_REMARKS = 20
EMPTY_FOLDERS_KEPT = 100
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class AttemptFolders:
    def __init__(self, site_folder: Path) -> None:
        self._folder, self.blobs = site_folder / "attempts", Blobs(site_folder)
        self._remover = ThreadPoolExecutor(1)
        self._spent = 0  # how many folders have been moved to `_bin`, to be removed with it
        for spent in self._folder.glob("spent-*"):  # which an earlier process left
            self._remover.submit(remove, spent)

    def of(self, key: AttemptKey) -> Path:
        return self._folder / attempt_name(key)

    def make(self, key: AttemptKey) -> Path:
        (folder := self.of(key)).mkdir(parents=True, exist_ok=True)
        (folder / WORK).mkdir(exist_ok=True)
        return folder

    def unpack(self, key: AttemptKey, inputs: Sequence[Blob]) -> str | None:
        """Returns why the attempt cannot run. Raises OSError if there is no room for now."""
        work = self.of(key) / WORK
        try:
            if (size := sum(archive.size for archive in inputs)) > HEAD_BYTES:
                self.blobs.check_room(size)
            extract(members_of(inputs, self.blobs.read), work)
            given = dict(map(_state_of, walk(work, Path(), lambda *_: None, follows_links=False)))
            (self.of(key) / GIVEN).write_bytes(msgpack.encode(given))
        except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
            name = shown(Path(error.filename).relative_to(work))
            return f"a file and a folder among its inputs are both {name}"
        except OSError as error:
            if error.errno in NO_ROOM:
                raise
            return f"cannot unpack its inputs: {error.strerror}"
        return None

    def logs(self, key: AttemptKey, offsets: Sequence[int]) -> list[bytes]:
        """The next piece of a running attempt's standard output, and of its standard error."""
        pieces = dict.fromkeys(STREAMS, b"")
        for name, offset in zip(STREAMS, offsets, strict=True):
            with suppress(OSError), (self.of(key) / name).open("rb") as file:
                pieces[name] = os.pread(file.fileno(), PIECE_BYTES, offset)
        return list(pieces.values())

    def made_nothing(self, key: AttemptKey, besides: str) -> bool:
        """Whether its folder holds only an empty working folder and the file `besides`.

        That is so for many short jobs, and `output` would then find nothing to do.
        """
        folder = f"{self._folder}/{attempt_name(key)}"
        try:
            names = os.listdir(folder)  # noqa: PTH208  (a Path for each would cost as much again)
            return {*names} <= {WORK, besides} and not os.listdir(f"{folder}/{WORK}")  # noqa: PTH208
        except OSError:
            return False

    def output(self, key: AttemptKey, invocation: Invocation, status: ExitStatus) -> Output:
        """Packs an attempt's logs, and its named outputs or else all that it made or changed.

        This also writes `invocation.log_files`, so pass none if they were written as the job ran.
        """
        output, folder, missing = Output(), self.of(key), list[str]()
        work = Path(os.fsdecode(invocation.directory or folder / WORK))

        def skip(path: Path, why: str) -> None:
            status.remarks.append(f"{shown(path.relative_to(work))} was not kept: {why}")

        with suppress(OSError):
            _fail(status, [(folder / FAILURE).read_text("utf-8", "replace").strip()])
        for name in STREAMS:
            try:
                setattr(output, name, self.blobs.from_file(folder / name, COPIED_LOG_BYTES))
            except FileNotFoundError:
                pass
            except OSError as error:
                status.remarks.append(f"its {name} was not kept: {error.strerror}")
        if invocation.log_files:
            status.remarks += log_files.deliver(invocation.log_files, folder)
        named: dict[Path, None] = {}
        for name in map(os.fsdecode, invocation.outputs):
            found = _matching(work, escape(name)) or _matching(work, name)
            named |= dict.fromkeys(found)
            missing += [] if found else [name]
        if not invocation.directory and work.exists():  # or they are where they belong
            tops = (path for path in named if named.keys().isdisjoint(path.parents))
            entries = (one for top in tops for one in walk(top, top.relative_to(work), skip))
            made = entries if invocation.outputs else _changed(folder, skip)
            output.outputs = self._pack(list(made), work, skip, status)
        if more := status.remarks[MOST_REMARKS:]:
            status.remarks[MOST_REMARKS:] = [f"and {len(more):,} more remarks"]
        note_missing(status, missing)
        return output

    def clear(self, key: AttemptKey, is_empty: bool = False) -> None:
        """Removes an attempt's folder in the background, since it may hold millions of files.

        Empty folders take no room, so they wait to be removed together.
        """
        try:
            if not self._spent:
                self._bin = self._folder / f"spent-{secrets.token_hex(8)}"
                self._bin.mkdir()
            self._spent += 1
            self.of(key).rename(f"{self._bin}/{self._spent}")
        except OSError:  # as on a full disk
            remove(self.of(key))
        if self._spent and (not is_empty or self._spent >= EMPTY_FOLDERS_KEPT):
            self._remover.submit(remove, self._bin)
            self._spent = 0

    def clear_all(self) -> None:
        self._remover.submit(remove, self._folder).result()

    def _pack(self, entries: list[Entry], work: Path, skip: Skip, status: ExitStatus) -> list[Blob]:
        """With no room for all, the smallest come home, and the folder is left for its owner."""
        room, fitting, names = max(HEAD_BYTES, room_in(work, True)), [], set[str]()
        for entry in sorted(entries, key=lambda entry: entry.size):
            if (room := room - entry.size) >= 0:
                fitting.append(entry)

        def write(name: str, offset: int, piece: bytes) -> None:
            names.add(name)
            self.blobs.write(name, offset, piece)

        try:
            archives = pack(fitting, write, skip)
            if len(fitting) == len(entries):
                return archives
            why = "the disk is nearly full"
        except OSError as error:
            archives, why = [], str(error.strerror)
            for name in names:
                self.blobs.abandon(name)
        remark = f"not all its files came home: {why}"
        with suppress(OSError):
            kept = work.rename(self._folder.with_name(f"{UNSENT}-{work.parent.name}"))
            remark += f". They are in {shown(kept)} on {os.uname().nodename}"
        _fail(status, [remark])
        status.remarks.insert(0, status.remarks.pop())  # so that it is never left out
        return archives


def purge_unsent(site_folder: Path, seconds: float) -> None:
    """Deletes the outputs that were left in place that long ago."""
    for folder in site_folder.glob(f"{UNSENT}-*"):
        if folder.lstat().st_ctime <= time.time() - seconds:
            remove(folder)


def note_missing(status: ExitStatus, outputs: list[str]) -> None:
    _fail(status, [f"it made no {shown(name)}" for name in outputs])


def attempt_name(key: AttemptKey) -> str:
    return f"{key[0]}.{key[1]}"


def shown(thing: object) -> str:
    return str(thing).encode(errors="replace").decode()


def remove(folder: Path) -> None:
    """A job may leave folders that are read-only, or too deep for Python."""
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        script = 'find "$0" -type d ! -perm -700 -exec chmod u+rwx {} ";"; rm -rf "$0"'
        with suppress(OSError):
            if folder.exists():
                subprocess.run(["/bin/sh", "-c", script, folder], stderr=subprocess.DEVNULL)


def _fail(status: ExitStatus, remarks: list[str]) -> None:
    """A command that did not do all its work has failed, whatever its exit code."""
    status.remarks += remarks
    if remarks and status.ending is Ending.COMPLETED:
        status.ending = Ending.ERRED


def _changed(folder: Path, skip: Skip) -> Iterator[Entry]:
    """Links stay links, since one may lead to a whole data set that the job only read."""
    given = {}
    with suppress(OSError, DecodeError):
        given = msgpack.decode((folder / GIVEN).read_bytes())
    for entry in walk(folder / WORK, Path(), skip, follows_links=False):
        name, state = _state_of(entry)
        if given.get(name) != state:
            yield entry


def _state_of(entry: Entry) -> tuple[bytes, str]:
    status = entry.status
    times = "" if stat.S_ISDIR(status.st_mode) else f"{status.st_mtime_ns} {status.st_ctime_ns}"
    return os.fsencode(entry.name), f"{status.st_mode} {entry.size} {times}"


def _matching(folder: Path, pattern: str) -> list[Path]:
    """Only files and folders. These functions, unlike a path's own, raise no OSError."""
    names: list[str] = []
    with suppress(RecursionError):
        names += iglob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    paths = (folder / name for name in sorted(names))
    return [path for path in paths if os.path.isfile(path) or os.path.isdir(path)]  # noqa: PTH112, PTH113
