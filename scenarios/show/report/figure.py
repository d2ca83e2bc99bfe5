"""Figures, as the plain data that plotly.js draws."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from html import escape
from typing import Any

from peergrid.scenarios.results.stored import StoredRun

Trace = dict[str, Any]
# Okabe and Ito's, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
BLUE, ORANGE, GREY, RED = COLOURS[0], COLOURS[1], "#8c959f", "#d55e00"
_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


@dataclass
class Figure:
    title: str
    caption: str = ""
    views: list[dict[str, Any]] = field(default_factory=list)  # the reader picks one

    def add(self, name: str, traces: Iterable[Trace], height: int = 340, **layout: Any) -> None:
        for axis in ("xaxis", "yaxis"):
            layout[axis] = {"automargin": True, "gridcolor": "#e6e9ec"} | layout.get(axis, {})
        common = {
            "height": height,
            "colorway": COLOURS,
            "margin": {"t": 30, "r": 20, "b": 45, "l": 60},
            "font": {"family": "Helvetica, Arial, sans-serif", "size": 13},
            "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        }
        self.views.append({"name": name, "data": list(traces), "layout": common | layout})


def text(name: str) -> str:
    """A user's words, in a form in which plotly finds no tags."""
    return escape(name, quote=False)


def axis(title: str, **more: Any) -> dict[str, Any]:
    return {"title": {"text": title, "standoff": 10}, **more}


def names_axis(title: str = "", **more: Any) -> dict[str, Any]:
    """Names stay names, also those that look like numbers or dates."""
    return axis(title, type="category", dtick=1, ticksuffix=" ", **more)


def rounded(values: Iterable[float | None], digits: int = 5) -> list[float | None]:
    return [None if value is None else float(f"{value:.{digits}g}") for value in values]


def unit_for(seconds: float) -> tuple[str, int]:
    """A unit in which times up to this one read well, and its length."""
    return next(unit for unit in _UNITS if seconds >= 3 * unit[1] or unit[1] == 1)


def busiest(run: StoredRun, most: int) -> list[str]:
    """The sites where most jobs were submitted, in the scenario's order."""
    sites = run.summary["sites"]
    chosen = set(sorted(sites, key=lambda name: -sites[name]["jobs"])[:most])
    return [name for name in sites if name in chosen]
