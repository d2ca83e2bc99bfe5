"""These share the one Ray of the `cluster` fixture."""

import os
import re
import signal
import socket
from threading import Timer

import psutil
import pytest

import peergrid
from peergrid.peers.outcome import Outcome, Traffic
from peergrid.peers.ray import channel, placement
from peergrid.scenarios.actors import Actors
from peergrid.scenarios.running import Options, execute, prepare
from tests.helpers import saved_tables

pytestmark = pytest.mark.slow

LOAD = {"model": "lublin", "duration": "3h", "jobs": 40, "mean_work": 3000}
SITES = {
    "a": {"nodes": 8, "workload": LOAD},
    "b": {"nodes": 8, "speed": 2, "workload": LOAD},
    "c": {"nodes": 16},
}
pytestmark = pytest.mark.usefixtures("cluster")


def assert_same_as_inline(result, scenario, tmp_path):
    inline = peergrid.run(scenario, engine="inline", trace=result.messages is not None)
    assert result.messages is None or result.messages.equals(inline.messages)
    assert saved_tables(result, tmp_path / "ray") == saved_tables(inline, tmp_path / "inline")
    for name in ("history.parquet", "workload.parquet"):
        assert (tmp_path / "ray" / name).read_bytes() == (tmp_path / "inline" / name).read_bytes()
    assert result.summary | {"run": 0, "notices": 0} == inline.summary | {"run": 0, "notices": 0}
    assert result.summary["migrated_job_share"] > 0


def actor_processes():
    children = psutil.Process().children(recursive=True)
    return [
        p
        for p in children
        if p.status() != "zombie" and re.search("HostActor|RealTimeActor", " ".join(p.cmdline()))
    ]


@pytest.mark.parametrize(
    ("policy", "actors", "count"), [("sender", 1, 1), ("receiver", 2, 2), ("pool", "per-site", 5)]
)
def test_ray_writes_the_bytes_that_inline_does(scenario, tmp_path, policy, actors, count):
    grid = scenario(SITES, {"grid.policy": policy, "workload.data_per_cpu_second": "10kB"})
    result = peergrid.run(grid, actors=actors, trace=actors != 1)
    assert_same_as_inline(result, grid, tmp_path)
    pids = {pid for actor in result.summary["run"]["actors"] for pid in actor["pids"]}
    assert len(pids - {os.getpid()}) == count


def test_shares_cuts_traces_and_checkpoints_give_the_same_bytes(scenario, tmp_path, write):
    faults = [
        {"kind": "pause", "share": 0.5, "mtbf": "1h", "mttr": "5m", "together": True},
        {"kind": "cut", "share": 0.7, "mtbf": "30m", "mttr": "20m", "until": "3h"},
        {"kind": "nodes", "trace": str(write("site,start,end\na,40m,1h\nc,2h,3h\n"))},
    ]
    keys = {"scheduler.checkpoint": "1m", "workload.data_per_cpu_second": "10kB"}
    grid = scenario(SITES, keys | {"fault": faults})
    result = peergrid.run(grid, actors=2)
    assert_same_as_inline(result, grid, tmp_path)
    assert result.summary["messages"]["checkpoint"] > 0


def test_a_kill_ends_a_real_process_and_labels_pin_sites(scenario, tmp_path, cluster):
    sites = SITES | {"c": {"nodes": 16, "node_labels": {"zone": "b"}}}
    grid = scenario(sites, {"fault": [{"site": "c", "at": "1h", "duration": "5m"}]})
    result = peergrid.run(grid, trace=True)
    assert_same_as_inline(result, grid, tmp_path)
    assert "receiver_down" in result.messages["fate"]
    about = result.summary["run"]
    assert [len(set(actor["pids"])) for actor in about["actors"]] == [1, 1, 2]
    assert (about["real_kills"], about["simulated_kills"]) == (1, 0)
    assert about["actors"][0]["node"] != about["actors"][1]["node"]
    assert about["actors"][2]["node"] != cluster.head_node.node_id


def test_sites_whose_processes_are_killed_for_good_are_taken_over(scenario, tmp_path):
    sites = dict.fromkeys("abcd", SITES["a"])
    grid = scenario(sites, {"grid.failover": "5m", "fault": [{"share": 0.5, "at": "1h"}]})
    result = peergrid.run(grid, actors="per-site")
    assert_same_as_inline(result, grid, tmp_path)
    assert [result.summary["run"][key] for key in ("real_kills", "takeovers")] == [2, 2]
    assert result.summary["completed_share"] == 1


