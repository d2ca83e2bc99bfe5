"""A report's figures and tables, as data."""

import polars as pl
import pytest

import peergrid
from peergrid.scenarios.report.page import gantt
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


def test_times_share_a_unit_unless_a_column_is_far_off():
    times = {"a": [30, 600, None], "b": [300, 9000, 0], "c": [90 * DAY, DAY, 9 * DAY]}
    columns = [ReportColumn(name, "time", values) for name, values in times.items()]
    assert ReportTable("", "", [*columns, *columns[:2]]).rows()[0][:3] == (
        "0.50 min",
        "5.0 min",
        "90.0 d",
    )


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
    labels = figure(drawn, "Gantt chart").views[0]["jobs"]
    assert [label[1:3] for label in labels] == [["0 s", "10.0 min"], ["10.0 min", "60 s"]]


def test_waits_leave_out_the_warm_up(content):
    jobs = [job(0, 1000), job(0, 1000), job(1900, 60), job(5000, 60)]
    drawn = content({"a": {"nodes": 1, "jobs": jobs}}, {"workload.warm_up": 1800})
    assert figure(drawn, "Mean wait by site").views[0]["data"][0]["text"] == ["50 s"]
    assert drawn.values["waits"].sites["a"].tail == 100
    notes = [
        label[3].endswith("warm-up") for label in figure(drawn, "Gantt chart").views[0]["jobs"]
    ]
    assert notes == [True, True, False, False]


def test_a_recorded_wait_leaves_out_the_time_held(content):
    drawn = content({"a": {"nodes": 1, "jobs": [job(0, 9, eligible=5000, wait=5050)]}})
    recorded = figure(drawn, "Distribution of waits").views[0]["data"][0]
    assert recorded["x"][recorded["y"].index(100)] == pytest.approx(50, rel=0.1)


def test_sites_that_do_not_fit_are_counted(content, monkeypatch):
    monkeypatch.setattr(gantt, "SITES_SHOWN", 2)
    sites = {name: {"nodes": 1, "jobs": [job(0, 9)]} for name in "abc"}
    caption = figure(content(sites, {"grid.policy": "local"}), "Gantt chart").caption
    assert "These are the 2 sites with the most, of 3." in caption
