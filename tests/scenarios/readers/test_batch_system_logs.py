import gzip
import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import peergrid
from peergrid.scenarios.readers import files
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.setup.setup import set_up
from tests.helpers import shared

HEADER = "JobID|JobName|User|Submit|Start|Elapsed|Timelimit|NCPUS|State|Comment"
T0, T1 = "2024-01-01T00:00:00", "2024-01-01T00:01:00"
EPOCH = 1_704_067_200


def row(id_=1, name="x", start=T1, limit="01:00:00", state="COMPLETED", comment="", cpus=4):
    return f"{id_}|{name}|ann|{T0}|{start}|00:10:00|{limit}|{cpus}|{state}|{comment}"


def dump(*rows):
    return "\n".join([HEADER, *rows]) + "\n"


CLEAN = dump(row(1), row(2))
ROWS = [(id_, "ann", EPOCH, 60, 600, 3600, 4) for id_ in "12"]


def cells(log):
    return log.jobs.select("id", "user", "submit", "wait", "runtime", "estimate", "cpus").rows()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "$ sacct -P\n\n" + CLEAN.replace(HEADER, HEADER.upper()) + "\n\n",
        CLEAN.replace("\n", "|\n"),  # --parsable
        CLEAN.replace("|", "\t"),
        CLEAN.replace("|", ",").replace(",x,", ',"a, b",').replace("T00", " 00"),
        CLEAN.replace(T0, str(EPOCH)).replace(T1, str(EPOCH + 60)),
        dump(row(1)) + dump(row(2)),
        dump(row(1, name="a|b|c"), row(2, comment="x || y")),
        dump(row(1, name="a|b", comment="c|d"), row(2, name='say "hi')),
        dump(row(1, name="two\nlines"), row(2, name="a|\n|b\nc\n\n7")),
        dump(row(1, comment="last\ncolumn|too"), row(2, name="and\nthen", comment="a\n12")),
        dump(row(1, state="CANCELLED by 1060"), row(2, name="caf\xe9")).encode("latin-1"),
    ],
)
def test_sacct_as_it_really_comes(write, text):
    assert cells(read_log(write(text, "dump"))) == ROWS


@pytest.mark.parametrize(
    ("limit", "seconds"),
    [
        ("30:00", 1800),
        ("45", 2700),
        ("2-12", 216_000),
        ("2-12:30", 217_800),
        ("1-00:00:01", 86_401),
        ("UNLIMITED", 600),
        ("Partition_Limit", 600),
        ("", 600),
    ],
)
def test_slurms_time_limits(write, limit, seconds):
    assert read_log(write(dump(row(limit=limit)), "a.sacct")).jobs["estimate"][0] == seconds


def test_every_sacct_row_is_accounted_for(write):
    rows = [row("7_1"), row("7_1.batch"), row("7_1.0"), row("7_[2-9%4]", start="Unknown")]
    rows += [row(8, state="REQUEUED"), row(8), row(9, start="None"), row("10+0", cpus="2K")]
    log = read_log(write(dump(*rows), "a.txt"))
    assert log.jobs.select("id", "cpus").rows() == [
        ("7_1", 4),
        ("8", 4),
        ("8#2", 4),
        ("10+0", 2048),
    ]
    assert log.skipped == {"job_step": 2, "never_ran": 2}
    assert log.repaired == {"repeated_id": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + row(3)[:40], "line 4: its 5 fields do not fit"),
        (CLEAN.replace("00:10:00", "soon"), "line 2, elapsed: 'soon'"),
        (dump(row(cpus=-4)), "line 2, ncpus"),
        (CLEAN.replace("|Submit", "|Eligible"), "has no Submit"),
        ("JobID    JobName  Partition  AllocCPUS\n-----\n", "--parsable2"),
        (row(1), "has no header"),
        (f"JobID|Comment|NCPUS|JobName|Submit|Elapsed\n1|a|2|3|b|{T0}|1:00\n", "which is ncpus"),
    ],
)
def test_bad_sacct_output_gets_its_cause(write, text, message):
    with pytest.raises(peergrid.InputError, match=message):
        read_log(write(text, "a.log"))


@pytest.mark.parametrize(
    ("qos", "tres", "memory"), [("normal|", "cpu=8|cpu=8", "2Gc"), ("", "gpu:1|cpu=8", "8Gn")]
)
def test_xdmods_columns_need_no_header(write, qos, tres, memory):
    line = f"5|5|c|p|{qos}acct|g|1|ann|2|{T0}|{T0}|{T1}|{T1}|00:10:00|0:0|FAILED|2|8|8|{memory}|"
    jobs = read_log(write(f"{line}{tres}|1:00:00|n[1-2]|a|b\n", "x.log")).jobs
    wanted = {"vo": "acct", "queue": "p", "user": "ann", "cpus": 8, "memory": 2**34}
    assert jobs.select(*wanted).to_dicts() == [wanted]


def test_jobs_of_a_slurm_site_share_nodes(write):
    keys = {"site.a.nodes": 1, "site.a.cpus_per_node": 8}
    for allocate, starts in (({}, [0, 0]), ({"scheduler.allocate": "nodes"}, [0, 600])):
        scenario = peergrid.load(write(CLEAN, "a.sacct"), set=keys | allocate)
        assert peergrid.run(scenario, engine="inline").jobs["start"].to_list() == starts


