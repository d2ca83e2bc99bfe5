import gzip

import pytest

import peergrid
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.setup.setup import set_up
from tests.helpers import column, shared

CLEAN = "id,submit,runtime,cpus\n1,0,90,2\n2,1.5,3600,4\n"
ROWS = [("1", 0, 90, 2), ("2", 1.5, 3600, 4)]


def swf(job, submit, runtime, used=1, asked=-1, estimate=-1, wait=-1, partition=-1):
    request = f"{asked} {estimate} -1"
    return f"{job} {submit} {wait} {runtime} {used} -1 -1 {request} 1 7 1 1 1 {partition} -1 -1\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n1,", "\n1.0,").replace("\n2,", "\n2.0,"),
        CLEAN.replace(",", " , "),
        "sep=;\n" + CLEAN.replace(",", ";").replace("1.5", "1,5"),
        "Jobs, March\n\n" + CLEAN.replace("\n1", "\n,,,\n1") + "\n\n",
        'CPUs,Run Time,note,Submit,ID\n2,00:01:30,"a, b",0,1\n4.0,1h,,1.5,2',
        CLEAN.replace("3600", "3 600").replace("\n2", "\nid,submit,runtime,cpus\n2"),
    ],
)
def test_tables_as_people_save_them(write, text):
    assert read_log(write(text)).jobs.select("id", "submit", "runtime", "cpus").rows() == ROWS


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (CLEAN.replace("cpus", "width"), "w.csv", "no column named cpus"),
        (CLEAN.replace("3600", "soon"), "w.csv", "line 3, runtime: 'soon' is not a duration"),
        (CLEAN.replace("3600", "NaN"), "w.csv", "line 3, runtime"),
        (CLEAN.replace("3600", "30:00"), "w.csv", "could be hours or minutes"),
        (CLEAN.replace("3600", '"3,600"'), "w.csv", "could have thousands or decimals"),
        (CLEAN.replace("3600", "3,600"), "w.csv", "line 3: has 5 cells under 4 headings"),
        ("submit|runtime|cpus\n0|1,5|1\n0|3.600|1\n", "w.csv", "could have thousands or decimals"),
        (CLEAN.replace("3600", "1e30"), "w.csv", "over the limit"),
        (CLEAN.replace(",4", ",-4"), "w.csv", "line 3, cpus"),
        (CLEAN.replace("\n1", '\n"1'), "w.csv", "quote is not closed"),
        (CLEAN.replace(",0,", ",01/02/2024,"), "w.csv", "the day or the month first"),
        (CLEAN.encode("utf-16"), "w.csv", "save it as UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "w.csv.gz", "not a whole gzip file"),
        (swf(1, 0, 5) + "2 0 5\n", "w.swf", "line 2: has 3 fields and not 18"),
        (
            swf(1, 0, 5) + swf(2, 0, 5).strip() + " " + swf(3, 0, 5),
            "w.swf",
            "line 2: has 36 fields",
        ),
        ("; note\n" + swf(1, 0, "nan"), "w.swf", "line 2: 'nan' is not a number"),
        (b"PK\3\4\0\0", "w.xlsx", "not a readable workbook"),
        ("id,submit,runtime,cpus,x\n1,0,9,1,\n2,3,0,9,1,\n", "w.csv", "line 3: has more cells"),
        ("", "w.csv", "there are no jobs to run"),
        ("; MaxProcs: 8\n", "w.swf", "there are no jobs to run"),
        (swf(1, 0, 0), "w.swf", "1 never ran"),
    ],
)
def test_bad_files_get_their_cause(write, content, name, message):
    with pytest.raises(peergrid.InputError, match=name) as error:
        set_up(peergrid.load(write(content, name)))
    assert message in str(error.value)


def test_swf_rows_are_all_accounted_for(write):
    text = "; MaxNodes: 2\n; MaxProcs: 8 (batch only)\n" + swf(
        1, 50, 10, used=2, asked=4, estimate=20
    )
    text += swf(2, 0, 10.5, used=3) + swf(3, 0, -1) + swf(4, 0, 9, used=-1) + swf(5, -1, 9)
    result = peergrid.run(
        peergrid.load(write(gzip.compress(text.encode()), "a.b.swf.gz")), engine="inline"
    )
    rows = result.jobs.select("job", "home", "cpus", "finish", "user").rows()
    assert rows == [("2", "a.b", 3, 10.5, "7"), ("1", "a.b", 4, 60, "7")]
    assert result.summary["skipped"] == {"never_ran": 1, "no_processors": 1, "no_submit_time": 1}
    assert result.summary["repaired"] == {"no_estimate": 1}
    assert result.summary["sites"]["a.b"]["nodes"] == 8


