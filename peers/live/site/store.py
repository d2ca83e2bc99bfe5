"""A live peer's journal in SQLite, with the tables that answer users' questions.

Besides the peer's records, the file has two tables. The *job table*, named `tickets` in SQL, has a
row for each job that was submitted here. The *payload table*, named `parcels`, has jobs' commands,
inputs, logs and outputs. Both change in the same transaction as the records that cause the change.
Once `sync` has returned, everything is on the disk.
"""

import os
import secrets
import sqlite3
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path, PurePath
from typing import ClassVar

from msgspec import msgpack, structs

from peergrid.peers import records as r
from peergrid.peers.events import Saved
from peergrid.peers.journal.journal_file import (
    Change,
    JournalFile,
    apply,
    insert,
)
from peergrid.peers.live.files.log_files import symbols_of
from peergrid.peers.live.requests import (
    Blob,
    Invocation,
    LiveState,
    Mark,
    Output,
    RetryPlan,
    StoredJob,
    home_and_serial,
    job_name,
)
from peergrid.peers.records import Row
from peergrid.policies.model.job import PLAIN, Job
from peergrid.policies.model.sbatch.variables import TASK_VARIABLES
from peergrid.policies.model.timebase import NEVER
from peergrid.policies.scheduler.use import Use
from . import job_table
from .job_table import JobTable
from .payload_table import PayloadTable

LOST = "some of its inputs were lost with a disk"
PURGED = "its command and inputs were purged"


class Store(JournalFile):
    """The `Journal` in which a live peer's runtime saves its records.

    Commands also read from it, by sending the name of the method to call.
    """

    TABLES: ClassVar[dict[str, str]] = JournalFile.TABLES | {
        **job_table.TABLES,
        "parcels": "job, attempt, note, body, PRIMARY KEY (job, attempt)",
    }
    INDEXES = f"{job_table.INDEX};"
    IDS_PER_PEER, SYNCHRONOUS = 0, "FULL"
    needs_sync = True

    def __init__(self, path: Path, peer: int, to_write: bool = True) -> None:
        super().__init__(path, to_write)
        self.folder = path.parent
        self.payloads = PayloadTable(self, path)
        self.job_table = table = JobTable(self)
        self.stored_jobs, self.earlier_runs = table.get, table.earlier
        self.ids, self.overview, self.count_open = (
            table.ids,
            table.overview,
            table.count_open,
        )
        self.on_append: Callable[[Sequence[Row]], None] = lambda rows: None
        self.uncompacted = 0  # This counts the records since the last compaction.
        # This function converts a time on the peer's clock to the time that is saved in the
        # records.
        self.stamp: Callable[[int], int] = int
        self._peer, self._state = peer, self.engine_state(LiveState)
        self._saved_clock = self._state.clock
        if to_write and not self._state.identity:
            self._state.identity = secrets.token_hex(8)

    def state(self) -> LiveState:
        """Returns the peer's own state. Changes to it are saved with the next records."""
        return self._state

    def append(self, rows: Sequence[Row], jobs: Sequence[Job] = (), use: Use | None = None) -> None:
        rows = [(self.stamp(row[0]), *row[1:]) for row in rows]
        self.add(self._peer, rows, jobs, use.past if use else None)
        self.uncompacted += len(rows)
        self.on_append(rows)

    def keep_state(self, state: bytes) -> None:
        self.replace_state(self._peer, state)

    def sync(self, before_acting: bool = False, always: bool = False) -> None:
        if always or self.rows or self.payloads.unsaved or self.states:
            self.commit(self._state)
            self.payloads.unsaved.clear()
            self._saved_clock = self._state.clock
        elif before_acting and self.writer:
            self.writer.write(None)
        self.confirm()

    def confirm(self) -> None:
        """Returns once the journal's copies have all that was written."""
        if self.writer:
            self.writer.confirm()

    def read(self) -> Saved:
        return self.saved_by(self._peer)

    def pending(self, state: object) -> Change:
        change = super().pending(state) + self.payloads.additions()
        for row in self.rows:
            change += self.job_table.following(row[0], r.record_in(row))
        return change + self.payloads.removals()

    def to_retry(self, ids: Sequence[int]) -> RetryPlan:
        return self.job_table.to_retry(ids, cache(self.payloads.has_invocation))

    def last_serial(self) -> int:
        last = self.one("SELECT max(id) FROM tickets") or 0
        return max(home_and_serial(last)[1], self._state.least_serial)

    def mark(self) -> Mark:
        return Mark(self._state.identity, self._saved_clock, self.last_serial())

    def id_of(self, key: str) -> int | None:
        """Returns the id of the job that was submitted with this key, if there is one."""
        return self.one("SELECT id FROM tickets WHERE key = ?", key)  # type: ignore[no-any-return]

    def last_of_array(self, first: int) -> int:
        """Returns the id of the last job of the submission whose first job is `first`.

        Only the first job of each submission has a key, so the next key begins the next submission.
        """
        following = self.one("SELECT min(id) FROM tickets WHERE id > ? AND key NOT NULL", first)
        return int(self.one("SELECT max(id) FROM tickets WHERE id < ?", following or NEVER))

    def copy(self) -> bytes:
        """Returns the journal as a serialized database, without the payloads."""
        copy = sqlite3.connect(":memory:")
        self.create_tables(copy)
        for table in self.TABLES.keys() - {"parcels"}:
            apply(copy, insert(table, self.database.execute(f"SELECT * FROM {table}").fetchall()))
        return copy.serialize()

    def change_jobs(self, change: Change) -> None:
        """Writes a change to the job table, which the caller must then `confirm`.

        The clock is saved too, so that a copy of the journal from before this change is seen to be
        out of date.
        """
        if change:
            self.change(change + insert("host", [(0, msgpack.encode(self._state))]))
            self._saved_clock = self._state.clock

    def output(self, job: int, attempt: int) -> Output | None:
        result = self.payloads.result(job, attempt)
        return result[0] if result else None

    def piece(self, name: str, offset: int) -> bytes:
        return self.payloads.blobs.read(name, offset)

    def purge(self, before: int) -> int:
        """Deletes old jobs' payloads, except the outputs that an open job is to inherit."""
        still_open = (job.terms or PLAIN for job, _ in self.job_table.open_groups())
        needed = {parent for terms in still_open for parent in terms.after}
        count = self.payloads.purge(before, needed)
        self.confirm()
        return count


