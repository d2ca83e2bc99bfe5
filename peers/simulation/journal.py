"""A simulated peer's journal. All that is written to it also goes into the run's history."""

from collections.abc import Callable, Sequence
from typing import Protocol

from peergrid.peers.events import Saved
from peergrid.peers.records import Concluded, Row
from peergrid.policies.model.job import Job
from peergrid.policies.scheduler.use import PastUse, Use
from .counters import Counters

_OUTCOME = Concluded.kind


class Disk(Protocol):
    """A file to which journals are also written, if the host's own process may die."""

    def saved_by(self, peer: int) -> Saved: ...

    def add(
        self, peer: int, rows: Sequence[Row], jobs: Sequence[Job], use: PastUse | None
    ) -> None: ...

    def replace_state(self, peer: int, state: bytes) -> None: ...


class MemoryJournal:
    """A journal in memory, which is enough to outlive a simulated kill."""

    __slots__ = ("_counters", "_is_kept", "_peer", "_saved", "disk")

    needs_sync = False

    def __init__(self, peer: int, counters: Counters, is_kept: bool, disk: Disk | None) -> None:
        """A peer that never restarts never reads its journal, so `is_kept` may then be False."""
        self._peer, self._counters, self._is_kept, self.disk = peer, counters, is_kept, disk
        self._saved = disk.saved_by(peer) if disk else Saved()

    def append(self, rows: Sequence[Row], jobs: Sequence[Job] = (), use: Use | None = None) -> None:
        counters = self._counters
        for row in rows:
            counters.history.append(row)
            if row[1] == _OUTCOME:
                counters.outcomes += 1
                counters.close_one(row[0])
        if self._is_kept:
            self._saved.rows += rows
            self._saved.jobs |= {job.id: job for job in jobs}
            past = use.past if use else None
            self._saved.use = past or self._saved.use
            if self.disk:
                self.disk.add(self._peer, rows, jobs, past)

    def keep_state(self, state: bytes) -> None:
        self._saved.state = state
        if self.disk:
            self.disk.replace_state(self._peer, state)

    def sync(self, before_acting: bool = False) -> None:
        """There is nothing to wait for. A host with a disk syncs it before any message leaves."""

    def read(self) -> Saved:
        saved = self._saved
        return Saved(list(saved.rows), dict(saved.jobs), saved.use, saved.state)

    def compact(self, is_needed: Callable[[int], bool]) -> None:
        saved = self._saved
        saved.rows = [row for row in saved.rows if is_needed(row[3])]
        saved.jobs = {id_: job for id_, job in saved.jobs.items() if is_needed(id_)}
