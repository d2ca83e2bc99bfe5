"""The history of a run: every record that its peers wrote, and a header that describes the grid.

A history can be read without its scenario, so anyone can audit a result folder. A history is
divided into chunks, each with all the records of a range of jobs, so that a long run never has to
be in memory at once. Records that name no job are in the first chunk.

Do not rename the fields of `Header` or of the classes in it, since history.parquet stores them by
name. A file may come from anyone, so `History.read` checks it before it is used.

A site's *slots* are its nodes, or its CPUs if jobs share nodes. A *stay* is an unbroken time that a
job spends on the same slots.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import cast

import msgspec
import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from peergrid.peers import records as r
from peergrid.peers.records import FIELDS, NOBODY, Row
from peergrid.policies.model.nodes.cluster import Numbers
from peergrid.policies.model.resources import GPU_PARTS
from peergrid.policies.model.shares.agreement import (
    ALL_HOMES,
    BANDWIDTH,
    CPU,
    DISK,
    LENT,
    Agreement,
)
from peergrid.policies.model.shares.division import REST
from peergrid.policies.model.timebase import NEVER
from peergrid.policies.protocols.message import snake_case
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.spec.fields import MAX_JOBS
from peergrid.scenarios.spec.hardware import MAX_NODES

FORMAT = 1

FILE = "history.parquet"
JOBS_PER_CHUNK = 300_000
ROWS_PER_GROUP = 2**17  # The file is written in groups of this many rows.
ATTEMPT = ["job", "attempt"]
SCHEMA = pl.Schema(dict.fromkeys(FIELDS, pl.Int64))
CLAIMS = pl.List(pl.Struct({"cap": pl.Int32, "amount": pl.Int64}))
KIND_NAMES = {kind: snake_case(record.__name__) for kind, record in sorted(r.TYPES.items())}

_PEER_FIELDS = ("runner", "bidder", "site")
_MAX_INT32 = 2**31 - 1  # The result tables keep attempts and slots in 32 bits.


@dataclass(frozen=True)
class Promise:
    """An account's share of one resource at a site, or what other homes may borrow there."""

    site: int
    resource: str
    whose: str | int  # This is an account's name, or else a home's number or ALL_HOMES.
    whole: int  # This is the total that is shared out, in slots or bytes. It is 0 for bandwidth.
    # `shares` and `caps` each list the usual value first, and then the value during each of the
    # `periods`.
    shares: list[float]
    caps: list[float | None]
    periods: list[tuple[int, int, int]]  # Each has its `at`, `duration` and `every`.
    # One share may cover all the accounts that the agreement does not list. For that share, this
    # names the listed accounts, which the share does not cover.
    listed: list[str]

    def covers(self) -> pl.Expr:
        """Select the rows that use this share, by their columns `site`, `home` and `account`."""
        here, home = pl.col("site") == self.site, pl.col("home")
        if isinstance(self.whose, int):
            return here & (home != self.site) & ((home == self.whose) | (self.whose == ALL_HOMES))
        path = pl.col("account").fill_null("") + "/"
        if not self.whose.endswith(REST):
            return here & path.str.starts_with(f"{self.whose}/")
        is_listed = pl.any_horizontal(path.str.starts_with(f"{name}/") for name in self.listed)
        return here & path.str.starts_with(self.whose[:-1]) & ~is_listed

    def period_at(self, times: Numbers) -> Numbers:
        """Return the index into `shares` and `caps` that applies at each of the times."""
        numbers = np.zeros_like(times)
        for number, (at, duration, every) in enumerate(self.periods, 1):
            numbers[(times >= at) & ((times - at) % every < duration)] = number
        return numbers


@dataclass(frozen=True)
class StoredCap:
    """A cap of a queue, a QOS or an association, as the history stores it."""

    site: int
    text: str
    # This names the set of running jobs that share the cap. It is empty for a cap on each single
    # job.
    shared_by: str
    most: int
    binds: bool  # If `binds` is false, the jobs count towards the cap but may exceed it.
    cpus_per_slot: int
    # If it is true, the cap is on the distinct named nodes that the jobs are on.
    counts_nodes: bool = False


