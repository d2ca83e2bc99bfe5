import networkx as nx
import pytest

import peergrid
from peergrid.scenarios.readers.topology_file import read_topology
from tests.helpers import column, shared

GML = """graph [
  node [ id 0 label "hub" Latitude 0 Longitude 0 ]
  node [ id 1 label "East" Latitude 0 Longitude 9 ]
  node [ id 2 label "hub" ]
  node [ id 3 label "west" ]
  edge [ source 0 target 1 LinkSpeedRaw 8000000.0 ]
  edge [ source 1 target 0 LinkSpeedRaw 8000000.0 ]
  edge [ source 0 target 2 ]
  edge [ source 2 target 3 ]
]"""


def test_names_speeds_and_distances(tmp_path):
    (tmp_path / "t.gml").write_text(GML)
    notices = []
    graph = read_topology(tmp_path / "t.gml", ["west", "other", "east"], notices)
    edges = {(a, b): data for a, b, data in graph.edges(data=True)}
    assert edges == {(0, 3): {}, (1, 2): {"bandwidth": 2e6, "latency": 5004}, (1, 3): {}}
    assert "no node named other" in notices[0]


def test_data_crosses_routers_at_the_slowest_link(run, tmp_path):
    graph = nx.Graph([("west", "r", {"bandwidth": "1MB/s", "latency": "1ms"}), ("r", "east")])
    nx.write_graphml(graph, tmp_path / "t.graphml")
    job = {"submit": 0, "runtime": 1, "cpus": 1, "input": "20MB"}
    sites = {"west": {"nodes": 0, "jobs": [job]}, "east": {"nodes": 1}}
    changes = {"topology.file": tmp_path / "t.graphml", "network.latency": "1ms"}
    assert column(run(sites, changes), "start") == [pytest.approx(20.008)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.gml", GML[:80], "not a readable"),
        ("t.graphml", "<graphml", "not a readable"),
        ("t.gml", "graph [ node [ id 0 ] ]", "too few for 2 sites"),
        ("t.dot", "", "should end in"),
    ],
)
def test_bad_files(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(peergrid.InputError, match=message):
        read_topology(tmp_path / name, ["a", "b"], [])


@pytest.mark.parametrize(
    "name",
    [
        "Abilene.gml",
        "Esnet.gml",
        "Surfnet.gml",
        "Esnet.graphml",
        "Garr201201.graphml",
        "Geant2012.graphml",
    ],
)
def test_the_demo_runs_on_real_networks(name):
    scenario = peergrid.load("demo", set={"topology.file": shared(f"data/topologies/{name}")})
    summary = peergrid.run(scenario, engine="inline").summary
    assert summary["completed_share"] == 1
    assert summary["migrated_job_share"] > 0


@pytest.mark.parametrize("scope", ['for="edge"', 'for="all"', ""])
@pytest.mark.parametrize("space", [' xmlns="http://graphml.graphdrawing.org/xmlns"', ""])
def test_a_graphml_default_holds_where_an_edge_states_nothing(write, scope, space):
    text = f"""<graphml{space}>
      <key id="b" {scope} attr.name="bandwidth" attr.type="double"><default>1000</default></key>
      <key id="l" for="edge" attr.name="latency" attr.type="double"><default/></key>
      <key id="y" for="node" attr.name="Latitude" attr.type="int"><default>0</default></key>
      <key id="x" for="node" attr.name="Longitude" attr.type="int"><default>0</default></key>
      <graph edgedefault="undirected">
        <node id="a"/> <node id="b"/> <node id="c"><data key="x">9</data></node>
        <edge source="a" target="b"/>
        <edge source="b" target="c"><data key="b">50</data></edge>
      </graph></graphml>"""
    graph = read_topology(write(text, "t.graphml"), ["a", "b", "c"], [])
    assert [link for _, _, link in graph.edges(data=True)] == [
        {"bandwidth": 1000, "latency": 1000},
        {"bandwidth": 50, "latency": 5004},
    ]
