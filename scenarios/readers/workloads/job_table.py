"""Reads a table of jobs from delimited text, a workbook, or Parquet, which a frame becomes.

The file first becomes a `Sheet`, and `table_columns` parses its columns under our names. This
module then works out what follows from them: run times from starts and ends, totals from amounts
for each node, and jobs that recur or wait for others.
"""

import re
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl

from peergrid.scenarios.errors import InputError, unknown
from peergrid.scenarios.readers.files import parquet_table, read_text
from peergrid.scenarios.readers.frames import as_text
from peergrid.scenarios.readers.tables import (
    HEADER_WITHIN,
    Body,
    Dialect,
    Sheet,
    Splitter,
    heading_key,
    read_body,
    split_rows,
    top_rows,
)
from peergrid.scenarios.spec.fields import MAX_JOBS
from .headings import (
    CLASSIC,
    COMMON_WORDS,
    find_columns,
    is_classic,
    missing,
    require_columns,
)
from .log import (
    GPU_COUNTS,
    MOMENTS,
    REQUEUED,
    RUNNING,
    Log,
    Reading,
)
from .runs import UNDER_A_SECOND
from .table_columns import Columns
from .workflows import parents_first

_DELIMITERS = ",;\t|"
_TOTALS = "(grand |sub)?totals?:?"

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


def read_delimited(path: Path, reading: Reading) -> Log:
    text = read_text(path)
    text = text if text.strip() else ",".join(CLASSIC)
    split = cache(split_rows)  # A short file is all top, so it is split only once.
    delimiter, above, header = _find_header(text, reading, split)
    found = require_columns(path, header, reading)
    # If the first column holds names, "Total" may be a name, so no row is dropped as a total.
    has_names_first = any(found[c].index == 0 for c in ("user", "vo", "group") if c in found)
    dialect = Dialect(delimiter, None if has_names_first else _TOTALS, remarks_fill_one_cell=True)
    body = read_body(path, split(text, delimiter)[above + 1 :], header, dialect)
    split.cache_clear()
    _check_shifted_rows(body, delimiter)
    log = _log_of_sheet(body.sheet, reading, delimiter)
    log.skipped["total_row"] = body.totals
    return log


def _find_header(text: str, reading: Reading, split: Splitter) -> tuple[str, int, list[str]]:
    """Returns the delimiter, the number of rows above the header, and the header.

    If no row has the columns that jobs need, the row with the most known headings is returned, so
    that the error can show it.
    """
    candidates = [((0, 0, 0), ",", 0, [""])]
    for delimiter in _DELIMITERS:
        for above, (_, header) in enumerate(top_rows(text, delimiter, split)[:HEADER_WITHIN]):
            found = find_columns(header, reading)
            if is_classic(header) or (not missing(found) and len(header) > 1):
                return delimiter, above, header
            candidates.append(((len(found), len(header), -above), delimiter, above, header))
    return max(candidates)[1:]


def _check_shifted_rows(body: Body, delimiter: str) -> None:
    """Refuses a row in which a stray delimiter has shifted the cells to the right.

    `read_body` misses such a row if the only cell that was pushed past the headings is empty.
    """
    sheet, width = body.sheet, len(body.sheet.header)
    ends_empty = sheet.column(width - 1).is_null()
    longer = ((body.widths > width) & ~ends_empty).arg_true()
    if len(longer) and ((body.widths == width) & ends_empty).any():
        raise InputError(
            f"{sheet.path}, line {sheet.places[longer[0]]}: has more cells than the other rows: "
            f"remove a {delimiter!r} from its end, or put quotes around a cell that contains one"
        )


def read_parquet(path: Path, reading: Reading) -> Log:
    """Reads a Parquet table. Its cells pass through text, so they mean the same as in a CSV."""
    with parquet_table(path) as table:
        schema = table.collect_schema()
        if (rows := table.select(pl.len()).collect().item()) > MAX_JOBS:
            raise InputError(f"{path}: has {rows:,} rows, over the limit of {MAX_JOBS:,} jobs")

        def column(index: int) -> pl.Series:
            text = as_text(pl.nth(index), schema.dtypes()[index]).str.strip_chars()
            return table.select(text.replace("", None)).collect().to_series()

        sheet = Sheet(path, schema.names(), column, range(1, rows + 1), "row", is_typed=True)
        return _log_of_sheet(sheet, reading)


def _log_of_sheet(sheet: Sheet, reading: Reading, delimiter: str = ",") -> Log:
    """Makes a log from a sheet that has the file's own headings."""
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
    if empty := [c for c in _OPTIONAL if c in jobs.columns and not jobs[c].count()]:
        jobs = jobs.drop(empty)
    if "after" in jobs.columns:
        jobs = _with_parents(path, jobs)
    if "every" in jobs.columns or "times" in jobs.columns:
        jobs = _with_recurrences(path, jobs)
    return Log(path, jobs, dated=columns.is_dated, notices=columns.notices, repaired=repaired)


def _stated(jobs: pl.DataFrame, name: str) -> pl.Expr:
    """Selects a column, or null if the table does not have it."""
    return pl.col(name) if name in jobs.columns else pl.lit(None, pl.Float64)


