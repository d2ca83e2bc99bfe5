"""Workflows, from their files to their makespans."""

import gzip
import json
import math

import polars as pl
import pytest

import peergrid
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.experiments.sweeps.windows import submit_times
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.report.page.writing import report_content
from peergrid.scenarios.setup.setup import set_up
from peergrid.scenarios.spec.loading import check
from tests.helpers import job, shared

MB = 10**6
# The critical path is a, c, d, which takes 45 s.
DIAMOND = {"a": (10, []), "b": (20, ["a"]), "c": (30, ["a"]), "d": (5, ["b", "c"])}


def document(tasks=DIAMOND, files=None, name="w", **more):
    """`tasks` has each task's run time and parents, and `more` has further keys of some tasks."""
    graph = [{"id": t, "parents": own[1], **more.get(t, {})} for t, own in tasks.items()]
    runs = [{"id": t, "runtimeInSeconds": own[0], **more.get(t, {})} for t, own in tasks.items()]
    sizes = [{"id": file, "sizeInBytes": size} for file, size in (files or {}).items()]
    workflow = {"specification": {"tasks": graph, "files": sizes}, "execution": {"tasks": runs}}
    return json.dumps({"name": name, "schemaVersion": "1.5", "workflow": workflow})


@pytest.fixture
def grid(write):
    def scenario(text=None, keys=(), site=(), others=(), changes=()):
        workload = {"file": write(text or document(), "w.json"), **dict(keys)}
        sites = [{"name": "home", "workload": workload, **dict(site)}, *others]
        return check({"site": sites}, "test", dict(changes))

    return scenario


def ran(scenario, **options):
    return peergrid.run(scenario, engine="inline", **options)


@pytest.mark.parametrize(
    ("name", "seconds"), [("montage-chameleon-2mass-005d-001", 21.385), ("bacass-dirt02-001", 2150)]
)
@pytest.mark.parametrize("size", [{}, {"nodes": 1000}])
def test_real_workflows_take_their_critical_paths(name, seconds, size):
    result = ran(peergrid.load(shared(f"data/workflows/{name}.json"), set=size))
    assert result.workflows.select("makespan", "critical_path").rows() == [(seconds, seconds)]


def test_a_file_alone_gets_the_cpus_for_its_critical_path(cli, write, tmp_path):
    write(gzip.compress(document(name="=w").encode()), "w.json.gz")
    code, out, notes = cli("run", "w.json.gz", "--engine", "inline", "--out", "o", "--no-report")
    assert code == 0
    assert "w gets 2 CPUs" in notes
    assert "1 workflow: makespan 45" in out
    assert (tmp_path / "o/workflows.csv").read_text() == (
        "home,name,arrival,tasks,state,makespan,critical_path,ratio\nw,'=w,0,4,completed,45,45,1.0\n"
    )


def test_a_wait_counts_from_the_end_of_the_last_parent(grid):
    result = ran(grid(site={"nodes": 1}))
    assert result.workflows.row(0) == ("home", "w", 0, 4, "completed", 65, 45, round(65 / 45, 6))
    assert result.summary["mean_wait"] == 20 / 4  # Only c waits for a CPU.


def test_tasks_share_a_node_and_are_not_cut_short_at_a_slower_site(grid):
    assert ran(grid(site={"nodes": 1, "cpus_per_node": 2})).workflows["ratio"][0] == 1
    result = ran(grid(site={"nodes": 0}, others=[{"name": "slow", "nodes": 2, "speed": 0.7}]))
    assert result.workflows["makespan"][0] == pytest.approx(45 / 0.7, abs=1.5)


