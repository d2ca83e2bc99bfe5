"""What sacct's columns mean, in each form that it prints them."""

import json

import pytest

import peergrid
from peergrid.scenarios.readers.workloads import sacct
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.readers.workloads.log import Reading
from tests.helpers import shared

pytestmark = pytest.mark.slow

T, GIB, DAY = 1_704_067_200, 2**30, 86_400
PLAIN = {"JobID": 1, "Submit": T, "Start": T + 60, "Elapsed": "00:10:00", "NCPUS": 4}


def dump(*jobs, delimiter="|"):
    rows = [PLAIN | {"JobID": n} | job for n, job in enumerate(jobs, 1)]
    header = list(dict.fromkeys(name for row in rows for name in row))
    lines = [header, *([str(row.get(name, "")) for name in header] for row in rows)]
    return "".join(delimiter.join(line) + "\n" for line in lines)


@pytest.fixture
def read(write):
    return lambda *jobs, **reading: read_log(write(dump(*jobs), "a.txt"), Reading(**reading))


def values(log, *names):
    return [tuple(job.get(name) for name in names) for job in log.jobs.to_dicts()]


@pytest.mark.parametrize(
    ("columns", "gpus", "demanded", "used"),
    [
        ({"AllocTRES": "cpu=4,gres/gpu=2"}, 2, None, None),
        ({"AllocTRES": "cpu=4,gres/gpu:A100=2,gres/gpu=2"}, 2, "a100", "a100"),
        ({"AllocTRES": "cpu=4,gres/gpu:1g.5gb=3"}, 3, "1g.5gb", "1g.5gb"),
        ({"AllocTRES": "gres/gpu:a100=2,gres/gpu=2", "ReqTRES": "gres/gpu=2"}, 2, None, "a100"),
        ({"AllocTRES": "gres/gpu=8", "ReqTRES": "gres/gpu:v100=1"}, 8, "v100", None),
        ({"AllocTRES": "gres/gpu:a100=1,gres/gpu:v100=2"}, 3, None, None),
        ({"AllocTRES": "cpu=4,gres/gpumem=40G,gres/gpuutil=90,gres/shard=2"}, None, None, None),
        ({"ReqGRES": "gpu:2", "NNodes": 3, "AllocTRES": "cpu=4"}, 6, None, None),
        ({"ReqGRES": "gpu:2", "NNodes": 2, "AllocTRES": "cpu=4,gres/gpu=4"}, 4, None, None),
        ({"ReqGRES": "mic:1,gpu:k80:2", "NodeList": "g[1-2]"}, 4, "k80", None),
        ({"ReqGRES": "gpu:1080ti"}, 1, "1080ti", None),
        ({"ReqGRES": "gpu"}, 1, None, None),
        ({"ReqGRES": "gpu:0"}, None, None, None),
        ({"ReqGRES": "gpu_mem:16"}, None, None, None),
        ({"ReqGRES": "PER_NODE:gpu:2", "NNodes": 2}, 4, None, None),
        ({"ReqGRES": "PER_JOB:gpu:2", "NNodes": 2}, 2, None, None),
        ({"AllocGRES": "gpu:4", "NNodes": 2}, 4, None, None),
        ({"AllocGRES": "7696487:4", "ReqGRES": "gpu:0"}, 4, None, None),
    ],
)
def test_gpus(read, columns, gpus, demanded, used):
    assert values(read(columns), "gpus", "gpu_type", "gpu_type_used") == [(gpus, demanded, used)]


@pytest.mark.parametrize(
    ("columns", "gib"),
    [
        ({"ReqMem": "2Gc"}, 8),
        ({"ReqMem": "1.50Gn", "NNodes": 2}, 3),
        ({"ReqMem": "1024Mn", "NodeList": "n[1-2],m1"}, 3),
        ({"ReqMem": "6G", "NNodes": 2}, 6),
        ({"ReqMem": "0n", "AllocTRES": "cpu=4,mem=64G"}, 64),
        ({"ReqTRES": "cpu=1,mem=1G", "AllocTRES": "cpu=4,mem=4096M"}, 4),
        ({"ReqMem": "0?"}, None),
    ],
)
def test_memory(read, columns, gib):
    assert values(read(columns), "memory", "exclusive") == [(gib and gib * GIB, None)]