@pytest.mark.parametrize(
    ("text", "name", "nodes"),
    [
        (swf(1, 0, 10, 2, wait=0) + swf(2, 1, 10, 3, wait=9) + swf(3, 2, 5, 4, wait=0), "w.swf", 6),
        (CLEAN, "w.csv", 6),
        ("submit,runtime,cpus\n0,5,8\n0,5,8\n", "w.csv", 8),
    ],
)
def test_a_log_without_a_size_gets_its_peak_use_and_a_notice(write, text, name, nodes):
    setup = set_up(peergrid.load(write(text, name)))
    assert setup.grid.sites[0].machine.nodes == nodes
    assert f"w gets {nodes} CPUs" in setup.diagnostics.notices[0]


def test_ids_may_repeat_among_sites_and_within_one(write):
    logs = write(CLEAN, "a.csv"), write(CLEAN.replace("\n2", "\n1"), "b.csv")
    result = peergrid.run(peergrid.load(*logs), engine="inline")
    assert result.jobs.select("home", "job").rows() == [
        ("a", "1"),
        ("a", "2"),
        ("b", "1"),
        ("b", "1#2"),
    ]


def test_dates_count_from_the_earliest_in_the_scenario(write):
    a = write(
        "submit,runtime,cpus\n2024-03-01T01:00:00+01:00,5,1\n2024-03-01 00:01:00,5,1\n", "a.csv"
    )
    b = write("submit,runtime,cpus\n2024-03-02,5,1\n", "b.csv")
    result = peergrid.run(peergrid.load(a, b), engine="inline")
    assert column(result, "submit") == [0, 60, 86_400]
    assert any("different periods" in notice for notice in result.summary["notices"])


def test_a_span_includes_its_start_and_counts_the_rest(write):
    log = write("".join(swf(n, 10 * n, 1) for n in range(5)), "w.swf")
    setup = set_up(peergrid.load(log, set={"workload.from": 10, "workload.until": 30}))
    assert (setup.jobs["name"].to_list(), setup.diagnostics.skipped) == (
        ["1", "2"],
        {"outside_span": 3},
    )


@pytest.mark.parametrize("scale", [0.5, 1.4, 3])
def test_scale_changes_the_number_of_jobs_and_not_the_span(write, scale):
    log = write("".join(swf(n, 7000 * n, 1) for n in range(100)), "w.swf")
    jobs = set_up(peergrid.load(log, set={"workload.scale": scale})).jobs
    assert len(jobs) == jobs["name"].n_unique() == round(100 * scale)
    assert 0 <= jobs["submit"].min() < jobs["submit"].max() <= 7000 * 99 * 10**6


def test_a_log_splits_into_sites_that_tables_can_describe(write):
    text = "; Partition: 1 x.org\n" + swf(1, 0, 5, 2, partition=1) + swf(2, 0, 5, 3, partition=2)
    sites = [{"name": "g", "workload": {"file": write(text, "w.swf"), "split": "partition"}}]
    sites.append({"name": "g-2", "nodes": 9})
    setup = set_up(peergrid.load("demo", set={"site": sites}))
    assert [(s.name, s.machine.nodes) for s in setup.grid.sites] == [("x.org", 2), ("g-2", 9)]
    assert setup.jobs["home"].to_list() == [0, 1]


def test_the_lcg_log_is_170_sites():
    setup = set_up(
        peergrid.load(shared("data/swf/LCG-2005-1.swf.gz"), set={"workload.split": "partition"})
    )
    assert (len(setup.grid.sites), setup.grid.names[1]) == (170, "lancs.ac.uk")
    assert len(setup.jobs) + setup.diagnostics.skipped.total() == 188_041


def test_a_row_of_totals_is_not_a_job(write):
    log = read_log(write(CLEAN + "Total,1.5,3690,6\n"))
    assert (len(log.jobs), log.skipped) == (2, {"total_row": 1})


def test_a_parent_saved_as_a_decimal_is_found(write):
    log = read_log(write("id,submit,runtime,cpus,after\n1,0,5,1,\n2,0,5,1,1.0\n"))
    assert log.jobs["after"].to_list() == [None, "1"]


def test_a_name_is_one_user_however_its_accents_are_saved(write):
    log = read_log(write("submit,runtime,cpus,user\n0,5,1,Zo\u00eb\n0,5,1,Zoe\u0308\n"))
    assert log.jobs["user"].n_unique() == 1


@pytest.mark.parametrize(("runtime", "simulated"), [(70, 60), (500, 500)])
def test_swf_jobs_run_on_where_limits_were_not_enforced(write, runtime, simulated):
    path = write("".join(swf(n, n, runtime, estimate=60) for n in range(1, 101)), "w.swf")
    jobs = peergrid.run(peergrid.load(path), engine="inline").jobs
    assert set(jobs["finish"] - jobs["start"]) == {simulated}


def test_a_task_may_have_several_cpus(write):
    log = read_log(write("submit,runtime,nodes,ntasks,cpus_per_task\n0,5,1,2,8\n0,5,1,3,\n"))
    assert log.jobs["cpus"].to_list() == [16, 3]
