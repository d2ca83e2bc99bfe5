"""Takes a run's records as they come. Those of a long run are kept compressed."""

from io import BytesIO

import numpy as np
import polars as pl

from peergrid.peers.records import FIELDS, DeadlineSet
from peergrid.scenarios.setup.setup import Setup
from .header import Header
from .history import SCHEMA, History, chunk_count, chunk_of_record
from .holdings import promises_of

BLOCK_BYTES = 2**24


class Recorder:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._packed = bytearray()
        self._blocks = [[pl.LazyFrame(schema=SCHEMA)] for _ in range(chunk_count(len(setup.jobs)))]

    def __call__(self, packed: bytes) -> None:
        self._packed += packed
        if len(self._packed) >= BLOCK_BYTES:
            self._close_block()

    def history(self, end: int) -> History:
        """Records after the `end` do not count."""
        self._close_block()
        setup, grid = self._setup, self._setup.plan.grid
        slots = [site.machine.slots for site in grid.sites]
        layers = [site.rules.layers for site in grid.sites]
        agreements = filter(None, (site.machine.agreement for site in grid.sites))
        promises = [promise for a in agreements for promise in promises_of(a, slots[a.site])]
        jobs, accounts = len(setup.jobs), None
        header = Header(grid.names, slots, jobs, grid.settings.max_replans, end, layers, promises)
        for cluster in filter(None, (site.machine.named_nodes for site in grid.sites)):
            sizes = ((kind.count, kind.cpus, kind.gpus, kind.memory) for kind in cluster.types)
            header.node_types.extend((cluster.site, *size) for size in sizes)
        if promises:
            accounts = setup.jobs.get_column("account", default=pl.repeat("", jobs, eager=True))
        counts = (pl.col("time") <= end) & (pl.col("kind") != DeadlineSet.kind)
        stored = [pl.concat(blocks).filter(counts) for blocks in self._blocks]
        homes = pl.Series(setup.grid.names).gather(setup.jobs["home"])
        return History(header, stored, homes + "/" + setup.jobs["name"], accounts)

    def _close_block(self) -> None:
        rows = np.frombuffer(self._packed, np.int64).reshape(-1, len(FIELDS))
        records = pl.DataFrame(dict(zip(FIELDS, rows.T, strict=True)))
        self._packed = bytearray()
        if len(self._blocks) == 1:
            self._blocks[0].append(records.lazy())
            return
        for (chunk,), block in records.group_by(
            chunk_of_record(len(self._setup.jobs)).alias("chunk")
        ):
            block.select(FIELDS).write_parquet(file := BytesIO(), compression_level=1)
            self._blocks[chunk].append(pl.scan_parquet(file.getvalue()))
