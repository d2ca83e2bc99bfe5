"""`Result`, which a run returns, and the writing of its files.

Its names that begin with `_` are hidden from users, but the rest of `scenarios` may use them.
"""

import json
import os
from collections.abc import Callable, Iterable
from copy import copy, deepcopy
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import polars as pl

from peergrid.peers.outcome import Progress
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.results.changes import changes_table
from peergrid.scenarios.results.findings import Findings
from peergrid.scenarios.results.history import History
from peergrid.scenarios.results.inputs import source_file, write_scenario
from peergrid.scenarios.results.messages import Messages
from peergrid.scenarios.results.overview import run_overview
from peergrid.scenarios.results.parts import with_parts_joined
from peergrid.scenarios.results.provenance import changed_inputs, input_files
from peergrid.scenarios.results.summary import is_shared
from peergrid.scenarios.results.tables import (
    ROWS_AT_ONCE,
    Tables,
    allocations_tables,
    as_csv_cells,
    escape_formulas,
    in_seconds,
    jobs_tables,
    workload_table,
)
from peergrid.scenarios.results.waiting import waiting_table
from peergrid.scenarios.setup.own_code import code_in_memory, own_orders
from peergrid.scenarios.setup.setup import Setup
from peergrid.scenarios.spec.own import label
from .columns import IS_MEASURED
from .display import as_html
from .errors import later_step, some
from .progress import progress_bar
from .results import folder as files
from .results import history as history_file

if TYPE_CHECKING:
    from peergrid.scenarios.report.notebook.figures import Figures

INPUTS_CHANGED = "its inputs have changed since the run"


