"""Keeps journals in a SQLite file.

A file holds the journal of one live site, or the journals of all the peers in one actor of the
`realtime` engine.

The tables `records` and `jobs` hold what a restart needs. Older records move to `archive`,
compressed. The table `host` holds packed states. The engine's own state has the id 0. For each
peer, a positive id holds how much its users have used, and a negative id holds its protocol's
state.

Nothing is written until `commit`. Every write goes through `change`, as a list of SQL statements,
so that the journal's copies can run the same statements. Copies start out equal, and so they stay
equal.
"""

import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import psutil
from msgspec import DecodeError, convert, msgpack, structs

from peergrid.peers.events import Saved
from peergrid.peers.outcome import EngineError
from peergrid.peers.records import FIELDS, Row, pack_rows
from peergrid.policies.model.job import Job
from peergrid.policies.scheduler.use import PastUse
from .copies import CopyState, CopyStore, Writer
from .private_files import make_private, sync_to_disk

FORMAT = 1
FILE, COPIES = "journal.sqlite", "copies"
Change = list[tuple[str, Sequence[Sequence[object]]]]  # statements, each with its rows of values
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
EngineState = TypeVar("EngineState")
_NETWORK_DISKS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "afs", "panfs", "fuse.")
PIECE_BYTES = 16_000_000  # A snapshot of a journal is sent in pieces of this size.
_KEY = "standing"  # This is the id of a copy's `CopyState` in the table `host`.


class EmptyJournal(EngineError):
    """A file that was opened for reading has never been written to."""


