"""The accounting files of PBS, LSF and Grid Engine."""

import json

import pytest

import peergrid
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.readers.workloads.log import Reading

T, GIB = 1_704_067_200, 2**30


@pytest.fixture
def read(write):
    return lambda *lines, **keys: read_log(write("\n".join(lines) + "\n", "log"), Reading(**keys))


def values(log, *names):
    return [tuple(job.get(name) for name in names) for job in log.jobs.to_dicts()]


def has(log, **wanted):
    (found,) = values(log, *wanted)
    assert dict(zip(wanted, found, strict=True)) == wanted


def pbs(more="", kind="E", start=60, end=660, clock="00:11:00", **requests):
    asked = " ".join(f"Resource_List.{k}={v}" for k, v in (requests or {"ncpus": 4}).items())
    times = f"ctime={T} start={T + start}" + (f" end={T + end}" if end else "")
    return f"01/01/2024 {clock};{kind};5.head;user=ann queue=work {times} {asked} {more}"


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        (
            pbs(select="2:ncpus=8:mem=4gb:ngpus=2:gpu_model=A100", place="scatter:excl"),
            {"cpus": 16, "nodes": 2, "memory": 8 * GIB, "gpus": 4, "gpu_type": "a100"}
            | {"exclusive": True},
        ),
        (
            pbs("exec_host=a/0*2+a/1*2", select="2:ncpus=2:ngpus=1", ngpus=2, nodect=2),
            {"cpus": 4, "nodes": 1, "gpus": 2, "node_list": ["a"], "exclusive": None},
        ),
        (
            pbs(nodes="2:ppn=4:gpus=1:exclusive_process:ib:fast", pmem="1gb"),
            {"cpus": 8, "nodes": 2, "gpus": 2, "memory": 8 * GIB, "features": "fast&ib"},
        ),
        (pbs(nodes="1:ppn=2#excl", mem="2gb"), {"memory": 2 * GIB, "exclusive": True}),
        (pbs(f"etime={T + 50}"), {"eligible": T + 50, "wait": 60, "partition": "work"}),
        (pbs("resources_used.walltime=00:04:00"), {"runtime": 240, "suspended": 360}),
        (pbs("resources_used.walltime=00:00:00"), {"runtime": 600}),
        (pbs('account="big lab"'), {"vo": "big lab"}),
        (pbs("account=big lab session=1"), {"vo": "big lab"}),
        (pbs(nodes="2:ppn=2:cpp=4"), {"cpus": 16, "nodes": 2}),
        (pbs("exec_host=a/0-15", ncpus=1, pmem="1gb"), {"cpus": 16, "memory": GIB}),
        (
            pbs("exec_host=login/3", mppwidth=8, mppdepth=4, mppnppn=2),
            {"cpus": 32, "nodes": 4, "node_list": None},
        ),
        (pbs(end=60), {"runtime": 0.5}),
        (pbs("Exit_status=0", ncpus=1, walltime="05:00"), {"may_overrun": True}),
        (pbs("Exit_status=-29", ncpus=1, walltime="05:00"), {"may_overrun": None}),
        (pbs("Exit_status=271", ncpus=1, walltime="05:00"), {"may_overrun": None}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_pbs_fields(read, line, wanted):
    has(log := read(line), **wanted)
    assert not log.notices


@pytest.mark.parametrize("name", ["a;b;E", "'tis", '"a b', "for user=bob", "a queue=x end=1"])
def test_a_pbs_jobs_name_changes_no_other_key(read, name):
    line = pbs("""account="lab" comment=users' """).replace(" queue=", f" jobname={name} queue=")
    has(read(line), user="ann", queue="work", vo="lab", runtime=600, cpus=4)


def test_what_pbs_chunks_lose_is_said(read):
    log = read(pbs(select="1:ncpus=2:model=x+2:ncpus=8"))
    has(log, cpus=18, nodes=3)
    assert "unlike chunks" in log.notices[0]
    assert log.notices[1].endswith("not modelled: model")


@pytest.mark.parametrize(
    "first_run",
    [
        [pbs(kind="R", end=360)],
        [pbs(kind="R", end=360)] * 2,
        [pbs(kind="S", end=None, clock="01:01:00"), "01/01/2024 01:06:00;R;5.head;"],
    ],
)
def test_a_pbs_rerun_is_work_done(read, first_run):
    log = read(*first_run, pbs(start=400, end=1000))
    assert values(log, "id", "runtime", "eligible") == [("5", 300, None), ("5#2", 600, T + 360)]


def lsf(hosts=("2*a", "2*b"), request="", start=T + 60, options=0, status=64, reason=0, **tail):
    tail = {"index": 0, "limits": "3600 0", "ran": 600, "held": -1, "version": "10.1"} | tail
    listed = " ".join([str(len(hosts)), *(f'"{host}"' for host in hosts)])
    line = (
        f'"JOB_FINISH" "{tail["version"]}" {T + 660} 5 1000 {options} 4 {T} 0 0 {start} "ann" '
        f'"work" "{request}" "" "" "login" "/home" "" "" "" "1.5" 1 "any" {listed} {status} 60.0 '
        f'"a name" "echo ""a b"" 3" {"0 " * 19}"" "lab" 0 4 "" "" {tail["index"]} 0 0 "" "" ""'
    )
    if tail["version"] == "5.1":
        return line
    return (
        f'{line} "" 0 "" {reason} "" -1 "" "" "" "" -1 "" "" 16 "" 0 "" "" 1 1032 "0" '
        f'2 a 1 0 1 1 0 b 1 0 1 1 0 {tail["limits"]} 0 "select[type == any] {request}" "" -1 "" '
        f'-1 0 "" 0 0 "" {tail["ran"]} "/home" 0 "" 0.0 0.0 0.0 0.0 0.0 {listed} {tail["held"]} 0'
    )


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        (lsf(), {"id": "5", "submit": T, "wait": 60, "runtime": 600, "estimate": 3600}),
        (lsf(), {"user": "ann", "vo": "lab", "partition": "work", "eligible": None}),
        (lsf(), {"cpus": 4, "nodes": 2, "node_list": ["a", "b"], "exclusive": None}),
        (lsf(hosts="aaab"), {"cpus": 4, "node_list": ["a", "b"]}),
        (lsf(version="5.1", index=3), {"id": "5[3]", "runtime": 600, "estimate": 600}),
        (lsf(limits="-1 4194304"), {"estimate": 600}),
        (lsf(limits="0 1800"), {"estimate": 1800}),
        (lsf(ran=200, held=40), {"runtime": 200, "suspended": 400, "eligible": T + 40}),
        (lsf(options=0x42), {"exclusive": True}),
        (lsf(request="rusage[mem=1024.00:ngpus_physical=2.00]"), {"memory": 2 * GIB, "gpus": 4}),
        (lsf(request="rusage[mem=2GB/task,ngpus_physical=1/job]"), {"memory": 8 * GIB, "gpus": 1}),
        (lsf(request="affinity[core(8)]"), {"cpus": 32, "nodes": 2}),
        (lsf(request="affinity[core(2,exclusive=(core,alljobs))*3:cpubind=core]"), {"cpus": 24}),
        (lsf(request="affinity[thread*2] rusage[mem=1GB/task]"), {"cpus": 8, "memory": 4 * GIB}),
        (lsf(("16*a", "16*b"), "affinity[core(8)]"), {"cpus": 32, "node_list": ["a", "b"]}),
        (lsf(request="1*{affinity[core(5)]} + 3*{select[mem>1]}"), {"cpus": 8}),
        (lsf(request="affinity[socket(1)]").replace('0.0 2 "2*a"', '0.0 2 "30*a"'), {"cpus": 32}),
        (lsf("aaaabb").replace('"lab" 0 4', '"lab" 0 8'), {"cpus": 6, "node_list": ["a", "b"]}),
        (lsf(limits="300 0"), {"may_overrun": True}),
        (lsf(limits="300 0", status=32, reason=5), {"may_overrun": None}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_lsf_fields(read, line, wanted):
    has(read(line), **wanted)


@pytest.mark.parametrize("command", ['"a\n\nb ""c""\nd"', '"echo "a 5 b" 3"', '"5"', '"a; ""b"""'])
def test_an_lsf_jobs_command_shifts_no_field(read, command):
    log = read(lsf().replace('"echo ""a b"" 3"', command))
    has(log, id="5", vo="lab", estimate=3600, cpus=4)
    assert not log.skipped


def test_the_short_form_of_an_lsf_record_keeps_its_limit(read):
    line = lsf(ran=200, held=40).replace('16 "" 0 "" "" 1', '16 "" 1')
    line = line.replace('"" 0 0 "" 200', '"" "" 200').replace(' "" 0.0 0.0 0.0 0.0 0.0', "")
    has(log := read(line), estimate=3600, runtime=200, eligible=T + 40)
    assert not log.notices


def test_an_lsf_record_that_ends_early_gives_what_it_has(read):
    has(read(lsf().partition(' 0 "select')[0]), estimate=3600)
    assert "ends before its run limit" in read(lsf().partition(" 3600")[0]).notices[0]


@pytest.mark.parametrize(
    ("hosts", "asked", "nodes"),
    [("a", "", None), ("ab", "span[ptile=1]", 4), (("9*a", "9*b"), "", None), ("abcdef", "", None)],
)
def test_lsf_hosts_that_contradict_the_jobs_size_are_left_out(read, hosts, asked, nodes):
    has(log := read(lsf(hosts, asked)), cpus=4, nodes=nodes, node_list=None)
    assert "do not add up to numProcessors" in log.notices[0]


def test_every_lsf_record_is_accounted_for(read):
    log = read(f'"JOB_RESIZE" "10.1" {T} 5', lsf(), lsf(), lsf(hosts=(), start=0), split="queue")
    has(log, part="work")
    assert log.skipped == {"not_an_end_record": 1, "listed_twice": 1, "never_ran": 1}


def test_what_lsf_requests_lose_is_said(read):
    log = read(lsf(request="select[avx && mem>5] rusage[mem=5:matlab=1]"))
    assert log.notices[0].endswith("not modelled: avx, matlab")
    assert "in MB" in log.notices[1]


def sge(category="NONE", slots=1, pe="NONE", task=0, step="NONE", host="a", unit=1, **more):
    more = {"start": T + 60, "end": T + 660, "ending": "0:0", "tail": ":0:0"} | more
    times = ":".join(str(time * unit) for time in (T, more["start"], more["end"]))
    return (
        f"all.q:{host}:staff:ann:name:5:sge:0:{times}:{more['ending']}:600{':0' * 17}:lab:dept:"
        f"{pe}:{slots}:{task}:1.0:0.0:0.0:{category}:0.000000:{step}:100.000000{more['tail']}"
    )


def sge_json(**more):
    times = {"submission_time": T, "start_time": T + 60, "end_time": T + 660}
    record = {"job_number": 5, "task_number": 0, "owner": "ann", "qname": "all.q", "slots": 1}
    record |= {"hostname": "a", "project": "lab", "failed": 0, "exit_status": 0, "usage": {}}
    return json.dumps(record | {name: time * 10**6 for name, time in times.items()} | more)


@pytest.mark.parametrize(
    "line",
    [
        sge("-U staff -l h_rt=3600,h_vmem=2G"),
        sge("-l h_rt=1:00:00,mem_free=2048M,h_vmem=9G -soft -l gpu=1", tail=""),
        sge("-l h_vmem=2G,h_rt=01:00:00", unit=1000, tail=":0:0:NONE:NONE:0:0:qsub a:600.1"),
        sge_json(category="-l h_rt=3600,h_vmem=2G"),
    ],
    ids=["plain", "short", "milliseconds", "json"],
)
def test_each_form_of_grid_engines_records(read, line):
    log = read("# Version: 8.1.9", "# ", line)
    has(log, id="5", submit=T, wait=60, runtime=600, estimate=3600, cpus=1, memory=2 * GIB)
    has(log, user="ann", vo="lab", partition="all.q", node_list=["a"], gpus=None)
    assert not log.notices


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        (sge("-l gpu=2,h_vmem=1g", 4, "smp", 3), {"id": "5.3", "memory": 4e9, "gpus": 2}),
        (sge("-l exclusive=true", 4, "smp"), {"nodes": 1, "exclusive": True}),
        (sge("-l h_rt=INFINITY", 64, "mpi"), {"cpus": 64, "node_list": None, "estimate": 600}),
        (sge("-binding linear:8"), {"cpus": 8, "node_list": ["a"]}),
        (sge("-binding linear_automatic 4 0 0 0 NULL", 4, "smp"), {"cpus": 4}),
        (sge("-binding linear_per_task 2 0 0 0 NULL", 4, "mpi"), {"cpus": 8}),
        (sge("-binding set explicit:0,0:0,1:1,0"), {"cpus": 3}),
        (sge("-binding no_job_binding 0 0 0 0 no_explicit_binding"), {"cpus": 1}),
        (sge("-l h_vmem=1G -bamount 4 -bunit C", 2, "mpi"), {"cpus": 8, "memory": 2 * GIB}),
        (sge("-bamount 6 -btype host", 2, "smp"), {"cpus": 6}),
        (
            sge_json(
                slots=4,
                category="-scope global -hard -l h_rt=900,h_vmem=1G -scope global -soft -l gpu=9 "
                "-scope master -hard -l h_rt=60,h_vmem=8G",
            ),
            {"memory": 11 * GIB, "estimate": 900, "gpus": None},
        ),
        (
            sge("-scope master -hard -l mem=8G -scope slave -hard -l mem=2G,gpu=1", 4, "mpi"),
            {"memory": 14 * GIB, "gpus": 3},
        ),
        (sge("-l h_rt=300"), {"may_overrun": True}),
        (sge("-l h_rt=300", ending="37:137"), {"may_overrun": None}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_grid_engine_fields(read, line, wanted):
    has(read(line), **wanted)


@pytest.mark.parametrize(
    "names", ["step:2:5:sge", "a::b:5:sge", f"at:{T}:0:5:0", "name:5:lab:x", "1:2:3:4:5:6"]
)
def test_colons_in_a_grid_engine_name_or_account_shift_no_field(read, names):
    log = read(sge("-l h_rt=1:00:00", 2).replace("name:5:sge", names))
    has(log, id="5", submit=T, runtime=600, cpus=2, estimate=3600, vo="lab")


def test_the_tasks_of_a_parallel_job_only_name_its_hosts(read):
    parallel = {"category": "-l arch=x", "slots": 8, "pe": "mpi"}
    log = read(sge(**parallel, step="1.b", host="b"), sge(**parallel), sge(start=0, end=0))
    has(log, cpus=8, nodes=2, node_list=["a", "b"])
    assert log.skipped == {"job_step": 1, "never_ran": 1}
    assert log.notices == ["log: for 1 of its jobs, these requests are not modelled: arch"]


@pytest.mark.parametrize("line", [lsf(), sge(), sge_json()], ids=["lsf", "colons", "json"])
def test_a_record_that_is_cut_off_is_named(read, line):
    with pytest.raises(peergrid.InputError, match="line 2: the record is cut off"):
        read(line, line[:90])


@pytest.mark.parametrize("line", [pbs(), lsf(), sge()], ids=["pbs", "lsf", "grid engine"])
def test_each_log_runs(write, line):
    result = peergrid.run(peergrid.load(write(line, "north")), engine="inline")
    assert result.jobs.select("start", "finish").rows() == [(0, 600)]
