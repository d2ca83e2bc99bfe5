"""The fast path gives what the general scheduler gives, and an idle rule changes no start."""

from random import Random

import pytest

from peergrid.peers.grid import SiteSpec
from peergrid.policies.job import Job
from peergrid.policies.machine import Machine
from peergrid.policies.resources import Request
from peergrid.policies.scheduler.fast import node_forecast
from peergrid.policies.scheduler.rules import Rules
from peergrid.policies.scheduler.scheduler import Scheduler
from peergrid.policies.timebase import FULL_RATE
from peergrid.scenarios.read.spec.loading import revise
from peergrid.scenarios.run.chaos.trial import chaos_scenario
from tests.helpers import column, history_on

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


@pytest.mark.parametrize("seed", range(2, 218, 12))  # chaos gives these seeds no further rules
def test_the_fast_path_gives_the_same_history_under_bids_and_faults(seed, monkeypatch):
    scenario = revise(chaos_scenario(seed), {"scheduler.predict": seed % 5 == 0})
    monkeypatch.setattr(node_forecast, "SHORT_QUEUE", 999)  # so that no forecast is stale
    fast = history_on(scenario, 1)
    monkeypatch.setattr(SiteSpec, "takes_fast_path", False)
    assert history_on(scenario, 1) == fast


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
    scheduler = Scheduler(Machine(2), Rules())
    first = scheduler.admit(Job(0, 0, 0, Request(1), 100), 0)
    assert scheduler.start_jobs(0) == [first]
    if has_grown:
        first.pace(0, 2, 2 * FULL_RATE)
        first.pace(0, 1, FULL_RATE)
    second = scheduler.admit(Job(1, 0, 100, Request(2), 100), 100)
    assert scheduler.start_jobs(100) == ([] if has_grown else [second])


@pytest.mark.parametrize("seed", range(2, 120, 12))
def test_the_fast_path_gives_the_same_history_past_the_bid_depth(seed, monkeypatch):
    scenario = revise(chaos_scenario(seed), {"scheduler.bid_depth": 2})
    monkeypatch.setattr(node_forecast, "SHORT_QUEUE", 999)
    fast = history_on(scenario, 1)
    monkeypatch.setattr(SiteSpec, "takes_fast_path", False)
    assert history_on(scenario, 1) == fast
