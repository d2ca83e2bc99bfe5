"""The report of a result that was saved earlier."""

import os
from pathlib import Path

import polars as pl

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.read.spec.loading import load
from peergrid.scenarios.results.folder import SCENARIO_FILE
from peergrid.scenarios.results.inputs import workload_table
from peergrid.scenarios.results.stored import StoredRun
from peergrid.scenarios.run.live.history import LiveHistory
from peergrid.scenarios.run.live.state import is_state
from peergrid.scenarios.run.running import run_alone


def report(folder: str | os.PathLike[str]) -> Path:
    """Write report.html in the folder of a run, sweep, study or live grid, and return its path.

    A run that was saved without its comparison under `local` is compared now.
    """
    from peergrid.scenarios.show.report.writing import write_report

    if is_state(Path(folder)):
        return LiveHistory(Path(folder)).report()
    return write_report(Path(folder), _baseline)


def _baseline(run: StoredRun) -> pl.DataFrame:
    alone = run_alone(load(run.folder / SCENARIO_FILE))
    if not workload_table(alone._setup).collect().equals(run.workload):
        raise InputError("its workload files have changed since the run")
    return alone._times()
