"""Simulated losses of nodes and disks, and wrong clocks. A lease is 80 s, and its wait 90."""

import pytest

import peergrid
from tests.helpers import column, history_on

JOBS = [(0, 500, 1), (10, 50, 1)]
SITES = {"a": {"nodes": 1, "jobs": JOBS}, "b": {"nodes": 0}, "c": {"nodes": 0}}
KEYS = {"grid.policy": "local", "grid.lease": 80}


def stays(result):
    return result.allocations.select("job", "start", "end", "outcome").rows()


def disk(site, at, **keys):
    return {"kind": "disk", "site": site, "at": at, **keys}


def node(kind, site, at, **keys):
    return {"kind": kind, "node": True, "site": site, "at": at, **keys}


@pytest.mark.parametrize("mode", ["lost", "torn"])
def test_a_site_gets_its_queue_back_from_copies_and_waits_for_what_it_cannot_see(run, mode):
    result = run(SITES, KEYS | {"fault": [disk("a", 100, mode=mode)]})
    assert stays(result) == [
        ("1", 0, 100, "lost"),
        ("2", 190, 240, "completed"),
        ("1", 240, 740, "completed"),
    ]


@pytest.mark.parametrize(
    "keys",
    [
        {"grid.replicas": 0, "fault": [disk("a", 100)]},
        {"fault": [disk("a", 100), disk("b", 100)]},
    ],
)
def test_with_too_few_copies_its_jobs_are_stranded(run, keys):
    assert column(run(SITES, KEYS | keys), "state") == ["stranded"] * 2


def test_copies_are_made_up_between_losses(run):
    faults = [disk(site, 100 + turn) for turn, site in enumerate("bca")]
    assert column(run(SITES, KEYS | {"fault": faults}), "state") == ["completed"] * 2


def test_a_cut_off_sites_own_job_ends_a_lease_after_its_copies_answered(run):
    result = run(SITES, KEYS | {"fault": [node("partition", "a", 100, duration=200)]})
    assert stays(result)[0] == ("1", 0, 180, "expired")
    assert column(result, "state") == ["completed"] * 2


def test_a_site_whose_node_is_gone_for_good_hands_its_jobs_on(run):
    sites = SITES | {"b": {"nodes": 1}}
    keys = {"grid.policy": "sender", "grid.threshold": 10_000, "fault": [node("kill", "a", 100)]}
    result = run(sites, KEYS | keys)
    assert result.jobs.select("state", "site").rows() == [("completed", "b")] * 2


def test_the_loss_of_nodes_gives_the_same_records_on_any_number_of_hosts(scenario):
    faults = [node("partition", "a", 50, duration=100), disk("b", 300), node("kill", "c", 320)]
    grid = scenario(SITES | {"b": {"nodes": 1}}, {"grid.lease": 80, "fault": faults})
    assert history_on(grid, 1) == history_on(grid, 3)


LENT = {"a": {"nodes": 0, "jobs": [(0, 1000, 1)]}, "b": {"nodes": 1, "speed": 2}, "c": {"nodes": 1}}


def with_a_wrong_runner(run, **clock):
    cut = {"kind": "partition", "site": "b", "at": 100, "duration": 5000}
    return run(LENT, {"grid.lease": 80, "fault": [{"kind": "clock", "site": "b", **clock}, cut]})


@pytest.mark.parametrize("clock", [{"offset": "-1h", "at": 90}, {"offset": "1h"}, {"drift": "-5%"}])
def test_a_lease_holds_through_any_step_and_a_small_drift(run, clock):
    result = with_a_wrong_runner(run, **clock)
    assert result.allocations["outcome"].to_list() == ["expired", "completed"]


def test_the_audit_sees_the_overlap_that_a_great_drift_causes(run):
    with pytest.raises(peergrid.RunError, match="ran in two places at once"):
        with_a_wrong_runner(run, drift="-60%")


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ({"kind": "clock"}, "needs an offset"),
        ({"kind": "disk", "mode": "hang"}, "lost or torn"),
        ({"node": True, "keep_jobs": True}, "does not apply to a whole node"),
        ({"kind": "disk", "site": "pool"}, "only a site can have a disk fault"),
    ],
)
def test_a_fault_that_cannot_be_is_refused(run, fault, complaint):
    with pytest.raises(peergrid.InputError, match=complaint):
        run(SITES, {"grid.policy": "pool", "fault": [{"site": "a", **fault}]})
