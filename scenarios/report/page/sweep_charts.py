"""The charts of a sweep or a study.

If a sweep varies a number, each figure is drawn as curves against that number. Otherwise each
variant is a row with a dot.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from peergrid.policies.model.units import show_number, show_share, show_time
from peergrid.scenarios.results.rivals import (
    METRIC,
    POLICY,
    RESPONSE,
    WAIT,
    Rivals,
    losses,
    name_of,
)
from .encodings import (
    BLUE,
    COLOURS,
    DASH_LEGEND,
    DASHES,
    LABEL_ROOM,
    ROOMY,
    TIP,
    as_logarithmic,
    colours,
    keyed,
    literal,
    log_scale,
    names_axis,
    number,
    rounded,
    two_line_labels,
    unit_for,
    x_axis,
    y_axis,
    zoom,
)
from .figure import Figure, FigureView, Spec, view_of
from .sweep_tables import ABOUT_RATIOS

LOG_ABOVE = 100  # An axis is logarithmic if its largest value is over this many times its least.
LEAST_POINTS = 3  # A key with fewer values than this does not make a curve.


@dataclass(frozen=True)
class _Measure:
    """One column of sweep.csv, as a row for each variant and an axis to draw them on."""

    rows: pl.DataFrame  # It has `mean`, `low` and `high` in the axis's unit, `label` and `tip`.
    title: str
    scale: Spec
    ticks: Spec


def variants_view(rivals: Rivals, column: str, name: str) -> FigureView:
    """A view of each variant's mean of one column, with its interval."""
    measure, key = _measure(rivals, column, name), _curve_key(rivals)
    chart, rows = _curves(rivals, measure, key) if key else _dots(rivals, measure)
    notes = [ABOUT_RATIOS.get(column, "")]
    if column in (WAIT, RESPONSE) and losses(rivals):
        notes.append("It counts only the jobs that ran, and some variants lost jobs.")
    if _has_intervals(rows):
        notes.append(f"A dot is a mean over the {rivals.repeat}s, and its bar is the 95% interval.")
    return view_of(name, chart, " ".join(notes).strip(), variants=rows.drop_nulls("mean"))


def _measure(rivals: Rivals, column: str, name: str) -> _Measure:
    estimates = {variant: rivals.mean(variant, column) for variant in rivals.variants}
    means = [estimate.mean for estimate in estimates.values() if estimate.mean is not None] or [0]
    what, _, unit = name.removesuffix(")").partition(" (")
    factor, title = 1.0, name
    is_own = column.startswith(METRIC)
    is_time = not is_own and (
        column in (RESPONSE, "mean_recovery") or column.endswith(("_wait", "makespan"))
    )
    is_share = not is_own and unit == "%"
    if is_time:
        unit, length = unit_for(
            min(max(means), 1000 * min(means)) if _is_logarithmic(means) else max(means)
        )
        factor, title = 1 / length, f"{name} ({unit})"
    elif is_share:
        factor = 100

    def show(value: float) -> str:
        return (show_time if is_time else show_share if is_share else show_number)(value)

    rows = []
    for variant, estimate in estimates.items():
        mean, (low, high) = estimate.mean, estimate.interval or (None, None)
        label = "" if mean is None else show(mean)
        tip = name_of(dict(zip(rivals.keys, variant, strict=True)))
        tip += f"\n{what if is_time or is_share else name}: {label}"
        if low is not None and high is not None:
            tip += f"\n95% interval: {show(low)} to {show(high)}"
        rows.append((*rounded(value and value * factor for value in (mean, low, high)), label, tip))
    schema = {"mean": float, "low": float, "high": float, "label": str, "tip": str}
    table = pl.DataFrame(rows, schema, orient="row")
    if is_share or not _is_logarithmic(means):
        return _Measure(table, title, {"zero": True}, {})
    scale, ticks = log_scale([*table["mean"].drop_nulls(), *table["high"].drop_nulls()])
    # An interval that reaches down to zero ends at the edge of the chart.
    table = table.with_columns(pl.col("low").clip(scale["domain"][0]))
    return _Measure(table, as_logarithmic(title), scale, ticks)


def _has_intervals(rows: pl.DataFrame) -> bool:
    return "low" in rows.columns and rows["low"].count() > 0


def _is_logarithmic(values: Sequence[float]) -> bool:
    return min(values) > 0 and max(values) > LOG_ABOVE * min(values)


