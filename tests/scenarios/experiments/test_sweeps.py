import json
import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import peergrid
from peergrid.scenarios.experiments.sweeps.sweep import Sweep
from peergrid.scenarios.experiments.sweeps.variants import vary
from peergrid.scenarios.results.intervals import Estimate, t_975
from peergrid.scenarios.running import Options

pytestmark = pytest.mark.slow

SCENARIO = """
[[site]]
name = "a"
nodes = 1
workload = "a.csv"

[[site]]
name = "b"
nodes = 2
"""
JOBS = "submit,runtime,cpus\n0,1000,1\n0,100,1\n5000,10,2\n"
TIMINGS = ["wall_seconds", "cpu_seconds"]
SWEEP = ["sweep", "x.toml", "--vary", "grid.policy=local,sender", "--seeds", 2, "--out", "out"]


@pytest.fixture
def files(cli, cluster):
    Path("x.toml").write_text(SCENARIO)
    Path("a.csv").write_text(JOBS)


@pytest.mark.parametrize(("freedom", "t"), [(1, 12.706), (2, 4.303), (9, 2.262), (1000, 1.962)])
def test_students_t(freedom, t):
    assert t_975(freedom) == pytest.approx(t, abs=1e-3)


def test_estimates():
    assert Estimate.of([10, 12, 14, None]).show() == "12.0 ± 5.0"
    assert (Estimate.of([0.25]).show("%"), Estimate.of([]).show()) == ("25.0%", "-")


def test_intervals_stay_within_what_is_possible_and_are_never_zero():
    assert Estimate.of([1, 10, 19]).show() == "10.0 (0.0 to 32.4)"
    assert Estimate.of_figure("ran_share", [0.9, 1, 0.95]).show("%") == "95.0% (82.6 to 100.0)"
    assert Estimate.of([-1, -10, -19], least=-math.inf).show() == "-10.0 ± 22.4"
    assert Estimate.of([3.1] * 3).show() == "3.10"
    assert Estimate.of([500, 500.1, 500.2]).show() == "500.1 ± 0.2"


def test_variants_are_the_product_and_lists_keep_their_commas(scenario):
    base = scenario({"a": {"nodes": 1}, "b": {"nodes": 1}})
    variants = vary(base, Options("inline"), ['site.a.partners=["a","b"],[]', "engine=inline,ray"])
    assert [(v.scenario.site[0].partners, v.options.engine) for v in variants] == [
        (["a", "b"], "inline"),
        (["a", "b"], "ray"),
        ([], "inline"),
        ([], "ray"),
    ]


def test_variants_are_compared_on_the_jobs_that_both_ran(cli, files):
    code, out, _ = cli(*SWEEP)
    assert (code, "NAWT" in out, "±" in out, "clear" in out) == (0, True, False, False)
    assert "Seeds do not vary a log" in out
    assert "use --windows" in out
    rows = pl.read_csv("out/sweep.csv").filter(seed=2)
    assert rows["ran_share"].to_list() == pytest.approx([2 / 3, 1])
    assert rows.select("common_jobs", "common_mean_wait").rows() == [(2, 500), (2, 0.125)]
    assert rows["mean_wait"].to_list() == pytest.approx([500, 0.15], abs=0.05)
    assert out.splitlines()[1] == "grid.policy = local lost 33.3% of the jobs, which were rejected."
    assert out.splitlines()[2].startswith("There are no jobs from b")
    assert "There are no jobs from b" in Path("out/report.html").read_text()
    assert rows["nawt"].to_list() == [1, 0.125 / 500]
    assert rows["sites.a.wait_change"].to_list() == [0, 0.125 - 500]


def test_a_sweep_resumes_unless_its_inputs_changed(cli, files):
    cli(*SWEEP)
    first = pl.read_csv("out/sweep.csv")
    next(Path("out/sweep-runs").iterdir()).write_text("cut short")
    assert "3 of 4 runs are done" in cli(*SWEEP)[2]
    assert pl.read_csv("out/sweep.csv").drop(TIMINGS).equals(first.drop(TIMINGS))
    Path("a.csv").write_text(JOBS.replace("1000", "2000"))
    assert "resuming" not in cli(*SWEEP)[2]


def test_a_sweep_runs_again_after_a_watched_file_has_changed(cli, files):
    Path("mine.py").write_text("def first(job):\n    return 0\n")
    Path("table.csv").write_text("1")
    command = ["sweep", "x.toml", "--set", "scheduler.order=mine.py:first", "--seeds", 1]
    command += ["--no-report", "--out", "out"]
    assert 'name them in watch = ["FILE"]' in cli(*command)[2]
    Path("x.toml").write_text('watch = ["table.csv"]\n' + SCENARIO)
    assert "other than those in watch, are not watched" in cli(*command)[2]
    assert "resuming" in cli(*command)[2]
    Path("table.csv").write_text("2")
    assert "resuming" not in cli(*command)[2]


