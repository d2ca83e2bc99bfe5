"""A job that a fault kills goes on from the last checkpoint that its home knows of."""

import pytest

from tests.helpers import column

AT_HOME = {"a": {"nodes": 1, "jobs": [(0, 1000, 1)]}}
LENT = {"a": {"nodes": 0, "jobs": [(0, 1000, 1)]}, "b": {"nodes": 1}, "c": {"nodes": 1}}
LENT["c"]["speed"] = 0.5
KEYS = {"scheduler.checkpoint": 100, "grid.lease": 200}


def lengths(result):
    return [round(end - start) for start, end in result.allocations["start", "end"].rows()]


@pytest.mark.parametrize("sites", [AT_HOME, LENT])
@pytest.mark.parametrize("fault", [{}, {"kind": "nodes", "nodes": 1}])
def test_only_the_work_since_the_last_checkpoint_is_wasted(run, sites, fault):
    where = "a" if sites is AT_HOME else "b"
    fault = {"site": where, "at": 350, "duration": 1e-3, **fault}
    result = run(sites, {"fault": [fault], "scheduler.checkpoint": 100})
    assert column(result, "state") == ["completed"]
    assert lengths(result) in ([350, 700], [350, 1400])  # It goes on at b, or at the slower c.
    assert result.summary["wasted_cpu_seconds"] == pytest.approx(50, abs=1)


def test_without_the_key_a_killed_job_starts_again(run):
    assert lengths(run(AT_HOME, {"fault": [{"site": "a", "at": 350, "duration": 1}]})) == [
        350,
        1000,
    ]


def test_a_checkpoint_outlives_its_site_and_a_restart_of_home(run):
    faults = [{"site": "b", "at": 350}, {"site": "a", "at": 360, "duration": 5}]
    assert lengths(run(LENT, KEYS | {"fault": faults})) == [350, 1400]


def test_a_checkpoint_that_cannot_reach_home_is_lost(run):
    result = run(LENT, KEYS | {"fault": [{"kind": "partition", "site": "b", "at": 350}]})
    assert lengths(result) == [500, 1400]


def test_a_site_that_takes_over_a_dead_home_has_its_checkpoints(run):
    sites = AT_HOME | {"b": {"nodes": 1, "count": 2}}
    result = run(sites, KEYS | {"grid.failover": 10, "fault": [{"site": "a", "at": 350}]})
    assert lengths(result) == [350, 700]


def test_a_hung_job_takes_no_checkpoints(run):
    hang = {"kind": "jobs", "mode": "hang", "at": 350, "duration": 1}
    assert lengths(run(AT_HOME, KEYS | {"fault": [hang]})) == [1000, 700]


def test_a_job_that_dies_during_a_pause_keeps_only_what_it_had_done(run):
    faults = [
        {"kind": "pause", "site": "a", "at": 50, "duration": 800},
        {"kind": "jobs", "at": 350, "duration": 1},
    ]
    assert lengths(run(AT_HOME, KEYS | {"fault": faults})) == [350, 700]


def test_the_work_of_several_attempts_adds_up(run):
    faults = [{"site": "a", "at": at, "duration": 10} for at in (350, 410, 670)]
    result = run(AT_HOME, KEYS | {"fault": faults})
    assert lengths(result) == [350, 50, 250, 500]
    assert result.summary["wasted_cpu_seconds"] == 150
