"""The table of a site's journal that holds what its jobs run, and what they made."""

from pathlib import Path

from peergrid.peers import records as r
from peergrid.peers.engines.journal_file import Change, JournalFile, insert
from .large_files import LargeFiles

INVOCATION = 0
Payload = tuple[int, int, bytes | None, bytes]  # job, attempt, exit status, body
_DROP_SHARED = """DELETE FROM parcels WHERE job < 0 AND NOT EXISTS (SELECT 1 FROM tickets
    INDEXED BY open_tickets WHERE state IS NULL AND id BETWEEN -parcels.job AND parcels.attempt)"""


class ParcelTable:
    """It has a job's invocation, as attempt 0, and the outputs of its attempts. What the tasks of
    an array share is one row, under its first job negated, and its last job.
    """

    def __init__(self, journal: JournalFile, folder: Path) -> None:
        self._journal, self.large_files = journal, LargeFiles(folder)
        self.unsaved: list[Payload] = []  # saved with the next records

    def additions(self) -> Change:
        return insert("parcels", list(self.unsaved))

    def removals(self) -> Change:
        """What the unsaved records make needless. It comes after their changes to the tickets."""
        change: Change = []
        for row in self._journal.rows:
            if row[1] in (r.Concluded.kind, r.Dropped.kind):
                record = r.record_in(row)
                counts = isinstance(record, r.Concluded) and record.runner != r.NOBODY
                kept = record.job, record.attempt if counts else None
                change.append(("DELETE FROM parcels WHERE job = ? AND attempt IS NOT ?", [kept]))
        has_ended = any(row[1] == r.Concluded.kind for row in self._journal.rows)
        return change + [(_DROP_SHARED, [()])] * has_ended

    def get(self, job: int, attempt: int) -> Payload | None:
        query = "SELECT * FROM parcels WHERE job = ? AND attempt = ?"
        return self._journal.database.execute(query, (job, attempt)).fetchone()  # type: ignore[no-any-return]

    def shared_by(self, array: int) -> bytes:
        return bytes(self._journal.one("SELECT body FROM parcels WHERE job = ?", -array))

    def piece(self, large: bytes, offset: int) -> bytes:
        """Nothing, if the file is gone."""
        try:
            return self.large_files.read(large, offset)
        except FileNotFoundError:
            return b""

    def sweep(self) -> None:
        """Deletes the large files of parcels that are gone. Nothing may be waiting to be saved."""
        query = "SELECT 1 FROM parcels WHERE job = ? AND attempt = ?"
        self.large_files.sweep(lambda job, attempt: bool(self._journal.one(query, job, attempt)))

    def purge(self, before: int) -> int:
        """Deletes the outputs of jobs that ended earlier, and says how many."""
        old = "FROM parcels WHERE job IN (SELECT id FROM tickets WHERE ended < ?)"
        count = self._journal.one(f"SELECT count(*) {old}", before)
        self._journal.change([(f"DELETE {old}", [(before,)])])
        return int(count)
