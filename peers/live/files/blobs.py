"""A site's archives and logs. They are written and read in pieces, whatever their size.

A blob is written to `files/NAME.part`, and loses that suffix when a parcel takes it. The journal
then gets a copy of its first `copied` bytes, and so do the journal's copies on other nodes. A file
that the journal has whole is deleted, so a reader looks in the file first and the journal next.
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

HEAD_BYTES = 16_384  # a blob that is no larger needs no file, and travels in the call that names it
SYNC_BYTES = 8 * PIECE_BYTES  # so that little is left to sync when a parcel takes the blob
# This is kept free for the records and results of the jobs that are accepted already.
RESERVE_BYTES, RESERVE_SHARE = 256_000_000, 0.1
SHORTAGE_SECONDS = 15  # a transfer that is refused is tried again sooner than this
PART = ".part"


class BlobWriter:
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
        return self._shortage if time.monotonic() < self._short_until else None

    def check_room(self, size: int) -> None:
        """Raises OSError if files of an accepted job do not fit. The caller tries again later."""
        if size > room_in(self.folder.parent, is_for_result=True):
            self._shortage = f"a job's files wait for {size / 1e6:,.0f} MB of room on its disk"
            self._short_until = time.monotonic() + SHORTAGE_SECONDS
            raise OSError(errno.ENOSPC, self._shortage)

    def read(self, name: str, offset: int) -> bytes:
        """The piece at that offset, which is empty if it has been lost."""
        with suppress(FileNotFoundError), (self.folder / name).open("rb") as file:
            return os.pread(file.fileno(), PIECE_BYTES, offset)
        query = """SELECT DISTINCT start, data FROM pieces WHERE name = ?1 AND start < ?2 + ?3
            AND start + length(data) > ?2 ORDER BY start"""
        rows = self._rows(query, name, offset, PIECE_BYTES)
        return b"".join(data[max(0, offset - start) :] for start, data in rows)

    def size_here(self, blob: Blob) -> int:
        """How much of the blob this site has. Some is missing if its file was lost with a disk."""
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
        """Pieces come in order, and one may come twice."""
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
        """A large file gets a second name, which takes no room. It must never change again."""
        if (size := path.stat().st_size) <= HEAD_BYTES:
            return whole(path.read_bytes())
        self.folder.mkdir(exist_ok=True)
        part = self._part(name := secrets.token_hex(12))
        try:
            part.hardlink_to(path)
        except OSError:  # as on a disk that has no links
            shutil.copyfile(path, part)
        part.touch()  # or it could be taken for abandoned
        sync_to_disk(part)
        return Blob(size, name=name, copied=min(size, copied))

    def complete(self, blob: Blob) -> None:
        """Raises FileNotFoundError if it has not arrived."""
        with suppress(FileNotFoundError):
            self._part(blob.name).replace(self.folder / blob.name)
        sync_to_disk(self.folder / blob.name)
        sync_to_disk(self.folder)

    def abandon(self, name: str) -> None:
        if name:
            self._part(name).unlink(missing_ok=True)

    def renew_parts(self) -> None:
        """After the site has been away, so that no blob on its way is taken for abandoned."""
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
    """A journal gets that table with its first blob."""
    return bool(journal.execute("SELECT 1 FROM sqlite_master WHERE name = 'pieces'").fetchall())


def whole(content: bytes) -> Blob:
    return Blob(len(content), content)


def room_in(folder: Path, is_for_result: bool = False) -> int:
    """What may still be written on its disk. A result may use half of the reserve."""
    disk = shutil.disk_usage(folder)
    return disk.free - int(min(RESERVE_BYTES, RESERVE_SHARE * disk.total)) // (1 + is_for_result)
