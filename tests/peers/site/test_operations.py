"""Cancels, drains, leaves and joins in simulation, and what a site remembers across a restart."""

import pytest

from peergrid import InputError
from peergrid.peers import records as r
from peergrid.peers.events import Saved
from peergrid.peers.outbox import Outbox
from peergrid.peers.simulation.host import Host
from peergrid.peers.simulation.transport import SimulatedTransport
from peergrid.peers.site.leases import Leases
from peergrid.peers.site.state import SiteState
from peergrid.policies.model.job import Job
from peergrid.policies.model.resources import Request
from peergrid.scenarios.experiments.chaos.trial import judge
from tests.helpers import POLICIES, column, job


def fault(kind, site, at, **more):
    return {"fault": [{"kind": kind, "site": site, "at": at, **more}]}


def test_a_cancel_stops_what_runs_and_counts_its_attempt(run):
    result = run(
        {"a": {"nodes": 1, "jobs": [(0, 99, 1), (0, 9, 1), (50, 9, 1)]}}, fault("cancel", "a", 5)
    )
    assert column(result, "state") == ["cancelled", "cancelled", "completed"]
    assert column(result, "attempts") == [1, 0, 1]
    assert result.allocations["end"].to_list() == [5, 59]


def test_a_cancel_stops_every_part_of_a_job(run):
    sites = {"a": {"nodes": 2, "jobs": [(0, 999, 4)]}, "b": {"nodes": 2}}
    result = run(sites, {"grid.coallocate": True} | fault("cancel", "a", 50))
    assert column(result, "state") == ["cancelled"]
    assert sorted(result.allocations["end"]) == [50, 50.05]


def test_a_draining_site_finishes_what_runs_and_hands_on_the_rest(run):
    sites = {"a": {"nodes": 1, "jobs": [(0, 20, 1), (0, 20, 1), (200, 1, 1)]}, "b": {"nodes": 1}}
    result = run(sites, fault("drain", "a", 5, duration=100))
    assert column(result, "site") == ["a", "b", "a"]
    assert column(result, "finish")[0] == 20


def test_time_sharing_goes_on_at_its_pace_while_a_site_drains(run):
    sites = {"a": {"nodes": 4, "jobs": [(0, 100, 4)], "scheduler": {"sharing": "gang"}}}
    assert column(run(sites, fault("drain", "a", 5, duration=500)), "finish") == [100]


@pytest.mark.parametrize("policy", POLICIES[1:])
def test_work_goes_around_a_site_that_has_left_and_to_one_that_has_joined(run, policy):
    sites = {"a": {"nodes": 0, "jobs": [(10, 9, 1), (9000, 9, 1)]}, "b": {"nodes": 1, "speed": 9}}
    sites["c"] = {"nodes": 1}
    changes = {
        "grid.policy": policy,
        "grid.branching": 2,
        "topology.edges": [["a", "b"], ["b", "c"]],
    }
    assert column(run(sites, changes | fault("join", "b", 5000)), "site") == ["c", "b"]
    assert column(run(sites, changes | fault("leave", "b", 5000)), "site") == ["b", "c"]


def test_a_join_has_no_duration(run):
    with pytest.raises(InputError, match="a join happens once"):
        run({"a": {"nodes": 1, "jobs": [(0, 1, 1)]}}, fault("join", "a", 5, duration=5))


@pytest.mark.parametrize("held_by", [{"after": "parent"}, {"not_before": 50}])
def test_a_held_job_that_was_cancelled_is_forgotten(run, monkeypatch, held_by):
    monkeypatch.setattr("peergrid.peers.simulation.faulty_runtime.fraction", lambda _, j, *a: 1 - j)
    jobs = [job(0, 99, id="parent", estimate=60), job(0, 1, id="child", **held_by)]
    result = run({"a": {"nodes": 1, "jobs": jobs}}, fault("cancel", "a", 5))
    assert column(result, "state") == ["timeout", "cancelled"]


@pytest.mark.parametrize("fairshare", ["decay", "up-down"])
@pytest.mark.parametrize("kill_at", [500, 1005])  # while ann's first job runs, and after it
def test_a_restart_remembers_fair_share_use(run, fairshare, kill_at):
    jobs = [job(0, 1000, user="ann"), job(1100, 10, user="ann"), job(1100, 10, user="bob")]
    site = {"nodes": 1, "jobs": jobs, "scheduler": {"order": "fairshare", "fairshare": fairshare}}
    restart = fault("kill", "a", kill_at, duration=1050 - kill_at, keep_jobs=True)
    assert column(run({"a": site}, restart), "start") == [0, 1110, 1100]


def test_a_restart_remembers_what_an_epoch_has_spent(run):
    site = {"nodes": 1, "sla": "commitment", "shares": "x=50", "epoch": 1000}
    site["jobs"] = [job(0, 500, vo="x"), job(600, 100, vo="x")]
    assert column(run({"a": site}, fault("kill", "a", 550, duration=10)), "start") == [0, 1000]


def test_a_lost_recall_is_made_again_at_the_next_review(run, monkeypatch):
    recalls = []

    class LosesTheFirst(SimulatedTransport):
        def send(self, now, sender, number, to, message):
            recalls.extend([now] * (message.__struct_config__.tag == "recall"))
            if recalls[:1] != [now] or message.__struct_config__.tag != "recall":
                super().send(now, sender, number, to, message)

    monkeypatch.setattr(Host, "transport_type", LosesTheFirst)
    sites = {"home": {"nodes": 0, "jobs": [(1, 10, 1)]}, "b": {"nodes": 1, "jobs": [(0, 5000, 1)]}}
    sites["c"] = {"nodes": 1, "jobs": [(0, 50, 1, 9000)]}
    assert column(run(sites, {"grid.reoffer": 100}), "site", home="home") == ["c"]
    assert len(recalls) == 2


def test_recovery_refuses_a_record_that_its_table_does_not_allow():
    rows = [record.row(0, 0) for record in (r.Accepted(7, 0), r.Granted(7, 1, 3))]
    with pytest.raises(AssertionError, match="not legal in the stage UNPLACED"):
        SiteState(Outbox(0)).replay(Saved(rows, {7: Job(7, 0, 0, Request(1), 1)}))


def test_records_keep_the_columns_of_format_1():
    rows = {
        r.Awarded(7, 2, 3): (5, 3, 1, 7, 2, 3, 0),
        r.Ended(7, 2, r.Ending.LOST): (5, 20, 1, 7, 2, -1, 3),
        r.Countered(7, 8, 9): (5, 9, 1, 7, 0, 8, 9),
        r.Killed(1, keeps_jobs=False): (5, 30, 1, -1, 0, 1, 0),
    }
    assert {record: record.row(5, 1) for record in rows} == rows
    assert [r.record_in(row) for row in rows.values()] == list(rows)


def test_chaos_finds_an_index_that_has_gone_stale(scenario, monkeypatch):
    sites = {"a": {"nodes": 0, "jobs": [(0, 1, 1), (9, 1, 1)]}, "b": {"nodes": 1}}
    assert judge(scenario(sites)).problems == []
    monkeypatch.setattr(Leases, "remove", lambda *_: None)
    assert "AssertionError: attempts" in judge(scenario(sites)).problems[0]