class Result:
    """The outcome of a run, as `peergrid.run` returns it.

        result = peergrid.run(peergrid.load("demo"), engine="inline")
        print(result.summary["mean_wait"])
        print(result.jobs.group_by("site").len())
        result.save("results/demo", report=True)

    `summary` is a dict with the keys of `summary.json`. `jobs`, `allocations`, `faults`, `shares`,
    `metrics` and `workflows` are polars tables with the columns of the CSV files of those names.
    Times are seconds on the scenario's clock. In a notebook, it shows what `peergrid run` prints.
    """

    def __init__(
        self, setup: Setup, findings: Findings, add_baseline: Callable[["Result", Progress], None]
    ) -> None:
        self.summary = findings.summary
        self._findings = findings
        self._setup = setup
        self._faults = findings.faults
        self._shares = findings.shares
        self._metrics = findings.metrics
        self._workflows = findings.workflows
        self._add_baseline = add_baseline  # It is passed in, since this module cannot run anything.
        self._baseline: pl.DataFrame | None = None
        self._messages: Messages | None = None
        self._saves = files.Saves(files.RUN_FILES)

    @cached_property
    def jobs(self) -> pl.DataFrame:
        """A row for each job, with its state, its site and its times, as in `jobs.csv`.

        It also has each job's `wait` and `response`, whose means are the summary's. They are null
        for a job that did not run or is not measured. A split job has them in its last part's row.
        """
        jobs = in_seconds(pl.concat(jobs_tables(self._setup, self._tables)))
        return jobs.hstack(self._times().select(pl.all().round(6)))

    @cached_property
    def figures(self) -> "Figures":
        """The report's figures by name, such as `"timeline"`. Each is made when it is first used.

        Some compare the run with one under `local`. To use or list those makes that run, once.
        """
        from peergrid.scenarios.report.notebook.figures import figures_of

        return figures_of(self._save_compared, self.save if self._lacks_comparison() else None)

    @cached_property
    def allocations(self) -> pl.DataFrame:
        """A row for each unbroken stay on nodes, wasted ones included, as in `allocations.csv`."""
        return in_seconds(pl.concat(allocations_tables(self._setup, self._tables)))

    @property
    def faults(self) -> pl.DataFrame:
        """A row for each fault that struck, with what it cost, as in `faults.csv`."""
        return in_seconds(self._faults)

    @property
    def shares(self) -> pl.DataFrame | None:
        """What agreements promised and delivered, as in `shares.csv`, or None if there are none."""
        return None if self._shares is None else in_seconds(self._shares)

    @property
    def metrics(self) -> pl.DataFrame | None:
        """A protocol's own counts and samples, as in `metrics.csv`, or None if it declares none."""
        return None if self._metrics is None else in_seconds(self._metrics)

    @cached_property
    def workflows(self) -> pl.DataFrame | None:
        """Each workflow's makespan and critical path, as in `workflows.csv`, or None with none."""
        return None if self._workflows is None else in_seconds(self._workflows)

    @cached_property
    def messages(self) -> pl.DataFrame | None:
        """A row for each message and receiver, as in `messages.parquet`, or None with no trace."""
        return None if self._messages is None else self._messages.table()

    def save(self, folder: str | os.PathLike[str], *, report: bool = False) -> None:
        """Write the result's files in `folder`, which is made if it does not exist.

        An earlier result there is replaced only once this one is whole, and other files are left
        alone. With `report=True`, `report.html` is written too. `save` does not run the comparison
        with `local`. To add that to the report, call `peergrid.report(result)`.

        Raises `InputError` if the folder cannot be used, as when a file that is not from an earlier
        result would be overwritten, and `RunError` if writing fails.
        """
        setup, made = self._setup, self._findings.files
        with files.replacing(Path(folder), files.RUN_FILES) as draft:
            for name, contents in made.items():
                (draft / name).write_bytes(contents)
            if files.WORKLOAD_FILE not in made:
                write_job_tables(setup, self._tables, draft)
            if history_file.FILE not in made:
                self._history.write(draft / history_file.FILE)
            if (shares := self._shares) is not None:
                _write_csv(lambda: [shares], draft / "shares.csv")
            if (metrics := self._metrics) is not None:
                _write_csv(lambda: [metrics], draft / "metrics.csv")
            if (workflows := self._workflows) is not None:
                _write_csv(lambda: [workflows], draft / "workflows.csv")
            if len(faults := self._faults):
                _write_csv(lambda: [faults], draft / "faults.csv")
            if self._messages is not None:
                self._messages.write(draft / files.MESSAGES_FILE)
            write_scenario(setup, draft / files.SCENARIO_FILE, Path(folder))
            self._write_comparison(draft)
        self._saves.add(Path(folder))
        if report:
            make_report(Path(folder))

    def _lacks_comparison(self) -> bool:
        return self._baseline is None and is_shared(self.summary)

    @cached_property
    def _compared(self) -> "Result":
        """A copy of the result that has its comparison with `local`, or a notice of why not.

        It is a copy, so that looking at a figure never changes the summary that the user holds.
        """
        if not self._lacks_comparison():
            return self
        compared = copy(self)
        compared.summary = deepcopy(self.summary)
        if changed := self._changed_inputs():
            lack = f"there is no comparison with local: {INPUTS_CHANGED}: {some(changed)}"
            compared.summary["notices"].append(lack)
            return compared
        with progress_bar("runs to compare", len(self._setup.jobs), shown=None) as progress:
            self._add_baseline(compared, progress)
        return compared

    def _changed_inputs(self) -> list[str]:
        """Name what a run under `local` would read again, and is no longer as it was in this run.

        Of the user's code, that run uses only queue orders.
        """
        scenario, then = self._setup.scenario, self._setup.grid.code
        kinds, changed = input_files(scenario), changed_inputs(self.summary["run"], scenario)
        # The source of a class or a function is among the inputs, but is no file to read again.
        sources = {source_file(key, code).saved_as for (key, _), code in then.items()}
        changed = [file for file in changed if file not in sources]
        if not own_orders(scenario):
            return [file for file in changed if kinds.get(Path(file)) not in ("code", "watch")]
        now = code_in_memory(scenario)
        orders = (key for key in now if key[0] == "order")
        return changed + [label(key[1]) for key in orders if now[key].digest != then[key].digest]

    def _save_compared(self, folder: Path) -> None:
        self._compared.save(folder)

    @cached_property
    def _tables(self) -> Tables:
        tables = self._findings.tables
        return tables if isinstance(tables, Tables) else tables.unpack()

    @cached_property
    def _history(self) -> History:
        return self._findings.history or History.of_bytes(self._findings.files[history_file.FILE])

    def _save_comparison(self, folder: Path) -> None:
        """Add the comparison with `local` to a result that is already saved.

        The summary is written again too, since it now has the verdict on the model's fit to the
        logs.
        """
        with files.replacing(folder, files.COMPARISON_FILES) as draft:
            self._write_comparison(draft)
        self._saves.add(folder)

    def _write_comparison(self, draft: Path) -> None:
        if self._baseline is not None:
            self._baseline.write_parquet(draft / files.BASELINE_FILE)
            write_groups(self._changes(self._baseline["wait"]), draft / "changes.csv")
        # Waits are explained with the verdict, so that a failure there cannot lose the result.
        if "trust" in self.summary and (waiting := waiting_table(self._setup)) is not None:
            write_groups(waiting, draft / files.WAITING_FILE)
        # `json` is many times slower if it indents, which matters with thousands of sites.
        summary = msgspec.json.format(json.dumps(self.summary, allow_nan=False), indent=2)
        (draft / "summary.json").write_text(summary + "\n", encoding="utf-8")

    def _times(self) -> pl.DataFrame:
        """Return each job's wait and response time in seconds.

        Both are null for a job that did not run or is not measured. The times of a split job are
        in the row of its last part.
        """
        since_submit = pl.col("start", "returned") / SECOND - pl.col("submit") / SECOND
        since_submit = pl.when(IS_MEASURED).then(since_submit)
        return (
            with_parts_joined(self._tables.jobs)
            .select(since_submit)
            .rename({"start": "wait", "returned": "response"})
        )

    def _changes(self, alone: pl.Series) -> pl.DataFrame:
        workload = workload_table(self._setup).collect()
        return changes_table(workload, self._times()["wait"], alone, self.summary["sites"])

    def _repr_html_(self) -> str:
        return as_html(run_overview(self.summary), self.summary["notices"])

    def __repr__(self) -> str:
        return "<Result of {policy}: {states}, mean wait {mean_wait}>".format_map(self.summary)


