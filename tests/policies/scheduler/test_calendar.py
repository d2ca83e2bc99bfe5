import pytest

import peergrid
from tests.helpers import column, job

COURSE = {"name": "course", "at": 100, "duration": 100, "nodes": 3}


def test_jobs_keep_clear_of_a_reservation(starts):
    jobs = [job(0, 100, 2), job(0, 101, 2), job(0, 500, 1)]
    assert starts(4, jobs, reservations=[COURSE]) == [0, 200, 0]


@pytest.mark.parametrize("backfill", ["none", "easy"])
def test_only_its_own_jobs_run_in_a_reservation(starts, backfill):
    jobs = [job(110, 50, 2), job(120, 50, 3, queue="course"), job(120, 81, 2, queue="course")]
    assert starts(4, jobs, reservations=[COURSE], backfill=backfill) == [200, 120, 200]


def test_a_job_waits_out_a_long_downtime(starts):
    assert starts(4, [job(0, 10)], reservations=[{"duration": "30d"}]) == [30 * 86_400]


def test_a_job_too_long_for_any_gap_is_rejected(cluster_of):
    nightly = {"duration": "4h", "every": "1d", "nodes": 3}
    jobs = [job(0, "20h", 2), job(0, "21h", 2), job(0, "90h", 1)]
    assert column(cluster_of(4, jobs, reservations=[nightly]), "start") == [14_400, None, 0]


def test_a_job_whose_every_gap_begins_with_the_owners_is_rejected(cluster_of):
    hourly = {"duration": "30m", "every": "1h"}
    owners = {"at": "30m", "duration": "10m", "every": "1h", "chance": 1}
    result = cluster_of(4, [job(0, "25m"), job(0, "20m")], reservations=[hourly], owners=owners)
    assert column(result, "start") == [None, 2400]
    assert column(result, "state") == ["rejected", "completed"]


def test_a_bid_counts_the_reservation(run):
    a = {"nodes": 4, "jobs": [job(0, 500, 4)], "scheduler": {"reservations": [COURSE]}}
    assert column(run({"a": a, "b": {"nodes": 4}}), "site") == ["b"]


def test_a_job_is_held_until_its_time_and_holds_up_no_other(starts):
    assert starts(1, [job(0, 10, not_before="9d"), job(1, 10)]) == [9 * 86_400, 1]


def test_a_recurring_job_and_its_child_run_each_time(cluster_of):
    daily = {"every": "1d", "times": 2}
    jobs = [
        job(0, 10, id="dump", not_before=60, **daily),
        job(0, 5, id="mail", after="dump", **daily),
    ]
    assert cluster_of(2, jobs).jobs.select("job", "start").rows() == [
        ("dump", 60),
        ("mail", 70),
        ("dump@2", 86_460),
        ("mail@2", 86_470),
    ]


def test_a_child_waits_for_all_its_parents_whenever_they_come(starts):
    assert starts(4, [job(0, 10), job(5, 10, after="1 3"), job(50, 10)]) == [0, 60, 50]


def test_numbers_are_read_as_spreadsheets_save_them(starts):
    jobs = [
        job(0, 10, priority="\N{MINUS SIGN}1"),
        job(0, 10, priority="1E+01"),
        job(0, 1, after=1.0),
    ]
    assert starts(1, jobs, order="priority") == [10, 0, 20]


def test_a_failed_parent_cancels_all_its_descendants(cluster_of):
    chain = [job(0, 10, after=n) for n in range(1, 2000)]
    result = cluster_of(1, [job(0, 10, estimate=5), *chain, job(99, 1, after=1)])
    assert result.summary["states"] == {"timeout": 1, "cancelled": 2000}


def test_a_home_remembers_parents_through_restarts(run):
    kills = [{"site": "a", "at": at, "duration": 5} for at in (20, 30)]
    result = run({"a": {"nodes": 1, "jobs": [job(0, 10), job(50, 1, after=1)]}}, {"fault": kills})
    assert column(result, "start") == [0, 50]


def test_the_child_of_a_stranded_job_is_stranded(run):
    down = {"kind": "nodes", "site": "a", "nodes": 1}
    result = run(
        {"a": {"nodes": 2, "jobs": [job(5, 10, 2), job(5, 1, after=1)]}}, {"fault": [down]}
    )
    assert column(result, "state") == ["stranded"] * 2


@pytest.mark.parametrize(
    ("jobs", "keys", "message"),
    [
        ([job(0, 1, after=2), job(0, 1, after=1)], {}, "these jobs wait for each other"),
        ([job(0, 1, after=1)], {}, "these jobs wait for each other: 1"),
        ([job(0, 1, after=7)], {}, "job 1, after: unknown job '7'"),
        ([job(0, 1, every="1d")], {}, "needs both every and times"),
        ([job(0, 1, priority="high")], {}, "line 2, priority: 'high' is not a number"),
        ([job(0, 1)], {"reservations": [COURSE, {"duration": 500}]}, "more than its 4 nodes"),
        ([job(0, 1)], {"reservations": [{"duration": 5, "every": "5h"}]}, "must divide a week"),
        ([job(0, 1)], {"owners": {"duration": "1d"}}, "shorter than every"),
        ([job(0, 1)], {"skew": 60}, "skew must be shorter"),
    ],
)
def test_bad_input_is_named(cluster_of, jobs, keys, message):
    with pytest.raises(peergrid.InputError, match=message):
        cluster_of(4, jobs, **keys)