def invocation_for(store: Store, job: int, names: list[str]) -> Invocation | None:
    """Returns a job's command, variables and inputs, including the outputs of its parents.

    A task of an array gets most of these from the array's invocation. The job's home puts all this
    together, and another site that runs the job has a copy of the result. If that site has lost any
    part of its copy, this returns None, and the site hands the job back.
    """
    stored, invocation = next(iter(store.stored_jobs([job])), None), store.payloads.invocation(job)
    if stored and stored.task is not None:
        own = dict.fromkeys(TASK_VARIABLES, b"%d" % stored.task)
        invocation = Invocation([], own, [], [], array=(stored.job.terms or PLAIN).array)
    # In an older journal, each task has a payload of its own.
    array = invocation.array if invocation else None
    if invocation and array is not None:
        own, invocation = invocation.environment, store.payloads.invocation(-array)
        if invocation:
            invocation.environment |= own
    if not invocation:  # A purge may have come just before a retry.
        is_open = stored and not stored.state
        return Invocation([], {}, [], [], problem=PURGED) if is_open else None
    if any(store.payloads.blobs.size_here(blob) < blob.size for blob in invocation.inputs):
        return structs.replace(invocation, inputs=[], problem=LOST) if stored else None
    if stored and invocation.log_files:
        terms, task = stored.job.terms or PLAIN, invocation.environment.get(TASK_VARIABLES[0])
        name = terms.name or PurePath(os.fsdecode(invocation.command[0])).name
        number = int(task) if task and array is not None else None
        invocation.log_files.symbols = symbols_of(job, array, number, name, terms.user)
    if stored and invocation.has_parents and invocation.directory is None:
        return _with_inherited(invocation, store, stored, names)
    return invocation


def _with_inherited(
    invocation: Invocation, store: Store, stored: StoredJob, names: list[str]
) -> Invocation:
    """Adds the outputs of a job's parents to its inputs, without copying any large archive.

    A file in a later archive replaces one of the same name in an earlier archive. So a parent's
    file replaces a file that an argument of the command names, and an `--input` replaces both.
    """
    inherited: list[Blob] = []
    for parent in store.stored_jobs(stored.parents):
        if not parent.exit_status:
            continue
        name = job_name(names, parent.job.id)
        output = store.output(parent.job.id, parent.attempt)
        if not output or "outputs" in output.lost:
            problem = LOST if output else f"the outputs of {name} were purged"
            return structs.replace(invocation, inputs=[], problem=problem)
        inherited += [structs.replace(archive, job=name) for archive in output.outputs]
    own, named = invocation.inputs, invocation.named_inputs
    return structs.replace(invocation, inputs=[*own[:named], *inherited, *own[named:]])
