"""How a site keeps jobs' archives and logs: their copies, their loss, and a full disk."""

import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

import peergrid
from peergrid.peers.live.files.archive import pack, walk
from peergrid.peers.live.files.attempt_folders import purge_unsent
from peergrid.peers.live.files.blobs import room_in
from peergrid.peers.live.requests import JobChange, Output
from peergrid.peers.live.site.store import LOST, PURGED
from peergrid.peers.records import Ending
from peergrid.scenarios.errors import RunError
from tests.helpers import make_scenario
from tests.peers.live.conftest import PretendGrid
from tests.peers.live.test_watchdog import Bench

pytestmark = pytest.mark.slow


def make_jobs_leave(grid, folder, sizes):
    """From now on, each job at the first site makes files of these sizes."""
    folder.mkdir()
    for name, size in sizes.items():
        with (folder / name).open("wb") as file:
            file.write(os.urandom(min(size, 10**6)))
            file.truncate(size)
    site = grid.processes[0]
    write = site.store.payloads.blobs.write
    site.executor.output = lambda *_: Output(
        outputs=pack(walk(folder, Path(), pytest.fail), write, pytest.fail)
    )


def test_small_files_outlive_their_disk_beside_a_large_one(pretend, tmp_path):
    grid = pretend({"a": {"nodes": 1}}, nodes=3)
    make_jobs_leave(grid, tmp_path / "made", {"big": 65_000_000, "small": 5_000_000})
    parent = grid.submit(0, 1)
    grid.run(15)
    for name in ("files", "journal.sqlite", "journal.sqlite-wal", "journal.sqlite-shm"):
        (grid.processes[0].path.parent / name).rename(tmp_path / name)
    grid.processes[0].boot()
    with pytest.raises(RunError, match="only the smaller files of a-1"):
        peergrid.LiveGrid(grid.state.path).fetch("a-1", tmp_path / "back")
    assert [path.name for path in (tmp_path / "back").iterdir()] == ["small"]
    assert (tmp_path / "back/small").read_bytes() == (tmp_path / "made/small").read_bytes()
    child = grid.submit(0, 1, after=(parent,))
    grid.run(60)
    assert grid.invocations[child].problem == LOST


def test_a_purge_keeps_what_a_waiting_child_is_to_inherit(pretend, tmp_path):
    grid = pretend({"a": {"nodes": 1}})
    make_jobs_leave(grid, tmp_path / "made", {"out": 100_000})
    parent, _, slow = grid.submit(0, 1), grid.submit(0, 1), grid.submit(0, 50)
    grid.submit(0, 1, after=(parent, slow))
    grid.run(20)
    store = grid.processes[0].store
    assert not store.payloads.has_files()  # the journal has them whole
    assert (store.purge(grid.now), bool(store.output(parent, 1))) == (1, True)
    grid.run(60)
    assert (store.purge(grid.now), store.one("SELECT count(*) FROM pieces")) == (3, 0)


def test_a_blob_that_waits_for_a_slow_one_is_not_taken_for_abandoned(pretend):
    payloads = pretend({"a": {"nodes": 1}}).processes[0].store.payloads
    for name in ("log", "archive"):
        payloads.blobs.write(name, 0, b"piece")
    two_hours_ago = (time.time() - 7200,) * 2
    os.utime(payloads.blobs.folder / "log.part", two_hours_ago)
    payloads.sweep()
    assert (payloads.blobs.folder / "log.part").exists()
    os.utime(payloads.blobs.folder / "archive.part", two_hours_ago)
    assert not payloads.has_files()


def test_outputs_that_were_being_packed_outlast_their_machines_sleep(pretend):
    grid = pretend({"a": {"nodes": 1}})
    grid.run(1)
    (blobs := grid.processes[0].store.payloads.blobs).write("archive", 0, b"first")
    grid.sleep(night := 8 * 3600)
    os.utime(blobs.folder / "archive.part", (time.time() - night,) * 2)
    grid.run(1)
    blobs.write("archive", 5, b" second")
    assert (blobs.folder / "archive.part").read_bytes() == b"first second"


@pytest.mark.parametrize("home", [0, 1])
def test_a_job_that_is_purged_while_it_is_being_retried_fails_and_says_why(pretend, home):
    grid = pretend({"a": {"nodes": 1}, "b": {"nodes": 0}})
    job, site = grid.submit(home, 1, 1), grid.processes[home]
    grid.run(5)
    plan = site.store.to_retry([job])
    site.store.purge(grid.now)
    site.peer.retry(plan.jobs, JobChange(), pytest.fail)
    grid.run(60)
    assert (grid.fate(job), grid.invocations[job].problem) == ("failed", PURGED)


def test_on_a_small_disk(tmp_path):
    """The disk is mounted where only the process that uses it can see it."""
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=32m disk "$0" && exec "$@"'
    mounted = ["unshare", "--mount", "--map-root-user", "sh", "-c", script, disk]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], check=False).returncode:
        pytest.skip("mounting is not allowed")
    options = ["-o", "python_functions=mounted_*", "--basetemp", disk / "t", "-pno:cacheprovider"]
    command = [*mounted, sys.executable, "-m", "pytest", "--capture=sys", *options, __file__]
    root = Path(__file__).parents[3]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert "4 passed" in done.stdout, done.stdout


@pytest.fixture
def disk(tmp_path):
    """For the functions below, which that test runs with its disk as their temporary folder."""
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("is_up", [True, False])
def mounted_a_purge_frees_a_full_disk(disk, is_up):
    grid = PretendGrid(make_scenario(disk, {"a": {"nodes": 1}}, {}), disk / "state", 1)
    (store := grid.processes[0].store).payloads.keep_ballast()
    make_jobs_leave(grid, disk / "made", {"out": 2_000_000})
    for _ in range(6):
        grid.submit(0, 1)
        grid.run(12)
    waiting = grid.submit(0, 1)
    store.checkpoint()
    if not is_up:
        store.database.close()
    with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    assert shutil.disk_usage(disk).free == 0
    if is_up:
        with pytest.raises(sqlite3.OperationalError, match="full"):
            grid.run(5)
        assert store.purge(grid.now) == 6
    else:
        assert peergrid.LiveGrid(grid.state.path).purge(0) == 6
        grid.processes[0].boot()
    assert shutil.disk_usage(disk).free > 11_000_000
    grid.run(5)
    assert grid.fate(waiting) == "completed"
    grid.processes[0].store.database.close()


def mounted_a_log_is_cut_at_the_reserve_and_its_job_goes_on(disk):
    (bench := Bench(disk / "chatty")).start("head", "-c", "50000000", "/dev/zero")
    status, output = bench.finish()
    bench.executor.close()
    assert status.ending is Ending.COMPLETED and 0 <= room_in(disk) < 2**19
    cut = f"its stdout was cut after {len(output.stdout):,} bytes: the disk is nearly full"
    assert status.remarks == [cut]


def mounted_outputs_with_no_room_to_be_packed_are_left_for_their_owner(disk):
    script = "echo 1 >small; head -c 16000000 /dev/zero >big"
    (bench := Bench(disk / "greedy")).start("sh", "-c", script)
    status, output = bench.finish()
    bench.executor.close()
    (left,) = disk.glob("greedy/unsent-*/big")
    assert (status.ending, output.outputs) == (Ending.ERRED, {"small": b"1\n"})
    assert str(left.parent) in status.remarks[0]
    purge_unsent(disk / "greedy", 3600)
    assert left.exists()
    purge_unsent(disk / "greedy", 0)
    assert not left.exists()