def test_no_memory_means_all_of_it_unless_such_jobs_shared_nodes(read):
    zero = {"ReqMem": "0n", "NodeList": "n1"}
    assert values(read(zero, zero | {"Start": T + 660}), "exclusive") == [(True,), (True,)]
    assert "exclusive" not in (log := read(zero, zero)).jobs.columns
    assert "ReqMem of 0 is taken as no request" in log.notices[0]


@pytest.mark.parametrize(
    ("constraints", "nodes", "features", "notice"),
    [
        ("ib,Fast", 1, "ib&Fast", None),
        ("a|b", 2, "a|b", None),
        ("ib&(a|b)", 2, "ib&a|ib&b", None),
        ("a|b&c", 1, "a&c|b&c", None),
        ("a&b|c", 1, "a&b|c", None),
        ("[a|b]", 1, "a|b", None),
        ("ib&[a|b]", 2, "ib&a|ib&b", "loosened"),
        ("a*2", 2, "a", None),
        ("ib&a*2", 8, "ib", "loosened"),
        ("[(a&x)*2&b*4]", 6, "a&x|b", "loosened"),
        ("(a|", 1, None, "cannot be read"),
        ("(" * 5000, 1, None, "cannot be read"),
        ("&".join(f"(a{n}|b{n})" for n in range(30)), 1, None, "cannot be read"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_constraints(read, constraints, nodes, features, notice):
    log = read({"Constraints": constraints, "NNodes": nodes, "State": "COMPLETED"})
    assert values(log, "features") == [(features,)]
    assert [notice in text for text in log.notices] == ([True] if notice else [])


def test_constraints_between_other_free_text(read):
    job = {"Comment": "", "Constraints": "a|b", "Container": ""}
    log = read(job, job | {"Comment": "x"})
    assert (values(log, "features"), log.repaired["unclear_label"]) == ([("a|b",), (None,)], 1)


def test_a_held_job_is_eligible_later(read):
    log = read({"Eligible": T + 45}, {"Eligible": T}, {"Eligible": "Unknown"})
    assert values(log, "eligible", "wait") == [(T + 45, 60), (None, 60), (None, 60)]


@pytest.mark.parametrize("elapsed", ["00:10:00", ""])
def test_time_suspended_is_not_run_time(read, elapsed):
    log = read({"Elapsed": elapsed, "End": T + 4260, "Suspended": "01:00:00"})
    assert values(log, "runtime", "suspended") == [(600, 3600)]
    assert log.repaired["time_suspended"] == 1


def test_components_know_their_job_and_each_run_of_it(read):
    later = {"Submit": T + 900, "Start": T + 900}
    log = read({"JobID": "5+0"}, {"JobID": "5+1"}, {"JobID": "5+0"} | later, {"JobID": "6_1"})
    assert log.jobs["component_of"].to_list() == ["5", "5", "5#2", None]


def test_a_job_of_under_a_second_ran_only_if_it_had_nodes(read):
    brief = {"Elapsed": "00:00:00", "State": "CANCELLED by 7"}
    log = read(
        brief | {"NodeList": "n1"},
        brief | {"State": "FAILED"},
        brief | {"NodeList": "None assigned", "AllocTRES": "cpu=4"},
        brief,
    )
    assert values(log, "id", "runtime") == [("1", 0.5), ("2", 0.5)]
    assert (log.skipped, log.repaired["under_a_second"]) == ({"never_ran": 2}, 2)


def test_only_a_timeout_was_stopped_by_its_limit(read):
    log = read(*({"Timelimit": "5", "State": s} for s in ("COMPLETED", "FAILED", "TIMEOUT", "")))
    assert log.jobs["may_overrun"].to_list() == [True, True, None, None]


def test_a_runaway_is_skipped_and_named(read):
    running = {"State": "RUNNING", "Timelimit": "01:00:00"}
    log = read(running | {"Elapsed": "200-00:00:00"}, running | {"Elapsed": "01:05:00"})
    assert values(log, "id", "runtime") == [("2", 3900)]
    assert (log.skipped, log.repaired) == ({"runaway": 1}, {"still_running": 1})
    assert log.notices[0].endswith("skipped: 1")


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_a_run_listed_again_is_one_job(read, order):
    records = [("RUNNING", "1:00"), ("RUNNING", "5:00"), ("COMPLETED", "9:00")]
    jobs = [{"JobID": 7, "State": records[n][0], "Elapsed": records[n][1]} for n in order]
    log = read(*jobs)
    assert (values(log, "id", "runtime"), log.skipped) == ([("7", 540)], {"listed_twice": 2})
    assert "still_running" not in log.repaired
    assert values(read(*(job for job in jobs if job["State"] == "RUNNING")), "runtime") == [(300,)]


def test_what_is_not_modelled_is_said(read):
    log = read({"QOS": "low", "ReqTRES": "cpu=4,license/x=1"}, {"QOS": "high", "Reservation": "r"})
    assert ["license/x" in notice for notice in log.notices] == [True]
    assert values(log, "qos", "reservation") == [("low", None), ("high", "r")]


def test_a_delimiter_in_an_account_shifts_no_field(read):
    log = read({"User": "ann", "Account": "a|b", "Partition": "gpu"})
    assert values(log, "user", "vo", "partition", "cpus") == [("ann", "a|b", "gpu", 4)]


def test_ids_saved_as_decimals_are_jobs(read):
    step = {"JobID": "7.0", "Submit": T + 60}
    assert values(read({"JobID": "7.0"}, step, {"JobID": "8.0"}), "id") == [("7",), ("8",)]


def test_a_dump_begins_after_its_stragglers(read):
    span = [{"Submit": T + n * 600, "Start": T + n * 600} for n in range(10)]
    old = {"Submit": T - 20 * DAY, "Start": T - 20 * DAY}
    assert read(old | {"Elapsed": "20-01:00:00"}, *span).begins == T
    assert read(old, *span).begins is None
    assert read(*span).begins is None


def local(day, submit, start, end, elapsed):
    times = {"Submit": submit, "Start": start, "End": end}
    return {name: f"{day}T{time}:00" for name, time in times.items()} | {"Elapsed": elapsed}


def test_the_repeated_hour_is_settled_by_lengths_and_order(read):
    jobs = [
        local("2025-10-26", *times)
        for times in (
            ("01:00", "02:30", "02:10", "40:00"),
            ("02:20", "02:20", "02:30", "10:00"),
            ("02:50", "02:05", "02:15", "10:00"),
            ("02:10", "02:15", "02:25", "10:00"),
            ("02:40", "02:50", "03:00", "10:00"),
        )
    ]
    log = read(*jobs, timezone="Europe/Berlin")
    assert ((log.jobs["submit"] - 1_761_433_200) / 60).to_list() == [0, 80, 110, 130, 160]
    assert ((log.jobs["wait"] / 60).to_list(), log.notices) == ([90, 0, 15, 5, 10], [])
    unzoned = read(*jobs)
    assert "back on about 2025-10-26" in unzoned.notices[0]
    assert unzoned.jobs["wait"].equals(log.jobs["wait"])


@pytest.mark.parametrize("day", ["2025-03-30", "2025-03-09", "2025-10-05"])
def test_a_clock_change_that_shows_is_allowed_for_without_a_zone(read, day):
    ran = local(day, "01:10", "01:10", "03:10", "01:00:00")
    log = read(ran, local(day, "01:50", "03:10", "03:20", "10:00"))
    assert log.jobs["wait"].to_list() == [0, 1200]
    assert log.jobs["submit"][0] % DAY == 4200


def test_a_jump_is_named_until_the_zone_is_right(read):
    job = local("2025-03-28", "01:10", "01:10", "03:10", "01:00:00")
    for zone in (None, "America/Chicago"):
        (notice,) = (log := read(job, timezone=zone)).notices
        assert "forward on about 2025-03-28" in notice
        assert "workload.timezone" in notice
        assert "time_suspended" not in log.repaired
    assert not read(job, timezone="Asia/Jerusalem").notices


@pytest.mark.parametrize(("day", "notices"), [("2025-03-30", 1), ("2025-03-29", 0)])
def test_without_ends_a_jump_shows_as_an_empty_hour(read, day, notices):
    times = [f"{day}T0{hour}:{minute}:00" for hour in (1, 3) for minute in range(10, 30)]
    assert len(read(*({"Submit": time, "Start": time} for time in times)).notices) == notices


def test_a_zone_moves_only_local_times(read):
    log = read({}, {"Submit": "2024-01-01T01:00:00+01:00"}, timezone="Asia/Tokyo")
    assert log.jobs["submit"].to_list() == [T, T]


@pytest.mark.parametrize("zone", ["Europe/Berln", "Europe", "../x", "\0"])
def test_an_unknown_zone_is_refused(read, zone):
    with pytest.raises(peergrid.InputError, match="unknown time zone"):
        read({}, timezone=zone)


FULL = {
    **{"JobID": "7_2", "User": "ann", "Account": "lab", "Partition": "gpu", "QOS": "normal"},
    **{"Reservation": "", "Submit": "2024-01-01T00:00:00", "Eligible": "2024-01-01T00:00:30"},
    **{"Start": "2024-01-01T00:01:00", "End": "2024-01-01T00:11:00", "Elapsed": "00:10:00"},
    **{"Timelimit": "1-00:00:00", "NNodes": 3, "NCPUS": 12},
    "ReqTRES": "billing=12,cpu=12,gres/gpu:a100=3,gres/gpu=3,mem=6G,node=3",
    "AllocTRES": "billing=12,cpu=12,gres/gpu:a100=3,gres/gpu=3,mem=6G,node=3",
    **{"NodeList": "g[01,03],h1", "State": "CANCELLED by 5"},
    **{"Reason": "None", "Constraints": "a|b,ib"},
}
JOB = {
    **{"id": "7_2", "submit": T, "eligible": T + 30, "wait": 60, "runtime": 600, "estimate": DAY},
    **{
        "user": "ann",
        "vo": "lab",
        "qos": "normal",
        "queue": "gpu",
        "partition": "gpu",
        "cpus": 12,
        "nodes": 3,
    },
    **{"memory": 6 * GIB, "gpus": 3, "gpu_type": "a100", "gpu_type_used": "a100"},
    **{"node_list": ["g01", "g03", "h1"], "features": "a&ib|b&ib"},
}


@pytest.mark.parametrize("delimiter", ["|", ",", ";", "\t", " ", ":", "^", "@@", "|;|", "||", "¦"])
@pytest.mark.parametrize("is_closed", [False, True])
def test_the_documented_columns_with_any_delimiter(write, delimiter, is_closed):
    assert sacct.COMMAND.endswith(",".join(FULL))
    text = dump(FULL, delimiter=delimiter).replace("\n", delimiter * is_closed + "\n")
    assert read_log(write(text, "a.txt")).jobs.to_dicts() == [JOB]


def padded(*jobs, **widths):
    def line(cells):
        sized = zip(cells, (widths.get(name, 70) for name in jobs[0]), strict=True)
        return "".join((c[: n - 1] + "+" if len(c) > n else c).rjust(n) + " " for c, n in sized)

    rule = ["-" * widths.get(name, 70) for name in jobs[0]]
    return "\n".join(map(line, [list(jobs[0]), rule, *(map(str, j.values()) for j in jobs)])) + "\n"


def test_fixed_widths_are_read_unless_something_needed_is_cut_off(write):
    job = FULL | {"JobName": "a long name"}
    text = padded(job, job | {"JobID": "7_2.extern"}, JobID=8, State=10, JobName=8)
    assert read_log(write(text * 2, "a.txt")).jobs.to_dicts() == [JOB]
    with pytest.raises(peergrid.InputError, match="line 3: reqtres is cut off, as 'billing=1"):
        read_log(write(padded(job, ReqTRES=10), "a.txt"))
    log = read_log(write(padded(job | {"Account": "laboratory"}, Account=7), "a.txt"))
    assert "the account is cut off" in log.notices[0]


def as_json(version):
    def number(value):
        boxed = {"set": value is not None, "infinite": False, "number": value or 0}
        return boxed if version >= 39 else value

    amounts = [("cpu", None, 12), ("mem", "", 6144), ("energy", "", -2), ("node", "", 3)]
    amounts += [("gres", "gpu", 3), ("gres", "gpu:a100", 3)]
    tres = [dict(zip(("type", "name", "count"), amount, strict=True)) for amount in amounts]
    time = {"submission": T, "eligible": T + 30, "start": T + (60 if version >= 39 else 30)}
    job = {
        **{"job_id": 9, "user": "ann", "account": "lab", "partition": "gpu", "qos": "normal"},
        "time": time | {"end": T + 660, "elapsed": 600, "suspended": 0, "limit": number(1440)},
        "array": {"job_id": 7, "task_id": number(2)},
        "het": {"job_id": 0, "job_offset": number(None)},
        "state": {"current": ["CANCELLED"] if version >= 40 else "CANCELLED"},
        "tres": {"allocated": tres, "requested": tres},
        **{"nodes": "g[01,03],h1", "constraints": "a|b,ib", "steps": [{"time": {}}]},
    }
    waiting = {"job_id": 10, "nodes": "None assigned", "state": {"current": "PENDING"}}
    waiting["time"] = {"submission": T, "eligible": T, "start": 0, "end": 0, "elapsed": 0}
    return json.dumps({"jobs": [job, waiting]}, indent=1)


@pytest.mark.parametrize(("version", "name"), [(37, "a.json"), (39, "a.txt"), (41, "a.json")])
def test_json_of_each_version(write, version, name):
    log = read_log(write(as_json(version) * 2, name))
    assert log.jobs.drop("group").to_dicts() == [JOB]
    assert log.skipped == {"listed_twice": 1, "never_ran": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (as_json(41)[:-9], "not valid JSON"),
        (as_json(41).replace('"job_id": 9', '"job_id": []'), r"sacct --json.*jobs\[0\].job_id"),
    ],
    ids=["cut off", "wrong type"],
)
def test_bad_json_gets_its_cause(write, text, message):
    with pytest.raises(peergrid.InputError, match=message):
        read_log(write(text, "a.json"))


@pytest.mark.parametrize("header", ["job_id,user,submit_time", "JobID,Submit,Elapsed,NCPUS,GPUs"])
def test_other_tables_are_not_taken_for_sacct(header):
    assert sacct.layout_of([header]) is None


def test_a_real_slurms_recording():
    log = read_log(shared("data/slurm/micro/sacct.txt"))
    assert (len(log.jobs), log.repaired, log.begins) == (500, {"under_a_second": 56}, None)
    assert round(log.jobs["wait"].mean()) == 12_301
    assert (log.jobs["gpus"].count(), log.jobs["features"].count()) == (53, 202)


def test_a_real_dump_begins_at_the_midnight_that_it_was_asked_for():
    log = read_log(shared("data/slurm/xdmod-pozidriv.sacct.gz"))
    assert log.begins == pytest.approx(1_483_056_000, abs=3 * 3600)


def test_each_cluster_of_a_dump_is_a_site_unless_a_size_is_stated(write):
    path = write(dump({"Cluster": "east"}, {"Cluster": "west"}, {"Cluster": "west"}), "all.txt")
    sites = peergrid.run(peergrid.load(path), engine="inline").summary["sites"]
    assert {name: site["cpus"] for name, site in sites.items()} == {"all-east": 4, "all-west": 8}
    as_one = peergrid.load(path, set={"site.all.nodes": 12})
    assert list(peergrid.run(as_one, engine="inline").summary["sites"]) == ["all"]


def test_the_last_reason_for_waiting_is_kept(read):
    log = read({"Reason": "None"}, {"Reason": "QOSMaxJobsPerUserLimit"})
    assert values(log, "wait_reason") == [(None,), ("QOSMaxJobsPerUserLimit",)]
