"""The report of a sweep or study: its table, and each figure by variant, with intervals."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from peergrid.scenarios.results.folder import SWEEP_FORMAT
from peergrid.scenarios.results.intervals import Estimate
from peergrid.scenarios.results.stored import read_marker, read_stored
from peergrid.scenarios.results.tables import restored
from peergrid.scenarios.units import show_time
from .figure import Figure, Trace, axis, names_axis, rounded, text, unit_for

Variants = dict[tuple[Any, ...], pl.DataFrame]
LOG_ABOVE = 100  # the ratio of the largest mean to the least
_WAIT = "common_mean_wait"
_SHOWN = {
    "Wait and response": {
        _WAIT: "mean wait",
        "common_mean_response": "mean response",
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
_TIMES = (_WAIT, "common_mean_response", "max_wait", "makespan")


def content(folder: Path) -> dict[str, Any]:
    about = read_marker(folder, "sweep.json", SWEEP_FORMAT)
    keys = [key for key in about["runs"][0] if key not in ("scenario", "file")]
    figures = [column for columns in _SHOWN.values() for column in columns]

    def read(file: Any) -> pl.DataFrame:
        table = pl.read_csv(file, infer_schema=False)
        numbers = (pl.col(c).cast(pl.Float64) for c in figures if c in table.columns)
        return table.with_columns(*numbers, *map(restored, [*keys, "seed", "error"]))

    runs = read_stored(folder / "sweep.csv", read)
    variants = runs.partition_by(keys, as_dict=True) if keys else {(): runs}
    charts = [Figure(title) for title in _SHOWN]
    for chart in charts:
        for column, name in _SHOWN[chart.title].items():
            if column in runs.columns and runs[column].max():
                _add_view(chart, variants, keys, column, name)
    is_study = keys == ["variant"]  # whose variants need not be rivals
    return {
        **about,
        "answer": [] if is_study or _WAIT not in runs.columns else list(_answer(variants, keys)),
        "seeds": runs["seed"].n_unique(),
        "failures": runs.drop_nulls("error").select(*keys, "seed", "error").rows(),
        "notes": about["notices"],
        "figures": [chart for chart in charts if chart.views],
    }


def _answer(variants: Variants, keys: Sequence[str]) -> Iterator[str]:
    means = {values: Estimate.of(runs[_WAIT]).mean for values, runs in variants.items()}
    ranked = sorted((v for v in means if means[v] is not None), key=lambda v: means[v] or 0)
    if len(ranked) < 2:
        yield from (f"The mean wait is {show_time(means[only])}." for only in ranked)
        return
    best, second, worst = ranked[0], ranked[1], ranked[-1]

    def name(values: tuple[Any, ...]) -> str:
        return ", ".join(f"{key} = {value}" for key, value in zip(keys, values, strict=True))

    yield f"Jobs wait least with {name(best)}: {show_time(means[best])} on average."
    yield f"They wait longest with {name(worst)}: {show_time(means[worst])}."
    lead = Estimate.of(variants[second][_WAIT] - variants[best][_WAIT])
    if lead.mean is None or lead.margin is None:
        yield "One seed cannot show whether the differences are chance."
    else:
        verdict = "is clear" if lead.mean > lead.margin else "could be chance"
        yield (
            f"The lead over {name(second)} {verdict}: "
            f"{show_time(lead.mean)} ± {show_time(lead.margin)}, compared seed by seed."
        )


def _add_view(chart: Figure, variants: Variants, keys: list[str], column: str, name: str) -> None:
    """With several keys, each value of the first gets a colour."""
    estimates = {values: Estimate.of(runs[column]) for values, runs in variants.items()}
    means = [estimate.mean or 0 for estimate in estimates.values()]
    scale, title = 100.0 if name.endswith("(%)") else 1.0, name
    if column in _TIMES:
        unit, length = unit_for(max(means))
        scale, title = 1 / length, f"{name} ({unit})"
    series: dict[str, dict[str, Estimate]] = {}
    for values, estimate in estimates.items():
        colour, row = (values[0], values[1:]) if len(keys) > 1 else ("", values)
        series.setdefault(text(colour), {})[text(", ".join(row)) or "all"] = estimate
    is_log = min(means) > 0 and max(means) > LOG_ABOVE * min(means)
    chart.caption = "Means over seeds, with 95% intervals."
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
    return {
        "name": name,
        "mode": "markers",
        "orientation": "h",
        "y": list(rows),
        "x": rounded(estimate.mean and estimate.mean * scale for estimate in rows.values()),
        "error_x": {"array": rounded((e.margin or 0) * scale for e in rows.values())},
        "marker": {"size": 9},
    }
