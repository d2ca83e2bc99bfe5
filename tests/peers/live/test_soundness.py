"""Journals as accidents leave them. The grid is a pretend one, which is down."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

import peergrid
from peergrid.peers.journal.journal_file import FILE, JournalFile
from peergrid.peers.live.requests import UnsoundJournal, home_and_serial
from peergrid.peers.live.site.recovery import check, marks_of
from peergrid.scenarios.live.connection import Connection
from peergrid.scenarios.live.history import LiveHistory

SITES = {"a": {"nodes": 1}, "b": {"nodes": 1}}
A, B = 0, 1


@pytest.fixture
def grid(pretend, tmp_path):
    """Each site has run its own job. Then a has run one more, and lent one to b."""
    grid = pretend(SITES)
    grid.submit(A, 1), grid.submit(B, 1)
    grid.run(5)
    grid.processes[A].store.checkpoint()
    shutil.copy(grid.processes[A].path, tmp_path / "backup")
    grid.submit(A, 100), grid.submit(A, 1)
    grid.run(200)
    for process in grid.processes.values():
        process.store.database.close()
    Connection(grid.state).seal()
    return grid


def zero_a_page(path, _):
    with path.open("r+b") as file:
        file.seek(4096)
        file.write(bytes(8 * 4096))


ACCIDENTS = {
    "is gone": lambda path, tmp: path.unlink(),
    "is empty": lambda path, tmp: path.write_bytes(b""),
    "is damaged": lambda path, tmp: path.write_bytes(b"not a database" * 100),
    "is damaged ": zero_a_page,
    "is that of another site": lambda path, tmp: shutil.copy(path.parents[1] / "1" / FILE, path),
    "is older": lambda path, tmp: shutil.copy(tmp / "backup", path),
}


@pytest.mark.parametrize("cause", ACCIDENTS)
def test_an_unsound_journal_is_named_and_the_rest_is_still_shown(
    grid, tmp_path, monkeypatch, cause
):
    monkeypatch.setattr("peergrid.scenarios.live.connection.gethostname", lambda: "here")
    ACCIDENTS[cause](grid.processes[A].path, tmp_path)
    status = peergrid.LiveGrid(grid.state.path).status()
    assert [site["state"] for site in status["sites"]] == ["damaged", "down"]
    assert cause in status["sites"][A]["problem"]
    assert "--accept-loss a" in status["sites"][A]["problem"]
    assert [job["id"] for job in status["jobs"]] == ["b-1"]
    summary = grid.result().summary
    assert summary["jobs"] == 1
    assert "a is left out" in " ".join(summary["notices"])


def test_jobs_that_ran_at_a_site_without_records_are_left_out_of_the_audit(grid, cli):
    grid.processes[B].path.write_bytes(b"")
    code, out, err = cli("audit", grid.state.path)
    assert (code, "passed: 2 jobs" in out) == (0, True)
    assert "left out, and 1 that they bear on" in " ".join(err.split())


@pytest.mark.parametrize("cause", ACCIDENTS)
def test_after_a_loss_is_accepted_no_id_is_issued_again(grid, tmp_path, cause):
    folder = grid.processes[A].path.parent
    ACCIDENTS[cause](folder / FILE, tmp_path)
    before = (folder / FILE).read_bytes() if cause != "is gone" else None
    marks = grid.state.config().marks
    grid.layout = replace(grid.layout, marks=marks, accepted_losses=frozenset([A]))
    for process in grid.processes.values():
        process.boot(is_first_start=True)
    check(folder, A, marks_of(folder, grid.state.config().marks[A]), is_thorough=True)
    kept = [path.read_bytes() for path in folder.glob(f"set-aside-*{FILE}")]
    assert kept == ([] if cause in ("is gone", "is older") else [before])
    job = grid.submit(A, 1)
    grid.run(5)
    assert (home_and_serial(job), grid.fate(job)) == ((A, 1_000_001), "completed")
    assert grid.result().jobs["job"].to_list() == ["a-1000001", "b-1"]


def test_a_copy_without_its_log_is_known_even_if_the_grid_was_never_stopped(pretend, tmp_path):
    grid = pretend(SITES)
    grid.processes[A].store.checkpoint()
    grid.submit(A, 1)
    copy = shutil.copytree(grid.processes[A].path.parent, tmp_path / "copy")
    check(copy, A, marks_of(copy, None))
    shutil.copytree(grid.processes[A].path.parent, copy, dirs_exist_ok=True)
    (copy / f"{FILE}-wal").unlink()
    with pytest.raises(UnsoundJournal, match="older"):
        check(copy, A, marks_of(copy, None))


def test_an_end_that_nobody_saw_is_said_to_be_assumed(pretend):
    grid = pretend(SITES)
    grid.submit(A, 100)
    grid.run(5)
    grid.processes[A].executor.runs.clear()  # as when its watchdog dies with it
    grid.processes[A].boot()
    grid.run(200)
    assert grid.result().jobs["state"].to_list() == ["completed"]
    (notice,) = LiveHistory(grid.state.path).notices
    assert notice.endswith("only assumed that it ended in time: a-1")


@pytest.mark.parametrize(("kind", "mode"), [("nfs4", "truncate"), ("ext4", "wal")])
def test_a_journal_on_a_network_disk_needs_no_shared_memory(tmp_path, monkeypatch, kind, mode):
    disks = [SimpleNamespace(mountpoint=at, fstype=k) for at, k in (("/", "nfs"), (tmp_path, kind))]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: disks)
    assert JournalFile(tmp_path / FILE).one("PRAGMA journal_mode") == mode
