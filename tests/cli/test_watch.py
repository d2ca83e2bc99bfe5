"""`peergrid run --watch`, in a pipe and in a terminal."""

import io
import json
import re

import pytest
from rich.console import Console

from peergrid.cli import watch
from peergrid.scenarios import running

CRASH = """
[[site]]
name = "north"
nodes = 2
workload = { model = "bag", jobs = 8, runtime = "1h" }

[[site]]
name = "south"
nodes = 2
"""
KILL = '[[fault]]\nsite = "south"\nat = "30m"\nduration = "10m"\n'
QUICK = ("--engine", "inline", "--no-report")


def pictures(text):
    """Each picture's rows of words, by its time."""
    found = re.findall(r"^(\S+)  \w+ on .*\nsite .*\n((?:.+\n)+)", text, re.MULTILINE)
    return {time: [line.split() for line in rows.splitlines()] for time, rows in found}


def test_a_pipe_gets_the_kill_and_some_pictures(cli, write):
    _, out, err = cli("run", write(CRASH + KILL, "crash.toml"), *QUICK, "--watch")
    assert "00:30:00  south was killed, with 2 running jobs\n" in err
    assert "00:40:00  south restarted\n" in err
    assert pictures(err)["00:36:00"] == [
        ["north", "up", "2", "2", "100%"],
        ["south", "down", "2", "0", "0%"],
    ]
    assert "8 of 8 jobs done, 2 attempts lost" in err
    assert "\x1b" not in err
    assert "killed" not in out


@pytest.mark.parametrize(
    ("faults", "policy"), [(KILL, "pool"), ("", "local")], ids=["kill", "alone"]
)
def test_watching_changes_no_result(cli, write, tmp_path, faults, policy):
    command = ("run", write(CRASH + faults, "crash.toml"), *QUICK, "--set", f"grid.policy={policy}")
    cli(*command, "--out", "plain")
    assert len(pictures(cli(*command, "--watch", "--out", "watched")[2])) > 5
    for name in ("jobs.csv", "allocations.csv", "summary.json"):
        plain, watched = ((tmp_path / out / name).read_text() for out in ("plain", "watched"))
        if name == "summary.json":
            plain, watched = (json.loads(text) | {"run": None} for text in (plain, watched))
        assert plain == watched


def test_a_small_terminal_shows_the_sites_in_trouble_at_a_pace_to_follow(scenario, monkeypatch):
    screen = Console(file=io.StringIO(), force_terminal=True, width=36, height=12)
    clock, frames = [0.0], []
    monkeypatch.setattr(watch, "stderr", screen)
    monkeypatch.setattr(watch.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(watch.time, "sleep", lambda seconds: clock.append(clock.pop() + seconds))
    monkeypatch.setattr(watch.Live, "update", lambda _, picture, refresh: frames.append(picture))
    sites = {f"s{n}": {"nodes": 1, "jobs": [(0, 1000, 1)]} for n in range(30)}
    faults = [{"kind": "partition", "site": "s29", "at": 400, "duration": 200}]
    options = running.Options("inline")
    setup = running.prepare(scenario(sites, {"fault": faults}), options)
    with watch.watching(setup, "sender", options) as view:
        running.simulate(setup, options, view)
    assert clock[0] == pytest.approx(watch.SECONDS_TO_WATCH, rel=0.05)
    middle = screen.render_lines(frames[len(frames) // 2])
    lines = [" ".join("".join(part.text for part in line).split()) for line in middle]
    assert len(lines) < 12
    assert lines[2] == "s29 cut off 0 1 100%"
    assert lines[-2:] == ["all 30 29 up 0 30 100%", "00:06:40 s29: cut off"]


def test_a_real_kill_is_shown_in_real_time(cluster, cli, write):
    text = (CRASH + KILL).replace("jobs = 8", "jobs = 4") + '[grid]\nlease = "20h"\n'
    options = ("--engine", "realtime", "--time-scale", 5000, "--no-report", "--watch")
    _, out, err = cli("run", write(text, "crash.toml"), *options)
    assert "00:30:00  south was killed" in err
    assert "4 of 4 jobs done" in err
    assert "(1 of real processes)" in out


def test_a_run_in_which_every_job_is_lost_still_tells_of_its_kills(cli, write):
    _, out, _ = cli("run", write(CRASH + '[[fault]]\nshare = 1\nat = "30m"\n', "all.toml"), *QUICK)
    assert "No job ran to its end" in out
    assert "Kills: 2" in out and "The audit passed" in out
