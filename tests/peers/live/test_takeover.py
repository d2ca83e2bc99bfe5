"""A live site's journal with real files as its copies, on a pretend grid of three nodes."""

import shutil
from dataclasses import replace

import pytest
from msgspec import structs

from peergrid.peers.journal import journal_file
from peergrid.peers.journal.copies import Fenced, NoQuorum
from peergrid.peers.journal.journal_file import FILE
from peergrid.peers.live.requests import ExitStatus, TooFewCopies, UnsoundJournal, home_and_serial
from peergrid.peers.live.site.store import Store
from peergrid.peers.records import Ending
from peergrid.policies.model.timebase import SECOND

A, B = 0, 1


@pytest.fixture
def grid(pretend):
    sites = {"a": {"nodes": 1}, "b": {"nodes": 1}}
    return pretend(sites, {"grid.lease": 16, "grid.policy": "local"}, nodes=3)


def dump(path):
    return sorted(Store(path, A, to_write=False).database.iterdump())


def test_each_copy_has_all_that_the_journal_has(grid, monkeypatch):
    monkeypatch.setattr(journal_file, "PIECE_BYTES", 5000)
    site, jobs = grid.processes[A], [grid.submit(A, 1) for _ in range(3)]
    grid.run(2.5)
    grid.lose(2)
    grid.run(5)
    grid.away.clear()
    grid.cancel(grid.submit(A, 100))
    grid.run(5)
    site.store.compact(lambda job: False)
    assert site.store.purge(grid.now) == len(jobs) + 1  # the cancelled one had its command
    own, *copies = map(dump, [site.path, *(grid.copy(A, node).path for node in (1, 2))])
    for copy in copies:  # only its name, in its standing, is its own
        assert ["standing" in line for line in set(own) - set(copy)] == [True]


def test_a_site_comes_back_on_another_node_with_its_queue_and_its_inputs(grid):
    done, running, waiting = (grid.submit(A, seconds) for seconds in (1, 100, 2))
    grid.run(5)
    grid.lose(0)
    grid.processes[A].boot(node=1)
    assert grid.processes[A].store.payloads.invocation(waiting)
    assert home_and_serial(grid.submit(A, 1)) == (A, 4)
    grid.run(17)
    assert grid.starts == [done, running]  # for all it knows, that still runs
    grid.run(200)
    assert [grid.fate(job) for job in (done, running, waiting)] == ["completed"] * 3
    assert grid.stored(running).attempts == 2


def test_a_restart_does_not_cut_short_the_wait_for_what_it_cannot_see(grid):
    job = grid.submit(A, 100)
    grid.run(5)
    grid.lose(0)
    for _ in range(2):
        grid.processes[A].boot(node=1)
        grid.run(8)
    assert grid.starts == [job]


def test_a_cut_off_site_accepts_nothing_and_its_job_ends_before_the_next_attempt(grid):
    job, site = grid.submit(A, 100), grid.processes[A]
    grid.run(5)
    grid.away.add(0)
    with pytest.raises(NoQuorum):
        grid.submit(A, 1)
    old_peer, old_executor = site.peer, site.executor
    site.boot(node=1)
    grid.run(30)
    ((second_start, *_),) = site.executor.runs.values()
    assert old_executor.end((job, 1))[0] + SECOND < second_start
    grid.away.clear()
    with pytest.raises(Fenced):
        old_peer.store.sync(before_acting=True)
    assert [stored.job.id for stored in site.store.stored_jobs()] == [job]


def test_an_own_job_outlasts_many_leases_and_is_run_again_if_the_copies_were_long_silent(grid):
    job = grid.submit(A, 100)
    grid.run(60)
    grid.away |= {1, 2}
    grid.run(20)
    assert grid.starts == [job]
    grid.away.clear()
    grid.run(120)
    assert (grid.fate(job), grid.starts) == ("completed", [job, job])


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 100, "an old backup"])
def test_an_unsound_journal_is_replaced_by_a_copy(grid, tmp_path, content):
    site = grid.processes[A]
    site.store.checkpoint()
    backup = site.path.read_bytes()
    job = grid.submit(A, 1)
    site.store.database.close()
    site.path.unlink()
    if content is not None:
        site.path.write_bytes(backup if content == "an old backup" else content)
    site.boot(is_first_start=True)
    grid.run(5)
    assert grid.fate(job) == "completed"


def test_with_one_node_of_three_it_waits_until_the_loss_is_accepted(grid):
    job, site = grid.submit(A, 1), grid.processes[A]
    grid.lose(0), grid.lose(1)
    with pytest.raises(TooFewCopies, match="only 1 of the 3"):
        site.boot(node=2)
    grid.layout = replace(grid.layout, accepted_losses=frozenset([A]))
    site.boot(node=2, is_first_start=True)
    assert home_and_serial(grid.submit(A, 1)) == (A, 1_000_001)
    assert site.store.stored_jobs()[0].job.id == job


