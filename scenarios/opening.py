"""Writes the report of a result folder, of a live grid's state folder, or of a result in memory.

A folder is data, and may come from anyone. Nothing here runs or imports code that a folder names.
"""

import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from peergrid.policies.protocols.registry import SHIPPED
from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.experiments.sweeps.api import SweepResult
from peergrid.scenarios.experiments.sweeps.trial import FOLDER, Trial
from peergrid.scenarios.experiments.whatif.api import WhatIf
from peergrid.scenarios.live.history import LiveHistory
from peergrid.scenarios.live.state import is_state
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.report.paper.placing import check_place
from peergrid.scenarios.results.folder import (
    RUN_FILES,
    SCENARIO_FILE,
    SWEEP_FILES,
    SWEEP_FORMAT,
    WHATIF_RUNS,
    check_writable,
    kind_of_result,
    new_folder,
)
from peergrid.scenarios.results.gain import NO_RANGE
from peergrid.scenarios.results.history import History
from peergrid.scenarios.results.provenance import changed_inputs, changes_since_result, input_files
from peergrid.scenarios.results.stored import StoredRun, read_marker
from peergrid.scenarios.results.summary import is_shared
from peergrid.scenarios.results.tables import workload_table
from peergrid.scenarios.results.trust import add_trust
from peergrid.scenarios.setup.own_code import named_code, own_orders
from peergrid.scenarios.spec.loading import load
from peergrid.scenarios.spec.own import label
from peergrid.scenarios.spec.schema import Scenario
from .result import INPUTS_CHANGED, Result
from .running import Options, gain_from_sharing, prepare, run_alone, without_sharing

# A workload file may have changed and still hold the same jobs, so those are compared instead.
_HARMLESS = {None, "workload", "watch"}
InMemory = Result | SweepResult | WhatIf


def history_in(folder: Path, notify: Callable[[list[str]], None] = lambda notices: None) -> History:
    """Return the history of a result folder, or that of a live grid so far."""
    if not is_state(folder):
        return History.read(folder)
    live = LiveHistory(folder)
    notify(live.notices)
    return live.result._history


@contextmanager
def as_result(folder: Path) -> Iterator[Path]:
    """Yield the path of a result folder for `folder`.

    That is `folder` itself, unless it holds a live grid's state. Then the grid's result so far is
    saved in a temporary folder.
    """
    if not is_state(folder):
        yield folder
        return
    with TemporaryDirectory() as result:
        LiveHistory(folder).result.save(result)
        yield Path(result)


def report(
    folder: InMemory | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    figures: str | os.PathLike[str] | None = None,
    notify: Callable[[str], object] = lambda notice: None,
) -> Path:
    """Write the report of a result, as `peergrid report` does, and return the page's path.

        page = peergrid.report("results/demo", figures="paper")

    - `folder` holds the result of a run, a what-if, a sweep or a study, or a live grid's state. In
      its place, you can give what `run`, `sweep` or `whatif` returned.
    - `out` names the page, if it ends in `.html`. Otherwise it is a folder in which to save a
      result that is in memory, with its page. By default, the page is `report.html` in the folder
      where the result is saved. A result that is not saved gets a new folder under `results/`.
    - `figures` names a folder that gets each figure as SVG and PDF, and each table as CSV and
      LaTeX.
    - `notify` is called with the text of each notice. By default, notices are not shown.

    If a run lacks its comparison under `local` or the range of its gain, those are made now. Code
    that a folder's scenario names is never run, so it is safe to open a result that someone sent
    you.

    Raises `InputError` if the folder holds no result, or a damaged one.
    """
    paper, to = _path("figures", figures), _path("out", out)
    page = to if to and to.suffix.lower() in (".html", ".htm") else None
    if paper:
        check_place(paper)
    if page:
        check_writable(page.parent, ())
        if page.is_dir():
            raise InputError(f"out: {page} is a folder: name a file for the page")
    if isinstance(folder, str | os.PathLike):
        if to and not page:
            raise InputError(f"out: {folder} is saved already, so name a page that ends in .html")
        return _write(Path(folder), page, paper, notify, _LateBaseline(notify))
    if not isinstance(folder, InMemory):
        hint = ": run it first" if isinstance(folder, Scenario) else ""
        raise InputError(
            "report takes a result's folder, or what run, sweep or whatif returned, "
            f"not this {type(folder).__name__}{hint}"
        )
    with TemporaryDirectory() if page else nullcontext(to) as place:
        return _write(_saved(folder, place, notify), page, paper, notify, None)


def _path(argument: str, path: object) -> Path | None:
    if not (path is None or isinstance(path, str | os.PathLike)):
        raise InputError(f"{argument}: should be a path, not this {type(path).__name__}")
    return None if path is None else Path(path)