def test_files_travel_through_home(grid):
    text = document(
        {"a": (10, []), "b": (20, ["a"])},
        {"raw": 50 * MB, "middle": 25 * MB, "end": 10 * MB},
        a={"inputFiles": ["raw", "raw"], "outputFiles": ["middle"]},
        b={"inputFiles": ["raw", "middle"], "outputFiles": ["end"]},
    )
    network = {"network.latency": "1ms", "network.wan_bandwidth": "5MB/s"}
    result = ran(grid(text, (), {"nodes": 0}, [{"name": "far", "nodes": 2}], network))
    times = result.jobs.select(pl.col("start", "finish", "returned").round(1))
    # b runs where a did, and still fetches both of its files from home.
    assert times.rows() == [(10, 20, 25), (40, 60, 62)]
    assert result.workflows["makespan"][0] == pytest.approx(62, abs=0.05)
    assert result.workflows["critical_path"][0] == 30
    assert any("travel through home" in notice for notice in result.summary["notices"])


def test_odd_tasks_keep_their_places(grid, tmp_path):
    tasks = {"a 1,x": (10, []), "b|;": (0, ["a 1,x"]), "c": (None, []), "d": (5, ["c", "a 1,x"])}
    text = document(tasks, **{"b|;": {"children": ["c"]}, "d": {"coreCount": 1.5}})
    result = ran(grid(text), out=tmp_path / "out", report=False)
    assert result.jobs["start"].to_list() == [0, 10, 10.000001, 10.000002]
    assert result.jobs["cpus"].to_list() == [1, 1, 1, 2]
    assert result.summary["repaired"] == {"rounded_up": 1, "instant_task": 2}
    assert "take none: c" in result.summary["notices"][0]
    again = ran(peergrid.load(tmp_path / "out/workload.parquet"))
    assert again.workflows.drop("home").equals(result.workflows.drop("home"))


def test_a_deep_chain_and_a_wide_join_are_read(write):
    tasks = {f"t{n}": (0.1, [f"t{n - 1}"] if n else []) for n in range(3000)}
    log = read_log(write(document(tasks | {"last": (1, list(tasks))}), "w.json"))
    assert log.jobs["critical_path"].max() == pytest.approx(301)


@pytest.mark.parametrize(
    ("version", "key", "runtime", "size", "memory", "names", "parent"),
    [
        ("1.0", "jobs", "runtime", "size", {"memory": 2}, "ab", "a"),
        ("1.3", "tasks", "runtime", "size", {"memory": 2}, "aa", "1"),
        ("1.4", "tasks", "runtimeInSeconds", "sizeInBytes", {"memoryInBytes": 2000}, "aa", "a_1"),
    ],
)
def test_older_versions(write, version, key, runtime, size, memory, names, parent):
    def files(link):
        return [{"name": "f", "link": link, size: 7}]

    tasks = [
        {"name": names[0], "id": "1", runtime: 10, "files": files("output"), **memory},
        {"name": names[1], "id": "2", runtime: 5, "files": files("input"), "parents": [parent]}
        | {"cores": 4},
    ]
    text = json.dumps({"schemaVersion": version, "workflow": {key: tasks}}, indent=1)
    log = read_log(write(text, "old.txt"))
    columns = ("workflow", "cpus", "memory", "input", "output", "after", "critical_path")
    assert log.jobs.select(columns).rows() == [
        ("old", 1, 2000, 0, 7, None, 10),
        ("old", 4, None, 7, 0, parent, 15),
    ]
    assert any("as bytes" in notice for notice in log.notices) == (size == "size")


