import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import peergrid
from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.resources import Request
from peergrid.policies.scheduler.local import LocalScheduler
from peergrid.policies.scheduler.rules import Rules
from tests.helpers import column, make_scenario, shared

pytestmark = pytest.mark.slow

FOUR_JOBS = [(0, 600, 8), (0, 3000, 8), (0, 300, 8), (0, 300, 8)]
BACKFILLS = ["none", "easy", "conservative"]


def starts(run, jobs, backfill, nodes=4):
    return column(
        run({"a": {"nodes": nodes, "jobs": jobs}}, {"scheduler.backfill": backfill}), "start"
    )


@pytest.mark.parametrize("backfill", BACKFILLS)
@pytest.mark.parametrize(("order", "minutes"), [("fcfs", 51.25), ("sjf", 26.25)])
def test_worked_example(run, order, minutes, backfill):
    rules = {"scheduler.order": order, "scheduler.backfill": backfill}
    summary = run({"a": {"nodes": 8, "jobs": FOUR_JOBS}}, rules).summary
    assert summary["mean_response"] == minutes * 60
    assert summary["throughput"] == pytest.approx(60 / 17.5)


@pytest.mark.parametrize(
    ("backfill", "expected"),
    [
        ("none", [0, 100, 200, 300]),
        ("easy", [0, 100, 303, 3]),
        ("conservative", [0, 100, 200, 300]),
    ],
)
def test_easy_protects_only_the_head(run, backfill, expected):
    assert starts(run, [(0, 100, 3), (1, 100, 2), (2, 100, 4), (3, 300, 1)], backfill) == expected


@pytest.mark.parametrize(("backfill", "start"), [("none", 200), ("easy", 2), ("conservative", 2)])
def test_a_job_that_ends_exactly_at_the_shadow_time_is_backfilled(run, backfill, start):
    assert starts(run, [(0, 100, 3), (1, 100, 4), (2, 98, 1)], backfill)[2] == start


def test_extra_nodes_count_every_job_that_ends_at_the_shadow_time_and_shrink(run):
    jobs = [(0, 100, 2), (0, 100, 2), (1, 50, 4), (2, 900, 1), (2, 900, 1), (2, 900, 1)]
    assert starts(run, jobs, "easy", nodes=7) == [0, 0, 100, 2, 2, 2]
    jobs[2] = (1, 50, 5)
    assert starts(run, jobs, "easy", nodes=7) == [0, 0, 100, 2, 2, 150]


def test_conservative_moves_reservations_up_after_an_early_finish(run):
    assert starts(run, [(0, 10, 4, 100), (1, 20, 4), (2, 20, 4)], "conservative") == [0, 10, 30]


def test_a_job_that_outlasts_its_estimate_is_stopped_there_at_the_sites_speed(run):
    result = run({"a": {"nodes": 0, "jobs": [(0, 500, 1, 100)]}, "b": {"nodes": 1, "speed": 2}})
    job = result.jobs.row(0, named=True)
    assert (job["state"], job["finish"] - job["start"]) == ("timeout", pytest.approx(50))


@pytest.mark.parametrize(("allocate", "expected"), [("nodes", [0, 10]), ("cpus", [0, 0])])
def test_jobs_take_whole_nodes_unless_told_otherwise(run, allocate, expected):
    site = {"nodes": 1, "cpus_per_node": 4, "jobs": [(0, 10, 1), (0, 10, 3)]}
    assert column(run({"a": site}, {"scheduler.allocate": allocate}), "start") == expected


def test_random_order_follows_the_seed(run):
    def order(seed):
        site = {"nodes": 1, "jobs": [(0, 10, 1)] * 8}
        return column(run({"a": site}, {"scheduler.order": "random", "seed": seed}), "start")

    assert order(1) == order(1) != order(2)
    assert order(1) != sorted(order(1)) == list(range(0, 80, 10))