def make_report(folder: Path) -> None:
    """Write the report of a saved result. If that fails, the error says how to try again."""
    with later_step("the report", folder):
        from peergrid.scenarios.report.page.writing import write_report

        write_report(folder)


def write_job_tables(setup: Setup, tables: Tables, folder: Path) -> None:
    """Write the files that have a row for each job or stay, which are the large ones."""
    _write_csv(lambda: jobs_tables(setup, tables), folder / "jobs.csv")
    _write_csv(lambda: allocations_tables(setup, tables), folder / "allocations.csv")
    # By default the groups of rows would follow the parts in which the jobs were drawn.
    workload_table(setup).sink_parquet(
        folder / files.WORKLOAD_FILE, compression="lz4", row_group_size=history_file.ROWS_PER_GROUP
    )


def write_groups(groups: pl.DataFrame, path: Path) -> None:
    escaped = groups.with_columns(escape_formulas("home"), escape_formulas("name"))
    escaped.write_csv(path, float_scientific=False)


def _write_csv(tables: Callable[[], Iterable[pl.DataFrame]], path: Path) -> None:
    """Write batches of rows as one file.

    `tables` may be called twice, since the first batch's format depends on the later ones.
    """
    with path.open("wb") as file:
        for number, table in enumerate(tables()):
            may_go_on = not number and len(table) == ROWS_AT_ONCE
            later = islice(tables(), 1, None) if may_go_on else ()
            as_csv_cells(table, later).write_csv(file, include_header=not number)
