"""Joins the sites' jobs into one table, and packs that table into what the engine takes.

A job's id is its row, here and in jobs.csv. Most optional columns are present only if some job
states them, which keeps the table of a large run small.
"""

from array import array
from collections.abc import Sequence

import numpy as np
import polars as pl

from peergrid.peers.plan import COLUMNS, Submissions
from peergrid.policies.model.job import Terms, speed_up
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.columns import ARRIVAL
from peergrid.scenarios.readers.workloads.log import SCHEMA
from peergrid.scenarios.spec.fields import MAX_BYTES, MAX_SITES
from peergrid.scenarios.spec.schema import WorkloadTable
from .expanded import ExpandedSite, with_defaults
from .requests import kinds_of
from .terms import ALWAYS_HEEDED, LABELS

# A large table is made one column at a time, which keeps the peak of memory low. A small one is
# made in one query, which is quicker.
_CELLS_AT_ONCE = 1_000_000
# polars is slow on thousands of pieces with fewer rows than this. Larger pieces are not joined into
# one, since that needs a second copy of them all.
_SMALL_TABLE = 1_000
_SIZES = ("memory", "disk", "input", "output")
_NODE_REQUESTS = (
    "gpu_type",
    "exclusive",
    "partition",
    "features",
    "components",
    "gpu_shards",
    "mps",
    "tasks",
    "all_memory",
    "omits_memory",
)
_BASE_SCHEMA = {key: SCHEMA[key] for key in ("id", "submit", "runtime", "estimate", "cpus")} | {
    "number": pl.UInt32()
}


def job_table(sites: Sequence[ExpandedSite], workload: WorkloadTable) -> pl.DataFrame:
    """Return every job, sorted by home, then by submit time, then by its place in its file.

    `submit`, `runtime`, `estimate`, `held` and `overrun` are microseconds, and other times stay in
    seconds. A job that its log shows as held is submitted once it is eligible, so that no wait
    includes the hold. The column `held` gives the length of the hold.
    """
    frames = [
        _submitted_when_eligible(with_defaults(s, s.jobs)) for s in sites if s.jobs is not None
    ]
    homes = np.flatnonzero([site.jobs is not None for site in sites]).astype(np.int32)
    frames = [
        frame if frame["submit"].is_sorted() else frame.sort("submit", maintain_order=True)
        for frame in frames
    ]
    stated = pl.concat([pl.DataFrame(schema=_BASE_SCHEMA), *frames], how="diagonal")
    if len(stated) < _SMALL_TABLE * len(frames):
        stated = stated.rechunk()
    if {"min_cpus", "max_cpus"} & set(stated.columns):
        stated = _at_least_width(stated, workload.serial)

    def given(column: str) -> pl.Expr:
        nulls = pl.repeat(None, pl.len(), dtype=SCHEMA[column])
        return pl.col(column) if column in stated.columns else nulls

    def microseconds(column: str) -> pl.Expr:
        return (pl.col(column) * SECOND).round().cast(pl.Int64)

    sizes = {size: given(size) for size in _SIZES}
    work = pl.col("cpus") * pl.col("runtime")
    sizes["input"] = pl.coalesce(sizes["input"], work * workload.data_per_cpu_second)
    sizes["output"] = pl.coalesce(sizes["output"], sizes["input"] * workload.output_ratio)
    columns = {
        "name": pl.coalesce("id", pl.col("number").cast(pl.String)),
        "submit": microseconds("submit"),
        "runtime": microseconds("runtime").clip(1),
        "estimate": microseconds("estimate").clip(1),
        "cpus": pl.col("cpus").cast(pl.Int64),
        **{
            name: size.fill_null(0).clip(0, MAX_BYTES).round().cast(pl.Int64)
            for name, size in sizes.items()
        },
        "requires": given("requires").fill_null("").cast(pl.Categorical),
        "user": given("user"),
        "vo": given("vo"),
    }
    recorded = ("wait", "wait_reason")
    for term in (
        *ALWAYS_HEEDED,
        *LABELS,
        *_NODE_REQUESTS,
        *recorded,
        "bag",
        "workflow",
        "critical_path",
        "group",
        "is_measured",
    ):
        if term in stated.columns and stated[term].count():
            columns[term] = pl.col(term)
    columns |= {
        c: pl.col(c).ceil().cast(pl.Int64) for c in ("gpus", "nodes") if c in stated.columns
    }
    if "gpu_share" in stated.columns:
        columns |= {"gpus": pl.col("gpus").cast(pl.Float64), "gpu_share": pl.col("gpu_share")}
    columns |= {c: microseconds(c) for c in ("held", "overrun") if c in stated.columns}
    if "node_list" in stated.columns:
        columns["was_placed"] = pl.col("node_list").is_not_null()
    if "vo" in stated.columns and stated["vo"].count():
        path = pl.concat_str("vo", given("group"), separator="/", ignore_nulls=True)
        tidy = path.str.replace_all(r"\s*(/\s*)+", "/").str.strip_chars("/ ")
        columns["account"] = pl.when(pl.col("vo").is_not_null()).then(tidy)
    jobs = pl.DataFrame({"home": np.repeat(homes, [len(frame) for frame in frames])})
    named = [values.alias(name) for name, values in columns.items()]
    at_once = _CELLS_AT_ONCE // (len(stated) + 1) + 1
    for first in range(0, len(named), at_once):
        for column in stated.select(named[first : first + at_once]).rechunk():
            is_unused = column.name in _SIZES and not column.max()
            jobs.insert_column(jobs.width, column.cast(pl.Int8) if is_unused else column)
    return jobs.with_row_index("id")