class JournalFile:
    """An open journal file. A live site's store extends it with further tables."""

    TABLES: ClassVar[dict[str, str]] = {
        "records": ", ".join(FIELDS),
        "jobs": "id INTEGER PRIMARY KEY, job",
        "archive": "block",
        "host": "id PRIMARY KEY, state",
    }
    INDEXES = ""
    # Peers that share a file each keep their own copy of a job, in their own range of ids.
    IDS_PER_PEER = 2**40
    # With this setting, a commit survives the death of the process, but not always a loss of power.
    SYNCHRONOUS = "NORMAL"
    writer: Writer | None = None

    def __init__(self, path: Path, to_write: bool = True) -> None:
        address = f"{path.absolute().as_uri()}?mode={'rwc' if to_write else 'ro'}"
        self.database = database = sqlite3.connect(address, uri=True, check_same_thread=False)
        # These three hold what has been added since the last commit.
        self.rows: list[Row] = []
        self._jobs: list[tuple[int, bytes]] = []
        self.states: dict[int, bytes] = {}
        if (found := self.one("PRAGMA user_version")) not in (0, FORMAT):
            raise EngineError(f"{path} is a journal of format {found}: upgrade peergrid")
        if not (found or to_write):
            raise EmptyJournal(f"{path} is empty")
        if not found:
            database.execute("PRAGMA auto_vacuum = FULL")
        if to_write:  # A write-ahead log needs shared memory, which two machines cannot have.
            mode = "TRUNCATE" if is_on_a_network(path) else "WAL"
            database.execute(f"PRAGMA journal_mode = {mode}")
        if not found:
            self.create_tables(database)
        database.execute(f"PRAGMA synchronous = {self.SYNCHRONOUS}")
        database.execute("PRAGMA journal_size_limit = 8000000")

    def create_tables(self, database: sqlite3.Connection) -> None:
        tables = "".join(f"CREATE TABLE {name} ({keys});" for name, keys in self.TABLES.items())
        version = f"PRAGMA user_version = {FORMAT};"
        database.executescript(f"BEGIN; {tables} {self.INDEXES} {version} COMMIT")

    def add(self, peer: int, rows: Sequence[Row], jobs: Sequence[Job], use: PastUse | None) -> None:
        if use:
            self.states[1 + peer] = msgpack.encode(use)
        self.rows += rows
        self._jobs += [(peer * self.IDS_PER_PEER + job.id, pack_job(job)) for job in jobs]

    def replace_state(self, peer: int, state: bytes) -> None:
        self.states[-1 - peer * self.IDS_PER_PEER] = state

    def commit(self, state: object) -> None:
        """Writes all that has been added, with the engine's state, in one transaction."""
        self.change(self.pending(state))
        self.rows, self._jobs, self.states = [], [], {}

    def pending(self, state: object) -> Change:
        states = [(0, msgpack.encode(state)), *self.states.items()]
        return insert("jobs", self._jobs) + insert("records", self.rows) + insert("host", states)

    def change(self, change: Change) -> None:
        """Applies all of a change, or none of it.

        If the journal has copies, the change counts only once the writer has confirmed it.
        """
        if self.writer:
            self.writer.write(change)
        else:
            apply(self.database, change)

    def packed_state(self) -> bytes | None:
        return self.one("SELECT state FROM host WHERE id = 0")  # type: ignore[no-any-return]

    def engine_state(self, kind: type[EngineState]) -> EngineState:
        return msgpack.decode(packed, type=kind) if (packed := self.packed_state()) else kind()

    def saved_by(self, peer: int) -> Saved:
        """What one peer needs for a restart."""
        query, first = self.database.execute, peer * self.IDS_PER_PEER
        rows = query("SELECT * FROM records WHERE peer = ? ORDER BY rowid", (peer,)).fetchall()
        ids = first, first + JournalFile.IDS_PER_PEER - 1
        jobs = (
            unpack_job(j) for (j,) in query("SELECT job FROM jobs WHERE id BETWEEN ? AND ?", ids)
        )
        use = self.one("SELECT state FROM host WHERE id = ?", 1 + peer)
        rows += [row for row in self.rows if row[2] == peer]
        state = self.one("SELECT state FROM host WHERE id = ?", -1 - first)
        state = self.states.get(-1 - first, state)
        use = use and msgpack.decode(use, type=PastUse)
        return Saved(rows, {job.id: job for job in jobs}, use, state)

    def history(self) -> bytes:
        """Every row that was ever committed, packed, with the archived ones first."""
        with self.database:
            self.database.execute("BEGIN")  # No compaction may come between the reads.
            blocks = self.database.execute("SELECT block FROM archive ORDER BY rowid").fetchall()
            recent = pack_rows(self.database.execute("SELECT * FROM records ORDER BY rowid"))
        return b"".join(zlib.decompress(block) for (block,) in blocks) + recent

    def rows_after(self, count: int) -> bytes:
        """The committed rows after the first `count`, packed, of a file that is never compacted."""
        query = "SELECT * FROM records WHERE rowid > ? ORDER BY rowid"
        return pack_rows(self.database.execute(query, (count,)))

    def compact(self, is_needed: Callable[[int], bool]) -> None:
        """Archives the rows of jobs that are not needed. The file must have only one peer."""
        rows = self.database.execute("SELECT rowid, * FROM records ORDER BY rowid").fetchall()
        if not (old := [row for row in rows if not is_needed(row[4])]):
            return
        self.change(
            [
                *insert("archive", [(zlib.compress(pack_rows(row[1:] for row in old)),)]),
                ("DELETE FROM records WHERE rowid = ?", [row[:1] for row in old]),
                ("DELETE FROM jobs WHERE id NOT IN (SELECT job FROM records)", [()]),
            ]
        )

    def checkpoint(self) -> None:
        """Moves the write-ahead log into the file itself, which is what people copy."""
        self.database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def one(self, query: str, *values: object) -> Any:
        """The first value that a query gives, or None."""
        return next(iter(self.database.execute(query, values).fetchone() or ()), None)


def is_on_a_network(path: Path) -> bool:
    mounts = {Path(disk.mountpoint): disk.fstype for disk in psutil.disk_partitions(all=True)}
    kinds = (mounts[folder] for folder in path.resolve().parents if folder in mounts)
    return next(kinds, "").startswith(_NETWORK_DISKS)


def is_damage(error: sqlite3.Error) -> bool:
    """Whether the file itself is broken, as against a trouble that passes, such as a full disk."""
    return error.sqlite_errorcode & 0xFF in _DAMAGE


def insert(table: str, rows: Sequence[Sequence[object]]) -> Change:
    if not rows:
        return []
    marks = ", ".join("?" * len(rows[0]))
    return [(f"REPLACE INTO {table} VALUES ({marks})", rows)]


