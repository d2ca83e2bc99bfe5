"""Collects a run's records as the engine sends them, and makes its `History` at the end.

Records are gathered into blocks. A short run's blocks stay in memory. A long run's blocks are
spooled to a temporary file, so that they do not fill the memory.
"""

import os
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from io import BytesIO
from tempfile import TemporaryFile, gettempdir

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from peergrid.peers.grid import Grid
from peergrid.peers.records import FIELDS, Concluded, DeadlineSet
from peergrid.scenarios.columns import column_or
from peergrid.scenarios.errors import RunError
from peergrid.scenarios.setup.eligibility import has_holds
from peergrid.scenarios.setup.setup import Setup
from .caps import claims_of
from .history import SCHEMA, Header, History, NodeDetails, chunk_count, chunk_of_record, promises_of
from .holds import eligible_times

BLOCK_BYTES = 2**23
# At most this many blocks stay in memory. A run of more chunks than this would fill them in any
# case, and needs the memory for its jobs, so all its blocks go to the file.
BLOCKS_IN_MEMORY, CHUNKS_IN_MEMORY = 32, 2

# An extent locates one table of records in the temporary file. It is a length and an offset, both
# in bytes.
Extent = tuple[int, int]


class Recorder:
    """The callback to which an engine gives each batch of packed records."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._packed: list[bytes] = []
        self._bytes = 0
        chunks = range(chunk_count(len(setup.jobs)))
        self._room = BLOCKS_IN_MEMORY if len(chunks) <= CHUNKS_IN_MEMORY else 0
        self._in_memory: list[list[pl.LazyFrame]] = [[] for _ in chunks]
        self._on_disk: list[list[Extent]] = [[] for _ in chunks]

    def __call__(self, packed: bytes) -> None:
        if packed:
            self._packed.append(packed)
            self._bytes += len(packed)
            if self._bytes >= BLOCK_BYTES:
                self._close_block()

    def history(self, end: int) -> History:
        """Return the history up to the time `end`. Later records are left out."""
        self._close_block()
        setup, grid = self._setup, self._setup.plan.grid
        jobs, accounts = len(setup.jobs), None
        header = _header(grid, jobs, end)
        if header.promises:
            accounts = setup.jobs.get_column("account", default=pl.repeat("", jobs, eager=True))
        counts = (pl.col("time") <= end) & (pl.col("kind") != DeadlineSet.kind)
        stored = [self._chunk(number).filter(counts) for number in range(len(self._on_disk))]
        history = History(header, stored, job_names(setup), accounts)
        caps, claims = claims_of(setup, history)
        if caps:
            history = replace(history, header=replace(header, caps=caps), claims=claims)
        if header.node_types and "gpu_type" in setup.jobs.columns:
            # Heterogeneous jobs are left out, since their components may name different types of
            # GPU.
            is_one = column_or("components", None).is_null()
            named = setup.jobs.select(pl.when(is_one, column_or("gpus", 0) > 0).then("gpu_type"))
            history = replace(history, gpu_types=named.to_series())
        if not has_holds(setup.jobs):
            return history
        outcomes = history.select(Concluded, time="time", state="state")
        return replace(history, eligible=eligible_times(setup.jobs, outcomes))

    @cached_property
    def _spool(self) -> "Spool":
        return Spool()

    def _close_block(self) -> None:
        rows = np.frombuffer(b"".join(self._packed), np.int64).reshape(-1, len(FIELDS))
        records = pl.DataFrame(dict(zip(FIELDS, rows.T, strict=True)))
        self._packed, self._bytes = [], 0
        self._room -= 1
        by_chunk = records.group_by(chunk=chunk_of_record(len(self._setup.jobs)))
        for (chunk,), block in by_chunk if len(self._on_disk) > 1 else [((0,), records)]:
            if self._room >= 0:
                self._in_memory[chunk].append(block.select(FIELDS).lazy())
            else:
                self._on_disk[chunk].append(self._spool.add(block.select(FIELDS)))

    def _chunk(self, number: int) -> pl.LazyFrame:
        extents = self._on_disk[number]
        later = [self._spool.scan(tuple(extents), SCHEMA)] if extents else []
        return pl.concat([*self._in_memory[number], *later] or [pl.LazyFrame(schema=SCHEMA)])


def job_names(setup: Setup) -> pl.Series:
    """Return the name of each job, as HOME/JOB."""
    return pl.Series(setup.grid.names).gather(setup.jobs["home"]) + "/" + setup.jobs["name"]


def _header(grid: Grid, jobs: int, end: int) -> Header:
    slots = [site.machine.slots for site in grid.sites]
    layers = [site.rules.layers for site in grid.sites]
    agreements = filter(None, (site.machine.agreement for site in grid.sites))
    promises = [promise for a in agreements for promise in promises_of(a, slots[a.site])]
    header = Header(grid.names, slots, jobs, grid.settings.max_replans, end, layers, promises)
    for cluster in filter(None, (site.machine.named_nodes for site in grid.sites)):
        for number, kind in enumerate(cluster.types):
            cpus, tallies = cluster.slots_by_type[number], cluster.tallies[number]
            pools = [(pool.count, list(pool.types)) for pool in cluster.pools[number]]
            header.node_types.append((cluster.site, kind.count, cpus, kind.gpus, kind.memory))
            header.node_details.append(
                NodeDetails(cluster.site, list(kind.gpu_types), pools, kind.threads, tallies)
            )
    return header


class Spool:
    """Keeps tables in a file that has no name, and so vanishes however the process ends."""

    def __init__(self) -> None:
        self._size = 0
        try:
            with TemporaryFile(prefix="peergrid-") as file:
                self._descriptor = os.dup(file.fileno())
        except OSError as error:
            raise _no_room(error) from None
        weakref.finalize(self, os.close, self._descriptor)

    def add(self, table: pl.DataFrame) -> Extent:
        table.write_ipc(packed := BytesIO(), compression="lz4")
        try:
            with open(self._descriptor, "ab", closefd=False) as file:
                length = file.write(packed.getbuffer())
        except OSError as error:
            raise _no_room(error, f" in {gettempdir()}") from None
        self._size += length
        return length, self._size - length

    def scan(self, extents: Sequence[Extent], schema: pl.Schema) -> pl.LazyFrame:
        """Return the tables at these extents as one lazy table.

        Each query reads the tables from the disk again, one at a time.
        """

        def tables(
            columns: list[str] | None, wanted: pl.Expr | None, rows: int | None, _: int | None
        ) -> Iterator[pl.DataFrame]:
            for extent in extents:
                table = pl.read_ipc(os.pread(self._descriptor, *extent), columns=columns)
                if rows is not None:
                    table, rows = table.head(rows), rows - len(table)
                yield table if wanted is None else table.filter(wanted)
                if rows is not None and rows <= 0:
                    return

        return register_io_source(tables, schema=schema)


def _no_room(error: OSError, where: str = "") -> RunError:
    return RunError(
        f"cannot keep this run's history{where}: {error.strerror}. "
        "Make room, or set TMPDIR to a folder on another disk"
    )
