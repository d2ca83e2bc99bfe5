import json
import re
from html import unescape

import polars as pl
import pytest

import peergrid
from peergrid.scenarios.report.page import gantt_spans
from tests.helpers import job

pytestmark = pytest.mark.slow

SITES = {
    "busy": {"nodes": 1, "jobs": [job(0, 3600, wait=0), job(0, 3600, wait=3000)]},
    "idle": {"nodes": 1, "jobs": [job(600, 60, wait=0)]},
}


@pytest.fixture
def page(scenario, tmp_path):
    def of(sites, changes=None):
        peergrid.run(scenario(sites, changes), engine="inline", out=tmp_path / "run")
        return tmp_path / "run/report.html"

    return of


def words(html):
    body = re.sub(r"(?s)<(script|style)\b.*?</\1>", "", html)
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", body)).split())


def figures(html):
    pattern = r'(?s)<figure .*?<h2>(.*?)</h2>.*?"application/json">(.*?)</script>'
    return {title: json.loads(data)["views"] for title, data in re.findall(pattern, html)}


def test_it_leads_with_who_gains_and_who_loses(page):
    html = page(SITES).read_text()
    text = words(html)
    assert "With sharing, the mean wait would fall by" in text
    assert "In the plain model, the mean wait goes from 20.0 min to 16.7 min" in text
    assert "Shorter waits: busy. Longer waits: idle." in text
    assert "All data sizes were zero" in text
    assert figures(html)["Who sent jobs to whom"][0]["data"]["cells"]["jobs"] == [0, 1, 1, 0]


def test_faults_and_shares_are_drawn(page):
    sites = {"a": {"nodes": 2, "shares": "x=50", "jobs": [job(0, 900, vo="x", input=1)] * 3}}
    html = page(sites, {"fault": [{"kind": "pause", "site": "a", "at": 60, "duration": 60}]})
    drawn = figures(html.read_text())
    assert drawn["Utilization"][0]["data"]["outages"] == {"x": [1], "x2": [2]}
    assert drawn["Shares"][0]["name"] == "a: cpu"
    assert "data sizes were zero" not in words(html.read_text())


def test_a_run_in_which_nothing_ran_has_a_report(page):
    assert "No job ran" in words(page({"a": {"nodes": 1, "jobs": [job(0, 9, 5)]}}).read_text())


def test_the_report_command_adds_the_comparison(cli, scenario, tmp_path):
    peergrid.run(scenario(SITES), engine="inline", out=tmp_path / "run", report=False)
    assert not (tmp_path / "run/report.html").exists()
    assert cli("report", "run")[0] == 0
    assert "the mean wait would fall by" in words((tmp_path / "run/report.html").read_text())
    assert cli("report", ".")[0] == 2


def test_a_sweep_has_a_report_with_intervals(cli, cluster, tmp_path):
    cli("sweep", "demo", "--vary", "grid.policy=local,sender", "--seeds", 2, "--out", "s")
    path = tmp_path / "s/report.html"
    assert "Jobs wait least with grid.policy = sender" in words(path.read_text())
    dots = figures(path.read_text())["Wait and response"][0]["data"]["variants"]
    assert dots["row"] == ["local", "sender"]
    assert all(high > mean for mean, high in zip(dots["mean"], dots["high"], strict=True))


def test_a_report_stops_growing_with_the_jobs(scenario, tmp_path, monkeypatch):
    monkeypatch.setattr(gantt_spans, "MOST_ITEMS", 10_000)

    def size(jobs):
        sites = {"a": {"nodes": 64, "workload": {"model": "lublin", "jobs": jobs, "load": 0.6}}}
        peergrid.run(scenario(sites), engine="inline", out=tmp_path / "run")
        return (tmp_path / "run/report.html").stat().st_size

    assert size(30_000) - size(5_000) < 120_000  # a span of the Gantt chart is about that


def test_names_cannot_become_formulas(page):
    folder = page({"=a": {"nodes": 1, "jobs": [job(0, 9, id="+1+1", user="@u", vo="-v")]}}).parent
    row = pl.read_csv(folder / "jobs.csv").select("job", "home", "user", "vo").row(0)
    assert row == ("'+1+1", "'=a", "'@u", "'-v")
    assert "=a 1 1" in words((folder / "report.html").read_text())


def test_jobs_that_sharing_lost_come_before_its_gain(cli, write, tmp_path):
    write("submit,runtime,cpus\n0,100,1\n0,100,1\n1000,10,1\n", "a.csv")
    write(
        """
        grid = { policy = "central" }
        site = [{ name = "a", nodes = 1, workload = "a.csv" }, { name = "b", nodes = 1 }]
        fault = [{ site = "central", at = 500 }]
        """,
        "grid.toml",
    )
    said = cli("run", "grid.toml", "--engine", "inline", "--out", "out")[1]
    assert said.index("1 fewer jobs ran than without sharing") < said.index("Mean wait")
    page = (tmp_path / "out/report.html").read_text()
    assert "1 of the jobs that ran alone did not run" in page.partition("</h1>")[0]
