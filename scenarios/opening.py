"""Opens a result folder, or a live grid's state folder as if it were one.

A folder is data, and may come from anyone. Nothing here runs or imports code that it names.
"""

import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.experiments.sweeps.trial import FOLDER, Trial
from peergrid.scenarios.live.history import LiveHistory
from peergrid.scenarios.live.state import is_state
from peergrid.scenarios.report.paper.placing import check_place
from peergrid.scenarios.results.folder import SCENARIO_FILE, SWEEP_FILES, SWEEP_FORMAT
from peergrid.scenarios.results.history import History
from peergrid.scenarios.results.provenance import changed_inputs, changes_since_result, input_files
from peergrid.scenarios.results.stored import StoredRun, read_marker
from peergrid.scenarios.results.summary import is_shared
from peergrid.scenarios.results.tables import workload_table
from peergrid.scenarios.results.trust import add_trust
from peergrid.scenarios.setup.own_code import own_orders
from peergrid.scenarios.spec.loading import load
from .result import Result
from .running import run_alone, without_sharing


def history_in(folder: Path, notify: Callable[[list[str]], None] = lambda notices: None) -> History:
    if not is_state(folder):
        return History.read(folder)
    live = LiveHistory(folder)
    notify(live.notices)
    return live.result._history


@contextmanager
def as_result(folder: Path) -> Iterator[Path]:
    if not is_state(folder):
        yield folder
        return
    with TemporaryDirectory() as result:
        LiveHistory(folder).result.save(result)
        yield Path(result)


def report(
    folder: str | os.PathLike[str],
    *,
    figures: str | os.PathLike[str] | None = None,
    notify: Callable[[str], object] = lambda notice: None,
) -> Path:
    """Write report.html in the folder of a run, sweep, study or live grid, and return its path.

    A run that was saved without its comparison under `local` is compared now. The folder `figures`
    gets each figure as SVG and PDF, and each table as CSV and LaTeX. `notify` gets any notices.
    """
    from peergrid.scenarios.report.page.writing import report_content, write_report

    folder, baseline = Path(folder), _LateBaseline(notify)
    if figures is not None:
        check_place(Path(figures))
    page = LiveHistory(folder).report() if is_state(folder) else write_report(folder, baseline)
    if figures is not None:
        from peergrid.scenarios.report.paper.writing import write_paper

        content = report_content(folder, baseline)
        for notice in write_paper(content, _summaries(folder), Path(figures)):
            notify(notice)
    return page


class _LateBaseline:
    """Runs `local` for a result that was saved without it, at most once."""

    def __init__(self, notify: Callable[[str], object]) -> None:
        self._notify = cache(lambda notice: notify(notice))  # each is given once
        self._alone: Result | None = None

    def __call__(self, run: StoredRun) -> pl.DataFrame:
        try:
            self._alone = alone = self._alone or self._run_alone(run)
        except InputError as error:
            self._notify(f"there is no comparison with local: {error}")
            raise
        add_trust(run.summary, alone._setup, alone._times()["wait"], is_shared(run.summary))
        return alone._times()

    def _run_alone(self, run: StoredRun) -> Result:
        scenario = load(run.folder / SCENARIO_FILE)
        if orders := own_orders(scenario):
            command = shlex.join(["peergrid", "run", str(run.folder / SCENARIO_FILE)])
            raise InputError(
                f"it would run {some(orders)}, and opening a result runs none of its code. "
                f"If you trust that code, repeat the run: {command}"
            )
        for notice in changes_since_result(scenario):
            self._notify(notice)
        changed = changed_inputs(run.summary["run"], scenario)
        kinds = input_files(without_sharing(scenario))
        # A workload that was only saved anew still has the same jobs, which is checked below.
        harmless = {None, "workload", "watch"}
        if others := [file for file in changed if kinds.get(Path(file)) not in harmless]:
            raise InputError(f"its inputs have changed since the run: {some(others)}")
        alone = run_alone(scenario)
        if not workload_table(alone._setup).collect().equals(run.workload):
            named = some(file for file in changed if kinds.get(Path(file)) == "workload")
            raise InputError(
                f"its workload files have changed since the run{named and ': '}{named}"
            )
        then, now = run.summary["sites"], alone.summary["sites"]
        if resized := [n for n in then if n in now and then[n]["cpus"] != now[n]["cpus"]]:
            raise InputError(f"the size inferred now is not that of the run, at {some(resized)}")
        return alone


def _summaries(folder: Path) -> list[dict[str, Any]]:
    """Of the run, or of those runs of a sweep that are still kept."""
    if not (folder / SWEEP_FILES[-1]).is_file():
        return [StoredRun(folder).summary]
    runs = read_marker(folder, SWEEP_FILES[-1], SWEEP_FORMAT)["runs"]
    trials = (Trial.read(folder / FOLDER / run["file"]) for run in runs)
    return [trial.summary for trial in trials if trial]
