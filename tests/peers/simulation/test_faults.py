import pytest

import peergrid
from peergrid.policies.protocols.local import Local
from peergrid.scenarios.setup.setup import set_up
from tests.helpers import POLICIES, column, shared

pytestmark = pytest.mark.slow

ALONE = {"a": {"nodes": 2, "jobs": [(0, 100, 2), (10, 50, 2), (70, 10, 2)]}}


def stays(result):
    return result.allocations.select("job", "attempt", "start", "end", "outcome").rows()


def test_a_kill_loses_running_jobs_and_keeps_the_queue_and_the_submissions(run):
    result = run(ALONE, {"fault": [{"site": "a", "at": 60, "duration": 20}]})
    assert stays(result) == [
        ("1", 1, 0, 60, "lost"),
        ("2", 1, 80, 130, "completed"),
        ("1", 2, 130, 230, "completed"),
        ("3", 1, 230, 240, "completed"),
    ]
    assert (column(result, "submit"), column(result, "attempts")) == ([0, 10, 70], [2, 1, 1])
    assert (result.summary["replans"], result.summary["wasted_cpu_seconds"]) == (1, 120)


@pytest.mark.parametrize("fault", [{"keep_jobs": True}, {"kind": "pause"}])
def test_jobs_run_on_while_only_the_scheduler_is_away(run, fault):
    result = run(ALONE, {"fault": [{"site": "a", "at": 60, "duration": 60, **fault}]})
    assert result.jobs.select("start", "returned").rows() == [(0, 120), (120, 170), (170, 180)]


def test_a_job_fails_on_losing_one_attempt_more_than_max_replans(run):
    crashes = {"fault": [{"kind": "jobs"}], "grid.max_replans": 2}
    result = run({"a": {"nodes": 1, "jobs": [(0, 100, 1)]}}, crashes)
    assert result.jobs.select("state", "attempts", "start").rows() == [("failed", 3, None)]
    assert result.allocations["outcome"].to_list() == ["crashed"] * 3
    assert result.summary["replans"] == 2


def test_a_hung_job_holds_its_nodes_until_its_limit_however_long(run):
    hang = {"kind": "jobs", "mode": "hang", "at": 5, "duration": 1}
    result = run({"a": {"nodes": 1, "jobs": [(0, 10, 1, 10**6)]}}, {"fault": [hang]})
    assert stays(result) == [("1", 1, 0, 10**6, "hung"), ("1", 2, 10**6, 10**6 + 10, "completed")]


@pytest.mark.parametrize("backfill", ["none", "easy", "conservative"])
def test_narrow_jobs_pass_one_that_waits_for_its_nodes_to_return(run, backfill):
    fault = {"kind": "nodes", "site": "a", "nodes": 1, "at": 5, "duration": 95}
    site = {"nodes": 2, "jobs": [(0, 10, 2), (6, 10, 1)]}
    assert column(
        run({"a": site}, {"fault": [fault], "scheduler.backfill": backfill}), "start"
    ) == [100, 6]


def test_a_one_way_partition_loses_only_what_its_sites_send(run):
    sites = {"a": {"nodes": 1, "jobs": [(0, 900, 1), (1, 10, 1)]}, "b": {"nodes": 1}}
    result = run(sites, {"fault": [{"kind": "partition", "sites": ["b"], "one_way": True}]})
    assert column(result, "site") == ["a", "a"]
    assert result.summary["messages"] == {"call_for_bids": 1, "bid": 1}


@pytest.mark.parametrize("policy", POLICIES)
def test_jobs_of_a_home_that_never_returns_are_stranded(run, policy):
    result = run(
        ALONE | {"b": {"nodes": 1}}, {"fault": [{"site": "a", "at": 60}], "grid.policy": policy}
    )
    assert column(result, "state") == ["stranded"] * 3


