from itertools import permutations, product
from random import Random

import networkx as nx
import pytest

from peergrid.topology.lookahead import UNREACHABLE, lookaheads
from peergrid.topology.routes import Topology


def graph_of(*links):
    return nx.Graph((a, b, {"latency": latency}) for a, b, latency in links)


@pytest.mark.parametrize("seed", range(40))
def test_a_lookahead_is_the_least_delay_by_way_of_any_hosts(seed):
    random, sites, hosts = Random(seed), 8, range(4)
    graph = nx.connected_watts_strogatz_graph(sites + random.randint(0, 5), 4, 0.5, seed=seed)
    for _, _, edge in graph.edges(data=True):
        edge["latency"] = random.choice([1, 3, 20, 50])
    topology, peers = Topology(sites, 30, graph), sites + seed % 2
    order = random.sample(range(peers), peers)
    groups = [order[host :: len(hosts)] for host in hosts]
    least = {
        (a, b): min(topology.delay(*ends) for ends in product(groups[a], groups[b]))
        for a, b in permutations(hosts, 2)
    }
    for via, a, b in permutations(hosts, 3):
        least[a, b] = min(least[a, b], least[a, via] + least[via, b])
    found = lookaheads(topology, groups)
    assert {(a, b): found[a].delays[b] for a, b in least} == least
    own = [least[0, other] for other in hosts[1:]]
    assert (found[0].least, found[0].greatest) == (min(own), max(own))


def test_a_site_that_is_taken_over_is_as_near_as_its_new_place():
    topology = Topology(4, 1, graph_of((0, 1, 50), (1, 2, 3), (2, 3, 70)))
    groups = [[0], [1, 2], [3]]
    assert lookaheads(topology, groups)[0].delays[1:] == [50, 120]
    assert lookaheads(topology, groups, [(0, 1)])[0].delays[1:] == [3, 73]
    assert lookaheads(topology, groups, [(0, 1), (3, 2)])[0].delays[1:] == [3, 3]


def test_islands_never_affect_each_other():
    found = lookaheads(Topology(4, 1, graph_of((0, 1, 5), (2, 3, 5))), [[0], [1], [2, 3]])
    assert (found[0].least, found[0].greatest, found[2].least) == (5, UNREACHABLE, UNREACHABLE)
