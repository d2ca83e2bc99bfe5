"""One table of every job in the grid. A job's id is its row, here and in jobs.csv."""

from array import array
from collections.abc import Sequence

import numpy as np
import polars as pl

from peers.plan import COLUMNS, Submissions
from policies.job import Attributes
from policies.timebase import SECOND
from scenarios.build.sites import Site
from scenarios.spec.fields import MAX_BYTES, MAX_SITES
from scenarios.spec.schema import WorkloadTable
from scenarios.workloads.log import SCHEMA

_SIZES = ("memory", "disk", "input", "output")


def job_table(sites: Sequence[Site], workload: WorkloadTable) -> pl.DataFrame:
    """Sorted by home, then submit time, then file order. Times are microseconds."""
    frames = [_with_defaults(site, site.jobs) for site in sites if site.jobs is not None]
    homes = [home for home, site in enumerate(sites) if site.jobs is not None]
    blank = pl.DataFrame(schema={**SCHEMA, "number": pl.UInt32})
    jobs = pl.concat([blank, *frames], how="diagonal")
    jobs = jobs.with_columns(
        home=pl.Series(np.repeat(homes, [len(frame) for frame in frames]), dtype=pl.Int64),
        input=pl.col("input").fill_null(
            pl.col("cpus") * pl.col("runtime") * workload.data_per_cpu_second
        ),
    ).with_columns(pl.col("output").fill_null(pl.col("input") * workload.output_ratio))

    def microseconds(column: str) -> pl.Expr:
        return (pl.col(column) * SECOND).round().cast(pl.Int64)

    return (
        jobs.select(
            pl.coalesce("id", pl.col("number").cast(pl.String)).alias("name"),
            "home",
            microseconds("submit"),
            microseconds("runtime").clip(1),
            microseconds("estimate").clip(1),
            pl.col("cpus").cast(pl.Int64),
            pl.col(_SIZES).fill_null(0).clip(0, MAX_BYTES).round().cast(pl.Int64),
            pl.col("requires").fill_null(""),
            "user",
            "vo",
        )
        .sort("home", "submit", maintain_order=True)
        .with_columns(id=pl.int_range(pl.len(), dtype=pl.Int64))
    )


def attributes(requires: str) -> Attributes:
    terms = (term.partition("=") for term in requires.splitlines())
    return tuple((name, value) for name, _, value in terms)


def submissions(jobs: pl.DataFrame) -> dict[int, Submissions]:
    """By home. `jobs` is sorted by home and submit time."""
    kinds = jobs["requires"].unique().sort().to_list()
    requirements = [attributes(kind) for kind in kinds]
    numbered = jobs.with_columns(
        pl.col("requires").cast(pl.Enum(kinds)).to_physical(),
        user=(pl.col("user").rank("dense").cast(pl.Int64) * MAX_SITES + pl.col("home")).fill_null(
            0
        ),
    )
    homes, firsts = np.unique(jobs["home"].to_numpy(), return_index=True)
    columns: list[dict[str, array[int]]] = [{} for _ in homes]
    for name in (*COLUMNS, "requires"):
        if (numbered[name] != 0).any():
            values = numbered[name].cast(pl.Int64).to_numpy()
            for own, part in zip(columns, np.split(values, firsts[1:]), strict=True):
                own[name] = array("q", part.tobytes())
    return {
        int(home): Submissions(own, requirements) for home, own in zip(homes, columns, strict=True)
    }


def runtimes(jobs: pl.DataFrame) -> "array[int]":
    return array("q", jobs["runtime"].to_numpy().tobytes())


def _with_defaults(site: Site, jobs: pl.DataFrame) -> pl.DataFrame:
    source = site.source
    assert source
    defaults: dict[str, float | str | None] = {size: getattr(source, size) for size in _SIZES}
    defaults["requires"] = "\n".join(sorted(f"{k}={v}" for k, v in source.requires.items())) or None
    for column, value in defaults.items():
        if value is not None:
            stated = pl.col(column) if column in jobs.columns else pl.lit(None, SCHEMA[column])
            jobs = jobs.with_columns(stated.fill_null(value).alias(column))
    return jobs