def test_a_batsim_profile_may_be_named_workflow(write):
    jobs = [{"id": 1, "subtime": 0, "res": 1, "profile": "workflow"}]
    text = json.dumps({"profiles": {"workflow": {"type": "delay", "delay": 3}}, "jobs": jobs})
    assert read_log(write(text, "b.json")).jobs["runtime"].to_list() == [3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (document(DIAMOND | {"b": (1, ["d"])}), "wait for each other: (b, d|d, b)$"),
        (document({"a": (1, ["a"])}), "wait for each other: a$"),
        (document({"a": (1, []), "b": (1, ["z"])}), "task b: unknown parent 'z'"),
        (document(a={"children": ["z"]}), "task a: unknown child 'z'"),
        (document(b={"id": "a"}), "2 tasks have the id 'a'"),
        (document(b={"id": "b\nc"}), "cannot be the id of a task"),
        (document(a={"inputFiles": ["f"]}), "task a: unknown file 'f'"),
        (document(files={"f": -1}), "file f: its size is -1"),
        (document({"a": (-2, [])}), "task a: its run time is -2"),
        (document({"a": (math.nan, [])}), "task a: its run time is nan"),
        (document({"a": (1e11, [])}), "over the limit"),
        (document({"a": (None, [])}), "no task has a run time"),
        (document({"a": ("long", [])}), "not a workflow in WfFormat 1.5: .*runtimeInSeconds"),
        (document({}), "has no tasks"),
        (document().replace("1.5", "2.0"), "has WfFormat version 2.0"),
        (document()[:-9], "not valid JSON"),
    ],
)
def test_a_bad_file_gets_one_line(write, text, message):
    with pytest.raises(InputError, match=f"^[^\n]*w.json: [^\n]*{message}"):
        read_log(write(text, "w.json"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"every": "1m"}, "needs a number of copies"),
        ({"mix": ["x.json"]}, "mix needs a number of copies"),
        ({"duration": "1h"}, "needs the time between"),
        ({"copies": 2, "duration": "1h"}, "not both"),
        ({"copies": 2, "every": 1, "mean_gap": 1}, "not both"),
        ({"copies": 10**7, "every": "1d"}, "would arrive over"),
        ({"copies": 10**8}, "400,000,000 jobs; the limit"),
        ({"duration": "1000d", "mean_gap": 1}, "345,600,000 jobs; the limit"),
    ],
)
def test_a_bad_stream_is_refused(grid, keys, message):
    with pytest.raises(InputError, match=message):
        ran(grid(keys=keys))


def test_a_plain_log_is_no_stream(write):
    log = write("submit,runtime,cpus\n0,1,1\n")
    with pytest.raises(InputError, match="has no workflows"):
        ran(peergrid.load(log, set={"site.workload.copies": 2}))


@pytest.mark.parametrize(
    ("keys", "arrivals", "cpus"),
    [({"copies": 3}, [0, 0, 0], 6), ({"duration": 135, "every": 45}, [0, 45, 90], 2)],
)
def test_copies_arrive_at_fixed_times(grid, keys, arrivals, cpus):
    result = ran(grid(keys=keys))
    rows = [(f"w@{n}", at, 45) for n, at in enumerate(arrivals, 1)]
    assert result.workflows.select("name", "arrival", "makespan").rows() == rows
    assert result.summary["sites"]["home"]["cpus"] == cpus


@pytest.mark.parametrize("keys", [{"copies": 150}, {"duration": 15_000}])
def test_random_arrivals_follow_the_seed_and_the_site(grid, keys):
    scenario = grid(document({"a": (1, [])}), keys | {"mean_gap": 100}, {"count": 2})
    first, again, other = (ran(scenario, seed=seed).workflows for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)
    one, two = (own["arrival"] for own in first.partition_by("home"))
    assert one[0] != two[0]
    assert one.diff().mean() == pytest.approx(100, rel=0.25)
    assert one.diff().std() == pytest.approx(100, rel=0.35)


def test_a_mix_draws_each_copy_from_one_file(write):
    write(document(), "w.json")
    write(document({"a": (1, []), "b": (2, ["a"])}, name="pair"), "pair.json")
    workload = '{ file = "w.json", mix = ["pair.json"], copies = 12, every = 10 }'
    result = ran(peergrid.load(write(f'[[site]]\nname = "a"\nworkload = {workload}', "s.toml")))
    kinds = result.workflows.select(pl.col("name").str.extract("(.*)@"), "tasks", "makespan")
    assert set(kinds.rows()) == {("w", 4, 45), ("pair", 2, 3)}
    assert result.workflows["arrival"].to_list() == list(range(0, 120, 10))
    assert result.summary["run"]["inputs"][-1]["file"].endswith("pair.json")


