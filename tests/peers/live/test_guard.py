"""The guard of a private Ray, with a stand-in for the run and a pretend clock."""

from types import SimpleNamespace

import pytest

from peergrid.peers.journal.private_files import lock
from peergrid.peers.live.grid import guard
from peergrid.peers.live.grid.run import RESTARTER, Run
from peergrid.peers.live.requests import Address
from peergrid.peers.outcome import EngineError


class PretendRun(Run):
    """Each start lives for the next of `lives`, in seconds. None is a start that fails."""

    def __init__(self, folder, lives):
        super().__init__(Address("pretend", "key", str(folder), str(folder / "home"), None))
        self.make_folder()
        self.saved_layout.touch()
        self.lives, self.now, self.death, self.starts = iter(lives), 0.0, 0.0, 0

    def sleep(self, seconds):
        self.now += seconds

    def has_lost_its_ray(self):
        return self.now >= self.death

    def end_processes(self):
        self.death = self.now

    def start(self):
        assert lock(self.folder.parent) is None and (self.folder / f"{RESTARTER}.pid").exists()
        self.starts += 1
        if (life := next(self.lives, None)) is None:
            raise EngineError("no memory")
        self.death = self.now + life


def guarded(run, monkeypatch):
    monkeypatch.setattr(guard, "time", SimpleNamespace(sleep=run.sleep, monotonic=lambda: run.now))
    guard.guard(run)
    assert not run.folder.exists()
    return run.starts


@pytest.mark.parametrize(
    ("lives", "starts"),
    [([], 5), ([3] * 99, 5), ([None, None, 700], 8), ([700] * 7, 12)],
    ids=["never starts", "keeps dying", "starts at the third try", "dies now and then"],
)
def test_it_gives_up_only_after_five_starts_in_ten_minutes(tmp_path, monkeypatch, lives, starts):
    assert guarded(PretendRun(tmp_path, lives), monkeypatch) == starts


def test_it_starts_nothing_after_a_down_that_was_cut_short(tmp_path, monkeypatch):
    (run := PretendRun(tmp_path, [700])).saved_layout.unlink()
    assert guarded(run, monkeypatch) == 0
