"""A wait counts from when a job is eligible, whatever held it, and every figure agrees on that."""

import json

import polars as pl
import pytest

import peergrid
from peergrid.scenarios.experiments.calibration.samples import Sample
from peergrid.scenarios.report.page.answer import Waits
from peergrid.scenarios.results.stored import StoredRun
from peergrid.scenarios.setup.setup import set_up
from tests.helpers import POLICIES, column, job

pytestmark = pytest.mark.slow

CHAIN = [job(0, 100, id="a"), *(job(0, 100, id=c, after=p) for p, c in ("ab", "bc", "cd"))]
# The child is eligible at 100, and then waits until 150 for the job that came at 10.
# The log has all that 20 s later, as its first job waited so long.
OVERTAKEN = [
    job(0, 100, id="parent", wait=20),
    job(0, 100, id="child", after="parent", wait=170),
    job(10, 50, id="other", wait=110),
]
LOCAL = {"grid.policy": "local"}


def one_node(jobs):
    return {"a": {"nodes": 1, "jobs": jobs}}


# Under `broker`, any job may wait for the next poll.
@pytest.mark.parametrize("policy", sorted({*POLICIES, "ideal"} - {"broker"}))
def test_a_chain_on_an_idle_machine_does_not_wait(run, policy):
    result = run(one_node(CHAIN) | {"b": {"nodes": 1}}, {"grid.policy": policy})
    summary = result.summary
    assert column(result, "submit") == [0] * 4
    assert column(result, "eligible") == [0, *column(result, "returned")[:3]]
    assert (summary["max_wait"], summary["mean_response"]) == pytest.approx((0, 100), abs=1)
    assert summary["mean_bounded_slowdown"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("hold", [{"not_before": 70}, {"eligible": 70}, {"after": "parent"}])
def test_every_hold_gives_the_same_figures(run, hold):
    jobs = [job(0, 70, id="parent"), job(0, 10, id="held", **hold), job(5, 30, id="other")]
    result = run(one_node(jobs), LOCAL)
    assert result.jobs.filter(job="held")["submit", "eligible", "start"].row(0) == (0, 70, 100)
    assert result.summary["mean_wait"] == pytest.approx((0 + 30 + 65) / 3)


def test_the_latest_of_several_holds_counts(run):
    jobs = [job(0, 10, id="a"), job(0, 30, id="b"), job(0, 1, id="c", after="a b", not_before=20)]
    jobs += [job(0, 1, id="d", after="a", not_before=50), job(90, 1, id="e", after="a")]
    assert column(run({"a": {"nodes": 9, "jobs": jobs}}), "eligible") == [0, 0, 30, 50, 90]


def test_a_job_whose_parent_fails_is_never_eligible(run):
    jobs = [job(0, 10, id="a", estimate=5), job(0, 1, id="b", after="a")]
    assert column(run(one_node(jobs)), "eligible") == [0, None]


def test_think_time_is_a_hold_however_the_parent_ends(write):
    rows = [(1, 0, 100, 0, -1, -1), (2, 110, 5, 1, 1, 30)]
    line = "{} {} 0 {} 1 -1 -1 1 900 -1 {} 7 1 1 1 -1 {} {}\n"
    log = write("; MaxProcs: 1\n" + "".join(line.format(*row) for row in rows), "think.swf")
    result = peergrid.run(peergrid.load(log), engine="inline")
    assert (column(result, "eligible"), result.summary["mean_wait"]) == ([0, 130], 0)


@pytest.mark.parametrize("kill_at", [None, 50, 120])
def test_a_held_job_earns_no_age(run, kill_at):
    changes = {"scheduler.order": "priority", "scheduler.weights.age": 1}
    if kill_at:
        changes["fault"] = [
            {"kind": "kill", "site": "a", "at": kill_at, "duration": 1, "keep_jobs": True}
        ]
    result = run(one_node([*OVERTAKEN, job(20, 5, id="last")]), LOCAL | changes)
    assert column(result, "start") == [0, 155, 100, 150]
    assert column(result, "eligible") == [0, 100, 10, 20]


def test_the_logs_waits_leave_out_the_holds_as_they_were_in_the_log(scenario):
    setup = set_up(overtaken := scenario(one_node(OVERTAKEN), LOCAL))
    result = peergrid.run(overtaken, engine="inline")
    assert column(result, "recorded_wait") == [20, 50, 110]
    site = result.summary["sites"]["a"]
    assert (site["recorded_wait"], site["mean_wait"]) == pytest.approx((60, 140 / 3))
    fit = site["fit"]
    assert (fit["recorded_wait"], fit["simulated_wait"]) == pytest.approx((60, 140 / 3))
    sample = Sample(setup.jobs.with_columns(is_scored=True))
    waits = sample.waits(pl.Series([0, 150_000_000, 100_000_000]))
    assert waits["recorded", "simulated"].rows() == [(20, 0), (50, 50), (110, 90)]


@pytest.fixture
def folder(scenario, tmp_path):
    """Site b can run nothing, so the waits are the same with sharing and alone."""
    sites = one_node(OVERTAKEN) | {"b": {"nodes": 0}}
    peergrid.run(scenario(sites, {"grid.threshold": "1d"}), engine="inline", out=tmp_path / "run")
    return tmp_path / "run"


def test_the_baseline_and_the_report_agree(folder):
    summary, stored = json.loads((folder / "summary.json").read_text()), StoredRun(folder)
    assert stored.baseline["wait"].to_list() == [0, 50, 90]
    assert stored.jobs["recorded_wait"].to_list() == [20, 50, 110]
    shown = Waits(stored, stored.baseline).overall
    changes = pl.read_csv(folder / "changes.csv").filter(by="all")
    means = [summary["mean_wait"], summary["baseline"]["mean_wait"], shown.wait, shown.alone]
    assert [*means, *changes["wait", "wait_alone"].row(0)] == pytest.approx([140 / 3] * 6)


def test_explain_says_when_the_hold_ended(cli, folder):
    lines = cli("explain", folder, "a/child")[1].splitlines()
    assert any("holds it" in line for line in lines)
    assert [line.split()[0] for line in lines if "hold is over" in line] == ["100.000"]
    assert "hold" not in cli("explain", folder, "a/other")[1]


def test_exports_have_the_same_waits(cli, folder, tmp_path):
    assert cli("export", folder, "--format", "batsim", "--out", "b")[0] == 0
    assert pl.read_csv(tmp_path / "b/a_jobs.csv")["waiting_time"].to_list() == [0, 90, 50]
    assert cli("export", folder, "--format", "swf", "--out", "s")[0] == 0
    again = peergrid.run(peergrid.load(tmp_path / "s/a.swf"), engine="inline", out="again")
    assert again.jobs["job", "start", "recorded_wait"].rows() == [
        ("parent", 0, 0),
        ("other", 100, 90),
        ("child", 150, 50),
    ]
    assert pl.read_parquet("again/workload.parquet")["after"].to_list() == [None, None, "parent"]


def test_a_stepped_run_counts_the_same_waits(scenario):
    simulation = peergrid.Simulation(
        scenario(one_node([*OVERTAKEN, job(0, 1, not_before=900)]), {})
    )
    simulation.finish()
    assert simulation.total_wait == 140


def test_a_sweep_counts_the_same_waits(scenario, tmp_path):
    vary = {"scheduler.backfill": ["easy", "none"]}
    peergrid.sweep(scenario(one_node(CHAIN), LOCAL), vary, engine="inline", out=tmp_path / "s")
    assert pl.read_csv(tmp_path / "s/sweep.csv")["mean_wait"].unique().to_list() == [0]
