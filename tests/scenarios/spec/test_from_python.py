"""Dicts, frames and graphs give what their files give, and a saved result holds them."""

import copy
import json
import pickle
import shutil
from datetime import UTC, datetime, timedelta, timezone
from operator import attrgetter
from zoneinfo import ZoneInfo

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest

import peergrid
from peergrid.scenarios.experiments.sweeps.sweep import Sweep
from peergrid.scenarios.experiments.sweeps.trial import Trial
from peergrid.scenarios.experiments.sweeps.variants import axes_of, variants_along
from peergrid.scenarios.live.layout import config_for
from peergrid.scenarios.running import Options
from peergrid.scenarios.setup.setup import set_up
from peergrid.scenarios.spec.loading import as_document
from peergrid.testing import ScriptedGrid, chaos

pytestmark = pytest.mark.slow

COLUMNS = {"submit": [0, 10, 20, 30], "runtime": [900, 800, 700, 600], "cpus": [2, 2, 1, 2]}
JOBS = pl.DataFrame(COLUMNS)
CSV = """id,submit,runtime,cpus,estimate,user,gpus,after
7,2024-03-31 01:00:00+01:00,90.5,2,120,ann,,
8,2024-03-31 03:30:00+02:00,600,1,,,0,7
"""
ZONE = ZoneInfo("Europe/Stockholm")
TIMES = [datetime(2024, 3, 31, 1, tzinfo=ZONE), datetime(2024, 3, 31, 3, 30, tzinfo=ZONE)]
LENGTHS = [timedelta(seconds=90.5), timedelta(minutes=10)]


def grid(workload=JOBS, **keys):
    sites = [{"name": "a", "nodes": 2, "workload": workload}, {"name": "b", "nodes": 2}]
    return {"site": sites, **keys}


def jobs_of(given):
    return peergrid.run(given, engine="inline").jobs


def typed_polars():
    return pl.DataFrame(
        {
            "id": [7, 8],
            "submit": TIMES,
            "runtime": LENGTHS,
            "cpus": pl.Series([2, 1], dtype=pl.UInt8),
            "estimate": [120.0, float("nan")],
            "user": pl.Series(["ann", None], dtype=pl.Categorical),
            "gpus": [None, 0],
            "after": [[], [7]],
            "unused": pl.Series([object(), None], dtype=pl.Object),
        }
    )


def typed_pandas(**columns):
    return pd.DataFrame(
        {
            "id": [7, 8],
            "submit": pd.to_datetime(TIMES),
            "runtime": pd.to_timedelta(LENGTHS),
            "cpus": pd.array([2, 1], dtype="Int64"),
            "estimate": pd.to_timedelta(["2min", pd.NaT]),
            "user": pd.Categorical(["ann", None]),
            "gpus": pd.array([pd.NA, 0], dtype="Int64"),
            "after": [np.nan, 7],
            0: [{"a": 1}, 2.5],
        }
        | columns
    ).set_index("id")


@pytest.mark.parametrize(
    "workload",
    [
        typed_polars(),
        typed_polars().lazy(),
        typed_pandas(),
        typed_pandas(runtime=[90.5, "10m"], after=[None, [7]], user=["ann", np.nan]),
        typed_pandas(submit=[time.astimezone(timezone(timedelta(hours=1.5))) for time in TIMES]),
        {
            "file": typed_pandas(submit=[time.replace(tzinfo=None) for time in TIMES]),
            "timezone": ZONE,
        },
        {"file": typed_polars().rename({"runtime": "x"}), "columns": {"runtime": "x in minutes"}},
    ],
)
def test_a_typed_frame_gives_the_jobs_of_its_csv(workload, write):
    expected = set_up(peergrid.load(grid(write(CSV)))).jobs
    jobs = set_up(peergrid.load(grid(workload))).jobs
    columns = ["name", "runtime", "cpus", "estimate", "user", "after"]
    assert jobs[columns].equals(expected[columns])
    assert jobs["submit"].diff().to_list() == expected["submit"].diff().to_list()


