"""The two promises: programs written for the release still work, and what it stored still opens."""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import polars as pl
import pytest
from typer.main import get_command

import peergrid
from peergrid.cli.main import app
from tests.helpers import saved_tables

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent


@pytest.fixture(params=["87a2f36", "ddcdc1e"])
def release(request):
    return request.param


@pytest.fixture
def stored(release, tmp_path):
    with tarfile.open(HERE / f"stored-{release}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.copy(HERE / "scenario.toml", tmp_path)
    return tmp_path


def test_a_program_that_uses_every_public_name_still_works(tmp_path):
    program = [sys.executable, HERE / "public_names.py"]
    ran = subprocess.run(program, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ran.stdout == "all names work\n", ran.stderr


def test_every_command_and_flag_is_still_there():
    commands = get_command(app).commands
    for name, flags in json.loads((HERE / "flags.json").read_text()).items():
        assert set(flags) <= {flag for option in commands[name].params for flag in option.opts}


@pytest.mark.parametrize("name", ["scenario.toml", "result/scenario.resolved.toml"])
def test_a_scenario_gives_the_stored_tables(stored, name):
    result = peergrid.run(peergrid.load(stored / name), engine="inline")
    released = [(stored / "result" / file).read_bytes() for file in ("jobs.csv", "allocations.csv")]
    assert saved_tables(result, stored / "new") == released


def test_a_result_folder_is_audited_explained_reported_and_exported(stored, cli):
    assert "52 jobs" in cli("audit", "result")[1]
    assert "[was killed]" in cli("explain", "result", "small/9")[1]
    assert "no comparison" not in peergrid.report("result").read_text()
    assert cli("export", "result", "--format", "swf", "--out", "all.swf")[0] == 0
    assert peergrid.run(peergrid.load("all.swf"), engine="inline").summary["jobs"] == 52


def test_a_sweep_is_reported_and_resumed(stored, cli):
    released = pl.read_csv("sweep/sweep.csv")
    assert "grid.policy" in peergrid.report("sweep").read_text()
    options = ["--vary", "grid.policy=local,pool", "--seeds", 2, "--no-report", "--out", "sweep"]
    notes = cli("sweep", "scenario.toml", *options)[2]
    assert "4 of 4 runs are done already" in notes
    assert "have no mean_recovery" in notes
    resumed = pl.read_csv("sweep/sweep.csv")
    assert resumed.select(released.columns).equals(released)
    assert resumed["p99_wait"].is_between(resumed["p90_wait"], resumed["max_wait"]).all()


def test_a_live_grid_that_is_down_shows_all_that_it_had(stored, cli):
    grid = peergrid.LiveGrid("state")
    released = json.loads((stored / "status.json").read_text())
    assert [{key: job[key] for key in released[0]} for job in grid.status()["jobs"]] == released
    assert grid.logs("north-1") == (b"said\n", b"")
    assert grid.fetch("north-1")[0].read_text() == "made\n"
    still_open = sum(job["state"] == "queued" for job in released)
    assert f"{still_open} are still open" in cli("audit", "state")[1]


def test_a_live_grid_can_be_purged_before_it_is_first_brought_up(stored):
    grid = peergrid.LiveGrid(stored / "state")
    assert grid.purge(0) > 0


@pytest.mark.ray
def test_a_live_grid_carries_on_with_its_open_jobs(stored, release, cli, monkeypatch):
    released = json.loads((stored / "status.json").read_text())
    monkeypatch.setenv("CARRY_ON", "1")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    grid = peergrid.LiveGrid("state")
    grid.up()
    try:
        assert grid.submit(["true"], key="first") == "north-1"
        new = grid.submit(["true"])
        states = {job["id"]: job["state"] for job in grid.wait(timeout=90)}
        assert grid.fetch("north-3")[0].read_text() == "pear\n"
        if release != "87a2f36":  # which had no arrays, parents or large files
            assert grid.logs("north-10")[0].split() == [b"made", b"65000000", b"65000000"]
    finally:
        grid.down()
    assert new == f"north-{1 + sum(job['home'] == 'north' for job in released)}"
    expected = {job["id"]: job["state"].replace("queued", "completed") for job in released}
    assert states == expected | {new: "completed"}
    assert cli("audit", "state")[0] == 0
