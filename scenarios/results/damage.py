"""Values that no run writes in a history, and that its readers would trip over."""

from collections import Counter
from itertools import chain
from typing import cast

import polars as pl

from peergrid.peers import records as r
from peergrid.peers.records import FIELDS, NOBODY
from peergrid.policies.model.resources import GPU_PARTS
from peergrid.policies.model.timebase import NEVER
from peergrid.scenarios.spec.fields import MAX_JOBS
from peergrid.scenarios.spec.hardware import MAX_NODES
from .header import Header

_NAME_A_PEER = ("runner", "bidder", "site")
_MOST = 2**31 - 1  # of what the tables keep in 32 bits


def check_history(header: Header, table: pl.LazyFrame) -> None:
    """Raises ValueError with the cause. It reads every column, so that damage is found now."""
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
    try:
        record = r.record_in(cast(r.Row, tuple(cells[name] for name in FIELDS)))
    except KeyError:
        raise ValueError(f"it has records of the unknown kind {cells['kind']}") from None
    has_job = isinstance(record, r.JobRecord)
    if not (0 if has_job else NOBODY) <= cells["job"] < jobs:
        raise ValueError("it has records of jobs that do not exist")
    is_a_sites = isinstance(record, r.Accepted | r.Started | r.Paced | r.Resized | r.DiskTaken)
    named = (cells[record.columns[name]] for name in _NAME_A_PEER if name in record.columns)
    if not 0 <= cells["peer"] < (sites if is_a_sites else peers) or not all(
        NOBODY <= peer < peers for peer in named
    ):
        raise ValueError("it has records of peers that do not exist")
    for name, most in (("time", NEVER), ("attempt", _MOST), ("slots", _MOST)):
        column = record.columns.get(name, name)
        if not 0 <= cells.get(column, 0) <= most:
            raise ValueError(f"a record has {name} {cells[column]}, which cannot be")
