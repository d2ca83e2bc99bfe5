"""The parts from which the charts' specifications are put together: axes, legends and marks.

Users' text is only ever a value in the data or in a scale, or a `literal` in an expression. It is
never the name of a field, in which Vega-Lite would give dots and brackets a meaning.
"""

import json
import math
import re
from collections.abc import Iterable, Sequence
from itertools import cycle, islice
from textwrap import wrap
from typing import Any

from peergrid.scenarios.results.stored import StoredRun
from .figure import Spec
from .shortening import shortened

# The first six are Okabe and Ito's, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#3d444d")
BLUE, ORANGE, GREY, RED, DARK = COLOURS[0], COLOURS[1], "#8c959f", COLOURS[5], "#59636e"
_MORE_COLOURS = ("#999933", "#882255", "#44aa99", "#332288", "#8c510a", "#aa4499", "#8c959f")
DASHES = ([1, 0], [6, 4], [2, 3], [9, 3, 2, 3])
DASH_LEGEND = {"symbolType": "stroke", "symbolStrokeColor": DARK, "symbolSize": 500}
LETTER_WIDTH = 6.5  # A label's letters are seldom wider than this many pixels on average.
_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


def drawable(text: str) -> str:
    """Replace the characters that XML cannot hold. Measuring one would abort vl-convert."""
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "?", text)


def literal(text: str | Sequence[Any]) -> str:
    """Write a text, or a list of them, for use in an expression."""
    if not isinstance(text, str):
        return f"[{','.join(map(literal, text))}]"
    # Vega's parser takes a string that is just "if" or "constructor" for a keyword.
    return f"slice({json.dumps(' ' + drawable(text))},1)"


def title_lines(title: str, letters: int) -> Spec:
    """A title, which may hold users' text, in lines of at most so many letters."""
    return {"signal": literal(wrap(title, letters))}


def x_axis(field: str, title: str, scale: Spec | None = None, **axis: Any) -> Spec:
    usual = {"tickCount": {"expr": "narrow ? 4 : pageWidth / 100"}}
    return _numbers(field, title_lines(title, 48), scale, usual | axis)


def y_axis(field: str, title: str, scale: Spec | None = None, **axis: Any) -> Spec:
    return _numbers(field, title_lines(title, 40), scale, {"tickCount": 5} | axis)


def _numbers(field: str, title: Spec, scale: Spec | None, axis: Spec) -> Spec:
    return {
        "field": field,
        "type": "quantitative",
        "scale": scale or {},
        "stack": None,
        "axis": {"title": title, "format": ",.10~r"} | axis,
    }


def log_scale(values: Iterable[float]) -> tuple[Spec, Spec]:
    """Return a logarithmic scale around these positive values, and the ticks of its axis.

    Every tick is labelled with its whole number, so that 0.3 and 30 cannot be confused.
    """
    values = list(values)
    low, high = min(values) / 1.25, max(values) * 1.25
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    steps = (1,) if high / low > 300 else (1, 3) if high / low > 30 else (1, 2, 5)
    ticks = [float(f"{step}e{power}") for power in powers for step in steps]
    low, high = max(t for t in ticks if t <= low), min(t for t in ticks if t >= high)
    axis: Spec = {
        "values": [t for t in ticks if low <= t <= high],
        "labelExpr": number("datum.value"),
    }
    axis["tickCount"] = len(ticks)  # Otherwise Vega would thin the ticks out.
    return {"type": "log", "domain": [low, high], "nice": False}, axis


def as_logarithmic(title: str) -> str:
    return f"{title}, logarithmic scale"


def number(value: str, digits: int = 6) -> str:
    """An expression that writes a number with at most this many significant digits."""
    return f"format({value}, ',.{digits}~r')"


def names_axis(
    field: str,
    names: Sequence[str],
    title: str = "",
    letters: tuple[int, int] = (20, 40),
    **axis: Any,
) -> Spec:
    """An axis of names in this order, with at most so many letters on a phone and elsewhere."""
    return {
        "field": field,
        "type": "nominal",
        "scale": {"domain": list(names)},
        "axis": {"title": title or None} | _short_labels(names, letters) | axis,
    }


def two_line_labels(names: Sequence[str], letters: tuple[int, int] = (22, 44)) -> Spec:
    """The settings of a y axis of names whose rows are high enough for two lines of text."""

    def halves(label: str, most: int) -> list[str]:
        lines = wrap(label, most) or [""]
        return lines if len(lines) <= 2 else [label[:most], label[most:]]

    narrow, wide = (
        [halves(label, most) for label in shortened(names, 2 * most)] for most in letters
    )
    lines = _looked_up(names, narrow, wide)
    return {"labelExpr": lines, "labelOffset": {"expr": f"length({lines} || []) > 1 ? -6 : 0"}}


