"""Jobs outlast lost connections, sleeps and their own estimates, and keep their places."""

import pytest

from peergrid.peers import records as r
from peergrid.peers.live.requests import job_id
from peergrid.peers.records import Ending
from peergrid.policies.model.timebase import SECOND

pytestmark = pytest.mark.slow

HOME, RUNNER = 0, 1
CLUSTER = {"backend": "slurm", "nodes": 4}
AT_A_CLUSTER = {"home": {"nodes": 0}, "cluster": CLUSTER}
LEASE = {"grid.lease": 40}
NIGHT = 8 * 3600


def started(grid, *command, site=HOME, **terms):
    job = grid.submit(site, *command, **terms)
    grid.run(10)
    assert grid.starts[-1] == job
    return job


@pytest.mark.parametrize("restarts", [None, HOME, RUNNER])
def test_a_job_at_a_cluster_runs_to_its_end_while_its_home_is_cut_off(pretend, restarts):
    grid = pretend(AT_A_CLUSTER, LEASE)
    job = started(grid, 200, limit=300)
    grid.cut_off = {RUNNER}
    grid.run(100)
    if restarts is not None:
        grid.processes[restarts].boot()
    grid.run(200)
    assert (grid.fate(job), grid.stored(job).site) == (None, RUNNER)
    grid.cut_off = set()
    grid.run(10)
    assert (grid.fate(job), grid.starts) == ("completed", [job])
    grid.result()


def test_home_replaces_a_silent_clusters_job_only_after_its_time_limit(pretend):
    grid = pretend(AT_A_CLUSTER, LEASE)
    job = started(grid, 500, limit=160)
    grid.cut_off = {RUNNER}
    grid.run(200)
    assert grid.stored(job).site == RUNNER
    grid.run(30)
    assert grid.stored(job).site is None


def test_a_job_that_ended_while_the_laptop_slept_does_not_run_again(pretend):
    grid = pretend(AT_A_CLUSTER, LEASE)
    job = started(grid, 100, limit=200)
    grid.sleep(NIGHT)
    grid.run(10)
    assert (grid.fate(job), grid.starts) == ("completed", [job])
    grid.result()


def test_a_cluster_that_has_lost_its_journal_says_so_when_home_asks(pretend):
    grid = pretend(AT_A_CLUSTER, LEASE)
    job = started(grid, 30, limit=10**6)
    runner = grid.processes[RUNNER]
    with runner.store.database as database:
        database.execute("DELETE FROM records")
    runner.executor.runs.clear()
    runner.boot()
    grid.run(100)
    assert (grid.fate(job), grid.starts) == ("completed", [job, job])


def test_a_site_that_moves_to_another_node_takes_over_its_jobs_at_the_cluster(pretend):
    grid = pretend({"cluster": CLUSTER}, LEASE, nodes=3)
    job = started(grid, 200)
    grid.lose(0)
    grid.processes[0].paused_until = grid.now + 100 * SECOND
    grid.run(90)
    grid.processes[0].boot(node=1)
    grid.run(120)
    assert (grid.fate(job), grid.starts) == ("completed", [job])


@pytest.mark.parametrize("policy", ["sender", "late"])
def test_a_sleep_of_many_leases_costs_no_job_that_runs_or_waits(pretend, policy):
    sites = {"home": {"nodes": 0}, "runner": {"nodes": 1}}
    grid = pretend(sites, LEASE | {"grid.policy": policy})
    jobs = [grid.submit(HOME, 50, limit=60, max_replans=0) for _ in range(3)]
    for _ in range(3):
        grid.run(12)
        grid.sleep(NIGHT)
    grid.run(130)
    assert (grid.starts, {grid.fate(job) for job in jobs}) == (jobs, {"completed"})
    grid.result()


NAMED = {"node_types": [{"name": "n", "count": 1, "cpus": 2}]}
RULES = [
    *({"scheduler.backfill": rule} for rule in ("none", "easy", "conservative")),
    *(
        {"scheduler.backfill": rule, "scheduler.order": "fairshare"}
        for rule in ("none", "easy", "conservative")
    ),
]


