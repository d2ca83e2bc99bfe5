"""`peergrid.sweep`: the command's sweep, which takes Python values and returns polars tables."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from peergrid.scenarios.display import as_html
from peergrid.scenarios.errors import InputError, unknown
from peergrid.scenarios.progress import progress_bar
from peergrid.scenarios.result import make_report
from peergrid.scenarios.results.folder import SWEEP_FILES, Saves
from peergrid.scenarios.results.rivals import SweepRow
from peergrid.scenarios.results.trust import GOOD
from peergrid.scenarios.running import Options
from peergrid.scenarios.spec.loading import Loadable, as_scenario
from .comparison import runs_table
from .summary import SweepSummary
from .sweep import MOST_WINDOWS, Sweep, seeds_from
from .variants import Axes, axes_of, variants_along

if TYPE_CHECKING:
    from peergrid.scenarios.report.notebook.figures import Figures

_PAIR_COLUMNS = pl.Schema(
    {"against": str, "change": float, "low": float, "high": float, "repeats": int, "verdict": str}
    | {"lost_change": float}
)


class SweepResult:
    """What `peergrid.sweep` found.

    `answer` is the conclusion, as text. `warnings` lists lost jobs and the reasons not to trust the
    conclusion, and `notices` lists the other remarks that the command would print.

    In each table, a varied key is a column. It holds numbers if all the key's values are numbers.
    """

    def __init__(self, summary: SweepSummary, axes: Axes, notices: Sequence[str]) -> None:
        self.answer = " ".join(summary.answer)
        fit = [] if summary.verdict == GOOD else summary.trust
        self.warnings = [*summary.doubts, *fit, *summary.losses, *summary.unsettled]
        self.notices = [*notices, *summary.idle]
        self._rivals, self._axes = summary.rivals, axes
        self._summary, self._saves = summary, Saves(SWEEP_FILES)

    @cached_property
    def figures(self) -> "Figures":
        """The report's figures by name, such as `"wait_and_response"`."""
        from peergrid.scenarios.report.notebook.figures import figures_of

        return figures_of(self.save)

    @cached_property
    def runs(self) -> pl.DataFrame:
        """A table with a row for each run, which holds what sweep.csv does."""
        return self._typed(runs_table(self._rivals.rows))

    @cached_property
    def pairs(self) -> pl.DataFrame:
        """A table that compares rivals: variants that run the same jobs and differ in one key.

        A row has the variant's keys, and its rival's value in `against`. `change` is the difference
        in mean wait, in seconds, and `low` and `high` are the ends of its 95% interval. `repeats`
        counts the seeds or windows, `verdict` is the finding in words, and `lost_change` is the
        difference in the share of jobs lost.
        """
        rows = [pair.variant | pair.as_json() for pair in self._rivals.pairs()]
        return self._table(rows, _PAIR_COLUMNS)

    def means(self, column: str = "mean_wait") -> pl.DataFrame:
        """Return a table with each variant's `mean` of a column of `runs`.

        `low` and `high` are the ends of the mean's 95% interval. They are null if the runs do not
        differ.
        """
        rivals, rows = self._rivals, []
        figures = [
            name
            for name, kind in self.runs.schema.items()
            if not kind.is_(pl.String()) and name not in rivals.keys
        ]
        if column not in figures:
            raise InputError(unknown("column of figures", column, figures))
        for variant in rivals.variants:
            estimate = rivals.mean(variant, column)
            low, high = estimate.interval or (None, None)
            label: SweepRow = dict(zip(rivals.keys, variant, strict=True))
            rows.append(label | {"mean": estimate.mean, "low": low, "high": high})
        return self._table(rows, pl.Schema({"mean": float, "low": float, "high": float}))

    def save(self, folder: str | os.PathLike[str], *, report: bool = False) -> None:
        """Write the sweep's files in `folder`. With `report=True`, `report.html` is written too.

        A later sweep reuses these runs only if this one was given an `out`.
        """
        self._summary.save(Path(folder))
        self._saves.add(Path(folder))
        if report:
            make_report(Path(folder))

    def _table(self, rows: Sequence[SweepRow], columns: pl.Schema) -> pl.DataFrame:
        return self._typed(pl.DataFrame(rows, {**dict.fromkeys(self._axes, pl.String), **columns}))

    def _typed(self, table: pl.DataFrame) -> pl.DataFrame:
        """Replace a varied key's labels by its values, if all are numbers or all are booleans."""
        for key, values in self._axes.items():
            kinds = set(map(type, values.values()))
            if kinds <= {int, float} or kinds == {bool}:
                typed = pl.Series(values.values(), dtype=pl.Float64 if float in kinds else None)
                table = table.with_columns(table[key].replace_strict(list(values), typed))
        return table

    def _repr_html_(self) -> str:
        notices = [notice for notice in self.notices if notice not in self._summary.idle]
        return as_html(self._summary.overview(), notices)

    def __repr__(self) -> str:
        return f"<SweepResult of {len(self._rivals.rows)} runs>"