def test_frames_are_logs_and_may_be_split():
    both = peergrid.load(JOBS, pd.DataFrame(COLUMNS))
    assert jobs_of(both)["home"].to_list() == ["frame-1"] * 4 + ["frame-2"] * 4
    parts = JOBS.with_columns(cluster=pl.Series(["x", "y", "x", "y"]))
    split = peergrid.load(parts, set={"workload.split": "cluster"})
    assert set(jobs_of(split)["home"]) == {"frame-x", "frame-y"}


def test_series_traces_and_lists_of_tables_take_frames(write):
    files = grid(fault=[{"trace": write("site,start,end\na,100,400\n", "down.csv")}])
    files["site"][0] |= {"watts": {"idle": 10, "busy": 100}}
    files["site"][0] |= {"carbon": write("time,carbon\n0,100\n500,300\n9000,1\n", "c.csv")}
    frames = copy.deepcopy(files)
    frames["fault"][0]["trace"] = pd.DataFrame({"site": ["a"], "start": [100], "end": [400]})
    frames["site"][0]["carbon"] = pd.Series([100, 300, 1], pd.to_timedelta([0, 500, 9000], "s"))
    files["site"][1] = {"name": "b", "node_types": [{"name": "n", "count": 2, "cpus": 1}]}
    frames["site"][1] = {"name": "b", "node_types": pl.DataFrame(files["site"][1]["node_types"])}
    expected, found = (peergrid.run(one, engine="inline") for one in (files, frames))
    assert found.jobs.equals(expected.jobs) and len(found.faults) == 1
    assert found.summary["carbon_kg"] == expected.summary["carbon_kg"] > 0


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_a_graph_gives_the_network_of_its_file(kind, tmp_path):
    graph = kind()
    graph.add_edge("B", "router", latency="2s", bandwidth=1000)
    graph.add_edge("router", "a", latency=3.0, bandwidth="8kb/s")
    graph.add_edge("a", "router", latency=3.0, bandwidth=500)
    nx.write_graphml(graph, tmp_path / "g.graphml")
    graph.nodes["a"]["pos"], graph.nodes["B"]["label"] = np.zeros(2), None
    data = {"data_per_cpu_second": 10}
    jobs = jobs_of(grid(topology=graph, workload=JOBS) | {"workload": data})
    assert jobs.equals(
        jobs_of(grid(topology={"file": tmp_path / "g.graphml"}) | {"workload": data})
    )
    assert not jobs.equals(jobs_of(grid() | {"workload": data}))


def test_no_graph_is_the_complete_one_and_any_callable_is_an_order():
    shortest = jobs_of(grid(topology=None, scheduler={"order": attrgetter("estimate")}))
    assert shortest.equals(jobs_of(grid(scheduler={"order": "sjf"})))


def test_numbered_nodes_are_the_sites_in_their_order():
    sites = [{"name": name, "nodes": 2, "workload": JOBS} for name in "abc"]
    scenario = peergrid.load({"site": sites, "topology": nx.Graph([(2, 0), (2, 1)])})
    partners = set_up(scenario).grid.topology.partners
    assert [list(partners(site)) for site in range(3)] == [[2], [2], [0, 1]]


def test_loading_changes_nothing_and_later_changes_do_not_reach_the_scenario():
    frame, graph, keys = pd.DataFrame(COLUMNS), nx.path_graph(2), {"order": "sjf"}
    given = grid(frame, topology=graph, scheduler=keys)
    scenario = peergrid.load(given, set={"scheduler.backfill": "none", "site.b.nodes": 3})
    before = jobs_of(scenario)
    assert keys == {"order": "sjf"} and given["site"][1] == {"name": "b", "nodes": 2}
    assert given["site"][0]["workload"] is frame and given["topology"] is graph
    frame.loc[:, "runtime"], keys["order"] = 1, "fcfs"
    graph.remove_edge(0, 1)
    assert jobs_of(peergrid.load(scenario, set={"seed": 1})).equals(before)
    assert jobs_of(pickle.loads(pickle.dumps(scenario))).equals(before)


