"""How a protocol's counts, samples and vetoes get into the results."""

import json

import pytest

from peergrid.cli.console import show
from peergrid.scenarios.experiments.sweeps.comparison import compare, write_sweep
from peergrid.scenarios.experiments.sweeps.sweep import SweepRun
from peergrid.scenarios.experiments.sweeps.trial import Trial
from peergrid.scenarios.experiments.sweeps.variants import Variant
from peergrid.scenarios.report.explain import tell
from peergrid.scenarios.report.page.writing import report_content
from peergrid.scenarios.report.paper.drawing import render
from peergrid.scenarios.results.overview import run_overview
from peergrid.scenarios.running import Options

CODE = """
import peergrid
class Noting(peergrid.Protocol):
    metrics = {"steals": "jobs", "=gap<b>": "s", "never": ""}
    def place(self, job):
        self.site.count("steals", job.cpus)
        self.site.record("=gap<b>", -4 if job.cpus == 2 else 1)
        (self.site.keep if job.cpus == 2 else self.site.reject)(job)
"""


@pytest.fixture
def result(run, write):
    sites = {"a": {"nodes": 4, "jobs": [(0.5, 10, 2), (9, 10, 3)]}, "b": {"nodes": 1}}
    return run(sites, {"grid.policy": f"{write(CODE, 'noting.py')}:Noting"})


def test_they_reach_the_files_the_terminal_and_the_report(result, tmp_path, capsys):
    result.save(out := tmp_path / "r")
    numbers = json.loads((out / "summary.json").read_text())["metrics"]
    assert numbers == {"steals": 5, "=gap<b>": -1.5, "never": 0}
    assert (out / "metrics.csv").read_text().splitlines()[:3] == [
        "time,site,metric,kind,value",
        "0.5,a,steals,counter,2.0",
        "0.5,a,'=gap<b>,series,-4.0",
    ]
    assert result.metrics["time"].to_list() == [0.5, 0.5, 9, 9]
    show(run_overview(result.summary))
    assert ["steals", "jobs", "5"] in map(str.split, capsys.readouterr().out.splitlines())
    content = report_content(out)
    assert content.tables[1].rows()[1:] == [
        ("=gap<b>", "-1.5", "s", "mean"),
        ("never", "0", "", "never occurred"),
    ]
    view = content.figures[-1].views[0]
    assert b">=gap&lt;b&gt; (s)<" in render(view.spec).by_format["svg"]
    assert view.data["samples"]["value"].to_list() == [-4, 1]


def test_they_reach_a_sweep(result, tmp_path):
    scenario, trial = result._setup.scenario, Trial(result.summary, "w", result._times())
    variant = Variant({"grid.policy": "sender"}, scenario, Options())
    runs = [SweepRun(variant, scenario, Options(), tmp_path, trial)]
    write_sweep(tmp_path / "s", runs, [{}], compare(runs), {"notices": []})
    assert "metrics.steals" in (tmp_path / "s/sweep.csv").read_text()
    table = report_content(tmp_path / "s").tables[-1]
    assert table.columns[1].heading == "steals (jobs)"
    assert table.rows() == [("sender", "5.0", "-1.5", "0")]


def test_a_veto_is_the_reason(result):
    assert result.jobs["reason"].to_list() == [None, "the protocol rejected it"]
    story = tell(result._history, result._history.job_names[1])
    assert "the protocol rejected it" in [line for _, _, line in story]


def test_times_in_a_results_tables_have_no_stray_digits(run):
    submits = [87.880413, *(round(88 + n * 1.234567, 6) for n in range(20))]
    result = run({"a": {"nodes": 1, "jobs": [(submit, 1, 1) for submit in submits]}})
    assert result.jobs["submit"].to_list() == submits
