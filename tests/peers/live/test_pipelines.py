"""Arrays, dependencies and retries, on a pretend grid."""

from types import SimpleNamespace

import pytest

import peergrid
from peergrid.peers.live.files import blobs
from peergrid.peers.live.grid.actor import LiveActor
from peergrid.peers.live.requests import InvalidSubmission, Invocation, Submission, job_id
from peergrid.peers.live.site import submission
from peergrid.peers.outcome import EngineError
from peergrid.scenarios.live.history import LiveHistory
from peergrid.scenarios.results.stored import StoredRun
from tests.peers.live.archives import files_in

SITES = {"a": {"nodes": 1}, "b": {"nodes": 2}}
A = 0


@pytest.fixture
def grid(pretend):
    return pretend(SITES, {"grid.lease": 16}, has_defaults=True)


def test_each_task_gets_its_number_and_what_they_share_goes_with_the_last(grid):
    grid.submit(A, 1, tasks=[3, 5, 7])
    store, jobs = grid.processes[A].store, [job_id(A, serial) for serial in (1, 2, 3)]
    grid.processes[A].boot()
    grid.run(10)
    assert [grid.invocations[job].environment[b"PEERGRID_TASK"] for job in jobs] == [
        b"3",
        b"5",
        b"7",
    ]
    assert [grid.fate(job) for job in jobs] == ["completed"] * 3
    assert store.one("SELECT count(*) FROM parcels WHERE job < 0") == 0


@pytest.mark.parametrize("delay", [0, 1, 30])
@pytest.mark.parametrize(("code", "fate"), [(0, "completed"), (1, "cancelled")])
def test_a_child_follows_its_parents_whenever_it_comes(grid, delay, code, fate):
    parents = grid.submit(A, 1), grid.submit(A, 5, code)
    grid.run(delay)
    grid.processes[A].store.compact(lambda job: not grid.fate(job) if job in parents else True)
    child = grid.submit(A, 1, after=parents)
    grandchild = grid.submit(A, 1, after=(child,))
    grid.run(30)
    assert (grid.fate(child), grid.fate(grandchild)) == (fate, fate)
    assert grid.starts[2:] == ([] if code else [child, grandchild])
    if not code:
        assert list(files_in(grid.invocations[child].inputs)) == ["a-1/out", "a-2/out"]
        assert list(files_in(grid.invocations[grandchild].inputs)) == ["out"]
    grid.result()


@pytest.mark.parametrize("when", [2, 7, 12])
def test_a_child_outlives_its_homes_restart(pretend, when):
    grid = pretend({"a": {"nodes": 1}})
    first, second = grid.submit(A, 5), grid.submit(A, 5)
    child = grid.submit(A, 1, after=(first, second))
    grid.run(when - 2)
    grid.now += 2_000_000  # in which a parent may end, unheard
    grid.processes[A].boot()
    grid.run(30)
    assert grid.fate(child) == "completed"


def test_a_job_is_retried_as_often_as_it_asks_even_across_a_restart(grid):
    job = grid.submit(A, 2, 3, cpus=2, retries=2)
    grid.run(3)
    grid.processes[A].boot()
    grid.run(60)
    assert (grid.fate(job), grid.stored(job).attempts, grid.starts) == ("failed", 3, [job] * 3)
    grid.result()


def test_no_task_of_a_cancelled_array_starts(grid):
    grid.submit(A, 100, tasks=list(range(250)))
    grid.processes[A].peer.cancel([job_id(A, serial) for serial in range(1, 251)])
    grid.run(5)
    assert (grid.processes[A].store.count_open(), grid.starts) == (0, [])
    grid.result()


@pytest.mark.parametrize("size", [0, 100_000])
def test_by_default_no_job_waits_beside_an_idle_cpu(pretend, size):
    grid = pretend({name: {"nodes": 2} for name in "abc"}, has_defaults=True)
    grid.submit(A, 30, limit=3600), grid.submit(A, 30, limit=3600)
    short = [grid.submit(A, 1, limit=3600, size=size) for _ in range(30)]
    grid.run(12)  # four CPUs need eight seconds
    assert {grid.fate(job) for job in short} == {"completed"}


