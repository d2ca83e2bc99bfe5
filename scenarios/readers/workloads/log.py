"""The `Log` that every reader returns, and the cleaning that all formats share.

A row that is dropped or changed is counted under its reason in the log's `skipped` or `repaired`,
so that the user can be told.

A straggler is a job that was submitted long before the rest of its log. The column `vo` is the
job's virtual organization, which is its account in Slurm.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from peergrid.scenarios.columns import column_or
from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.spec.fields import MAX_BYTES, MAX_SECONDS
from .recorded_use import use_of_cpus
from .workflows import peak_without_waits, with_critical_paths, with_instant_tasks_kept

# Times are seconds and sizes are bytes. Null is a value that the file does not give.
SCHEMA = pl.Schema(
    {
        "id": pl.String(),
        **dict.fromkeys(["submit", "runtime", "estimate", "cpus"], pl.Float64()),
        **dict.fromkeys(["memory", "disk", "input", "output"], pl.Float64()),
        **dict.fromkeys(["user", "vo", "group", "bag", "workflow", "requires"], pl.String()),
        **dict.fromkeys(["priority", "not_before", "min_cpus", "max_cpus"], pl.Float64()),
        **dict.fromkeys(["queue", "qos", "after", "requirements", "rank"], pl.String()),
        **dict.fromkeys(["deadline", "budget"], pl.Float64()),
        "preemptible": pl.Boolean(),
        **dict.fromkeys(["gpus", "gpu_shards", "mps", "nodes", "eligible"], pl.Float64()),
        **dict.fromkeys(["gpu_type", "partition", "features"], pl.String()),
        "exclusive": pl.Boolean(),
    }
)
# These are points in time, and not lengths.
MOMENTS = ("submit", "eligible", "not_before", "deadline")
GPU_COUNTS = {"gpus", "gpu_shards", "mps"}
NO_ID = "-1"  # SWF writes this for an unknown id.
RUNNING, REQUEUED = "running", "requeued"
_LIMITS = {
    **dict.fromkeys([*MOMENTS, "runtime", "estimate"], MAX_SECONDS),
    **dict.fromkeys(["memory", "disk", "input", "output"], MAX_BYTES),
    **dict.fromkeys(["cpus", "min_cpus", "max_cpus", "gpus", "gpu_shards", "mps", "nodes"], 1e9),
}

RECORDED_END = pl.sum_horizontal("^(submit|wait|runtime|suspended)$")

# Stragglers begin at least this many seconds before the rest of the log. The first figure is for a
# dump of a period, and the second for stray jobs. See `span_begins`.
_DUMP_LEAD, _STRAY_LEAD = 6 * 3600, 86_400
# Stray jobs are at most the first share of the log's jobs. They begin earlier than the other jobs
# by at least the second share of the time that those jobs span.
_STRAY_JOBS, _STRAY_TIME = 0.05, 0.1

# MPS is NVIDIA's way to share a GPU. By default, an amount of MPS is a percentage of one GPU.
MPS_PER_GPU = 100
NODES = column_or("nodes", 1).clip(1)  # A job that shares GPUs has a part of one on each node.
_GPUS = column_or("gpus", 0)
# A scenario's default may put a fraction in `gpus` after the reader has set `gpu_share`.
GPU_SHARE = pl.coalesce("^gpu_share$", pl.when(_GPUS > 0, _GPUS < 1).then(_GPUS / NODES))


@dataclass(frozen=True)
class Reading:
    """What the scenario says about how a file is to be read."""

    split: str | None = None
    timezone: str | None = None
    columns: tuple[tuple[str, str], ...] = ()  # Each pair is our name and the file's heading.
    # This is true if the scenario states the site's size. The log is then one site, unless `split`
    # is set.
    is_sized: bool = False


@dataclass
class Log:
    """A workload file once it is read.

    `jobs` has some of the columns of SCHEMA. It also has these, if the file tells them:

    - `wait` is the time from submit to start.
    - `suspended` is the time for which the job was suspended.
    - `node_list` has the names of the nodes that the job ran on.
    - `wait_reason` is Slurm's last reason for which the job could not start, such as `Dependency`
      or `QOSMaxJobsPerUserLimit`. Slurm never records `Priority` or `Resources` there.
    - `reservation` is the name of the advance reservation that the job ran in.
    - `billing` is the number of CPUs that Slurm billed the job as, if that differs from `cpus`.
    - `may_overrun` is true if the file says that the job's time limit did not stop it.
    - `only_nodes` is true if the job states only whole nodes. `cpus` is then their number.
    - `only_gpus` is true if the job states GPUs and no CPUs. `cpus` is then one for each node.
    - `gpu_share` is the fraction of one GPU that the job needs on each node.
      `gpus` is then the sum of those fractions.
    - `gpu_type_used` is the type of the GPUs that the job was given.
    - `all_memory` is true if the job asked for all the memory of each node.
    - `omits_memory` is true if the job asked for no memory.
    - `tasks` is the number of tasks that share the job's CPUs.
    - `component_of` is the id of the heterogeneous job that this one belongs to.
    - `critical_path` is the longest chain of run times that ends with this task of a workflow.
    - `part` is the job's site, if the log is split into several.
    - `state` is RUNNING or REQUEUED if the record is not the job's last. `clean` removes it.
    """

    path: Path
    jobs: pl.DataFrame
    cpus: int | None = None  # This is the machine's size, if the file states it.
    dated: bool = False  # This is true if submit times are seconds since 1970.
    begins: float | None = None  # Jobs that were submitted before this are stragglers.
    allocate: str = "nodes"  # The log's batch system gives jobs whole "nodes", or single "cpus".
    part_names: dict[str, str] = field(default_factory=dict)
    part_cpus: dict[str, int] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    repaired: Counter[str] = field(default_factory=Counter)


Reader = Callable[[Path, Reading], Log]


def clean(log: Log) -> Log:
    """Applies the rules that every format shares, and counts each row that they touch."""
    jobs, skipped, repaired = log.jobs, log.skipped.copy(), log.repaired.copy()
    cut: list[str] = []  # These workflows lose rows.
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
    if "workflow" in jobs.columns:
        repaired["instant_task"] += jobs.filter(runtime=0)["workflow"].count()
        jobs = with_instant_tasks_kept(jobs)
    for reason, is_usable in (
        ("never_ran", pl.col("runtime") > 0),
        ("no_processors", pl.col("cpus") > 0),
        ("no_submit_time", pl.col("submit") >= 0),
    ):
        usable = jobs.filter(is_usable)
        skipped[reason] += len(jobs) - len(usable)
        if "workflow" in jobs.columns and len(usable) < len(jobs):
            cut.extend(jobs.remove(is_usable)["workflow"].drop_nulls())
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
    if "workflow" in jobs.columns:
        has_tasks = jobs["workflow"].count()
        jobs = with_critical_paths(log.path, jobs) if has_tasks else jobs.drop("workflow")
    if cut:
        lack = f"these workflows run without their skipped rows: {some(dict.fromkeys(cut))}"
        log = replace(log, notices=[*log.notices, f"{log.path.name}: {lack}"])
    return replace(log, jobs=jobs, begins=span_begins(jobs), skipped=+skipped, repaired=+repaired)


def _each_run_once(jobs: pl.DataFrame) -> pl.DataFrame:
    """Keeps only the latest record of a run that overlapping dumps list more than once."""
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
    # The record of a finished job counts as later than a record of the job still running, whatever
    # the order in which the dumps were joined.
    finished = pl.col("so_far").is_null()
    latest = (
        rows.with_columns(place=pl.col("row").min().over(run))
        .filter(finished | ~finished.any().over(run))
        .sort("so_far", "row")
        .unique([*run, "requeued"], keep="last")
    )
    return jobs[latest.sort("place", "row")["row"]]


def peak_cpus(jobs: pl.DataFrame) -> tuple[int, str]:
    """Returns the size of machine that a log implies, and words that say how it was found."""
    if jobs.is_empty():
        return 0, "it has no jobs"
    use = use_of_cpus(jobs)
    if "wait" in jobs.columns and jobs["wait"].count():
        return use.capacity(), "its peak use"
    if "workflow" in jobs.columns:
        return peak_without_waits(jobs), "its peak use if tasks wait only for their parents"
    if jobs["submit"].n_unique() == 1:
        return use.widest, "its widest job, as all its jobs are queued together"
    return use.peak, "its peak use if no job waits"


def _check_limits(log: Log) -> None:
    for column, limit in _LIMITS.items():
        if column in log.jobs.columns and (is_over := log.jobs[column] > limit).any():
            job, value = log.jobs.filter(is_over)["id", column].row(0)
            raise InputError(
                f"{log.path}: job {job} has {column} {value:g}, over the limit of {limit:g}: "
                "times are seconds, and sizes are bytes"
            )


def span_begins(jobs: pl.DataFrame) -> float | None:
    """Finds where the log's work begins, after any stragglers that were submitted long before.

    That is the moment at which the rate of submissions most likely steps up. The result is None if
    there is no clear step.

    A dump of a period has only those older jobs that lasted into it, so the step comes no later
    than the first end of a job. Other logs may open with a few stray jobs that ended long before
    the rest came. Such stray jobs could be an ordinary quiet spell, so they count as stragglers
    only if the step is much larger.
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
    # `expected` is the number of older jobs that would have come if the rate had always been the
    # same.
    expected = newer * lead / np.maximum(span, 1)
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