def test_pythons_values_mean_what_their_toml_does():
    def document(seed, threshold, edges, at, speed, lease):
        site = {"name": "a", "nodes": seed, "speed": speed}
        keys = {"grid": {"threshold": threshold, "lease": lease}, "topology": {"edges": edges}}
        given = {"seed": seed, "site": (site,), "fault": [{"site": "a", "at": at}], **keys}
        return as_document(peergrid.load(given))

    edges, hour = nx.Graph([("a", "b")]).edges, np.timedelta64(3600 * 10**9, "ns")
    at = np.datetime64("2024-03-05T08:00", "ns")
    assert document(np.int64(3), timedelta(minutes=5), edges, at, np.float32(0.1), hour) == (
        document(3, "5m", [["a", "b"]], "2024-03-05T08:00:00", 0.1, "1h")
    )
    at = datetime(2024, 3, 5, tzinfo=UTC)
    assert document(3, timedelta(0), np.array([["a", "b"]]), at, 1, 60) == (
        document(3, 0, [["a", "b"]], "2024-03-05T00:00:00+00:00", 1, 60)
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (grid(JOBS.drop("runtime")), "^site.a.workload: no column named runtime"),
        (grid(JOBS.with_columns(cpus=pl.lit("x"))), "^site.a.workload, row 1, cpus: 'x' is not"),
        (grid(pd.DataFrame([[1, 2]], columns=["a", "a"])), "two columns are named 'a'"),
        (grid(JOBS.lazy().select("nothing")), "site.a.workload: cannot be read: .*nothing"),
        (grid(pd.DataFrame()), "no column named"),
        (grid({"frame": JOBS}), r'workload.frame: takes no frame.*"file": frame'),
        (grid(nx.path_graph(2)), "a graph goes under topology"),
        (grid(topology=nx.path_graph(1)), "^topology: has 1 nodes, too few for 2 sites"),
        (grid(topology=nx.Graph([(0, 1, {"latency": [1]})])), "^topology: the edge from 0 to 1"),
        (grid(topology=nx.Graph([(1, "1")])), "the same name as text"),
        (grid(grid={"policy": dict}), "subclass of peergrid.Policy"),
        (grid(grid={"policy": peergrid.Policy()}), "a class or a name, not a Policy object"),
        (grid(scheduler={"order": lambda: 1}), r"should be a function of \(job\)"),
        (grid(grid={"fanout": timedelta(seconds=2)}), "grid.fanout: should be a valid integer"),
        (grid(grid={"lease": print}), "grid.lease: a scenario cannot hold"),
        (grid(sead=1), "did you mean 'seed'"),
        ([JOBS, JOBS], "cannot load a list"),
    ],
)
def test_bad_input_gets_one_line(given, message):
    with pytest.raises(peergrid.InputError, match=message) as error:
        jobs_of(given)
    assert "\n" not in str(error.value)


def test_a_result_repeats_after_moves_and_in_its_own_folder(cli, tmp_path):
    graph = nx.Graph([("a", "b", {"latency": 4})])
    given = grid(topology=graph, scheduler={"order": "sjf"})
    peergrid.run(given, engine="inline", out="first", report=False)
    jobs, again = (tmp_path / "first/jobs.csv").read_text(), ["--engine=inline", "--no-report"]
    shutil.move("first", "moved")
    assert cli("run", "moved/scenario.resolved.toml", *again, "--out=moved")[0] == 0
    assert cli("run", "moved/scenario.resolved.toml", *again, "--out=second")[0] == 0
    shutil.rmtree("moved")
    shutil.move("second", "last")
    assert cli("run", "last/scenario.resolved.toml", *again, "--out=last")[0] == 0
    assert (tmp_path / "last/jobs.csv").read_text() == jobs
    assert json.loads((tmp_path / "last/summary.json").read_text())["notices"] == []
    notices = []
    peergrid.report("last", notify=notices.append)
    assert notices == [] and cli("audit", "last")[0] == 0 == cli("explain", "last", "a/1")[0]

    earlier = peergrid.load("last/scenario.resolved.toml")
    peergrid.run(grid(JOBS.head(1)), engine="inline", out="last", report=False)
    assert len(jobs_of(earlier)) == 4


