import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from peergrid.peers import records as r
from peergrid.scenarios.results.history import History
from tests.helpers import shared

pytestmark = pytest.mark.slow

INLINE = ["--engine", "inline"]


def test_the_demo_shows_wait_with_and_without_sharing(cli):
    code, out, _ = cli("run", "demo", *INLINE)
    assert code == 0
    assert "Mean wait under sender" in out and "Mean wait without sharing" in out
    assert len(list(Path("results").glob("demo-*/summary.json"))) == 1
    assert "without sharing" not in cli("run", "demo", *INLINE, "--no-report")[1]


def test_the_example_of_four_jobs(cli):
    code, out, err = cli(
        "run", shared("cases/four-jobs.csv"), *INLINE, "--set", "scheduler.order=sjf"
    )
    assert (code, "Mean response 26.2 min" in out, "gets 8 CPUs" in err) == (0, True, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "dmeo"], "did you mean 'demo'?"),
        (["run", "missing.toml"], "missing.toml: cannot be read"),
        (["run", "demo", "--engine", "inlin"], "did you mean 'inline'?"),
        (["run", "demo", "--actors", "0"], "--actors 0"),
        (["run", "demo", "--set", "site.physics.speed=0"], "site.physics.speed"),
        (["sweep", "demo", "--vary", "grid.policy=local,sendr"], "did you mean 'sender'?"),
        (["study", "migratoin"], "did you mean 'migration'?"),
        (["audit", "."], "not the result of a run"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(cli, arguments, message):
    code, out, err = cli(*arguments)
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert message in err
    assert not Path("results").exists()


def test_init_writes_a_scenario_that_runs_and_never_overwrites(cli):
    assert cli("init", "mine")[0] == 0
    assert cli("run", "mine.toml", *INLINE)[0] == 0
    assert cli("init", "mine")[0] == 2
    assert all(name in cli("list")[1] for name in ("demo", "twelve-servers", "migration"))


def test_names_are_shown_as_they_are(cli):
    assert (
        "[bold]:smile:"
        in cli("run", "demo", *INLINE, "--set", "site.physics.name=[bold]:smile:")[1]
    )


def test_audit_and_explain_read_the_history_alone(cli, run):
    sites = {"a": {"nodes": 1, "jobs": [(0, 900, 1), (1, 100, 1)]}, "b": {"nodes": 1}}
    run(sites, {"fault": [{"site": "b", "at": 50, "duration": 9}]}).save("out")
    Path("out/jobs.csv").unlink()
    assert cli("audit", "out")[0] == 0
    story = cli("explain", "out", "a/2")[1]
    told = [
        "b 100 s, a 16.6 min",
        "awarded it to b",
        "[was killed]",
        "reported it lost",
        "outcome: completed",
    ]
    assert [story.index(words) for words in told] == sorted(story.index(words) for words in told)
    assert cli("explain", "out", "a/22")[0] == 2

    history = History.read(Path("out"))
    spoiled = (
        history.records.filter((pl.col("kind") != r.Concluded.kind) | (pl.col("job") != 1))
        .collect()
        .lazy()
    )
    History(history.header, [spoiled], history.job_names).write(Path("out/history.parquet"))
    code, _, err = cli("audit", "out")
    assert (code, "lost, or given more than one outcome: a/2" in err) == (1, True)


def test_a_chaos_failure_prints_a_command_that_repeats_it(cli, monkeypatch):
    assert cli("chaos", "--runs", 2)[0] == 0
    monkeypatch.setattr("peergrid.peers.handoff.DRIFT_MARGIN", -4)
    options = "--runs", 1, "--out", "failed", "--shrink", 0
    tries = (cli("chaos", "--seed", seed, *options) for seed in range(1, 60))
    code, out, _ = next(answer for answer in tries if answer[0])
    again = out.split("To repeat it: peergrid ")[1].splitlines()[0].split()
    assert (code, cli(*again)[0]) == (1, 1)
    assert cli("run", f"failed/chaos-{again[2]}.toml", *INLINE, "--no-report")[0] == 1


def python(code, folder):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)


def test_inline_runs_load_no_ray_and_leave_everyday_names_to_the_user(tmp_path):
    (tmp_path / "policies.py").write_text("MINE = 1")
    (tmp_path / "scenarios").mkdir()
    (tmp_path / "scenarios/small.py").write_text("MINE = 2")
    code = "import sys, policies, peergrid; peergrid.run(peergrid.load('demo'), engine='inline')"
    code += "; from scenarios import small; slow = {'ray', 'psutil', 'fastexcel'} & {*sys.modules}"
    code += "; print(slow, policies.MINE, small.MINE)"
    assert python(code, tmp_path).stdout == "set() 1 2\n"


def test_help_loads_nothing_heavy(tmp_path):
    heavy = {"ray", "polars", "numpy", "pydantic"}
    code = f"import sys, peergrid.cli.main; print({heavy} & set(sys.modules))"
    assert python(code, tmp_path).stdout == "set()\n"
