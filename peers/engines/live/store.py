"""A live site's SQLite file. All that it says it has saved is on the disk.

`records` and `jobs` are the journal, which holds only what a restart needs; older records move to
`archive`. `tickets` has a row for each job that was submitted here. `parcels` has a job's
invocation, as attempt 0, and the outputs of its attempts.
"""

import sqlite3
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from msgspec import Struct, field, msgpack

from peergrid.peers.engines.live.file_transfer import ExitStatus
from peergrid.peers.engines.outcome import EngineError
from peergrid.peers.records import FIELDS, NOBODY, TAKEN_UP, Kind, Record, State, pack_records
from peergrid.policies.job import Job

FORMAT = 1
FILE = "journal.sqlite"
INVOCATION = 0
_TABLES = {
    "records": ", ".join(FIELDS),
    "jobs": "id INTEGER PRIMARY KEY, job",
    "archive": "block",
    "tickets": "id INTEGER PRIMARY KEY, key UNIQUE, job, command, site, attempt, attempts, "
    "is_cancelled, state, ended, note",
    "parcels": "job, attempt, note, body, PRIMARY KEY (job, attempt)",
    "host": "id PRIMARY KEY, state",
}

Payload = tuple[int, int, bytes | None, bytes]  # job, attempt, note, body


class LiveState(Struct):
    pid: int | None = None
    incarnation: int = field(default=-1, name="life")
    clock: int = 0
    is_running: bool = False  # at a start, this means that it died
    mode: str = "up"  # or draining, or leaving
    slots: int | None = None
    sent: dict[str, int] = field(default_factory=dict)


class Ticket(Struct):
    job: Job
    key: str
    command: list[bytes]
    site: int | None
    attempt: int
    attempts: int  # that were taken up, and are over
    is_cancelled: bool
    state: State | None
    ended: int | None
    note: ExitStatus | None


