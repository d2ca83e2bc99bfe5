"""Gets a live job's logs and output files from the sites, and purges them.

A running job's logs come from the site that runs it. Everything else comes from the job's home.
"""

import filecmp
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import structs

from peergrid.peers.live.client import Journal, unpack
from peergrid.peers.live.requests import (
    PIECE_BYTES,
    Blob,
    Output,
    Read,
    StoredJob,
    grid_time,
    job_name,
    pieces_of,
)
from peergrid.scenarios.errors import InputError, RunError
from .connection import Connection, user_errors
from .status import job_status

Notify = Callable[[str], object]


class LogReader:
    """Reads a job's standard output and error in pieces, and each piece only once."""

    def __init__(self, job: int) -> None:
        self._job, self._attempt, self._offsets = job, 0, [0, 0]
        self.is_done = False

    def news(self, sites: Connection, notify: Notify) -> Iterator[tuple[bytes, bytes]]:
        """Yields what has been written since the last call. A new attempt's logs start afresh."""
        while True:
            (stored,) = sites.stored_jobs([self._job])
            if stored.attempt != self._attempt:
                self._attempt, self._offsets = stored.attempt, [0, 0]
            if stored.state or stored.site is None or not sites.address:
                break
            pieces = sites.tell(stored.site, "logs", (self._job, stored.attempt), self._offsets)
            if pieces is None:  # The attempt has yet to start, or it has just ended.
                if sites.stored_jobs([self._job])[0].state:
                    continue
                break
            yield from self._counted(*pieces)
            if max(map(len, pieces)) < PIECE_BYTES:
                return
        output, read = _output(sites, stored, notify), _reader(sites, stored.job.home)
        try:
            for piece in pieces_of(output.stdout, read, self._offsets[0]):
                yield from self._counted(piece, b"")
            for piece in pieces_of(output.stderr, read, self._offsets[1]):
                yield from self._counted(b"", piece)
        except OSError as error:
            raise RunError(f"cannot read the whole log: {error.strerror}") from None
        self.is_done = bool(stored.state)

    def _counted(self, stdout: bytes, stderr: bytes) -> Iterator[tuple[bytes, bytes]]:
        self._offsets = [self._offsets[0] + len(stdout), self._offsets[1] + len(stderr)]
        if stdout or stderr:
            yield stdout, stderr


def fetch(
    sites: Connection, jobs: Sequence[int], to: Path, overwrite: bool, notify: Notify
) -> list[Path]:
    """Copies jobs' output files to a folder, and returns their paths.

    The files are unpacked in a temporary folder first, so that a refusal or a failure to unpack
    leaves the user's files as they were.
    """
    archives, readers, incomplete = list[Blob](), dict[str, Read](), []
    for stored in sites.stored_jobs(jobs):
        name = job_name(sites.names, stored.job.id)
        if not stored.state:
            raise RunError(f"{name} has not ended yet: run peergrid wait {name}")
        output = _output(sites, stored, notify)
        if "outputs" in output.lost:
            incomplete.append(name)
        for archive in output.outputs:
            archives.append(structs.replace(archive, job=name))
            readers[archive.name] = _reader(sites, stored.job.home)
    if not (archives or incomplete):
        return []
    try:
        to.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".peergrid-", dir=to) as aside:
            names = unpack(archives, lambda name, at: readers[name](name, at), Path(aside))
            written = _move({Path(aside, name): to / name for name in names}, overwrite)
    except OSError as error:
        raise RunError(f"cannot write {error.filename or to}: {error.strerror}") from None
    if incomplete:
        raise RunError(f"only the smaller files of {', '.join(incomplete)} could be fetched")
    return written


def purge(sites: Connection, age: int) -> int:
    """Purges old jobs at every site, and returns how many were purged.

    If one site fails, the other sites are still purged. The cause may be a full disk that the sites
    share, and purging the other sites then frees room on that disk.
    """
    count, problems, config = 0, [], sites.config
    for site in config.present:
        try:
            purged = None
            if not sites.address:
                with user_errors(sites.names[site]):
                    journal, now = Journal(sites.state.path, site), grid_time(config.epoch)
                    purged = journal.purge(config.marks.get(site), now, age)
            count += sites.tell(site, "purge", age) if purged is None else purged
        except RunError as error:
            problems.append(str(error))
    if problems:
        raise RunError("\n".join(dict.fromkeys(problems)))
    return count


def _move(moves: dict[Path, Path], overwrite: bool) -> list[Path]:
    """Moves unpacked files into place, after checking that none would wrongly replace another.

    Returns the new paths of the files and links. A folder that already exists keeps its mode.
    """
    folders = {draft for draft in moves if draft.is_dir() and not draft.is_symlink()}
    for draft, path in moves.items():
        is_folder = path.is_dir() and (draft in folders or not path.is_symlink())
        if os.path.lexists(path) and is_folder != (draft in folders):
            raise InputError(f"{path} is in the way: choose another folder")
        if os.path.lexists(path) and not (is_folder or overwrite or _is_same(draft, path)):
            raise InputError(f"{path} exists: choose another folder, or give --overwrite")
    for draft, path in moves.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        if draft not in folders:
            draft.replace(path)
        elif not path.exists():
            path.mkdir()
            path.chmod(draft.stat().st_mode)
    return [path for draft, path in moves.items() if draft not in folders]


def _is_same(draft: Path, path: Path) -> bool:
    if draft.is_symlink() or path.is_symlink():
        return draft.is_symlink() and path.is_symlink() and draft.readlink() == path.readlink()
    return filecmp.cmp(draft, path, shallow=False)


def _reader(sites: Connection, home: int) -> Read:
    return lambda name, offset: sites.read(home, "piece", name, offset)


def _output(sites: Connection, stored: StoredJob, notify: Notify) -> Output:
    """Returns the output of a job's final attempt, and passes on any remarks about it."""
    name = job_name(sites.names, stored.job.id)
    if not stored.exit_status:
        notify(f"{name} has no output: it is {job_status(sites, stored)['state']}")
        return Output()
    output: Output | None = sites.read(stored.job.home, "output", stored.job.id, stored.attempt)
    if not output:
        raise RunError(f"the output of {name} was purged, or is with a site that is not up")
    for remark in stored.exit_status.remarks:
        notify(remark)
    for part in output.lost:
        notify(f"the end of the {part} of {name} was lost with a disk")
    return output
