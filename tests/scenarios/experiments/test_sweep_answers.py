"""What a sweep tells its reader, in the terminal and in each of its files."""

import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import peergrid
from tests.helpers import job
from tests.scenarios.report.test_report import words

pytestmark = pytest.mark.slow

DEAD_HUB = """
[[site]]
name = "s"
count = 3
nodes = 16
workload = { model = "lublin", jobs = 60, duration = "1d" }

[[fault]]
site = "central"
at = "10h"
"""
pytestmark = pytest.mark.usefixtures("cli", "cluster")


def test_lost_jobs_come_first_and_change_no_other_variant(cli):
    Path("hub.toml").write_text(DEAD_HUB)
    command = ["sweep", "hub.toml", "--seeds", 2, "--out", "out", "--vary"]
    cli(*command, "grid.policy=local,sender", "--no-report")
    without, before = pl.read_csv("out/sweep.csv"), json.loads(Path("out/sweep.json").read_text())
    _, out, _ = cli(*command, "grid.policy=central,local,sender")
    rows, about = pl.read_csv("out/sweep.csv"), json.loads(Path("out/sweep.json").read_text())
    others = rows.filter(pl.col("grid.policy") != "central").select(without.columns)
    assert others.equals(without)
    assert about["pairs"][1] == before["pairs"][0]

    lost = 1 - rows.filter(pl.col("grid.policy") == "central")["ran_share"].mean()
    loss = about["answer"][0]
    assert loss.startswith(f"grid.policy = central lost {100 * lost:.3g}% of the jobs")
    assert out.startswith(loss)
    assert about["pairs"][0]["verdict"] == "loses more jobs"
    assert "Jobs wait least with grid.policy = sender" in out
    assert f"<h1>{loss}</h1>" in Path("out/report.html").read_text()

    peergrid.report("out", figures="paper")
    table = pl.read_csv("paper/table-variants.csv")
    alone = [peergrid.run(peergrid.load("hub.toml"), engine="inline", seed=s) for s in (1, 2)]
    wait = sum(result.summary["mean_wait"] for result in alone) / 2
    assert table["wait (s)"][2] == pytest.approx(wait)
    assert table["jobs lost (fraction)"].to_list() == pytest.approx([lost, 0, 0])
    assert "loses more jobs" in Path("paper/table-paired-differences.tex").read_text()
    assert loss in Path("paper/provenance.txt").read_text()


def test_a_first_variant_that_rejects_jobs_neither_wins_nor_changes_the_others(scenario):
    base = scenario({"a": {"nodes": 2, "jobs": [(0, 100, 1), (1, 100, 2), (2, 100, 2)]}})
    found = peergrid.sweep(base, {"site.a.nodes": [1, 2, 3]}, seeds=1)
    assert found.means()["mean"].to_list() == pytest.approx([0, 99, 33])
    assert found.runs["common_mean_wait"].to_list() == pytest.approx([0, 99, 33])
    assert found.answer.startswith(
        "site.a.nodes = 1 lost 66.7% of the jobs, which were rejected. "
        "Jobs wait least with site.a.nodes = 3"
    )


def test_a_study_names_the_variants_that_lost_jobs(cli):
    short = ["--set", "workload.until=2d", "--set", 'fault=[{site="campus",at="1d"}]']
    _, out, _ = cli("study", "sharing", "--seeds", 1, *short, "--out", "out")
    assert " lost " in out.splitlines()[0]
    assert out.splitlines()[0] in words(Path("out/report.html").read_text())


def test_faults_that_differ_by_seed_test_a_lead_on_one_log(scenario):
    jobs = [(600 * n, 900, 1) for n in range(60)]
    faults = {"fault": [{"kind": "pause", "site": "a", "mtbf": "2h", "mttr": "5m"}]}
    base = scenario({"a": {"nodes": 1, "jobs": jobs}, "b": {"nodes": 2}}, faults)
    found = peergrid.sweep(base, {"grid.policy": ["local", "sender"]})
    assert found.pairs["verdict"].to_list() == ["clear"]
    assert "is clear for these jobs" in found.answer


