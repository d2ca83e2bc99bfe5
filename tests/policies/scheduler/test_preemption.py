import pytest

from tests.helpers import column, job

LONG, URGENT = job(0, 1000), job(50, 100, priority=9)


def stays(result):
    return result.allocations.select("job", "attempt", "start", "end", "outcome").rows()


def test_a_suspended_job_loses_only_the_time(cluster_of):
    result = cluster_of(1, [LONG, URGENT], order="priority", preempt="suspend")
    assert stays(result) == [
        ("1", 1, 0, 50, "suspended"),
        ("2", 1, 50, 150, "completed"),
        ("1", 1, 150, 1100, "completed"),
    ]
    figures = [result.summary[key] for key in ("preemptions", "wasted_cpu_seconds", "utilization")]
    assert figures == [1, 0, 1]


def test_a_requeued_job_starts_again_and_has_lost_no_attempt(run):
    site = {"nodes": 1, "jobs": [LONG, URGENT], "scheduler": {"preempt": "requeue"}}
    result = run({"a": site}, {"scheduler.order": "priority", "grid.max_replans": 0})
    assert stays(result) == [
        ("1", 1, 0, 50, "preempted"),
        ("2", 1, 50, 150, "completed"),
        ("1", 2, 150, 1150, "completed"),
    ]
    assert (result.summary["wasted_cpu_seconds"], result.summary["replans"]) == (50, 0)


@pytest.mark.parametrize(("checkpoint", "finish", "wasted"), [(20, 1110, 10), (0, 1100, 0)])
def test_a_checkpoint_keeps_work(cluster_of, checkpoint, finish, wasted):
    result = cluster_of(
        1, [LONG, URGENT], order="priority", preempt="requeue", checkpoint=checkpoint
    )
    assert (column(result, "finish")[0], result.summary["wasted_cpu_seconds"]) == (finish, wasted)
    assert result.summary["utilization"] == pytest.approx(1100 / finish)


def test_a_checkpoint_travels_to_a_site_of_another_speed(run):
    keys = {"order": "priority", "preempt": "requeue", "checkpoint": 0}
    a = {"nodes": 1, "jobs": [LONG, job(400, 5000, priority=9)], "scheduler": keys}
    result = run({"a": a, "b": {"nodes": 1, "speed": 0.5}})
    assert result.jobs.select("site", "start", "finish").row(0) == ("b", 400.25, 1600.25)


def test_the_least_urgent_and_then_the_youngest_make_way(times):
    jobs = [job(0, 500), job(1, 500), job(2, 500, priority=1), URGENT]
    finishes = [finish for _, finish in times(3, jobs, order="priority", preempt="suspend")]
    assert finishes == [500, 601, 502, 150]


def test_no_more_jobs_make_way_than_it_takes(times):
    jobs = [job(0, 500, 3), job(1, 500, 1), job(50, 100, 3, priority=9)]
    assert times(4, jobs, order="priority", preempt="suspend") == [(0, 600), (1, 501), (50, 150)]


@pytest.mark.parametrize(
    ("victim", "keys"),
    [
        (job(0, 1000, priority=9), {}),
        (job(0, 1000, preemptible="no"), {}),
        (LONG, {"protected_nodes": 1}),
        (LONG, {"queues": [{"name": "safe", "preemptible": False}]}),
    ],
)
def test_some_jobs_are_not_preempted(starts, victim, keys):
    assert starts(1, [victim, URGENT], order="priority", preempt="suspend", **keys) == [0, 1000]


def test_a_job_that_ends_at_that_instant_is_left_its_result(cluster_of):
    result = cluster_of(1, [job(0, 50, estimate=99), URGENT], order="priority", preempt="requeue")
    assert stays(result) == [("1", 1, 0, 50, "completed"), ("2", 1, 50, 150, "completed")]


def test_a_site_that_would_preempt_bids_no_wait(run):
    b = {"nodes": 1, "partners": [], "jobs": [LONG]}
    sites = {"a": {"nodes": 0, "jobs": [URGENT]}, "b": b, "c": {"nodes": 1, "jobs": [job(0, 200)]}}
    keys = {"site.b.scheduler": {"order": "priority", "preempt": "suspend"}}
    assert run(sites, keys).jobs.select("site", "start").row(0) == ("b", 50.25)


def test_a_suspension_outlives_the_scheduler(run):
    site = {"nodes": 1, "jobs": [LONG, URGENT], "scheduler": {"preempt": "suspend"}}
    kill = {"site": "a", "at": 60, "duration": 200, "keep_jobs": True}
    result = run({"a": site}, {"scheduler.order": "priority", "fault": [kill]})
    assert column(result, "finish") == [1210, 150]


OWNERS = {"at": 100, "duration": 200, "nodes": 1}


@pytest.mark.parametrize(
    ("guests", "finish"), [("suspend", 1201), ("stay", 1151), ("migrate", 1201)]
)
def test_the_youngest_job_yields_to_an_owner(times, guests, finish):
    owners = OWNERS | {"guests": guests, "guest_speed": 0.25}
    finishes = [end for _, end in times(2, [LONG, job(1, 1000)], owners=owners)]
    assert finishes == [1000, finish]


def test_a_guest_migrates_with_its_work(run):
    desks = {"nodes": 1, "jobs": [LONG], "scheduler": {"owners": OWNERS | {"guests": "migrate"}}}
    result = run({"desks": desks, "b": {"nodes": 1}})
    assert result.jobs.select("site", "finish").row(0) == ("b", 1000.25)
    assert (result.summary["wasted_cpu_seconds"], result.summary["replans"]) == (0, 0)


def test_a_job_waits_for_owners_who_stay_for_weeks(starts):
    assert starts(1, [job(0, 10)], owners={"duration": "20d", "every": "30d"}) == [20 * 86_400]


def test_owners_come_by_chance(starts):
    owners = {"duration": 100, "chance": "25%"}
    at_once = starts(400, [job(0, 500)] * 400, owners=owners).count(0)
    assert 270 < at_once < 330
