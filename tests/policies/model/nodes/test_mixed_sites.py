"""Random jobs on mixed nodes, checked from the result's tables alone."""

from collections import Counter
from itertools import product

import numpy as np
import polars as pl
import pytest

import peergrid
from peergrid.scenarios.setup.setup import set_up
from tests.helpers import POLICIES, column, history_on, shared

pytestmark = pytest.mark.slow

RULES = {
    "none": {"backfill": "none"},
    "easy": {},
    "sjf": {"order": "sjf", "ageing": 20},
    "deep": {"depth": 3},
    "conservative": {"backfill": "conservative"},
    "whole nodes": {"allocate": "nodes"},
    "requeue": {"order": "priority", "preempt": "requeue", "checkpoint": 1},
    "suspend": {"order": "priority", "preempt": "suspend", "backfill": "conservative"},
    "reserved": {"reservations": [{"at": 30, "duration": 20, "nodes": 4}]},
    **{preset: {"preset": preset} for preset in ("slurm", "maui", "condor", "lsf", "pbs")},
}


def check_nodes(result, sites):
    """Each job had the nodes that it asked for, and no node had more than its GPUs and CPUs."""
    assert not result.summary["violations"]
    kinds = {kind["name"]: kind for kind in sites["a"]["node_types"]}
    stays = []
    for stay in result.allocations.iter_rows(named=True):
        asked = sites[stay["home"]]["jobs"][int(stay["job"]) - 1]
        names = stay["node_list"].split(",")
        nodes = [kinds[name.rstrip("0123456789")] for name in names]
        assert len(names) == len(set(names)) == asked.get("nodes", len(names)) == stay["nodes"]
        assert sum(node["cpus"] for node in nodes) >= asked["cpus"]
        assert sum(node.get("gpus", 0) for node in nodes) >= asked.get("gpus", 0)
        for node in nodes:
            assert asked.get("gpu_type", "") in ("", node.get("gpu_type"))
            assert asked.get("features", "") in ("", *node.get("features", ()))
            if "partition" in asked and stay["site"] == stay["home"] and sites["a"]["partitions"]:
                assert node.get("gpus")
        stays.append((stay, {(stay["site"], name) for name in names}, asked))
    for stay, nodes, asked in stays:
        beside = [one for one in stays if one[0]["start"] <= stay["start"] < one[0]["end"]]
        if asked.get("exclusive"):
            assert sum(bool(nodes & theirs) for _, theirs, _ in beside) == 1
        for key in ("cpus", "gpus"):
            used = Counter()
            for other, theirs, _ in beside:
                used[min(theirs)] += other[key] * (len(theirs) == 1)
            assert all(n <= kinds[name[:-1]].get(key, 0) for (_, name), n in used.items())


@pytest.mark.parametrize("rule", RULES)
def test_every_rule_honours_the_nodes(run, mixed, rule):
    sites = {"a": mixed(rule, scheduler=RULES[rule])}
    result = run(sites)
    check_nodes(result, sites)
    assert result.summary["ran_share"] == 1


@pytest.mark.parametrize("policy", POLICIES)
def test_every_policy_honours_the_nodes(run, mixed, policy):
    sites = {"a": mixed(1), "b": mixed(2, scheduler={"preset": "slurm"})}
    sites["b"]["jobs"] = sites["b"]["jobs"][:10]
    result = run(sites, {"grid.policy": policy, "grid.threshold": 0, "grid.interval": 2})
    check_nodes(result, sites)
    assert result.summary["ran_share"] == 1
    assert (result.summary["migrated_job_share"] > 0) == (policy != "local")


@pytest.mark.parametrize(
    ("rule", "policy"),
    [
        *product(["easy", "none"], ["local", "sender"]),
        *product(["sjf", "whole nodes"], ["pool", "late"]),
    ],
)
def test_two_hosts_give_the_same_history(scenario, mixed, rule, policy):
    sites = {name: mixed(f"{name}{rule}", scheduler=RULES[rule]) for name in "ab"}
    faults = [{"kind": "nodes", "site": "a", "at": 20, "duration": 15, "nodes": 3}]
    changes = {"grid.policy": policy, "grid.threshold": 0, "fault": faults * (policy != "local")}
    both = scenario(sites, changes)
    assert history_on(both, 2) == history_on(both, 1)


def test_no_job_starts_later_than_its_conservative_reservation(run, mixed):
    """With exact estimates, later jobs make no difference to an earlier one."""
    site = mixed(3, scheduler={"backfill": "conservative"})
    site["node_types"] = [kind | {"speed": 1} for kind in site["node_types"]]
    site["jobs"] = [job | {"estimate": job["runtime"]} for job in site["jobs"]]
    alone = column(run({"a": site | {"jobs": site["jobs"][:30]}}), "start")
    assert column(run({"a": site}), "start")[:30] == alone


def test_a_saved_scenario_runs_the_same_again(run, mixed, tmp_path):
    result = run({"a": mixed(4)})
    result.save(tmp_path / "out")
    again = peergrid.run(peergrid.load(tmp_path / "out/scenario.resolved.toml"), engine="inline")
    assert again.allocations.equals(result.allocations)


def test_a_recording_of_real_slurm_is_matched(run):
    folder = shared("data/slurm/micro")
    site = {"workload": folder / "sacct.txt", "hardware": folder / "slurm.conf"}
    result = run({"a": site}, {"grid.policy": "local"})
    wait, recorded = result.jobs["start"] - result.jobs["submit"], result.jobs["recorded_wait"]
    assert wait.count() == 500
    assert wait.mean() == pytest.approx(recorded.mean(), rel=0.2)
    assert wait.quantile(0.9) == pytest.approx(recorded.quantile(0.9), rel=0.15)
    assert np.corrcoef(wait, recorded)[0, 1] >= 0.5
    asked = pl.read_csv(folder / "sacct.txt", separator="|", infer_schema=False)
    for job in asked.join(result.allocations, left_on="JobID", right_on="job").iter_rows(
        named=True
    ):
        kinds = {name[0] for name in job["node_list"].split(",")}
        assert job["nodes"] == int(job["NNodes"])
        assert not job["ReqGRES"] or kinds == {"g"}
        assert job["ReqMem"] != "500000Mn" or kinds == {"b"}
        assert not job["Constraints"] or kinds == {job["Constraints"][-1].lower()}


@pytest.mark.parametrize(("guest", "is_counted"), [(8, True), (2, False)])
def test_an_inferred_site_is_a_count_if_every_job_in_the_grid_fills_its_nodes(
    scenario, guest, is_counted
):
    log = [{"submit": 0, "wait": 0, "runtime": 9, "nodes": n, "cpus": 4 * n} for n in (1, 2, 3)]
    other = {"nodes": 8, "jobs": [{"submit": 0, "runtime": 9, "nodes": 2, "cpus": guest}]}
    machine = set_up(scenario({"a": {"jobs": log}, "b": other})).grid.sites[0].machine
    assert (machine.nodes, machine.cpus, machine.named_nodes is None) == (6, 24, is_counted)
