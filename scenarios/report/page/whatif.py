"""The report of a what-if: its answer, the waits before and after, and the curve of any search."""

from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from peergrid.policies.model.units import show_time
from peergrid.scenarios.results import whatif as words
from peergrid.scenarios.results.folder import WHATIF_RUNS
from peergrid.scenarios.results.stored import read_marker, read_stored
from peergrid.scenarios.results.summary import FORMAT
from peergrid.scenarios.results.tables import unescape_formulas
from .answer import wait_bars
from .encodings import (
    BLUE,
    DARK,
    GREY,
    ORANGE,
    ROOMY,
    TIP,
    colours,
    keyed,
    unit_for,
    x_axis,
    y_axis,
)
from .figure import Figure
from .table import ReportColumn, ReportTable
from .winners import Winners

_SERIES = {"before": GREY, "after": BLUE}
_BARS = {"mean_wait": "mean", **{f"p{n}_wait": f"{n}th percentile" for n in (90, 95)}}
_OUTCOMES = ("meets the target", "misses it", "jobs cannot run")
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
    by_group = [] if summary["compared"]["is_same"] else winners.tables()
    figures = [_before_and_after(summary), *([winners.figure()] if by_group else [])]
    tables = [_main_table(summary), *by_group]
    if search := summary["search"]:
        figures.insert(0, _curve(search))
        tables.insert(1, _curve_table(search))
    return {
        "title": summary["source"],
        "headline": words.headline(summary),
        "is_loss": bool(summary["lost"]),
        "warnings": list(words.warnings(summary)),
        "premises": list(words.premises(summary)),
        "explanation": list(words.explanation(summary, changes)),
        "trust": summary["trust"],
        "notes": summary["notices"],
        "repeat": "; ".join(f"(cd {n} && {summary[n]['run']['repeat']})" for n in WHATIF_RUNS),
        "tables": tables,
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


def _curve_table(search: dict[str, Any]) -> ReportTable:
    headings, rows = words.curve(search)
    by_column = zip(headings, zip(*rows, strict=True), strict=True)
    columns = [ReportColumn(heading, "text", cells) for heading, cells in by_column]
    return ReportTable("The values that were tried", "", columns)


def _curve(search: dict[str, Any]) -> Figure:
    name, limit, key = words.target_name(search), search["limit"], search["key"]
    figure = Figure("search", "The search", "Each point is one simulation.")
    points = [
        point | {"model": words.MODELS[model]}
        for model, own in search["models"].items()
        for point in own["curve"]
        if point["figure"] is not None
    ]
    # Values far beyond the answer would squeeze the part that matters into a corner.
    answers = [own["found"] for own in search["models"].values() if own["found"] is not None]
    if len(answers) == len(search["models"]):
        reach = max(answers) + max(2 * (max(answers) - min(p["value"] for p in points)), 2)
        shown = [point for point in points if point["value"] <= reach]
        if len(shown) < len(points):
            points = shown
            figure.caption += " Much larger values are only in the table."
    if not points:
        return figure
    unit, length = unit_for(max(limit, *(point["figure"] for point in points)))
    title, step, show = key, 1.0, words.writer_of(search)
    if search["is_duration"]:
        own_unit, step = unit_for(max(point["value"] for point in points))
        title = f"{key} ({own_unit})"
    rows = [
        {
            "value": point["value"] / step,
            "wait": round(point["figure"] / length, 6),
            "model": point["model"],
            "outcome": _OUTCOMES[2 if point["turns_jobs_away"] else 0 if point["meets"] else 1],
            "tip": f"{key} = {show(point['value'])}: {show_time(point['figure'])}",
        }
        for point in points
    ]
    models = list(dict.fromkeys(row["model"] for row in rows))
    outcomes = [one for one in _OUTCOMES if any(row["outcome"] == one for row in rows)]
    shapes = [("circle", "triangle-up", "cross")[_OUTCOMES.index(one)] for one in outcomes]
    whole = {"tickMinStep": 1} if all(row["value"].is_integer() for row in rows) else {}
    y = y_axis("wait", f"{name} ({unit})", ROOMY)
    colour = colours("model", models, (BLUE, ORANGE)[: len(models)], symbolType="stroke")
    encoding = {
        "x": x_axis("value", title, {"zero": False, "padding": 12}, **whole),
        "y": y,
        "color": colour if len(models) > 1 else {"value": BLUE},
    }
    marks = {"shape": keyed("outcome", outcomes, shapes, symbolFillColor=DARK)} | TIP
    of_target = {"data": {"name": "target"}, "encoding": {"y": y}}
    label = {"text": f"target: {show_time(limit)}", "align": "right", "dy": -7, "x": "width"}
    layers = [
        {"mark": {"type": "rule", "strokeDash": [6, 4], "color": DARK}} | of_target,
        {"mark": {"type": "line", "strokeWidth": 1.8}, "encoding": encoding},
        {
            "mark": {"type": "point", "filled": True, "size": 70, "opacity": 1},
            "encoding": encoding | marks,
        },
        {"mark": {"type": "text"} | label} | of_target,
    ]
    target = pl.DataFrame({"wait": [limit / length]})
    note = f"{words.finding(search)}."
    figure.add("", {"layer": layers}, note, curve=pl.DataFrame(rows), target=target)
    return figure