def test_the_actors_of_a_large_run_draw_its_jobs_and_sum_it_up(tmp_path, monkeypatch):
    workload = {"model": "lublin", "jobs": 50, "duration": "1d", "vos": {"x": 1, "y": 2}}
    sites = [{"name": "s", "count": 2000, "nodes": 64, "workload": workload}]
    grid = peergrid.load({"site": sites, "grid": {"policy": "local"}})
    inline = peergrid.run(grid, engine="inline", out=tmp_path / "inline", report=False)
    for name in ("setup.drawing.draw_lublin", "results.findings.Tables", "results.findings.audit"):
        monkeypatch.setattr(f"peergrid.scenarios.{name}", None)  # Only the actors still have these.
    result = peergrid.run(grid, actors=2, out=tmp_path / "ray", report=False)
    for name in ("jobs.csv", "allocations.csv", "history.parquet", "workload.parquet"):
        assert (tmp_path / "ray" / name).read_bytes() == (tmp_path / "inline" / name).read_bytes()
    assert result.summary | {"run": 0} == inline.summary | {"run": 0}
    assert result.jobs.equals(inline.jobs)
    assert result._history.job_names.equals(inline._history.job_names)
    seconds = result.summary["run"]["estimate"]["seconds"]
    assert seconds["1"] > seconds["2"] == seconds["16"] > seconds["1"] / 2
    assert "estimate" not in inline.summary["run"]


def test_a_call_is_made_again_if_its_actor_dies_and_its_errors_are_raised(tmp_path):
    def die_once(mark):
        if not mark.exists():
            mark.touch()
            os._exit(1)
        return "alive"

    with Actors(None) as actors:
        assert actors.map([(die_once, (tmp_path / "mark",)), (abs, (-2,))]) == ["alive", 2]
        assert actors.with_costs(Outcome(0, Traffic())).unplanned_deaths == 1
        with pytest.raises(ValueError, match="invalid literal"):
            actors.map([(int, ("x",))])


def test_a_label_that_no_node_has_is_an_error(scenario):
    with pytest.raises(peergrid.RunError, match="no living Ray node has the labels"):
        peergrid.run(scenario({"a": SITES["a"] | {"node_labels": {"zone": "mars"}}}))


def disturbed(grid, options, disturb):
    """Calls `disturb` once a quarter of the jobs have ended."""
    pending = [disturb]

    def progress(done):
        if done >= 20 and pending:
            pending.pop()()

    return execute(prepare(grid, options), options, progress)


def kill_every_actor():
    for process in actor_processes():
        process.send_signal(signal.SIGKILL)


def test_sigkill_from_outside_leaves_the_result_unchanged(scenario, tmp_path):
    grid = scenario(SITES)
    result = disturbed(grid, Options(), kill_every_actor)
    assert_same_as_inline(result, grid, tmp_path)
    assert result.summary["run"]["unplanned_deaths"] >= 3


def test_a_mesh_starts_again_when_one_of_its_actors_is_killed(scenario, tmp_path):
    busy = {"nodes": 8, "workload": LOAD | {"jobs": 2000, "duration": "6d"}}
    grid = scenario({"a": busy, "b": busy})
    result = disturbed(grid, Options(actors=2), lambda: actor_processes()[-1].kill())
    assert_same_as_inline(result, grid, tmp_path)
    assert [result.summary["run"][key] for key in ("unplanned_deaths", "actor_calls")] == [1, 2]


def test_the_driver_carries_the_messages_of_actors_that_cannot_reach_each_other(
    scenario, tmp_path, monkeypatch
):
    # The actors listen on 127.0.0.1 alone, so they find nobody at this other loopback address.
    monkeypatch.setattr("peergrid.peers.ray.mesh_driver.address_of", lambda _: "127.0.0.2")
    grid = scenario(SITES)
    result = peergrid.run(grid, actors=2)
    assert_same_as_inline(result, grid, tmp_path)
    assert "so the driver carried their messages" in " ".join(result.summary["notices"])


def test_ray_tells_of_a_death_that_closes_no_socket(scenario, tmp_path, monkeypatch):
    """As when a machine loses its power."""
    connect = channel.connect

    def connect_and_die(*arguments):
        monkeypatch.setattr(channel, "connect", connect)
        with connect(*arguments):
            kill_every_actor()
        return channel.Channel(socket.create_connection(mute.getsockname()))

    monkeypatch.setattr(channel, "connect", connect_and_die)
    grid = scenario(SITES)
    with channel.listen(("127.0.0.1", 0)) as mute:
        result = peergrid.run(grid, actors=1)
    assert_same_as_inline(result, grid, tmp_path)
    assert result.summary["run"]["unplanned_deaths"] == 1


