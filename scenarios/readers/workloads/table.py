"""From a job table's columns to its jobs: what follows from the columns that it has."""

from collections import Counter
from dataclasses import replace

import polars as pl

from .chains import with_parents, with_recurrences
from .headings import COMMON_WORDS
from .log import GPU_COUNTS, REQUEUED, RUNNING, Log, Reading
from .runs import UNDER_A_SECOND
from .sheet import Sheet, heading_key
from .table_columns import Columns

_COMPLETED = r"^(complete|completed|completed_successfully|cd|done|pass|success|succeeded)$"
_TIMED_OUT = r"^to$|time[d _]*out|walltime|deadline"
_OPTIONAL = (*COMMON_WORDS, "may_overrun")
_WHOLE = ("cpus", "nodes", "min_cpus", "max_cpus", "gpu_shards", "mps")
_PER_UNIT = (
    ("cpus", "cpus_per_node", "nodes"),
    ("gpus", "gpus_per_node", "nodes"),
    ("memory", "memory_per_node", "nodes"),
    ("memory", "memory_per_cpu", "cpus"),
)


def job_table_log(sheet: Sheet, reading: Reading, delimiter: str = ",") -> Log:
    """`sheet` has the file's own headings."""
    path, columns = sheet.path, Columns(sheet, reading, delimiter)
    jobs, repaired = pl.DataFrame(columns.values), Counter[str]()
    row_number = pl.int_range(1, pl.len() + 1).cast(pl.String)
    jobs = jobs.with_columns(id=pl.coalesce("^id$", row_number), estimate=_stated(jobs, "estimate"))
    if reading.split:
        keys = list(map(heading_key, sheet.header))
        split = heading_key(reading.split)
        if split in columns.found and split not in keys:
            keys[columns.found[split].index] = split
        jobs = jobs.with_columns(part=replace(sheet, header=keys).parts(split))
    jobs = _with_totals(_with_states(_with_lengths(jobs, repaired)), repaired)
    jobs = jobs.drop(c for c in _OPTIONAL if c in jobs.columns and not jobs[c].count())
    if "after" in jobs.columns:
        jobs = with_parents(path, jobs)
    if "every" in jobs.columns or "times" in jobs.columns:
        jobs = with_recurrences(path, jobs)
    return Log(path, jobs, dated=columns.is_dated, notices=columns.notices, repaired=repaired)


def _stated(jobs: pl.DataFrame, name: str) -> pl.Expr:
    return pl.col(name) if name in jobs.columns else pl.lit(None, pl.Float64)


def _count(jobs: pl.DataFrame, rows: pl.Expr) -> int:
    """Of the jobs that ran."""
    return int(jobs.select((rows & (pl.col("runtime") > 0)).sum()).item())


def _with_lengths(jobs: pl.DataFrame, repaired: Counter[str]) -> pl.DataFrame:
    """`wait` and `runtime`, from `start` and `end` where the table does not state them."""
    submit = pl.col("submit")
    if "eligible" in jobs.columns:
        jobs = jobs.with_columns(eligible=pl.when(pl.col("eligible") > submit).then("eligible"))
    if "start" not in jobs.columns and "end" not in jobs.columns:
        return jobs
    start, end, wait, runtime = (_stated(jobs, c) for c in ("start", "end", "wait", "runtime"))
    wait = pl.when(wait >= 0).then(wait)
    began = pl.coalesce(start, submit + wait, *([] if "start" in jobs.columns else [end - runtime]))
    jobs = jobs.with_columns(
        wait=pl.coalesce(wait, (began - submit).clip(0).round(6)),
        runtime=pl.coalesce(runtime, (end - began).round(6)),
    )
    is_brief = (pl.col("runtime") == 0) & start.is_not_null()
    if "state" in jobs.columns:  # Slurm gives a job that is cancelled in the queue a start too
        is_brief &= ~pl.col("state").str.contains("^ca(ncel|$)|^pend").fill_null(False)
    repaired["under_a_second"] = jobs.select(is_brief.sum()).item()
    jobs = jobs.with_columns(runtime=pl.when(is_brief).then(UNDER_A_SECOND).otherwise("runtime"))
    return jobs.drop("start", "end", strict=False)


def _with_states(jobs: pl.DataFrame) -> pl.DataFrame:
    if "state" not in jobs.columns:
        return jobs
    state = pl.col("state")
    timed_out = state.str.contains(_TIMED_OUT)
    # A table that has no word for a timeout may count one as failed, or as killed.
    was_not_stopped = state.str.contains(_COMPLETED) | (timed_out.any() & ~timed_out)
    return jobs.with_columns(
        may_overrun=pl.when(was_not_stopped).then(True),
        state=pl.when(state.is_in([RUNNING, REQUEUED])).then(state),
    )


