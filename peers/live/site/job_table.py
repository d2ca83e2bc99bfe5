"""The table of a site's journal that has a row for each job that was submitted there.

In SQL the table is called `tickets`. To accept a large array quickly, SQLite makes its rows by
copying one packed job. So the id inside a row's packed job may be another task's, and only the
column `id` can be trusted. Only the first task's row has the command and the parents. When a job is
retried, its row is copied to `earlier_tickets` and then reopened.

Some queries write `+state`. That keeps SQLite from using the index on `state` where looking up the
ids is quicker.
"""

import json
import os
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import Any

from msgspec import convert, msgpack, structs

from peergrid.peers import records as r
from peergrid.peers.handoff import AttemptKey
from peergrid.peers.journal.journal_file import Change, JournalFile, pack_job, unpack_job
from peergrid.peers.live.requests import MAX_SITES, Overview, RetryPlan, Selection, StoredJob
from peergrid.peers.records import NOBODY, TAKEN_UP, State
from peergrid.policies.model.job import PLAIN, Job

_COLUMNS = "job, command, site, attempt, attempts, is_cancelled, state, ended, note, task"
TABLES = {
    "tickets": f"id INTEGER PRIMARY KEY, key UNIQUE, {_COLUMNS}",
    "earlier_tickets": f"id, key, {_COLUMNS}",
}
INDEX = "CREATE INDEX tickets_by_state ON tickets (state)"
_AMONG = "id IN (SELECT value FROM json_each(?))"