def test_an_actor_that_ray_kills_for_its_memory_is_replaced(scenario, tmp_path, monkeypatch):
    import ray

    def killed(*_):
        monkeypatch.setattr(ray, "get", get)
        raise ray.exceptions.OutOfMemoryError("the node is low on memory")

    get, grid = ray.get, scenario(SITES)
    monkeypatch.setattr(ray, "get", killed)
    result = peergrid.run(grid, actors=1)
    assert_same_as_inline(result, grid, tmp_path)
    assert result.summary["run"]["unplanned_deaths"] == 1


def test_a_stopped_actor_is_waited_for(scenario, tmp_path):
    def stop_for_a_while():
        for process in actor_processes():
            process.suspend()
            Timer(0.5, process.resume).start()

    grid = scenario(SITES)
    result = disturbed(grid, Options(actors=1), stop_for_a_while)
    assert_same_as_inline(result, grid, tmp_path)
    assert result.summary["run"]["unplanned_deaths"] == 0


def test_rays_calls_carry_the_windows_where_no_socket_connects(scenario, tmp_path, monkeypatch):
    connect, tries = channel.connect, []

    def refuse(*arguments):
        tries.append(arguments[0][0])
        connect(*arguments).close()  # so that the actor need not wait for its deadline
        raise ConnectionRefusedError("a firewall")

    monkeypatch.setattr(channel, "connect", refuse)
    grid = scenario(SITES, {"fault": [{"site": "c", "at": "1h", "duration": "5m"}]})
    result = peergrid.run(grid)
    assert_same_as_inline(result, grid, tmp_path)
    assert (tries, result.summary["run"]["real_kills"]) == (["127.0.0.1"], 1)
    (notice,) = (notice for notice in result.summary["notices"] if "Ray's calls" in notice)
    assert "a at 127.0.0.1 (a firewall)" in notice


def test_a_lost_node_leaves_the_result_unchanged(scenario, tmp_path, cluster):
    grid = scenario(SITES)
    doomed = cluster.add_node(num_cpus=1, object_store_memory=200_000_000)
    result = disturbed(grid, Options(), lambda: cluster.remove_node(doomed))
    assert_same_as_inline(result, grid, tmp_path)
    assert result.summary["run"]["unplanned_deaths"] >= 1
    assert doomed.node_id not in {actor["node"] for actor in result.summary["run"]["actors"]}


def test_real_time_survives_planned_and_unplanned_deaths(scenario):
    changes = {"grid.lease": "2h", "fault": [{"site": "c", "at": "5m", "duration": "1m"}]}
    options = Options("realtime", time_scale=1500)
    summary = disturbed(scenario(SITES, changes), options, kill_every_actor).summary
    assert (summary["states"], summary["violations"]) == ({"completed": 80}, [])
    assert summary["run"]["real_kills"] == 1
    assert summary["run"]["unplanned_deaths"] >= 2
    assert summary["run"]["lag"]["max"] > 0


def test_an_outage_in_real_time_does_not_last_until_the_new_process_is_up(scenario):
    sites = {"a": {"nodes": 1, "jobs": [(0, 60, 1), (610, 60, 1)]}, "b": {"nodes": 1}}
    grid = scenario(sites, {"fault": [{"site": "a", "at": 600, "duration": 60}]})
    result = peergrid.run(grid, engine="realtime")
    assert result.jobs["start"].to_list() == [0, 660]
    assert result.summary["run"]["real_kills"] == 1


def test_real_time_goes_on_from_copies_when_a_fault_kills_a_test_node(scenario, cluster):
    labels = {placement.LABEL: "yes"}
    doomed = cluster.add_node(num_cpus=1, labels=labels, object_store_memory=200_000_000)
    sites = {"a": SITES["a"] | {"node_labels": labels}, "c": SITES["c"]}
    fault = {"site": "a", "node": True, "at": "1h", "duration": "1m"}
    try:
        grid = scenario(sites, {"grid.lease": "2h", "fault": [fault]})
        summary = peergrid.run(grid, engine="realtime", time_scale=3000).summary
    finally:
        cluster.remove_node(doomed)
    assert (summary["states"], summary["violations"]) == ({"completed": 40}, [])
    assert "the node of a was lost" in " ".join(summary["notices"])
    assert summary["run"]["actors"][0]["node"] != doomed.node_id
