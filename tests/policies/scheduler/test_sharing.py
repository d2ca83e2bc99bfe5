import pytest

from tests.helpers import column, job

WHOLE = job(0, 1000, 8)


def test_dedicated_runs_one_job_at_a_time(times):
    assert times(8, [job(0, 100), job(0, 100)], sharing="dedicated") == [(0, 100), (100, 200)]


def test_gangs_take_turns_and_limits_count_only_service(cluster_of):
    result = cluster_of(8, [WHOLE] * 3, sharing="gang", quantum=10)
    assert result.jobs.select("state", "start", "finish").rows() == [
        ("completed", 0, 2000),
        ("completed", 0, 2000),
        ("completed", 2000, 3000),
    ]
    assert result.summary["utilization"] == 1


def test_a_gang_speeds_up_when_its_rival_ends(times):
    assert times(8, [WHOLE, job(100, 200, 8)], sharing="gang") == [(0, 1200), (100, 500)]


def test_jobs_that_fit_side_by_side_do_not_take_turns(times):
    assert times(8, [job(0, 100, 4)] * 2, sharing="gang") == [(0, 100)] * 2


def test_switches_cost_all_jobs_and_skew_only_parallel_ones(times):
    # A quantum of 10 s takes 12.5, and a parallel job gets 8 s out of it.
    costs = {"sharing": "gang", "quantum": 10, "switch_cost": 2.5, "skew": 2}
    assert times(1, [job(0, 1000)] * 2, **costs) == [(0, 2500)] * 2
    assert times(8, [WHOLE] * 2, **costs) == [(0, 3125)] * 2


def test_independent_sharing_slows_parallel_jobs_more(times):
    # At a load of 1.5, the serial job goes at 2/3 and the parallel one at 1/3, until 150.
    jobs = [job(0, 1000, 2), job(0, 100)]
    assert times(2, jobs, sharing="independent") == [(0, 1100), (0, 150)]


def test_tiling_backfills_the_jobs_that_fill_the_hole(starts):
    jobs = [job(0, 100, 4), job(0, 10, 4), job(1, 100, 8), job(2, 80, 3), *[job(3, 80, 2)] * 2]
    assert starts(8, jobs, order="priority") == [0, 0, 100, 10, 200, 200]
    assert starts(8, jobs, tiling=True) == [0, 0, 100, 200, 10, 10]


def test_tiling_merges_gang_slots_that_have_thinned_out(times):
    jobs = [job(0, 1000, 4), job(0, 50, 4), job(0, 1000, 4), job(0, 50, 4)]
    assert times(8, jobs, sharing="gang")[0] == (0, 2000)
    assert times(8, jobs, sharing="gang", tiling=True)[0] == (0, 1050)


def test_greedy_reserves_nothing(starts):
    jobs = [job(0, 100), job(1, 10, 2), job(2, 500)]
    assert starts(2, jobs, backfill="greedy") == [0, 502, 2]


def test_a_malleable_job_shrinks_for_another_and_grows_again(run):
    jobs = [job(0, 1000, 4, min_cpus=2, max_cpus=8), job(100, 200, 6)]
    result = run({"a": {"nodes": 8, "jobs": jobs}}, {"workload.serial": 0})
    # Of its 4,000 CPU-seconds, 800 are done by 100, and 400 more by 300.
    assert result.allocations.filter(job="1").select("cpus", "start", "end", "outcome").rows() == [
        (8, 0, 100, "resized"),
        (2, 100, 300, "resized"),
        (8, 300, 650, "completed"),
    ]


def test_speed_up_follows_amdahls_law(run):
    result = run({"a": {"nodes": 4, "jobs": [job(0, 1000, max_cpus=9)]}}, {"workload.serial": 0.2})
    assert column(result, "finish") == [pytest.approx(200 + 800 / 4)]


def test_a_malleable_job_runs_where_only_its_least_width_fits(run):
    result = run({"a": {"nodes": 2, "jobs": [job(0, 100, 8, min_cpus=2)]}}, {"workload.serial": 0})
    assert column(result, "finish") == [400]
