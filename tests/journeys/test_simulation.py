"""The questions that users ask of their logs. `logs.py` explains the right answers."""

import json
import tomllib

import polars as pl
import pytest

from tests.browser import in_chromium
from tests.helpers import shared
from tests.journeys import logs


def summary_in(folder):
    return json.loads((folder / "summary.json").read_text())


def test_two_logs_give_a_report_and_its_figures(peergrid, two_logs, result_folder, tmp_path):
    said = peergrid("run", *two_logs)
    assert said.startswith("The fit to the logs is good")
    summary = summary_in(folder := result_folder())
    assert summary["states"] == {"completed": 45_000}
    assert summary["baseline"]["sites"] == {"north": {"mean_wait": 300}, "south": {"mean_wait": 0}}
    assert summary["mean_wait"] < 1  # which is the time that bids take
    assert summary["sites"]["south"]["lent_cpu_seconds"] == 20_000 * 16 * 600
    changes = pl.read_csv(folder / "changes.csv").filter(by="site")
    assert changes["better_off_share", "worse_off_share"].rows() == [(0.5, 0), (0, 0)]

    peergrid("report", folder, "--figures", "figures")
    figures = tmp_path / "figures"
    assert (figures / "figure-mean-wait-by-site.pdf").read_bytes().startswith(b"%PDF")
    assert "north" in (figures / "figure-mean-wait-by-site.svg").read_text()
    page = in_chromium(folder / "report.html")
    assert summary["trust"]["headline"] in page
    assert page.count('class="marks"') >= 6


def test_a_sweep_finds_the_better_policy(peergrid, two_logs, result_folder):
    said = peergrid("sweep", *two_logs, "--vary", "grid.policy=local,sender")
    assert "Jobs wait least with grid.policy = sender" in said
    runs = pl.read_csv(result_folder() / "sweep.csv")
    waits = dict(runs.group_by("grid.policy").agg(pl.mean("mean_wait")).rows())
    assert waits == pytest.approx({"local": 300 * 40_000 / 45_000, "sender": 0}, abs=0.5)
    assert set(runs["jobs"]) == {45_000}
    assert "sender" in (result_folder() / "report.html").read_text()


def test_calibration_finds_the_order_of_a_log(peergrid, result_folder, tmp_path):
    (tmp_path / "lab.txt").write_text(logs.shortest_first())
    assert "Calibration helped" in peergrid("calibrate", "lab.txt")
    (site,) = tomllib.loads((tmp_path / "fitted.toml").read_text())["site"]
    assert site["scheduler"] == {"order": "sjf"}

    assert peergrid("run", "fitted.toml").startswith("The fit to the logs is good")
    summary = summary_in(result_folder())
    assert (summary["jobs"], summary["mean_wait"]) == (40_000, (0 + 900 + 540 + 420) / 4)


def test_a_real_kill_is_watched_and_costs_only_the_jobs_that_were_running(
    peergrid, two_logs, result_folder, tmp_path
):
    (tmp_path / "outage.toml").write_text(
        """
        site = [{ name = "north", workload = "north.txt" }]
        fault = [{ kind = "kill", site = "north", at = "6003m", duration = "1m" }]
        """
    )
    assert "1 of real processes" in peergrid("run", "outage.toml", "--watch")
    summary = summary_in(result_folder())
    assert len(set(summary["run"]["actors"][0]["pids"])) == 2
    assert summary["states"] == {"completed": 40_000}
    # Four jobs had run for three minutes, and that hour's eight all start four minutes late.
    assert (summary["replans"], summary["wasted_cpu_seconds"]) == (4, 4 * 16 * 180)
    assert summary["mean_wait"] == pytest.approx(300 + 8 * 240 / 40_000)
    # After the minute's outage, the four that were waiting run first, for ten minutes.
    faults = pl.read_csv(result_folder() / "faults.csv")
    assert faults["jobs_hit", "wasted_cpu_seconds", "recovery"].rows() == [(4, 4 * 16 * 180, 660)]
    assert (summary["mean_recovery"], summary["p99_wait"]) == (660, 600)
    assert "1 kill at north. It hit 4 jobs" in (result_folder() / "report.html").read_text()
    assert "The audit passed" in peergrid("audit", result_folder())


@pytest.mark.parametrize(
    "jobs_in",
    [
        {"slurm/xdmod-pozidriv.sacct.gz": 11_285, "tables/thetagpu-2023.csv.gz": 22_606},
        {"swf/KTH-SP2-1996-2.swf.gz": 28_481, "swf/NASA-iPSC-1993-3.1-cln.swf.gz": 18_239},
    ],
    ids=["pozidriv and ThetaGPU", "KTH and NASA"],
)
def test_two_real_logs_give_a_report(jobs_in, peergrid, result_folder):
    said = peergrid("run", *(shared(f"data/{name}") for name in jobs_in))
    summary = summary_in(folder := result_folder())
    assert all(site["jobs"] for site in summary["sites"].values())
    assert summary["jobs"] >= 0.98 * sum(jobs_in.values())  # a log has rows that never ran
    assert summary["ran_share"] > 0.99
    assert 0 < summary["mean_wait"] < summary["baseline"]["mean_wait"] + 1  # bids take time
    assert summary["trust"]["headline"] in said
    assert len(pl.read_csv(folder / "jobs.csv", infer_schema=False)) == summary["jobs"]
    assert "Winners and losers" in (folder / "report.html").read_text()
