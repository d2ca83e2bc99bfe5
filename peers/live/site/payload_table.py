"""The tables of a site's journal that hold its jobs' payloads: what they run, and what they made.

A payload is an `Invocation` or an `Output`. The SQL table `parcels` has one in each row, under a
job and an attempt:

- A job's invocation is under attempt 0.
- An attempt's output is under that attempt's number.
- The invocation that an array's tasks share is under its first job's negated id, with its last
  job's id in place of an attempt.

A payload's archives and logs are stored as *blobs*. The table `pieces` says which payload needs
which blob. It also has the part of each blob that is copied to other nodes.

In older journals, a payload lists its files one by one, and has no archive. Such a payload is
converted each time it is read. It is never rewritten, so it can be read while the grid is down.
"""

import os
import re
import shutil
import sqlite3
import time
from collections.abc import Collection
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from tarfile import DIRTYPE, TarInfo
from typing import Any, TypeVar

from msgspec import ValidationError, convert, msgpack, structs, to_builtins

from peergrid.peers import records as r
from peergrid.peers.journal.journal_file import Change, JournalFile, insert
from peergrid.peers.live.files.archive import encoded
from peergrid.peers.live.files.blobs import PART, Blobs, has_pieces, room_in, whole
from peergrid.peers.live.requests import STREAMS, Blob, ExitStatus, Invocation, Output

INVOCATION = 0
ROW_BYTES = 2**18  # Rows are small, so that deleting one needs little room in the journal's log.
# All unfinished blobs are deleted once none of them has had a new piece for an hour. While others
# still grow, a blob is deleted only after a day without a new piece, since it may have arrived in
# full and be waiting for a larger blob of the same payload.
QUIET_SECONDS, ABANDONED_SECONDS = 3600, 86400
# The ballast is a file that a purge deletes to get room on a full disk.
BALLAST, BALLAST_BYTES = "ballast", 8_000_000
MOST_PURGED_AT_ONCE, PAGE_BYTES = 64_000_000, 4096
_CREATE_PIECES = (
    """TABLE IF NOT EXISTS pieces
        (name, start, job, attempt, data, UNIQUE (name, start, job, attempt))""",
    "INDEX IF NOT EXISTS pieces_of_parcels ON pieces (job, attempt)",
    """TRIGGER IF NOT EXISTS pieces_follow AFTER DELETE ON parcels
        BEGIN DELETE FROM pieces WHERE job = old.job AND attempt = old.attempt; END""",
)
_ADD_PIECES = "REPLACE INTO pieces VALUES (?, ?, ?, ?, ?)"
_IS_TASK = "id BETWEEN -parcels.job AND parcels.attempt"
_HAS_TASK = f"EXISTS (SELECT 1 FROM tickets INDEXED BY tickets_by_state WHERE {_IS_TASK} AND {{}})"
_UNSUCCESSFUL = f"state IN ({', '.join(f'{s:d}' for s in r.State if s != r.State.COMPLETED)})"
# This deletes the shared invocation of a given job's array, if all its tasks have completed.
_DROP_SHARED = f"""DELETE FROM parcels
    WHERE job = (SELECT min(job) FROM parcels WHERE job >= -?1 AND job < 0) AND attempt >= ?1
    AND NOT {_HAS_TASK.format("state IS NULL")} AND NOT {_HAS_TASK.format(_UNSUCCESSFUL)}"""
# This finds the arrays whose shared invocation may be purged. It names no index, since an older
# journal has no index until its site starts.
_SPENT_ARRAYS = f"""SELECT job FROM parcels WHERE job < 0 AND NOT EXISTS (SELECT 1 FROM tickets
    WHERE {_IS_TASK} AND (state IS NULL OR {_UNSUCCESSFUL} AND ended >= ?))"""

Payload = TypeVar("Payload", Invocation, Output)


