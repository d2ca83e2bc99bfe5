"""A run's workload in the Standard Workload Format, with the waits that the run gave it."""

import json

import polars as pl

from peergrid.scenarios.errors import some
from peergrid.scenarios.results.stored import StoredRun
from .ids import distinct_ids

_LABELS = ("id", "user", "group", "queue")
_HELD = {*_LABELS, "home", "submit", "runtime", "estimate", "cpus", "memory", "wait"}
_STATUS = {"completed": 1, "cancelled": 5}  # any other is 0, for failed


def workload_files(run: StoredRun, as_one: bool) -> dict[str, bytes]:
    """A file for each site, or one in which each site is a partition."""
    fates = run.jobs.select("state", wait=(pl.col("start") - pl.col("submit")).round(6))
    jobs = run.workload.drop("wait", strict=False).hstack(fates).sort("submit", maintain_order=True)
    sizes = {name: site["cpus"] for name, site in run.summary["sites"].items()}
    if as_one:
        return {"grid": _file(jobs, sizes)}
    by_home = jobs.partition_by("home", as_dict=True)
    return {str(home): _file(own, {home: sizes[home]}) for (home,), own in by_home.items()}


def left_out(run: StoredRun) -> list[str]:
    columns = (run.workload[name] for name in run.workload.columns if name not in _HELD)
    lost = [c.name for c in columns if not c.dtype.is_numeric() or c.max()]
    return [f"SWF has no field for {some(lost)}: workload.parquet has all"] if lost else []


def _file(jobs: pl.DataFrame, sizes: dict[str, int]) -> bytes:
    header = ["Version: 2.2", f"MaxJobs: {len(jobs)}", f"MaxRecords: {len(jobs)}"]
    header.append(f"MaxProcs: {sum(sizes.values())}")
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
        10: pl.col("memory").cast(pl.Float64).replace(0, None) / pl.col("cpus") / 1024,
        11: pl.col("state").replace_strict(_STATUS, default=0),
        12: numbers["user"],
        13: numbers["group"],
        15: numbers["queue"],
        16: pl.col("home").replace_strict(partitions),
    }
    rows = jobs.select(**{str(n): fields.get(n, pl.lit(-1)) for n in range(1, 19)})
    body = rows.write_csv(
        include_header=False, separator=" ", null_value="-1", float_scientific=False
    )
    return ("".join(f"; {line}\n" for line in header) + body).encode()


def _numbered(texts: pl.Series) -> tuple[pl.Series, list[tuple[int, str]]]:
    """SWF has only numbers. Other names get one each, and are listed in the header."""
    if texts.str.contains(r"^(0|[1-9][0-9]{0,14})$").all():
        return texts, []
    names = texts.drop_nulls().unique(maintain_order=True).to_list()
    return texts.cast(pl.Enum(names)).to_physical().cast(pl.Int64) + 1, list(enumerate(names, 1))