class JobTable:
    """Answers questions about a home's jobs, and builds changes to them for `Store` to write."""

    def __init__(self, journal: JournalFile) -> None:
        self._journal, self._query = journal, journal.database.execute
        # Many rows have the same job and command.
        self._unpack = lru_cache(64)(self._job_and_command)

    # These methods answer questions.

    def get(self, ids: Sequence[int] | None = None) -> list[StoredJob]:
        where, values = ("TRUE", ()) if ids is None else (_AMONG, (json.dumps(list(ids)),))
        return self._stored_jobs(f"SELECT * FROM tickets WHERE {where} ORDER BY id", *values)

    def earlier(self) -> list[StoredJob]:
        """Returns the rows that retried jobs had when they ended, one for each retry."""
        if self._is_old():
            return []
        return self._stored_jobs("SELECT * FROM earlier_tickets ORDER BY rowid")

    def outcomes(self, ids: Sequence[int]) -> list[tuple[int, int | None, int | None]]:
        """Returns each job's id, state and end time."""
        query = f"SELECT id, state, ended FROM tickets WHERE {_AMONG}"
        return self._query(query, (json.dumps(ids),)).fetchall()

    def open_groups(self, ids: Sequence[int] | None = None) -> list[tuple[Job, list[int]]]:
        """Returns the open jobs, in groups whose members differ only in their ids."""
        if ids is None:
            return self._groups("state IS NULL")
        return self._groups(f"+state IS NULL AND {_AMONG}", json.dumps(ids))

    def unsuccessful_groups(self, ids: Sequence[int]) -> list[tuple[Job, list[int]]]:
        """Returns the jobs that ended without completing, grouped as in `open_groups`."""
        return self._groups(f"+state > {State.COMPLETED:d} AND {_AMONG}", json.dumps(ids))

    def to_retry(self, ids: Sequence[int], is_kept: Callable[[int], bool]) -> RetryPlan:
        """Plans a retry of the jobs that did not complete, and of those cancelled because of them.

        `is_kept` says whether a job's payload still exists. For an array, it takes the negated id
        of the first task.
        """
        named, plan = self.unsuccessful_groups(ids), RetryPlan()
        if not named:
            return plan
        doomed = self._groups(
            f"state = {State.CANCELLED:d} AND NOT is_cancelled AND id > ?", min(ids)
        )
        wanted, again = set(ids), set[int]()
        # Parents come first.
        for job, alike in sorted(named + doomed, key=lambda group: group[1][0]):
            terms = job.terms or PLAIN
            needed = {*terms.after} - {*terms.after_any}
            chosen = alike if needed & again else [id_ for id_ in alike if id_ in wanted]
            outcomes = self.outcomes(sorted(needed - again)) if chosen else []
            failed = [id_ for id_, state, _ in outcomes if state not in (None, State.COMPLETED)]
            for id_ in chosen:
                if failed:
                    plan.failed_parents[id_] = failed[0]
                elif is_kept(-terms.array or id_):
                    again.add(id_)
                else:
                    plan.purged.add(id_)
        plan.jobs = sorted(again)
        return plan

    def ids(self, selection: Selection) -> list[int]:
        query = f"SELECT tickets.id {self._matching(selection)} ORDER BY 1"
        return [id_ for (id_,) in self._query(query)]

    def overview(self, selection: Selection, most: int) -> Overview:
        """Counts the selected jobs by state, and returns the `most` latest.

        Running jobs come first, then those that wait, and then those that have ended.
        """
        matching, running = self._matching(selection), self._running(selection.begun)
        counts = dict(self._query(f"SELECT state, count(*) {matching} GROUP BY state").fetchall())
        still_open = counts.pop(None, 0)

        def latest(condition: str, most: int) -> list[int]:
            query = f"SELECT tickets.id {matching} AND {condition} ORDER BY 1 DESC LIMIT {most}"
            return [id_ for (id_,) in self._query(query)]

        shown = latest(running, -1) if still_open and selection.begun else []
        counts |= {State.RUNNING: len(shown), State.QUEUED: still_open - len(shown)}
        if counts[State.QUEUED] and len(shown) < most:
            shown += latest(f"state IS NULL AND NOT {running}", most)
        ended = [state for state in counts if state < State.QUEUED and len(shown) < most]
        shown += sorted((j for s in ended for j in latest(f"state = {s}", most)), reverse=True)
        return Overview({State(s): n for s, n in counts.items() if n}, self.get(shown[:most]))

    def count_open(self) -> int:
        return int(self._journal.one("SELECT count(*) FROM tickets WHERE state IS NULL"))

    # These methods return changes, which the store writes.

    def upgrade(self) -> Change:
        """Adds the column, the table and the index that an older journal lacks."""
        statements = (
            # This begins the transaction, which the other statements would not do.
            "DELETE FROM tickets WHERE FALSE",
            "ALTER TABLE tickets ADD COLUMN task",
            f"CREATE TABLE earlier_tickets ({TABLES['earlier_tickets']})",
            INDEX,
            "DROP INDEX IF EXISTS open_tickets",
        )
        return [(statement, [()]) for statement in statements] if self._is_old() else []

    def insert(self, job: Job, key: str, command: list[bytes], tasks: list[int] | None) -> Change:
        """Adds a job or an array.

        In an array, `job` is the first task and the rest get the next ids.
        """
        into = "INSERT INTO tickets (id, key, job, command, task, attempt, attempts, is_cancelled)"
        first = job.id, key, pack_job(job), msgpack.encode(command), tasks[0] if tasks else None
        change: Change = [(f"{into} VALUES (?, ?, ?, ?, ?, 0, 0, 0)", [first])]
        if tasks and tasks[1:]:
            others = f"SELECT ? + key * {MAX_SITES}, NULL, ?, NULL, value, 0, 0, 0"
            values = job.id, _packed_task(job), json.dumps(tasks)
            change.append((f"{into} {others} FROM json_each(?) WHERE key > 0", [values]))
        return change

    def revise(self, job: Job, ids: Sequence[int]) -> Change:
        """Replaces the stored job of each of these ids with `job`."""
        packed = "iif(command IS NULL, ?, ?)"
        values = _packed_task(job), pack_job(job), json.dumps(ids)
        return [(f"UPDATE tickets SET job = {packed} WHERE {_AMONG}", [values])]

    def cancel(self, ids: Sequence[int], time: int) -> Change:
        """Cancels jobs that have not yet been given to the peer. No record is written for them."""
        changes = f"is_cancelled = 1, state = {State.CANCELLED:d}, ended = ?"
        statement = f"UPDATE tickets SET {changes} WHERE +state IS NULL AND {_AMONG}"
        return [(statement, [(time, json.dumps(ids))])]

    def reopen(self, job: Job, ids: Sequence[int]) -> Change:
        changes = "site = NULL, is_cancelled = 0, state = NULL, ended = NULL, note = NULL"
        values = [(json.dumps(ids),)]
        return [
            (f"INSERT INTO earlier_tickets SELECT * FROM tickets WHERE {_AMONG}", values),
            (f"UPDATE tickets SET {changes} WHERE {_AMONG}", values),
            *self.revise(job, ids),
        ]

    def following(self, time: int, record: Any) -> Change:
        """Returns the change that keeps the table in step with one of the peer's records."""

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

    def _is_old(self) -> bool:
        return not self._journal.one("SELECT 1 FROM sqlite_master WHERE name = 'earlier_tickets'")

    def _stored_jobs(self, query: str, *values: object) -> list[StoredJob]:
        stored_jobs = []
        for id_, key, packed, packed_command, *rest in self._query(query, values).fetchall():
            job, command = self._unpack(packed, packed_command)
            rest[6] = rest[6] and msgpack.decode(rest[6])
            fields: list[object] = [structs.replace(job, id=id_), key, [], *rest]
            stored = convert(fields, StoredJob, strict=False)
            stored.command = command
            stored_jobs.append(stored)
        return stored_jobs

    def _groups(self, where: str, *values: object) -> list[tuple[Job, list[int]]]:
        groups: dict[tuple[bytes, bytes | None], list[int]] = {}
        query = f"SELECT id, job, command FROM tickets WHERE {where}"
        for id_, job, command in self._query(query, values):
            groups.setdefault((job, command), []).append(id_)
        return [(self._unpack(*packed)[0], sorted(ids)) for packed, ids in groups.items()]

    def _job_and_command(self, packed: bytes, command: bytes | None) -> tuple[Job, list[bytes]]:
        """Unpacks a row's job and command.

        A task of an array gets its command and its parents from the array's first row. Those never
        change, so the result can be cached.
        """
        job = unpack_job(packed)
        if command is not None:
            return job, msgpack.decode(command)
        query = "SELECT job, command FROM tickets WHERE id = ?"
        first, words = self._unpack(*self._query(query, ((job.terms or PLAIN).array,)).fetchone())
        terms = first.terms or PLAIN
        return job.with_terms(after=terms.after, after_any=terms.after_any), words

    def _matching(self, selection: Selection) -> str:
        """Returns the FROM and WHERE of a query. Only numbers, and no user's text, go into it."""
        source, conditions = "tickets", ["TRUE"]
        if selection.spans is not None:
            spans = json.dumps([[int(first), int(last)] for first, last in selection.spans])
            source = f"json_each('{spans}') CROSS JOIN tickets"
            first, last = "json_extract(value, '$[0]')", "json_extract(value, '$[1]')"
            conditions.append(f"tickets.id BETWEEN {first} AND {last}")
        if selection.states:
            conditions.append(f"({' OR '.join(self._in_states(selection))})")
        if (pattern := selection.name) is not None:

            @cache
            def is_named(packed: bytes, packed_command: bytes | None) -> bool:
                job, command = self._unpack(packed, packed_command)
                name = (job.terms or PLAIN).name or shlex.join(map(os.fsdecode, command))
                return fnmatchcase(name, pattern)

            self._journal.database.create_function("is_named", 2, is_named)
            conditions.append("is_named(job, command)")
        return f"FROM {source} WHERE {' AND '.join(conditions)}"

    def _in_states(self, selection: Selection) -> Iterable[str]:
        states = set(selection.states)
        if ended := [f"{state:d}" for state in states if state < State.QUEUED]:
            yield f"state IN ({', '.join(ended)})"
        if {State.QUEUED, State.RUNNING} <= states:
            yield "state IS NULL"
        elif State.RUNNING in states:
            yield self._running(selection.begun)
        elif State.QUEUED in states:
            yield f"state IS NULL AND NOT {self._running(selection.begun)}"

    def _running(self, begun: Collection[AttemptKey]) -> str:
        """Returns an SQL condition for the open jobs whose current attempt has begun."""
        query = f"SELECT id, attempt FROM tickets WHERE +state IS NULL AND {_AMONG}"
        current = self._query(query, (json.dumps([job for job, _ in begun]),))
        return f"tickets.id IN ({', '.join(str(job) for job, _ in set(current) & set(begun))})"


def _packed_task(job: Job) -> bytes:
    return pack_job(job.with_terms(after=(), after_any=()))
