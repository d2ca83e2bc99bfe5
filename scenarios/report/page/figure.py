"""A report's figures. Each is a Vega-Lite specification, which the page, SVG and PDF all draw.

A specification may use three parameters, which whoever draws it can set:

- `pageWidth` is the width of the whole chart in pixels, with its axes and legend.
- `narrow` is true at the width of a phone.
- `hover` is false in a file, which needs none of the marks that are only there to be pointed at.

A specification must also work in Vega-Lite 5.6, with which JupyterLab draws it in a notebook.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from .library import VEGA_LITE

Spec = dict[str, Any]
PAPER_WIDTH, NARROW = 624, 600  # These are pixels, of which there are 96 to an inch.
INK, FAINT_INK = "#1f2328", "#59636e"
# No text is bold. With two fonts in it, a PDF would not have the same bytes each time.
_TITLES = {"titleFontSize": 12, "titleFontWeight": "normal", "titleColor": INK}
_LABELS = {"labelFontSize": 11, "labelColor": INK, "labelLimit": 0}
_STYLE = {
    "font": "Liberation Sans, Arial, Helvetica, sans-serif",
    "aria": False,  # Vega-Lite would paste titles, which may be users' text, into expressions.
    "view": {"stroke": None},
    "axis": _TITLES | _LABELS | {"titlePadding": 8, "labelPadding": 4, "gridColor": "#e6e9ec"},
    "axisQuantitative": {"domainColor": "#afb8c1", "tickColor": "#afb8c1", "labelSeparation": 8},
    "axisDiscrete": {"domain": False, "ticks": False, "labelPadding": 6},
    "legend": _TITLES
    | _LABELS
    | {
        "orient": "top",
        "offset": 10,
        "columnPadding": 14,
        "symbolOpacity": 1,
        # A legend that ends at the right can also use the room above the names on the y axis.
        "layout": {
            "top": {"anchor": {"signal": "pageWidth < 800 ? 'end' : 'start'"}, "margin": 6},
            "direction": "vertical",
        },
    },
    "text": {"fontSize": 11, "color": INK},
    "title": {
        "anchor": "start",
        "fontSize": 15,
        "fontWeight": "normal",
        "color": INK,
        "subtitleFontSize": 11,
        "subtitleColor": FAINT_INK,
        "subtitlePadding": 5,
        "offset": 10,
    },
}


@dataclass(frozen=True)
class FigureView:
    """One chart of a figure, such as that of one site."""

    name: str
    chart: Spec  # This is the specification without its data, which it refers to by name.
    data: Mapping[str, pl.DataFrame]
    note: str = ""  # A reader needs this to understand the chart, so files for a paper have it too.

    @property
    def spec(self) -> Spec:
        """The whole Vega-Lite specification, with its data."""
        return self.chart | {"datasets": {name: t.to_dicts() for name, t in self.data.items()}}

    def for_page(self) -> dict[str, Any]:
        """The view as page.js reads it. Data goes by columns, which takes far less room."""
        data = {name: table.to_dict(as_series=False) for name, table in self.data.items()}
        return {"name": self.name, "chart": self.chart, "data": data, "note": self.note}


@dataclass
class Figure:
    """A titled chart with one or more views, among which the reader chooses."""

    name: str  # Programs know the figure by this short name.
    title: str
    caption: str = ""
    views: list[FigureView] = field(default_factory=list)
    # These extra views are only on the page. The files for a paper leave them out.
    further: list[FigureView] = field(default_factory=list)
    # If this is not None, the page offers a search for jobs, and gives it this. See gantt.py.
    search: Any = None

    @property
    def spec(self) -> Spec:
        """The Vega-Lite specification of the first view."""
        return self.views[0].spec

    @property
    def data(self) -> Mapping[str, pl.DataFrame]:
        """The tables that the first view draws."""
        return self.views[0].data

    def add(self, name: str, chart: Spec, note: str = "", **data: pl.DataFrame) -> None:
        self.views.append(view_of(name, chart, note, **data))

    def for_page(self) -> dict[str, Any]:
        views = [view.for_page() for view in self.views + self.further]
        return {"views": views, "search": self.search}


def view_of(name: str, chart: Spec, note: str = "", **data: pl.DataFrame) -> FigureView:
    """Complete a single or layered chart with the report's style, size and parameters.

    The chart refers to each table as `{"name": KEYWORD}`. The first table is its default data.
    """
    params = [
        {"name": "pageWidth", "value": PAPER_WIDTH},
        {"name": "narrow", "expr": f"pageWidth < {NARROW}"},
        {"name": "hover", "value": True},
        *chart.get("params", ()),
    ]
    common = {
        "$schema": schema_of(VEGA_LITE),
        "width": PAPER_WIDTH,
        "height": 260,
        "autosize": {"type": "fit-x", "contains": "padding"},
        "padding": 6,
        "config": _STYLE,
        "data": {"name": next(iter(data))},
    }
    return FigureView(name, common | chart | {"params": params}, data, note)


def schema_of(version: str) -> str:
    return f"https://vega.github.io/schema/vega-lite/v{version}.json"


def with_params(spec: Spec, **values: Any) -> Spec:
    """Return the specification with other values for some of its parameters."""
    params = [
        param | {"value": values[param["name"]]} if param["name"] in values else param
        for param in spec.get("params", ())
    ]
    return spec | {"params": params}
