"""The report of a sweep or a study: its tables, and a chart of each figure by variant."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl

from peergrid.scenarios.results.folder import SWEEP_FORMAT
from peergrid.scenarios.results.intervals import Estimate
from peergrid.scenarios.results.rivals import (
    LOST,
    METRIC,
    RATIOS,
    RESPONSE,
    WAIT,
    WHOLE_WAIT,
    WINDOW_WAIT,
    Rivals,
    about_intervals,
    findings,
    losses,
)
from peergrid.scenarios.results.stored import read_marker, read_stored
from peergrid.scenarios.results.tables import unescape_formulas
from .figure import COLOURS, Figure, Trace, axis, names_axis, rounded, text, unit_for
from .sweep_tables import NUMBERS, further_columns, sweep_tables

LOG_ABOVE = 100  # An axis is logarithmic if its largest mean is over this many times its least.
_SHOWN = {
    "Lost jobs": {LOST: "jobs lost (%)"},
    "Wait and response": {
        WAIT: "mean wait",
        RESPONSE: "mean response",
        "max_wait": "longest wait",
        "nawt": "wait over local's (NAWT)",
        "nart": "response over local's (NART)",
        "mean_bounded_slowdown": "mean bounded slowdown",
    },
    "Work done": {
        "utilization": "utilization (%)",
        "completed_share": "jobs completed (%)",
        "makespan": "makespan",
        "wasted_share": "work wasted (%)",
        "replans": "re-plans",
    },
    "Traffic": {
        "migrated_job_share": "jobs moved (%)",
        "messages": "messages",
        "transfer_share": "transfer time over response (%)",
        "busiest_peer_load": "load of the busiest peer (%)",
    },
}
_TIMES = (WAIT, RESPONSE, "max_wait", "makespan")


def content(folder: Path) -> dict[str, Any]:
    about = read_marker(folder, "sweep.json", SWEEP_FORMAT)
    keys = [key for key in about["runs"][0] if key not in ("scenario", "file")]
    shown = _SHOWN | further_columns(about)
    figures = [column for columns in shown.values() for column in columns]

    def read(file: Any) -> pl.DataFrame:
        table = pl.read_csv(file, infer_schema=False)
        numbers = (pl.col(c).cast(pl.Float64) for c in {*figures, *NUMBERS} & set(table.columns))
        return table.with_columns(*numbers, *map(unescape_formulas, [*keys, "seed", "error"]))

    runs = read_stored(folder / "sweep.csv", read)
    if LOST not in runs.columns and "ran_share" in runs.columns:
        runs = _upgraded(runs)
    rivals = Rivals(runs.to_dicts(), keys)
    caption = " ".join([about_intervals(rivals), *losses(rivals)])
    charts = [Figure(title, caption) for title in shown]
    for chart in charts:
        for column, name in shown[chart.title].items():
            if column in runs.columns and runs[column].abs().max():
                _add_view(chart, rivals, column, name)
    return {
        "doubts": [],  # An older sweep.json lacks these five keys.
        "unsettled": [],
        "fit": [],
        "idle": [],
        "verdict": None,
        **about,
        "losses": losses(rivals),
        "answer": findings(rivals),
        "failures": runs.drop_nulls("error").select(*keys, rivals.repeat, "error").rows(),
        "notes": about["notices"],
        "tables": sweep_tables(about, rivals),
        "figures": [chart for chart in (_curves(about.get("curves", ())), *charts) if chart.views],
    }


def _upgraded(runs: pl.DataFrame) -> pl.DataFrame:
    """Convert the rows of an older sweep.csv to the present columns.

    Its ratios covered only the jobs that no variant lost, so they are kept only where those were
    all the jobs.
    """
    covers_all = pl.col("common_jobs").cast(pl.Float64) == pl.col("jobs")
    return runs.with_columns(
        (1 - pl.col("ran_share")).alias(LOST),
        *(pl.when(covers_all).then(ratio) for ratio in RATIOS if ratio in runs.columns),
        *([pl.col(WAIT).alias(WINDOW_WAIT)] if WHOLE_WAIT in runs.columns else []),
    )


def _curves(stored: Iterable[dict[str, Any]]) -> Figure:
    chart = Figure(
        "Growth", "Means over the seeds. Both axes are logarithmic, so a 0 is not shown."
    )
    for curves in stored:
        lines = enumerate(curves["lines"].items())
        chart.add(
            curves["y_title"],
            (_line(number, name, points) for number, (name, points) in lines),
            height=420,
            xaxis=axis(curves["x_title"], type="log"),
            yaxis=axis(curves["y_title"], type="log"),
        )
    return chart


def _line(number: int, name: str, points: list[list[float | None]]) -> Trace:
    """Return one line of a chart. Once the colours run out, dashes tell the lines apart."""
    turn, colour = divmod(number, len(COLOURS))
    return {
        "name": text(name),
        "mode": "lines+markers",
        "x": [x for x, _ in points],
        "y": rounded(y for _, y in points),
        "line": {"color": COLOURS[colour], "dash": "dash" if turn else "solid"},
        "marker": {"symbol": "square" if turn else "circle"},
    }


def _add_view(chart: Figure, rivals: Rivals, column: str, name: str) -> None:
    """Add a view that shows each variant's mean of one column.

    If the sweep varies several keys, each value of the first key gets its own colour.
    """
    keys = rivals.keys
    estimates = {variant: rivals.mean(variant, column) for variant in rivals.variants}
    means = [estimate.mean or 0 for estimate in estimates.values()]
    is_share = name.endswith("(%)") and not column.startswith(METRIC)
    scale, title = 100.0 if is_share else 1.0, text(name)
    if column in _TIMES:
        unit, length = unit_for(max(means))
        scale, title = 1 / length, f"{name} ({unit})"
    series: dict[str, dict[str, Estimate]] = {}
    for values, estimate in estimates.items():
        colour, row = (values[0], values[1:]) if len(keys) > 1 else ("", values)
        series.setdefault(text(colour), {})[text(", ".join(row)) or "all"] = estimate
    is_log = min(means) > 0 and max(means) > LOG_ABOVE * min(means)
    chart.add(
        name,
        (_dots(label, rows, scale) for label, rows in series.items()),
        height=max(220, 110 + 22 * len(estimates)),
        xaxis=axis(title, type="log" if is_log else "linear", rangemode="tozero"),
        yaxis=names_axis(text(", ".join(keys[1:] or keys)), autorange="reversed"),
        scattermode="group",
        scattergap=0.3,
    )


def _dots(name: str, rows: dict[str, Estimate], scale: float) -> Trace:
    def reach(end: int) -> list[float | None]:
        return rounded(
            abs(e.interval[end] - (e.mean or 0)) * scale if e.interval else None
            for e in rows.values()
        )

    return {
        "name": name,
        "mode": "markers",
        "orientation": "h",
        "y": list(rows),
        "x": rounded(estimate.mean and estimate.mean * scale for estimate in rows.values()),
        "error_x": {"array": reach(1), "arrayminus": reach(0), "symmetric": False},
        "marker": {"size": 9},
    }
