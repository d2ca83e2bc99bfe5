"""A workload file once it is read, whatever its format."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from peergrid.scenarios.columns import column_or
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.spec.fields import MAX_BYTES, MAX_SECONDS
from .recorded_use import use_of_cpus

# Times are seconds and sizes are bytes. Null is a value that the file does not give.
SCHEMA = pl.Schema(
    {
        "id": pl.String(),
        **dict.fromkeys(["submit", "runtime", "estimate", "cpus"], pl.Float64()),
        **dict.fromkeys(["memory", "disk", "input", "output"], pl.Float64()),
        **dict.fromkeys(["user", "vo", "group", "bag", "requires"], pl.String()),
        **dict.fromkeys(["priority", "not_before", "min_cpus", "max_cpus"], pl.Float64()),
        **dict.fromkeys(["queue", "qos", "after", "requirements", "rank"], pl.String()),
        **dict.fromkeys(["deadline", "budget"], pl.Float64()),
        "preemptible": pl.Boolean(),
        **dict.fromkeys(["gpus", "gpu_shards", "mps", "nodes", "eligible"], pl.Float64()),
        **dict.fromkeys(["gpu_type", "partition", "features"], pl.String()),
        "exclusive": pl.Boolean(),
    }
)
MOMENTS = ("submit", "eligible", "not_before", "deadline")  # on the scenario's clock
GPU_COUNTS = {"gpus", "gpu_shards", "mps"}
NO_ID = "-1"  # as SWF has it
RUNNING, REQUEUED = "running", "requeued"
_LIMITS = {
    **dict.fromkeys([*MOMENTS, "runtime", "estimate"], MAX_SECONDS),
    **dict.fromkeys(["memory", "disk", "input", "output"], MAX_BYTES),
    **dict.fromkeys(["cpus", "min_cpus", "max_cpus", "gpus", "gpu_shards", "mps", "nodes"], 1e9),
}

RECORDED_END = pl.sum_horizontal("^(submit|wait|runtime|suspended)$")

_DUMP_LEAD, _STRAY_LEAD = 6 * 3600, 86_400  # the least time by which stragglers come early
_STRAY_JOBS, _STRAY_TIME = 0.05, 0.1  # as shares of the log

MPS_PER_GPU = 100  # where nothing else is known, MPS counts in percent
NODES = column_or("nodes", 1).clip(1)  # a job that shares GPUs has a part of one on each
_GPUS = column_or("gpus", 0)
# A fraction in `gpus` alone is the default of a scenario, which no reader has seen.
GPU_SHARE = pl.coalesce("^gpu_share$", pl.when(_GPUS > 0, _GPUS < 1).then(_GPUS / NODES))


@dataclass(frozen=True)
class Reading:
    """What the scenario says of how a file is to be read."""

    split: str | None = None
    timezone: str | None = None
    columns: tuple[tuple[str, str], ...] = ()  # each of our names, with the file's heading
    is_sized: bool = False  # its site's size is stated, so it is one site unless it is split


@dataclass
class Log:
    """Its jobs have some columns of SCHEMA, and these if the file tells them.

    `wait`: from submit to start. `node_list`: the names of the nodes that it ran on.
    `may_overrun`: the file says that its time limit did not stop it.
    `only_nodes`: it has whole nodes, and `cpus` is their number.
    `only_gpus`: it states GPUs and no CPUs, and `cpus` is one for each node.
    `gpu_share`: the fraction that it needs of one GPU on each node. `gpus` is their sum.
    `all_memory`: it asked for all of each node's. `omits_memory`: it asked for no memory.
    `tasks`: how many share its CPUs.
    `component_of`: the id of a heterogeneous job. `part`: its site, if the log is split.
    `gpu_type_used`: of the GPUs that it was given. `suspended`: for how many seconds.
    `state`, which only `clean` reads: RUNNING or REQUEUED, if the record is not the job's last.
    """

    path: Path
    jobs: pl.DataFrame
    cpus: int | None = None  # of the machine, if the file says
    dated: bool = False  # submit times are seconds since 1970
    begins: float | None = None  # the jobs from before then are stragglers
    allocate: str = "nodes"  # as its batch system does
    part_names: dict[str, str] = field(default_factory=dict)
    part_cpus: dict[str, int] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    repaired: Counter[str] = field(default_factory=Counter)


Reader = Callable[[Path, Reading], Log]


def clean(log: Log) -> Log:
    """Apply the rules that every format shares, and count each row that they touch."""
    jobs, skipped, repaired = log.jobs, log.skipped.copy(), log.repaired.copy()
    _check_limits(log)
    if ids_repeat := jobs["id"].n_unique() < len(jobs):
        jobs = _each_run_once(jobs)
    skipped["listed_twice"] += len(log.jobs) - len(jobs)
    if GPU_COUNTS & set(jobs.columns):
        only_gpus = pl.any_horizontal(pl.col(GPU_COUNTS & set(jobs.columns)) > 0).fill_null(False)
        only_gpus &= pl.col("cpus").fill_null(0) <= 0
        repaired["no_cpus"] += len(jobs.filter(only_gpus, pl.col("runtime") > 0))
        marks = {"only_gpus": only_gpus} if jobs.select(only_gpus.any()).item() else {}
        one_each = pl.col("nodes").fill_null(1).clip(1) if "nodes" in jobs.columns else pl.lit(1.0)
        jobs = jobs.with_columns(cpus=pl.when(only_gpus).then(one_each).otherwise("cpus"), **marks)
    for reason, is_usable in (
        ("never_ran", pl.col("runtime") > 0),
        ("no_processors", pl.col("cpus") > 0),
        ("no_submit_time", pl.col("submit") >= 0),
    ):
        usable = jobs.filter(is_usable)
        skipped[reason] += len(jobs) - len(usable)
        jobs = usable
    if "state" in jobs.columns:
        repaired["still_running"] += len(jobs.filter(state=RUNNING))
        jobs = jobs.drop("state")
    if "suspended" in jobs.columns:
        repaired["time_suspended"] += jobs["suspended"].count()
    has_estimate = (pl.col("estimate") > 0).fill_null(False)
    repaired["no_estimate"] = jobs.select((~has_estimate).sum()).item()
    jobs = jobs.with_columns(estimate=pl.when(has_estimate).then("estimate").otherwise("runtime"))
    repaired["repeated_id"] = len(jobs) - jobs["id"].n_unique() if ids_repeat else 0
    if repaired["repeated_id"]:
        use = pl.int_range(1, pl.len() + 1).over("id")
        jobs = jobs.with_columns(
            pl.when(use > 1).then(pl.format("{}#{}", name, use)).otherwise(name).alias(name)
            for name in ("id", "component_of")
            if name in jobs.columns
        )
    return replace(log, jobs=jobs, begins=span_begins(jobs), skipped=+skipped, repaired=+repaired)


def _each_run_once(jobs: pl.DataFrame) -> pl.DataFrame:
    """Dumps that overlap list a run twice. Its latest record takes the place of its first."""
    if "wait" not in jobs.columns:
        return jobs
    run: list[str] = [name for name in ("id", "submit", "wait", "part") if name in jobs.columns]
    state = pl.col("state") if "state" in jobs.columns else pl.lit(None, pl.String)
    is_known = pl.col("wait").is_not_null() & (pl.col("id") != NO_ID)
    rows = jobs.with_row_index("row").select(
        *run,
        "row",
        alone=pl.when(~is_known).then("row"),
        requeued=state.eq_missing(REQUEUED),
        so_far=pl.when(state == RUNNING).then("runtime"),
    )
    run.append("alone")
    # A finished record is later than a running one, in whichever order the dumps were joined.
    finished = pl.col("so_far").is_null()
    latest = (
        rows.with_columns(place=pl.col("row").min().over(run))
        .filter(finished | ~finished.any().over(run))
        .sort("so_far", "row")
        .unique([*run, "requeued"], keep="last")
    )
    return jobs[latest.sort("place", "row")["row"]]


def peak_cpus(jobs: pl.DataFrame) -> tuple[int, str]:
    """The size of machine that a log implies, and how it was found."""
    if jobs.is_empty():
        return 0, "it has no jobs"
    use = use_of_cpus(jobs)
    if "wait" in jobs.columns and jobs["wait"].count():
        return use.capacity(), "its peak use"
    if jobs["submit"].n_unique() == 1:
        return use.widest, "its widest job, as all its jobs are queued together"
    return use.peak, "its peak use if no job waits"


def _check_limits(log: Log) -> None:
    for column, limit in _LIMITS.items():
        if column in log.jobs.columns:
            for job, value in log.jobs.filter(pl.col(column) > limit).select("id", column).rows():
                raise InputError(
                    f"{log.path}: job {job} has {column} {value:g}, over the limit of {limit:g}: "
                    "times are seconds, and sizes are bytes"
                )


def span_begins(jobs: pl.DataFrame) -> float | None:
    """The moment at which the rate of submissions most likely steps up, if it plainly does.

    A dump of a span has only those older jobs that lasted into it, so its step comes no later than
    its first end. Other logs may open with a few stray jobs that ended long before the rest came.
    Since those could be an ordinary quiet spell, it takes a much larger step to set them apart.
    """
    if len(jobs) < 3:
        return None
    submits = np.sort(jobs["submit"].to_numpy())
    first_end = jobs.select(RECORDED_END.min()).item()
    latest = max(first_end, submits[int(_STRAY_JOBS * len(submits))])
    moments = np.append(submits[submits <= latest], first_end)
    older = np.searchsorted(submits, moments)
    lead, span = moments - submits[0], max(submits[-1], first_end) - moments
    newer = len(submits) - older
    expected = newer * lead / np.maximum(span, 1)  # older jobs, had the rate been the same
    is_dump = (moments <= first_end) & (lead >= _DUMP_LEAD) & (expected >= 20 + 3 * older)
    are_strays = (lead >= np.maximum(_STRAY_LEAD, _STRAY_TIME * span)) & (
        expected >= 20 + 10 * older
    )
    is_plain = (is_dump if is_dump.any() else are_strays) & (newer >= 2) & (span > 0)
    if not is_plain.any():
        return None
    older, newer, lead, span = (values[is_plain] for values in (older, newer, lead, span))
    likelihood = older * np.log(older / lead) + newer * np.log(newer / span)
    return float(moments[is_plain][likelihood.argmax()])
