import json
import re
from pathlib import Path

import polars as pl
import pytest

import peergrid
from peergrid.scenarios.experiments.sweeps.comparison import compare
from peergrid.scenarios.experiments.sweeps.summary import (
    doubts_about,
    fit_to_logs,
    unsettled_windows,
)
from peergrid.scenarios.experiments.sweeps.sweep import Sweep
from peergrid.scenarios.experiments.sweeps.trial import run_trial
from peergrid.scenarios.experiments.sweeps.variants import vary
from peergrid.scenarios.running import Options, prepare
from tests.browser import in_chromium
from tests.helpers import job, shared
from tests.scenarios.report.test_report import words

pytestmark = pytest.mark.slow


@pytest.fixture
def swept(tmp_path):
    """Without Ray."""

    def sweep_of(base, windows, *varied):
        sweep = Sweep(vary(base, Options("inline"), varied), [1], tmp_path / "out", windows)
        for run in sweep.all_runs:
            run.trial = run_trial(prepare(run.scenario, run.options, sweep._read), run.options)
        return sweep, pl.DataFrame(compare(sweep.runs), infer_schema_length=None)

    return sweep_of


def test_windows_share_out_the_jobs_and_keep_the_whole_logs_hardware(swept, write):
    rows = "".join(f"{100 * n},50,{8 if n == 0 else 1}\n" for n in (*range(10), *range(30, 40)))
    sweep, rows = swept(peergrid.load(write("submit,runtime,cpus\n" + rows)), 4)
    assert rows["window", "jobs", "is_settled"].rows() == [(1, 10, True), (4, 10, True)]
    assert [run.trial.summary["sites"]["w"]["cpus"] for run in sweep.runs] == [8, 8]
    assert "each with a warm-up of 100 s" in sweep.notices[-2]
    assert sweep.notices[-1].endswith("are left out: 2, 3")


def test_a_backlog_older_than_the_warm_up_is_found(swept, scenario):
    # The node is exactly full after the first burst, so the backlog neither grows nor shrinks.
    jobs = [(0, 100, 1)] * 10 + [(100 * n, 100, 1) for n in range(1, 60)]
    sweep, rows = swept(scenario({"a": {"nodes": 1, "jobs": jobs}}), 3)
    assert rows["is_settled"].to_list() == [True, False, False]
    assert rows["window_run_mean_wait", "whole_run_mean_wait", "mean_wait"].row(2) == (0, 900, 900)
    assert "windows 2, 3 are not settled" in unsettled_windows(sweep)[0]
    longer = scenario({"a": {"nodes": 1, "jobs": jobs}}, {"workload.warm_up": "2h"})
    assert unsettled_windows(swept(longer, 3)[0]) == []


def test_windows_of_a_scaled_log_are_parts_of_one_workload(swept, scenario):
    base = scenario({"a": {"nodes": 2, "jobs": [(100 * n, 120, 1) for n in range(40)]}})
    _, rows = swept(base, 2, "workload.scale=0.5,1.5", "workload.warm_up=2h")
    assert sorted(rows.group_by("workload.scale").agg(pl.sum("jobs"))["jobs"]) == [20, 60]
    assert rows["mean_wait"].to_list() == pytest.approx(rows["whole_run_mean_wait"].to_list())


@pytest.mark.parametrize(("backfill", "settled"), [("easy", 10), ("none", 3)])
def test_each_window_of_a_real_log_has_the_right_wait(swept, backfill, settled):
    base = peergrid.load(
        shared("data/swf/KTH-SP2-1996-2.swf.gz"), set={"scheduler.backfill": backfill}
    )
    jobs, (_, rows) = peergrid.run(base, engine="inline").jobs, swept(base, 10)
    stragglers = 8  # the log's first week has only these, so the windows begin after it
    assert (rows["jobs"].sum(), rows["is_settled"].sum()) == (len(jobs) - stragglers, settled)
    columns = "from", "until", "window_run_mean_wait", "mean_wait", "is_settled"
    for since, until, own, wait, is_settled in rows.select(columns).rows():
        same = jobs.filter(pl.col("submit").is_between(since, until, closed="left"))
        whole = (same["start"] - same["submit"]).mean()
        assert is_settled == (own == pytest.approx(whole, rel=0.1))
        assert wait == pytest.approx(whole, rel=0.1)


