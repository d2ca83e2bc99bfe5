import pickle
from collections import Counter
from random import Random

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peergrid.scenarios.spec.schema import KINDS
from peergrid.topology.kinds import generate
from peergrid.topology.routes import Topology
from peergrid.topology.split import (
    cluster_levels,
    crossing_share,
    even_splits,
    partners_together,
    split,
)


@pytest.mark.parametrize("kind", KINDS[1:])
@pytest.mark.parametrize("sites", [1, 2, 3, 5, 6, 17, 100])
def test_every_kind_joins_all_sites(kind, sites):
    graph = generate(kind, sites, None, seed=1)
    assert sorted(graph) == list(range(sites))
    assert nx.is_connected(graph)
    assert nx.number_of_selfloops(graph) == 0


@pytest.mark.parametrize(
    ("kind", "degree", "degrees"),
    [
        ("ring", None, [2] * 6),
        ("star", None, [5, 1, 1, 1, 1, 1]),
        ("tree", 2, [2, 3, 2, 1, 1, 1]),
        ("lattice", None, [2, 3, 2, 2, 3, 2]),
        ("regular", 3, [3] * 6),
    ],
)
def test_degrees(kind, degree, degrees):
    graph = generate(kind, 6, degree, seed=1)
    assert [graph.degree(site) for site in range(6)] == degrees


def test_a_complete_graph_is_implicit():
    partners = Topology(10**9, 1).partners(2)
    assert (len(partners), partners[1], partners[2], partners[-1]) == (10**9 - 1, 1, 3, 10**9 - 1)
    assert (2 in partners, 10**8 in partners) == (False, True)


def test_partners_are_reached_through_routers_but_not_through_sites():
    topology = Topology(3, 7, nx.Graph([(0, 3), (3, 4, {"latency": 2}), (4, 1), (1, 2)]))
    assert [topology.partners(site) for site in range(3)] == [[1], [0, 2], [1]]
    assert (topology.delay(0, 1), topology.delay(2, 0), topology.least_latency) == (16, 23, 2)


def test_routes_cross_both_lans_and_the_link_between():
    topology = Topology(3, 1, lans=[0, 0, 2], wan_bandwidth=5, lan_bandwidth=100)
    assert dict(topology.route(1, 0)) == {(0, 0): 100}
    assert (
        dict(topology.route(2, 1))
        == dict(topology.route(0, 2))
        == {(0, 0): 100, (2, 2): 100, (0, 2): 5}
    )


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=20), st.integers(1, 25))
def test_a_split_has_every_site_once_and_no_empty_group(weights, count):
    groups = split(weights, count)
    assert [site for group in groups for site in group] == list(range(len(weights)))
    assert len(groups) == min(count, len(weights))
    assert all(groups)


def test_a_split_balances_weight():
    assert split([6, 1, 1, 2, 2], 2) == [[0], [1, 2, 3, 4]]


@pytest.mark.parametrize("kind", ["ring", "tree", "lattice", "small-world"])
def test_a_split_keeps_partners_together_however_sites_are_numbered(kind):
    graph = generate(kind, 400, None, 1)
    if kind != "small-world":
        graph = nx.relabel_nodes(graph, dict(enumerate(Random(1).sample(range(400), 400))))
    half = partners_together(graph)[:200]
    assert nx.cut_size(graph, half) < 0.1 * len(graph.edges)


def campuses(*sizes):
    """Each campus has a router, 1 from its sites and 50 from the others. Sites are shuffled."""
    campus_of = [campus for campus, size in enumerate(sizes) for _ in range(size)]
    Random(1).shuffle(campus_of)
    sites = len(campus_of)
    graph = nx.complete_graph(range(sites, sites + len(sizes)))
    graph.add_edges_from(((site, sites + at) for site, at in enumerate(campus_of)), latency=1)
    return Topology(sites, 50, graph), campus_of


@pytest.mark.parametrize(
    ("sizes", "count", "gap", "expected"),
    [
        ((10, 10), 2, 52, [[10], [10]]),
        ((13, 7), 2, 52, [[7], [13]]),
        ((9, 8, 2, 1), 2, 52, [[1, 9], [2, 8]]),
        ((10, 10), 4, 2, [[5], [5], [5], [5]]),
        ((18, 2), 2, 2, [[2, 8], [10]]),  # Whole campuses would be too uneven.
    ],
)
def test_the_last_split_follows_the_slowest_links_that_it_can(sizes, count, gap, expected):
    topology, campus_of = campuses(*sizes)
    levels = cluster_levels(topology)
    assert [level.gap for level in levels] == [2, 52]
    *_, (found, groups) = even_splits(dict.fromkeys(range(20), 1), count, levels)
    assert sorted(site for group in groups for site in group) == list(range(20))
    parts = [sorted(Counter(campus_of[site] for site in group).values()) for group in groups]
    assert (found, sorted(parts)) == (gap, expected)


def test_the_share_of_partners_in_other_groups():
    assert crossing_share(Topology(8, 1, nx.cycle_graph(8)), [range(4), range(4, 8)]) == 0.25


def test_a_copy_of_a_topology_carries_no_paths_and_finds_the_same():
    topology, _ = campuses(10, 10)
    assert topology.delay(18, 19) in (2, 52)
    size = len(pickle.dumps(topology))
    paths = [(topology.path(0, site), topology.delay(0, site)) for site in range(1, 20)]
    assert len(pickle.dumps(topology)) == size
    copy = pickle.loads(pickle.dumps(topology))
    assert [(copy.path(0, site), copy.delay(0, site)) for site in range(1, 20)] == paths
