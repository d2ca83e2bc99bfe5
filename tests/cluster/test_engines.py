"""Simulations across three hosts that share no disk."""

import json

import polars as pl

import peergrid

SCENARIO = """
[grid]
lease = "2h"

[[site]]
name = "s"
count = 3
nodes = 8
workload = { model = "lublin", duration = "3h", jobs = 40, mean_work = 3000 }
"""
LOSS = """
[[site]]
name = "doomed"
nodes = 2
node_labels = { host = "host2" }
workload = { model = "lublin", duration = "3h", jobs = 40, mean_work = 3000, max_cpus = 8 }

[[fault]]
site = "doomed"
node = true
at = "1h"
duration = "5m"
"""


def run(cluster, scenario, *options):
    out = scenario.with_name("out")
    where = "--address", cluster.address, "--actors", "per-site"
    cluster.head.run("peergrid", "run", scenario, *where, "--no-report", "--out", out, *options)
    return json.loads((out / "summary.json").read_text()), (out / "jobs.csv").read_bytes()


def test_both_engines_survive_a_fault_that_really_kills_a_node(three, common):
    three.start(three.hosts[0])
    (scenario := common / "grid.toml").write_text(SCENARIO + LOSS)
    peergrid.run(peergrid.load(scenario), engine="inline").save(common / "inline")
    summary, jobs = run(three, scenario)
    assert jobs == (common / "inline/jobs.csv").read_bytes()
    assert len({actor["node"] for actor in summary["run"]["actors"]}) == 2
    assert summary["run"]["unplanned_deaths"] and not summary["notices"]

    three.join(three.hosts[2])
    summary, _ = run(three, scenario, "--engine", "realtime", "--time-scale", 600)
    assert (summary["states"], summary["violations"]) == ({"completed": 160}, [])
    assert "the node of doomed was lost" in " ".join(summary["notices"])


def test_a_sweep_runs_through_ray_job_submit(three, common):
    three.start(three.hosts[0], takes_jobs=True)
    (work := common / "work").mkdir()
    (work / "grid.toml").write_text(SCENARIO)
    sweep = "sweep", "grid.toml", "--vary", "grid.policy=local,sender", "--out", common / "out"
    submit = "ray", "job", "submit", "--address", "http://127.0.0.1:8265", "--working-dir", work
    three.head.run(*submit, "--", "peergrid", *sweep)
    assert len(pl.read_csv(common / "out/sweep.csv")) == 6
