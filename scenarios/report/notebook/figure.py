"""One view of a report's figure, as an object that users display, change and save.

All that is drawn, the title and the size included, is kept in one Vega-Lite specification. So a
change by any route shows in the cell and in every kind of file. No two figures share any part of a
specification.
"""

import json
import os
from base64 import b64encode
from collections.abc import Mapping
from copy import deepcopy
from numbers import Real
from pathlib import Path
from textwrap import wrap
from typing import Any

import polars as pl

from peergrid.scenarios.display import short
from peergrid.scenarios.errors import InputError, RunError, cause_of
from peergrid.scenarios.readers.frames import as_parquet, is_frame
from peergrid.scenarios.report.page import figure as on_page
from peergrid.scenarios.report.page.figure import PAPER_WIDTH, Spec, schema_of, with_params
from peergrid.scenarios.report.page.writing import fill_template
from peergrid.scenarios.report.paper import drawing
from peergrid.scenarios.report.paper.labels import one_line

# JupyterLab and VS Code draw Vega-Lite 5 and nothing newer, so the charts use only what it has.
_CELL_VERSION = "5"
_SUFFIXES = (".svg", ".pdf", ".png", ".json", ".html")
_LEAST_PIXELS, _MOST_PIXELS = 50, 5000
# A line of the title, and of the caption below it, has room for a letter in so many pixels.
_LETTER_WIDTHS = {"text": 8, "subtitle": 5.8}


