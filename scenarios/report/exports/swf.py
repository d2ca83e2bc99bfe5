"""A run's workload in the Standard Workload Format, with the waits that the run gave it."""

import json

import polars as pl

from peergrid.scenarios.columns import column_or
from peergrid.scenarios.errors import some
from peergrid.scenarios.results.stored import StoredRun
from .ids import distinct_ids

_LABELS = ("id", "user", "group", "queue")
_HELD = {*_LABELS, "home", "submit", "runtime", "estimate", "cpus", "memory", "wait"}
_HOLDS = {"eligible", "not_before", "think"}  # the submit time and the think time have these
_STATUS = {"completed": 1, "cancelled": 5}  # any other is 0, for failed


def workload_files(run: StoredRun, as_one: bool) -> dict[str, bytes]:
    """A file for each site, or one in which each site is a partition.

    A job that was held is submitted when it became eligible, so its wait has no hold in it.
    """
    fates = run.jobs.select(
        "state",
        submit=pl.coalesce("queued", "submit"),
        wait=(pl.col("start") - pl.col("queued")).round(6),
    )
    jobs = run.workload.with_columns(*fates).sort("submit", maintain_order=True)
    sizes = {name: site["cpus"] for name, site in run.summary["sites"].items()}
    if as_one:
        return {"grid": _file(jobs, sizes)}
    by_home = jobs.partition_by("home", as_dict=True)
    return {str(home): _file(own, {home: sizes[home]}) for (home,), own in by_home.items()}


def left_out(run: StoredRun) -> list[str]:
    kept = _HELD | _HOLDS
    if "after" in run.workload.columns and not run.workload["after"].str.contains("\n").any():
        kept.add("after")  # SWF names one preceding job at most
    columns = (run.workload[name] for name in run.workload.columns if name not in kept)
    lost = [c.name for c in columns if not c.dtype.is_numeric() or c.max()]
    return [f"SWF has no field for {some(lost)}: workload.parquet has all"] if lost else []


def _file(jobs: pl.DataFrame, sizes: dict[str, int]) -> bytes:
    header = ["Version: 2.2", f"MaxJobs: {len(jobs)}", f"MaxRecords: {len(jobs)}"]
    header.append(f"MaxProcs: {sum(sizes.values())}")
    parents = _parent_rows(jobs)
    jobs = jobs.with_columns(distinct_ids(jobs, "id"))
    numbers = {}
    for label in _LABELS:
        texts = jobs.get_column(
            label, default=pl.repeat(None, len(jobs), dtype=pl.String, eager=True)
        )
        numbers[label], names = _numbered(texts)
        header += (f"Name: {label} {number} {json.dumps(name)}" for number, name in names)
    partitions = {name: number for number, name in enumerate(sizes, 1)}
    header += (f"Name: partition {n} {json.dumps(name)}" for name, n in partitions.items())
    header += (f"PartitionProcs: {n} {sizes[name]}" for name, n in partitions.items())
    fields: dict[int, pl.Expr | pl.Series] = {
        1: numbers["id"],
        2: pl.col("submit"),
        3: pl.col("wait"),
        4: pl.col("runtime"),
        5: pl.col("cpus"),
        8: pl.col("cpus"),
        9: pl.col("estimate"),
        10: column_or("memory", 0).cast(pl.Float64).replace(0, None) / pl.col("cpus") / 1024,
        11: pl.col("state").replace_strict(_STATUS, default=0),
        12: numbers["user"],
        13: numbers["group"],
        15: numbers["queue"],
        16: pl.col("home").replace_strict(partitions),
        17: numbers["id"].gather(parents),
        18: pl.when(parents.is_not_null()).then(column_or("think", 0)),
    }
    rows = jobs.select(**{str(n): fields.get(n, pl.lit(-1)) for n in range(1, 19)})
    body = rows.write_csv(
        include_header=False, separator=" ", null_value="-1", float_scientific=False
    )
    return ("".join(f"; {line}\n" for line in header) + body).encode()


def _parent_rows(jobs: pl.DataFrame) -> pl.Series:
    """The row of each job's parent, if it has just one and that is an earlier row."""
    rows = jobs.select(
        "home", "id", after=column_or("after", None).cast(pl.String)
    ).with_row_index()
    named = rows.select("home", after="id", parent="index").unique(["home", "after"], keep="none")
    rows = rows.join(named, ["home", "after"], "left", maintain_order="left")
    return rows.select(pl.when(pl.col("parent") < pl.col("index")).then("parent")).to_series()


def _numbered(texts: pl.Series) -> tuple[pl.Series, list[tuple[int, str]]]:
    """SWF has only numbers. Other names get one each, and are listed in the header."""
    if texts.str.contains(r"^(0|[1-9][0-9]{0,14})$").all():
        return texts, []
    names = texts.drop_nulls().unique(maintain_order=True).to_list()
    return texts.cast(pl.Enum(names)).to_physical().cast(pl.Int64) + 1, list(enumerate(names, 1))