def test_a_site_that_joins_takes_waiting_jobs(pretend, scenario):
    grid = pretend({"a": {"nodes": 1}}, has_defaults=True)
    grid.submit(A, 500)
    short = [grid.submit(A, 1) for _ in range(5)]
    grid.run(5)
    grid.join(scenario({"a": {"nodes": 1}, "b": {"nodes": 1}}))
    grid.run(30)
    assert {(grid.fate(job), grid.stored(job).site) for job in short} == {("completed", 1)}


def test_a_site_that_was_killed_is_offered_the_waiting_jobs_again(pretend):
    grid = pretend({"a": {"nodes": 1}, "b": {"nodes": 1}}, has_defaults=True)
    grid.submit(A, 900), grid.submit(1, 20)
    grid.run(1)
    short = grid.submit(A, 1)
    grid.run(1)
    grid.processes[1].boot()
    grid.run(60)
    assert grid.fate(short) == "completed"


def test_a_repeated_key_names_the_jobs_that_it_first_made(grid):
    home, job = grid.processes[A], grid.stored(grid.submit(A, 1)).job

    def submit(key, tasks):
        request = Submission(key, job, Invocation([b"1"], {}, [], []), tasks)
        return submission.accept(home.peer, request, home.path.parent)

    array = submit("k", [1, 2, 3])[0]
    assert submit("k", [1]) == (array, False)
    single = submit("one", None)[0]
    assert [submit(key, list(range(9)))[0] for key in ("k", "one")] == [array, single]


def test_a_strangers_file_does_not_halt_the_sweep(grid):
    (files := grid.processes[A].path.parent / "files").mkdir()
    (files / ".nfs0001").touch(), (files / "256.1").mkdir()
    grid.processes[A].store.payloads.sweep()
    assert [path.name for path in files.iterdir()] == [".nfs0001"]


def test_jobs_of_a_burst_do_not_stay_behind_long_ones(pretend):
    grid = pretend({name: {"nodes": 2} for name in "abc"}, has_defaults=True)
    jobs = [grid.submit(A, 1 if number < 2 or number > 5 else 500) for number in range(20)]
    grid.run(20)
    assert [grid.fate(job) for job in jobs].count("completed") == 16


@pytest.mark.parametrize("wrong", [{"queue": 7}, {"account": None}, {"name": object()}])
def test_an_option_of_the_wrong_type_is_refused_and_spoils_no_journal(grid, wrong):
    with pytest.raises(InvalidSubmission, match="wrong type"):
        grid.submit(A, 1, **wrong)
    assert grid.processes[A].store.stored_jobs() == []


async def test_an_upload_stops_at_the_disks_reserve_and_leaves_nothing(grid, monkeypatch):
    home, actor = grid.processes[A], LiveActor.__new__(LiveActor)
    actor._process = SimpleNamespace(ready=lambda: home.peer, folder=home.path.parent)
    await actor.upload("up", 0, b"first")
    assert home.store.payloads.has_files()
    disk = SimpleNamespace(total=10**12, free=blobs.RESERVE_BYTES + 3)
    monkeypatch.setattr(blobs.shutil, "disk_usage", lambda folder: disk)
    with pytest.raises(EngineError, match="nearly full"):
        await actor.upload("up", 5, b"more")
    assert not home.store.payloads.has_files()


def test_the_time_that_a_child_is_held_is_no_wait(pretend):
    grid = pretend({"a": {"nodes": 2}})
    parent = grid.submit(A, 10)
    grid.submit(A, 1, after=(parent,))
    grid.run(30)
    result = grid.result()
    assert result.jobs["eligible"][1] == result.jobs["returned"][0]
    assert result.summary["max_wait"] < 1


def test_a_replay_keeps_the_order_of_a_pipeline(pretend):
    grid = pretend({"a": {"nodes": 3}, "b": {"nodes": 1}})
    grid.submit(A, 1, after=(grid.submit(A, 5), grid.submit(A, 10)))
    grid.run(30)
    folder = LiveHistory(grid.state.path).report().parent
    assert StoredRun(folder).baseline["wait"].to_list() == [0, 0, 0]
    replay = peergrid.run(peergrid.load(folder / "scenario.resolved.toml"), engine="inline")
    assert replay.jobs["start"][2] >= replay.jobs["finish"][1]
