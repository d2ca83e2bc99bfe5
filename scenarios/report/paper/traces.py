"""Draws each kind of plotly trace with matplotlib. Plotly gives its sizes in pixels."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from peergrid.scenarios.report.page.figure import Trace
from .labels import colour, plain, short, title_of
from .scales import AxisScale, Coordinates

Look = dict[str, Any]  # These are keyword arguments for matplotlib.
POINTS_A_PIXEL, SMALL_TEXT = 0.7, 7
_SMALL_ACROSS = 100  # This many characters of small text fit across a plot.
_OVER_LINES = {"facecolor": "white", "linewidth": 0, "pad": 0.8, "alpha": 0.85}
DASHES = {"solid": "-", "dot": ":", "dash": "--", "longdash": "--", "dashdot": "-."}
_STEPS = {"linear": "default", "hv": "steps-post", "vh": "steps-pre", "hvh": "steps-mid"}
_SYMBOLS = {"circle": "o", "square": "s", "diamond": "D", "cross": "P", "x": "X"}
_SYMBOLS |= {"triangle-up": "^", "triangle-down": "v", "line-ns": "|", "line-ew": "_"}


@dataclass(frozen=True)
class Panel:
    """Where one trace is drawn."""

    axes: Axes
    x: AxisScale
    y: AxisScale
    colour: str  # This is used if the trace has no colour of its own.
    # Where traces stand side by side, this is the offset from the middle of a category.
    shift: float = 0
    room: float = 0.8  # The trace gets this much of a category's width.


def scatter(panel: Panel, trace: Trace) -> Artist:
    """Draw a trace of lines, markers or text, and return its symbol for the legend."""
    x, y = _points(panel, trace)
    modes = trace.get("mode", "lines+markers" if len(x) < 20 else "lines").split("+")
    line, marker = trace.get("line", {}), trace.get("marker", {})
    ink = colour(line.get("color") or marker.get("color") or panel.colour)
    key = Line2D([], [], color=ink[0] if isinstance(ink, list) else ink, linestyle="none")
    if fill := trace.get("fill"):
        _fill(panel, fill, x, y, trace, ink)
    if "lines" in modes:
        style: Look = {"linestyle": DASHES[line.get("dash", "solid")]}
        style |= {"linewidth": line.get("width", 2) * POINTS_A_PIXEL, "alpha": trace.get("opacity")}
        panel.axes.plot(x, y, color=ink, drawstyle=_STEPS[line.get("shape", "linear")], **style)
        key.set(**style)
    sizes = np.broadcast_to(marker.get("size", 6), len(x)) * POINTS_A_PIXEL
    if "markers" in modes:
        name = marker.get("symbol", "circle")
        symbol, dots = _SYMBOLS[name.removesuffix("-open")], colour(marker.get("color") or "none")
        dots = ink if dots == "none" else dots
        is_open = name.endswith("-open") and not name.startswith("line")
        look: Look = {"facecolors": "white", "edgecolors": dots} if is_open else {"color": dots}
        look |= {"marker": symbol, "alpha": marker.get("opacity"), "linewidth": 0.8, "zorder": 3}
        is_clipped = trace.get("cliponaxis", panel.x.has_range or panel.y.has_range)
        panel.axes.scatter(x, y, sizes**2, clip_on=is_clipped, in_layout=False, **look)
        key.set(marker=symbol, markersize=5, fillstyle="none" if is_open else "full")
    _error_bars(panel, trace, x, y, key.get_color())
    if "text" in modes:
        where = trace.get("textposition", "middle center")
        for text, *at, size in zip(trace["text"], x, y, sizes, strict=True):
            _put_text(panel, text, at, where, size / 2 + 1.5, bbox=_OVER_LINES)
    return key


def bar(panel: Panel, trace: Trace) -> Artist:
    """Draw a trace of bars, and return its symbol for the legend.

    The bars are drawn as one collection, since a Gantt chart has thousands of them.
    """
    is_flat = trace.get("orientation") == "h"
    across, along = ("y", "x") if is_flat else ("x", "y")
    places = getattr(panel, across).places(trace[across])
    lengths = np.array(trace[along], float)
    bases = np.broadcast_to(np.array(trace.get("base", 0), float), len(places))
    widths = np.array(trace.get("width", panel.room * _spacing(places)), float)
    near = places + np.array(trace.get("offset", panel.shift * _spacing(places) - widths / 2))
    far, ends = near + widths, bases + lengths
    corners = np.array([[near, bases], [near, ends], [far, ends], [far, bases]]).transpose(2, 0, 1)
    marker = trace.get("marker", {})
    edge, faces = marker.get("line", {}), colour(marker.get("color", panel.colour))
    look = {"edgecolor": colour(edge.get("color", "none")), "alpha": marker.get("opacity")}
    look["linewidth"] = edge.get("width", 0) * POINTS_A_PIXEL
    boxes = PolyCollection(
        list(np.nan_to_num(corners[:, :, ::-1] if is_flat else corners)), facecolors=faces, **look
    )
    getattr(boxes.sticky_edges, along).append(0)
    panel.axes.add_collection(boxes)
    x, y = (ends, (near + far) / 2) if is_flat else ((near + far) / 2, ends)
    _error_bars(panel, trace, x, y, "black")
    if trace.get("text") and trace.get("textposition") != "none":
        longest = max(len(str(text)) for text in trace["text"])
        is_crowded = not is_flat and longest * len(places) > _SMALL_ACROSS * panel.room
        panel.axes.set(**{f"{along}margin": 0.22 if is_crowded else 0.14})
        for text, *at, length in zip(trace["text"], x, y, lengths, strict=True):
            sides = ("left", "right") if is_flat else ("bottom", "top")
            _put_text(panel, text, at, sides[bool(length >= 0)], 2, rotation=90 * is_crowded)
    return Patch(facecolor=faces[0] if isinstance(faces, list) else faces, alpha=look["alpha"])


def heatmap(panel: Panel, trace: Trace) -> None:
    x, y, cells = (
        panel.x.places(trace["x"]),
        panel.y.places(trace["y"]),
        np.array(trace["z"], float),
    )
    shades = LinearSegmentedColormap.from_list("", [(a, colour(c)) for a, c in trace["colorscale"]])
    mesh = panel.axes.pcolormesh(
        x, y, cells, cmap=shades, vmin=trace.get("zmin"), vmax=trace.get("zmax"), edgecolors="face"
    )
    if trace.get("showscale", True):
        ticks = MaxNLocator(6, integer=bool(np.all(np.nan_to_num(cells) % 1 == 0)))
        key = panel.axes.figure.colorbar(mesh, ticks=ticks, format=StrMethodFormatter("{x:,.12g}"))
        key.set_label(title_of(trace.get("colorbar", {}), 36))
        assert key.solids
        key.solids.set(rasterized=False, edgecolor="face")  # Some publishers refuse bitmaps.
    if trace.get("texttemplate"):
        for at, value in zip(product(y, x), cells.flat, strict=True):
            is_dark = np.dot(shades(mesh.norm(value))[:3], (0.3, 0.59, 0.11)) < 0.5
            words = "" if np.isnan(value) else f"{value:,.12g}"
            _put_text(panel, words, [at[1], at[0]], "", 0, color="white" if is_dark else "black")


KINDS = {"scatter": scatter, "bar": bar, "heatmap": heatmap}


def _points(panel: Panel, trace: Trace) -> tuple[Coordinates, Coordinates]:
    steps = trace.get("x0", 0) + trace.get("dx", 1) * np.arange(len(trace["y"]))
    x, y = panel.x.places(trace.get("x", steps)), panel.y.places(trace["y"])
    return (x, y + panel.shift) if trace.get("orientation") == "h" else (x + panel.shift, y)


def _spacing(places: Coordinates) -> float:
    gaps = np.diff(np.unique(places))
    return float(gaps.min()) if len(gaps) else 1.0


def _fill(panel: Panel, how: str, x: Coordinates, y: Coordinates, trace: Trace, ink: Any) -> None:
    look = (
        {"color": colour(trace["fillcolor"])}
        if "fillcolor" in trace
        else {"color": ink, "alpha": 0.4}
    )
    if how == "toself":
        panel.axes.fill(x, y, linewidth=0, **look)
    elif how == "tozeroy":
        step: Any = _STEPS[trace.get("line", {}).get("shape", "linear")].partition("-")[2] or None
        panel.axes.fill_between(x, y, step=step, linewidth=0, **look)
    else:
        raise NotImplementedError(f"the fill {how} cannot be drawn")


def _error_bars(panel: Panel, trace: Trace, x: Coordinates, y: Coordinates, ink: Any) -> None:
    for letter in "xy":
        if (error := trace.get(f"error_{letter}")) and error.get("visible", True):
            spans = np.array([error.get("arrayminus", error["array"]), error["array"]], float)
            # An error bar of no length is left out, since its caps alone would look like an
            # interval.
            spans[:, ~(spans > 0).any(axis=0)] = np.nan
            look: Look = {f"{letter}err": spans.clip(0), "elinewidth": 0.9, "capsize": 2.5}
            panel.axes.errorbar(x, y, fmt="none", ecolor=ink, **look)


def _put_text(
    panel: Panel, text: object, at: list[float], where: str, gap: float, **look: Any
) -> None:
    """Write text beside a point. `where` names the side in plotly's words, such as "top left"."""
    if text is None or np.isnan(at).any():
        return
    right, up = (("right" in where) - ("left" in where), ("top" in where) - ("bottom" in where))
    panel.axes.annotate(
        short(plain(text)),
        (at[0], at[1]),
        (right * gap, up * gap),
        textcoords="offset points",
        horizontalalignment=("center", "left", "right")[right],
        verticalalignment=("center", "bottom", "top")[up],
        fontsize=SMALL_TEXT,
        **look,
    )
