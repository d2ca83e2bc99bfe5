"""What recurs at a site follows the time of day and the weekday of its log."""

import numpy as np
import polars as pl
import pytest

import peergrid
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.experiments.calibration.calibration import find_subjects
from peergrid.scenarios.experiments.calibration.moves import Moves
from peergrid.scenarios.setup.setup import set_up
from tests.helpers import job

HOUR = 3600
WEDNESDAY = "2026-03-04"


def at_site(*times, runtime=60, **keys):
    return {"nodes": 1, "jobs": [job(time, runtime, vo="v") for time in times], **keys}


def waits(result):
    return (result.jobs["start"] - result.jobs["submit"]).to_list()


@pytest.mark.parametrize(
    ("window", "wait"),
    [
        ({"at": "0h", "duration": "2h", "every": "1d"}, 0),
        ({"at": "8h", "duration": "2h", "every": "1d"}, HOUR),
        ({"at": "22h", "duration": "13h", "every": "1d"}, 2 * HOUR),
        ({"at": "2d", "duration": "12h", "every": "7d"}, 3 * HOUR),
        ({"at": "0d", "duration": "12h", "every": "7d"}, 0),
        ({"at": "0h", "duration": "2h"}, 2 * HOUR),
    ],
)
def test_reservations(run, window, wait):
    result = run({"a": at_site(f"{WEDNESDAY} 09:00")}, {"scheduler.reservations": [window]})
    assert waits(result) == [wait]


def test_each_site_has_its_own_zone(run, write):
    log = write("submit,runtime,cpus\n2026-03-04T09:00:00Z,60,1\n")
    zones = {"a": "UTC", "b": "Asia/Tokyo"}
    sites = {name: {"workload": {"file": log, "timezone": zone}} for name, zone in zones.items()}
    stop = {"at": "17h", "duration": "2h", "every": "1d"}
    result = run(sites, {"grid.policy": "local", "scheduler.reservations": [stop]})
    assert waits(result) == [0, HOUR]


def test_an_swf_log_has_the_time_of_its_header(write):
    header = "; UnixStartTime: 947523600\n; TimeZoneString: America/New_York\n"  # Monday noon
    log = write(header + "1 0 0 60 1 -1 -1 1 60 -1 1 1 1 1 1 1 -1 -1\n", "w.swf")
    stop = {"scheduler.reservations": [{"at": "11h", "duration": "2h", "every": "7d"}]}
    assert waits(peergrid.run(peergrid.load(log, set=stop), engine="inline")) == [HOUR]


def test_owners(run):
    owners = {"scheduler.owners": {"at": "8h", "duration": "2h"}}
    assert waits(run({"a": at_site(f"{WEDNESDAY} 09:00")}, owners)) == [HOUR]


def test_priority_periods(run):
    jobs = [job(f"{WEDNESDAY} 09:00:0{n}", runtime) for n, runtime in enumerate((60, 3000, 60))]
    period = {"at": "8h", "duration": "2h", "max_time": "5m", "priority": 9}
    changes = {"scheduler.order": "priority", "scheduler.periods": [period]}
    assert waits(run({"a": {"nodes": 1, "jobs": jobs}}, changes)) == [0, 119, 58]


def test_share_periods(run):
    closed = {"at": "8h", "duration": "2h", "every": "1d", "shares": "v=0"}
    site = at_site(f"{WEDNESDAY} 09:00", sla="fixed", shares="v=100", share_periods=[closed])
    assert waits(run({"a": site})) == [HOUR]


def test_a_daily_budget_is_renewed_at_midnight(run):
    times = f"{WEDNESDAY} 09:00", f"{WEDNESDAY} 20:00"
    site = at_site(*times, runtime=10 * HOUR, sla="commitment", shares="v=50")
    assert waits(run({"a": site})) == [0, 4 * HOUR]


def test_a_price_that_repeats(run, write):
    price = {"file": write("time,price\n00:00,1\n08:00,5\n18:00,1\n", "p.csv"), "repeat": "1d"}
    result = run({"a": at_site(f"{WEDNESDAY} 09:00", runtime=HOUR, price=price)})
    flat = run({"a": at_site(f"{WEDNESDAY} 09:00", runtime=HOUR, price=5)})
    assert result.summary["cost"] == pytest.approx(flat.summary["cost"])


def test_a_model_beside_a_log_is_busy_by_day(scenario):
    model = {"nodes": 8, "workload": {"model": "lublin", "duration": "30d", "jobs": 3000}}
    jobs = set_up(scenario({"a": at_site(f"{WEDNESDAY} 12:00"), "b": model})).jobs.filter(home=1)
    hours = (jobs["submit"] / SECOND / HOUR + 12) % 24
    assert hours.is_between(8, 20).mean() > 0.6


def test_calibration_names_a_weekly_stop_in_local_time(write):
    monday = 1_704_672_000
    hours = np.arange(2 * 24 + 9, 10 * 7 * 24)
    hours = hours[(hours % 168 < 120) | (hours % 168 >= 128)]  # Saturdays are idle until 8
    log = pl.DataFrame({"submit": monday + hours * HOUR}).with_columns(wait=0, runtime=HOUR, cpus=1)
    ((subject,), _) = find_subjects(peergrid.load(write(log.write_csv())))
    stop = {"reservations": [{"at": "120h", "duration": "8h", "every": "7d"}]}
    assert ("down time", stop) in Moves(subject).first()
