"""Settles what each job asks of nodes: GPUs and parts of them, tasks, memory and components.

The `with_` functions each complete or repair some columns of a table of jobs. `kinds_of` then turns
those columns into `Request`s. Many jobs share a few kinds of request, so each kind is stored once.

A partition's rules on tasks and memory apply to a job only if the job's log tells what the job
asked for. Other jobs are exempt from those rules.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
from msgspec import structs

from peergrid.peers.grid import Grid
from peergrid.policies.model.nodes.fit import fits_of
from peergrid.policies.model.resources import GPU_PARTS, Attributes, Request
from peergrid.scenarios.columns import column_or
from peergrid.scenarios.readers.workloads.log import GPU_SHARE, MPS_PER_GPU, NODES
from .expanded import ExpandedSite, with_defaults

# These are the fields of a `Request` after CPUs, memory and disk.
FIELDS = Request.__struct_fields__[3:]
# This maps each column of the job table to the field that it fills.
REQUEST_COLUMNS = {"gpu_share" if field == "gpu_parts" else field: field for field in FIELDS}
_BLANK = Request(1)

# This maps a column of the job table to the node type's key that gives each GPU's shards or MPS.
_SHARING_KEYS = {"gpu_shards": "shards", "mps": "mps"}

# Each component of a heterogeneous job keeps its own value of these columns.
_PER_COMPONENT = (
    "cpus",
    "memory",
    "gpus",
    "gpu_type",
    "nodes",
    "exclusive",
    "partition",
    "features",
    "gpu_share",
    "gpu_shards",
    "mps",
    "all_memory",
    "omits_memory",
)
_SUMMED = ("cpus", "memory", "gpus", "nodes")
_LONGEST = ("runtime", "estimate", "overrun", "eligible")


def attributes(requires: str) -> Attributes:
    """Parse the column `requires`, which has a line of `name=value` for each attribute."""
    terms = (term.partition("=") for term in requires.splitlines())
    return tuple((name, value) for name, _, value in terms)


def request_of(row: dict[str, Any]) -> Request:
    """Build a request from some columns of a job's row."""
    given = {key: value for key, value in row.items() if value}
    if share := given.pop("gpu_share", None):
        # The tiny addition keeps a rounding error from costing the job one part of a GPU.
        given["gpu_parts"] = max(int(share * GPU_PARTS + 1e-3), 1)
        gpus = max(round(given["gpus"] / share), 1)
        given["gpus"] = gpus
        given |= {key: -(-given[key] // gpus) for key in ("gpu_shards", "mps") if key in given}
    given |= {key: int(value) for key, value in given.items() if isinstance(value, float)}
    given["requires"] = attributes(given.get("requires", ""))
    lines = given.get("components", "").splitlines()
    given["components"] = tuple(request_of(json.loads(line)) for line in lines)
    return structs.replace(_BLANK, **given)


def kinds_of(jobs: pl.DataFrame) -> tuple[pl.Series, list[list[Any]]]:
    """Number the distinct kinds of request, and return each job's number and a table of the kinds.

    The table has a list for each field, with that field's value for each kind. The lists follow the
    order of `FIELDS`, and stop at the last field that `jobs` has a column for. If there is only one
    kind, the series holds a single zero.
    """
    stated = [column for column in REQUEST_COLUMNS if column in jobs.columns]
    kinds = jobs.select(stated).unique(maintain_order=True)
    requests = list(map(request_of, kinds.iter_rows(named=True)))
    needed = FIELDS[: FIELDS.index(REQUEST_COLUMNS[stated[-1]]) + 1]
    numbers = pl.Series([0], dtype=pl.Int8)
    if len(kinds) > 1:
        numbered = kinds.with_row_index("kind")
        joined = jobs.select(stated).join(numbered, stated, nulls_equal=True, maintain_order="left")
        numbers = joined["kind"]
    return numbers, [[getattr(request, field) for request in requests] for field in needed]


def with_uneven_jobs_loosened(
    jobs: pl.DataFrame, grid: Grid, repaired: Counter[str]
) -> pl.DataFrame:
    """Drop the node count of each logged job that cannot have been spread evenly at home.

    A log does not say how a job's CPUs were divided among its nodes, so an even spread is assumed.
    If an even spread fits nowhere at the job's home but another spread does fit, the job is allowed
    any spread.
    """
    if not {"nodes", "was_placed"} <= set(jobs.columns):
        return jobs
    asked = [column for column in ("cpus", "memory", *REQUEST_COLUMNS) if column in jobs.columns]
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


def with_gpu_shares(
    site: ExpandedSite, jobs: pl.DataFrame, sites: Sequence[ExpandedSite], notices: list[str]
) -> pl.DataFrame:
    """Set `gpu_share`, the fraction of a GPU that a job needs on each node, and `gpus` to match.

    The size of a shard depends on the cluster. So shards and MPS are counted only at a job's home,
    and their columns are dropped if the home has none. At any other site the job needs the same
    fraction of a GPU.
    """
    if not {"gpus", *_SHARING_KEYS} & set(jobs.columns):
        return jobs
    jobs = jobs.with_columns(gpu_share=GPU_SHARE)
    for column, key in _SHARING_KEYS.items():
        if column not in jobs.columns:
            continue
        jobs = jobs.with_columns(pl.when(pl.col(column) > 0).then(column))
        each = (pl.col(column) / NODES).ceil()
        wanted = jobs.select(each.drop_nulls().unique()).to_series().to_list()
        own = _per_gpu([site], key)
        sizes = own or _per_gpu(sites, key) or ([MPS_PER_GPU] if key == "mps" else [])
        if wanted and not sizes:
            notices.append(
                f"{site.name}: no site has shards, so a job that asks for some gets a GPU"
            )
        shares = {
            n: n / next((s for s in sizes if s >= n), sizes[-1] if own else n) for n in wanted
        }
        share = each.replace_strict(shares, default=None, return_dtype=pl.Float64)
        jobs = jobs.with_columns(gpu_share=pl.coalesce(share, "gpu_share"))
        jobs = jobs if own and wanted else jobs.drop(column)
    if not jobs["gpu_share"].count():
        return jobs.drop("gpu_share")
    notices += _too_few_cpus(site)
    return jobs.with_columns(gpus=pl.coalesce(pl.col("gpu_share") * NODES, column_or("gpus", None)))


def _per_gpu(sites: Sequence[ExpandedSite], key: str) -> list[int]:
    """Return the distinct amounts of shards or MPS that GPUs have at those sites, lowest first."""
    kinds = (kind for site in sites if site.hardware for kind in site.hardware.node_types)
    return sorted({getattr(group, key) for kind in kinds for group in kind.gpu_groups} - {0})


def _too_few_cpus(site: ExpandedSite) -> Iterator[str]:
    with_gpus = [kind for kind in site.table.node_types or () if kind.gpus]
    if with_gpus and all(kind.cpus <= kind.gpu_count for kind in with_gpus):
        yield (
            f"{site.name}: each job takes a CPU, and its nodes have only one for each GPU. "
            "For jobs to share a GPU, give them more cpus"
        )


def with_tasks(jobs: pl.DataFrame, sites: Sequence[ExpandedSite]) -> pl.DataFrame:
    """Keep the column `tasks` only if some partition has `one_task_per_core`, which needs it.

    A job that states no tasks gets one for each CPU. A job whose start is recorded is left alone,
    since its log already counts the CPUs that it was given.
    """
    if not any(p.one_task_per_core for s in sites if s.hardware for p in s.hardware.partitions):
        return _without(jobs, "tasks")
    is_request = column_or("wait", None).is_null()
    return jobs.with_columns(tasks=pl.coalesce("^tasks$", pl.when(is_request).then("cpus")))


def with_memory_rules(
    site: ExpandedSite, jobs: pl.DataFrame, sites: Sequence[ExpandedSite], notices: list[str]
) -> pl.DataFrame:
    """Mark the jobs that ask for all of a node's memory, and the jobs known to ask for none."""
    if "all_memory" in jobs.columns:
        # Only the cluster's own files tell how much memory its nodes offer to jobs. Without those
        # files, a job that asks for all of a node's memory gets whole nodes instead.
        jobs = jobs.drop("exclusive" if site.table.hardware else "all_memory")
        jobs = with_defaults(site, jobs, ["exclusive"])
    if not any(map(_gives_all_memory, sites)):
        return _without(jobs, "omits_memory")
    has_none = (column_or("memory", 0) <= 0) & ~column_or("all_memory", False)
    is_told = column_or("omits_memory", False) | bool(site.source and site.source.memory == 0)
    jobs = jobs.with_columns(omits_memory=pl.when(has_none & is_told).then(True))
    if _gives_all_memory(site):
        rule = "where a partition has no default, Slurm gives such a job all of its nodes' memory"
        if count := jobs["omits_memory"].count():
            notices.append(f"{site.name}: {count:,} of its jobs ask for no memory, and {rule}")
        elif not site.states("memory") and jobs.select(has_none.all()).item():
            notices.append(
                f"{site.name}: its workload tells nothing of memory, so memory limits none of its "
                f"jobs. If they asked for none, then {rule}. For that: "
                f"--set site.{site.table.name}.workload.memory=0"
            )
    return jobs


def _without(jobs: pl.DataFrame, column: str) -> pl.DataFrame:
    """Drop a column if it is there. Checking first saves time over thousands of sites."""
    return jobs.drop(column) if column in jobs.columns else jobs


def _gives_all_memory(site: ExpandedSite) -> bool:
    hardware = site.hardware
    return bool(
        hardware
        and any(partition.memory_per_node == "all" for partition in hardware.partitions)
        and (site.table.memory_per_node or any(kind.memory for kind in hardware.node_types))
    )


def components_without(*columns: str) -> pl.Expr:
    """Return the column `components`, if any, with `columns` set to null in each component."""
    stated = rf'"({"|".join(columns)})":("(?:[^"\\]|\\.)*"|[^,}}]*)'
    return pl.col("^components$").str.replace_all(stated, '"$1":null')


def with_components_merged(jobs: pl.DataFrame, repaired: Counter[str]) -> pl.DataFrame:
    """Merge the components of each heterogeneous job into one row, since they start together.

    The first component's row stands for the job. The column `components` keeps what each component
    asks for, as lines of JSON.
    """
    rows, present = jobs.with_row_index("row"), set(jobs.columns)
    asked = pl.struct(column for column in _PER_COMPONENT if column in present).struct.json_encode()
    components = rows.drop_nulls("component_of").with_columns(components=asked)
    # The components of a job that was requeued appear in the log again, under the same ids.
    again = pl.int_range(pl.len()).over(pl.col("id").str.replace(r"#\d+$", "")).alias("again")
    merged = (
        components.with_columns(again)
        .group_by("component_of", "again")
        .agg(
            pl.exclude(*_SUMMED, *_LONGEST, "components").first(),
            pl.col(present & set(_SUMMED)).sum(),
            pl.col(present & set(_LONGEST)).max(),
            pl.when(pl.len() > 1).then(pl.col("components").str.join("\n")),
        )
        .with_columns(id=pl.col("id").str.replace(r"\+\d+", ""))
        .drop("again")
    )
    repaired += Counter(merged_component=len(components) - len(merged))
    others = rows.filter(pl.col("component_of").is_null())
    return pl.concat([others, merged], how="diagonal").sort("row").drop("row")
