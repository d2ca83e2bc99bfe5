"""A run is saved before anything is made from it, and a saved folder is only ever data."""

import json
import shlex
import shutil

import numpy as np
import polars as pl
import pytest

import peergrid

pytestmark = pytest.mark.slow

RUN = ("run", "a.csv", "b.csv", "--engine", "inline", "--out", "my results")
CODE = """
from pathlib import Path
import peergrid

Path("it-ran").touch()

class Mine(peergrid.Policy):
    pass

def order(job):
    return job.estimate

def select(job, bids):
    return bids[0]
"""


@pytest.fixture(autouse=True)
def logs(write):
    write("submit,wait,runtime,cpus\n0,0,600,1\n0,600,600,1\n", "a.csv")
    write("submit,wait,runtime,cpus\n0,0,10,1\n600,0,10,1\n", "b.csv")
    write(CODE, "mine.py")


@pytest.mark.parametrize(
    ("broken", "step", "policy"),
    [
        ("running.add_trust", "the comparison", "local"),
        ("running.run_alone", "the comparison", "sender"),
        ("result.changes_table", "the comparison", "sender"),
        ("report.page.writing.report_content", "the report", "sender"),
    ],
)
def test_results_outlast_a_later_step(broken, step, policy, cli, monkeypatch, tmp_path):
    def fail(*_, **__):
        raise pl.exceptions.PanicException("a fault of ours\nover several lines")

    with monkeypatch.context() as patch:
        patch.setattr(f"peergrid.scenarios.{broken}", fail)
        code, _, complaint = cli(*RUN, "--set", f"grid.policy={policy}")
    (line,) = [line for line in complaint.splitlines() if not line.startswith("note:")]
    assert code == 1
    assert f"the results are saved in my results, but {step}" in line
    assert len(pl.read_csv(tmp_path / "my results/jobs.csv")) == 4
    assert cli("audit", "my results")[0] == 0

    assert cli(*shlex.split(line.partition("To repeat that step: peergrid ")[2]))[0] == 0
    page = (tmp_path / "my results/report.html").read_text()
    assert "The fit to the logs is good" in page
    assert ("Winners and losers" in page) == (policy == "sender")


def test_results_outlast_ctrl_c_during_the_comparison(cli, monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("peergrid.scenarios.running.run_alone", interrupt)
    assert cli(*RUN)[0] == 130
    assert json.loads((tmp_path / "my results/summary.json").read_text())["jobs"] == 4


def test_running_out_of_memory_is_one_line(cli, monkeypatch):
    monkeypatch.setattr("peergrid.scenarios.setup.setup.job_table", lambda *_: np.empty(2**59))
    code, _, complaint = cli(*RUN)
    assert (code, complaint.count("\n")) == (1, 1)
    assert complaint.startswith("error: out of memory")


@pytest.mark.parametrize(
    ("settings", "is_compared"),
    [
        (["grid.policy=mine.py:Mine"], True),
        (["grid.policy=central", "grid.selector=mine.py:select"], True),
        (["scheduler.order=mine.py:order"], False),
        (["site.b.scheduler.order=mine.py:order"], False),
    ],
)
def test_opening_a_result_runs_none_of_its_code(settings, is_compared, cli, tmp_path):
    assert cli(*RUN, "--no-report", *(f"--set={setting}" for setting in settings))[0] == 0
    (tmp_path / "it-ran").unlink()
    code, _, notices = cli("report", "my results", "--figures", "figures")
    assert code == 0
    assert (
        "Winners and losers" in (tmp_path / "my results/report.html").read_text()
    ) == is_compared
    assert ("it would run mine.py:order" in notices) != is_compared
    assert cli("audit", "my results")[0] == cli("explain", "my results", "a/1")[0] == 0
    for kind in ("swf", "batsim", "ws-agreement"):
        cli("export", "my results", "--format", kind, "--out", kind)
    assert not (tmp_path / "it-ran").exists()


def test_opening_a_live_grids_state_runs_none_of_its_code(cli, cluster, write, tmp_path):
    write('site = [{ name = "a", nodes = 1 }, { name = "b", nodes = 1 }]', "grid.toml")
    code = {"grid.policy": "mine.py:Mine", "scheduler.order": "mine.py:order"}
    grid = peergrid.LiveGrid("state")
    grid.up(peergrid.load("grid.toml", set=code), address=cluster.address)
    try:
        grid.wait(grid.submit(["true"]))
    finally:
        grid.down()
    shutil.copytree("state", "copy")
    (tmp_path / "it-ran").unlink()
    for command in ("report copy", "audit copy", "explain copy a-1", "status --state copy"):
        assert cli(*command.split())[0] == 0
    assert cli("export", "copy", "--format", "swf", "--out", "swf")[0] == 0
    assert not (tmp_path / "it-ran").exists()