def _as_number(value: str) -> float | None:
    try:
        found = float(value.removesuffix("%")) / (100 if value.endswith("%") else 1)
    except (ValueError, AttributeError):
        return None
    return found if math.isfinite(found) else None


def _curve_key(rivals: Rivals) -> str | None:
    """The key to draw curves against: of those whose values are numbers, the one with the most."""
    counts = {}
    for place, key in enumerate(rivals.keys):
        values = {variant[place] for variant in rivals.variants}
        numbers = set(map(_as_number, values))
        if None not in numbers and len(numbers) == len(values) >= LEAST_POINTS:
            counts[key] = len(numbers)
    best = max(counts, key=counts.__getitem__, default=None)
    # More curves than this could not be told apart.
    is_clear = best and len(rivals.variants) / counts[best] <= 2 * len(COLOURS)
    return best if is_clear else None


def _values(rivals: Rivals, keys: Sequence[str]) -> list[str]:
    """Each variant's values of these keys, as one text."""
    places = list(map(rivals.keys.index, keys))
    return [", ".join(variant[place] or "" for place in places) for variant in rivals.variants]


def _distinct(values: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(values))


def _curves(rivals: Rivals, measure: _Measure, key: str) -> tuple[Spec, pl.DataFrame]:
    """Curves against one key. The policy or the next key has the colours, and the rest dashes."""
    others = sorted((other for other in rivals.keys if other != key), key=lambda k: k != POLICY)
    by_colour, by_dash = others[:1], others[1:]
    is_share = key.rpartition(".")[2] == "share"
    places = [(_as_number(v) or 0) * (100 if is_share else 1) for v in _values(rivals, [key])]
    rows = measure.rows.with_columns(
        x=pl.Series(rounded(places, 10)),
        colour=pl.Series(_values(rivals, by_colour)),
        dash=pl.Series(_values(rivals, by_dash)),
    )
    title = f"{key} (%)" if is_share else key
    if is_share and key.startswith("fault"):
        title = f"share that fails, {title}"
    legends = ", ".join(by_colour), ", ".join(by_dash)
    y = y_axis("mean", measure.title, measure.scale | ROOMY, **measure.ticks)
    x = _across(rows["x"], title, _is_logarithmic(places), from_zero=is_share)
    return _curves_chart(rows, x, y, *legends)


def _across(places: pl.Series, title: str, is_logarithmic: bool, from_zero: bool) -> Spec:
    """The x axis of curves, with its ticks at the values that were tried."""
    values = sorted({*places, *([0] if from_zero and not is_logarithmic else [])})
    inset = [16, {"expr": "width - 16"}]
    scale = {"domain": [values[0], values[-1]], "nice": False, "range": inset}
    ticks = {"values": values, "tickCount": 1000, "labelOverlap": "greedy", "labelFlush": False}
    if is_logarithmic:
        title, scale = as_logarithmic(title), scale | {"type": "log"}
    return x_axis("x", title, scale, labelExpr=number("datum.value", 10), **ticks)


def _curves_chart(
    rows: pl.DataFrame, x: Spec, y: Spec, colour_title: str = "", dash_title: str = ""
) -> tuple[Spec, pl.DataFrame]:
    """Draw a curve for each `colour` and `dash` of the rows, and return the rows as it needs them.

    Curves often coincide, as when every policy completes every job. So each is moved sideways by a
    few pixels, which keeps its dots and its intervals in view.
    """
    if rows["dash"].n_unique() > len(DASHES):
        rows = rows.with_columns(colour=pl.format("{}, {}", "colour", "dash"), dash=pl.lit(""))
        colour_title = f"{colour_title}, {dash_title}".strip(", ")
    inks, dashes = _distinct(rows["colour"]), _distinct(rows["dash"])
    shift = f"(indexof({literal(inks)}, datum.colour) - {(len(inks) - 1) / 2})"
    aside = {"xOffset": {"expr": f"{shift} * {min(6, 22 / len(inks)):.1f}"}}
    colour = colours("colour", inks, title=colour_title or None) if any(inks) else {"value": BLUE}
    line: Spec = {"mark": {"type": "line", "strokeWidth": 1.6} | aside, "params": zoom("x", "y")}
    if any(dashes):
        legend = DASH_LEGEND | {"title": dash_title or None}
        line["encoding"] = {"strokeDash": keyed("dash", dashes, DASHES[: len(dashes)], **legend)}
    dots = {"mark": {"type": "circle", "size": 48, "opacity": 1} | aside, "encoding": TIP}
    bars = {
        "transform": [{"filter": "isValid(datum.low)"}],
        "mark": {"type": "rule", "strokeWidth": 1, "opacity": 0.5} | aside,
        "encoding": {"y": y | {"field": "low"}, "y2": {"field": "high"}},
    }
    layers = [bars, line, dots] if _has_intervals(rows) else [line, dots]
    return {"height": 320, "encoding": {"x": x, "y": y, "color": colour}, "layer": layers}, rows


