"""What a peer has saved, which is all that it has after a kill."""

from collections.abc import Callable, Iterable

from peergrid.peers.records import Record
from peergrid.policies.job import Job


class Journal:
    """Kept in memory, where it stands in for a disk. The real-time engine extends it."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.jobs: dict[int, Job] = {}

    def append(self, records: Iterable[Record], jobs: Iterable[Job] = ()) -> None:
        self.records += records
        for job in jobs:
            self.jobs[job.id] = job

    def compact(self, needed: Callable[[int], bool]) -> None:
        """Forget the jobs that are over, so that a restart costs only what is open."""
        self.jobs = {id_: job for id_, job in self.jobs.items() if needed(id_)}
        self.records = [record for record in self.records if needed(record[3])]
