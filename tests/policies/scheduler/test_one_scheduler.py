"""A rule that restricts nothing changes no start."""

from random import Random

import pytest

from peergrid.peers.plan import Plan
from peergrid.policies.model.job import Job, Terms
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.nodes.cluster import Cluster, NodeType, Partition
from peergrid.policies.model.resources import Request
from peergrid.policies.model.timebase import FULL_RATE
from peergrid.policies.scheduler.local import LocalScheduler
from peergrid.policies.scheduler.rules import Rules
from peergrid.scenarios.setup.setup import set_up
from tests.helpers import column, history_on, job

pytestmark = pytest.mark.slow

BACKFILLS = ["none", "easy", "conservative"]
IDLE_RULES = {
    "a queue": {"queues": [{"name": "all"}]},
    "limits": {"queues": [{"name": "all", "max_running": 99, "max_running_per_user": 99}]},
    "a far reservation": {"reservations": [{"at": "300d", "duration": "1h"}]},
    "equal priorities": {"order": "priority"},
    "priority by age": {"order": "priority", "weights": {"age": 1}},
    "preemption among equals": {"preempt": "requeue"},
    "owners who never come": {"owners": {"duration": "1m", "every": "2m", "chance": 0}},
    "ageing": {"queues": [{"name": "all"}], "ageing": 5},
}


def crowded_jobs(seed):
    """Small whole times, so that submissions, finishes and limits often coincide."""
    draw = Random(seed).randint
    return sorted((draw(0, 60), draw(1, 8), draw(1, 8), draw(1, 12)) for _ in range(60))


@pytest.mark.parametrize("backfill", BACKFILLS)
@pytest.mark.parametrize("rule", IDLE_RULES)
def test_a_rule_that_restricts_nothing_changes_no_start(run, rule, backfill):
    for seed in range(3):
        site = {"nodes": 8, "jobs": crowded_jobs(seed), "scheduler": {"backfill": backfill}}
        ruled = site | {"scheduler": site["scheduler"] | IDLE_RULES[rule]}
        assert column(run({"a": ruled}), "start") == column(run({"a": site}), "start")


def test_a_reservation_gives_way_to_a_job_of_higher_priority(run):
    jobs = [
        {"submit": submit, "runtime": 10, "cpus": 1, "priority": priority}
        for submit, priority in [(0, 0), (1, 0), (2, 0), (3, 5)]
    ]
    rules = {"order": "priority", "backfill": "conservative"}
    result = run({"a": {"nodes": 1, "jobs": jobs, "scheduler": rules}})
    assert column(result, "start") == [0, 20, 30, 10]


@pytest.mark.parametrize("has_grown", [False, True])
def test_a_job_that_grew_and_shrank_in_one_instant_keeps_its_nodes_until_it_ends(has_grown):
    """Its limit is rounded up at each change of rate, so it ends just after the planned time."""
    scheduler = LocalScheduler(Machine(2), Rules())
    first = scheduler.admit(Job(0, 0, 0, Request(1), 100), 0)
    assert scheduler.start_jobs(0) == [first]
    if has_grown:
        first.pace(0, 2, 2 * FULL_RATE)
        first.pace(0, 1, FULL_RATE)
    second = scheduler.admit(Job(1, 0, 100, Request(2), 100), 100)
    assert scheduler.start_jobs(100) == ([] if has_grown else [second])


@pytest.mark.parametrize("preset", ["condor", "sge", "pbs", "lsf", "maui", "slurm"])
def test_a_solitary_site_under_a_preset_writes_the_records_of_a_peer(scenario, preset, monkeypatch):
    draw = Random(1).randint
    jobs = [
        job(time // 3, draw(1, 8), draw(1, 9), estimate=draw(1, 12), user=draw(1, 3))
        for time in range(90)
    ]
    alone = scenario({"a": {"nodes": 8, "jobs": jobs}}, {"scheduler.preset": preset})
    assert set_up(alone).plan.is_isolated
    direct = history_on(alone, 1)
    monkeypatch.setattr(Plan, "is_isolated", False)
    assert history_on(alone, 1) == direct


def test_a_bid_counts_on_preempting():
    scheduler = LocalScheduler(Machine(4), Rules("priority", preempt="requeue"))
    usual, urgent = (Job(0, 0, 0, Request(4), 100, terms=Terms(priority=p)) for p in (0, 5))
    scheduler.admit(usual, 0)
    scheduler.start_jobs(0)
    assert [scheduler.wait_of(scheduler.offer(one, 1), 1) for one in (usual, urgent)] == [99, 0]
    entry = scheduler.admit(urgent, 1)
    assert scheduler.start_jobs(1) == [entry]


def test_a_job_past_the_lookahead_keeps_the_reservation_that_others_wait_behind():
    scheduler = LocalScheduler(Machine(1), Rules("sjf", "conservative", lookahead=1))
    running = scheduler.admit(Job(0, 0, 0, Request(1), 10), 0)
    promised = scheduler.admit(Job(1, 0, 0, Request(1), 50), 0)
    assert scheduler.start_jobs(0) == [running]
    scheduler.admit(Job(2, 0, 10, Request(1), 20), 10)
    scheduler.release(running, 10)
    assert scheduler.start_jobs(10) == [promised]


def test_a_job_on_a_node_that_the_site_no_longer_has_is_adopted_on_one_that_it_has():
    cluster = Cluster(0, (NodeType("n", 1, 2),), (Partition("", (0,)),))
    scheduler = LocalScheduler(Machine(1, 2, whole_nodes=False, cluster=cluster), Rules())
    job = Job(0, 0, 0, Request(2), 100)
    entry = scheduler.adopt(job, [(0, 2, FULL_RATE)], ((10**9, 2, 0, 0),), 5)
    assert (entry.shares, scheduler.idle) == (((0, 2, 0, 0),), 0)