def colours(field: str, names: Sequence[str], inks: Sequence[str] = (), **legend: Any) -> Spec:
    """A colour for each name, with a legend."""
    inks = inks or list(islice(cycle(COLOURS + _MORE_COLOURS), len(names)))
    return keyed(field, names, inks, **legend)


def keyed(field: str, names: Sequence[str], looks: Sequence[Any], **legend: Any) -> Spec:
    """Give each name one of the looks, with a legend that has as many columns as fit the page."""
    entries = [34 + LETTER_WIDTH * min(len(name), 44) for name in names] or [1]
    room = f"pageWidth - 28 - min(150, {LETTER_WIDTH * len(legend.get('title') or '')})"
    some = f"max(1, floor(({room}) / {max(entries)}))"
    columns = {"expr": f"{room} > {sum(entries)} ? {len(entries)} : {some}"}
    usual = {
        "title": None,
        "titleOrient": "left",
        "titleLimit": 150,
        "titlePadding": 12,
        "columns": columns,
    }
    return {
        "field": field,
        "type": "nominal",
        "scale": {"domain": list(names), "range": list(looks)},
        "legend": usual | _short_labels(names, (28 if legend.get("title") else 44, 44)) | legend,
    }


def _short_labels(names: Sequence[str], letters: tuple[int, int]) -> Spec:
    narrow, wide = (shortened(names, most) for most in letters)
    if narrow == list(names):
        return {}
    return {"labelExpr": _looked_up(names, narrow, wide)}


def _looked_up(names: Sequence[str], narrow: Sequence[Any], wide: Sequence[Any]) -> str:
    """An expression for the label of a tick or of an entry in a legend."""
    place = f"indexof({literal(names)}, datum.value)"
    return f"(narrow ? {literal(narrow)} : {literal(wide)})[{place}]"


def zoom(*sides: str) -> list[Spec]:
    """The parameter that lets the reader zoom and drag. The wheel alone still scrolls the page."""
    select = {"type": "interval", "encodings": list(sides), "zoom": "wheel![event.ctrlKey]"}
    return [{"name": "zoom", "select": select, "bind": "scales"}]


# With this range, the edges of a chart do not cut off its highest and lowest dots.
ROOMY = {"range": [{"expr": "height - 5"}, 5]}
# This range leaves room at the right for a label after the longest bar.
LABEL_ROOM = {"range": [0, {"expr": "width - 56"}]}
TIP = {"tooltip": {"field": "tip"}}  # This encoding shows the field `tip` under the pointer.


def hover_points(tip: str) -> Spec:
    """A layer of unseen points that makes a thin line easy to point at. `tip` is an expression."""
    return {
        "transform": [{"filter": "hover"}, {"calculate": tip, "as": "tip"}],
        "mark": {"type": "circle", "size": 300, "fillOpacity": 0},
        "encoding": TIP,
    }


def lines(x: Spec, y: Spec, colour: Spec, tip: str, **line: Any) -> Spec:
    """A chart with a line for each colour. `tip` is the expression of a point's hover label."""
    y = y | {"scale": y["scale"] | ROOMY}
    drawn = {"mark": {"type": "line", "strokeWidth": 1.8} | line, "params": zoom("x", "y")}
    return {"encoding": {"x": x, "y": y, "color": colour}, "layer": [drawn, hover_points(tip)]}


def bar_labels(field: str, is_left: str = "false") -> Spec:
    """A layer that writes a field beyond the end of each bar, or left of it where `is_left`."""
    sides = {"align": f"{is_left} ? 'right' : 'left'", "dx": f"{is_left} ? -4 : 4"}
    mark = {"type": "text"} | {key: {"expr": side} for key, side in sides.items()}
    return {"mark": mark, "encoding": {"text": {"field": field}}}


def rounded(values: Iterable[float | None], digits: int = 5) -> list[float | None]:
    return [None if value is None else float(f"{value:.{digits}g}") for value in values]


def unit_for(seconds: float) -> tuple[str, int]:
    """Return the name and the seconds of a unit that suits times up to this long."""
    return next(unit for unit in _UNITS if seconds >= 3 * unit[1] or unit[1] == 1)


def busiest(run: StoredRun, most: int) -> list[str]:
    """The sites where most jobs were submitted, in the scenario's order."""
    sites = run.summary["sites"]
    chosen = set(sorted(sites, key=lambda name: -sites[name]["jobs"])[:most])
    return [name for name in sites if name in chosen]
