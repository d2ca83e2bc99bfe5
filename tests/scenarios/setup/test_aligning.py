"""Logs of different periods are put in step, or the gain from sharing is doubted."""

import re
from datetime import datetime, timedelta
from pathlib import Path

import pytest

import peergrid
from peergrid.scenarios.setup.setup import set_up
from peergrid.scenarios.spec.loading import parse_settings

HOUR, DAY = 3600, 86_400
ALIGN = {"workload.align": True}


@pytest.fixture
def dated(write):
    def log(name, first, days=28):
        times = (datetime.fromisoformat(first) + timedelta(days=n) for n in range(days + 1))
        return write("submit,runtime,cpus\n" + "".join(f"{t},60,1\n" for t in times), name)

    return log


def swf(header, days=range(29)):
    rows = (f"{n + 1} {n * DAY} 0 60 1 -1 -1 1 60 -1 1 1 1 1 1 1 -1 -1\n" for n in days)
    return "".join([*(f"; {line}\n" for line in header), *rows])


def starts(*logs, changes=ALIGN):
    jobs = set_up(peergrid.load(*logs, set=changes)).jobs
    return [first / 1e6 for first in jobs.unique("home", keep="first").sort("home")["submit"]]


def doubts(*logs, changes=None):
    return set_up(peergrid.load(*logs, set=changes)).diagnostics.doubts


def test_logs_move_by_whole_weeks_to_start_as_near_together_as_they_can(dated):
    monday, sunday = dated("a.csv", "2024-01-08 09:00"), dated("b.csv", "2019-06-02 23:00")
    assert starts(monday, sunday) == [10 * HOUR, 0]
    zones = {f"site.{s}.workload.timezone": z for s, z in (("a", "Asia/Tokyo"), ("b", "CET"))}
    assert starts(monday, sunday, changes=ALIGN | zones) == [10 * HOUR, 0]
    assert starts(monday, sunday, changes={"site.a.workload.align": True}) == [10 * HOUR, 0]


@pytest.mark.parametrize("zone", ["TimeZoneString: America/New_York", "TimeZone: -18000"])
def test_an_swf_log_keeps_its_local_time(write, dated, zone):
    noon = write(swf(["UnixStartTime: 947523600", zone]), "b.swf")  # on Monday, 10 January 2000
    logs = dated("a.csv", "2024-01-08 09:00"), noon
    assert starts(*logs) == [0, 3 * HOUR]
    assert any("out of step" in n for n in set_up(peergrid.load(*logs)).diagnostics.notices)


@pytest.mark.parametrize(
    ("first", "days", "keys"),
    [
        ("2024-01-29", 28, ["align"]),
        ("2024-01-08", 7, ["until"]),
        ("2021-01-05", 7, ["from", "until"]),
    ],
)
def test_logs_that_barely_overlap_are_doubted_and_the_fix_works(dated, first, days, keys):
    logs = dated("a.csv", "2024-01-08"), dated("b.csv", first, days)
    (doubt,) = doubts(*logs)
    assert re.findall(r"workload\.(\w+)", doubt) == keys
    assert doubts(*logs, changes=parse_settings(re.findall(r"--set (\S+)", doubt), None)) == []


def test_logs_without_dates_are_doubted_too(write):
    logs = write(swf([]), "a.swf"), write(swf([], range(40, 69)), "b.swf")
    assert doubts(*logs)[0].endswith("--set workload.align=true")
    assert (starts(*logs), doubts(*logs, changes=ALIGN)) == ([0, 0], [])


def test_logs_of_much_the_same_period_are_not(dated):
    assert doubts(dated("a.csv", "2024-01-08"), dated("b.csv", "2024-01-12")) == []


def test_logs_of_different_years_are_aligned_unless_that_is_turned_off(dated):
    logs = dated("a.csv", "2024-01-08 09:00"), dated("b.csv", "2021-01-04 12:00")
    assert (starts(*logs, changes=None), doubts(*logs)) == ([0, 3 * HOUR], [])
    assert starts(*logs, changes={"workload.align": False})[0] > 1000 * DAY


def test_a_short_log_is_put_within_a_long_one(dated):
    saturday, thursday = dated("a.csv", "2024-01-06"), dated("b.csv", "2021-01-07", days=3)
    assert starts(saturday, thursday) == [0, 5 * DAY]


def test_the_advice_leaves_jobs_at_a_site_whose_log_opens_with_a_stray_job(write, dated):
    times = [datetime(2023, 1, 2) + timedelta(hours=n) for n in (-2400, *range(2000))]
    strayed = write("submit,runtime,cpus\n" + "".join(f"{t},60,1\n" for t in times), "a.csv")
    logs = strayed, dated("b.csv", "2017-01-03", days=3)
    (doubt,) = doubts(*logs)
    advised = parse_settings(re.findall(r"--set (\S+)", doubt), None)
    setup = set_up(peergrid.load(*logs, set=advised))
    assert setup.jobs["home"].to_list() == [0] * 73 + [1] * 4
    assert setup.diagnostics.doubts == []


def test_no_span_is_advised_in_which_a_log_has_no_jobs(write):
    logs = write(swf([], [*range(10), *range(50, 60)]), "a.swf"), write(swf([], [20, 25]), "b.swf")
    assert doubts(*logs)[0].endswith("use logs of one period")


def test_a_site_with_no_jobs_is_named_at_the_top(cli, dated):
    logs = dated("long.csv", "2024-01-08"), dated("short.csv", "2024-01-08", days=2)
    code, out, _ = cli(
        "run", *logs, "--engine", "inline", "--set", "workload.from=9d", "--out", "o"
    )
    assert (code, out.split(",")[0]) == (0, "There are no jobs from short")
    top = Path("o/report.html").read_text().partition("</h1>")[2][:100]
    assert "There are no jobs from short" in top
