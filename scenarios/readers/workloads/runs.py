"""What the readers of Slurm, PBS, LSF and Grid Engine share.

Each of them makes a table with one row for each recorded run of a job. `log_of_runs` turns that
table into a `Log`.
"""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.readers.tables import Sheet
from .log import NO_ID, Log

# A log that counts whole seconds says 0 for a very short job. Such a job gets this run time.
UNDER_A_SECOND = 0.5
_ALWAYS = ("id", "submit", "wait", "runtime", "cpus", "estimate", "memory")
_LABELS = ("user", "group", "vo", "queue", "part")
_BRIEF_PAUSE = 60  # Starting a job and clearing up after it may take this many seconds.


@dataclass
class Remarks:
    """Collects a reader's notices, and its counts of the rows that it skipped or repaired."""

    path: Path
    skipped: Counter[str] = field(default_factory=Counter)
    repaired: Counter[str] = field(default_factory=Counter)
    notices: list[str] = field(default_factory=list)

    def about(self, jobs: pl.Series, what: str) -> None:
        """Adds a notice with the number of jobs that are marked true, unless there are none."""
        if count := int(jobs.sum()):
            self.notices.append(f"{self.path.name}: for {count:,} of its jobs, {what}")

    def not_modelled(self, names: pl.Series) -> None:
        """Adds a notice of the requests that are ignored. `names` has a list for each job."""
        listed = some(names.explode().drop_nulls().unique().sort())
        self.about(names.list.len() > 0, f"these requests are not modelled: {listed}")


def log_of_runs(runs: pl.DataFrame, remarks: Remarks) -> Log:
    """Makes a `Log` of the runs. `runs` has the columns of `Log.jobs`, and also these:

    - `start` and `end` are null where they are not known.
    - `placed` is true if the job was given nodes, however briefly.
    - `unstopped` is true if something other than its time limit ended the job.
    """
    runtime, submit, start = pl.col("runtime"), pl.col("submit"), pl.col("start")
    is_brief = (runtime == 0) & pl.col("placed")
    is_paused = (runtime > 0) & (pl.col("end") - start - runtime > _BRIEF_PAUSE)
    remarks.repaired["under_a_second"] = len(runs.filter(is_brief))
    eligible = pl.col("eligible").clip(upper_bound=start.fill_null(np.inf))
    overran = (pl.col("estimate") > 0) & (runtime > pl.col("estimate")) & pl.col("unstopped")
    runs = runs.with_columns(
        id=pl.col("id").fill_null(NO_ID),
        wait=(start - submit).clip(0),
        runtime=pl.when(is_brief).then(UNDER_A_SECOND).otherwise(runtime),
        eligible=pl.when(eligible > submit).then(eligible),
        may_overrun=pl.when(overran).then(True),
        suspended=pl.when(is_paused).then(pl.col("end") - start - runtime),
    )
    jobs = runs.drop("start", "end", "placed", "unstopped")
    jobs = jobs.select(c for c in jobs if c.name in (*_ALWAYS, *_LABELS) or c.count())
    return Log(
        remarks.path,
        jobs,
        dated=True,
        allocate="cpus",
        notices=remarks.notices,
        skipped=remarks.skipped,
        repaired=remarks.repaired,
    )


def with_reruns_held(runs: pl.DataFrame) -> pl.DataFrame:
    """Makes each rerun of a job eligible only once the job's previous run has ended.

    This applies to the reruns that the log shows with the job's original submit time.
    """
    if runs["id"].n_unique() == len(runs):
        return runs
    job = ("id", "submit")
    before = (
        runs.drop_nulls("start")
        .group_by(*job, "start")
        .agg(pl.col("end").max())
        .sort("start")
        .select(*job, "start", requeued=pl.col("end").shift().over(job))
    )
    runs = runs.join(before, [*job, "start"], "left", maintain_order="left")
    return runs.with_columns(eligible=pl.max_horizontal("eligible", "requeued")).drop("requeued")


def with_parts(runs: pl.DataFrame, sheet: Sheet, split: str | None) -> pl.DataFrame:
    """Adds the column `part`, which names each run's site, if the scenario splits the log."""
    return runs.with_columns(part=sheet.parts(split)) if split else runs


def cut_off(path: Path, line: int) -> InputError:
    return InputError(f"{path}, line {line}: the record is cut off: remove the line")
