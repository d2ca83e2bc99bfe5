"""A live peer's journal, with what users ask about. All that it has synced is on the disk.

`tickets` has a row for each job that was submitted here, and `parcels` has what jobs run and make.
Both follow the records, in the same transaction.
"""

import secrets
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from msgspec import convert, msgpack

from peergrid.peers import records as r
from peergrid.peers.engines.journal_file import (
    Change,
    JournalFile,
    apply,
    insert,
    pack_job,
    unpack_job,
)
from peergrid.peers.events import Saved
from peergrid.peers.live.files.file_transfer import Output
from peergrid.peers.live.files.parcel_table import ParcelTable
from peergrid.peers.live.requests import LiveState, Mark, Ticket, home_and_serial
from peergrid.peers.records import NOBODY, TAKEN_UP, Row
from peergrid.policies.job import Job
from peergrid.policies.scheduler.use import Use
from peergrid.policies.timebase import NEVER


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
        self.folder = path.parent
        self.parcels = ParcelTable(self, path)
        self.uncompacted = 0  # rows
        self.stamp: Callable[[int], int] = int  # turns the peer's times into the history's
        self._peer, self._state = peer, self.engine_state(LiveState)
        self._saved_clock = self._state.clock
        if to_write and not self._state.identity:
            self._state.identity = secrets.token_hex(8)

    def state(self) -> LiveState:
        """Changes to it are saved with the next records."""
        return self._state

    def append(self, rows: Sequence[Row], jobs: Sequence[Job] = (), use: Use | None = None) -> None:
        rows = [(self.stamp(row[0]), *row[1:]) for row in rows]
        self.add(self._peer, rows, jobs, use.past if use else None)
        self.uncompacted += len(rows)

    def keep_state(self, state: bytes) -> None:
        self.replace_state(self._peer, state)

    def sync(self, before_acting: bool = False, always: bool = False) -> None:
        if always or self.rows or self.parcels.unsaved or self.states:
            self.commit(self._state)
            self.parcels.unsaved.clear()
            self._saved_clock = self._state.clock
        elif before_acting and self.writer:
            self.writer.write(None)
        self.confirm()

    def confirm(self) -> None:
        if self.writer:
            self.writer.confirm()

    def read(self) -> Saved:
        return self.saved_by(self._peer)

    def pending(self, state: object) -> Change:
        change = super().pending(state) + self.parcels.additions()
        for row in self.rows:
            change += _following(row[0], r.record_in(row))
        return change + self.parcels.removals()

    def tickets(self, ids: Sequence[int] | None = None, only_open: bool = False) -> list[Ticket]:
        query = f"SELECT * FROM tickets WHERE {'state IS NULL' if only_open else 'TRUE'}"
        if ids is not None:
            query += f" AND id IN ({', '.join(str(int(id_)) for id_ in ids)})"
        return [_ticket(*row) for row in self.database.execute(f"{query} ORDER BY id")]

    def open_ids(self) -> list[int]:
        return [
            id_ for (id_,) in self.database.execute("SELECT id FROM tickets WHERE state IS NULL")
        ]

    def count_open(self) -> int:
        return int(self.one("SELECT count(*) FROM tickets WHERE state IS NULL"))

    def last_serial(self) -> int:
        last = self.one("SELECT max(id) FROM tickets") or 0
        return max(home_and_serial(last)[1], self._state.least_serial)

    def mark(self) -> Mark:
        return Mark(self._state.identity, self._saved_clock, self.last_serial())

    def id_of(self, key: str) -> int | None:
        return self.one("SELECT id FROM tickets WHERE key = ?", key)  # type: ignore[no-any-return]

    def last_of_array(self, first: int) -> int:
        """The next submission begins with the next ticket that has a key."""
        following = self.one("SELECT min(id) FROM tickets WHERE id > ? AND key NOT NULL", first)
        return int(self.one("SELECT max(id) FROM tickets WHERE id < ?", following or NEVER))

    def copy(self) -> bytes:
        """A database with all but the parcels."""
        copy = sqlite3.connect(":memory:")
        self.create_tables(copy)
        for table in self.TABLES.keys() - {"parcels"}:
            apply(copy, insert(table, self.database.execute(f"SELECT * FROM {table}").fetchall()))
        return copy.serialize()

    def issue(self, jobs: Sequence[Job], key: str, command: list[bytes], parcels: Change) -> None:
        """They are still to be confirmed. The first has the key."""
        rest = msgpack.encode(command), None, 0, 0, 0, None, None, None
        tickets = [(job.id, key if job is jobs[0] else None, pack_job(job), *rest) for job in jobs]
        clock = insert("host", [(0, msgpack.encode(self._state))])  # for its mark to tell by
        self.change(insert("tickets", tickets) + parcels + clock)
        self._saved_clock = self._state.clock

    def output(self, job: int, attempt: int) -> Output | None:
        result = self.parcels.result(job, attempt)
        return result[0] if result else None

    def piece(self, name: str, offset: int) -> bytes:
        return self.parcels.blobs.read(name, offset)

    def purge(self, before: int) -> int:
        """Outputs that an open job is to inherit are kept."""
        needed = {parent for one in self.tickets(only_open=True) for parent in one.parents}
        count = self.parcels.purge(before, needed)
        self.confirm()
        return count


def _following(time: int, record: Any) -> Change:
    """What a record does to the tickets."""

    def update(changes: str, *values: object) -> Change:
        return [(f"UPDATE tickets SET {changes} WHERE id = ?", [(*values, record.job)])]

    match record:
        case r.Awarded(attempt=attempt, runner=runner):
            return update("site = ?, attempt = ?", runner, attempt)
        case r.Replaced(cause=cause):
            return update("site = NULL, attempts = attempts + ?", cause in TAKEN_UP)
        case r.CancelRequested():
            return update("is_cancelled = 1")
        case r.Concluded(job, attempt, runner, state):
            counted = job, attempt if runner != NOBODY else None
            status = "(SELECT note FROM parcels WHERE job = ? AND attempt = ?)"
            return [
                *update(f"state = ?, ended = ?, note = {status}", state, time, *counted),
                *update("attempts = attempts + (note IS NOT NULL)"),
            ]
    return []


def _ticket(_: int, key: str, job: bytes, command: bytes, *rest: Any) -> Ticket:
    *progress, status = rest
    words, status = msgpack.decode(command), status and msgpack.decode(status)
    return convert([unpack_job(job), key, words, *progress, status], Ticket, strict=False)
