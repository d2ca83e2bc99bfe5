"""The section on a protocol's own metrics: a table of them all, and a figure for each series."""

import numpy as np
import polars as pl

from peergrid.policies.model.units import show_number
from peergrid.scenarios.results.metrics import COUNTER, SERIES
from peergrid.scenarios.results.stored import StoredRun
from .encodings import COLOURS, colours, lines, literal, number, rounded, unit_for, x_axis, y_axis
from .figure import Figure
from .table import ReportColumn, ReportTable

POINTS, VIEWS, FIGURES = 400, 20, 40
_NUMBER_IS = {COUNTER: "total", SERIES: "mean"}


def metric_tables(run: StoredRun) -> list[ReportTable]:
    """The table of metrics, or none if the protocol declares no metrics."""
    if not (numbers := run.summary.get("metrics")):
        return []
    kinds = dict(run.metrics.select("metric", "kind").unique("metric").rows())
    columns = {
        "Metric": list(numbers),
        "Value": [show_number(value) for value in numbers.values()],
        "Unit": [run.summary["metric_units"][name] for name in numbers],
        "As": [_NUMBER_IS.get(kinds.get(name, ""), "never occurred") for name in numbers],
    }
    caption = "The protocol's own, over all sites. metrics.csv has each count and sample."
    if list(kinds.values()).count(SERIES) > FIGURES:
        caption += f" The first {FIGURES} series have a figure."
    texts = [ReportColumn(heading, "text", cells) for heading, cells in columns.items()]
    return [ReportTable("Metrics", caption, texts)]


def series_figures(run: StoredRun) -> list[Figure]:
    samples = run.metrics.filter(kind=SERIES)
    by_name = samples.partition_by("metric", as_dict=True)
    units = run.summary.get("metric_units", {})
    names = [name for name in units if (name,) in by_name][:FIGURES]
    return [_figure(name, units[name], by_name[name,]) for name in names]


def _figure(name: str, unit: str, samples: pl.DataFrame) -> Figure:
    figure = Figure(f"series.{name}", f"Series: {name}", "The samples that the protocol recorded.")
    times = samples["time"].to_numpy()
    time_unit, length = unit_for(np.ptp(times))
    sites = samples.partition_by("site")
    if len(samples) > POINTS:
        figure.caption += f" Where a line has over {POINTS}, it shows means over that many spans."
    if len(sites) > VIEWS:
        figure.caption += f" The first {VIEWS} of {len(sites):,} sites can be chosen."
    views = [(rows["site"][0], [rows]) for rows in sites[:VIEWS]]
    if len(sites) > len(COLOURS):
        views.insert(0, ("all sites", [samples.with_columns(site=pl.lit("all sites"))]))
    elif len(sites) > 1:
        views.insert(0, ("all sites", sites))
    tip = (
        f"datum.site + ': ' + {number('datum.value', 5)} + {literal(f' {unit or name}')}"
        f" + '\\nat ' + {number('datum.time')} + ' {time_unit}'"
    )
    for view, parts in views:
        chart = lines(
            x_axis("time", f"time ({time_unit})", {"zero": False, "nice": False, "padding": 6}),
            y_axis("value", f"{name} ({unit})" if unit else name),
            colours("site", [rows["site"][0] for rows in parts]),
            tip,
            strokeWidth=1.2,
            point={"size": 12},
        )
        figure.add(view, chart, samples=pl.concat(_line(rows, length) for rows in parts))
    return figure


def _line(rows: pl.DataFrame, length: int) -> pl.DataFrame:
    site, time = rows["site"][0], pl.col("time")
    if len(rows) > POINTS:
        span = ((time - time.min()) / (time.max() - time.min()) * POINTS).fill_nan(0).floor()
        rows = rows.group_by(span=span, maintain_order=True).agg(pl.mean("time", "value"))
    times, values = rounded(rows["time"] / length, 7), rounded(rows["value"])
    return pl.DataFrame({"site": site, "time": times, "value": values})
