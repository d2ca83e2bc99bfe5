"""Sites whose clusters decide what starts, on a pretend grid. A cluster is a count of pilots."""

import pytest

from peergrid.peers.live.requests import job_id
from peergrid.policies.model.timebase import HOUR, NEVER
from tests.helpers import POLICIES

CLUSTER = {"backend": "slurm", "nodes": 4}
BUSY, FREE = 0, 1


@pytest.fixture
def two(pretend):
    def make(changes=None):
        grid = pretend({"busy": CLUSTER, "free": CLUSTER}, changes, has_defaults=True)
        busy, free = (grid.processes[site].executor for site in (BUSY, FREE))
        busy.room, busy.wait = 0, HOUR
        return grid, busy, free

    return make


def tasks(grid, count, seconds=10):
    grid.submit(BUSY, seconds, tasks=list(range(count)))
    return [job_id(BUSY, serial) for serial in range(1, count + 1)]


def test_jobs_queue_at_both_and_run_where_they_can_start_whatever_the_estimates(two):
    grid, busy, free = two()
    free.room = 0
    jobs = tasks(grid, 6)
    grid.run(5)
    assert ([*busy.demand.values()], [*free.demand.values()], grid.starts) == ([6], [6], [])
    busy.room = 2
    grid.run(40)
    assert {(grid.fate(job), grid.stored(job).site) for job in jobs} == {("completed", BUSY)}
    assert (busy.demand, free.demand, sorted(grid.starts)) == ({}, {}, jobs)
    grid.result()


def test_a_job_with_a_large_input_is_not_tied_to_the_cluster_with_the_best_estimate(two):
    grid, busy, free = two({"network.wan_bandwidth": "1Mb/s"})
    busy.wait, free.wait, free.room = HOUR, 100 * HOUR, 0
    job = grid.submit(BUSY, 10, size=10**6)
    grid.run(5)
    free.room = 1
    grid.run(40)
    assert (grid.fate(job), grid.stored(job).site) == ("completed", FREE)


def test_when_both_have_room_at_once_each_job_runs_once(two):
    grid, busy, _ = two()
    busy.room = 4
    jobs = tasks(grid, 20)
    grid.run(40)
    assert sorted(grid.starts) == jobs
    assert {grid.stored(job).site for job in jobs} == {BUSY, FREE}
    grid.result()


def test_a_bid_waits_for_the_clusters_estimate(two):
    grid, busy, free = two({"grid.policy": "sender"})
    busy.wait, busy.room, free.answers_at = HOUR, 4, 3_000_000
    (job,) = tasks(grid, 1)
    grid.run(30)
    assert (grid.fate(job), grid.stored(job).site) == ("completed", FREE)


@pytest.mark.parametrize("when", [0, 5])
def test_a_job_that_every_cluster_refuses_is_rejected(two, when):
    grid, busy, free = two()
    free.room = 0
    (job,) = tasks(grid, 1)
    grid.run(when)
    busy.wait = free.wait = None
    grid.run(40)
    assert (grid.fate(job), busy.demand, free.demand) == ("rejected", {}, {})


@pytest.mark.parametrize("site", [BUSY, FREE])
def test_running_jobs_are_found_again_after_a_restart(two, site):
    grid, _, _ = two({"grid.lease": 64})
    jobs = tasks(grid, 8, seconds=100)
    grid.run(20)
    grid.processes[site].boot()
    grid.run(250)
    assert (sorted(grid.starts), {grid.fate(job) for job in jobs}) == (jobs, {"completed"})
    grid.result()


def test_a_drained_cluster_wants_no_pilots(two):
    grid, busy, _ = two({"grid.policy": "sender"})
    busy.wait = 0
    jobs = tasks(grid, 3)
    grid.run(5)
    assert busy.demand
    grid.processes[BUSY].peer.set_mode("draining")
    grid.run(30)
    assert (busy.demand, {grid.fate(job) for job in jobs}) == ({}, {"completed"})


@pytest.mark.parametrize("policy", POLICIES)
def test_every_policy_gets_its_jobs_run(two, policy):
    grid, busy, _ = two({"grid.policy": policy, "grid.hold": 30})
    busy.room, busy.wait = 2, 0
    jobs = tasks(grid, 6)
    grid.run(90)
    assert (sorted(grid.starts), {grid.fate(job) for job in jobs}) == (jobs, {"completed"})


def test_a_sites_own_job_is_told_again_that_it_may_run(pretend):
    grid = pretend({"alone": CLUSTER})
    grid.submit(0, 100), grid.run(5)
    grid.processes[0].boot()
    assert grid.processes[0].executor.steered == [{"deadline": NEVER}]