def test_copies_that_are_too_old_do_not_take_over(grid):
    site, copies = grid.processes[A], [grid.copy(A, node) for node in (1, 2)]
    for node in (1, 2):  # one at a time, so that it goes on alone
        grid.away.add(node)
        grid.run(5)
    grid.submit(A, 1)
    site.store.database.close()
    shutil.move(site.path, site.path.with_name("elsewhere"))
    before, grid.away = [copy.copy_state() for copy in copies], set()
    with pytest.raises(UnsoundJournal, match="is gone"):
        site.boot()
    assert [copy.copy_state() for copy in copies] == before
    shutil.move(site.path.with_name("elsewhere"), site.path.with_name(FILE))
    site.boot()
    assert len(site.store.stored_jobs()) == 1


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_of_the_wall_clock_changes_no_lease(pretend, step):
    grid = pretend({"a": {"nodes": 0}, "b": {"nodes": 1}, "c": {"nodes": 1}}, {"grid.lease": 16})
    job = grid.submit(A, 100)
    grid.run(5)
    (runner,) = (p for p in grid.processes.values() if p.executor.runs)
    runner.wall_offset = step * SECOND
    grid.run(30)
    assert grid.starts == [job]
    grid.cut_off = {runner.id}
    grid.run(16)
    assert not runner.executor.runs
    grid.run(150)
    assert (grid.fate(job), grid.starts) == ("completed", [job, job])


def test_the_history_keeps_its_order_where_clocks_disagree(pretend):
    grid = pretend({"a": {"nodes": 0}, "b": {"nodes": 1}}, {"grid.lease": 16})
    grid.processes[A].wall_offset = 3600 * SECOND
    grid.processes[A].boot()
    grid.submit(A, 40)
    grid.run(50)
    ((wait, took),) = (
        grid.result().jobs.sql("SELECT start - submit, finish - start FROM self").rows()
    )
    assert 0 < wait < 1 and took == pytest.approx(40, abs=0.1)


def lower_the_lease(grid):
    settings = structs.replace(grid.layout.grid.settings, lease=2 * SECOND)
    grid.layout = replace(grid.layout, grid=replace(grid.layout.grid, settings=settings))


def test_a_successor_waits_for_the_lease_that_its_job_had(grid):
    job = grid.submit(A, 100)
    grid.run(5)
    grid.lose(0)
    lower_the_lease(grid)
    for _ in range(2):
        grid.processes[A].boot(node=1)
        grid.run(8)
    assert grid.starts == [job]
    grid.run(12)
    assert grid.starts == [job, job]


def test_a_lease_that_is_lowered_at_an_idle_site_counts_at_once(grid):
    lower_the_lease(grid)
    grid.processes[A].boot()
    job = grid.submit(A, 100)
    grid.run(1)
    grid.lose(0)
    grid.processes[A].boot(node=1)
    grid.run(4)
    assert grid.starts == [job, job]


def test_a_cluster_waits_for_the_lease_that_a_job_on_a_failed_node_had(pretend):
    grid = pretend({"a": {"nodes": 1, "backend": "slurm"}}, {"grid.lease": 16}, has_defaults=True)
    job, site = grid.submit(A, 100), grid.processes[A]
    grid.run(3)
    lower_the_lease(grid)
    site.boot()
    site.executor.runs.clear()
    lost = [((job, 1), ExitStatus(Ending.LOST, 0, grid.now, is_assumed=True))]
    site.executor.endings = lambda wait: [lost.pop()] if lost else []
    grid.run(15)
    assert grid.starts == [job]
    grid.run(10)
    assert grid.starts == [job, job]


def test_a_home_waits_for_the_lease_that_it_granted(pretend):
    grid = pretend({"a": {"nodes": 0}, "b": {"nodes": 1}, "c": {"nodes": 1}}, {"grid.lease": 16})
    job = grid.submit(A, 100)
    grid.run(2)
    grid.cut_off = {grid.stored(job).site}
    lower_the_lease(grid)
    for site in grid.processes.keys() - grid.cut_off:
        grid.processes[site].boot()
    grid.run(15)
    assert grid.starts == [job]
    grid.run(20)
    assert grid.starts == [job, job]


def test_an_unseen_attempt_has_no_cpus_in_the_history_once_it_is_preempted(pretend):
    changes = {"scheduler.preempt": "requeue", "grid.lease": 80}
    grid = pretend({"a": {"nodes": 1}}, changes, nodes=3)
    grid.submit(0, 100)
    grid.run(1)
    grid.processes[0].boot(node=1)
    urgent = grid.submit(0, 5, priority=10)
    grid.run(20)
    assert grid.fate(urgent) == "completed"
    grid.result()
    grid.processes[0].boot()
    grid.run(300)
    grid.result()
