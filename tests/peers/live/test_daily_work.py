"""Deep queues, holds, updates and retries, on a pretend grid."""

import pytest

import peergrid
from peergrid.peers.live.requests import InvalidSubmission, JobChange, job_id
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.live.history import LiveHistory

pytestmark = pytest.mark.slow

A, B = 0, 1
HOLD, RELEASE = JobChange(is_held=True), JobChange(is_held=False)


@pytest.fixture
def alone(pretend):
    return pretend({"a": {"nodes": 1}}, has_defaults=True)


def array(grid, tasks, *command, **terms):
    first = grid.submit(A, *command, tasks=list(range(tasks)), **terms)
    return [first + job_id(0, number) for number in range(tasks)]


def test_the_peer_has_a_window_of_a_deep_array_and_jobs_start_in_order(pretend):
    grid = pretend({"a": {"nodes": 4}}, has_defaults=True)
    tasks = array(grid, 140, 1)
    later = grid.submit(A, 1, limit=2000)
    deep = array(grid, 20_000, 1)
    grid.run(20)
    assert len(grid.processes[A].peer.site.state.owned) < 120
    grid.processes[A].boot()
    grid.run(20)
    assert list(dict.fromkeys(grid.starts))[:145] == [*tasks, later, *deep[:4]]


def test_an_urgent_job_and_a_small_one_pass_a_deep_array(pretend):
    grid = pretend({"a": {"nodes": 3}}, has_defaults=True)
    array(grid, 5000, 10, cpus=2)
    grid.run(1)
    small, urgent = grid.submit(A, 1), grid.submit(A, 1, cpus=2, priority=1.0)
    grid.run(12)
    assert grid.starts[1:3] == [small, urgent]


def test_a_window_fills_every_site(pretend):
    grid = pretend({name: {"nodes": 60} for name in "abc"}, has_defaults=True)
    array(grid, 1000, 500)
    grid.run(10)
    assert len(grid.starts) == 180


def test_the_history_has_the_jobs_that_the_peer_never_had(alone):
    tasks = array(alone, 400, 100)
    child = alone.submit(A, 1, after=(tasks[-1],))
    alone.run(1)
    alone.processes[A].peer.cancel(tasks[300:])
    alone.run(1)
    states = alone.result().jobs["state"].to_list()
    assert states == ["running"] + ["queued"] * 299 + ["cancelled"] * 101
    assert alone.fate(child) == "cancelled"


def test_a_cancelled_queue_leaves_no_placeholders_in_the_way(pretend):
    grid = pretend({"a": {"nodes": 1}, "b": {"nodes": 1}}, has_defaults=True)
    tasks = array(grid, 200, 100)
    grid.run(5)
    grid.processes[A].peer.cancel(tasks)
    job = grid.submit(A, 1)
    grid.run(2)
    assert grid.fate(job) == "completed"


def test_an_array_runs_no_more_tasks_at_once_than_it_may(pretend):
    grid = pretend({"a": {"nodes": 4}, "b": {"nodes": 4}}, has_defaults=True)
    tasks, most = array(grid, 9, 2, array_limit=2), 0
    for tick in range(40):
        grid.run(0.5)
        most = max(most, sum(len(one.executor.runs) for one in grid.processes.values()))
        if tick == 5:
            grid.processes[A].boot()
    assert (most, {grid.fate(task) for task in tasks}) == (2, {"completed"})


@pytest.mark.parametrize("policy", ["late", "sender", "pool", "receiver", "broker", "adaptive"])
def test_a_job_is_held_wherever_it_waits_until_it_is_released(pretend, policy):
    grid = pretend({"a": {"nodes": 1}, "b": {"nodes": 1}}, {"grid.policy": policy})
    grid.submit(A, 15, limit=100), grid.submit(B, 10, limit=20)
    grid.run(6)
    jobs = [grid.submit(A, 1, limit=50) for _ in range(3)]
    grid.run(1)
    assert grid.update(jobs, HOLD) == []
    grid.run(20)
    grid.processes[A].boot()
    grid.run(20)
    assert not set(jobs) & set(grid.starts)
    assert grid.update(jobs, RELEASE) == []
    grid.run(30)
    assert {grid.fate(job) for job in jobs} == {"completed"}
    grid.result()


def test_a_new_limit_and_priority_count_in_the_window_and_behind_it(alone):
    tasks = array(alone, 300, 5, limit=2)
    alone.run(0.5)
    chosen = [tasks[50], tasks[250]]
    assert alone.update(chosen, JobChange(10 * SECOND, priority=2)) == []
    alone.run(14)
    assert alone.starts[1:4] == [*chosen, tasks[1]]
    assert [alone.fate(job) for job in alone.starts[:4]] == [
        *("timeout", "completed", "completed", "timeout")
    ]


