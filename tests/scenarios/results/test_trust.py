"""The verdict on a model, and who wins and loses by sharing."""

import json

import polars as pl
import pytest

import peergrid
from peergrid.scenarios.results.trust import fit_of
from tests.helpers import job, shared

pytestmark = pytest.mark.slow

MODEL = {"model": "lublin", "jobs": 1500, "load": 0.85, "estimates": "inflated"}


@pytest.fixture
def own_log(run, tmp_path):
    """A log whose waits are those that we simulate on 32 nodes."""
    result = run({"a": {"nodes": 32, "workload": MODEL}})
    result.save(tmp_path / "made")
    waits = result.jobs["start"] - result.jobs["submit"]
    jobs = pl.read_parquet(tmp_path / "made/workload.parquet").drop("home").with_columns(wait=waits)
    jobs.write_csv(tmp_path / "own.csv")
    return tmp_path / "own.csv"


def first_words(cli, *arguments):
    code, out, _ = cli("run", *arguments, "--engine", "inline", "--out", "out")
    assert code == 0
    return " ".join(out.split())


def test_our_own_waits_are_a_good_fit(cli, own_log, tmp_path):
    assert first_words(cli, own_log, "--set", "site.own.nodes=32").startswith(
        "The fit to the logs is good"
    )
    fit = json.loads((tmp_path / "out/summary.json").read_text())["sites"]["own"]["fit"]
    assert fit["verdict"] == "good"
    assert fit["recorded_wait"] == pytest.approx(fit["simulated_wait"]) != 0
    for key in ("by_size", "by_week"):
        assert sum(group["jobs"] for group in fit[key]) == 1500


def test_on_twice_the_nodes_the_first_screen_says_that_the_gain_cannot_be_trusted(
    cli, own_log, tmp_path
):
    (tmp_path / "other.csv").write_bytes(own_log.read_bytes())
    sizes = "--set=site.own.nodes=64", "--set=site.other.nodes=32"
    words = first_words(cli, own_log, "other.csv", *sizes)
    assert words.startswith("The gain cannot be trusted")
    assert "own: it has 64 CPUs, and its log never used over 32 at once" in words
    page = (tmp_path / "out/report.html").read_text()
    assert "cannot be trusted" in page.partition("<h1>")[2].partition("</h1>")[0]
    sites = json.loads((tmp_path / "out/summary.json").read_text())["sites"]
    assert [sites[name]["fit"]["verdict"] for name in ("own", "other")] == ["poor", "good"]


@pytest.mark.parametrize(("nodes", "verdicts"), [("", {"good", "rough"}), ("twice", {"poor"})])
def test_the_recording_of_real_slurm(run, write, nodes, verdicts):
    folder = shared("data/slurm/micro")
    conf = (folder / "slurm.conf").read_text()
    for old, new in [
        ("[1-4]", "[1-8]"),
        ("=g1", "=g[1-2]"),
        ("=b1", "=b[1-2]"),
        ("g1,b1", "g[1-2],b[1-2]"),
    ]:
        conf = conf.replace(old, new) if nodes else conf
    result = run({"a": {"workload": folder / "sacct.txt", "hardware": write(conf, "slurm.conf")}})
    assert result.summary["sites"]["a"]["fit"]["verdict"] in verdicts


def waits(recorded, simulated, **more):
    rows = len(recorded)
    columns = {"submit": [0.0] * rows, "cpus": [1] * rows, "runtime": [3600.0] * rows}
    return pl.DataFrame(columns | more | {"recorded": recorded, "simulated": simulated})


@pytest.mark.parametrize(
    ("jobs", "verdict"),
    [
        (waits([1000], [1240]), "good"),
        (waits([1000], [790]), "rough"),
        (waits([1000], [2010]), "poor"),
        (waits([1000], [0]), "poor"),
        (waits([30], [0]), "good"),
        (waits([30], [0], runtime=[10.0]), "poor"),
        (waits([1000, 1000], [1000, None]), "poor"),
        (waits([100, 2000], [2000, 100], partition=["a", "b"]), "rough"),
        (waits([100, 2000], [2000, 100], cpus=[1, 64]), "rough"),
        (waits([100, 2000], [2000, 100], submit=[0.0, 1e6]), "rough"),
        (waits([None], [5]), "unknown"),
    ],
)
def test_the_thresholds(jobs, verdict):
    assert fit_of(jobs)["verdict"] == verdict


def test_a_shared_run_is_judged_only_by_a_run_under_local(scenario, tmp_path):
    jobs = [job(0, 100, wait=0), job(0, 100, wait=100)]
    both = scenario({"a": {"nodes": 1, "jobs": jobs}, "b": {"nodes": 1}})
    fit = peergrid.run(both, engine="inline").summary["sites"]["a"]["fit"]
    assert fit == {"verdict": "unknown", "recorded_wait": 50, "simulated_wait": None}
    summary = peergrid.run(both, engine="inline", out=tmp_path / "out").summary
    assert summary["mean_wait"] < 1
    assert summary["sites"]["a"]["fit"]["simulated_wait"] == 50
    assert summary["trust"]["verdict"] == "good"


def test_jobs_that_a_site_was_tuned_to_do_not_count(run):
    jobs = [job(time, 10, wait=wait) for time, wait in [(0, 0), (100, 0), (200, 500)]]
    result = run({"a": {"nodes": 1, "jobs": jobs, "calibrated_until": 150}})
    fit = result.summary["sites"]["a"]["fit"]
    assert (fit["jobs"], fit["recorded_wait"], fit["verdict"]) == (1, 500, "poor")


def test_winners_and_losers(scenario, tmp_path):
    """A guest gains 1,000 s, and delays a job of its host by 900 s."""
    busy = [job(0, 1000, user="=x", vo="lab"), job(0, 1000, user="=x", vo="lab")]
    sites = {"a": {"nodes": 1, "jobs": busy}, "b": {"nodes": 1, "jobs": [job(100, 5000, user="y")]}}
    both = scenario(sites, {"grid.threshold": 950})
    summary = peergrid.run(both, engine="inline", out=tmp_path / "out").summary
    assert summary["worse_off_share"] == pytest.approx(1 / 3)
    table = pl.read_csv(tmp_path / "out/changes.csv")
    rows = {(row["by"], row["name"]): row for row in table.iter_rows(named=True)}
    assert {key: round(row["change"]) for key, row in rows.items()} == {
        **dict.fromkeys([("all", None), ("size", "1 CPU")], -33),
        **dict.fromkeys([("site", "a"), ("account", "lab"), ("user", "'=x")], -500),
        **dict.fromkeys([("site", "b"), ("user", "y")], 900),
    }
    assert (rows["site", "a"]["better_off_share"], rows["site", "b"]["worse_off_share"]) == (0.5, 1)
    assert (
        rows["site", "a"]["borrowed_cpu_seconds"] == rows["site", "b"]["lent_cpu_seconds"] == 1000
    )
