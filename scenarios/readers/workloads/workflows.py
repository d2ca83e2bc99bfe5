"""Works out the critical paths of the workflows in a table of jobs.

A *workflow* is the jobs of one home that have the same name in the column `workflow`. Those jobs
are its *tasks*, and it *arrives* when the first of them is submitted. A task's `critical_path` is
the largest sum of run times along a chain of its workflow's tasks that ends with that task. The
workflow's critical path is the largest of those. Times are seconds.
"""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import polars as pl

from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.columns import workflow_arrival
from peergrid.scenarios.errors import InputError, some
from .recorded_use import RecordedUse

_TICK = 1 / SECOND  # No job of a simulation is shorter than this.


def parents_first(parents: Mapping[str, Iterable[str]], where: str) -> list[str]:
    """Sorts jobs so that each comes after its parents, or refuses a cycle and names its jobs."""
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        cycle = some(error.args[1][:-1])
        raise InputError(f"{where}: these jobs wait for each other: {cycle}") from None


def with_instant_tasks_kept(jobs: pl.DataFrame) -> pl.DataFrame:
    """Gives the shortest run time to each task that has none.

    Such a task would otherwise be skipped, and its children would not wait for its parents.
    """
    is_instant = (pl.col("runtime") == 0) & pl.col("workflow").is_not_null()
    lengths = pl.col("runtime", "estimate")
    return jobs.with_columns(
        pl.when(is_instant & (lengths == 0)).then(_TICK).otherwise(lengths).name.keep()
    )


def with_critical_paths(path: Path, jobs: pl.DataFrame) -> pl.DataFrame:
    """Adds the column `critical_path`. The jobs' ids must be distinct."""
    tasks = jobs.drop_nulls("workflow")
    if "part" in jobs.columns:
        cut = tasks.filter(pl.col("part").n_unique().over("workflow") > 1)["workflow"]
        if len(cut):
            raise InputError(f"{path}: split would give workflow {cut[0]!r} several homes")
    workflow = dict(tasks.select("id", "workflow").iter_rows())
    after = pl.coalesce("^after$", pl.repeat("", pl.len())).str.split("\n")
    parents = {
        task: [parent for parent in named if workflow.get(parent) == workflow[task]]
        for task, named in tasks.select("id", after).iter_rows()
    }
    lengths = dict(tasks.select("id", _ticks("runtime").clip(1)).iter_rows())
    for task in parents_first(parents, str(path)):
        lengths[task] += max((lengths[parent] for parent in parents[task]), default=0)
    ticks = pl.Series([lengths.get(job) for job in jobs["id"]], dtype=pl.Float64)
    return jobs.with_columns(critical_path=ticks / SECOND)


def peak_without_waits(jobs: pl.DataFrame) -> int:
    """Returns the most CPUs in use at once, if each task starts as soon as its parents end."""
    length = _ticks("runtime").clip(1)
    after_parents = _ticks(workflow_arrival(jobs)) + _ticks("critical_path") - length
    start = pl.max_horizontal(_ticks("submit"), after_parents)
    runs = jobs.select(start=start, end=start + length, cpus="cpus")
    return RecordedUse(*(column.to_numpy() for column in runs)).peak


def _ticks(seconds: str | pl.Expr) -> pl.Expr:
    """Rounds to whole microseconds as the simulation does, so that sums are exact."""
    return ((pl.col(seconds) if isinstance(seconds, str) else seconds) * SECOND).round()
