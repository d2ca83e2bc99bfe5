"""A live peer's journal, with what users ask about. All that it has synced is on the disk.

`tickets` has a row for each job that was submitted here, and `parcels` has what jobs run and make.
Both follow the records, in the same transaction.
"""

import secrets
import sqlite3
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import ClassVar

from msgspec import msgpack

from peergrid.peers import records as r
from peergrid.peers.events import Saved
from peergrid.peers.journal.journal_file import (
    Change,
    JournalFile,
    apply,
    insert,
)
from peergrid.peers.live.files.parcel_table import ParcelTable
from peergrid.peers.live.requests import LiveState, Mark, Output, RetryPlan, home_and_serial
from peergrid.peers.records import Row
from peergrid.policies.model.job import PLAIN, Job
from peergrid.policies.model.timebase import NEVER
from peergrid.policies.scheduler.use import Use
from . import ticket_table
from .ticket_table import TicketTable


class Store(JournalFile):
    TABLES: ClassVar[dict[str, str]] = JournalFile.TABLES | {
        **ticket_table.TABLES,
        "parcels": "job, attempt, note, body, PRIMARY KEY (job, attempt)",
    }
    INDEXES = f"{ticket_table.INDEX};"
    IDS_PER_PEER, SYNCHRONOUS = 0, "FULL"
    needs_sync = True

    def __init__(self, path: Path, peer: int, to_write: bool = True) -> None:
        super().__init__(path, to_write)
        self.folder = path.parent
        self.parcels = ParcelTable(self, path)
        self.ticket_table = tickets = TicketTable(self)
        self.tickets, self.earlier_tickets = tickets.get, tickets.earlier
        self.ids, self.overview, self.count_open = tickets.ids, tickets.overview, tickets.count_open
        self.on_append: Callable[[Sequence[Row]], None] = lambda rows: None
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
        self.on_append(rows)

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
            change += self.ticket_table.following(row[0], r.record_in(row))
        return change + self.parcels.removals()

    def to_retry(self, ids: Sequence[int]) -> RetryPlan:
        return self.ticket_table.to_retry(ids, cache(self.parcels.has_invocation))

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

    def change_tickets(self, change: Change) -> None:
        """The caller must `confirm` it. The clock is saved too, so the journal's mark moves on."""
        if change:
            self.change(change + insert("host", [(0, msgpack.encode(self._state))]))
            self._saved_clock = self._state.clock

    def output(self, job: int, attempt: int) -> Output | None:
        result = self.parcels.result(job, attempt)
        return result[0] if result else None

    def piece(self, name: str, offset: int) -> bytes:
        return self.parcels.blobs.read(name, offset)

    def purge(self, before: int) -> int:
        """Outputs that an open job is to inherit are kept."""
        still_open = (job.terms or PLAIN for job, _ in self.ticket_table.open_groups())
        needed = {parent for terms in still_open for parent in terms.after}
        count = self.parcels.purge(before, needed)
        self.confirm()
        return count
