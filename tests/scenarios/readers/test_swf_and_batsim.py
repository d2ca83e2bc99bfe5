import json

import pytest

import peergrid
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.readers.workloads.swf import on_one_calendar


def row(job, submit, runtime, status=1, after=-1, think=-1):
    return f"{job} {submit} 5 {runtime} 2 -1 -1 2 900 -1 {status} 7 1 1 1 -1 {after} {think}\n"


def ran(*files):
    return peergrid.run(peergrid.load(*files), engine="inline").jobs


PARTS = row(1, 10, 100, 2) + row(1, -1, 200, 2) + row(1, -1, 50, 3)


@pytest.mark.parametrize(
    ("text", "dropped"),
    [
        (row(1, 10, 350) + PARTS, 3),
        (PARTS + row(1, 10, 350, 0), 3),
        (row(1, 10, -1) + PARTS, 3),
        (PARTS, 2),
        (row(1, 10, 300, "2.0") + row(1, 400, 50, "4.0"), 1),
        (row(1, 10, 350, 2), 0),
    ],
)
def test_the_parts_of_a_job_are_one_job(write, text, dropped):
    log = read_log(write(text + row(2, 20, 7), "w.swf"))
    assert log.jobs.select("id", "submit", "runtime").rows() == [("1", 10, 350), ("2", 20, 7)]
    assert log.skipped.total() == log.skipped["job_part"] == dropped


def test_a_job_follows_its_preceding_job(write):
    text = row(1, 10, 100) + row(2, 20, 5, after=1, think=30) + row(3, -1, 5, after=2)
    text += row(4, 40, 5, after=4) + row(5, 50, 5, after=99) + row(6, 60, 5, after=0, think=9)
    log = read_log(write(text, "w.swf"))
    assert log.jobs.select("submit", "after", "think").rows() == [
        (10, None, None),
        (20, "1", 30),
        (20, "2", 0),
        *((submit, None, None) for submit in (40, 50, 60)),
    ]
    assert log.repaired == {"unknown_preceding_job": 2}


def test_words_in_the_fields_that_link_rows_do_no_harm(write):
    log = read_log(write(row(1, 0, 5, "done", "none", "é") + row(2, 0, 5, 255), "w.swf"))
    assert (len(log.jobs), log.skipped) == (2, {})
    assert not {"after", "think", "status"} & set(log.jobs.columns)


@pytest.mark.parametrize(("later", "is_dated"), [(3600, True), (365 * 86400, False)])
def test_only_logs_of_one_period_share_a_calendar(write, later, is_dated):
    logs = [
        read_log(write(f"; UnixStartTime: {10**9 + after}\n" + row(1, 0, 5), f"{after}.swf"))
        for after in (0, later)
    ]
    a, b = on_one_calendar(logs)
    assert (a.dated, b.dated) == (is_dated, is_dated)
    assert b.jobs["submit"].item() - a.jobs["submit"].item() == later * is_dated
    assert not on_one_calendar(logs[:1] * 2)[0].dated


def test_batsim_jobs_fail_as_their_profiles_say(write):
    profiles = {name: {"type": "delay", "delay": 5, "ret": ret} for ret, name in enumerate("ab")}
    jobs = [{"id": n, "subtime": 0, "res": 1, "profile": name} for n, name in enumerate("abb")]
    jobs = ran(write(json.dumps({"jobs": jobs, "profiles": profiles}), "w.json"))
    assert jobs.select("state", "finish").rows() == [
        ("completed", 5),
        ("failed", 10),
        ("failed", 15),
    ]


def test_think_time_follows_the_preceding_job_however_that_ends(write):
    text = "; MaxProcs: 8\n" + row(1, 0, 1000) + row(2, 0, 5, after=1, think=30)
    text += row(3, 920, 5, after=1, think=40) + row(4, 2000, 5, after=1, think=30)
    assert ran(write(text, "w.swf"))["start"].to_list() == [0, 930, 940, 2000]


def test_logs_of_one_period_run_at_their_true_distance(write):
    logs = [write(f"; UnixStartTime: {10**9 + n}\n" + row(1, 0, 5), f"{n}.swf") for n in (60, 0)]
    assert ran(*logs)["submit"].to_list() == [60, 0]
