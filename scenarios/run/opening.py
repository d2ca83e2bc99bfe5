"""Opens a result folder, or a live grid's state folder as if it were one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.read.spec.loading import load
from peergrid.scenarios.results.folder import SCENARIO_FILE
from peergrid.scenarios.results.history import History
from peergrid.scenarios.results.inputs import workload_table
from peergrid.scenarios.results.stored import StoredRun
from peergrid.scenarios.results.trust import judge
from peergrid.scenarios.run.live.history import LiveHistory
from peergrid.scenarios.run.live.state import is_state
from .running import run_alone


def history_in(folder: Path) -> History:
    return LiveHistory(folder).result._history if is_state(folder) else History.read(folder)


@contextmanager
def as_result(folder: Path) -> Iterator[Path]:
    if not is_state(folder):
        yield folder
        return
    with TemporaryDirectory() as result:
        LiveHistory(folder).result.save(result)
        yield Path(result)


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
    judge(run.summary, alone._setup, alone._times()["wait"], is_shared=True)
    return alone._times()