def test_one_failed_run_does_not_lose_the_others(cli, files):
    labels = 'site.b.node_labels={zone="b"},{zone="mars"}'
    code, _, err = cli(
        "sweep", "x.toml", "--vary", labels, "--engine", "ray", "--seeds", 1, "--out", "out"
    )
    assert (code, "1 of 2 runs failed" in err) == (1, True)
    good, bad = pl.read_csv("out/sweep.csv").rows(named=True)
    assert (good["completed_share"], good["actor_calls"] > 0, good["error"]) == (1, True, None)
    assert "no living Ray node" in bad["error"]


def test_a_sweep_survives_the_loss_of_a_node(scenario, cluster, tmp_path):
    doomed = [cluster.add_node(num_cpus=2, object_store_memory=200_000_000)]
    site = {"nodes": 8, "count": 2, "workload": {"model": "lublin", "jobs": 500}}
    sweep = Sweep(vary(scenario({"a": site}), Options("inline"), []), range(8), tmp_path / "out")
    sweep.finish(None, lambda done: done and doomed and cluster.remove_node(doomed.pop()))
    assert [run.error or run.trial.summary["completed_share"] for run in sweep.runs] == [1] * 8


@pytest.mark.parametrize(
    ("name", "rows"),
    [("migration", 42), ("failures", 28), ("scaling", 15), ("sharing", 14), ("agreements", 64)],
)
def test_studies_fill_every_row(cli, cluster, name, rows):
    short = ["--set", "workload.until=9h"]
    if name == "failures":
        short = ["--set", "workload.until=1h", "--set", "fault.killed.at=30m"]
    if name == "scaling":
        short = ["--set", "site.site.count=80"]
    if name == "agreements":
        short = [f"--set=site.{vo}.workload.jobs=2" for vo in ("atlas", "cms", "ligo", "sdss")]
    if name == "migration":
        day = '{model="lublin", duration="9h", load=0.7}'
        short = [f"--set=site.S{number}.workload={day}" for number in range(1, 13)]
    assert cli("study", name, "--seeds", 1, *short, "--out", "out")[0] == 0
    table = json.loads(Path("out/sweep.json").read_text())["table"]
    assert len(table) - 1 == rows
    assert [row for row in table if row[-1] == "-"] == []
    if name == "scaling":
        on_actors = pl.read_csv("out/sweep.csv").drop_nulls("speedup_on_4")
        assert on_actors["variant"].to_list() == ["sender on 4 actors"]
        assert 0 < on_actors["speedup_on_4"].item() < 4
        page = Path("out/report.html").read_text()
        assert "The estimated speed-up of one run of" in page
        assert "on 4 cores." in page and "That is an estimate" in page


def test_python_gets_tables_and_writes_nothing(files):
    before, varied = sorted(Path().iterdir()), {"grid.policy": ["local", "sender"]}
    found = peergrid.sweep(peergrid.load("x.toml"), varied | {"grid.fanout": np.arange(1)}, seeds=1)
    assert found.runs.select("grid.policy", "grid.fanout").rows() == [("local", 0), ("sender", 0)]
    assert found.means("common_mean_wait")["mean"].to_list() == [500, 0.125]
    assert found.means()["mean"].to_list() == found.runs["mean_wait"].to_list()
    assert found.pairs.select("against", "change").rows() == [("local", -499.875)]
    assert sorted(Path().iterdir()) == before


def test_python_resumes_the_commands_sweep(cli, files):
    cli(*SWEEP, "--no-report")
    table = Path("out/sweep.csv").read_bytes()
    Path("out/sweep.csv").unlink()
    varied = {"grid.policy": ["local", "sender"]}
    found = peergrid.sweep(peergrid.load("x.toml"), varied, seeds=2, out="out", report=False)
    assert Path("out/sweep.csv").read_bytes() == table  # with its timings, so nothing ran again
    assert found.runs.columns == pl.read_csv(table).columns


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ({"vary": {"grid.policy": "local"}}, "should be a list"),
        ({"vary": {"grid.fanout": []}}, "should be a list"),
        ({"vary": ["grid.fanout=1,2"]}, "should be a dict"),
        ({"vary": {"grid.fanuot": [1]}}, "fanout"),
        ({"seeds": [1, 2]}, "how many"),
        ({"seeds": 10**8}, "limit of 10,000 runs"),
        ({"vary": {"grid.fanout": range(10**12)}}, "limit of 10,000 runs"),
        ({"windows": 1}, "from 2"),
        ({"seeds": 2, "windows": 2}, "only one"),
    ],
)
def test_pythons_arguments_are_checked(arguments, why):
    with pytest.raises(peergrid.InputError, match=why):
        peergrid.sweep(peergrid.load("demo"), **arguments)
