"""A live peer's journal, with what users ask about. All that it has synced is on the disk.

`tickets` has a row for each job that was submitted here. `parcels` has a job's invocation, as
attempt 0, and the outputs of its attempts. Both follow the records, in the same transaction.
"""

import secrets
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from msgspec import Struct, convert, field, msgpack

from peergrid.peers import records as r
from peergrid.peers.engines.journal_file import JournalFile, insert, pack_job, unpack_job
from peergrid.peers.events import Saved
from peergrid.peers.records import NOBODY, TAKEN_UP, Row, State
from peergrid.policies.job import Job
from peergrid.policies.scheduler.use import PastUse
from .file_transfer import ExitStatus
from .layout import Mark, home_and_serial

INVOCATION = 0
Payload = tuple[int, int, bytes | None, bytes]  # job, attempt, exit status, body


class LiveState(Struct):
    pid: int | None = None
    incarnation: int = field(default=-1, name="life")
    clock: int = 0
    is_running: bool = False  # at a start, this means that it died
    mode: str = "up"  # or draining, or leaving
    slots: int | None = None
    sent: dict[str, int] = field(default_factory=dict)
    identity: str = ""
    least_serial: int = 0  # new jobs' are above it
    loss: int | None = None  # when it last went on without some of its earlier records


class Ticket(Struct, array_like=True):
    job: Job
    key: str
    command: list[bytes]
    site: int | None
    attempt: int
    attempts: int  # that were taken up, and are over
    is_cancelled: bool
    state: State | None
    ended: int | None
    exit_status: ExitStatus | None


class Store(JournalFile):
    TABLES: ClassVar[dict[str, str]] = JournalFile.TABLES | {
        "tickets": "id INTEGER PRIMARY KEY, key UNIQUE, job, command, site, attempt, attempts, "
        "is_cancelled, state, ended, note",
        "parcels": "job, attempt, note, body, PRIMARY KEY (job, attempt)",
    }
    INDEXES = "CREATE INDEX open_tickets ON tickets (id) WHERE state IS NULL;"
    IDS_PER_PEER, SYNCHRONOUS = 0, "FULL"
    needs_sync = True

    def __init__(self, path: Path, peer: int, to_write: bool = True) -> None:
        super().__init__(path, to_write)
        self.payloads: list[Payload] = []  # saved with the next records
        self.uncompacted = 0  # rows
        self._peer, self._state = peer, self.engine_state(LiveState)
        self._saved_clock = self._state.clock
        if to_write and not self._state.identity:
            self._state.identity = secrets.token_hex(8)

    def state(self) -> LiveState:
        """Changes to it are saved with the next records."""
        return self._state

    def append(
        self, rows: Sequence[Row], jobs: Sequence[Job] = (), use: PastUse | None = None
    ) -> None:
        self.add(self._peer, rows, jobs, use)
        self.uncompacted += len(rows)

    def keep_state(self, state: bytes) -> None:
        self.replace_state(self._peer, state)

    def sync(self, always: bool = False) -> None:
        if always or self.rows or self.payloads or self.states:
            self.commit(self._state)
            self.payloads.clear()
            self._saved_clock = self._state.clock

    def read(self) -> Saved:
        return self.saved_by(self._peer)

    def write(self, state: object) -> None:
        super().write(state)
        insert(self.database, "parcels", self.payloads)
        for row in self.rows:
            self._follow(row[0], r.record_in(row))

    def tickets(self, ids: Sequence[int] | None = None, only_open: bool = False) -> list[Ticket]:
        query = f"SELECT * FROM tickets WHERE {'state IS NULL' if only_open else 'TRUE'}"
        if ids is not None:
            query += f" AND id IN ({', '.join(str(int(id_)) for id_ in ids)})"
        return [_ticket(*row) for row in self.database.execute(f"{query} ORDER BY id")]

    def count_open(self) -> int:
        return int(self.one("SELECT count(*) FROM tickets WHERE state IS NULL"))

    def last_serial(self) -> int:
        last = self.one("SELECT max(id) FROM tickets") or 0
        return max(home_and_serial(last)[1], self._state.least_serial)

    def mark(self) -> Mark:
        return Mark(self._state.identity, self._saved_clock, self.last_serial())

    def id_of(self, key: str) -> int | None:
        return self.one("SELECT id FROM tickets WHERE key = ?", key)  # type: ignore[no-any-return]

    def payload(self, job: int, attempt: int) -> Payload | None:
        query = "SELECT * FROM parcels WHERE job = ? AND attempt = ?"
        return self.database.execute(query, (job, attempt)).fetchone()  # type: ignore[no-any-return]

    def copy(self) -> bytes:
        """A database with all but the payloads."""
        copy = sqlite3.connect(":memory:")
        self.create_tables(copy)
        for table in self.TABLES.keys() - {"parcels"}:
            insert(copy, table, self.database.execute(f"SELECT * FROM {table}").fetchall())
        copy.commit()
        return copy.serialize()

    def issue(self, job: Job, key: str, command: list[bytes], invocation: bytes) -> None:
        packed = pack_job(job), msgpack.encode(command)
        with self.database:
            insert(self.database, "tickets", [(job.id, key, *packed, None, 0, 0, 0, *[None] * 3)])
            insert(self.database, "parcels", [(job.id, INVOCATION, None, invocation)])

    def keep(self, payload: Payload) -> None:
        with self.database:
            insert(self.database, "parcels", [payload])

    def purge(self, before: int) -> int:
        """Deletes the outputs of jobs that ended earlier, and says how many."""
        query = "DELETE FROM parcels WHERE job IN (SELECT id FROM tickets WHERE ended < ?)"
        with self.database:
            return self.database.execute(query, (before,)).rowcount

    def _follow(self, time: int, record: Any) -> None:
        def update(changes: str, *values: object) -> None:
            query = f"UPDATE tickets SET {changes} WHERE id = ?"
            self.database.execute(query, (*values, record.job))

        match record:
            case r.Awarded(attempt=attempt, runner=runner):
                update("site = ?, attempt = ?", runner, attempt)
            case r.Replaced(cause=cause):
                update("site = NULL, attempts = attempts + ?", cause in TAKEN_UP)
            case r.CancelRequested():
                update("is_cancelled = 1")
            case r.Concluded(job, attempt, runner, state):
                counted = job, attempt if runner != NOBODY else None
                status = self.one(
                    "SELECT note FROM parcels WHERE job = ? AND attempt = ?", *counted
                )
                changes = "state = ?, ended = ?, note = ?, attempts = attempts + ?"
                update(changes, state, time, status, status is not None)
                self.database.execute(
                    "DELETE FROM parcels WHERE job = ? AND attempt IS NOT ?", counted
                )
            case r.Dropped(job):
                self.database.execute("DELETE FROM parcels WHERE job = ?", (job,))


def _ticket(_: int, key: str, job: bytes, command: bytes, *rest: Any) -> Ticket:
    *progress, status = rest
    words, status = msgpack.decode(command), status and msgpack.decode(status)
    return convert([unpack_job(job), key, words, *progress, status], Ticket, strict=False)
