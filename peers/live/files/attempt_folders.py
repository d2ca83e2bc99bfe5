"""Each attempt's folder at its site: inputs are unpacked there, and logs and outputs gathered."""

import io
import os
import secrets
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from glob import escape, iglob
from pathlib import Path

from peergrid.peers.handoff import AttemptKey
from peergrid.peers.records import Ending
from .file_transfer import STREAMS, ExitStatus, Invocation, Output, PackedFile, gather, scatter
from .large_files import LargeFiles

WORK = "work"  # within an attempt's folder
MOST_REMARKS = 20


class AttemptFolders:
    def __init__(self, site_folder: Path) -> None:
        self._folder, self._large_files = site_folder / "attempts", LargeFiles(site_folder)
        self._remover = ThreadPoolExecutor(1)
        for spent in self._folder.glob("spent-*"):  # which an earlier process left
            self._remover.submit(_remove, spent)

    def of(self, key: AttemptKey) -> Path:
        return self._folder / attempt_name(key)

    def unpack(self, key: AttemptKey, invocation: Invocation) -> str | None:
        """Returns why the attempt cannot run. A large input is shared, so it is made read-only."""

        def link(file: PackedFile, path: Path) -> None:
            path.hardlink_to(self._large_files.path_of(file.large))
            path.chmod(0o400)

        (folder := self.of(key)).mkdir(parents=True, exist_ok=True)
        (work := folder / WORK).mkdir(exist_ok=True)
        if invocation.problem:
            return invocation.problem
        for file in (file for file in invocation.inputs if file.large):
            path = self._large_files.path_of(file.large)
            if not path.exists() or path.stat().st_size != file.size:
                return f"its input {shown(os.fsdecode(file.name))} was lost with a disk"
        try:
            scatter(invocation.inputs, work, link)
        except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
            return f"a file and a folder among its inputs are both {shown(Path(error.filename))}"
        return None

    def logs(self, key: AttemptKey) -> Output:
        output, folder = Output(), self.of(key)
        for name in STREAMS:
            with suppress(OSError), io.FileIO(f"{folder}/{name}") as file:
                setattr(output, name, file.readall())
        return output

    def output(self, key: AttemptKey, invocation: Invocation, status: ExitStatus) -> Output:
        output, missing = self.logs(key), []
        if not invocation.outputs:
            return output
        work = Path(os.fsdecode(invocation.directory or self.of(key) / WORK))
        made: dict[Path, None] = {}
        for name in map(os.fsdecode, invocation.outputs):
            found = _matching(work, escape(name)) or _matching(work, name)
            made |= dict.fromkeys(found)
            missing += [] if found else [name]

        def skip(path: Path, why: str) -> None:
            status.remarks.append(f"{shown(path.relative_to(work))} was not kept: {why}")

        if not invocation.directory:  # or they are where they belong
            tops = (path for path in made if made.keys().isdisjoint(path.parents))
            output.outputs = gather(((path, path.relative_to(work)) for path in tops), skip)
        if more := status.remarks[MOST_REMARKS:]:
            status.remarks[MOST_REMARKS:] = [f"and {len(more):,} more remarks"]
        note_missing(status, missing)
        return output

    def clear(self, key: AttemptKey) -> None:
        """In the background, since a job may leave millions of files."""
        try:
            spent = self.of(key).rename(self._folder / f"spent-{secrets.token_hex(8)}")
        except OSError:  # as on a full disk
            _remove(self.of(key))
        else:
            self._remover.submit(_remove, spent)

    def clear_all(self) -> None:
        self._remover.submit(_remove, self._folder).result()


def note_missing(status: ExitStatus, outputs: list[str]) -> None:
    """A command that does not deliver its outputs has failed."""
    status.remarks += [f"it made no {shown(name)}" for name in outputs]
    if outputs and status.ending is Ending.COMPLETED:
        status.ending = Ending.ERRED


def attempt_name(key: AttemptKey) -> str:
    return f"{key[0]}.{key[1]}"


def shown(thing: object) -> str:
    return str(thing).encode(errors="replace").decode()


def _matching(folder: Path, pattern: str) -> list[Path]:
    """Only files and folders. These functions, unlike a path's own, raise no OSError."""
    names: list[str] = []
    with suppress(RecursionError):
        names += iglob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    paths = (folder / name for name in sorted(names))
    return [path for path in paths if os.path.isfile(path) or os.path.isdir(path)]  # noqa: PTH112, PTH113


def _remove(folder: Path) -> None:
    """A job may leave folders that are read-only, or too deep for Python."""
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        script = 'find "$0" -type d ! -perm -700 -exec chmod u+rwx {} ";"; rm -rf "$0"'
        with suppress(OSError):
            if folder.exists():
                subprocess.run(["/bin/sh", "-c", script, folder], stderr=subprocess.DEVNULL)