@pytest.mark.parametrize(
    ("recorded", "opening"),
    [
        ({"wait": 7200}, "The waits cannot be trusted"),
        ({"wait": 0}, "The fit to the logs is good"),
        ({}, "The model is unchecked"),
    ],
)
def test_a_sweep_without_local_begins_with_how_far_to_trust_it(cli, recorded, opening):
    jobs = pl.DataFrame({"submit": range(0, 400_000, 10_000), "runtime": 600, "cpus": 1} | recorded)
    for name in "ab":
        jobs.write_csv(f"{name}.csv")
    varied = ["--vary", "grid.policy=sender,pool", "--seeds", 1]
    assert cli("sweep", "a.csv", "b.csv", *varied, "--out", "out")[1].startswith(opening)
    page = words(Path("out/report.html").read_text())
    assert page.index(opening) < page.index("Variants")
    assert len(pl.read_csv("out/sweep.csv")) == 2


def test_the_mean_over_windows_is_the_mean_over_all_jobs(scenario):
    jobs = [job(0, 100, 1)] * 10 + [job(100 * n, 100, 1) for n in range(1, 30)] + [job(9000, 1, 1)]
    base = scenario({"a": {"nodes": 1, "jobs": jobs}})
    found = peergrid.sweep(base, {"grid.policy": ["local"]}, windows=6)
    whole = peergrid.run(base, engine="inline")
    assert not found.runs["is_settled"].all()
    assert found.means()["mean"].item() == pytest.approx(whole.summary["mean_wait"])


def test_a_report_that_fails_leaves_the_results(cli):
    Path("hub.toml").write_text(DEAD_HUB)
    Path("out/.report.html.draft").mkdir(parents=True)
    code, out, err = cli("sweep", "hub.toml", "--seeds", 1, "--out", "out")
    assert (code, "The mean wait is" in out, len(pl.read_csv("out/sweep.csv"))) == (1, True, 1)
    assert "but the report failed" in err.splitlines()[-1]
    assert err.endswith("To repeat that step: peergrid report out\n")
    Path("out/.report.html.draft").rmdir()
    assert cli("report", "out")[0] == 0


def test_opening_a_sweep_runs_none_of_its_code(cli):
    Path("hub.toml").write_text(DEAD_HUB)
    Path("mine.py").write_text(
        "import peergrid\n\ndef first(job):\n    return 0\n\n"
        "class Mine(peergrid.Protocol):\n    pass\n"
    )
    varied = ["--vary", "scheduler.order=fcfs,mine.py:first", "--seeds", 1, "--no-report"]
    varied += ["--vary", "grid.policy=sender,mine.py:Mine"]
    assert cli("sweep", "hub.toml", *varied, "--out", "out")[0] == 0
    Path("mine.py").write_text(f"open({str(Path('ran').absolute())!r}, 'w')\n")
    program = "import peergrid; peergrid.report('out', figures='paper')"
    subprocess.run([sys.executable, "-c", program], check=True)
    assert Path("paper/table-variants.csv").exists()
    assert not Path("ran").exists()


def test_an_older_file_shows_each_variants_own_wait(cli):
    Path("out").mkdir()
    Path("out/sweep.csv").write_text(
        "grid.policy,seed,jobs,ran_share,mean_wait,common_jobs,common_mean_wait,nawt,error\n"
        "local,1,100,1,900,25,200,1,\nsender,1,100,1,300,25,20,0.1,\ncentral,1,100,0.25,2,25,2,0.01,\n"
    )
    runs = [{"grid.policy": "local", "file": "gone.parquet"}]
    about = {"format": 1, "title": "Old", "notices": [], "moves_data": False, "runs": runs}
    Path("out/sweep.json").write_text(json.dumps(about))
    page = words(peergrid.report("out", figures="paper").read_text())
    assert "central lost 75% of the jobs. Jobs wait least with grid.policy = sender" in page
    table = pl.read_csv("paper/table-variants.csv")
    assert (table["wait (s)"].to_list(), table["NAWT"].null_count()) == ([900, 300, 2], 3)
