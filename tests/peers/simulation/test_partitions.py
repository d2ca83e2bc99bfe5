"""Neither data nor messages cross a partition, and both take any way around it."""

from itertools import pairwise

import pytest

from peergrid.peers.faults import USUAL, Connectivity, Fault
from peergrid.scenarios.setup.setup import set_up
from peergrid.testing import ScriptedGrid
from tests.helpers import SHARING, column, history_on

LINE = [["a", "b"], ["b", "c"]]
AROUND = [*LINE, ["a", "x"], ["x", "y"], ["y", "c"]]
CUT = {"kind": "partition", "at": 10, "duration": 500}


def job(**keys):
    """A gigabyte takes 200 s."""
    return {"submit": 0, "runtime": 5, "cpus": 1, "input": 0, "output": 0} | keys


def pair(**keys):
    return {"a": {"nodes": 0, "jobs": [job(**keys)]}, "b": {"nodes": 1}}


def far_apart(edges, **keys):
    sites = {name: {"nodes": 1} for edge in edges for name in edge}
    return sites | {"a": {"nodes": 1, "jobs": [job(cpus=4, **keys)]}, "c": {"nodes": 4}}


def about(seconds):
    return [pytest.approx(seconds, abs=1.5)]


@pytest.mark.parametrize(
    ("fault", "input_waits", "output_waits"),
    [
        ({"site": "a"}, True, True),
        ({"site": "b"}, True, True),
        ({"sites": ["a", "b"]}, False, False),
        ({"site": "a", "one_way": True}, True, False),
        ({"site": "b", "one_way": True}, False, True),
        ({"kind": "loss", "site": "b", "rate": 1}, True, True),
        ({"kind": "kill", "site": "a"}, True, True),
        ({"kind": "kill", "site": "b"}, True, True),
        ({"kind": "kill", "site": "a", "keep_jobs": True}, False, False),
        ({"kind": "pause", "site": "a"}, False, False),
        ({"site": "a", "node": True}, True, True),
    ],
)
def test_a_transfer_waits_while_it_cannot_pass(run, fault, input_waits, output_waits):
    changes = {"fault": [CUT | {"duration": 100} | fault], "grid.replicas": 0}
    assert column(run(pair(input="1GB"), changes), "start") == about(200 + 100 * input_waits)
    assert column(run(pair(output="1GB"), changes), "returned") == about(205 + 100 * output_waits)


@pytest.mark.parametrize("submit", [15, 16, 17])
def test_a_transfer_is_cut_though_another_begins_at_that_very_time(run, submit):
    sites = {"a": {"nodes": 0, "jobs": [job(input="1GB"), job(submit=submit, input=1)]}}
    changes = {"fault": [CUT | {"at": 20, "site": "b"}], "network.latency": 1}
    assert column(run(sites | {"b": {"nodes": 2}}, changes), "start")[0] > 700


def test_an_output_that_is_ready_during_a_partition_leaves_after_it(run):
    result = run(pair(runtime=50, output="1GB"), {"fault": [CUT | {"site": "b"}]})
    assert column(result, "returned") == about(710)


def test_a_transfer_that_waits_leaves_its_bandwidth_to_the_others(run):
    jobs = [job(input="1GB", requires=name) for name in "bc"]
    sites = {name: {"nodes": 1, "attributes": {name: True}} for name in "bc"}
    changes = {"fault": [CUT | {"site": "b"}], "network.lan_bandwidth": "5MB/s"}
    result = run({"a": {"nodes": 0, "jobs": jobs}, **sites}, changes)
    assert column(result, "start") == about(705) + about(205)


@pytest.mark.parametrize("fault", [{}, {"one_way": True}, {"node": True}])
@pytest.mark.parametrize("policy", ["pool", "central", "sender"])
def test_nothing_passes_through_a_site_that_is_cut_off(run, policy, fault):
    cut = {"kind": "partition", "site": "b"} | fault
    changes = {"topology.edges": LINE, "grid.policy": policy, "fault": [cut]}
    assert column(run(far_apart(LINE, submit=100), changes), "state") == ["stranded"]


@pytest.mark.parametrize("policy", SHARING)
def test_jobs_that_fit_at_home_run_though_the_hub_of_a_star_is_cut_off(run, policy):
    sites = far_apart(LINE) | {"a": {"nodes": 1, "jobs": [(100, 1000, 1)] * 4}}
    cut = {"kind": "partition", "site": "b"}
    result = run(sites, {"topology.edges": LINE, "grid.policy": policy, "fault": [cut]})
    assert result.jobs.select("state", "site").rows() == [("completed", "a")] * 4


@pytest.mark.parametrize(("edges", "start"), [(LINE, 700), (AROUND, 200)])
def test_a_transfer_under_way_goes_around_a_relay_or_waits_for_it(run, scenario, edges, start):
    changes = {"topology.edges": edges, "grid.policy": "pool", "fault": [CUT | {"site": "b"}]}
    sites = far_apart(edges, input="1GB")
    assert column(run(sites, changes), "start") == about(start)
    assert history_on(scenario(sites, changes), 1) == history_on(scenario(sites, changes), 99)


def test_a_long_detour_takes_its_time_and_is_waited_for(run):
    ring = ["c", *(f"n{number}" for number in range(60)), "a"]
    edges = [*LINE, *map(list, pairwise(ring))]
    cut = {"kind": "partition", "site": "b"}
    changes = {"topology.edges": edges, "grid.policy": "pool", "fault": [cut]}
    result = run(far_apart(edges), changes)
    without_relay = run(far_apart(edges), changes | {"topology.edges": edges[2:]})
    assert column(result, "start") == column(without_relay, "start")
    assert column(result, "attempts") == [1]


def test_traffic_may_enter_a_one_way_partition_but_never_leaves_it(scenario):
    sites = far_apart(AROUND)
    topology = set_up(scenario(sites, {"topology.edges": AROUND})).grid.topology
    a, b, c, x, y = range(5)
    cuts = Connectivity(topology, [Fault("partition", 0, peers=(b, y), one_way=True)]).at(0)
    paths = [cuts.path(*ends) for ends in [(a, b), (b, a), (a, c), (x, y), (b, y), (c, x)]]
    assert paths == [USUAL, None, None, USUAL, None, None]
    cuts = Connectivity(topology, [Fault("partition", 0, peers=(b,), one_way=True)]).at(0)
    assert (cuts.path(a, c), cuts.path(c, a)) == ((a, x, y, c), (c, y, x, a))


def test_a_script_can_cut_a_transfer_that_is_under_way():
    with ScriptedGrid("sender", {"a": 0, "b": 1}) as grid:
        grid.submit("a", runtime=5, input="1GB")
        grid.advance(10)
        grid.partition(["b"], 500)
        grid.finish()
        assert [event.time for event in grid.events("started")] == about(700)