def test_each_site_has_its_change_and_its_exchanges(swept, scenario):
    nodes = {"node_types": [{"name": "g", "count": 1, "cpus": 2, "gpus": 1}]}
    busy = [job(at, 3600, 2, gpus=1) for at in (0, 0, 20_000, 20_000)]
    idle = [job(at, 60, 2) for at in (600, 20_600)]
    base = scenario({"busy": nodes | {"jobs": busy}, "idle": nodes | {"jobs": idle}})
    row = swept(base, 2, "grid.policy=local,sender")[1].row(3, named=True)
    assert (row["grid.policy"], row["window"]) == ("sender", 2)
    assert row["sites.busy.wait_change"] == pytest.approx(-1800, abs=1)
    assert (
        row["sites.idle.wait_change"] == row["sites.idle.mean_wait"] == pytest.approx(3000, abs=1)
    )
    assert (row["sites.busy.worse_off_share"], row["sites.idle.worse_off_share"]) == (0, 1)
    assert (row["sites.idle.lent_cpu_seconds"], row["sites.busy.borrowed_gpu_seconds"]) == (
        7200,
        3600,
    )


def test_without_local_a_sweep_still_checks_its_fit(swept, scenario):
    site = {"nodes": 1, "jobs": [job(1000 * n, 60, wait=0) for n in range(4)]}
    base = scenario({"a": site, "b": site})
    for policies, checks in (("sender,pool", 1), ("local,pool", 0)):
        sweep, _ = swept(base, 2, f"grid.policy={policies}")
        assert (fit_to_logs(sweep)[0], len(sweep.checks)) == ("good", checks)


def test_a_poor_fit_names_its_variant(swept, scenario):
    jobs = [job(10_000 * (n // 2), 3600, wait=3600 * (n % 2)) for n in range(60)]
    sweep, _ = swept(scenario({"a": {"nodes": 1, "jobs": jobs}}), 2, "site.a.nodes=1,2")
    (doubt,) = doubts_about(sweep)
    assert doubt.startswith("With site.a.nodes = 2: The waits cannot be trusted")


@pytest.mark.parametrize(
    ("more", "message"), [([], "all submitted together"), (["--seeds", 2], "only one of them")]
)
def test_windows_that_cannot_be_had_are_bad_input(cli, write, more, message):
    code, _, err = cli("sweep", write("submit,runtime,cpus\n0,9,1\n"), "--windows", 2, *more)
    assert (code, message in err) == (2, True)


def test_doubts_come_first_and_windows_resume(cli, cluster, write):
    logs = [
        write("submit,runtime,cpus\n" + "".join(f"{at + 4000 * n},50,1\n" for n in range(5)), name)
        for name, at in (("a.csv", 0), ("b.csv", 15_000))
    ]
    command = ["sweep", *logs, "--vary", "grid.policy=local,sender", "--windows", 2, "--out", "s"]
    code, out, _ = cli(*command)
    assert (code, out.startswith("The gain cannot be trusted: the logs overlap")) == (0, True)
    page = words(Path("s/report.html").read_text())
    assert "These results cannot be trusted The gain cannot be trusted: the logs overlap" in page
    (pair,) = json.loads(Path("s/sweep.json").read_text())["pairs"]
    assert (pair["against"], pair["repeats"]) == ("local", 2)
    assert "6 of 6 runs are done" in cli(*command)[2]


def test_in_a_browser_the_headline_ranks_policies_within_each_load(cli, cluster, write, tmp_path):
    model = 'workload = { model = "lublin", jobs = 100, load = 0.7 }'
    grid = write(f'[[site]]\nname = "a"\ncount = 3\nnodes = 32\n{model}', "grid.toml")
    varied = ["--vary", "workload.scale=0.5,1.5", "--vary", "grid.policy=local,sender"]
    assert cli("sweep", grid, *varied, "--seeds", 2, "--out", "s")[0] == 0
    dom = in_chromium(tmp_path / "s/report.html")
    headline = words(re.search(r"(?s)<h1>.*?</h1>", dom)[0])
    assert headline == "Jobs wait least with grid.policy = sender, for each workload.scale."
    leads = re.findall(
        r"scale = (\S+): Jobs wait least .*? = (\w+):.*? lead over (\w+)", words(dom)
    )
    assert leads == [("0.5", "sender", "local"), ("1.5", "sender", "local")]
    assert 'data-drawn="all"' in dom
