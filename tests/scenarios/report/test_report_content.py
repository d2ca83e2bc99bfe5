"""A report's figures and tables, as data."""

import re
from itertools import combinations

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import peergrid
from peergrid.scenarios.report.page import gantt
from peergrid.scenarios.report.page.shortening import shortened
from peergrid.scenarios.report.page.table import ReportColumn, ReportTable
from peergrid.scenarios.report.page.time_axis import TimeAxis
from peergrid.scenarios.report.page.writing import report_content
from tests.helpers import job

DAY = 86400


@pytest.fixture
def content(scenario, tmp_path):
    def of(sites, changes=None):
        peergrid.run(scenario(sites, changes), engine="inline", out=tmp_path / "run")
        return report_content(tmp_path / "run")

    return of


def figure(content, title):
    return next(figure for figure in content.figures if figure.title == title)


def axis_over(stays):
    stays = pl.DataFrame(stays, {"start": float, "end": float, "cpus": int}, orient="row")
    return TimeAxis(0, stays["end"].max(), stays)


def test_times_are_written_as_in_the_terminal():
    columns = [
        ReportColumn("wait", "time", [3.68, 32_496, None]),
        ReportColumn("change", "change", [0.0001, -150, 0.25]),
    ]
    assert ReportTable("", "", columns).rows() == [
        ("3.68 s", "0 s"),
        ("9.0 h", "-2.5 min"),
        ("-", "+250 ms"),
    ]


@given(st.lists(st.text("ab…# 1", max_size=30), unique=True, max_size=12), st.integers(12, 22))
def test_shortened_names_stay_distinct(names, most):
    names = [f"{'x' * 9}{name}{'y' * 9}" for name in names]
    labels = shortened(names, most)
    assert len(set(labels)) == len(names)
    assert all(len(label) <= most for label in labels)


@pytest.mark.parametrize(
    "topology", [{"kind": "ring"}, {"kind": "complete"}, {"kind": "scale-free"}]
)
def test_the_labels_of_many_sites_do_not_overlap_on_a_phone(content, topology):
    sites = {"a": {"nodes": 1, "jobs": [job(0, 9)]}, "department": {"nodes": 1, "count": 60}}
    sites = figure(content(sites, {"topology": topology}), "Replay").views[0]
    height = int(re.search(r"narrow \? (\d+)", str(sites.chart["params"]))[1])
    labels = sites.data["sites"]["x_narrow", "y_narrow", "label_narrow"].rows()
    for (x, y, one), (x2, y2, other) in combinations(labels, 2):
        assert abs(x - x2) * 340 > 3.25 * len(one + other) or abs(y - y2) * height > 14


def test_a_change_that_could_be_chance_has_no_verdict():
    column = ReportColumn(
        "", "change", [-5, -5, 5, 0.1], intervals=[(-9, -1), (-11, 1), None, None]
    )
    assert list(map(column.verdict, range(4))) == ["gains", "", "loses", ""]


@pytest.mark.parametrize(
    ("stays", "is_cut"),
    [
        ([(day * DAY, day * DAY + 8 * 3600, 4) for day in range(30)], False),  # nights
        ([(0, 60, 1), (0, 100 * DAY, 8)], False),  # one long job fills the machine
        ([(0, 100 * DAY, 1), (100 * DAY, 101 * DAY, 64)], True),  # a straggler
        ([(week * 7 * DAY, week * 7 * DAY + 60, 1) for week in range(50)], True),
    ],
)
def test_only_gaps_that_would_hide_the_work_are_cut(stays, is_cut):
    time = axis_over(stays)
    assert time.is_cut == is_cut
    start, end, _ = stays[-1]
    left, right, first, last = time.places([start, end, time.begin, time.end])
    assert (right - left) / (last - first) > 0.005


def test_jobs_with_one_id_keep_their_own_waits(content):
    drawn = content({"a": {"nodes": 1, "jobs": [job(0, 600, id="7"), job(0, 60, id="7")]}})
    times = figure(drawn, "Gantt chart").data["jobs"]["times"].to_list()
    assert times == ["waited 0 s, ran 10.0 min", "waited 10.0 min, ran 60 s"]


def test_waits_leave_out_the_warm_up(content):
    jobs = [job(0, 1000), job(0, 1000), job(1900, 60), job(5000, 60)]
    drawn = content({"a": {"nodes": 1, "jobs": jobs}}, {"workload.warm_up": 1800})
    assert figure(drawn, "Mean wait by site").data["waits"]["label"].to_list() == ["50 s"]
    assert drawn.values["waits"].sites["a"].tail == 95
    notes = [held.endswith("warm-up") for held in figure(drawn, "Gantt chart").data["jobs"]["held"]]
    assert notes == [True, True, False, False]


def test_a_recorded_wait_leaves_out_the_time_held(content):
    drawn = content({"a": {"nodes": 1, "jobs": [job(0, 9, eligible=5000, wait=5050)]}})
    curves = figure(drawn, "Distribution of waits").data["curves"]
    all_started = curves.filter(series="recorded in the log", percent=100)["seconds"][0]
    assert all_started == pytest.approx(50, rel=0.1)


def test_sites_that_do_not_fit_are_counted(content, monkeypatch):
    monkeypatch.setattr(gantt, "SITES_SHOWN", 2)
    sites = {name: {"nodes": 1, "jobs": [job(0, 9)]} for name in "abc"}
    caption = figure(content(sites, {"grid.policy": "local"}), "Gantt chart").caption
    assert "These are the 2 sites with the most, of 3." in caption
