"""The audit must fail on bad histories, each made by spoiling one good one."""

import polars as pl
import pytest

import peergrid
from peergrid.peers import records as r
from peergrid.peers.records import FIELDS, Cause, Ending, State
from peergrid.policies.model.nodes.cluster import Cluster
from peergrid.scenarios.results.audit import audit
from peergrid.scenarios.results.history import Header, History

A, B = 0, 1
GOOD = {
    "accept": (0, r.Accepted.kind, A, 0, 0, -1, 0),
    "award": (1, r.Awarded.kind, A, 0, 1, B, 0),
    "grant": (2, r.Granted.kind, A, 0, 1, B, 0),
    "start": (3, r.Started.kind, B, 0, 1, 2, 0),
    "end": (10, r.Ended.kind, B, 0, 1, -1, Ending.LOST),
    "replace": (12, r.Replaced.kind, A, 0, 1, B, Cause.SILENT),
    "award2": (12, r.Awarded.kind, A, 0, 2, A, 0),
    "start2": (13, r.Started.kind, A, 0, 2, 2, 0),
    "end2": (20, r.Ended.kind, A, 0, 2, -1, Ending.COMPLETED),
    "outcome": (20, r.Concluded.kind, A, 0, 2, A, State.COMPLETED),
}


def verdict(records, max_replans=1, node_types=()):
    rows = [tuple(map(int, record)) for record in records.values() if record]
    table = pl.LazyFrame(rows, dict.fromkeys(FIELDS, pl.Int64), orient="row")
    header = Header(["a", "b"], [2, 2], 1, max_replans, 20, [1, 1], node_types=list(node_types))
    history = History(header, [table], pl.Series(["a/x"]))
    return [str(violation) for violation in audit(history)]


def test_a_good_history_passes():
    assert verdict(GOOD) == []


def test_an_empty_history_fails():
    assert verdict({}) == ["the history is empty, which proves nothing"]


@pytest.mark.parametrize(
    ("spoiled", "rule"),
    [
        ({"outcome": None}, "lost, or given more than one outcome"),
        ({"again": GOOD["outcome"]}, "lost, or given more than one outcome"),
        ({"accept": None}, "not accepted exactly once"),
        ({"end": (14, r.Ended.kind, B, 0, 1, -1, Ending.LOST)}, "ran in two places at once"),
        (
            {"end": (13, r.Ended.kind, B, 0, 1, -1, Ending.LOST)},
            "still running after home replaced",
        ),
        ({"again": GOOD["award"]}, "awarded, started or ended twice"),
        ({"end": None}, "lacks its start or its end"),
        ({"start": None}, "lacks its start or its end"),
        ({"grant": None}, "without home's award and grant"),
        ({"award": None}, "without home's award and grant"),
        ({"grant": (4, r.Granted.kind, A, 0, 1, B, 0)}, "without home's award and grant"),
        (
            {"outcome": (20, r.Concluded.kind, A, 0, 1, B, State.COMPLETED)},
            "not the result of the current",
        ),
        (
            {"end2": (20, r.Ended.kind, A, 0, 2, -1, Ending.TIMEOUT)},
            "not the result of the current",
        ),
        ({"outcome": (20, r.Concluded.kind, A, 0, 2, -1, State.FAILED)}, "max_replans"),
        ({"start": (3, r.Started.kind, B, 0, 1, 3, 0)}, "over its capacity"),
        ({"shrink": (5, r.Resized.kind, B, -1, 0, -1, 1)}, "over its capacity"),
        ({"kill": (5, r.Killed.kind, B, -1, 0, 0, 0)}, "through a kill"),
        ({"kill": (1, r.Killed.kind, B, -1, 0, 0, 1)}, "on a site that was down"),
        ({"pause": (1, r.Paused.kind, B, -1, 0, -1, 0)}, "on a site that was down or paused"),
    ],
)
def test_each_rule_names_its_offender(spoiled, rule):
    assert any(rule in line and line.endswith(": a/x") for line in verdict(GOOD | spoiled))


def test_going_on_past_max_replans_fails():
    assert "max_replans" in verdict(GOOD, max_replans=0)[0]


def test_a_site_that_is_back_may_start_jobs():
    outage = {
        "kill": (1, r.Killed.kind, B, -1, 0, 0, 0),
        "back": (3, r.Restarted.kind, B, -1, 0, -1, 0),
    }
    assert verdict(GOOD | outage) == []


TWO_NODES = [(B, 2, 1, 1, 100)]
ON_NODES = {
    "cpu0": (3, r.CpusTaken.kind, B, 0, 1, 0, 1),
    "gpu0": (3, r.GpusTaken.kind, B, 0, 1, 0, 1),
    "cpu1": (3, r.CpusTaken.kind, B, 0, 1, 1, 1),
    "memory1": (3, r.MemoryTaken.kind, B, 0, 1, 1, 100),
    "down": (1, r.NodeDown.kind, B, -1, 0, 1, 0),
    "up": (3, r.NodeUp.kind, B, -1, 0, 1, 0),
    "down again": (10, r.NodeDown.kind, B, -1, 0, 1, 0),
}


@pytest.mark.parametrize(
    ("spoiled", "rules"),
    [
        ({}, []),
        ({"gpu0": (3, r.GpusTaken.kind, B, 0, 1, 0, 2)}, ["took more GPUs than a node has"]),
        ({"cpu1": ON_NODES["cpu0"]}, ["took more CPUs than a node has"]),
        ({"cpu1": (3, r.CpusTaken.kind, B, 0, 1, 2, 1)}, ["took more CPUs than a node has"]),
        (
            {"memory1": (3, r.MemoryTaken.kind, B, 0, 1, 1, 101)},
            ["took more memory than a node has"],
        ),
        ({"cpu1": None}, ["its nodes on record do not add up to its CPUs"]),
        ({"up": None}, ["running on a node that was down"]),
        ({"down again": (9, r.NodeDown.kind, B, -1, 0, 1, 0)}, ["running on a node that was down"]),
    ],
)
def test_each_resource_of_each_node_is_checked(spoiled, rules):
    found = verdict(GOOD | ON_NODES | spoiled, node_types=TWO_NODES)
    assert found == [f"{rule}: a/x" for rule in rules]


def test_a_scheduler_that_forgets_gpus_is_caught(run, monkeypatch):
    real = Cluster.capacity_without

    def with_more_gpus(self, down):
        capacity = real(self, down)
        capacity[1:] += 9 * capacity[1:].clip(0, 10**12)
        return capacity

    monkeypatch.setattr(Cluster, "capacity_without", with_more_gpus)
    jobs = [{"submit": 0, "runtime": 10, "cpus": 1, "gpus": 1}] * 3
    with pytest.raises(peergrid.RunError, match="took more GPUs than a node has: a/3"):
        run({"a": {"node_types": [{"name": "g", "cpus": 8, "gpus": 2}], "jobs": jobs}})