@dataclass(frozen=True)
class NodeDetails:
    """What the audit needs to know of a node type besides its sizes.

    A *pool* is a node's GPUs of one type, or one GPU that jobs may share. A *tally* counts the CPUs
    that some jobs use on a node that can be oversubscribed. Each oversubscribing partition has a
    tally, and one more tally covers all the jobs that share no CPU.
    """

    site: int
    gpu_types: list[str]
    # Each pool has its number of GPUs, and the names of GPU types by which a job may ask for them.
    pools: list[tuple[int, list[str]]]
    threads: int = 1
    # These are the most CPUs that each tally may count at once.
    tallies: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Header:
    """What a history says of its run besides the records."""

    peers: list[str]
    slots: list[int]  # This is the size of each site.
    jobs: int
    max_replans: int
    end: int
    layers: list[int]  # This says for each site how many jobs may take turns on a slot.
    promises: list[Promise] = field(default_factory=list)
    format: int = FORMAT
    # Each entry is a site, a count of consecutive named nodes, and their CPUs, GPUs and memory.
    node_types: list[tuple[int, int, int, int, int]] = field(default_factory=list)
    caps: list[StoredCap] = field(default_factory=list)
    # This has an item for each entry of `node_types`. In older results it is empty.
    node_details: list[NodeDetails] = field(default_factory=list)


class Chunk:
    """The records of a range of jobs, in memory.

    Bids are left out, since they are most of a history and only `peergrid explain` reads them.
    """

    def __init__(self, jobs: range, stored: pl.LazyFrame) -> None:
        self.jobs = jobs
        records = stored.filter(pl.col("kind") != r.BidReceived.kind).collect()
        is_kind = cache(lambda kind: records["kind"] == kind)
        self._cells = cache(lambda kind, column: records[column].filter(is_kind(kind)))

    def select(self, record: type[r.Record], **renamed: str) -> pl.DataFrame:
        """Return the `job` and `attempt` of each record of one type, and the fields asked for.

        Each keyword names a column and its field, as in `select(Started, site="peer")`.
        """
        assert record is not r.BidReceived
        columns = _columns(record, renamed).items()
        return pl.DataFrame({name: self._cells(record.kind, column) for name, column in columns})


