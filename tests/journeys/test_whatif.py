"""An operator's way from Slurm's commands to a what-if. A stand-in answers for the cluster."""

import json

import pytest

from tests.stand_in.cluster import install, simulate


@pytest.fixture(autouse=True)
def slurm(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", install(tmp_path / "slurm", simulate(days=14))["PATH"])


def test_a_collected_cluster_gains_by_a_higher_limit(peergrid, result_folder):
    peergrid("collect", "--out", "kestrel")
    limit = "qos.normal.max_running_cpus_per_user=256"
    said = peergrid("whatif", "kestrel", "--change", limit, "--engine", "inline")
    assert said.startswith("The mean wait would fall by")
    assert "was at limits" in said
    assert "peergrid collect" not in said
    summary = json.loads((result_folder() / "summary.json").read_text())
    assert summary["trust"]["verdict"] == "good"
    assert summary["lost"] is None
    gain, plain = summary["gain"], summary["after"]["mean_wait"] / summary["before"]["mean_wait"]
    assert 0 < gain["low"] <= round(1 - plain, 6) <= gain["high"] < 1
    assert said.partition(".\n")[0] in (result_folder() / "report.html").read_text()