def test_a_running_job_is_not_changed_and_a_limit_must_fit(pretend):
    queues = [{"name": "short", "max_time": 2000}]
    grid = pretend({"a": {"nodes": 1}}, {"scheduler.queues": queues})
    running, waiting = grid.submit(A, 5), grid.submit(A, 5)
    grid.run(1)
    assert grid.update([running], JobChange(SECOND, is_held=True)) == [running]
    with pytest.raises(InvalidSubmission, match="does not fit"):
        grid.update([waiting], JobChange(3000 * SECOND))
    grid.run(15)
    assert (grid.fate(running), grid.fate(waiting)) == ("completed", "completed")
    assert grid.stored(running).job.estimate == 1000 * SECOND


def test_a_child_may_follow_one_parent_however_it_ends(alone):
    fails, completes = alone.submit(A, 1, 1), alone.submit(A, 1)
    both = {"after": (fails, completes)}
    early = alone.submit(A, 1, **both, after_any=(fails,))
    doomed = alone.submit(A, 1, **both, after_any=(completes,))
    alone.run(5)
    late = alone.submit(A, 1, **both, after_any=(fails,))
    alone.run(5)
    assert [alone.fate(job) for job in (early, doomed, late)] == [
        *("completed", "cancelled", "completed")
    ]
    assert alone.starts == [fails, completes, early, late]
    alone.result()


def test_a_retry_waits_out_its_delay_across_a_restart_and_others_run_meanwhile(alone):
    job, other = alone.submit(A, 1, 1, retries=1, retry_delay=60 * SECOND), alone.submit(A, 1)
    alone.run(30)
    alone.processes[A].boot()
    alone.run(30)
    assert alone.starts == [job, other]
    alone.run(3)
    assert (alone.starts, alone.fate(job)) == ([job, other, job], "failed")


def test_retry_brings_back_what_failed_and_what_was_cancelled_after_it(pretend):
    grid = pretend({"a": {"nodes": 1}, "b": {"nodes": 2}}, has_defaults=True)
    tasks = array(grid, 3, 5, limit=2, cpus=2)
    grid.update(tasks[1:], JobChange(10 * SECOND))
    child = grid.submit(A, 1, after=tuple(tasks))
    grandchild, unwanted = grid.submit(A, 1, after=(child,)), grid.submit(A, 1, after=(child,))
    grid.cancel(unwanted)
    grid.run(1)
    grid.processes[A].boot()
    grid.run(30)
    assert grid.retry(child).failed_parents == {child: tasks[0]}
    assert grid.retry(*tasks, time=10).jobs == [tasks[0], child, grandchild]
    grid.processes[A].boot()
    grid.run(30)
    assert {grid.fate(job) for job in (*tasks, child, grandchild)} == {"completed"}
    assert grid.invocations[tasks[0]].environment[b"PEERGRID_TASK"] == b"0"
    states = dict(grid.result().jobs["job", "state"].rows())
    assert (states["a-1.1"], states["a-1"], len(states)) == ("timeout", "completed", 9)
    folder = LiveHistory(grid.state.path).report().parent
    assert peergrid.run(peergrid.load(folder / "scenario.resolved.toml"), engine="inline")


@pytest.mark.parametrize("tasks", [None, [0, 1]])
def test_what_a_failed_job_runs_is_kept_until_it_is_purged(alone, tasks):
    job = alone.submit(A, 1, 1, tasks=tasks)
    alone.run(5)
    store = alone.processes[A].store
    store.purge(0)
    assert store.to_retry([job]).jobs == [job]
    store.purge(alone.now)
    assert store.to_retry([job]).purged == {job}
    assert store.one("SELECT count(*) FROM parcels") == 0


def test_status_counts_filters_and_says_why_jobs_wait(alone, cli):
    failed = alone.submit(A, 3, 1, name="train-1")
    array(alone, 30, 1, name="train-2")
    alone.run(40)
    held = alone.submit(A, 1, is_held=True, name="test")
    alone.submit(A, 1, after=(held,), limit=600)
    alone.run(1)
    folder, grid = str(alone.state.path), peergrid.LiveGrid(alone.state.path)
    assert grid.overview()["counts"] == {"completed": 30, "failed": 1, "queued": 2}
    assert [job["id"] for job in grid.overview()["jobs"]] == [f"a-{n}" for n in range(14, 34)]
    assert grid.overview("a-1..5", "a-32", name="train-*")["counts"] == {
        "completed": 4,
        "failed": 1,
    }
    (job,) = grid.status(state="failed")["jobs"]
    assert (job["id"], job["elapsed"], job["time_limit"], failed) == ("a-1", 3, 1000, job_id(A, 1))
    waiting = grid.status(state=["queued", "running"])["jobs"]
    assert [job["waits_for"] for job in waiting] == ["peergrid update --release", "a-32"]
    shown = cli("status", "--state", folder, "--state", "queued", "--name", "1")[1]
    assert "waits for a-32" in shown and " 10:00 " in shown and shown.endswith("1 queued\n")
    assert "a job's state is one of" in cli("status", "--state", folder, "--state", "faild")[2]
