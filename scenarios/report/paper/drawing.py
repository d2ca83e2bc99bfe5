"""Draws a Vega-Lite specification as SVG, PDF or PNG, with no browser and no network."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any
from xml.sax.saxutils import escape

import vl_convert

from peergrid.scenarios.report.page.encodings import drawable, title_lines
from peergrid.scenarios.report.page.figure import Spec, with_params
from peergrid.scenarios.report.page.library import VEGA_LITE

# An SVG that is shown with a wider font than it was measured in needs room at its sides.
PADDING = {"left": 14, "right": 14, "top": 6, "bottom": 6}
_POINTS_A_PIXEL = 72 / 96
_RESOURCES = re.compile(rb"(?m)(?:^ +/[a-z]+\d+ \d+ 0 R\n)+")
_ID = re.compile(r'(?:(?<= id=")|(?<="url\(#))(?:clip|gradient_)\d+')
_SIZE = re.compile(r'width="([\d.]+)" height="([\d.]+)"')
# vl-convert brings the font Liberation Sans, which has Latin, Greek, Cyrillic and common signs.
_NOT_IN_FONT = re.compile(r"[^\x00-\u052f\u1e00-\u1fff\u2010-\u2026\u2212€←→≤≥]")


@dataclass(frozen=True)
class Drawing:
    """The bytes of one drawn chart, in each format."""

    by_format: dict[str, bytes]  # The keys are "svg" and "pdf".
    lacks_glyphs: bool  # The font lacks some characters, which the PDF may show as boxes.


def render(spec: Spec, title: str = "", note: str = "") -> Drawing:
    """Draw a specification, with a title and a note above it if they are given."""
    spec = cleaned(spec) | {"padding": PADDING}
    if title:
        spec["title"] = {"text": title_lines(title, 78)}
    if title and note:
        spec["title"]["subtitle"] = title_lines(note, 100)
    svg = as_svg(spec, title)
    return Drawing({"svg": svg.encode(), "pdf": as_pdf(svg)}, bool(_NOT_IN_FONT.search(svg)))


def as_svg(spec: Spec, title: str) -> str:
    """Draw a specification that has been `cleaned`. `title` names the picture, and is not drawn."""
    spec = with_params(spec, hover=False)
    svg = _with_own_ids(
        vl_convert.vegalite_to_svg(spec, vl_version=VEGA_LITE, allowed_base_urls=[])
    )
    return svg.replace(">", f"><title>{escape(drawable(title))}</title>", bool(title))


def _with_own_ids(svg: str) -> str:
    """Name the picture's clips and gradients after its content.

    Vega numbers them on from the process's last drawing, so the same chart would get other bytes.
    The digest keeps the names distinct where several pictures are put in one page.
    """
    digest = hashlib.sha256(_ID.sub("", svg).encode()).hexdigest()[:8]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(_ID.findall(svg)))}
    return _ID.sub(lambda found: f"part-{digest}-{numbers[found[0]]}", svg)


def as_pdf(svg: str) -> bytes:
    # The converter takes a pixel for a point, so the PDF would be a third larger than the SVG.
    pdf = vl_convert.svg_to_pdf(_SIZE.sub(_in_points, svg, count=1))
    # It also lists a page's resources in a random order. Sorting them moves no other byte.
    return _RESOURCES.sub(lambda found: b"".join(sorted(found[0].splitlines(keepends=True))), pdf)


def as_png(svg: str) -> bytes:
    """Return a picture with twice the pixels each way, so that it is sharp on a dense screen."""
    return vl_convert.svg_to_png(svg, scale=2)


def width_of(svg: str) -> int:
    return round(float(next(_SIZE.finditer(svg))[1]))


def cleaned(part: Any) -> Any:
    """Return a copy of a specification without the characters that XML cannot hold."""
    if isinstance(part, dict):
        return {key: cleaned(value) for key, value in part.items()}
    if isinstance(part, list | tuple):
        return list(map(cleaned, part))
    return drawable(part) if isinstance(part, str) else part


def _in_points(size: re.Match[str]) -> str:
    width, height = (float(pixels) * _POINTS_A_PIXEL for pixels in size.groups())
    return f'width="{width}" height="{height}"'
