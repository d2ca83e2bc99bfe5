"""Draws one view of a report's figure with matplotlib, as SVG and as PDF."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from itertools import cycle
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.transforms import blended_transform_factory

from peergrid.scenarios.report.page.figure import Trace
from .labels import one_line, plain, short
from .marks import put_annotation, put_shape
from .scales import AxisScale
from .traces import KINDS, SMALL_TEXT, Panel

# WIDTH is in inches, and is that of the text on a page with one column.
WIDTH, PIXELS_AN_INCH = 6.5, 110
MOST_HEIGHT = 40  # This is in inches.
# A row of the legend holds this many characters, and is this many inches high.
_LEGEND_CHARACTERS, _LEGEND_ROW = 95, 0.18
_STYLE = {
    "font.size": 8.5,
    "text.parse_math": False,  # Names may have dollar signs.
    "svg.fonttype": "none",  # Text is stored as text, and not as outlines.
    "svg.hashsalt": "peergrid",  # Without a fixed salt, the ids in an SVG are random.
    "pdf.fonttype": 42,  # This embeds TrueType fonts, since publishers refuse Type 3.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.linewidth": 0.6,
    "grid.color": "#e6e9ec",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.06,
}
_UNDATED = {"svg": "Date", "pdf": "CreationDate"}


@dataclass(frozen=True)
class Drawing:
    """The bytes of one drawn view, in each format."""

    by_format: dict[str, bytes]
    lacks_glyphs: bool  # The font lacks some characters, which the PDF shows as boxes.


def render(title: str, view: dict[str, Any]) -> Drawing:
    """Draw a view in each format. The user's matplotlib settings are neither used nor changed."""
    with style.context(["default", _STYLE]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        canvas, by_format = draw(title, view), {}
        # The layout is worked out once here. Otherwise savefig would draw the figure an extra time
        # for each format to find it.
        ConstrainedLayoutEngine().execute(canvas)
        canvas.set_layout_engine(None)
        for format_, date in _UNDATED.items():
            file = BytesIO()
            canvas.savefig(file, format=format_, metadata={"Title": title, date: None})
            by_format[format_] = file.getvalue()
    return Drawing(by_format, any("Glyph" in str(warning.message) for warning in caught))


def draw(title: str, view: dict[str, Any]) -> Canvas:
    layout = view["layout"]
    canvas = Canvas(layout="constrained")
    axes = canvas.add_subplot()
    x = AxisScale(axes, "x", layout["xaxis"])
    planes = {"y": (axes, AxisScale(axes, "y", layout["yaxis"]))}
    traces = [trace for trace in view["data"] if trace.get("visible", True) is True]
    if any(trace.get("yaxis") == "y2" and len(trace["y"]) for trace in traces):
        over = axes.twinx()
        over.spines[:].set_visible(False)
        planes["y2"] = over, AxisScale(over, "y", {"showgrid": False} | layout["yaxis2"])
    keys: list[tuple[Artist | None, dict[str, Any]]] = []
    for trace, ink, place in zip(
        _stacked(traces, layout), cycle(layout["colorway"]), _side_by_side(traces, layout)
    ):
        if (kind := _kind(trace)) not in KINDS:
            raise NotImplementedError(f"a trace of type {kind} cannot be drawn")
        if len(trace["y"]):
            own_axes, y = planes[trace.get("yaxis", "y")]
            keys.append((KINDS[kind](Panel(own_axes, x, y, ink, *place), trace), trace))
    for scale in (x, *(y for _, y in planes.values())):
        scale.finish()
    for shape in layout.get("shapes", ()):
        keys.append((put_shape(Panel(axes, x, planes["y"][1], "black"), shape), shape))
    for annotation in layout.get("annotations", ()):
        put_annotation(Panel(axes, x, planes["y"][1], "black"), annotation)
    if layout["yaxis"].get("scaleanchor"):
        axes.margins(0.1)
        axes.autoscale()
        axes.set_aspect("equal")
    rows = _put_legend(axes, keys)
    canvas.suptitle(fill(title, 75), fontsize=10, fontweight="bold")
    if note := view.get("note"):
        canvas.supxlabel(fill(one_line(note), 120), fontsize=SMALL_TEXT)
        rows += 1
    height = min(layout["height"] / PIXELS_AN_INCH, MOST_HEIGHT) + _LEGEND_ROW * rows
    canvas.set_size_inches(WIDTH, height + 0.2 + x.more_height + planes["y"][1].more_height)
    return canvas


def _kind(trace: Trace) -> str:
    return str(trace.get("type", "scatter"))


def _side_by_side(traces: list[Trace], layout: dict[str, Any]) -> Iterator[tuple[float, float]]:
    """Yield each trace's offset from the middle of a category, and its width there."""
    for trace in traces:
        kind, is_bar = _kind(trace), _kind(trace) == "bar"
        room = 1 - layout.get(f"{kind}gap", 0.2)
        if layout.get(f"{kind}mode", "group" if is_bar else "overlay") != "group":
            yield 0, room
            continue
        group = [id(other) for other in traces if _kind(other) == kind]
        yield room * ((group.index(id(trace)) + 0.5) / len(group) - 0.5), room / len(group)


def _stacked(traces: list[Trace], layout: dict[str, Any]) -> Iterator[Trace]:
    """Gives each bar of a stack its base."""
    tops: dict[tuple[object, bool], float] = {}
    for trace in traces:
        if _kind(trace) == "bar" and (mode := layout.get("barmode")) in ("stack", "relative"):
            across, along = "yx" if trace.get("orientation") == "h" else "xy"
            bases, lengths = [], np.nan_to_num(np.array(trace[along], float))
            for place, length in zip(trace[across], lengths, strict=True):
                pile = place, mode == "relative" and length < 0
                bases.append(tops.get(pile, 0))
                tops[pile] = bases[-1] + length
            trace = {"base": bases} | trace
        yield trace


def _put_legend(axes: Axes, keys: list[tuple[Artist | None, dict[str, Any]]]) -> int:
    """Add a legend of the named traces, and return how many rows it has.

    It is added even where the web page shows none, since paper has no hover labels.
    """
    named = [
        (key, short(plain(part["name"]), _LEGEND_CHARACTERS - 20))
        for key, part in keys
        if key and part.get("name") and part.get("showlegend", True)
    ]
    if not named:
        return 0
    handles, labels = zip(*named, strict=True)
    widths = [len(label) + 7 for label in labels]
    columns = (
        len(labels)
        if sum(widths) < _LEGEND_CHARACTERS
        else max(1, _LEGEND_CHARACTERS // max(widths))
    )
    place: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": columns}
    place["bbox_transform"] = blended_transform_factory(axes.figure.transFigure, axes.transAxes)
    axes.legend(handles, labels, handlelength=1.6, columnspacing=1.4, borderaxespad=0.2, **place)
    return -(-len(labels) // columns)