def _count(jobs: pl.DataFrame, rows: pl.Expr) -> int:
    """Counts the jobs that ran and that meet the condition `rows`."""
    return int(jobs.select((rows & (pl.col("runtime") > 0)).sum()).item())


def _with_lengths(jobs: pl.DataFrame, repaired: Counter[str]) -> pl.DataFrame:
    """Works out `wait` and `runtime` from `start` and `end`, where the table lacks them."""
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
    if "state" in jobs.columns:  # Slurm also gives a start to a job that is cancelled in the queue.
        is_brief &= ~pl.col("state").str.contains("^ca(ncel|$)|^pend").fill_null(False)
    repaired["under_a_second"] = jobs.select(is_brief.sum()).item()
    jobs = jobs.with_columns(runtime=pl.when(is_brief).then(UNDER_A_SECOND).otherwise("runtime"))
    return jobs.drop("start", "end", strict=False)


def _with_states(jobs: pl.DataFrame) -> pl.DataFrame:
    """Uses each job's final state to tell whether its time limit can have stopped it."""
    if "state" not in jobs.columns:
        return jobs
    state = pl.col("state")
    timed_out = state.str.contains(_TIMED_OUT)
    # A table that has no word for a timeout may record a timeout as failed, or as killed.
    was_not_stopped = state.str.contains(_COMPLETED) | (timed_out.any() & ~timed_out)
    return jobs.with_columns(
        may_overrun=pl.when(was_not_stopped).then(True),
        state=pl.when(state.is_in([RUNNING, REQUEUED])).then(state),
    )


def _with_gpu_shares(jobs: pl.DataFrame) -> pl.DataFrame:
    """Adds `gpu_share` for the jobs that need less than one GPU on each of their nodes."""
    if {"gpus", "gpus_per_node", "gpu_share"}.isdisjoint(jobs.columns):
        return jobs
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
    """Makes `cpus`, `gpus`, `nodes` and `memory` totals for the whole job."""
    if "cpus" not in jobs.columns:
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


def _with_parents(path: Path, jobs: pl.DataFrame) -> pl.DataFrame:
    """Checks the column `after`, and rewrites each cell with one id on each line."""
    ids, repeated = set(jobs["id"]), set(jobs["id"].filter(jobs["id"].is_duplicated()))
    graph: dict[str, list[str]] = {}
    cells: list[str | None] = []
    for job, cell in jobs.select("id", "after").rows():
        parents = cell.split("\n") if cell else []
        if not ids.issuperset(parents):  # An id on a line of its own may have any characters.
            parents = re.findall(r"[^\s,;|]+", cell)
        # If a column of ids has empty cells, an id such as 7 is often saved as 7.0.
        parents = [parent if parent in ids else parent.removesuffix(".0") for parent in parents]
        for parent in parents:
            if parent not in ids:
                raise InputError(f"{path}: job {job}, after: {unknown('job', parent, sorted(ids))}")
            if parent in repeated:
                raise InputError(f"{path}: job {job}, after: two jobs have the id {parent!r}")
        graph.setdefault(job, []).extend(parents)
        cells.append("\n".join(dict.fromkeys(parents)) or None)
    parents_first(graph, f"{path}: after")
    return jobs.with_columns(after=pl.Series(cells, dtype=pl.String))


def _with_recurrences(path: Path, jobs: pl.DataFrame) -> pl.DataFrame:
    """Gives a recurring job one row for each run. Ids after the first end in `@2`, `@3`, etc.

    The nth run of a job waits for the nth run of each parent. If a parent has fewer runs than that,
    the job waits for the parent's last run.
    """
    for column in ("every", "times"):
        if column not in jobs.columns:
            jobs = jobs.with_columns(pl.lit(None, pl.Float64).alias(column))
    recurs = (pl.col("every") > 0).fill_null(False)
    times = pl.col("times").fill_null(1).clip(1).cast(pl.Int64, strict=False)
    is_unclear = (recurs & pl.col("times").is_null()) | (~recurs & (times > 1))
    if len(unclear := jobs.filter(is_unclear)["id"]):
        raise InputError(f"{path}: job {unclear[0]}: a recurring job needs both every and times")
    if jobs["times"].sum() > MAX_JOBS:
        raise InputError(f"{path}: times: that is over the limit of {MAX_JOBS:,} jobs")
    last = dict(jobs.select("id", times).rows())
    copies = jobs.with_columns(time=pl.int_ranges(1, times + 1)).explode("time")
    shift = (pl.col("time") - 1) * pl.col("every").fill_null(0)
    copies = copies.with_columns(
        *(pl.col(c) + shift for c in MOMENTS if c in jobs.columns),
        *(
            pl.when(pl.col("time") > 1).then(pl.format("{}@{}", c, "time")).otherwise(c).alias(c)
            for c in ("id", "bag", "workflow")
            if c in jobs.columns
        ),
    )
    if "after" in jobs.columns:
        cells = [
            cell and "\n".join(_nth(parent, min(time, last[parent])) for parent in cell.split("\n"))
            for cell, time in copies.select("after", "time").rows()
        ]
        copies = copies.with_columns(after=pl.Series(cells, dtype=pl.String))
    return copies.drop("every", "times", "time")


def _nth(job: str, time: int) -> str:
    return f"{job}@{time}" if time > 1 else job