def test_a_what_if_saves_the_inputs_of_both_runs(tmp_path):
    change = {"topology": nx.empty_graph(2), "site.b.workload": JOBS.head(1)}
    answer = peergrid.whatif(grid(), change, engine="inline", out=tmp_path, report=False)
    assert answer.summary["change"]["site.b.workload"] == "frame of 1 row"
    assert answer.before.summary["policy"] == "sender"
    for name in ("before", "after"):
        saved = jobs_of(tmp_path / name / "scenario.resolved.toml")
        assert saved.equals(getattr(answer, name).jobs)


def test_varied_values_have_distinct_labels():
    one, other = (type("Mine", (peergrid.Policy,), {}) for _ in range(2))
    varied = {
        "grid.policy": ["local", one, other, peergrid.Policy],
        "workload": [JOBS, JOBS.reverse(), JOBS.head(2), JOBS.clone()],
        "topology": {"ring": nx.cycle_graph(3), "tree": {"kind": "tree"}},
        "site.b.speed": np.arange(0.1, 0.4, 0.1)[2:3],
        "site.b.nodes": range(1, 3),
        "grid.hold": [timedelta(minutes=1)],
    }
    axes = axes_of(varied)
    assert [list(labels) for labels in axes.values()] == [
        ["local", "Mine (1)", "Mine (2)", "Policy"],
        ["frame of 4 rows (1)", "frame of 4 rows (2)", "frame of 2 rows"],
        ["ring", "tree"],
        ["0.3"],
        ["1", "2"],
        ["60s"],
    ]
    last = variants_along(peergrid.load(grid()), Options("inline"), axes)[-1]
    assert len(jobs_of(last.scenario)) == 2


def test_a_sweep_finds_its_runs_by_the_contents_of_frames_and_graphs(tmp_path):
    def path(frame, graph):
        variants = variants_along(peergrid.load(grid(frame, topology=graph)), Options("inline"), {})
        return Sweep(variants, [1], tmp_path).runs[0].path

    first = path(JOBS, nx.path_graph(2))
    assert path(pl.concat([JOBS[:2], JOBS[2:]], rechunk=False).lazy(), nx.path_graph(2)) == first
    assert path(JOBS.with_columns(cpus=1), nx.path_graph(2)) != first
    assert path(JOBS, nx.Graph([(0, 1, {"latency": 1})])) != first


@pytest.mark.parametrize("about", [None, "{", "{}", "[]"])
def test_a_damaged_saved_run_is_done_again(about, tmp_path):
    JOBS.write_parquet(tmp_path / "run", metadata=about and {"peergrid": about})
    assert Trial.read(tmp_path / "run") is None


def test_the_other_entry_points_take_them_too():
    given = grid(topology=nx.path_graph(2))
    assert peergrid.Simulation(given).finish().jobs.equals(jobs_of(given))
    chaos(peergrid.Policy, base=given, runs=1)
    slow = nx.Graph([("a", "b", {"latency": 5})])
    with ScriptedGrid("sender", {"a": 1, "b": np.int64(2)}, set={"topology": slow}) as scripted:
        job = scripted.submit("a", runtime=60, cpus=2)
        scripted.finish()
        assert scripted.events("started", job=job)[0].time >= 15


def test_a_live_grid_sizes_a_site_by_a_frame_and_refuses_the_rest():
    assert config_for(peergrid.load(JOBS), None, []).scenario["site"][0]["nodes"] > 0
    given = grid(topology=nx.path_graph(2), grid={"policy": peergrid.Policy})
    with pytest.raises(peergrid.InputError, match="cannot take topology, class Policy from memory"):
        config_for(peergrid.load(given), None, [])
