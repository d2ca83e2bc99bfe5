"""`peergrid export`: a result in the formats of other tools.

- Batsim's jobs file has each site's schedule, which evalys can load and plot.
- The Standard Workload Format (SWF) has the workload, with the waits that the run gave it.
- WS-Agreement has the shares that each site promises.

Each format has a function that returns the contents of a file for each site, and `write_files` puts
these on disk. Where a format has no field for something that the run has, a notice says so.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from peergrid.scenarios.columns import column_or
from peergrid.scenarios.errors import InputError, RunError, some
from peergrid.scenarios.readers.ws_agreement import as_xml
from peergrid.scenarios.results.folder import SCENARIO_FILE, check_name
from peergrid.scenarios.results.stored import StoredRun
from peergrid.scenarios.results.tables import escape_formulas
from peergrid.scenarios.setup.agreements import agreement_table, has_shares
from peergrid.scenarios.spec.loading import load
from .cpu_ranges import Ranges, lowest_free

_BATSIM_STATES = {
    "completed": "COMPLETED_SUCCESSFULLY",
    "erred": "COMPLETED_FAILED",
    "timeout": "COMPLETED_WALLTIME_REACHED",
}

_SWF_LABELS = ("id", "user", "group", "queue")
_SWF_COLUMNS = {*_SWF_LABELS, "home", "submit", "runtime", "estimate", "cpus", "memory", "wait"}
# SWF's submit time and think time cover these columns.
_HOLD_COLUMNS = {"eligible", "not_before", "think"}
# Any other state is written as 0, which means failed.
_SWF_STATUS = {"completed": 1, "cancelled": 5}


# Batsim.


def batsim_files(run: StoredRun) -> dict[str, bytes]:
    """Return a file for each site, with a row for each allocation of its nodes to a job.

    A job that was held back is written as submitted when it became eligible.
    """
    asked = run.workload.select("home", "estimate", job="id", submit=run.jobs["queued"])
    stays = run.allocations.join(
        asked.unique(["home", "job"]), on=["home", "job"], how="left", maintain_order="left"
    )
    by_site = stays.partition_by("site", as_dict=True)
    return {str(site): _schedule(own).write_csv().encode() for (site,), own in by_site.items()}


def left_out_of_batsim(run: StoredRun) -> list[str]:
    has_gpus = "gpus" in run.workload.columns and run.workload["gpus"].max()
    if not has_gpus:
        return []
    return ["Batsim's schedules have no field for GPUs: allocations.csv has them"]


def _schedule(stays: pl.DataFrame) -> pl.DataFrame:
    stays = stays.with_columns(_distinct_ids(stays, "job"))
    start, end, submit = pl.col("start"), pl.col("end"), pl.col("submit")
    places = lowest_free(stays.select("start", "end", "cpus").iter_rows())
    return stays.select(
        job_id=escape_formulas("job"),
        workload_name=escape_formulas("home"),
        submission_time=submit,
        requested_number_of_resources="cpus",
        requested_time="estimate",
        success=(pl.col("outcome") == "completed").cast(pl.Int8),
        final_state=pl.col("outcome").replace_strict(_BATSIM_STATES, default="COMPLETED_KILLED"),
        starting_time=start,
        execution_time=(end - start).round(6),
        finish_time=end,
        waiting_time=(start - submit).round(6),
        turnaround_time=(end - submit).round(6),
        stretch=((end - submit) / (end - start).clip(1e-6)).round(6),
        allocated_resources=pl.Series(map(_as_text, places), dtype=pl.String),
    )


def _as_text(ranges: Ranges) -> str:
    return " ".join(
        f"{first}-{end - 1}" if end - first > 1 else str(first) for first, end in ranges
    )


# The Standard Workload Format.


def swf_files(run: StoredRun, as_one: bool) -> dict[str, bytes]:
    """Return a file for each site, or with `as_one` a single file with a partition for each site.

    A job that was held back is written as submitted when it became eligible, so that its wait does
    not include the hold.
    """
    fates = run.jobs.select(
        "state",
        submit=pl.coalesce("queued", "submit"),
        wait=(pl.col("start") - pl.col("queued")).round(6),
    )
    jobs = run.workload.with_columns(*fates).sort("submit", maintain_order=True)
    sizes = {name: site["cpus"] for name, site in run.summary["sites"].items()}
    if as_one:
        return {"grid": _swf_file(jobs, sizes)}
    by_home = jobs.partition_by("home", as_dict=True)
    return {str(home): _swf_file(own, {home: sizes[home]}) for (home,), own in by_home.items()}


def left_out_of_swf(run: StoredRun) -> list[str]:
    kept = _SWF_COLUMNS | _HOLD_COLUMNS
    if "after" in run.workload.columns and not run.workload["after"].str.contains("\n").any():
        # SWF can name only one preceding job, and no job here has more.
        kept.add("after")
    columns = (run.workload[name] for name in run.workload.columns if name not in kept)
    lost = [c.name for c in columns if not c.dtype.is_numeric() or c.max()]
    return [f"SWF has no field for {some(lost)}: workload.parquet has all"] if lost else []


def _swf_file(jobs: pl.DataFrame, sizes: dict[str, int]) -> bytes:
    header = ["Version: 2.2", f"MaxJobs: {len(jobs)}", f"MaxRecords: {len(jobs)}"]
    header.append(f"MaxProcs: {sum(sizes.values())}")
    parents = _parent_rows(jobs)
    jobs = jobs.with_columns(_distinct_ids(jobs, "id"))
    numbers = {}
    for label in _SWF_LABELS:
        texts = jobs.get_column(
            label, default=pl.repeat(None, len(jobs), dtype=pl.String, eager=True)
        )
        numbers[label], names = _numbered(texts)
        header += (f"Name: {label} {number} {json.dumps(name)}" for number, name in names)
    partitions = {name: number for number, name in enumerate(sizes, 1)}
    header += (f"Name: partition {n} {json.dumps(name)}" for name, n in partitions.items())
    header += (f"PartitionProcs: {n} {sizes[name]}" for name, n in partitions.items())
    # SWF has 18 numbered fields, and writes -1 for a value that is not known.
    fields: dict[int, pl.Expr | pl.Series] = {
        1: numbers["id"],
        2: pl.col("submit"),
        3: pl.col("wait"),
        4: pl.col("runtime"),
        5: pl.col("cpus"),
        8: pl.col("cpus"),
        9: pl.col("estimate"),
        10: column_or("memory", 0).cast(pl.Float64).replace(0, None) / pl.col("cpus") / 1024,
        11: pl.col("state").replace_strict(_SWF_STATUS, default=0),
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
    """Return the row number of each job's parent, which is the job that it waits for.

    The number is null unless the job has exactly one parent, and the parent is in an earlier row.
    """
    rows = jobs.select(
        "home", "id", after=column_or("after", None).cast(pl.String)
    ).with_row_index()
    named = rows.select("home", after="id", parent="index").unique(["home", "after"], keep="none")
    rows = rows.join(named, ["home", "after"], "left", maintain_order="left")
    return rows.select(pl.when(pl.col("parent") < pl.col("index")).then("parent")).to_series()


def _numbered(texts: pl.Series) -> tuple[pl.Series, list[tuple[int, str]]]:
    """Return the texts as the numbers that SWF needs, and the names for the header to list.

    Texts that are all numbers already are kept as they are.
    """
    if texts.str.contains(r"^(0|[1-9][0-9]{0,14})$").all():
        return texts, []
    names = texts.drop_nulls().unique(maintain_order=True).to_list()
    return texts.cast(pl.Enum(names)).to_physical().cast(pl.Int64) + 1, list(enumerate(names, 1))


# WS-Agreement.


def agreement_files(source: Path) -> dict[str, bytes]:
    """Return a file for each site that has shares. `source` is a scenario or a result folder."""
    scenario = load(source / SCENARIO_FILE if source.is_dir() else source)
    sites = {site.name: agreement_table(site) for site in scenario.site}
    files = {name: as_xml(name, terms) for name, terms in sites.items() if has_shares(terms)}
    if not files:
        raise InputError(f"{source}: no site has shares, so there is no agreement to export")
    return files


# What the formats share.


def _distinct_ids(rows: pl.DataFrame, column: str) -> pl.Series:
    """Make the ids of one file's rows distinct, as other tools need.

    An id that several homes use becomes HOME/JOB, and a job's later rows get `#2`, `#3` and so on.
    """
    if rows[column].n_unique() == len(rows):
        return rows[column]
    is_shared = pl.col("home").n_unique().over(column) > 1
    full = pl.when(is_shared).then(pl.format("{}/{}", "home", column)).otherwise(column)
    names = rows.select(full).to_series().to_list()
    taken, uses = set(names), Counter[str]()
    for row, name in enumerate(names):
        uses[name] += 1
        if uses[name] > 1:
            while f"{name}#{uses[name]}" in taken:
                uses[name] += 1
            names[row] = f"{name}#{uses[name]}"
    return pl.Series(column, names, pl.String)


def names_one_file(out: Path, ending: str) -> bool:
    """Whether `out` names a file of this format, and not a folder."""
    check_name(out)
    return out.suffix.lower() == Path(f"x{ending}").suffix and not out.is_dir()


def write_files(by_site: Mapping[str, bytes], ending: str, out: Path) -> list[Path]:
    """Write each site's file in the folder `out`, and return the paths.

    If there is only one file, `out` may name that file instead.

    Nothing is written if any of the paths already holds different content. Such a file may be the
    user's own log, and nothing in it would tell it from an earlier export.
    """
    if not by_site:
        raise InputError("no job ran, so there is nothing to export")
    if names_one_file(out, ending):
        if len(by_site) > 1:
            raise InputError(f"--out {out}: each of {some(by_site)} gets a file: name a folder")
        paths = [out]
    else:
        paths = [out / f"{stem}{ending}" for stem in _stems(list(by_site))]
    files = dict(zip(paths, by_site.values(), strict=True))
    try:
        for path, content in files.items():
            if path.exists() and path.read_bytes() != content:
                raise InputError(f"--out {out}: {path} exists: remove it, or choose another place")
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        raise RunError(f"cannot write {error.filename or out}: {error.strerror}") from None
    return paths


def _stems(names: list[str]) -> list[str]:
    """Return a safe file name for each site. The names differ even if case is ignored."""
    safe = [re.sub(r"[^\w.-]|^\.", "_", name)[:60] for name in names]
    uses = Counter(map(str.casefold, safe))
    return [s if uses[s.casefold()] == 1 else f"{s}+{n}" for n, s in enumerate(safe, 1)]
