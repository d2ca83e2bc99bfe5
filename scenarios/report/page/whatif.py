"""The report of a what-if: its answer, the waits before and after, and the curve of any search."""

from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from peergrid.scenarios.results import whatif as words
from peergrid.scenarios.results.folder import WHATIF_RUNS
from peergrid.scenarios.results.stored import read_marker, read_stored
from peergrid.scenarios.results.summary import FORMAT
from peergrid.scenarios.results.tables import unescape_formulas
from .answer import wait_bars
from .encodings import BLUE, GREY
from .figure import Figure
from .table import ReportColumn, ReportTable
from .winners import Winners

_SERIES = {"before": GREY, "after": BLUE}
_BARS = {"mean_wait": "mean", **{f"p{n}_wait": f"{n}th percentile" for n in (90, 95)}}
_TEXTS = {"by": pl.String, "home": pl.String, "name": pl.String}


def content(folder: Path) -> dict[str, Any]:
    summary = read_marker(folder, "summary.json", FORMAT)
    read = partial(pl.read_csv, schema_overrides=_TEXTS, infer_schema_length=None)
    changes = read_stored(folder / "changes.csv", read)
    changes = changes.with_columns(unescape_formulas("home"), unescape_formulas("name"))
    winners = Winners(
        changes.rename({"wait_before": "wait_alone", "wait_after": "wait"}),
        "Change in mean wait",
        ("Before", "After"),
    )
    main, by_group = (
        _main_table(summary),
        [] if summary["compared"]["is_same"] else winners.tables(),
    )
    figures = [_before_and_after(summary), *([winners.figure()] if by_group else [])]
    return {
        "title": summary["source"],
        "headline": words.headline(summary),
        "warnings": list(words.warnings(summary)),
        "premises": list(words.premises(summary)),
        "explanation": list(words.explanation(summary, changes)),
        "trust": summary["trust"],
        "notes": summary["notices"],
        "repeat": "; ".join(f"(cd {n} && {summary[n]['run']['repeat']})" for n in WHATIF_RUNS),
        "tables": [main, *by_group],
        "figures": [figure for figure in figures if figure.views],
    }


def _main_table(summary: dict[str, Any]) -> ReportTable:
    names, then, now = zip(*words.rows(summary), strict=True)
    columns = [
        ReportColumn("Figure", "text", names),
        ReportColumn("Before", "text", then),
        ReportColumn("After", "text", now),
    ]
    caption = f"Waits are those of the {summary['compared']['jobs']:,} jobs that ran both ways."
    return ReportTable("Before and after", caption, columns)


def _before_and_after(summary: dict[str, Any]) -> Figure:
    figure = Figure("before_and_after", "Waits before and after", "Of the jobs that ran both ways.")
    compared = summary["compared"]
    bars = [(name, side, compared[side][key]) for side in _SERIES for key, name in _BARS.items()]
    if compared["jobs"]:
        chart, table = wait_bars("figure", list(_BARS.values()), _SERIES, bars, "wait")
        figure.add("", chart, f"{words.headline(summary)}.", waits=table)
    return figure
