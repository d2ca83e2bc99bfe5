"""How a protocol's counts, samples and vetoes get from the history into the results."""

import json
from dataclasses import replace

import numpy as np
import pytest

from peergrid.peers import records as r
from peergrid.peers.engines.inline import run_inline
from peergrid.policies.timebase import SECOND
from peergrid.scenarios.cli.overview import show_overview
from peergrid.scenarios.results.recorder import Recorder
from peergrid.scenarios.run.running import Options, sum_up
from peergrid.scenarios.run.sweeps.comparison import compare, write_sweep
from peergrid.scenarios.run.sweeps.sweep import SweepRun
from peergrid.scenarios.run.sweeps.trial import Trial
from peergrid.scenarios.run.sweeps.variants import Variant
from peergrid.scenarios.setup.setup import set_up
from peergrid.scenarios.show.explain import tell
from peergrid.scenarios.show.report.writing import report_content

UNITS = {"steals": "jobs", "=gap<b>": "s", "never": ""}
NOTED = [
    (r.Counted, "steals", 1, 1, 2),
    (r.Counted, "steals", 1, 0, 3),
    (r.Sampled, "=gap<b>", 0.5, 1, -4),
    (r.Sampled, "=gap<b>", 9, 1, 1),
]


@pytest.fixture
def result(scenario):
    sites = {"a": {"nodes": 1, "jobs": [(0, 10, 1), (0, 10, 5)]}, "b": {"nodes": 1}}
    setup = set_up(scenario(sites))
    outcome = run_inline(setup.plan, recorder := Recorder(setup))
    rows = [
        kind(r.metric_key(name), int(np.float64(value).view(np.int64))).row(
            round(time * SECOND), site
        )
        for kind, name, time, site, value in NOTED
    ]
    history = recorder.history(outcome.end).with_records([*rows, r.Vetoed(1).row(0, 0)])
    plan = replace(setup.plan, grid=replace(setup.grid, metrics=UNITS))
    return sum_up(replace(setup, plan=plan), history, outcome, "inline", (0, 0))


def test_they_reach_the_files_the_terminal_and_the_report(result, tmp_path, capsys):
    result.save(out := tmp_path / "r")
    numbers = json.loads((out / "summary.json").read_text())["metrics"]
    assert numbers == {"steals": 5, "=gap<b>": -1.5, "never": 0}
    assert (out / "metrics.csv").read_text().splitlines()[:3] == [
        "time,site,metric,kind,value",
        "0.5,b,'=gap<b>,series,-4.0",
        "1,a,steals,counter,3.0",
    ]
    assert result.metrics["time"].to_list() == [0.5, 1, 1, 9]
    show_overview(result.summary)
    assert ["steals", "jobs", "5"] in map(str.split, capsys.readouterr().out.splitlines())
    content = report_content(out)
    assert content.tables[1].rows()[1:] == [
        ("=gap<b>", "-1.5", "s", "mean"),
        ("never", "0", "", "never occurred"),
    ]
    view = content.figures[-1].views[0]
    assert view["layout"]["yaxis"]["title"]["text"] == "=gap&lt;b&gt; (s)"
    assert view["data"][0]["y"] == [-4, 1]


def test_they_reach_a_sweep(result, tmp_path):
    scenario, trial = result._setup.scenario, Trial(result.summary, "w", result._times())
    variant = Variant({"grid.policy": "sender"}, scenario, Options())
    runs = [SweepRun(variant, scenario, Options(), tmp_path, trial)]
    write_sweep(tmp_path / "s", runs, compare(runs), {"notices": []}, report=False)
    assert "metrics.steals" in (tmp_path / "s/sweep.csv").read_text()
    table = report_content(tmp_path / "s").tables[-1]
    assert table.columns[1].heading == "steals (jobs)"
    assert table.rows() == [("sender", "5.0", "-1.5", "0")]


def test_a_veto_is_the_reason(result):
    assert result.jobs["reason"].to_list() == [None, "the protocol rejected it"]
    story = tell(result._history, result._history.job_names[1])
    assert "the protocol rejected it" in [line for _, _, line in story]