def _submitted_when_eligible(jobs: pl.DataFrame) -> pl.DataFrame:
    if "eligible" not in jobs.columns:
        return jobs
    held = (pl.col("eligible") - pl.col("submit")).clip(0).fill_null(0)
    return jobs.with_columns(pl.col("submit") + held, (pl.col("^wait$") - held).clip(0), held=held)


def _at_least_width(jobs: pl.DataFrame, serial: float) -> pl.DataFrame:
    """Queue each malleable job at its fewest CPUs, and lengthen its times to match."""
    cpus = pl.col("cpus")
    least, most = (
        pl.when(pl.col(column) > 0).then(column).otherwise(cpus) if column in jobs.columns else cpus
        for column in ("min_cpus", "max_cpus")
    )
    least, most = pl.min_horizontal(least, cpus), pl.max_horizontal(most, cpus)
    widths = jobs.select(cpus, least=least)
    stretch = speed_up(widths["cpus"], serial) / speed_up(widths["least"], serial)
    return jobs.with_columns(
        pl.col("runtime", "estimate") * stretch,
        cpus=least,
        max_cpus=pl.when(most > least).then(most),
    )


def has_data(jobs: pl.DataFrame) -> bool:
    """Return whether any job has input or output that would have to move with it."""
    return bool(jobs["input"].max() or jobs["output"].max())


def submissions(jobs: pl.DataFrame, terms: Sequence[Terms | None]) -> dict[int, Submissions]:
    """Pack the jobs of each home into arrays. `jobs` must be sorted by home and submit time.

    A job with a `counted_hold` is submitted to the engine when that hold ends. A column that is
    zero throughout is left out.
    """
    if "counted_hold" in jobs.columns:
        jobs = jobs.with_columns(ARRIVAL).sort("home", "submit", maintain_order=True)
    kind, kinds = kinds_of(jobs)
    # Numbering users through an Enum is much faster than ranking their names.
    users = pl.Enum(jobs["user"].drop_nulls().unique().sort())
    rank = pl.col("user").cast(users).to_physical().cast(pl.Int64) + 1
    user = rank * MAX_SITES + pl.col("home")
    derived = {"kind": pl.lit(kind), "user": user.fill_null(0)}
    homes, firsts = np.unique(jobs["home"].to_numpy(), return_index=True)
    columns: list[dict[str, array[int]]] = [{} for _ in homes]
    for name in dict.fromkeys([*COLUMNS, "terms", *derived]):
        values = jobs.select(derived[name]).to_series() if name in derived else jobs[name]
        if values.max():
            parts = np.split(values.cast(pl.Int64).to_numpy(), firsts[1:])
            for own, part in zip(columns, parts, strict=True):
                own[name] = array("q", part.tobytes())
    return {
        int(home): Submissions(own, kinds, terms) for home, own in zip(homes, columns, strict=True)
    }


def runtimes(jobs: pl.DataFrame) -> "array[int]":
    """Return each job's true run time, by id."""
    return array("q", jobs["runtime"].to_numpy().tobytes())