class PayloadTable:
    """Saves, reads and deletes a site's payloads, with the blobs that they name."""

    def __init__(self, journal: JournalFile, path: Path) -> None:
        self._journal, self._folder = journal, path.parent
        self.blobs = Blobs(self._folder, path)
        self.unsaved: Change = []  # These changes are saved with the next records.

    def adding(
        self, job: int, attempt: int, payload: Invocation | Output, status: ExitStatus | None = None
    ) -> Change:
        """Returns the change that saves a payload, whose blobs must have arrived.

        If the disk has too little room, the blobs get no copy in the journal.
        """
        row = job, attempt, status and msgpack.encode(status), msgpack.encode(payload)
        pieces = []
        for blob in payload.blobs:
            if not blob.name:
                continue
            self.blobs.complete(blob)
            copied = blob.copied if room_in(self._folder, True) > 2 * blob.copied else 0
            with (self.blobs.folder / blob.name).open("rb") as file:
                pieces += [
                    (blob.name, start, job, attempt, file.read(min(ROW_BYTES, copied - start)))
                    for start in range(0, max(1, copied), ROW_BYTES)
                ]
        change = insert("parcels", [row])
        if pieces:
            change += [(f"CREATE {thing}", [()]) for thing in _CREATE_PIECES]
            change.append((_ADD_PIECES, pieces))
        return change

    def add_later(
        self, job: int, attempt: int, payload: Invocation | Output, status: ExitStatus | None = None
    ) -> None:
        self.unsaved += self.adding(job, attempt, payload, status)

    def additions(self) -> Change:
        return list(self.unsaved)

    def removals(self) -> Change:
        """Returns the change that deletes the payloads which the unsaved records make needless.

        It must come after those records' changes to the job table. A job that did not complete
        keeps its invocation until a purge, so that it can be retried.
        """
        # Each item is a job, and the two attempts whose payloads it keeps. -1 stands for no
        # attempt.
        kept: list[tuple[int, int, int]] = []
        completed = []
        for row in self._journal.rows:
            if row[1] == r.Dropped.kind:
                kept.append((row[3], -1, -1))
            elif row[1] == r.Concluded.kind and isinstance(end := r.record_in(row), r.Concluded):
                is_completed = end.state is r.State.COMPLETED
                counted = end.attempt if end.runner != r.NOBODY else -1
                kept.append((end.job, counted, -1 if is_completed else INVOCATION))
                if is_completed:
                    completed.append((end.job,))
        drop_own = "DELETE FROM parcels WHERE job = ? AND attempt NOT IN (?, ?)"
        return [(sql, rows) for sql, rows in ((drop_own, kept), (_DROP_SHARED, completed)) if rows]

    def has_invocation(self, job: int) -> bool:
        query = "SELECT 1 FROM parcels WHERE job = ? AND (attempt = ? OR job < 0)"
        return bool(self._journal.one(query, job, INVOCATION))

    def invocation(self, job: int) -> Invocation | None:
        """Returns what a job runs. For what an array shares, give its first job's id, negated."""
        query = "SELECT body FROM parcels WHERE job = ? AND (attempt = ? OR job < 0)"
        body = self._journal.one(query, job, INVOCATION)
        return decode(body, Invocation) if body else None

    def result(self, job: int, attempt: int) -> tuple[Output, ExitStatus] | None:
        """Returns an attempt's output and status.

        If part of a blob was lost, the blob's size is reduced to what this site still has.
        """
        query = "SELECT body, note FROM parcels WHERE job = ? AND attempt = ?"
        if not (row := self._journal.database.execute(query, (job, attempt)).fetchone()):
            return None
        output = decode(row[0], Output)

        def what_is_left(blob: Blob, part: str) -> Blob:
            if (size := self.blobs.size_here(blob)) < blob.size and part not in output.lost:
                output.lost.append(part)
            return structs.replace(blob, size=size, copied=min(size, blob.copied))

        output.stdout = what_is_left(output.stdout, "stdout")
        output.stderr = what_is_left(output.stderr, "stderr")
        output.outputs = [what_is_left(archive, "outputs") for archive in output.outputs]
        return output, msgpack.decode(row[1], type=ExitStatus)

    def has_files(self) -> bool:
        """Whether the site holds any file that the journal's copies lack."""
        self.sweep()
        return any(self.blobs.folder.glob("*"))

    def sweep(self) -> None:
        """Deletes the files that no payload needs, or that the journal has whole."""
        unsaved = {row[0] for sql, rows in self.unsaved if sql == _ADD_PIECES for row in rows}
        parts = {}
        for path in self.blobs.folder.glob("[!.]*"):
            with suppress(OSError):
                if path.suffix == PART:
                    parts[path] = time.time() - path.stat().st_mtime
                elif path.name not in unsaved and not self._is_needed(path):
                    _delete(path)
        is_quiet = min(parts.values(), default=0) > QUIET_SECONDS
        for path, idle in parts.items():
            if is_quiet or idle > ABANDONED_SECONDS:
                path.unlink(missing_ok=True)

    def keep_ballast(self) -> None:
        with suppress(OSError):
            disk, ballast = shutil.disk_usage(self._folder), self._folder / BALLAST
            size = min(BALLAST_BYTES, disk.total // 16)
            if not ballast.exists() and disk.free > 2 * size:
                ballast.write_bytes(bytes(size))

    def purge(self, before: int, needed: Collection[int]) -> int:
        """Deletes the payloads of jobs that ended before a time, and returns the number of jobs.

        The jobs in `needed` keep their payloads. SQLite needs free space even to delete rows. So
        the ballast file is deleted first, in case the disk is full. Rows are then deleted in
        batches that fit the free space, and each batch frees more space for the next.
        """
        query = self._journal.database.execute
        ended = {job for (job,) in query("SELECT id FROM tickets WHERE ended < ?", (before,))}
        ended.difference_update(needed)
        ended.update(array for (array,) in query(_SPENT_ARRAYS, (before,)))
        tables = [("parcels", "body")]
        if has_pieces(self._journal.database):
            tables.insert(0, ("pieces", "data"))
        (self._folder / BALLAST).unlink(missing_ok=True)
        # Otherwise every freed page would be written once more.
        query("PRAGMA secure_delete = FAST")
        purged = set()
        try:
            for table, column in tables:
                found = query(f"SELECT length({column}), rowid, job FROM {table}")
                rows = sorted((row for row in found if row[2] in ended), reverse=True)
                purged |= {job for *_, job in rows if job > 0}
                self._delete_rows(table, rows)
        finally:
            self.keep_ballast()
        return len(purged)

    def _delete_rows(self, table: str, rows: list[tuple[int, int, int]]) -> None:
        """Deletes the rows in batches, beginning with the smallest.

        Each row is given as its size, its rowid and its job. The list must have the largest rows
        first.
        """
        while rows:
            room = min(shutil.disk_usage(self._folder).free // 4, MOST_PURGED_AT_ONCE)
            batch: list[tuple[int]] = []
            while rows and (not batch or room > rows[-1][0]):
                size, rowid, _ = rows.pop()
                room -= max(size, PAGE_BYTES)
                batch.append((rowid,))
            self._journal.change([(f"DELETE FROM {table} WHERE rowid = ?", batch)])
            self.sweep()
            with suppress(sqlite3.OperationalError):  # The next checkpoint may find more room.
                self._journal.checkpoint()

    def _is_needed(self, path: Path) -> bool:
        if path.is_dir():  # Older versions kept a payload's large files in a folder.
            payload = re.fullmatch(r"(-?\d+)\.(\d+)", path.name)
            query = "SELECT 1 FROM parcels WHERE job = ? AND attempt = ?"
            return bool(payload and self._journal.one(query, *map(int, payload.groups())))
        query = """SELECT 1 FROM pieces WHERE name = ? GROUP BY job, attempt
            HAVING sum(length(data)) < ?"""
        database, size = self._journal.database, path.stat().st_size
        return has_pieces(database) and bool(self._journal.one(query, path.name, size))


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def decode(body: bytes, kind: type[Payload]) -> Payload:
    """Unpacks a payload in the present format or the older one."""
    try:
        return msgpack.decode(body, type=kind)
    except ValidationError:
        old = msgpack.decode(body)
    files = "inputs" if kind is Invocation else "outputs"
    new = {name: whole(old[name]) for name in STREAMS if kind is Output}
    blobs = to_builtins(new | {files: _archives(old[files])}, builtin_types=[bytes])
    return convert(old | blobs, kind)


def _archives(files: list[dict[str, Any]]) -> list[Blob]:
    """Converts an older payload's files to archives.

    A large file stays where it is, and becomes a blob whose head is the file's tar header.
    """
    small, large = list[bytes](), []
    for file in files:
        header, content = TarInfo(os.fsdecode(file["name"])), file["content"]
        header.size, header.mtime = file.get("size", len(content or b"")), int(time.time())
        header.mode = 0o755 if file.get("is_executable") else 0o644
        if "large" in file:
            head = next(encoded((header, None)))
            large.append(Blob(len(head) + header.size, head, os.fsdecode(file["large"])))
        else:
            header.type = DIRTYPE if content is None else header.type
            small += encoded((header, BytesIO(content or b"")))
    return [whole(b"".join(small)), *large] if small else large
