"""A copy of a journal as a SQLite file. It is itself a whole journal, and can be read as one.

A change is the statements of one transaction. Copies start out equal, so they stay equal.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import DecodeError, msgpack

from .holder import Holder, Standing
from .journal_file import (
    Change,
    EmptyJournal,
    JournalFile,
    apply,
    insert,
    is_damage,
)
from .private_files import make_private, sync_to_disk

PIECE_BYTES = 16_000_000
_KEY = "standing"  # in the table `host`


class FileHolder(Holder):
    def __init__(
        self,
        path: Path,
        is_durable: bool = True,
        put: Callable[[bytes], Any] = bytes,
        get: Callable[[Any], bytes] = bytes,
    ) -> None:
        """A snapshot travels in pieces, by `put` and `get`, so it need not fit in memory."""
        self.path, self._put, self._get = path, put, get
        self._synchronous = "FULL" if is_durable else "NORMAL"
        self._file: JournalFile | None = None
        self._standing = standing_in(path)

    def share(self, file: JournalFile) -> None:
        """Write through the connection that its owner reads from, whose cache then stays warm."""
        self.close()
        self._file = file

    def standing(self) -> Standing | None:
        return self._standing

    def engine_state(self) -> bytes | None:
        return self._opened().packed_state() if self._standing else None

    def save(self, standing: Standing, change: Change | None) -> None:
        apply(self._opened().database, [*(change or ()), *_noting(standing)])
        self._standing = standing

    def snapshot(self) -> list[Any]:
        with self._draft() as draft:
            with closing(sqlite3.connect(draft)) as copy:
                self._opened().database.backup(copy)
            with draft.open("rb") as file:
                return list(map(self._put, iter(partial(file.read, PIECE_BYTES), b"")))

    def restore(self, standing: Standing, snapshot: list[Any]) -> None:
        if not self._standing:
            self.discard()
        self.close()
        make_private(self.path.parent)
        with self._draft() as draft:
            with draft.open("wb") as file:
                file.writelines(map(self._get, snapshot))
            with closing(sqlite3.connect(draft)) as new, closing(sqlite3.connect(self.path)) as own:
                apply(new, _noting(standing))
                new.backup(own)  # as one transaction
        sync_to_disk(self.path.parent)
        self._standing = standing

    def discard(self) -> None:
        self.close()
        self._standing = None
        for file in self.path.parent.glob(f"{self.path.name}*"):
            file.unlink()

    def close(self) -> None:
        if self._file:
            self._file.database.close()
        self._file = None

    def _opened(self) -> JournalFile:
        if not self._file:
            self._file = JournalFile(self.path)
            self._file.database.execute(f"PRAGMA synchronous = {self._synchronous}")
        return self._file

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        def remove() -> None:
            for file in self.path.parent.glob("draft*"):
                file.unlink()

        remove()
        try:
            yield self.path.with_name("draft")
        finally:
            remove()


def standing_in(path: Path) -> Standing | None:
    """None if it is missing or damaged, or has never had a writer."""
    if not path.exists():
        return None
    try:
        with closing((file := JournalFile(path, to_write=False)).database):
            packed = file.one("SELECT state FROM host WHERE id = ?", _KEY)
        return packed and msgpack.decode(packed, type=Standing)
    except (EmptyJournal, DecodeError):
        return None
    except sqlite3.DatabaseError as error:
        if is_damage(error):
            return None
        raise


def _noting(standing: Standing) -> Change:
    return insert("host", [(_KEY, msgpack.encode(standing))])
