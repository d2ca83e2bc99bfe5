import pytest

from tests.helpers import column, job

BLOCKER = job(0, 7200)


def test_the_priorities_of_job_user_and_queue_add_up(starts):
    jobs = [job(0, 10), job(1, 10, priority=4), job(2, 10, user="bo", queue="fast"), job(3, 10)]
    keys = {"order": "priority", "queues": [{"name": "any"}, {"name": "fast", "priority": 2}]}
    assert starts(1, jobs, **keys, user_priority={"bo": 3}) == [0, 20, 10, 30]
    assert starts(1, jobs, **keys, user_priority={"bo": 1}) == [0, 10, 20, 30]


@pytest.mark.parametrize(("age", "expected"), [(0.9, [7210, 7200]), (1.1, [7200, 7210])])
def test_an_hour_of_waiting_is_worth_the_age_weight(starts, age, expected):
    jobs = [BLOCKER, job(1, 10), job(3601, 10, priority=1)]
    assert starts(1, jobs, order="priority", weights={"age": age})[1:] == expected


def test_size_favours_wide_jobs(starts):
    jobs = [job(0, 100, 4), job(1, 10, 2), job(2, 10, 4)]
    assert starts(4, jobs, order="priority", weights={"size": 1}) == [0, 110, 100]


def test_the_expansion_factor_favours_short_jobs_that_have_waited(starts):
    # At 7,200 the factors are 1 + 7,199/1,000, 1 + 200/10 and 1 + 10/10.
    jobs = [BLOCKER, job(1, 1000), job(7000, 10), job(7190, 10)]
    assert starts(1, jobs, order="priority", weights={"expansion": 1})[1:] == [7210, 7200, 8210]


@pytest.mark.parametrize(
    ("hour", "short_first"), [(5, False), (9, True), (24 + 9, True), (19, False)]
)
def test_short_jobs_go_first_by_day(starts, hour, short_first):
    at = 3600 * hour
    jobs = [job(at, 100), job(at + 1, 2000), job(at + 2, 60)]
    day = {"at": "8h", "duration": "10h", "max_time": "15m", "priority": 100}
    short_start = starts(1, jobs, order="priority", periods=[day])[2]
    assert short_start - at == (100 if short_first else 2100)


QUEUES = [
    {"name": "short", "max_time": 100, "max_running": 2},
    {"name": "long", "max_cpus": 4, "max_running_per_user": 1},
]


def test_jobs_are_routed_and_a_full_queue_holds_up_no_other(starts):
    jobs = [job(0, 50)] * 3 + [job(0, 500, user=user) for user in ("ann", "ann", "bo")]
    assert starts(8, jobs, queues=QUEUES, backfill="none") == [0, 0, 50, 0, 500, 0]


def test_a_job_that_no_queue_takes_is_rejected(cluster_of):
    result = cluster_of(8, [job(0, 500, 5), job(0, 500, queue="short"), job(0, 5)], queues=QUEUES)
    assert column(result, "state") == ["rejected", "rejected", "completed"]
    assert "over the time limit of 100 s" in column(result, "reason")[0]


@pytest.mark.parametrize("fairshare", ["decay", "equal", "up-down"])
def test_one_job_does_not_wait_behind_anothers_hundred(starts, fairshare):
    jobs = [job(0, 100, user="ann")] * 100 + [job(10, 100, user="bo")]
    assert starts(4, jobs, order="fairshare", fairshare=fairshare)[-1] == 100


@pytest.mark.parametrize(("half_life", "first"), [("1d", "bo"), ("10m", "ann")])
def test_use_is_forgotten_with_its_half_life(starts, half_life, first):
    # Ann had much long ago, and Bo a little just now.
    past = [job(0, 3000, user="ann"), job(9000, 500, user="bo"), job(9500, 500, user="cy")]
    jobs = [*past, job(9600, 10, user="ann"), job(9601, 10, user="bo")]
    ann, bo = starts(1, jobs, order="fairshare", half_life=half_life)[3:]
    assert (ann, bo) == ((10_000, 10_010) if first == "ann" else (10_010, 10_000))


def test_equal_share_has_no_memory(starts):
    jobs = [job(0, 3000, user="ann"), job(1, 10, user="ann"), job(2, 10, user="bo")]
    assert starts(1, jobs, order="fairshare", fairshare="equal") == [0, 3000, 3010]


def test_up_down_rewards_being_kept_waiting(starts):
    # By 100, Bo is 90 down and Cy 80. Bo's first job takes him to 10 up, and Cy to 180 down.
    jobs = [job(0, 100, user="ann"), *[job(10, 100, user="bo")] * 2, job(20, 100, user="cy")]
    assert starts(1, jobs, order="fairshare", fairshare="up-down") == [0, 100, 300, 200]


def test_shares_of_4_2_and_1_get_that_much(cluster_of):
    shares = {"ann": 4, "bo": 2, "cy": 1}
    jobs = [job(0, 100, user=user) for user in shares for _ in range(50)]
    result = cluster_of(7, jobs, order="fairshare", user_shares=shares)
    early = result.jobs.filter(result.jobs["start"] < 1000)["user"].value_counts()
    assert dict(early.rows()) == {"ann": 40, "bo": 20, "cy": 10}


def test_the_fairshare_weight_trades_use_against_priority(starts):
    jobs = [job(0, 100, user="ann"), job(1, 10, user="ann", priority=1), job(2, 10, user="bo")]
    assert starts(1, jobs, order="priority", weights={"fairshare": 0.9}) == [0, 100, 110]
    assert starts(1, jobs, order="priority", weights={"fairshare": 1.1}) == [0, 110, 100]


@pytest.mark.parametrize(("priority", "site"), [(5, "b"), (0, "c")])
def test_a_bid_reflects_the_place_that_the_job_would_get(run, priority, site):
    b = {"nodes": 1, "partners": [], "jobs": [job(0, 100), job(1, 5000, priority=1)]}
    sites = {
        "a": {"nodes": 0, "jobs": [job(10, 10, priority=priority)]},
        "b": b | {"scheduler": {"order": "priority"}},
        "c": {"nodes": 1, "jobs": [job(0, 1000)]},
    }
    assert column(run(sites), "site")[0] == site
