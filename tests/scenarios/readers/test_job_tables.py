"""Job tables under our headings, and under those of other tools. The rows are all made up."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import peergrid
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.readers.workloads.log import Reading
from peergrid.scenarios.spec.fields import features
from tests.helpers import column, job, shared

NOON = datetime(2024, 5, 6, 12, tzinfo=UTC)
T = NOON.timestamp()
TIMES = "2024-05-06 12:00:00,2024-05-06 12:01:00,2024-05-06 12:11:00"
RAN = {"submit": T, "wait": 60, "runtime": 600}


@pytest.fixture
def read(write):
    def table(text, timezone=None, split=None, **columns):
        reading = Reading(split, timezone, tuple(columns.items()))
        return read_log(write(text), reading)

    return table


def first(log, expected):
    return {name: log.jobs[name].to_list()[0] for name in expected}


def test_resources_come_out_in_one_form(read):
    log = read(
        "submit,eligible,start,end,cpus,gpus,gpu_type,nodes,partition,features,exclusive,node_list\n"
        '0,30,60,660,8,2,A100,2,"gpu, long",ib & (a|b),yes,n[08-09]\n'
        "5,5,5,6,1,0,,,,,,\n"
    )
    assert log.jobs.drop("id", "submit", "estimate").to_dict(as_series=False) == {
        "eligible": [30, None],
        "wait": [60, 0],
        "runtime": [600, 1],
        "cpus": [8, 1],
        "gpus": [2, None],
        "gpu_type": ["a100", None],
        "nodes": [2, None],
        "partition": ["gpu,long", None],
        "features": ["ib&a|ib&b", None],
        "exclusive": [True, None],
        "node_list": [["n08", "n09"], None],
    }
    assert log.notices == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param(
            "job_id,user,vc,gpu_num,cpu_num,node_num,state,submit_time,start_time,end_time,"
            f"duration,queue\n7,u,v,16,64,2,FAILED,{TIMES},660,60",
            RAN | {"id": "7", "gpus": 16, "cpus": 64, "nodes": 2},
            id="Helios and Acme",
        ),
        pytest.param(
            ",job,user,project,state,gpu_num,cpu_num,node_num,submit_time,wait_time,run_time,"
            f"wall_time,node_hour,new_status\n0,7,3.0,4.0,0,0,0,128.0,{T},60.0,600.0,500.0,1,Pass",
            RAN
            | {"id": "7", "user": "3", "vo": "4", "estimate": 500, "may_overrun": True}
            | {"cpus": 128, "nodes": 128, "exclusive": True},
            id="lumos",
        ),
        pytest.param(
            "JOB_NAME,COBALT_JOBID,QUEUED_TIMESTAMP,START_TIMESTAMP,END_TIMESTAMP,USERNAME_GENID,"
            "QUEUE_NAME,WALLTIME_SECONDS,RUNTIME_SECONDS,NODES_REQUESTED,NODES_USED,CORES_USED\n"
            f"7.theta,7,{TIMES},3,debug,1800.0,600.0,3.0,4.0,256.0",
            RAN | {"id": "7", "queue": "debug", "estimate": 1800, "nodes": 4, "cpus": 256},
            id="ALCF",
        ),
        pytest.param(
            "id,job_id,account,partition,wallclock_req,processors_req,nodes_req,gpus_req,mem_req,"
            f"submit_time,start_time,end_time\n1,7,p,short,0 days 01:00:00,36,1,2,900,{TIMES}",
            RAN | {"id": "1", "estimate": 3600, "cpus": 36, "gpus": 2, "partition": "short"},
            id="NREL",
        ),
        pytest.param(
            "jid,usr,cnumr,cnumat,nnumr,nnuma,elpl,adt,sdt,edt,duration,exit state\n"
            f"j7,u,48,96,1,2,7200.0,{TIMES},600.0,completed",
            RAN | {"id": "j7", "user": "u", "cpus": 96, "nodes": 2, "estimate": 7200},
            id="F-DATA",
        ),
        pytest.param(
            "id_job,nodes_alloc,nodelist,cpus_req,constraints,mem_req,timelimit,time_submit,"
            "time_eligible,time_start,time_end,tres_alloc,job_type\n"
            f"7,2,\"['r1-n1', 'r2-n5']\",40,xeon-g6,9223372036854784308,720,{T:.0f},0,"
            f'{T + 60:.0f},{T + 660:.0f},"1=40,2=1024,4=2,1002=4",OTHER',
            RAN
            | {"gpus": 4, "memory": 2**30, "estimate": 43200, "features": "xeon-g6"}
            | {"node_list": ["r1-n1", "r2-n5"]},
            id="SuperCloud",
        ),
        pytest.param(
            "name,cpu_milli,memory_mib,num_gpu,gpu_milli,pod_phase,creation_time,deletion_time,"
            "scheduled_time\np,3152,1024,1,220,Running,10,670,70",
            RAN | {"submit": 10, "cpus": 4, "gpus": 0.22, "memory": 2**30},
            id="Alibaba's pods",
        ),
        pytest.param(
            "job_id,submit_time,duration,num_cpu,num_gpu,gpu_type\n7,10,600,6.0,0.25,T4",
            {"submit": 10, "runtime": 600, "cpus": 6, "gpus": 0.25, "gpu_type": "t4"},
            id="a shared GPU",
        ),
        pytest.param(
            "Submit Time;Duration (min);Node Count;Cores per node;GPUs per node;Mem per CPU [GiB]\n"
            "0;1,5;2;8;4;2",
            {"runtime": 90, "cpus": 16, "gpus": 8, "memory": 32 * 2**30},
            id="units and shares",
        ),
        pytest.param(
            f"submit,start,end,gpus\n{T * 1000:.0f},{T * 1000 + 6e4},{T * 1000 + 66e4},2",
            RAN | {"cpus": 1, "gpus": 2},
            id="milliseconds",
        ),
        pytest.param(
            "submit_time,elapsed,ncpus,nodes\n0,5,4,n[1-2]",
            {"nodes": 2, "node_list": ["n1", "n2"]},
            id="names under nodes",
        ),
    ],
)
def test_other_headings(read, text, expected):
    assert first(read(text), expected) == expected


def test_typed_parquet_in_the_shape_of_pm100(tmp_path):
    moments = {"submit_time": 0, "eligible_time": 30, "start_time": 60, "end_time": 660}
    table = {name: [NOON + timedelta(seconds=after)] for name, after in moments.items()}
    table |= {"job_id": [7], "job_state": ["COMPLETED"], "nodes": [[900]], "time_limit": [1440]}
    table |= {"num_cores_req": [4], "num_cores_alloc": [128], "num_nodes_alloc": [1]}
    pl.DataFrame(table | {"power": [[1.5, 2.5]]}).write_parquet(tmp_path / "t.parquet")
    expected = RAN | {"eligible": T + 30, "estimate": 86400, "cpus": 128, "node_list": ["900"]}
    assert first(read_log(tmp_path / "t.parquet"), expected) == expected


def test_a_notice_says_what_was_taken_and_our_names_win(read):
    log = read("submit_time,runtime,duration,cores_requested,cores_used\n0,5,6,1,2")
    assert first(log, ["runtime", "cpus"]) == {"runtime": 5, "cpus": 2}
    assert "read submit_time as submit, cores_used as cpus" in log.notices[0]
    assert "not used: duration, cores_requested" in log.notices[1]


@pytest.mark.parametrize(("limit", "estimate"), [("60", 3600), ("2000", 2000), ("1:00:00", 3600)])
def test_the_run_times_tell_the_unit_of_a_time_limit(read, limit, estimate):
    log = read(f"submit_time,duration,cpus,time_limit\n0,3000,1,{limit}")
    assert log.jobs["estimate"].item() == estimate
    assert ("time_limit in minutes" in log.notices[0]) == (limit == "60")


def test_other_columns_do_not_change_or_break_a_table_with_our_headings(read):
    log = read(
        "submit,runtime,cpus,walltime,start,gpus,features,nodes,state,state\n"
        "0,5,2,1,at once,some,[a*2],99999999999,x,y"
    )
    assert log.jobs.rows(named=True) == [
        {"submit": 0, "runtime": 5, "cpus": 2, "id": "1", "estimate": 5}
    ]
    notices = "\n".join(log.notices)
    assert "gpus is left out: line 2" in notices
    assert "workload.columns.estimate=walltime" in notices


def test_the_scenario_maps_the_rest(write):
    table = write("Eingang;Dauer;Kerne;RAM;user\n0;2;4;512;ann\n0;1;4;1GB;bob\n")
    columns = {"submit": "eingang", "runtime": "Dauer in hours", "cpus": "Kerne"}
    columns |= {"memory": "RAM in MiB", "user": ""}
    result = peergrid.run(peergrid.load(table, set={"workload.columns": columns}), engine="inline")
    assert result.jobs.select("finish", "user").rows() == [(7200, None), (10800, None)]
    log = read_log(table, Reading(columns=tuple(columns.items())))
    assert log.jobs["memory"].to_list() == [2**29, 1e9]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "no column named submit.*--set workload.columns.submit=HEADING"),
        ({"sumbit": "when"}, "unknown column 'sumbit': did you mean 'submit'"),
        ({"submit": "whem"}, "columns.submit: unknown heading 'whem': did you mean 'when'"),
        ({"submit": "when in GB"}, "'GB' is no unit for submit"),
        ({"submit": "when", "gpus": "note"}, "line 2, note: 'x' is not a count"),
    ],
)
def test_a_wrong_mapping_gets_its_fix(read, columns, message):
    with pytest.raises(peergrid.InputError, match=message):
        read("when,runtime,cpus,note\n0,5,1,x", **columns)


def test_a_job_that_started_is_one_however_brief(read):
    rows = ["a,0,9,9,1,FAILED", "b,0,,,1,PENDING", "c,0,7,7,1,CANCELLED by 5", "d,0,-1,8,1,FAILED"]
    log = read("\n".join(["id,submit,start,end,cpus,state", *rows]))
    assert log.jobs.select("id", "wait", "runtime").rows() == [("a", 9, 0.5)]
    assert log.skipped == {"never_ran": 3}


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        (["COMPLETED", "FAILED", "TIMEOUT"], [True, True, None]),
        (["Pass", "Failed", "Killed"], [True, None, None]),
    ],
)
def test_a_state_says_whether_the_limit_stopped_a_job(read, states, expected):
    log = read("submit,runtime,cpus,estimate,state\n" + "".join(f"0,9,1,5,{s}\n" for s in states))
    assert log.jobs["may_overrun"].to_list() == expected


def test_slurms_numbered_states_are_read_in_its_own_table(read):
    header = "id_job,cpus_req,timelimit,time_submit,duration,tres_alloc,job_type,state\n"
    log = read(header + "1,1,1,0,90,1=1,x,3\n2,1,1,0,90,1=1,x,6\n")
    assert log.jobs["may_overrun"].to_list() == [True, None]


def test_dates_without_a_zone_are_in_the_scenarios(read):
    text = (
        "submit,start,end,elapsed,cpus\n2025-03-30 01:30,2025-03-30 01:30,2025-03-30 03:30,1h,1\n"
    )
    text += "2025-03-30 03:10,2025-03-30 03:30,2025-03-30 03:31,1m,1\n"
    zoned = read(text, "Europe/Berlin")
    assert zoned.jobs["submit"].diff()[1] == 2400
    assert not any("jumps" in notice for notice in zoned.notices)
    unzoned = read(text)
    assert unzoned.jobs["submit"].diff()[1] == 2400
    assert any("jumps an hour forward" in notice for notice in unzoned.notices)


def test_epoch_seconds_share_a_calendar_with_dates(write):
    a = write(f"submit,runtime,cpus\n{T + 90:.0f},5,1\n", "a.csv")
    b = write("submit,runtime,cpus\n2024-05-06T12:00:00Z,5,1\n", "b.csv")
    assert column(peergrid.run(peergrid.load(a, b), engine="inline"), "submit") == [90, 0]


@pytest.mark.parametrize("split", ["Project", "vo"])
def test_a_table_splits_by_either_name_of_a_column(read, split):
    log = read("submit_time,duration,cores,project\n0,5,1,p", split=split)
    assert log.jobs["part"].to_list() == ["p"]


@pytest.mark.parametrize(
    ("text", "form"),
    [("a", "a"), ("a, b c", "a&b&c"), ("a&b | c", "a&b|c"), ("(a|b)&(c|a)", "a&c|a|b&c|b&a")],
)
def test_features_are_multiplied_out(text, form):
    assert features(text) == form


@pytest.mark.parametrize("text", ["a|", "(a", "a)", "a&&b", "a*2", "(" * 999, "(a|b)" * 40])
def test_features_that_cannot_be_read(text):
    with pytest.raises(ValueError, match="features"):
        features(text)


def test_a_workload_gives_defaults_in_the_same_form():
    bag = {"model": "bag", "jobs": 1, "runtime": 1, "gpus": 2, "gpu_type": "A100"}
    bag |= {"partition": ["a", "b"], "features": "ib & (x | y)", "exclusive": True}
    sites = [{"name": "s", "nodes": 1, "workload": bag}]
    source = peergrid.load("demo", set={"site": sites}).site[0].workload
    assert (source.gpu_type, source.partition, source.features) == ("a100", "a,b", "ib&x|ib&y")


def test_the_reported_table_with_other_headings():
    table = shared("cases/reported/other-headings.csv")
    assert column(peergrid.run(peergrid.load(table), engine="inline"), "start") == [0, 3600]


def test_thetagpu_needs_no_settings():
    log = read_log(shared("data/tables/thetagpu-2023.csv.gz"))
    assert (len(log.jobs) + log.skipped.total(), log.dated) == (22_606, True)
    assert log.jobs["wait"].mean() == pytest.approx(4593, abs=1)
    assert log.jobs["gpus"].equals(log.jobs["nodes"])


def test_expressions_know_a_jobs_gpus_and_nodes(run):
    jobs = [job(0, 5, 2, gpus=gpus, nodes=nodes) for gpus, nodes in ((2, 2), (1, 1), (0, 2))]
    site = {"node_types": [{"name": "g", "count": 2, "cpus": 2, "gpus": 1}], "jobs": jobs}
    result = run({"a": site | {"requirements": "job.gpus > 0 and job.nodes == 2"}})
    assert column(result, "state") == ["completed", "rejected", "rejected"]


def test_a_time_limit_that_cannot_be_read_is_never_dropped(read):
    header = "submit_time,duration,cpus,time_limit\n"
    assert read(header + "0,5,1,UNLIMITED").repaired == {"no_estimate": 1}
    with pytest.raises(peergrid.InputError, match=r"line 2, time_limit: .* thousands"):
        read(header + '0,5,1,"7,200"')


def test_gpus_under_a_common_heading_count_beside_our_own_names(write):
    assert read_log(write("submit,runtime,cpus,num_gpus\n0,5,1,2\n")).jobs["gpus"][0] == 2