@pytest.mark.parametrize("machine", [{"nodes": 2}, NAMED], ids=["counted", "named"])
@pytest.mark.parametrize("rules", RULES, ids=lambda rules: "-".join(rules.values()))
def test_a_job_without_a_limit_keeps_its_cpus_past_its_estimate(pretend, rules, machine):
    grid = pretend({"a": machine}, rules)
    long = grid.submit(HOME, 9000, limit=None)
    grid.run(1)
    wide = grid.submit(HOME, 10, cpus=2)
    grid.run(4000)
    short = grid.submit(HOME, 10, limit=60)
    grid.run(4000)
    backfills = rules["scheduler.backfill"] != "none"
    assert grid.starts == [long, *[short] * backfills]
    grid.processes[HOME].peer.site.validate()
    grid.processes[HOME].peer.boot(grid.layout)
    grid.run(990)
    assert wide not in grid.starts
    grid.run(40)
    assert {grid.fate(job) for job in (long, wide, short)} == {"completed"}
    grid.result()


def test_a_site_whose_job_overruns_does_not_bid_as_if_it_were_free(pretend):
    grid = pretend({"a": {"nodes": 1}, "b": {"nodes": 1, "speed": 0.9}})
    grid.submit(HOME, 9000, limit=None)
    grid.run(4000)
    job = grid.submit(HOME, 10)
    grid.run(20)
    assert (grid.fate(job), grid.stored(job).site) == ("completed", 1)


@pytest.mark.parametrize("policy", ["sender", "late"])
@pytest.mark.parametrize("other", [{}, {"b": {"nodes": 0}}], ids=["alone", "paired"])
@pytest.mark.parametrize("rules", RULES[1:5], ids=lambda rules: "-".join(rules.values()))
def test_jobs_of_a_killed_site_go_before_those_submitted_later(pretend, rules, other, policy):
    grid = pretend({"a": {"nodes": 2}} | other, rules | {"grid.policy": policy})
    grid.submit(HOME, 20, tasks=list(range(6)))
    jobs = [job_id(HOME, serial) for serial in range(1, 7)]
    grid.run(5)
    grid.processes[HOME].boot()
    grid.run(90)
    assert grid.starts == jobs[:2] + jobs


@pytest.mark.parametrize("site", [HOME, RUNNER])
def test_after_down_and_up_the_jobs_that_ran_go_before_a_deep_queue(pretend, site):
    grid = pretend({"home": {"nodes": 0}, "runner": {"nodes": 2}}, has_defaults=True)
    grid.submit(site, 100, tasks=list(range(3000)))
    grid.run(10)
    first, runner = sorted(grid.starts), grid.processes[RUNNER]
    runner.peer.backend.stop_all()
    runner.store.sync()
    for process in grid.processes.values():
        process.boot()
    grid.run(10)
    assert (len(first), sorted(grid.starts[2:])) == (2, first)


@pytest.mark.parametrize("policy", ["sender", "late"])
@pytest.mark.parametrize("killed", [[RUNNER], [HOME, RUNNER]], ids=["runner", "both"])
def test_another_homes_interrupted_jobs_go_first_too(pretend, killed, policy):
    grid = pretend({"home": {"nodes": 0}, "runner": {"nodes": 2}}, {"grid.policy": policy})
    jobs = [grid.submit(HOME, 20, limit=20) for _ in range(6)]
    grid.run(8)
    first = list(grid.starts)
    for site in killed:
        grid.processes[site].boot()
    grid.run(15)
    assert sorted(grid.starts[2:]) == sorted(first) == jobs[:2]
    grid.result()


@pytest.mark.parametrize("site", [HOME, RUNNER])
def test_a_job_that_slurm_preempts_goes_before_those_submitted_later(pretend, site):
    grid = pretend(AT_A_CLUSTER)
    (cluster := grid.processes[RUNNER].executor).room = 1
    jobs = [grid.submit(site, 20) for _ in range(3)]
    grid.run(5)
    cluster.room = 0
    cluster.steer(next(iter(cluster.runs)), ending=Ending.PREEMPTED)
    grid.run(5)
    cluster.room = 1
    grid.run(80)
    assert grid.starts == jobs[:1] + jobs


def test_a_simulated_cluster_lets_a_job_outlast_its_lease_too(run):
    sites = {"home": {"nodes": 0, "jobs": [(0, 1000, 1)]}, "cluster": CLUSTER}
    cut = {"kind": "partition", "sites": ["cluster"], "at": 100, "duration": 800}
    result = run(sites, {"grid.policy": "sender", "grid.lease": 200, "fault": [cut]})
    assert (result.jobs["state"].to_list(), result.jobs["attempts"].to_list()) == (
        ["completed"],
        [1],
    )
    assert result._history.select(r.Replaced).is_empty()
