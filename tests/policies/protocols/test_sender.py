from collections import Counter

import pytest

from tests.helpers import SHARING, column

pytestmark = pytest.mark.slow

BUSY = {"nodes": 4, "jobs": [(0, 1000, 4), (10, 100, 4)]}


def test_a_job_moves_after_a_call_a_bid_an_award_a_request_and_a_grant(run):
    job = run({"a": BUSY, "b": {"nodes": 4}}).jobs.row(1, named=True)
    assert (job["site"], job["start"], job["finish"]) == ("b", 10.25, 110.25)
    assert job["returned"] == pytest.approx(110.3)


@pytest.mark.parametrize(("threshold", "site"), [(990, "a"), (989, "b")])
def test_a_job_stays_home_up_to_the_threshold(run, threshold, site):
    result = run({"a": BUSY, "b": {"nodes": 4}}, {"grid.threshold": threshold})
    assert column(result, "site") == ["a", site]


def test_the_lowest_response_wins_and_not_the_lowest_wait(run):
    fast = {"nodes": 4, "speed": 4, "jobs": [(0, 50, 4)]}
    assert column(run({"a": BUSY, "idle": {"nodes": 4}, "fast": fast}), "site", "a")[1] == "fast"


def test_home_keeps_a_job_that_would_end_later_elsewhere(run):
    assert column(run({"a": BUSY, "slow": {"nodes": 4, "speed": 0.05}}), "site") == ["a", "a"]


def test_equal_responses_go_to_the_lower_utilization(run):
    sites = {
        "a": BUSY,
        "b": {"nodes": 8, "jobs": [(0, 900, 2)]},
        "c": {"nodes": 8, "jobs": [(0, 900, 1)]},
    }
    assert column(run(sites), "site", "a")[1] == "c"


def test_identical_sites_share_tied_jobs(run):
    jobs = [(100 * n, 10, 1) for n in range(90)]
    result = run({"a": {"nodes": 0, "jobs": jobs}, "b": {"nodes": 4, "count": 3}})
    assert sorted(Counter(column(result, "site")).values())[0] >= 18


@pytest.mark.parametrize("policy", SHARING)
def test_a_burst_is_spread_by_capacity(run, policy):
    sites = {"a": {"nodes": 0, "jobs": [(0, 600, 1)] * 120}, "b": {"nodes": 10}, "c": {"nodes": 30}}
    result = run(sites, {"grid.policy": policy})
    assert Counter(column(result, "site")) == {
        "b": pytest.approx(30, abs=3),
        "c": pytest.approx(90, abs=3),
    }


def test_fanout_limits_the_calls(run):
    messages = run({"a": BUSY, "b": {"nodes": 4, "count": 6}}, {"grid.fanout": 2}).summary[
        "messages"
    ]
    assert (messages["call_for_bids"], messages["bid"]) == (2, 2)


def test_late_bids_are_ignored(run):
    result = run({"a": BUSY, "b": {"nodes": 4}}, {"grid.bid_timeout": "90ms"})
    assert column(result, "site") == ["a", "a"]


@pytest.mark.parametrize("policy", ["sender", "receiver", "symmetric"])
def test_jobs_move_only_along_edges(run, policy):
    load = {"model": "lublin", "duration": "2d", "load": 1.5}
    sites = {"hot": {"nodes": 16, "workload": load}, "cold": {"nodes": 16, "count": 5}}
    result = run(sites, {"topology.kind": "ring", "grid.policy": policy})
    assert set(column(result, "site")) == {"hot", "cold-1", "cold-5"}
    assert result.summary["sites"]["hot"]["partners"] == ["cold-1", "cold-5"]


def test_a_sites_own_partner_list_replaces_the_graphs(run):
    sites = {
        "a": BUSY | {"partners": ["slow"]},
        "slow": {"nodes": 4},
        "fast": {"nodes": 4, "speed": 9},
    }
    assert column(run(sites), "site")[1] == "slow"


@pytest.mark.parametrize("policy", SHARING)
def test_a_wide_job_reaches_the_far_site_that_fits_it(run, policy):
    sites = {
        "a": {"nodes": 1, "jobs": [(0, 10, 8), (0, 10, 9)]},
        "b": {"nodes": 2},
        "c": {"nodes": 2},
    }
    sites |= {"far": {"nodes": 8}, "island": {"nodes": 99}}
    edges = [["a", "b"], ["b", "c"], ["c", "far"]]
    result = run(sites, {"topology.edges": edges, "grid.policy": policy, "grid.fanout": 1})
    assert result.jobs.select("site", "state").rows() == [("far", "completed"), (None, "rejected")]
    assert column(result, "reason")[1] == "does not fit any site within reach: needs 9 CPUs"


def test_under_local_a_job_too_wide_for_home_is_rejected(run):
    result = run(
        {"a": {"nodes": 1, "jobs": [(0, 10, 8)]}, "b": {"nodes": 8}}, {"grid.policy": "local"}
    )
    assert column(result, "reason") == ["does not fit its home: needs 8 CPUs"]


@pytest.mark.parametrize("policy", SHARING)
def test_one_site_must_meet_all_of_a_jobs_needs(run, policy):
    needs = {
        "submit": 0,
        "runtime": 10,
        "cpus": 2,
        "memory": "6GB",
        "disk": "1TB",
        "requires": "gpu",
    }
    full = {"nodes": 2, "memory_per_node": "3GB", "disk": "1TB", "attributes": {"gpu": True}}
    lacking = (
        {"nodes": 1},
        {"memory_per_node": "2GB"},
        {"disk": "10GB"},
        {"attributes": {"gpu": False}},
    )
    sites = {"a": {"nodes": 0, "jobs": [needs]}}
    sites |= {f"s{n}": full | lack | {"speed": 9} for n, lack in enumerate(lacking)}
    assert column(run(sites, {"grid.policy": policy}), "state") == ["rejected"]
    assert column(run(sites | {"full": full}, {"grid.policy": policy}), "site") == ["full"]


def test_jobs_that_share_a_node_do_not_overbook_its_memory(run):
    job = {"submit": 0, "runtime": 10, "cpus": 1, "memory": "3GB"}
    site = {"nodes": 1, "cpus_per_node": 4, "memory_per_node": "4GB", "jobs": [job, job]}
    assert column(run({"a": site}, {"scheduler.allocate": "cpus"}), "start") == [0, 10]
