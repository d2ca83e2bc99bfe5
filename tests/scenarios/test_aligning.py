import re
from datetime import datetime, timedelta

import pytest

import peergrid
from peergrid.scenarios.read.spec.overrides import parse_settings
from peergrid.scenarios.setup.setup import set_up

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
    return set_up(peergrid.load(*logs, set=changes)).intake.doubts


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
    assert any("out of step" in n for n in set_up(peergrid.load(*logs)).intake.notices)


@pytest.mark.parametrize(
    ("first", "days", "keys"),
    [
        ("2021-01-04", 28, ["align"]),
        ("2024-01-29", 28, ["align"]),
        ("2024-01-08", 7, ["until"]),
        ("2021-01-05", 7, ["align", "from", "until"]),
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
