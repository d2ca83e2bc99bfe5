"""Values that no run writes in a history, and that its readers would trip over."""

from typing import cast

import polars as pl

from peergrid.peers import records as r
from peergrid.peers.records import FIELDS, NOBODY
from peergrid.policies.timebase import NEVER
from peergrid.scenarios.read.spec.fields import MAX_JOBS
from .holdings import Promise

_NAME_A_PEER = ("runner", "bidder", "site")
_MOST = 2**31 - 1  # of what the tables keep in 32 bits


def check_header(
    jobs: int, peers: list[str], slots: list[int], layers: list[int], promises: list[Promise]
) -> None:
    """Raises ValueError with the cause."""
    if not 0 <= jobs <= MAX_JOBS:
        raise ValueError(f"it claims {jobs} jobs")
    if not len(slots) == len(layers) <= len(peers):
        raise ValueError("its lists of sites differ in length")
    if not all(0 <= size < NEVER for size in (*slots, *layers)):
        raise ValueError("a site has a size that cannot be")
    if not all(0 <= promise.site < len(slots) for promise in promises):
        raise ValueError("it has shares of sites that do not exist")


def check_records(table: pl.LazyFrame, jobs: int, peers: int, sites: int) -> None:
    """Raises ValueError with the cause. It reads every column, so that damage is found now."""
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