def _dots(rivals: Rivals, measure: _Measure) -> tuple[Spec, pl.DataFrame]:
    """A row for each variant. With several keys, each value of the first has its own colour."""
    by_colour = rivals.keys[:1] if len(rivals.keys) > 1 else []
    by_row = rivals.keys[len(by_colour) :]
    rows = measure.rows.with_columns(
        row=pl.Series([value or "all" for value in _values(rivals, by_row)]),
        colour=pl.Series(_values(rivals, by_colour)),
    )
    scale = measure.scale | {"range": [6, LABEL_ROOM["range"][1]]}
    x, names = x_axis("mean", measure.title, scale, **measure.ticks), _distinct(rows["row"])
    y = names_axis("row", names, grid=True, tickBand="extent", **two_line_labels(names))
    y["scale"] |= {"type": "band", "paddingInner": 0, "paddingOuter": 0}
    groups = _distinct(rows["colour"])
    offset = {"field": "colour", "scale": {"domain": groups, "type": "point", "padding": 0.8}}
    colour = (
        colours("colour", groups, title=by_colour[0], offset=26) if by_colour else {"value": BLUE}
    )
    bars = {
        "transform": [{"filter": "isValid(datum.low)"}],
        "mark": {"type": "rule", "strokeWidth": 2, "opacity": 0.6},
        "encoding": {"x": x | {"field": "low"}, "x2": {"field": "high"}, "color": colour},
    }
    dots = {
        "mark": {"type": "circle", "size": 70, "opacity": 1},
        "params": zoom("x"),
        "encoding": {"color": colour} | TIP,
    }
    labels = {
        "transform": [{"calculate": "isValid(datum.high) ? datum.high : datum.mean", "as": "end"}],
        "mark": {"type": "text", "align": "left", "dx": 8},
        "encoding": {"x": x | {"field": "end"}, "text": {"field": "label"}},
    }
    if by_row != ["variant"]:
        heading = {"titleAngle": 0, "titleAlign": "right", "titleX": -6, "titleY": -4}
        y["axis"] |= {"title": list(by_row), "titleBaseline": "bottom", "titleLimit": 150} | heading
        y["axis"]["titleY"] -= 14 * (len(by_row) - 1)
    height = len(names) * (14 + 16 * len(groups))
    encoding = {"x": x, "y": y, "yOffset": offset}
    layers = [bars, dots, labels] if _has_intervals(rows) else [dots, labels]
    return {"height": height, "encoding": encoding, "layer": layers}, rows


def growth_figure(stored: Iterable[dict[str, Any]]) -> Figure:
    """The curves that a study made itself. See `Curves` in studies/study.py."""
    caption = "Means over the seeds. Both axes are logarithmic, so a 0 is not shown."
    figure = Figure("growth", "Growth", caption)
    for curves in stored:
        x_title, y_title = curves["x_title"], curves["y_title"]
        points = [
            (name, "", x, y, _tip(name, {x_title: x, y_title: y}))
            for name, line in curves["lines"].items()
            for x, y in line
            if y
        ]
        if not points:
            continue
        schema = {"colour": str, "dash": str, "x": float, "mean": float, "tip": str}
        rows = pl.DataFrame(points, schema, orient="row")
        scale, ticks = log_scale(rows["mean"])
        x = _across(rows["x"], x_title, is_logarithmic=True, from_zero=False)
        y = y_axis("mean", as_logarithmic(y_title), scale | ROOMY, **ticks)
        chart, rows = _curves_chart(rows, x, y)
        figure.add(y_title, chart, points=rows)
    return figure


def _tip(line: str, values: dict[str, float | None]) -> str:
    return "\n".join([line, *(f"{title}: {show_number(value)}" for title, value in values.items())])