def apply(database: sqlite3.Connection, change: Change) -> None:
    with database:
        for statement, rows in change:
            # `executemany` cannot run a CREATE statement for something that exists already.
            if len(rows) == 1:
                database.execute(statement, rows[0])
            else:
                database.executemany(statement, rows)


def pack_job(job: Job) -> bytes:
    """Packs a job with its fields in the order that the journal's format 1 defines.

    The first four fields of the job's `Request` are mixed in with the job's own fields. Any further
    fields of the request come at the end.
    """
    request = job.request
    first = (
        job.id,
        job.home,
        job.submit,
        request.cpus,
        job.estimate,
        job.speed,
        request.memory,
        request.disk,
        job.input,
        job.output,
        request.requires,
        job.user,
        job.terms,
    )
    rest = structs.astuple(request)[4:]
    return msgpack.encode((*first, *rest) if any(rest) else first)


def unpack_job(packed: bytes) -> Job:
    id_, home, submit, cpus, estimate, speed, memory, disk, *later = msgpack.decode(packed)
    sent, made, requires, user, terms, *rest = later
    request = [cpus, memory, disk, requires, *rest]
    return convert([id_, home, submit, request, estimate, speed, sent, made, user, terms], Job)


class FileCopyStore(CopyStore):
    """A copy as a SQLite file. It is itself a whole journal, and can be read as one."""

    def __init__(
        self,
        path: Path,
        is_durable: bool = True,
        put: Callable[[bytes], Any] = bytes,
        get: Callable[[Any], bytes] = bytes,
    ) -> None:
        """Opens the copy at `path`.

        Each piece of a snapshot is handed to `put`, which returns a handle that `get` turns back
        into the piece. So a snapshot need not fit in memory.
        """
        self.path, self._put, self._get = path, put, get
        self._synchronous = "FULL" if is_durable else "NORMAL"
        self._file: JournalFile | None = None
        self._state = copy_state_in(path)

    def share(self, file: JournalFile) -> None:
        """Uses the peer's own connection for writes, so that they do not empty its page cache."""
        self.close()
        self._file = file

    def copy_state(self) -> CopyState | None:
        return self._state

    def engine_state(self) -> bytes | None:
        return self._opened().packed_state() if self._state else None

    def save(self, state: CopyState, change: Change | None) -> None:
        apply(self._opened().database, [*(change or ()), *_saving_state(state)])
        self._state = state

    def snapshot(self) -> list[Any]:
        with self._draft() as draft:
            with closing(sqlite3.connect(draft)) as copy:
                self._opened().database.backup(copy)
            with draft.open("rb") as file:
                return list(map(self._put, iter(partial(file.read, PIECE_BYTES), b"")))

    def restore(self, state: CopyState, snapshot: list[Any]) -> None:
        if not self._state:
            self.discard()
        self.close()
        make_private(self.path.parent)
        with self._draft() as draft:
            with draft.open("wb") as file:
                file.writelines(map(self._get, snapshot))
            with closing(sqlite3.connect(draft)) as new, closing(sqlite3.connect(self.path)) as own:
                apply(new, _saving_state(state))
                new.backup(own)  # A backup is one transaction.
        sync_to_disk(self.path.parent)
        self._state = state

    def discard(self) -> None:
        self.close()
        self._state = None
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
        """A path for a temporary file. Any that a dead process left behind is removed first."""

        def remove() -> None:
            for file in self.path.parent.glob("draft*"):
                file.unlink()

        remove()
        try:
            yield self.path.with_name("draft")
        finally:
            remove()


def copy_state_in(path: Path) -> CopyState | None:
    """The state of the copy in a file. None if it is missing or damaged, or never had a writer."""
    if not path.exists():
        return None
    try:
        file = JournalFile(path, to_write=False)
        with closing(file.database):
            packed = file.one("SELECT state FROM host WHERE id = ?", _KEY)
        return packed and msgpack.decode(packed, type=CopyState)
    except (EmptyJournal, DecodeError):
        return None
    except sqlite3.DatabaseError as error:
        if is_damage(error):
            return None
        raise


def _saving_state(state: CopyState) -> Change:
    return insert("host", [(_KEY, msgpack.encode(state))])