def plain_easy(jobs, nodes):
    """EASY with the order of one instant, written as directly as possible."""
    started, queue, running = {}, [], []

    def free():
        return nodes - sum(jobs[j][2] for j in running)

    def start(job, now):
        queue.remove(job), running.append(job)
        started[job] = now

    def one_pass(now):
        while queue and jobs[queue[0]][2] <= free():
            start(queue[0], now)
        for job in queue[1:]:
            ends = {j: started[j] + jobs[j][3] for j in running}
            free_at = {
                t: free() + sum(jobs[j][2] for j in ends if ends[j] <= t) for t in ends.values()
            }
            shadow = min(t for t in free_at if free_at[t] >= jobs[queue[0]][2])
            extra = free_at[shadow] - jobs[queue[0]][2]
            if jobs[job][2] <= free() and (now + jobs[job][3] <= shadow or jobs[job][2] <= extra):
                start(job, now)

    for now in range(400):
        ending = [j for j in running if started[j] + min(jobs[j][1], jobs[j][3]) == now]
        running[:] = [j for j in running if started[j] + jobs[j][3] > now]
        for job in (j for j in range(len(jobs)) if jobs[j][0] == now):
            queue.append(job)
            if jobs[job][2] <= free():
                one_pass(now)
        for job in ending:
            running[:] = [j for j in running if j != job]
            one_pass(now)
    return [started[job] for job in range(len(jobs))]


small = st.integers(1, 6)


@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 12), small, small, small), min_size=8, max_size=30))
def test_easy_matches_a_plain_implementation_when_events_coincide(tmp_path_factory, jobs):
    jobs.sort(key=lambda job: job[0])
    scenario = make_scenario(tmp_path_factory.getbasetemp(), {"a": {"nodes": 6, "jobs": jobs}}, {})
    assert column(peergrid.run(scenario, engine="inline"), "start") == plain_easy(jobs, 6)


@given(
    st.sampled_from(["fcfs", "sjf", "random"]),
    st.sampled_from(BACKFILLS),
    st.lists(st.tuples(st.integers(0, 3), small, small, small, st.booleans()), max_size=30),
)
def test_asking_for_a_wait_changes_nothing(order, backfill, arrivals):
    def replay(upto, keep_asking):
        scheduler, now, running, answers = (
            LocalScheduler(Machine(6), Rules(order, backfill)),
            0,
            [],
            [],
        )

        def one_pass():
            running.extend(
                (now + min(runs[e.job.id], e.duration), e) for e in scheduler.start_jobs(now)
            )

        runs = [arrival[1] for arrival in arrivals]
        for number, (gap, _, cpus, estimate, blocked) in enumerate(arrivals[: upto + 1]):
            for now in range(now + 1, now + gap + 1):  # noqa: B020
                for ended in [run for run in running if run[0] == now]:
                    scheduler.release(ended[1], now)
                    one_pass()
            job = Job(number, 0, now, Request(cpus), estimate)
            if keep_asking or number == upto:
                answers.append(scheduler.wait_of(scheduler.offer(job, now), now))
            scheduler.admit(job, now, blocked and number % 3 == 0)
            one_pass()
        return answers

    fresh = [replay(upto, keep_asking=False)[0] for upto in range(len(arrivals))]
    assert replay(len(arrivals), keep_asking=True) == fresh


@pytest.mark.parametrize(
    ("rules", "wait"), [(Rules(), 0), (Rules(backfill="none"), 150), (Rules("sjf", "none"), 0)]
)
def test_the_wait_follows_the_sites_own_rules(rules, wait):
    scheduler = LocalScheduler(Machine(4), rules)
    for number, (cpus, estimate) in enumerate([(3, 100), (4, 50)]):
        scheduler.admit(Job(number, 0, 0, Request(cpus), estimate), 0)
        scheduler.start_jobs(0)
    assert scheduler.wait_of(scheduler.offer(Job(2, 0, 0, Request(1), 10), 0), 0) == wait
    assert scheduler.offer(Job(2, 0, 0, Request(5), 10), 0) is None


@pytest.mark.parametrize(
    ("backfill", "name"), [("easy", "easy"), ("none", "fcfs"), ("conservative", "conservative")]
)
def test_published_schedules_of_the_kth_log(backfill, name):
    log = shared("data/swf/KTH-SP2-1996-2.swf.gz")
    expected = pl.read_csv(shared(f"data/expected/KTH-SP2.{name}.csv.gz"))
    result = peergrid.run(peergrid.load(log, set={"scheduler.backfill": backfill}), engine="inline")
    ours = {int(job): start for job, start in result.jobs.select("job", "start").rows()}
    assert ours == dict(expected.rows())
