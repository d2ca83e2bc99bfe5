"""The folder that each attempt has at its site. Inputs are unpacked there, and outputs are packed.

The command runs in the subfolder `work`, and its logs are beside that. Packing and unpacking take
long for large files, so executors do both in threads.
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

# In an attempt's folder, the command runs in `work`, and the file `given` lists its inputs.
WORK, GIVEN = "work", "given"
FAILURE = "failure"  # In this file, the shell code around a command says why the job failed.
# If there is no room to pack an attempt's outputs, they stay in the site's folder, in a subfolder
# whose name begins with this.
UNSENT = "unsent"
COPIED_LOG_BYTES = 16_000_000
MOST_REMARKS = 20
EMPTY_FOLDERS_KEPT = 100
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class AttemptFolders:
    """The folders of one site's attempts."""

    def __init__(self, site_folder: Path) -> None:
        self._folder, self.blobs = site_folder / "attempts", Blobs(site_folder)
        self._remover = ThreadPoolExecutor(1)
        self._spent = 0  # This many folders have been moved to `_bin`, and will be removed with it.
        for spent in self._folder.glob("spent-*"):  # An earlier process left these.
            self._remover.submit(remove, spent)

    def of(self, key: AttemptKey) -> Path:
        return self._folder / attempt_name(key)

    def make(self, key: AttemptKey) -> Path:
        folder = self.of(key)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / WORK).mkdir(exist_ok=True)
        return folder

    def unpack(self, key: AttemptKey, inputs: Sequence[Blob]) -> str | None:
        """Unpacks an attempt's inputs. Returns why the attempt cannot run, or None if it can.

        Raises OSError if the disk has no room for now.
        """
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
        """Returns the next piece of a running attempt's standard output and standard error."""
        pieces = dict.fromkeys(STREAMS, b"")
        for name, offset in zip(STREAMS, offsets, strict=True):
            with suppress(OSError), (self.of(key) / name).open("rb") as file:
                pieces[name] = os.pread(file.fileno(), PIECE_BYTES, offset)
        return list(pieces.values())

    def made_nothing(self, key: AttemptKey, besides: str) -> bool:
        """Whether the attempt left only an empty working folder and the file `besides`.

        That is so for many short jobs, for which `output` need not be called.
        """
        folder = f"{self._folder}/{attempt_name(key)}"
        try:
            # Making a Path for each name would double the cost of this check.
            names = os.listdir(folder)  # noqa: PTH208
            return {*names} <= {WORK, besides} and not os.listdir(f"{folder}/{WORK}")  # noqa: PTH208
        except OSError:
            return False

    def output(self, key: AttemptKey, invocation: Invocation, status: ExitStatus) -> Output:
        """Packs an attempt's logs, and its named outputs or else all that it made or changed.

        Problems are added to `status`. This also writes the files in `invocation.log_files`, so set
        that field to None if they were written as the job ran.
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
            if not found:
                missing.append(name)
        # A job with `--chdir` leaves its outputs in that folder, so nothing is packed.
        if not invocation.directory and work.exists():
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
        except OSError:  # The disk may be full.
            remove(self.of(key))
        if self._spent and (not is_empty or self._spent >= EMPTY_FOLDERS_KEPT):
            self._remover.submit(remove, self._bin)
            self._spent = 0

    def clear_all(self) -> None:
        self._remover.submit(remove, self._folder).result()

    def _pack(self, entries: list[Entry], work: Path, skip: Skip, status: ExitStatus) -> list[Blob]:
        """Packs the entries.

        If they do not all fit on the disk, only the smallest are packed and the attempt fails. Its
        working folder is then kept, so that the user can get the rest.
        """
        room = max(HEAD_BYTES, room_in(work, is_for_result=True))
        fitting, names = list[Entry](), set[str]()
        for entry in sorted(entries, key=lambda entry: entry.size):
            room -= entry.size
            if room >= 0:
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
        # This remark goes first, so that it is never left out.
        status.remarks.insert(0, status.remarks.pop())
        return archives


def purge_unsent(site_folder: Path, seconds: float) -> None:
    """Deletes the outputs that there was no room to pack, once they are `seconds` old."""
    for folder in site_folder.glob(f"{UNSENT}-*"):
        if folder.lstat().st_ctime <= time.time() - seconds:
            remove(folder)


def note_missing(status: ExitStatus, outputs: list[str]) -> None:
    """Fails an attempt that did not make these outputs."""
    _fail(status, [f"it made no {shown(name)}" for name in outputs])


def attempt_name(key: AttemptKey) -> str:
    return f"{key[0]}.{key[1]}"


def shown(thing: object) -> str:
    """Returns text that is safe to print, even for a file name that is not valid UTF-8."""
    return str(thing).encode(errors="replace").decode()


def remove(folder: Path) -> None:
    """Removes a folder, even if a job made parts of it read-only or too deep for Python."""
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        script = 'find "$0" -type d ! -perm -700 -exec chmod u+rwx {} ";"; rm -rf "$0"'
        with suppress(OSError):
            if folder.exists():
                subprocess.run(["/bin/sh", "-c", script, folder], stderr=subprocess.DEVNULL)


def _fail(status: ExitStatus, remarks: list[str]) -> None:
    """Adds the remarks. If there are any, the attempt has failed, whatever its exit code."""
    status.remarks += remarks
    if remarks and status.ending is Ending.COMPLETED:
        status.ending = Ending.ERRED


def _changed(folder: Path, skip: Skip) -> Iterator[Entry]:
    """Yields what an attempt made or changed.

    Links are not followed, since one may lead to a whole data set that the job only read.
    """
    given = {}
    with suppress(OSError, DecodeError):
        given = msgpack.decode((folder / GIVEN).read_bytes())
    for entry in walk(folder / WORK, Path(), skip, follows_links=False):
        name, state = _state_of(entry)
        if given.get(name) != state:
            yield entry


def _state_of(entry: Entry) -> tuple[bytes, str]:
    """Returns an entry's name, and a text that changes whenever the entry does."""
    status = entry.status
    times = "" if stat.S_ISDIR(status.st_mode) else f"{status.st_mtime_ns} {status.st_ctime_ns}"
    return os.fsencode(entry.name), f"{status.st_mode} {entry.size} {times}"


def _matching(folder: Path, pattern: str) -> list[Path]:
    """Returns the files and folders that match a pattern.

    It uses `glob` and `os.path`, which raise no OSError where the methods of `Path` would.
    """
    names: list[str] = []
    with suppress(RecursionError):
        names += iglob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    paths = (folder / name for name in sorted(names))
    return [path for path in paths if os.path.isfile(path) or os.path.isdir(path)]  # noqa: PTH112, PTH113
