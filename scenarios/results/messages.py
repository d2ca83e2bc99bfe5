"""Collects the trace of a run, and makes the table of messages.parquet from it.

`peers/simulation/trace.py` says what hosts note. Their rows are gathered into blocks, which wait in
a temporary file, so that millions of messages do not fill the memory. When the run has ended, the
blocks are merged in order of time, and each message gets its fate.

A message is sent as one *copy* for each receiver, or as several if a fault repeats it.
"""

from collections.abc import Iterator
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from msgspec import msgpack
from polars.io.plugins import register_io_source

from peergrid.peers.simulation.trace import FIELDS, NO_MESSAGE, Fate
from peergrid.policies.model.timebase import SECOND
from peergrid.policies.protocols.message import Message
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.setup.setup import Setup
from .folder import MESSAGES_FILE
from .message_fields import Describer
from .recorder import Spool, job_names

SCHEMA = pl.Schema(
    {
        "sent": pl.Float64(),
        "arrived": pl.Float64(),
        "handled": pl.Float64(),
        "sender": pl.String(),
        "receiver": pl.String(),
        "kind": pl.String(),
        "fate": pl.String(),
        "bytes": pl.Int64(),
        "jobs": pl.List(pl.String()),
        "fields": pl.String(),
    }
)
BLOCK_BYTES = 2**22
_COPY = ["sender", "number", "receiver", "arrival"]
_FATES = pl.Series([fate.name.lower() for fate in Fate])


class _Block(NamedTuple):
    """Some rows in the temporary file, with the least and the greatest of their times."""

    first: int
    last: int
    rows: pl.LazyFrame


