"""Messages and data go round a link that is cut, or else are lost or wait."""

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peergrid import InputError
from peergrid.peers.faults import Cuts, Fault
from peergrid.scenarios.setup.setup import set_up
from peergrid.topology.routes import Topology
from tests.helpers import POLICIES, column, job

LENDER = {"a": {"nodes": 0, "jobs": [(0, 100, 1)]}, "b": {"nodes": 1}, "c": {"nodes": 0}}
A_B = {"kind": "cut", "links": [["a", "b"]]}
MAP = """graph [
node [ id 0 label "a" ] node [ id 1 label "b" ] node [ id 2 label "c" ] node [ id 3 label "hub" ]
edge [ source 0 target 3 bandwidth 1000 ] edge [ source 3 target 1 bandwidth 1000 ]
edge [ source 0 target 2 bandwidth 100 latency 1 ] edge [ source 2 target 1 latency 1 ] ]"""


@given(st.sets(st.sampled_from(list(nx.complete_graph(6).edges))), st.sets(st.integers(0, 5)))
def test_the_complete_graph_has_the_same_detours_stored_or_not(links, inside):
    faults = [Fault("cut", 0, links=tuple(links)), Fault("partition", 0, peers=tuple(inside))]
    stored, implied = (Cuts(Topology(6, 5, g), faults, 0, 9) for g in (nx.complete_graph(6), None))
    left = nx.restricted_view(nx.complete_graph(6), inside, links)
    for site in range(1, 6):
        assert stored.delay(0, site) == implied.delay(0, site)
        if not inside & {0, site}:
            hops = nx.shortest_path_length(left, 0).get(site)
            assert implied.delay(0, site) == (hops and 5 * hops)


def test_peers_wait_for_answers_that_take_a_detour(run):
    slow = {"network.latency": 10}
    (direct,), (round_about,) = (
        column(run(LENDER, slow | {"fault": faults}), "start") for faults in ([], [A_B])
    )
    assert round_about == 2 * direct > 0


def test_a_transfer_goes_on_at_the_bandwidth_of_its_detour(run, write):
    sites = LENDER | {"a": {"nodes": 0, "jobs": [job(0, 100, input=100_000)]}}
    cut = {"kind": "cut", "links": [["hub", "b"]], "at": 50}
    result = run(sites, {"topology.file": str(write(MAP, "map.gml")), "fault": [cut]})
    assert column(result, "start") == [pytest.approx(50 + 520, abs=10)]


def test_a_transfer_waits_while_no_path_is_left(run):
    sites = {"a": {"nodes": 0, "jobs": [job(0, 100, input=100_000)]}}
    keys = {"network.wan_bandwidth": 1000, "fault": [A_B | {"at": 50, "duration": 70}]}
    assert column(run(sites | {"b": {"nodes": 1}}, keys), "start") == [pytest.approx(170, abs=1)]


@pytest.mark.parametrize("policy", POLICIES[1:])
def test_with_all_links_cut_a_job_runs_at_home_or_is_stranded(run, policy):
    sites = {
        "a": {"nodes": 1, "jobs": [(5, 900, 1), (6, 900, 1), (7, 10, 2)]},
        "fast": {"nodes": 2, "speed": 4, "count": 2},
    }
    result = run(sites, {"fault": [{"kind": "cut", "share": 1}], "grid.policy": policy})
    assert column(result, "state")[:2] == ["completed"] * 2
    assert column(result, "state")[2] in ("stranded", "rejected")


def test_shares_of_the_links_are_nested_and_each_link_fails_by_itself(scenario):
    def cuts(**keys):
        sites = {"a": {"nodes": 1, "count": 5, "jobs": [(0, 5000, 1)]}}
        return set_up(scenario(sites, {"fault": [{"kind": "cut", **keys}]})).plan.faults

    (few,), (more,) = cuts(share=0.3), cuts(share="60%")
    assert (len(few.links), len(more.links)) == (3, 6) and set(few.links) < set(more.links)
    assert cuts(share=0) == []
    random = {"share": 0.3, "mtbf": 900, "mttr": 9}
    assert {cut.links for cut in cuts(**random)} == {(link,) for link in few.links}
    assert {cut.links for cut in cuts(**random, together=True)} == {few.links}


@pytest.mark.parametrize(
    ("links", "cause"),
    [
        ([["a", "hob"]], "fault.1.links: unknown site or router 'hob'"),
        ([["a", "b"]], "no link joins a and b: a is linked to c, hub"),
        (["a", "b"], "give each link as its two ends"),
    ],
)
def test_a_link_that_is_not_there_is_refused(scenario, write, links, cause):
    keys = {"topology.file": str(write(MAP, "map.gml")), "fault": [A_B | {"links": links}]}
    with pytest.raises(InputError, match=cause):
        set_up(scenario(LENDER, keys))