class Store:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database

    @classmethod
    def open(cls, path: Path, to_write: bool) -> Self:
        address = f"{path.absolute().as_uri()}?mode={'rwc' if to_write else 'ro'}"
        database = sqlite3.connect(address, uri=True, check_same_thread=False)
        (found,) = database.execute("PRAGMA user_version").fetchone()
        if found not in (0, FORMAT):
            raise EngineError(f"{path} is a journal of format {found}: upgrade peergrid")
        if to_write and not found:
            database.executescript("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL")
            _create_tables(database)
        database.executescript("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8000000")
        return cls(database)

    def state(self) -> LiveState:
        state = self._one("SELECT state FROM host")
        return msgpack.decode(state, type=LiveState) if state else LiveState()

    def journal(self) -> tuple[list[Record], dict[int, Job]]:
        records = self.database.execute("SELECT * FROM records ORDER BY rowid").fetchall()
        jobs = self.database.execute("SELECT id, job FROM jobs")
        return records, {id_: msgpack.decode(job, type=Job) for id_, job in jobs}

    def history(self) -> bytes:
        with self.database:
            self.database.execute("BEGIN")  # so that no compaction comes between the two
            blocks = self.database.execute("SELECT block FROM archive ORDER BY rowid").fetchall()
            recent = pack_records(self.journal()[0])
        return b"".join(zlib.decompress(block) for (block,) in blocks) + recent

    def tickets(self, ids: Sequence[int] | None = None, only_open: bool = False) -> list[Ticket]:
        query = f"SELECT * FROM tickets WHERE {'state IS NULL' if only_open else 'TRUE'}"
        if ids is not None:
            query += f" AND id IN ({', '.join(str(int(id_)) for id_ in ids)})"
        return [_ticket(*row) for row in self.database.execute(f"{query} ORDER BY id")]

    def count_open(self) -> int:
        return int(self._one("SELECT count(*) FROM tickets WHERE state IS NULL"))

    def last_id(self) -> int | None:
        return self._one("SELECT max(id) FROM tickets")  # type: ignore[no-any-return]

    def id_of(self, key: str) -> int | None:
        return self._one("SELECT id FROM tickets WHERE key = ?", key)  # type: ignore[no-any-return]

    def payload(self, job: int, attempt: int) -> Payload | None:
        query = "SELECT * FROM parcels WHERE job = ? AND attempt = ?"
        return self.database.execute(query, (job, attempt)).fetchone()  # type: ignore[no-any-return]

    def copy(self) -> bytes:
        """A database with all but the payloads."""
        copy = sqlite3.connect(":memory:")
        _create_tables(copy)
        for table in _TABLES.keys() - {"parcels"}:
            _insert(copy, table, self.database.execute(f"SELECT * FROM {table}").fetchall())
        copy.commit()
        return copy.serialize()

    def issue(self, job: Job, key: str, command: list[bytes], invocation: bytes) -> None:
        packed = msgpack.encode(job), msgpack.encode(command)
        with self.database:
            _insert(self.database, "tickets", [(job.id, key, *packed, None, 0, 0, 0, *[None] * 3)])
            _insert(self.database, "parcels", [(job.id, INVOCATION, None, invocation)])

    def keep(self, payload: Payload) -> None:
        with self.database:
            _insert(self.database, "parcels", [payload])

    def save(
        self, records: list[Record], jobs: Iterable[Job], payloads: list[Payload], state: LiveState
    ) -> None:
        with self.database:
            _insert(self.database, "parcels", payloads)
            _insert(self.database, "jobs", [(job.id, msgpack.encode(job)) for job in jobs])
            _insert(self.database, "records", records)
            _insert(self.database, "host", [(0, msgpack.encode(state))])
            for record in records:
                self._follow(record)

    def compact(self, needed: Callable[[int], bool]) -> None:
        records = self.database.execute("SELECT rowid, * FROM records ORDER BY rowid").fetchall()
        old = [row for row in records if not needed(row[4])]
        if not old:
            return
        with self.database:
            block = zlib.compress(pack_records(row[1:] for row in old))
            _insert(self.database, "archive", [(block,)])
            self.database.executemany("DELETE FROM records WHERE rowid = ?", [r[:1] for r in old])
            self.database.execute("DELETE FROM jobs WHERE id NOT IN (SELECT job FROM records)")

    def purge(self, before: int) -> int:
        """Deletes the harvests of jobs that ended earlier, and says how many."""
        query = "DELETE FROM parcels WHERE job IN (SELECT id FROM tickets WHERE ended < ?)"
        with self.database:
            return self.database.execute(query, (before,)).rowcount

    def _follow(self, record: Record) -> None:
        """Keeps a job's ticket and payloads in step with its records."""
        time, kind, _, job, attempt, other, value = record

        def update(changes: str, *values: object) -> None:
            self.database.execute(f"UPDATE tickets SET {changes} WHERE id = ?", (*values, job))

        if kind == Kind.AWARDED:
            update("site = ?, attempt = ?", other, attempt)
        elif kind == Kind.REPLACED:
            update("site = NULL, attempts = attempts + ?", value in TAKEN_UP)
        elif kind == Kind.CALLED_OFF:
            update("is_cancelled = 1")
        elif kind == Kind.OUTCOME:
            counted = attempt if other != NOBODY else None
            note = self._one("SELECT note FROM parcels WHERE job = ? AND attempt = ?", job, counted)
            changes = "state = ?, ended = ?, note = ?, attempts = attempts + ?"
            update(changes, value, time, note, note is not None)
            others = "DELETE FROM parcels WHERE job = ? AND attempt IS NOT ?"
            self.database.execute(others, (job, counted))
        elif kind == Kind.DROPPED:
            self.database.execute("DELETE FROM parcels WHERE job = ?", (job,))

    def _one(self, query: str, *values: object) -> Any:
        return next(iter(self.database.execute(query, values).fetchone() or ()), None)


def _create_tables(database: sqlite3.Connection) -> None:
    tables = "".join(f"CREATE TABLE {name} ({columns});" for name, columns in _TABLES.items())
    index = "CREATE INDEX open_tickets ON tickets (id) WHERE state IS NULL;"
    database.executescript(f"BEGIN; {tables} {index} PRAGMA user_version = {FORMAT}; COMMIT")


def _insert(database: sqlite3.Connection, table: str, rows: Sequence[Sequence[object]]) -> None:
    if rows:
        database.executemany(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def _ticket(_: int, key: str, job: bytes, command: bytes, *rest: Any) -> Ticket:
    site, attempt, attempts, is_cancelled, state, ended, note = rest
    return Ticket(
        msgpack.decode(job, type=Job),
        key,
        msgpack.decode(command),
        site,
        attempt,
        attempts,
        bool(is_cancelled),
        state and State(state),
        ended,
        note and msgpack.decode(note, type=ExitStatus),
    )