def _saved(result: InMemory, out: str | Path | None, notify: Callable[[str], object]) -> Path:
    """Return a folder that holds the result, with the comparison under `local` if it is a run's."""
    earlier = None if out else result._saves.latest()
    source = result._summary.source if isinstance(result, SweepResult) else result.summary["source"]
    folder = Path(out or earlier or new_folder(source))
    if isinstance(result, Result):
        check_writable(folder, RUN_FILES)
        known, result = len(result.summary["notices"]), result._compared
        for notice in result.summary["notices"][known:]:
            notify(notice)
        if earlier:
            result._save_comparison(folder)
    if not earlier:
        result.save(folder)
    return folder


def _write(
    folder: Path,
    page: Path | None,
    paper: Path | None,
    notify: Callable[[str], object],
    baseline: "_LateBaseline | None",
) -> Path:
    """Write the page of a saved result, and its figures and tables in the folder `paper`."""
    from peergrid.scenarios.report.page.writing import report_content, write_report

    if is_live := is_state(folder):
        written = LiveHistory(folder).report()
    if page or not is_live:
        written = write_report(folder, baseline, page)
    if paper:
        from peergrid.scenarios.report.paper.writing import write_paper

        content = report_content(folder, baseline)
        for notice in write_paper(content, _summaries(folder), paper):
            notify(notice)
    return written


class _LateBaseline:
    """Supplies the comparison with `local`, and the gain, for a result that was saved without them.

    It runs the result's jobs under the policy `local`, at most once. It raises InputError if that
    run would need the user's code, or if the inputs have changed since the result was made.
    """

    def __init__(self, notify: Callable[[str], object]) -> None:
        # The cache gives each notice only once.
        self._notify = cache(lambda notice: notify(notice))
        self._alone: Result | None = None
        self._read = cache(read_log)
        self._gain: dict[str, Any] | None = None

    def __call__(self, run: StoredRun) -> pl.DataFrame:
        try:
            alone = self._alone or self._run_alone(run)
        except InputError as error:
            lack = "comparison with local" if run.baseline is None else "range for the gain"
            self._notify(f"there is no {lack}: {error}")
            raise
        self._alone = alone
        if run.baseline is None:
            add_trust(run.summary, alone._setup, alone._times()["wait"], is_shared(run.summary))
        if is_shared(run.summary):
            self._gain = self._gain or self._find_gain(run, alone)
            run.summary |= self._gain
        return alone._times()

    def _find_gain(self, run: StoredRun, alone: Result) -> dict[str, Any]:
        shared = alone._setup  # Without recorded waits, only its jobs are needed.
        if shared.waiting:
            scenario = load(run.folder / SCENARIO_FILE)
            code = [label(name) for _, name in named_code(scenario) if name not in SHIPPED]
            changed = changed_inputs(run.summary["run"], scenario)
            kinds = input_files(scenario)
            changed = [file for file in changed if kinds.get(Path(file)) not in _HARMLESS]
            if code or changed:
                why = _needs_code(code, run) if code else f"{INPUTS_CHANGED}: {some(changed)}"
                self._notify(f"there is no range for the gain: {why}")
                return {"gain_notes": [f"{NO_RANGE}: {why}"]}
            shared = prepare(scenario, Options("inline"), self._read)
        waits = run.jobs["start"] - run.jobs["queued"]
        return gain_from_sharing(alone, shared, waits, run.summary["run"])

    def _run_alone(self, run: StoredRun) -> Result:
        scenario = load(run.folder / SCENARIO_FILE)
        if orders := own_orders(scenario):
            raise InputError(_needs_code(orders, run))
        for notice in changes_since_result(scenario):
            self._notify(notice)
        changed = changed_inputs(run.summary["run"], scenario)
        kinds = input_files(without_sharing(scenario))
        if others := [file for file in changed if kinds.get(Path(file)) not in _HARMLESS]:
            raise InputError(f"{INPUTS_CHANGED}: {some(others)}")
        alone = run_alone(scenario, read=self._read)
        if not workload_table(alone._setup).collect().equals(run.workload):
            named = some(file for file in changed if kinds.get(Path(file)) == "workload")
            problem = "its workload files have changed since the run"
            raise InputError(f"{problem}: {named}" if named else problem)
        then, now = run.summary["sites"], alone.summary["sites"]
        if resized := [n for n in then if n in now and then[n]["cpus"] != now[n]["cpus"]]:
            raise InputError(f"the size inferred now is not that of the run, at {some(resized)}")
        return alone


def _needs_code(names: list[str], run: StoredRun) -> str:
    command = shlex.join(["peergrid", "run", str(run.folder / SCENARIO_FILE)])
    return (
        f"it would run {some(names)}, and opening a result runs none of its code. "
        f"If you trust that code, repeat the run: {command}"
    )


def _summaries(folder: Path) -> list[dict[str, Any]]:
    """Return the summary of the run, or of each saved run of a what-if or a sweep."""
    if kind_of_result(folder) == "what-if":
        return [StoredRun(folder / name).summary for name in WHATIF_RUNS]
    if not (folder / SWEEP_FILES[-1]).is_file():
        return [StoredRun(folder).summary]
    runs = read_marker(folder, SWEEP_FILES[-1], SWEEP_FORMAT)["runs"]
    trials = (Trial.read(folder / FOLDER / run["file"]) for run in runs)
    return [trial.summary for trial in trials if trial]
