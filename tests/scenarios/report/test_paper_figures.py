"""The translator from the page's figures to matplotlib."""

import matplotlib
import pytest
from defusedxml import ElementTree

from peergrid.scenarios.report.page.figure import Figure, axis, names_axis, text
from peergrid.scenarios.report.paper.drawing import draw, render


def view(*traces, **layout):
    figure = Figure("")
    figure.add("", traces, **layout)
    return figure.views[0]


def plot(*traces, **layout):
    return draw("Title", view(*traces, **layout)).axes[0]


def boxes(axes):
    """Each bar's left, bottom, right and top."""
    paths = (path for bars in axes.collections for path in bars.get_paths())
    return [tuple(path.get_extents().extents.round(6)) for path in paths]


def bars(y, **more):
    return {"type": "bar", "x": ["a", "b"], "y": y, **more}


def test_bars_stand_side_by_side_or_on_each_other():
    traces = bars([1, 2]), bars([3, -4])
    assert boxes(plot(*traces, xaxis=names_axis())) == [
        *((-0.4, 0, 0, 1), (0.6, 0, 1, 2)),
        *((0, 0, 0.4, 3), (1, -4, 1.4, 0)),
    ]
    stacked = plot(*traces, xaxis=names_axis(), barmode="relative")
    assert boxes(stacked)[2:] == [(-0.4, 1, 0.4, 4), (0.6, -4, 1.4, 0)]


def test_a_gantt_box_lies_where_its_job_ran():
    stay = {"type": "bar", "orientation": "h", "base": [5], "x": [2], "y": [8], "width": [4]}
    assert boxes(plot(stay | {"offset": 0}, barmode="overlay")) == [(5, 8, 7, 12)]


def test_lines_have_their_steps_and_outages_their_span():
    line = {"mode": "lines", "x0": 10, "dx": 5, "y": [1, 3], "line": {"shape": "hv"}}
    shade = {"type": "rect", "x0": 11, "x1": 12, "yref": "paper", "y0": 0, "y1": 1, "name": "down"}
    axes = plot(line, shapes=[shade | {"showlegend": True}], showlegend=True)
    assert axes.lines[0].get_path().vertices.tolist() == [[10, 1], [15, 1], [15, 3]]
    drawn = axes.patches[0].get_window_extent().transformed(axes.transData.inverted())
    assert list(drawn.extents) == pytest.approx([11, axes.get_ylim()[0], 12, axes.get_ylim()[1]])
    assert [label.get_text() for label in axes.get_legend().texts] == ["down"]


def test_an_interval_may_be_lopsided_and_names_run_downward():
    error = {"array": [3, 0], "arrayminus": [1, 0]}
    dots = {"mode": "markers", "orientation": "h", "x": [2, 4], "y": ["10", "9"], "error_x": error}
    axes = plot(dots, yaxis=names_axis(autorange="reversed"))
    assert [s.tolist() for s in axes.collections[1].get_segments() if len(s)] == [[[1, 0], [5, 0]]]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["10", "9"]
    assert axes.yaxis_inverted()


def test_a_heat_map_has_each_cell_in_its_row():
    cells = {"type": "heatmap", "x": ["a", "b"], "y": ["a", "b"], "z": [[0, 1200], [3, 0]]}
    cells |= {"colorscale": [[0, "#ffffff"], [1, "rgb(0,0,90)"]], "texttemplate": "%{z:,}"}
    axes = plot(cells, xaxis=names_axis(), yaxis=names_axis())
    assert {label.xy: label.get_text() for label in axes.texts}[1, 0] == "1,200"


@pytest.mark.parametrize(
    "odd",
    [
        view({"type": "violin", "y": [1]}),
        view({"y": [1], "fill": "tonexty"}),
        view({"y": [1]}, xaxis={"type": "date"}),
        view(shapes=[{"type": "circle", "x0": 0, "x1": 1, "y0": 0, "y1": 1}]),
    ],
)
def test_what_cannot_be_drawn_is_not_passed_over(odd):
    with pytest.raises(NotImplementedError):
        draw("Title", odd)


def test_names_stay_as_they_are_whatever_the_users_own_settings():
    names = [r"$\frac$", "_x", "<b>a&amp;</b>"]
    traces = [{"name": text(name), "x": [1, 1e4], "y": [1e7, 2e7]} for name in names]
    shown = view(*traces, xaxis=axis("wait (s)", type="log"))
    drawing = render("$a$", shown)
    svg = ElementTree.fromstring(drawing.by_format["svg"])
    words = {element.text for element in svg.findall(".//{*}text")}
    assert {*names, "$a$", "wait (s)", "1,000", "20,000,000"} <= words
    assert b"/Type3" not in drawing.by_format["pdf"] and not drawing.lacks_glyphs
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert render("$a$", shown) == drawing
        assert matplotlib.rcParams["font.size"] == 30