@pytest.mark.parametrize("policy", POLICIES[1:])
@pytest.mark.parametrize("fault", [{}, {"kind": "partition"}, {"kind": "nodes", "nodes": 1}])
def test_a_job_is_stranded_only_if_no_fitting_site_is_left(run, policy, fault):
    sites = {
        "a": {"nodes": 0, "jobs": [(9, 10, 4), (9, 10, 1)]},
        "big": {"nodes": 4},
        "small": {"nodes": 1},
    }
    result = run(sites, {"fault": [{"site": "big", "at": 1, **fault}], "grid.policy": policy})
    assert column(result, "state") == ["stranded", "completed"]


@pytest.mark.parametrize(
    ("duration", "state"), [({"duration": 1000}, "completed"), ({}, "stranded")]
)
def test_nothing_is_placed_while_the_central_scheduler_is_down(run, duration, state):
    fault = {"site": "central", "at": 5, **duration}
    result = run(ALONE, {"fault": [fault], "grid.policy": "central"})
    assert column(result, "state") == ["completed", state, state]
    assert all(start is None or start > 1005 for start in column(result, "start")[1:])


def test_the_death_of_the_pool_loses_nothing(run):
    result = run(ALONE, {"fault": [{"site": "pool", "at": 20}], "grid.policy": "pool"})
    assert column(result, "state") == ["completed"] * 3


def test_a_dead_branch_of_the_hierarchy_is_passed_by(run):
    sites = {"fast": {"nodes": 1, "speed": 2, "count": 2}, "slow": {"nodes": 1}}
    sites["a"] = {"nodes": 0, "jobs": [(0, 1, 1), (50, 10, 1)]}
    tree = {
        "grid.policy": "hierarchical",
        "grid.branching": 2,
        "fault": [{"site": "meta-1", "at": 9}],
    }
    assert column(run(sites, tree), "site")[1] == "slow"


def test_a_fault_on_a_peer_that_the_policy_lacks_is_skipped_with_a_notice(run):
    notices = run(ALONE, {"fault": [{"site": "pool", "at": 1}]}).summary["notices"]
    assert notices == ["fault.1 skips pool: policy sender has no such peer"]


def test_a_stall_that_no_fault_explains_is_an_error_that_names_the_jobs(run, monkeypatch):
    monkeypatch.setattr(Local, "place", lambda *_: None)
    monkeypatch.setattr("peergrid.peers.plan.Plan.is_isolated", False)
    with pytest.raises(peergrid.RunError, match="still open: a/1, a/2, a/3"):
        run(ALONE, {"grid.policy": "local"})


def test_drawn_faults_have_their_means_and_ignore_the_policy(scenario):
    def faults(policy):
        sites = {"a": {"nodes": 1, "count": 2, "jobs": [(0, 1, 1), (10**6, 1, 1)]}}
        changes = {"fault": [{"mtbf": 900, "mttr": 100}], "grid.policy": policy}
        return set_up(scenario(sites, changes)).plan.faults

    drawn = faults("local")
    assert drawn == faults("pool")
    assert len(drawn) == pytest.approx(2000, rel=0.07)
    assert sum(fault.end - fault.start for fault in drawn) / len(drawn) == pytest.approx(
        1e8, rel=0.07
    )


@pytest.mark.parametrize("policy", POLICIES)
def test_the_outage_example_loses_nothing(policy):
    scenario = peergrid.load(shared("cases/outage.toml"), set={"grid.policy": policy})
    assert peergrid.run(scenario, engine="inline").summary["completed_share"] == 1


def test_a_site_may_crash_while_it_hears_of_the_jobs_that_its_failed_nodes_took(run):
    sites = {"a": {"nodes": 2}, "b": {"nodes": 2, "jobs": [(0, 100, 1)] * 2}}
    faults = [
        {"site": "b", "at": 40, "duration": 20, "after_save": True},
        {"kind": "nodes", "site": "b", "at": 50, "duration": 20, "share": 1},
    ]
    result = run(sites, {"fault": faults})
    assert sorted(result.allocations["outcome"]) == ["completed"] * 2 + ["lost"] * 2
