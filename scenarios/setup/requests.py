"""What jobs ask for besides CPUs, memory and disk. Few kinds of that recur among many jobs."""

import json
from collections import Counter
from typing import Any

import polars as pl
from msgspec import structs

from peergrid.peers.grid import Grid
from peergrid.policies.model.nodes.fit import fits_of
from peergrid.policies.model.resources import GPU_PARTS, Attributes, Request
from .components import components_without

FIELDS = Request.__struct_fields__[3:]  # in their order
# By the column of jobs that each comes from.
_COLUMNS = {"gpu_share" if field == "gpu_parts" else field: field for field in FIELDS}
_BLANK = Request(1)


def attributes(requires: str) -> Attributes:
    terms = (term.partition("=") for term in requires.splitlines())
    return tuple((name, value) for name, _, value in terms)


def request_of(row: dict[str, Any]) -> Request:
    """From some columns of a job."""
    given = {key: value for key, value in row.items() if value}
    if share := given.pop("gpu_share", None):
        # The tiny addition keeps a float's error from costing a part.
        given["gpu_parts"] = max(int(share * GPU_PARTS + 1e-3), 1)
        gpus = given["gpus"] = max(round(given["gpus"] / share), 1)
        given |= {key: -(-given[key] // gpus) for key in ("gpu_shards", "mps") if key in given}
    given |= {key: int(value) for key, value in given.items() if isinstance(value, float)}
    given["requires"] = attributes(given.get("requires", ""))
    lines = given.get("components", "").splitlines()
    given["components"] = tuple(request_of(json.loads(line)) for line in lines)
    return structs.replace(_BLANK, **given)


def kinds_of(jobs: pl.DataFrame) -> tuple[pl.Series, list[list[Any]]]:
    """Each job's kind; and for each of the FIELDS that is needed, its value by kind."""
    stated = [column for column in _COLUMNS if column in jobs.columns]
    kinds = jobs.select(stated).unique(maintain_order=True)
    requests = list(map(request_of, kinds.iter_rows(named=True)))
    needed = FIELDS[: FIELDS.index(_COLUMNS[stated[-1]]) + 1]
    numbers = pl.zeros(1, pl.Int8, eager=True)
    if len(kinds) > 1:
        numbered = kinds.with_row_index("kind")
        joined = jobs.select(stated).join(numbered, stated, nulls_equal=True, maintain_order="left")
        numbers = joined["kind"]
    return numbers, [[getattr(request, field) for request in requests] for field in needed]


def with_uneven_jobs_loosened(
    jobs: pl.DataFrame, grid: Grid, repaired: Counter[str]
) -> pl.DataFrame:
    """A log does not say how a job was spread. If it cannot have been evenly, any way will do."""
    if not {"nodes", "was_placed"} <= set(jobs.columns):
        return jobs
    asked = [column for column in ("cpus", "memory", *_COLUMNS) if column in jobs.columns]
    kinds = jobs.filter(pl.col("nodes") > 1, "was_placed").select("home", *asked).unique()

    def is_uneven(home: int, **row: Any) -> bool:
        cluster, request = grid.sites[home].machine.cluster, request_of(row)
        if cluster is None or fits_of(cluster, request, home):
            return False
        parts = tuple(structs.replace(part, nodes=0) for part in request.components)
        return bool(fits_of(cluster, structs.replace(request, nodes=0, components=parts), home))

    is_loose = pl.Series(
        [is_uneven(**row) for row in kinds.iter_rows(named=True)], dtype=pl.Boolean
    )
    uneven = jobs.join(kinds.filter(is_loose), ["home", *asked], "semi", nulls_equal=True)["id"]
    repaired += Counter(uneven_nodes=len(uneven))
    is_even = ~pl.col("id").is_in(uneven.implode())
    if "components" in jobs.columns:
        jobs = jobs.with_columns(
            pl.when(is_even).then("components").otherwise(components_without("nodes"))
        )
    return jobs.with_columns(pl.when(is_even).then("nodes"))