def _with_gpu_shares(jobs: pl.DataFrame) -> pl.DataFrame:
    """A job shares GPUs if it needs under one on each of its nodes. Any other takes whole ones."""
    gpus, nodes = _stated(jobs, "gpus"), _stated(jobs, "nodes").fill_null(1).clip(1)
    each, part = _stated(jobs, "gpus_per_node"), _stated(jobs, "gpu_share")
    share = pl.coalesce(
        pl.when(part > 0, pl.coalesce(gpus / nodes, each, 1).is_in([0.0, 1.0])).then(part),
        pl.when(gpus % 1 > 0).then(gpus / nodes),
        pl.when(gpus.is_null() | (gpus == each * nodes)).then(each),
    )
    jobs = jobs.with_columns(gpu_share=pl.when(share > 0, share < 1).then(share))
    return jobs if jobs["gpu_share"].count() else jobs.drop("gpu_share")


def _with_totals(jobs: pl.DataFrame, repaired: Counter[str]) -> pl.DataFrame:
    """`cpus`, `gpus`, `nodes` and `memory`, each over the whole job."""
    jobs = jobs.with_columns(cpus=_stated(jobs, "cpus"))
    if "tasks" in jobs.columns or "cpus_per_task" in jobs.columns:
        tasks, cores = _stated(jobs, "tasks"), _stated(jobs, "cpus_per_task")
        by_task = pl.coalesce(tasks * cores, cores * _stated(jobs, "nodes"), cores)
        if "cpus_per_node" not in jobs.columns:
            by_task = by_task.fill_null(tasks)
        jobs = jobs.with_columns(cpus=pl.coalesce("cpus", by_task))
        tasks = pl.coalesce(tasks, (pl.col("cpus") / cores).ceil())
        jobs = jobs.with_columns(tasks=pl.when(tasks.is_between(1, pl.col("cpus"))).then(tasks))
        jobs = jobs.drop("cpus_per_task", strict=False)
    if "node_list" in jobs.columns:
        listed = pl.col("node_list").list.len()
        listed = pl.when(listed <= pl.col("cpus").fill_null(0)).then(listed)
        jobs = jobs.with_columns(nodes=pl.coalesce(_stated(jobs, "nodes"), listed))
    jobs = _with_gpu_shares(jobs)
    for total, each, of in _PER_UNIT:
        if each in jobs.columns:
            product = pl.col(each) * pl.coalesce(_stated(jobs, of), 1.0)
            jobs = jobs.with_columns(pl.coalesce(_stated(jobs, total), product).alias(total))
            jobs = jobs.drop(each)
    if "memory" in jobs.columns and (omits := jobs["memory"].fill_null(0) <= 0).any():
        jobs = jobs.with_columns(omits_memory=omits)
    share = _stated(jobs, "gpu_share")
    counts = [pl.col(name) for name in _WHOLE if name in jobs.columns]
    if "gpus" in jobs.columns:
        counts.append(pl.when(share.is_null()).then("gpus").alias("gpus"))
    repaired["rounded_up"] = _count(jobs, pl.any_horizontal(count % 1 > 0 for count in counts))
    jobs = jobs.with_columns(count.ceil() for count in counts)
    if "gpu_share" in jobs.columns:
        shared = share * _stated(jobs, "nodes").fill_null(1).clip(1)
        jobs = jobs.with_columns(gpus=pl.coalesce(shared, _stated(jobs, "gpus")))
    for name in ("gpus", "gpu_shards", "mps", "nodes"):
        if name in jobs.columns:
            jobs = jobs.with_columns(pl.when(pl.col(name) > 0).then(name))
    if "nodes" not in jobs.columns:
        return jobs
    cpus, nodes = pl.col("cpus"), pl.col("nodes")
    no_gpus = pl.all_horizontal(_stated(jobs, name).is_null() for name in sorted(GPU_COUNTS))
    only_nodes = (cpus.fill_null(0) <= 0) & no_gpus & nodes.is_not_null()
    too_many = (cpus > 0) & (nodes > cpus)
    repaired["no_cpus"] = _count(jobs, only_nodes)
    repaired["more_nodes_than_cpus"] = _count(jobs, too_many)
    return jobs.with_columns(
        cpus=pl.when(only_nodes).then(nodes).otherwise(cpus),
        nodes=pl.when(too_many).then(cpus).otherwise(nodes),
        exclusive=pl.coalesce("^exclusive$", pl.when(only_nodes).then(True)),
        **({"only_nodes": only_nodes} if repaired["no_cpus"] else {}),
    )