class Figure:
    """One chart of a report. It displays in a notebook, and can be changed and saved.

        figure = peergrid.run(peergrid.load("demo"), engine="inline").figures["timeline"]
        figure.title, figure.width = "The demo's load", 800
        figure.save("load.svg")

    `name` is its key in `figures`. `data` is a dict of the polars tables that it draws. To draw
    other rows, put another table under the same name. See docs/start/notebook.md.
    """

    def __init__(
        self, figure: on_page.Figure, view: on_page.FigureView, views: Mapping[str, "Figure"]
    ) -> None:
        self.name = figure.name
        self.data = dict(view.data)
        self._views = views
        self._spec: Spec = deepcopy(view.chart) | {"padding": dict(drawing.PADDING)}
        self._in_spec: dict[str, pl.DataFrame] = {}  # These tables have been put in as rows.
        self.title = short(f"{figure.title}: {view.name}" if view.name else figure.title, 140)
        self.caption = f"{figure.caption} {view.note}"

    @property
    def spec(self) -> Spec:
        """The whole Vega-Lite specification, with its data, as a dict. Changes to it last."""
        for name, table in self.data.items():
            if table is not self._in_spec.get(name):
                self._spec.setdefault("datasets", {})[name] = _rows(name, table)
                self._in_spec[name] = table
        return self._spec

    @spec.setter
    def spec(self, spec: Spec) -> None:
        if not isinstance(spec, dict):
            raise InputError(f"spec: should be a dict, not this {type(spec).__name__}")
        # If the new specification has rows of its own, they are not replaced by `data`.
        self._in_spec = {n: self.data[n] for n in spec.get("datasets", ()) if n in self.data}
        self._spec = deepcopy(spec)

    @property
    def title(self) -> str:
        """The title. Set it to "" for none."""
        return self._heading("text")

    @title.setter
    def title(self, title: str | None) -> None:
        self._set_headings(title or "", self.caption)

    @property
    def caption(self) -> str:
        """The words below the title, which say how to read the chart. Set it to "" for none."""
        return self._heading("subtitle")

    @caption.setter
    def caption(self, caption: str | None) -> None:
        self._set_headings(self.title, caption or "")

    @property
    def width(self) -> float:
        """The width in pixels, with the axes and the legend. There are 96 pixels to an inch."""
        width = self._spec.get("width")
        return width if isinstance(width, int | float) else PAPER_WIDTH

    @width.setter
    def width(self, pixels: float) -> None:
        self._spec["width"] = _checked_size("width", pixels)
        self._spec.update(with_params(self._spec, pageWidth=self.width))
        self._set_headings(self.title, self.caption)

    @property
    def height(self) -> Any:
        """The height in pixels, without the title, the axes and the legend."""
        return self._spec.get("height")

    @height.setter
    def height(self, pixels: float) -> None:
        self._spec["height"] = _checked_size("height", pixels)
        # A map of sites has a parameter that would choose its height.
        self._spec["params"] = [p for p in self._spec.get("params", ()) if p["name"] != "height"]

    @property
    def views(self) -> Mapping[str, "Figure"]:
        """The figure's views by name, such as one for each site. Each is a figure like this one."""
        return self._views

    def save(self, file: str | os.PathLike[str]) -> Path:
        """Write the figure as `.svg`, `.pdf`, `.png`, `.json` or `.html`, and return the path.

        The JSON is the specification, and the HTML is a page that works offline. A file of that
        name is replaced. Raises `InputError` for another suffix, or if `spec` cannot be drawn.
        """
        path = Path(file)
        if (suffix := path.suffix.lower()) not in _SUFFIXES:
            raise InputError(f"{path}: end the name with one of {', '.join(_SUFFIXES)}")
        content = self._as_file(suffix)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        except OSError as error:
            raise RunError(f"cannot write {path}: {error.strerror}") from None
        return path

    def _as_file(self, suffix: str) -> bytes:
        spec = self._to_draw()
        if suffix == ".json":
            return json.dumps(spec).encode()
        if suffix == ".html":
            page = fill_template("figure.html", {"title": self.title or self.name, "spec": spec})
            return page.encode(errors="replace")
        svg = self._as_svg(spec)
        if suffix == ".svg":
            return svg.encode()
        return drawing.as_pdf(svg) if suffix == ".pdf" else drawing.as_png(svg)

    def _as_svg(self, spec: Spec) -> str:
        try:
            return drawing.as_svg(spec, self.title)
        except ValueError as error:
            cause = " ".join(str(error).splitlines()[:2])
            raise InputError(f"the spec of {self.name} cannot be drawn: {cause}") from None

    def _to_draw(self) -> Spec:
        """Return a copy of the specification that has only what JSON and XML can hold."""
        try:
            text = json.dumps(with_params(self.spec, pageWidth=self.width), default=_plain)
        except (TypeError, KeyError) as error:
            raise InputError(f"the spec of {self.name} is not valid: {cause_of(error)}") from None
        spec: Spec = drawing.cleaned(json.loads(text, parse_constant=lambda not_finite: None))
        return spec

    def _heading(self, key: str) -> str:
        title = self._spec.get("title") or {}
        lines = (title if isinstance(title, dict) else {"text": title}).get(key, "")
        return " ".join(map(str, lines)) if isinstance(lines, list) else str(lines)

    def _set_headings(self, title: str, caption: str) -> None:
        """Put both into the specification, in lines that fit its width."""
        before = self._spec.pop("title", None)
        if title or caption:
            self._spec["title"] = heading = before if isinstance(before, dict) else {}
            for (key, letter), text in zip(_LETTER_WIDTHS.items(), (title, caption), strict=True):
                words = one_line(" ".join(str(text).split()))
                lines = wrap(words, max(1, int(self.width / letter)), break_on_hyphens=False)
                heading[key] = lines if len(lines) > 1 else "".join(lines)
            # Vega-Lite draws no caption under an empty title.
            heading["text"] = heading["text"] or [""]

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> tuple[Spec, Spec]:
        """Give a chart that can be pointed at, and a picture for viewers such as GitHub's."""
        spec = self._to_draw()
        svg = self._as_svg(spec)
        chart = spec | {"$schema": schema_of(_CELL_VERSION)}
        bundle = {
            f"application/vnd.vegalite.v{_CELL_VERSION}+json": chart,
            "image/png": b64encode(drawing.as_png(svg)).decode(),
        }
        return bundle, {"image/png": {"width": drawing.width_of(svg)}}

    def __repr__(self) -> str:
        return f"<Figure {self.name}: {self.title}>"


def _rows(name: str, table: object) -> list[dict[str, Any]]:
    if not is_frame(table):
        raise InputError(f"data[{name!r}]: should be a data frame, not this {type(table).__name__}")
    if not isinstance(table, pl.DataFrame):
        table = pl.read_parquet(as_parquet(table, is_series=False)[0])
    return table.to_dicts()


def _checked_size(side: str, pixels: object) -> int:
    if not (isinstance(pixels, Real) and _LEAST_PIXELS <= float(pixels) <= _MOST_PIXELS):
        raise InputError(
            f"{side}: should be pixels, from {_LEAST_PIXELS} to {_MOST_PIXELS:,}, not {pixels!r}"
        )
    return round(float(pixels))


def _plain(value: Any) -> Any:
    """Convert the arrays, numbers and dates of numpy and polars, which users may put in a chart."""
    for method in ("tolist", "to_list", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"JSON cannot hold this {type(value).__name__}")
