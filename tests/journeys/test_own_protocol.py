"""A researcher kills whichever site leads, and sees the others elect a new leader."""

import json

import polars as pl

from tests.helpers import EXAMPLES

SCENARIO = """\
[[site]]
name = "s"
count = 3
nodes = 1
workload = { model = "bag", jobs = 1, runtime = "30m" }

[[fault]]
role = "leader"
at = "10m"
duration = "10m"
"""


def test_the_leader_is_really_killed_and_replaced(peergrid, cli, write, tmp_path):
    policy = f"grid.policy={EXAMPLES}/leader.py:Leader"
    run = "run", write(SCENARIO, "kill.toml"), "--set", policy, "--no-report"
    peergrid(*run, "--out", "real")
    assert cli(*run, "--out", "inline", "--engine", "inline")[0] == 0
    real, inline = tmp_path / "real", tmp_path / "inline"
    for name in ("jobs.csv", "allocations.csv", "faults.csv", "metrics.csv"):
        assert (real / name).read_bytes() == (inline / name).read_bytes()
    [killed] = pl.read_csv(real / "faults.csv")["site"]
    leaders = pl.read_csv(real / "metrics.csv").filter(pl.col("value") > 0)["site"].to_list()
    assert killed in leaders
    assert len(set(leaders)) == 2
    summary = json.loads((real / "summary.json").read_text())
    assert summary["run"]["real_kills"] == 1
    assert "did not check the protocol's always" in " ".join(summary["notices"])
