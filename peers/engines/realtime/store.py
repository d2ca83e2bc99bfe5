"""An actor's SQLite file: its peers' journals, and what its host must remember."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct, field, msgpack

from peergrid.peers.engines.outcome import EngineError
from peergrid.peers.records import FIELDS, Kind, Record, pack_records
from peergrid.peers.simulation.counters import Traffic
from peergrid.peers.simulation.journal import Journal
from peergrid.policies.job import Job

FORMAT = 1


class Lag(Struct):
    """How late events ran, in microseconds of the scenario's clock."""

    events: int = 0
    total: int = 0
    worst: int = 0

    def add(self, late: int) -> None:
        self.events += 1
        self.total += late
        self.worst = max(self.worst, late)


class RealTimeState(Struct):
    pids: list[int] = field(default_factory=list)
    clock: int | None = None  # every event before it has run
    last_close: int = 0
    active_until: int = 0
    dying: bool = False  # a fault has ordered this process's death
    real_kills: int = 0
    calls: int = 0
    traffic: Traffic = field(default_factory=Traffic)
    lag: Lag = field(default_factory=Lag)


class Store:
    """Nothing is saved until `commit`, and then all of it is."""

    def __init__(self, path: Path) -> None:
        self.database = sqlite3.connect(path, check_same_thread=False)
        (found,) = self.database.execute("PRAGMA user_version").fetchone()
        if found not in (0, FORMAT):
            raise EngineError(f"{path} is a journal of format {found}: upgrade peergrid")
        # NORMAL outlives any death of the process. A run does not outlive its machine anyway.
        self.database.executescript(f"""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            PRAGMA user_version = {FORMAT};
            CREATE TABLE IF NOT EXISTS records ({", ".join(FIELDS)});
            CREATE TABLE IF NOT EXISTS jobs (peer, id, job, PRIMARY KEY (peer, id));
            CREATE TABLE IF NOT EXISTS host (id PRIMARY KEY, state);
        """)

    def state(self) -> RealTimeState:
        row = self.database.execute("SELECT state FROM host").fetchone()
        return msgpack.decode(row[0], type=RealTimeState) if row else RealTimeState()

    def commit(self, state: RealTimeState) -> None:
        self.database.execute("REPLACE INTO host VALUES (0, ?)", (msgpack.encode(state),))
        self.database.commit()

    def journal(self, peer: int) -> Journal:
        return _StoredJournal(self.database, peer)

    def history(self) -> bytes:
        query = "SELECT * FROM records WHERE kind != ? ORDER BY rowid"
        rows = self.database.execute(query, (int(Kind.DEADLINE),))
        return pack_records(rows)


class _StoredJournal(Journal):
    def __init__(self, database: sqlite3.Connection, peer: int) -> None:
        super().__init__()
        self._database, self._peer = database, peer
        records = database.execute("SELECT * FROM records WHERE peer = ? ORDER BY rowid", (peer,))
        jobs = database.execute("SELECT job FROM jobs WHERE peer = ?", (peer,))
        super().append(records, (msgpack.decode(job, type=Job) for (job,) in jobs))

    def append(self, records: Iterable[Record], jobs: Iterable[Job] = ()) -> None:
        super().append(records, jobs)
        self._database.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?)", records)
        self._database.executemany(
            "REPLACE INTO jobs VALUES (?, ?, ?)",
            [(self._peer, job.id, msgpack.encode(job)) for job in jobs],
        )
