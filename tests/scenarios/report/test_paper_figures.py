"""Drawing a specification as SVG and PDF."""

import polars as pl
from defusedxml import ElementTree

from peergrid.scenarios.report.page.encodings import colours, names_axis, x_axis
from peergrid.scenarios.report.page.figure import view_of
from peergrid.scenarios.report.paper.drawing import render

NAMES = ["constructor", "if", "a.b[0]", "\\'\"", "</svg>&amp;", "datum.value", "2024", "x" * 99]


def bars(names):
    encoding = {
        "x": x_axis("jobs", names[0]),
        "y": names_axis("name", names),
        "color": colours("name", names),
    }
    table = pl.DataFrame({"name": names, "jobs": 20_000_000})
    return view_of("", {"mark": "bar", "encoding": encoding}, table=table).spec


def test_names_stay_as_they_are():
    drawing = render(bars(NAMES), "if", "toString")
    svg = ElementTree.fromstring(drawing.by_format["svg"])
    words = ["".join(text.itertext()) for text in svg.findall(".//{*}text")]
    assert all(words.count(name) >= 2 for name in NAMES[:-1])
    assert {"toString", "20,000,000"} <= set(words)
    assert svg.find("{*}title").text == "if"
    assert not drawing.lacks_glyphs


def test_a_figure_is_six_and_a_half_inches_wide_and_embeds_its_font():
    svg, pdf = render(bars(["a\x07", "b"]), "Title").by_format.values()
    assert float(ElementTree.fromstring(svg).get("width")) == 6.5 * 96
    assert b"/MediaBox [0 0 468 " in pdf
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
