"""Stores a site's archives and logs, which are called blobs. They are written and read in pieces.

A blob is first written to `files/NAME.part`. The file loses that suffix when the blob is saved as
part of a job's inputs or results. The blob's first `copied` bytes are then also stored in the
journal, and so reach the journal's copies on other nodes. If the journal has the whole blob, the
file is deleted. So a reader looks in the file first, and in the journal next.
"""

import errno
import os
import secrets
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from peergrid.peers.journal.journal_file import FILE
from peergrid.peers.journal.private_files import sync_to_disk
from peergrid.peers.live.requests import PIECE_BYTES, Blob, Write

# A blob up to this size needs no file, since the `Blob` object itself carries its bytes.
HEAD_BYTES = 16_384
SYNC_BYTES = 8 * PIECE_BYTES  # Syncing this often leaves little to sync when the blob is complete.
# This much of the disk is kept free for the records and results of jobs that are accepted already.
# The reserve is this many bytes or this share of the disk, whichever is less.
RESERVE_BYTES, RESERVE_SHARE = 256_000_000, 0.1
# A lack of disk space is reported for this long. A transfer that still lacks room is tried again
# within that time, and so renews the report.
SHORTAGE_SECONDS = 15
PART = ".part"


class BlobWriter:
    """Gathers bytes into pieces, and writes them as a new blob with a random name."""

    def __init__(self, write: Write) -> None:
        self._write, self._name = write, secrets.token_hex(12)
        self._unwritten, self.size = bytearray(), 0

    def add(self, chunk: bytes) -> None:
        self._unwritten += chunk
        self.size += len(chunk)
        if len(self._unwritten) >= PIECE_BYTES:
            self._flush()

    def finish(self, copied: int) -> Blob:
        if self.size <= HEAD_BYTES:
            return whole(bytes(self._unwritten))
        self._flush()
        return Blob(self.size, name=self._name, copied=copied)

    def _flush(self) -> None:
        self._write(self._name, self.size - len(self._unwritten), bytes(self._unwritten))
        self._unwritten.clear()


class Blobs:
    """The blobs of one site. Any thread may call these methods."""

    def __init__(self, site_folder: Path, journal: Path | None = None) -> None:
        self.folder, self._journal = site_folder / "files", journal or site_folder / FILE
        self._shortage, self._short_until = "", 0.0

    @property
    def problem(self) -> str | None:
        """The recent shortage of room, if there has been one."""
        return self._shortage if time.monotonic() < self._short_until else None

    def check_room(self, size: int) -> None:
        """Raises OSError if files of an accepted job do not fit. The caller tries again later."""
        if size > room_in(self.folder.parent, is_for_result=True):
            self._shortage = f"a job's files wait for {size / 1e6:,.0f} MB of room on its disk"
            self._short_until = time.monotonic() + SHORTAGE_SECONDS
            raise OSError(errno.ENOSPC, self._shortage)

    def read(self, name: str, offset: int) -> bytes:
        """Returns the piece at that offset, or no bytes if it has been lost."""
        with suppress(FileNotFoundError), (self.folder / name).open("rb") as file:
            return os.pread(file.fileno(), PIECE_BYTES, offset)
        query = """SELECT DISTINCT start, data FROM pieces WHERE name = ?1 AND start < ?2 + ?3
            AND start + length(data) > ?2 ORDER BY start"""
        rows = self._rows(query, name, offset, PIECE_BYTES)
        return b"".join(data[max(0, offset - start) :] for start, data in rows)

    def size_here(self, blob: Blob) -> int:
        """Returns how much of a blob this site has. Some is missing if a disk was lost."""
        if not blob.name or self.has_file(blob):
            return blob.size
        query = "SELECT max(start + length(data)) FROM pieces WHERE name = ?"
        return len(blob.head) + sum(size or 0 for (size,) in self._rows(query, blob.name))

    def has_file(self, blob: Blob) -> bool:
        for name in (blob.name, blob.name + PART):
            with suppress(FileNotFoundError):
                return (self.folder / name).stat().st_size == blob.size - len(blob.head)
        return False

    def write(self, name: str, offset: int, piece: bytes) -> None:
        """Writes a piece of a blob. Pieces must come in order, and one may come twice."""
        self.folder.mkdir(exist_ok=True)
        with self._part(name).open("r+b" if offset else "wb") as file:
            if file.seek(0, os.SEEK_END) < offset:
                raise OSError(errno.EIO, "an earlier piece of it was lost")
            file.seek(offset)
            file.write(piece)
            if offset // SYNC_BYTES != (offset + len(piece)) // SYNC_BYTES:
                file.flush()
                os.fsync(file.fileno())

    def from_file(self, path: Path, copied: int) -> Blob:
        """Makes a blob of a file. A large file is hard-linked, so it must never change again."""
        if (size := path.stat().st_size) <= HEAD_BYTES:
            return whole(path.read_bytes())
        self.folder.mkdir(exist_ok=True)
        name = secrets.token_hex(12)
        part = self._part(name)
        try:
            part.hardlink_to(path)
        except OSError:  # Some file systems have no hard links.
            shutil.copyfile(path, part)
        part.touch()  # A `.part` file with an old modification time could be deleted as abandoned.
        sync_to_disk(part)
        return Blob(size, name=name, copied=min(size, copied))

    def complete(self, blob: Blob) -> None:
        """Syncs a blob and gives it its final name. Raises FileNotFoundError if it is not here."""
        with suppress(FileNotFoundError):
            self._part(blob.name).replace(self.folder / blob.name)
        sync_to_disk(self.folder / blob.name)
        sync_to_disk(self.folder)

    def abandon(self, name: str) -> None:
        """Deletes what has arrived of a blob that was never completed."""
        if name:
            self._part(name).unlink(missing_ok=True)

    def renew_parts(self) -> None:
        """Touches the unfinished blobs after the site was away, so that none seems abandoned."""
        for part in self.folder.glob(f"*{PART}"):
            with suppress(OSError):
                os.utime(part)

    def _part(self, name: str) -> Path:
        return self.folder / (name + PART)

    def _rows(self, query: str, *values: object) -> list[Any]:
        address = f"{self._journal.absolute().as_uri()}?mode=ro"
        try:
            with closing(sqlite3.connect(address, uri=True, timeout=60)) as journal:
                return journal.execute(query, values).fetchall() if has_pieces(journal) else []
        except sqlite3.Error as error:
            raise OSError(errno.EIO, f"its site's journal cannot be read ({error})") from None


def has_pieces(journal: sqlite3.Connection) -> bool:
    """Whether a journal has the table `pieces`, which it gets with its first blob."""
    return bool(journal.execute("SELECT 1 FROM sqlite_master WHERE name = 'pieces'").fetchall())


def whole(content: bytes) -> Blob:
    """Returns a blob that carries all its content, and so needs no file."""
    return Blob(len(content), content)


def room_in(folder: Path, is_for_result: bool = False) -> int:
    """Returns how many bytes may still be written to the folder's disk, leaving the reserve free.

    With `is_for_result`, which is for the files of an accepted job, half of the reserve may be
    used.
    """
    disk = shutil.disk_usage(folder)
    reserve = int(min(RESERVE_BYTES, RESERVE_SHARE * disk.total))
    return disk.free - (reserve // 2 if is_for_result else reserve)
