"""A report's figures, as the plain data that plotly.js draws, and helpers for making them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from html import escape
from typing import Any

from peergrid.scenarios.results.stored import StoredRun

Trace = dict[str, Any]
FigureView = dict[str, Any]
# These are Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
BLUE, ORANGE, GREY, RED = COLOURS[0], COLOURS[1], "#8c959f", "#d55e00"
_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


@dataclass
class Figure:
    """A titled chart with one or more views, among which the reader chooses."""

    title: str
    caption: str = ""
    views: list[FigureView] = field(default_factory=list)  # The reader picks one of these.
    # These extra views are only on the page. The files for a paper leave them out.
    further: list[FigureView] = field(default_factory=list)

    def add(self, name: str, traces: Iterable[Trace], height: int = 340, **layout: Any) -> None:
        self.views.append(view_of(name, traces, height, **layout))


def view_of(name: str, traces: Iterable[Trace], height: int, **layout: Any) -> FigureView:
    for axis in ("xaxis", "yaxis"):
        usual = {"automargin": True, "gridcolor": "#e6e9ec", "hoverformat": ",.4~r"}
        layout[axis] = usual | {"ticklabelstandoff": 4} | layout.get(axis, {})
    common = {
        "height": height,
        "colorway": COLOURS,
        "margin": {"t": 30, "r": 20, "b": 45, "l": 60},
        "font": {"family": "Helvetica, Arial, sans-serif", "size": 13},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        "hoverlabel": {"namelength": -1},
    }
    data = [_with_units(trace, layout) for trace in traces]
    return {"name": name, "data": data, "layout": common | layout}


def _with_units(trace: Trace, layout: dict[str, Any]) -> Trace:
    """Give the trace a hover label made from the axes' titles, unless it has its own."""
    if {"hovertemplate", "hoverinfo"} & set(trace):
        return trace
    lines = ["%{fullData.name}"] if trace.get("name") else []
    for side in "xy":
        title = layout[f"{side}axis"].get("title", {}).get("text", "")
        if layout[f"{side}axis"].get("type") == "category":
            lines.insert(0, f"%{{{side}}}")
        elif named := re.fullmatch(r"(.*) \(([a-z%]+|[CG]PU-\w+)\)", title):
            lines.append(f"{named[1]}: %{{{side}}} {named[2]}".replace("} %", "}%"))
        else:
            lines.append(f"{title}: %{{{side}}}")
    return trace | {"hovertemplate": "<br>".join(lines) + "<extra></extra>"}


def text(name: str) -> str:
    """Escape a user's text, so that plotly does not read any of it as HTML tags."""
    return escape(name, quote=False)


def axis(title: str, **more: Any) -> dict[str, Any]:
    return {"title": {"text": title, "standoff": 10}, **more}


def names_axis(title: str = "", **more: Any) -> dict[str, Any]:
    """Return an axis of categories, so that plotly reads no name as a number or a date."""
    return axis(title, type="category", dtick=1, **more)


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