# Each workflow's second task is submitted 60 s after its first.
TABLE = [
    task
    for n in range(10)
    for task in (
        job(100 * n, 10, id=f"a{n}", workflow=f"w{n}"),
        job(100 * n + 60, 20, id=f"b{n}", workflow=f"w{n}", after=f"a{n}"),
    )
]


@pytest.mark.parametrize(
    ("changes", "count", "measured"),
    [
        ({"from": 130, "until": 430}, 3, 3),
        ({"from": 230, "until": 430, "warm_up": 100}, 4, 2),
        ({"scale": 0.5}, 5, 5),
        ({"scale": 2.5}, 25, 25),
        ({"growth": "30%"}, 13, 13),
        ({"growth": "-30%"}, 7, 7),
    ],
)
def test_workflows_stay_whole(run, changes, count, measured):
    result = run({"a": {"nodes": 30, "jobs": TABLE}}, changes)
    figures = result.workflows.select("tasks", "makespan", "critical_path")
    assert figures.rows() == [(2, 80, 30)] * count
    assert (result.summary["workflows"], result.summary["jobs"]) == (measured, 2 * measured)
    assert not any("not waited for" in notice for notice in result.summary["notices"])


def test_a_workflow_of_a_table_is_not_cut_in_silence(write):
    text = "id,workflow,submit,runtime,cpus,user\na,w,0,5,1,x\nb,w,0,5,1,y\nc,v,0,,1,x\n"
    (notice,) = read_log(write(text)).notices
    assert notice.endswith("without their skipped rows: v")
    with pytest.raises(InputError, match="give workflow 'w' several homes"):
        ran(peergrid.load(write(text), set={"workload.split": "user"}))


def test_a_sweeps_windows_go_by_arrivals_at_each_home(scenario):
    later = [task | {"submit": task["submit"] + 7} for task in TABLE[:2]]
    setup = set_up(scenario({"a": {"jobs": TABLE[:4]}, "b": {"jobs": later}}))
    assert submit_times(setup).to_list() == [0, 0, 100, 100, 7, 7]


def test_a_copy_waits_for_its_own_parents(grid):
    result = ran(grid(keys={"copies": 4, "every": 1000}, site={"nodes": 16}, changes={"scale": 2}))
    assert result.workflows["makespan"].to_list() == [45] * 8


def test_a_workflow_that_does_not_complete_is_counted_without_a_makespan(run):
    wide = [job(0, 1, id="y", workflow="wide", after="x"), job(0, 9, 5, id="x", workflow="wide")]
    result = run({"a": {"nodes": 1, "jobs": [*wide, *TABLE[:2], job(500, 1, id="alone")]}})
    rows = result.workflows.select("name", "state", "makespan", "critical_path").rows()
    assert rows == [("wide", "rejected", None, 10), ("w0", "completed", 80, 30)]
    figures = ("workflows", "completed_workflows", "mean_workflow_makespan", "mean_critical_path")
    assert [result.summary[key] for key in figures] == [2, 1, 80, 30]


def test_the_report_compares_makespans_with_those_alone(grid, tmp_path):
    stream, others = {"copies": 2, "every": 1000}, [{"name": "far", "nodes": 4}]
    result = ran(
        grid(None, stream, {"nodes": 1}, others, {"grid.threshold": 0}), out=tmp_path / "o"
    )
    assert result.summary["baseline"]["mean_workflow_makespan"] == 65
    assert result.summary["mean_workflow_makespan"] == pytest.approx(45, abs=1)
    content = report_content(tmp_path / "o")
    (table,) = (table for table in content.tables if table.title == "Workflows")
    assert [(row[0], row[-1]) for row in table.rows()][1] == ("all, without sharing", "1.44")
    assert "workflows" in [figure.name for figure in content.figures]
    assert "2 workflows: mean makespan 45" in (tmp_path / "o/report.html").read_text()