@dataclass(frozen=True)
class History:
    """A run's header and records, with the facts about each job that the audit needs.

    Each of the series is indexed by job id.
    """

    header: Header
    # Each chunk has the columns `FIELDS`, with each peer's records in the order that it wrote them.
    stored: Sequence[pl.LazyFrame]
    job_names: pl.Series = field(repr=False)  # Each has the form HOME/JOB.
    # The jobs' accounts are present only if the header has promises.
    accounts: pl.Series | None = field(default=None, repr=False)
    # This says when each job became eligible to run, and is null for a job that never did. It is
    # present only if some job has parents or a `not_before`.
    eligible: pl.Series | None = field(default=None, repr=False)
    # If the header has caps, this lists the caps on each job. An item is an index into
    # `header.caps`, and the amount of that cap that the job takes.
    claims: pl.Series | None = field(default=None, repr=False)
    # This has the GPU types that each job named, if any job named one.
    gpu_types: pl.Series | None = field(default=None, repr=False)

    @property
    def records(self) -> pl.LazyFrame:
        return pl.concat(self.stored)

    def chunks(self) -> Iterator[Chunk]:
        """Return the chunks one at a time.

        Go through them with `map`. The variable of a `for` loop would keep one chunk in memory
        while the next is read.
        """
        if len(self.stored) == 1:
            return iter([self._only_chunk])
        return map(self._chunk, range(len(self.stored)))

    def select(self, record: type[r.Record], **renamed: str) -> pl.DataFrame:
        """Do what `Chunk.select` does, over all the chunks."""
        if len(self.stored) == 1:
            return self._only_chunk.select(record, **renamed)
        having = [
            c for c, kinds in zip(self.stored, self._kinds, strict=True) if record.kind in kinds
        ]
        return pl.concat(
            chunk.filter(kind=record.kind).select(**_columns(record, renamed)).collect()
            for chunk in having or [pl.LazyFrame(schema=SCHEMA)]
        )

    def with_owners(self, table: pl.DataFrame) -> pl.DataFrame:
        """Add the `home` and `account` of each row's job."""
        assert self.accounts is not None
        homes = self.select(r.Accepted, home="peer").drop("attempt").unique("job")
        owned = table.cast({"job": pl.Int64}).join(homes, "job", "left", maintain_order="left")
        return owned.with_columns(account=self.accounts.gather(table["job"]))

    def under_caps(self, stays: pl.DataFrame) -> pl.DataFrame:
        """Return a row for each stay and each cap on it, with the cap's fields and the `amount`."""
        assert self.claims is not None
        caps = pl.DataFrame(self.header.caps).with_row_index("cap").cast({"cap": pl.Int32})
        rows = stays.with_columns(claim=self.claims.gather(stays["job"])).explode("claim")
        rows = rows.unnest("claim").cast({"site": pl.Int64}).join(caps, ["cap", "site"])
        on_record = pl.col("slots") * pl.col("cpus_per_slot")
        return rows.with_columns(pl.col("amount").fill_null(on_record))

    def usage_under_caps(self, stays: pl.DataFrame) -> pl.DataFrame:
        """Return the rows of `under_caps` for the caps that running jobs share.

        For a cap that counts nodes, a row is instead an unbroken time in which one node ran some
        job under the cap. The row names the first of those jobs to start there.
        """
        usage = self.under_caps(stays).filter(pl.col("start") < pl.col("end"))
        usage = usage.filter(pl.col("shared_by") != "")
        on_nodes = usage.filter("counts_nodes").join(self.select(r.CpusTaken, node="node"), ATTEMPT)
        node = ["site", "shared_by", "node"]
        is_first = pl.col("start") >= pl.col("end").cum_max().shift().over(node).fill_null(0)
        spans = on_nodes.sort(*node, "start", "binds").with_columns(span=is_first.cum_sum())
        spans = spans.with_columns(pl.col("end").max().over("span"), amount=pl.lit(1, pl.Int64))
        spans = spans.unique("span", keep="first", maintain_order=True).select(usage.columns)
        return pl.concat([usage.filter(~pl.col("counts_nodes")), spans])

    def pool_holdings(self, of_tallies: bool = False) -> pl.DataFrame:
        """Return the `parts` of a GPU that each attempt took of each `pool` of a `node`.

        With `of_tallies`, `pool` is the number of a tally, and `parts` is the CPUs that the attempt
        took of that tally. `NodeDetails` explains pools and tallies.
        """
        counts = [0] * len(self.header.peers)
        for kind in self.header.node_details:
            counts[kind.site] = max(counts[kind.site], len(kind.pools))
        has_tallies = any(kind.tallies for kind in self.header.node_details)
        first = pl.lit(pl.Series(counts)).gather("site") if has_tallies else pl.lit(r.POOL_STEP)
        node, pool = pl.col("place") % r.POOL_STEP, pl.col("place") // r.POOL_STEP
        # Without pools or tallies there is no need to read the records.
        source = (
            self if has_tallies or any(counts) else Chunk(range(0), pl.LazyFrame(schema=SCHEMA))
        )
        taken = source.select(r.PoolTaken, site="peer", place="place", parts="parts")
        taken = taken.filter((pool >= first) == of_tallies)
        return taken.select(*ATTEMPT, "parts", node=node, pool=pool - first if of_tallies else pool)

    def disk_holdings(self) -> pl.DataFrame:
        """Return the `amount` of disk that each attempt had at a `site`, from `start` to `end`."""
        # An award that is repeated after its attempt was dropped takes disk a second time.
        nth = pl.int_range(pl.len()).over(ATTEMPT).alias("nth")
        taken = self.select(r.DiskTaken, site="peer", start="time", amount="size")
        freed = self.select(r.DiskFreed, end="time").with_columns(nth)
        usage = taken.with_columns(nth).join(
            freed, [*ATTEMPT, "nth"], "left", maintain_order="left"
        )
        return usage.with_columns(pl.col("end").fill_null(NEVER))

    def with_records(self, more: Sequence[Row]) -> "History":
        added, chunk = pl.LazyFrame(more, SCHEMA, orient="row"), chunk_of_record(self.header.jobs)
        stored = [pl.concat([old, added.filter(chunk == n)]) for n, old in enumerate(self.stored)]
        return replace(self, stored=stored)

    def write(self, path: Path) -> None:
        """Write history.parquet, whose bytes do not depend on the engine or on its actors.

        A job's name and other facts go in the rows of its `Accepted` and `Concluded` records.
        `kind_name` is for people. `read` goes by `kind`, which older files have too.
        """
        is_named = pl.col("kind").is_in([r.Accepted.kind, r.Concluded.kind])
        job = pl.when(is_named).then("job")
        of_jobs = {"name": self.job_names, "account": self.accounts, "eligible": self.eligible}
        of_jobs |= {"claims": self.claims, "gpu_type": self.gpu_types}
        further = {
            column: job.map_batches(by_id.gather, by_id.dtype, is_elementwise=True)
            for column, by_id in of_jobs.items()
            if by_id is not None
        }
        names = pl.Series(
            [KIND_NAMES.get(kind) for kind in range(max(KIND_NAMES) + 1)],
            dtype=pl.Enum(KIND_NAMES.values()),
        )
        further["kind_name"] = pl.col("kind").map_batches(
            names.gather, names.dtype, is_elementwise=True
        )
        records = register_io_source(lambda *_: self._in_order_of_peers(), schema=SCHEMA)
        records.with_columns(**further).sink_parquet(
            path,
            row_group_size=ROWS_PER_GROUP,
            compression="lz4",
            statistics=False,
            metadata={"peergrid": json.dumps(asdict(self.header))},
        )

    @classmethod
    def read(cls, folder: Path) -> "History":
        """Open the history of a result folder. Raise InputError if it is missing or damaged."""
        path = folder / FILE
        if not path.is_file():
            raise InputError(f"{folder}: not the result of a run: it has no {FILE}")
        try:
            with path.open("rb") as file:
                stated = json.loads(pl.read_parquet_metadata(file)["peergrid"])
            if stated["format"] != FORMAT:
                raise InputError(f"{path}: has format {stated['format']}: upgrade peergrid")
            header, table = msgspec.convert(stated, Header), pl.scan_parquet(path, glob=False)
            _check_history(header, table)
            return cls._of_table(header, table)
        except InputError:
            raise
        except (pl.exceptions.PolarsError, OSError, KeyError, TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{path}: is damaged: {cause}") from None

    @classmethod
    def of_bytes(cls, written: bytes) -> "History":
        """Open what `write` has just written in another process, without checking it."""
        stated = pl.read_parquet_metadata(BytesIO(written))["peergrid"]
        return cls._of_table(msgspec.json.decode(stated, type=Header), pl.scan_parquet(written))

    @classmethod
    def _of_table(cls, header: Header, table: pl.LazyFrame) -> "History":
        """Return the history whose file has this header and this table."""
        texts = pl.col("name", "^(account|gpu_type)$").cast(pl.String)
        eligible = pl.col("^eligible$").cast(pl.Int64)
        claims = pl.col("^claims$").cast(CLAIMS)
        of_jobs = table.select("job", texts, eligible, claims)
        named = of_jobs.drop_nulls("name").unique("job").collect()
        ids = pl.DataFrame({"job": pl.int_range(header.jobs, eager=True)})
        named = ids.join(named, on="job", how="left", maintain_order="left")
        names = named.select(pl.coalesce("name", pl.format("#{}", "job")))
        records, chunk = table.select(FIELDS), chunk_of_record(header.jobs)
        stored = [records.filter(chunk == number) for number in range(chunk_count(header.jobs))]
        columns = "account", "eligible", "claims", "gpu_type"
        further = (named.get_column(column, default=None) for column in columns)
        return cls(header, stored, names.to_series(), *further)

    @cached_property
    def _only_chunk(self) -> Chunk:
        return self._chunk(0)

    @cached_property
    def _kinds(self) -> list[set[int]]:
        """The kinds of record that each chunk has.

        `select` uses this to skip chunks. Most kinds of record never occur in a run, and each
        search for one would otherwise read the disk again.
        """
        return [
            set(chunk.select(pl.col("kind").unique()).collect()["kind"]) for chunk in self.stored
        ]

    def _in_order_of_peers(self) -> Iterator[pl.DataFrame]:
        """Yield each chunk's records peer by peer, in the order in which each peer wrote them."""
        # numpy sorts narrow integers many times faster.
        narrow = np.min_scalar_type(len(self.header.peers))
        for chunk in self.stored:
            records = chunk.collect()
            order = records["peer"].to_numpy().astype(narrow).argsort(kind="stable")
            records = records.rechunk()
            for first in range(0, len(order), ROWS_PER_GROUP):
                yield records[order[first : first + ROWS_PER_GROUP]]

    def _chunk(self, number: int) -> Chunk:
        jobs = range(self.header.jobs)[number * JOBS_PER_CHUNK :][:JOBS_PER_CHUNK]
        return Chunk(jobs, self.stored[number])


def promises_of(agreement: Agreement, slots: int) -> Iterator[Promise]:
    """Yield a promise for each account of each resource, and for each home that may borrow."""
    periods = [(w.at, w.duration, w.every or NEVER) for w in agreement.periods]
    divisions = {CPU: agreement.cpu, DISK: agreement.disk, BANDWIDTH: agreement.bandwidth}
    for resource, division in divisions.items():
        for account in division.accounts if division else ():
            assert division
            yield Promise(
                agreement.site,
                resource,
                account.name,
                division.whole,
                [allowance.promised for allowance in account.allowances],
                [allowance.cap for allowance in account.allowances],
                periods,
                _siblings(account.name, [other.name for other in division.accounts]),
            )
    for home, most in agreement.lent:
        share = most / max(slots, 1)
        yield Promise(agreement.site, LENT, home, slots, [share], [share], [], [])


def _siblings(name: str, names: Sequence[str]) -> list[str]:
    above = name.rpartition("/")[0]
    return [n for n in names if name.endswith(REST) and n != name and n.rpartition("/")[0] == above]


def chunk_count(jobs: int) -> int:
    return max(1, -(-jobs // JOBS_PER_CHUNK))


def chunk_of_record(jobs: int) -> pl.Expr:
    """Return the number of the chunk that each record belongs in, in a run of `jobs` jobs."""
    return (pl.col("job") // JOBS_PER_CHUNK).clip(0, chunk_count(jobs) - 1)


def join_attempts(left: pl.DataFrame, right: pl.DataFrame) -> pl.DataFrame:
    """Join `right` to `left` on job and attempt, as a left join that takes at most one match.

    A binary search is faster here than the hash join of polars.
    """
    if right.is_empty():
        return left.hstack(rows_or_nulls(right, np.full(len(left), -1), without=ATTEMPT))
    wanted, keys = (
        t["job"].to_numpy().astype(np.int64) * 2**31 + t["attempt"].to_numpy()
        for t in (left, right)
    )
    order = keys.argsort(kind="stable")
    rows = order[keys[order].searchsorted(wanted).clip(max=len(keys) - 1)]
    rows[keys[rows] != wanted] = -1
    return left.hstack(rows_or_nulls(right, rows, without=ATTEMPT))


def rows_or_nulls(table: pl.DataFrame, rows: Numbers, without: Sequence[str]) -> pl.DataFrame:
    """Return these rows of a table, without some of its columns. The row -1 is all nulls.

    This makes no query of polars, since planning queries takes most of a small run's time.
    """
    rest, places = table.clone(), pl.Series(rows.clip(0).astype(np.uint32))
    for column in without:
        rest.drop_in_place(column)
    if len(missing := np.flatnonzero(rows < 0)):
        places.scatter(pl.Series(missing.astype(np.uint32)), None)
    return rest[places]


def row_ranges(table: pl.DataFrame, counting: str | None = None) -> pl.DataFrame:
    """Return each range of consecutive rows of one attempt, with its `first` and `last` row.

    An attempt's nodes are recorded together, so there are far fewer ranges than rows. If `counting`
    names a column, a range also ends wherever that column does not go up by one.
    """
    job, attempt = (table[column].to_numpy() for column in ATTEMPT)
    is_new = np.ones(len(table) + 1, bool)
    is_new[1:-1] = (job[1:] != job[:-1]) | (attempt[1:] != attempt[:-1])
    if counting:
        is_new[1:-1] |= np.diff(table[counting].to_numpy()) != 1
    edges = is_new.nonzero()[0]
    first, last = edges[:-1], edges[1:] - 1
    return pl.DataFrame(
        {"job": job[first], "attempt": attempt[first], "first": first, "last": last}
    )


def _columns(record: type[r.Record], renamed: dict[str, str]) -> dict[str, str]:
    columns = {"time": "time", "peer": "peer"} | record.columns
    return {key: key for key in ATTEMPT} | {name: columns[field] for name, field in renamed.items()}


def _check_history(header: Header, table: pl.LazyFrame) -> None:
    """Raise ValueError if the history has a value that no run writes.

    This reads every column of the records, so that damage is found now and not by a later reader.
    """
    _check_header(header)
    _check_records(table, header.jobs, len(header.peers), len(header.slots))
    _check_nodes(header, table)


def _check_header(header: Header) -> None:
    sites = range(len(header.slots))
    if not 0 <= header.jobs <= MAX_JOBS:
        raise ValueError(f"it claims {header.jobs} jobs")
    if not len(sites) == len(header.layers) <= len(header.peers):
        raise ValueError("its lists of sites differ in length")
    if not all(0 <= n <= NEVER for n in chain(header.slots, header.layers, *header.node_types)):
        raise ValueError("a site has a size that cannot be")
    if not all(promise.site in sites for promise in header.promises):
        raise ValueError("it has shares of sites that do not exist")
    sizes = (size for cap in header.caps for size in (cap.most, cap.cpus_per_slot))
    if not all(cap.site in sites for cap in header.caps) or not all(0 <= n <= NEVER for n in sizes):
        raise ValueError("it has limits that cannot be")
    if not all(site in sites and count <= MAX_NODES for site, count, *_ in header.node_types):
        raise ValueError("it has nodes that cannot be")
    details = header.node_details
    if details and [kind.site for kind in details] != [site for site, *_ in header.node_types]:
        raise ValueError("its lists of node types differ")
    counts = chain(
        *([kind.threads, *kind.tallies, *(gpus for gpus, _ in kind.pools)] for kind in details)
    )
    if not all(1 <= size <= NEVER // GPU_PARTS for size in counts):
        raise ValueError("it has nodes that cannot be")


def _check_nodes(header: Header, table: pl.LazyFrame) -> None:
    nodes = Counter[int]()
    for site, count, *_ in header.node_types:
        nodes[site] += count
    kinds = [record.kind for record in (*r.TAKEN, r.PoolTaken, r.NodeDown, r.NodeUp)]
    other = pl.col("other")
    node = pl.when(kind=r.PoolTaken.kind).then(other % r.POOL_STEP).otherwise(other)
    named = table.filter(pl.col("kind").is_in(kinds)).with_columns(other=node).group_by("peer")
    for site, least, most in named.agg(a=pl.min("other"), z=pl.max("other")).collect().rows():
        if least < 0 or most >= nodes[site]:
            raise ValueError("it has records of nodes that do not exist")


def _check_records(table: pl.LazyFrame, jobs: int, peers: int, sites: int) -> None:
    schema = table.collect_schema()
    if wrong := [name for name in FIELDS if schema.get(name) != pl.Int64]:
        raise ValueError(f"its column {wrong[0]} is missing, or does not hold whole numbers")
    cells = pl.col(FIELDS).exclude("kind")
    kinds = table.group_by("kind").agg(
        least=pl.struct(cells.min()),
        most=pl.struct(cells.max()),
        has_gaps=pl.any_horizontal(cells.has_nulls()),
    )
    for kind, least, most, has_gaps in kinds.collect().rows():
        if has_gaps or kind is None:
            raise ValueError("some of its records have empty cells")
        for extreme in (least, most):
            _check_cells({"kind": kind, **extreme}, jobs, peers, sites)


def _check_cells(cells: dict[str, int], jobs: int, peers: int, sites: int) -> None:
    """Check that the values of one record are in range.

    The record is not a real one. For each kind of record, the caller passes the least value of
    every column, and then the greatest. Those two checks cover all the records of that kind.
    """
    try:
        record = r.record_in(cast(r.Row, tuple(cells[name] for name in FIELDS)))
    except KeyError:
        raise ValueError(f"it has records of the unknown kind {cells['kind']}") from None
    has_job = isinstance(record, r.JobRecord)
    if not (0 if has_job else NOBODY) <= cells["job"] < jobs:
        raise ValueError("it has records of jobs that do not exist")
    is_by_a_site = isinstance(record, r.Accepted | r.Started | r.Paced | r.Resized | r.DiskTaken)
    named = (cells[record.columns[name]] for name in _PEER_FIELDS if name in record.columns)
    if not 0 <= cells["peer"] < (sites if is_by_a_site else peers) or not all(
        NOBODY <= peer < peers for peer in named
    ):
        raise ValueError("it has records of peers that do not exist")
    for name, most in (("time", NEVER), ("attempt", _MAX_INT32), ("slots", _MAX_INT32)):
        column = record.columns.get(name, name)
        if not 0 <= cells.get(column, 0) <= most:
            raise ValueError(f"a record has {name} {cells[column]}, which cannot be")
