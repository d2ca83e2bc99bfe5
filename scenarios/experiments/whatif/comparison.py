"""Pairs the jobs of a what-if's two runs, and works out how the change affects them.

A change can add jobs, remove them, or stop them from running. Waits are compared only over the jobs
that ran in both runs, since a change that turns away the jobs which wait longest would otherwise
look like a gain. Times are seconds.
"""

from typing import Any

import polars as pl

from peergrid.scenarios.columns import IS_MEASURED, column_or
from peergrid.scenarios.result import Result
from peergrid.scenarios.results.changes import changes_table
from peergrid.scenarios.results.parts import IS_WHOLE
from peergrid.scenarios.results.reasons import exceeded_time_limits
from peergrid.scenarios.results.summary import wait_percentiles
from peergrid.scenarios.results.tables import workload_table

MOST_NAMED = 3  # This many owners of lost jobs are named, and as many winners and losers.
_KEY = ("home", "id", "repeat")


class Comparison:
    """The measured jobs of the unchanged run, each with what became of it in the changed run."""

    def __init__(self, before: Result, after: Result) -> None:
        self._sites: dict[str, dict[str, Any]] = {name: {} for name in before.summary["sites"]}
        then, now = _jobs(before), _jobs(after)
        outcome = now.select(*_KEY, "state", "reason", after="wait", row_after="row")
        self._jobs = then.drop("state", "reason").join(outcome, _KEY, "left", maintain_order="left")
        self._added = len(now.join(then, _KEY, "anti"))
        self._is_same = then.drop("row").equals(now.drop("row"))
        self._changed = after._setup

    def changes(self) -> pl.DataFrame:
        """Return the rows of changes.csv."""
        jobs = self._jobs
        table = changes_table(jobs, jobs["after"], jobs["wait"], self._sites)
        return table.rename({"wait_alone": "wait_before", "wait": "wait_after"})

    def figures(self) -> dict[str, Any]:
        """Return the summary's key `compared`."""
        jobs, changes = self._jobs, self.changes()
        both = jobs.drop_nulls(["wait", "after"])
        overall = changes.row(0, named=True)
        return {
            "jobs": len(both),
            "before": _waits(both, "wait"),
            "after": _waits(both, "after"),
            "better_off_share": overall["better_off_share"],
            "worse_off_share": overall["worse_off_share"],
            "is_same": self._is_same,
            "added_jobs": self._added,
            "removed_jobs": jobs["state"].null_count(),
            "newly_run_jobs": len(jobs.filter(pl.col("wait").is_null()).drop_nulls("after")),
        }

    def lost(self) -> dict[str, Any] | None:
        """Describe the jobs that ran without the change but not with it, if there are any."""
        ran = self._jobs.drop_nulls("wait")
        lost = ran.filter(pl.col("after").is_null(), pl.col("state").is_not_null())
        if lost.is_empty():
            return None
        whose = "user" if lost["user"].count() else "home"
        owners = (
            lost.drop_nulls(whose)
            .group_by("home", name=whose)
            .agg(jobs=pl.len(), work=pl.sum("work"))
            .sort("jobs", "home", "name", descending=[True, False, False])
        )
        return {
            "jobs": len(lost),
            "job_share": round(len(lost) / len(ran), 9),
            "work_share": round(float(lost["work"].sum()) / float(ran["work"].sum()), 9),
            "states": dict(lost["state"].value_counts().sort("state").rows()),
            "over_time_limit": self._over_time_limit(lost, float(ran["work"].sum())),
            "example": lost.select("home", "id", "reason").row(0, named=True),
            "owned_by": "user" if whose == "user" else "site",
            "owners": len(owners),
            "most_affected": owners.head(MOST_NAMED).drop("work").to_dicts(),
        }

    def _over_time_limit(self, lost: pl.DataFrame, work: float) -> dict[str, Any] | None:
        """Count the lost jobs that a time limit rejected.

        Jobs that really run for longer than the limit are counted apart from jobs that only ask
        for more time than it allows.
        """
        rejected = set(lost.filter(state="rejected")["row_after"])
        limits = {job.id: limit for job, limit in exceeded_time_limits(self._changed, rejected)}
        if not limits:
            return None
        # A job is stopped at its estimate.
        lengths = self._changed.jobs.select(pl.min_horizontal("runtime", "estimate")).to_series()
        rows = [row for row, limit in limits.items() if lengths[row] > limit]
        longer = lost.filter(pl.col("row_after").is_in(rows))
        return {
            "only_asked": len(limits) - len(longer),
            "ran_longer": len(longer),
            "ran_longer_work_share": round(float(longer["work"].sum()) / work, 9),
        }


def _jobs(result: Result) -> pl.DataFrame:
    """Return a run's measured jobs. `repeat` tells apart the jobs of one home that share an id."""
    workload = workload_table(result._setup).collect()
    jobs = workload.select(
        *("home", "id", "cpus", "^(vo|partition|is_measured)$"),
        user=column_or("user", None).cast(pl.String),
        repeat=pl.int_range(pl.len()).over("home", "id"),
        work=pl.col("cpus") * pl.col("runtime"),
        wait=result._times()["wait"],
    )
    jobs = jobs.hstack(result.jobs["site", "state", "reason", "finish"]).with_row_index("row")
    return jobs.filter(IS_MEASURED & result._setup.jobs.select(IS_WHOLE).to_series())


def _waits(jobs: pl.DataFrame, column: str) -> dict[str, float | None]:
    wait = pl.col(column)
    figures = jobs.select(
        mean_wait=wait.mean().round(6), **wait_percentiles(wait), max_wait=wait.max().round(6)
    )
    return figures.row(0, named=True)
