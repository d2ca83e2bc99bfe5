"""The section on trust: each site's waits when simulated alone, beside those in its log."""

from typing import Any

import polars as pl

from peergrid.policies.model.units import show_time
from peergrid.scenarios.results.stored import StoredRun
from peergrid.scenarios.results.trust import CLOSE, FAR_OFF, UNKNOWN
from .encodings import GREY, ORANGE, colours, lines, unit_for, x_axis, y_axis
from .figure import Figure
from .table import ReportColumn, ReportTable

SITES_SHOWN, GROUPS_SHOWN = 20, 20
_SIDES = (("recorded", "recorded in the log", ORANGE), ("simulated", "simulated alone", GREY))
_FIGURES = {"wait": "Mean", "median": "Median", "p90": "90th percentile"}


def fit_tables(run: StoredRun) -> list[ReportTable]:
    if not (fits := _fits(run)):
        return []
    caption = (
        f"Waits. A fit is good if the mean and the 90th percentile are within a factor of {CLOSE} "
        f"of the log's, and the median and each large group of jobs within {FAR_OFF}. It is poor "
        f"if one of the first two is off by over {FAR_OFF}, or many of the log's jobs do not run."
    )
    verdicts = ReportColumn("Fit", "text", [fit["verdict"] for fit in fits.values()])
    columns = [ReportColumn("Site", "text", list(fits)), verdicts, *_columns(list(fits.values()))]
    tables = [ReportTable("The model against the logs", caption, columns)]
    for key in ("partition", "size"):
        rows = [(name, group) for name, fit in fits.items() for group in _largest(fit, key)]
        if len(rows) > len(fits):
            labels = [
                ReportColumn("Site", "text", [name for name, _ in rows]),
                ReportColumn(key.capitalize(), "text", [group[key] for _, group in rows]),
            ]
            columns = [*labels, *_columns([group for _, group in rows])]
            tables.append(ReportTable(f"The model against the logs, by {key}", "", columns))
    return tables


def fit_by_week(run: StoredRun) -> Figure:
    figure = Figure(
        "fit", "Mean wait by week, recorded and simulated", "By when jobs joined the queue."
    )
    for name, fit in _fits(run).items():
        if len(weeks := fit["by_week"]) < 2:
            continue
        unit, length = unit_for(max(w[f"{side}_wait"] for w in weeks for side, _, _ in _SIDES))
        rows = [
            (label, week["week"], round(wait / length, 6), show_time(wait))
            for side, label, _ in _SIDES
            for week in weeks
            for wait in [week[f"{side}_wait"]]
        ]
        _, labels, inks = zip(*_SIDES, strict=True)
        chart = lines(
            x_axis(
                "week",
                "week of the run",
                {"zero": False, "nice": False, "padding": 8},
                tickMinStep=1,
            ),
            y_axis("wait", f"mean wait ({unit})"),
            colours("series", labels, inks),
            "'week ' + datum.week + ': ' + datum.label + '\\n' + datum.series",
            point={"size": 24},
        )
        table = pl.DataFrame(rows, ["series", "week", "wait", "label"], orient="row")
        figure.add(name, chart, weeks=table)
    return figure


def _fits(run: StoredRun) -> dict[str, dict[str, Any]]:
    fits = {name: site.get("fit") for name, site in run.summary["sites"].items()}
    judged = [name for name, fit in fits.items() if fit and fit["verdict"] != UNKNOWN]
    shown = set(sorted(judged, key=lambda name: -fits[name]["jobs"])[:SITES_SHOWN])
    return {name: fits[name] for name in judged if name in shown}


def _largest(fit: dict[str, Any], key: str) -> list[dict[str, Any]]:
    groups = fit.get(f"by_{key}", [])
    largest = sorted(groups, key=lambda group: -group["jobs"])[:GROUPS_SHOWN]
    return [group for group in groups if group in largest]


def _columns(rows: list[dict[str, Any]]) -> list[ReportColumn]:
    waits = (
        ReportColumn(f"{name}, {where}", "time", [row[f"{side}_{key}"] for row in rows])
        for key, name in _FIGURES.items()
        for side, where in (("recorded", "log"), ("simulated", "model"))
    )
    return [ReportColumn("Jobs", "count", [row["jobs"] for row in rows]), *waits]
