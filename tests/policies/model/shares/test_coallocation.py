import pytest

from tests.helpers import POLICIES, column

ON = {"grid.coallocate": True}
SITES = {"a": {"nodes": 8, "jobs": [(10, 1000, 14)]}, "b": {"nodes": 8, "jobs": [(0, 200, 8)]}}


def test_it_is_off_by_default(run):
    assert column(run(SITES), "state", "a") == ["rejected"]


@pytest.mark.parametrize("policy", POLICIES[1:])
def test_parts_start_together_once_all_are_held(run, policy):
    result = run(SITES, ON | {"grid.policy": policy})
    parts = result.allocations.filter(home="a")
    assert sorted(parts["cpus"]) == [6, 8]
    assert parts["start"].min() >= 200
    assert parts["start"].max() - parts["start"].min() < 1
    assert list(parts["end"] - parts["start"]) == pytest.approx([1250, 1250])
    assert result.summary["states"] == {"completed": 2}


def test_the_slowest_site_sets_the_pace(run):
    sites = SITES | {"b": {"nodes": 8, "speed": 0.5}}
    parts = run(sites, ON | {"grid.coallocation_overhead": 0}).allocations
    assert list(parts["end"] - parts["start"]) == pytest.approx([2000, 2000])


def test_losing_one_part_voids_the_attempt(run):
    result = run(SITES, ON | {"fault": [{"site": "b", "at": 500, "duration": 60}]})
    assert result.jobs.filter(home="a").select("state", "attempts").rows() == [("completed", 2)]
    void = result.allocations.filter(home="a", attempt=1)
    assert len(void) == 2
    assert void["end"].max() < 600
    assert result.summary["wasted_cpu_seconds"] > 14 * 299


def test_a_job_wider_than_the_grid_is_rejected(run):
    sites = SITES | {"a": {"nodes": 8, "jobs": [(0, 10, 17)]}}
    assert column(run(sites, ON), "state", "a") == ["rejected"]


def test_two_homes_that_want_the_same_nodes_both_finish(run):
    site = {"nodes": 8, "jobs": [(0, 1000, 16)] * 3}
    assert run({"a": site, "b": site}, ON).summary["states"] == {"completed": 6}


def test_parts_do_not_keep_the_nodes_from_a_queued_job_whose_disk_they_need(run):
    wide = {"submit": 10, "runtime": 100, "cpus": 14, "disk": "6GB", "vo": "x"}
    first = {"submit": 0, "runtime": 200, "cpus": 8}
    large = {"submit": 1, "runtime": 5000, "cpus": 8, "disk": "9GB", "vo": "x"}
    scheduler = {"order": "sjf", "backfill": "none"}
    b = {"nodes": 8, "disk": "10GB", "scheduler": scheduler, "jobs": [first, large]}
    a = {"nodes": 8, "disk": "7GB", "jobs": [wide] * 3}
    result = run({"a": a, "b": b | {"disk_shares": "x=100"}}, ON)
    assert result.summary["states"] == {"completed": 5}
    assert column(result, "start", "b") == [0, 200]