def sweep(
    scenario: Loadable,
    vary: Mapping[str, Iterable[object]] | None = None,
    *,
    seeds: int | None = None,
    windows: int | None = None,
    engine: str = "inline",
    actors: str | int = "auto",
    time_scale: float | None = None,
    address: str | None = None,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    report: bool = True,
    progress: bool | None = None,
) -> SweepResult:
    """Run every combination of some values under several seeds or windows, and compare them.

        found = peergrid.sweep(peergrid.load("demo"), {"grid.policy": ["local", "sender"]})
        print(found.answer, found.means("mean_wait"))

    - `scenario` is what `peergrid.load` returns, or a dict or a file for it to load.
    - `vary` maps each scenario key to the values to try. A key may also be "engine" or "actors".
      A value may be anything that `load` takes for that key, such as a class, a frame or a graph.
      To choose the labels of such values, give a dict: `{"topology": {"ring": one, "star": two}}`.
    - `seeds` is how many seeds to run each variant under, which is 3 by default. They count up from
      `seed`, or from the scenario's seed.
    - `windows` cuts the logs into that many spans, which take the place of the seeds.
    - `engine`, `actors` and `time_scale` apply to each run, as in `peergrid.run`.
    - `address` names the Ray cluster to join. Each run is a Ray task, whatever its engine.
    - `out` is a folder for the results, and without it no files are written. A sweep reuses the
      runs that it finds there, so an interrupted one can be resumed. A run is reused only if its
      frames, graphs and code are the same. `report=False` leaves out report.html.
    - `progress` says whether a bar is shown, as in `peergrid.run`.

    The result has the conclusion as `answer`, the lists `warnings` and `notices`, and the tables
    `runs`, `pairs` and `means()`. It also has `figures`. If a run fails, `RunError` is raised once
    the others are done.
    """
    if not (seeds is None or (isinstance(seeds, Integral) and int(seeds) >= 1)):
        raise InputError(f"seeds: should be how many, from 1 on, not {seeds!r}")
    if not (windows is None or windows in range(2, MOST_WINDOWS + 1)):
        raise InputError(f"windows: should be how many, from 2 to {MOST_WINDOWS}, not {windows!r}")
    base = as_scenario(scenario, seed)
    axes = axes_of(vary or {})
    variants = variants_along(base, Options(engine, actors, time_scale, address), axes)
    folder = None if out is None else Path(out)
    runs = Sweep(variants, seeds_from(base.seed, seeds, windows), folder, int(windows or 0))
    with progress_bar("runs", len(runs.all_runs), progress) as bar:
        runs.finish(address, bar)
    summary = SweepSummary(runs)
    found = SweepResult(summary, axes, runs.notices)
    if folder:
        found.save(folder, report=report)
    summary.require_no_failure()
    return found