class MessageLog:
    """The callback to which an engine gives each batch of its hosts' traces."""

    def __init__(self, setup: Setup) -> None:
        self._peers = pl.Series(setup.grid.names, dtype=pl.String)
        self._job_names = job_names(setup)
        self._describer = Describer(setup.plan.grid, self._job_names.to_list())
        any_message: Any = reduce(or_, Message.__subclasses__())
        self._decode = msgpack.Decoder(tuple[bytes, list[any_message]]).decode
        self._batches: list[bytes] = []
        self._bytes = self._rows = 0
        self._spool = Spool()
        self._sent: list[_Block] = []  # The times of these blocks are those of sending.
        # These are the receivers' rows, which say what a copy met with. Their times are arrivals.
        self._met: list[_Block] = []

    def __call__(self, batch: bytes) -> None:
        self._batches.append(batch)
        self._bytes += len(batch)
        if self._bytes >= BLOCK_BYTES:
            self._close_block()

    def finish(self, end: int) -> "Messages":
        """Return the messages of a run that ended at the time `end`."""
        self._close_block()
        return Messages(self._sent, self._met, self._peers, end)

    def _close_block(self) -> None:
        if not self._batches:
            return
        parts, messages = [], list[Message]()
        for packed, more in map(self._decode, self._batches):
            parts.append((packed, len(messages)))
            messages += more
        self._batches, self._bytes = [], 0
        cells = np.frombuffer(b"".join(packed for packed, _ in parts), np.int64)
        rows = pl.DataFrame(dict(zip(FIELDS, cells.reshape(-1, len(FIELDS)).T, strict=True)))
        counts = [len(packed) // (cells.itemsize * len(FIELDS)) for packed, _ in parts]
        # Each batch numbers its messages from 0.
        rows = rows.with_columns(before=np.repeat([before for _, before in parts], counts))
        rows = rows.with_row_index("order").with_columns(pl.col("order").cast(int) + self._rows)
        self._rows += len(rows)
        is_sent = pl.col("message") != NO_MESSAGE
        self._keep(self._met, rows.filter(~is_sent).select(*_COPY, "time", "fate"), "arrival")
        sent = rows.filter(is_sent)
        described = self._described(messages)[sent["message"] + sent["before"]]
        self._keep(self._sent, sent.drop("message", "before").hstack(described), "time")

    def _keep(self, blocks: list[_Block], rows: pl.DataFrame, by: str) -> None:
        if len(rows):
            first, last = rows.select(first=pl.min(by), last=pl.max(by)).row(0)
            blocks.append(
                _Block(first, last, self._spool.scan([self._spool.add(rows)], rows.schema))
            )

    def _described(self, messages: list[Message]) -> pl.DataFrame:
        """Return the `kind`, `bytes`, `fields` and `jobs` of each message."""
        describe, jobs = self._describer.describe, self._describer.jobs
        kinds, sizes, texts, ends = [], [], [], []
        for message in messages:
            kind, size, text = describe(message)
            kinds.append(kind)
            sizes.append(size)
            texts.append(text)
            ends.append(len(jobs))
        table = pl.DataFrame(
            {"kind": kinds, "bytes": sizes, "fields": texts},
            {"kind": pl.String, "bytes": pl.Int64, "fields": pl.Binary},
        )
        owners = np.repeat(np.arange(len(messages)), np.diff(np.array([0, *ends])))
        named = pl.DataFrame({"index": owners, "job": pl.Series(jobs, dtype=pl.Int64)}).unique()
        jobs.clear()
        named = named.sort("index", "job")
        named = named.with_columns(jobs=self._job_names.gather(named["job"]))
        lists = named.group_by("index").agg("jobs")
        table = table.with_row_index().cast({"index": pl.Int64, "fields": pl.String})
        table = table.join(lists, "index", "left", maintain_order="left").drop("index")
        return table.with_columns(pl.col("jobs").fill_null([]))


class Messages:
    """A finished trace. Its rows are in the same order on any engine and any number of hosts."""

    def __init__(self, sent: list[_Block], met: list[_Block], peers: pl.Series, end: int) -> None:
        self._sent = sorted(sent, key=lambda block: block.first)
        self._met, self._peers, self._end = met, peers, end

    def table(self) -> pl.DataFrame:
        return pl.concat([pl.DataFrame(schema=SCHEMA), *self._tables()])

    def write(self, path: Path) -> None:
        source = register_io_source(lambda *_: self._tables(), schema=SCHEMA)
        source.sink_parquet(path, compression="lz4", statistics=False)

    def _tables(self) -> Iterator[pl.DataFrame]:
        """Yield the rows in order. A row is held back while a later block may have earlier rows."""
        waiting: list[pl.DataFrame] = []
        for number, block in enumerate(self._sent, 1):
            copies = pl.concat([*waiting, block.rows.collect()])
            if number < len(self._sent):
                is_due = pl.col("time") < self._sent[number].first
                copies, waiting = copies.filter(is_due), [copies.filter(~is_due)]
            if len(copies):
                yield self._as_messages(self._with_fates(copies.sort("time", "sender", "order")))

    def _with_fates(self, copies: pl.DataFrame) -> pl.DataFrame:
        """Give each copy its `fate`, and the times at which it `arrived` and was `handled`."""
        first, last = copies.select(first=pl.min("arrival"), last=pl.max("arrival")).row(0)
        blocks = [block.rows for block in self._met if block.first <= last and first <= block.last]
        no_rows = pl.LazyFrame(schema=dict.fromkeys([*_COPY, "time", "fate"], pl.Int64))
        met = pl.concat([no_rows, *blocks]).filter(pl.col("time") <= self._end).collect()
        met = met.unique(_COPY, keep="last").rename({"time": "met_at", "fate": "met"})
        has_left = ~pl.col("fate").is_in([Fate.LOST, Fate.CUT_OFF])
        has_arrived = has_left & (pl.col("arrival") <= self._end)
        fate = (
            pl.when(has_arrived)
            .then(pl.col("met").fill_null(Fate.DELIVERED.value))
            .when(has_left)
            .then(Fate.ON_ITS_WAY.value)
            .otherwise("fate")
        )
        is_handled = fate.is_in([Fate.DELIVERED, Fate.HELD])
        return copies.join(met, _COPY, "left", maintain_order="left").with_columns(
            message=(pl.col("fate") != Fate.DUPLICATED.value).cum_sum(),
            fate=fate,
            arrived=pl.when(has_arrived).then("arrival"),
            handled=pl.when(is_handled).then(pl.coalesce("met_at", "arrival")),
        )

    def _as_messages(self, copies: pl.DataFrame) -> pl.DataFrame:
        """Keep one copy of each message: the first that was handled, or else the first to come."""
        if copies["message"][-1] < len(copies):
            is_repeated = pl.col("handled").count().over("message") > 1
            copies = (
                copies.with_columns(
                    fate=pl.when(is_repeated).then(Fate.DUPLICATED.value).otherwise("fate")
                )
                .sort("message", "handled", "arrival", "order", nulls_last=True)
                .unique("message", keep="first", maintain_order=True)
            )
        times = {"sent": "time", "arrived": "arrived", "handled": "handled"}
        return copies.with_columns(
            **{name: (pl.col(column) / SECOND).round(6) for name, column in times.items()},
            sender=self._peers.gather(copies["sender"]),
            receiver=self._peers.gather(copies["receiver"]),
            fate=_FATES.gather(copies["fate"]),
        ).select(SCHEMA.names())


def messages_about(folder: Path, job: str) -> pl.DataFrame | None:
    """Return the messages that concern the job HOME/JOB, or None if the result has no trace."""
    if not (path := folder / MESSAGES_FILE).is_file():
        return None
    try:
        table = pl.scan_parquet(path, glob=False).select(SCHEMA.names()).cast(SCHEMA)
        is_whole = pl.all_horizontal(pl.exclude("arrived", "handled").is_not_null())
        about = table.filter(pl.col("jobs").list.contains(job)).collect(engine="streaming")
        if not about.select(is_whole.all()).item():
            raise InputError(f"{path}: is damaged: some of its rows have empty cells")
    except (pl.exceptions.PolarsError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path}: is damaged: {cause}") from None
    return about