def pbs(id_, request, kind="E", start=EPOCH + 60):
    times = f"ctime={EPOCH} qtime={EPOCH + 5} start={start} end={EPOCH + 660}"
    limit = "Resource_List.walltime=01:00:00"
    return (
        f"01/01/2024 00:11:00;{kind};{id_}.server;user=ann jobname=a b {times} {limit} {request}\n"
    )


@pytest.mark.parametrize(
    "request_",
    [
        "Resource_List.ncpus=4",
        "Resource_List.ncpus=1 Resource_List.nodes=2:ppn=2",
        "Resource_List.nodes=n1:ppn=3+1",
        "Resource_List.select=2:mem=1gb:ncpus=2",
        "exec_host=a/0*2+b/0*2",
        "exec_host=a/0-1,5+b/3",
    ],
)
def test_pbs_end_records_are_jobs(write, request_):
    text = pbs(1, request_, "S") + pbs(1, request_) + pbs(2, request_)
    log = read_log(write(text + pbs("3[]", request_) + pbs(4, request_, start=0), "20240101"))
    assert cells(log) == ROWS
    assert log.skipped == {"not_an_end_record": 1, "array_parent": 1, "never_ran": 1}


def test_a_pbs_log_that_is_cut_off_says_so(write):
    with pytest.raises(peergrid.InputError, match="line 1: the record is cut off"):
        read_log(write(pbs(1, "").partition(" Resource")[0][:-4], "pbs.log"))


def batsim(profile, **job):
    jobs = [{"id": 1, "subtime": 3, "res": 2, "profile": "p", **job}]
    return json.dumps({"nb_res": 8, "jobs": jobs, "profiles": {"p": profile}})


@pytest.mark.parametrize("kind", ["delay", "DelayProfile"])
def test_batsim_delay_profiles(write, kind):
    log = read_log(write(batsim({"type": kind, "delay": 9.5}, walltime=-1), "w.json"))
    assert log.jobs.select("submit", "runtime", "estimate", "cpus").rows() == [(3, 9.5, 9.5, 2)]
    assert log.cpus == 8


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (batsim({"type": "parallel"}), "job 1: profile 'p', of type 'parallel'"),
        (batsim({"type": "delay", "delay": float("nan")}), "delay"),
        (batsim({"type": "delay", "delay": 1}, res=-2), r"jobs\[0\].res"),
        (batsim({"type": "delay", "delay": 1})[:-1], "not valid JSON"),
    ],
)
def test_bad_batsim_files_get_their_cause(write, text, message):
    with pytest.raises(peergrid.InputError, match=message):
        read_log(write(text, "w.json"))


def test_parquet_columns_mean_what_they_do_in_csv(tmp_path):
    table = {"Job ID": [1.0, 2.0], "user": "ann", "Submit": datetime(2024, 1, 1, tzinfo=UTC)}
    table |= {"wait": 60, "Run Time": timedelta(minutes=10), "estimate": "1h", "cpus": 4.0}
    pl.DataFrame(table | {"nested": [{"a": 1}] * 2}).write_parquet(path := tmp_path / "w.parquet")
    assert cells(read_log(path)) == ROWS
    pl.DataFrame(table | {"cpus": [4.0, None]}).write_parquet(path)
    with_empty_cell = cells(read_log(path))
    pl.DataFrame(table | {"cpus": [4.0, float("nan")]}).write_parquet(path)
    assert cells(read_log(path)) == with_empty_cell != ROWS
    pl.DataFrame(table | {"cpus": [4.0, float("inf")]}).write_parquet(path)
    with pytest.raises(peergrid.InputError, match="row 2, cpus: 'inf'"):
        read_log(path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(peergrid.InputError, match="not a readable Parquet table"):
        read_log(path)


@pytest.mark.parametrize(
    ("limit", "byte", "message"),
    [
        ("MAX_FILE_BYTES", b"\n", "bytes, unpacked"),
        ("MAX_LINES", b"\n", "lines"),
        ("MAX_LINE_BYTES", b"0", "bytes in a line"),
    ],
)
def test_files_past_a_limit_are_refused(write, monkeypatch, limit, byte, message):
    monkeypatch.setattr(files, limit, 2_000_000)
    with pytest.raises(peergrid.InputError, match=f"over the limit of 2,000,000 {message}"):
        read_log(write(gzip.compress(byte * 4_000_000), "w.swf.gz"))


def test_too_many_jobs_are_refused_before_any_is_drawn(scenario):
    bag = {"model": "bag", "jobs": 10**6, "runtime": 1}
    with pytest.raises(peergrid.InputError, match="1,000,000,000 jobs; the limit"):
        set_up(scenario({"a": {"nodes": 1, "count": 1000, "workload": bag}}))


def test_files_of_one_name_are_told_apart_by_their_folders(write, tmp_path):
    for folder in ("north", "south"):
        (tmp_path / folder).mkdir()
    scenario = peergrid.load(write(CLEAN, "north/jobs.txt"), write(CLEAN, "south/jobs.txt"))
    assert set_up(scenario).grid.names == ["north-jobs", "south-jobs"]


@pytest.mark.parametrize(
    ("name", "rows", "jobs"),
    [
        ("slurm/xdmod-pozidriv.sacct.gz", 11_704, 11_285),
        ("slurm/ubccr-sacct_dump2110.log", 7, 1),
        ("pbs/hpc2010-20101213.log", 494, 153),
        ("batsim/test_delays.json", 10, 10),
    ],
)
def test_public_samples(name, rows, jobs):
    log = read_log(shared(f"data/{name}"))
    assert len(log.jobs) + log.skipped.total() == rows
    assert len(log.jobs) == jobs
