"""Builds a scenario's `Topology`: which sites are partners, and the network between them.

The usual grid, in which every site is linked to every other, has no graph. networkx is slow to
import, so it is imported only where a graph is needed.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from peergrid.policies.model.chance import digest
from peergrid.policies.model.timebase import MILLISECOND, from_seconds
from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.spec.schema import Scenario
from peergrid.topology import MAX_EDGES
from peergrid.topology.routes import Topology
from .expanded import ExpandedSite, SiteNames

if TYPE_CHECKING:
    import networkx as nx


def build_topology(
    scenario: Scenario, sites: Sequence[ExpandedSite], notices: list[str]
) -> Topology:
    names = SiteNames(sites, scenario.source)
    _check_links(scenario, sites, names)
    graph = _graph(scenario, sites, names, notices)
    chosen = {}
    for number, site in enumerate(sites):
        if site.table.partners is not None:
            key = f"site.{site.table.name}.partners"
            partners = {p for name in site.table.partners for p in names.find(name, key)}
            chosen[number] = sorted(partners - {number})
            if graph is not None:
                _connect(graph, number, chosen[number])
    first_on_lan: dict[str, int] = {}
    lans = [
        first_on_lan.setdefault(site.table.lan, number) if site.table.lan else number
        for number, site in enumerate(sites)
    ]
    network = scenario.network
    latency = max(MILLISECOND, from_seconds(network.latency))
    built = Topology(
        len(sites), latency, graph, chosen, lans, network.wan_bandwidth, network.lan_bandwidth
    )
    if graph is not None and len(sites) > 1:
        alone = [site.name for number, site in enumerate(sites) if not built.partners(number)]
        if alone:
            notices.append(f"these sites have no partners: {some(alone)}")
    return built


def _check_links(scenario: Scenario, sites: Sequence[ExpandedSite], names: SiteNames) -> None:
    """Refuse a scenario that has too many links.

    One name can stand for many sites, so even a short list of edges or partners can be too much.
    """

    def size(name: str) -> int:
        return len(names.numbers.get(name, ()))

    pairs = {frozenset(ends): ends for ends in scenario.topology.edges or ()}.values()
    edges = sum(size(a) * size(b) if a != b else math.comb(size(a), 2) for a, b in pairs)
    partners = sum(size(name) for site in sites for name in set(site.table.partners or ()))
    for key, count in (("topology.edges", edges), ("the sites' partners", partners)):
        if count > MAX_EDGES:
            raise InputError(
                f"{scenario.source}: {key} make {count:,} links, over the limit of {MAX_EDGES:,}: "
                "name fewer, or use a topology.kind"
            )


def _connect(graph: "nx.Graph[int]", site: int, partners: Sequence[int]) -> None:
    """Link a site to each of its stated partners that it has no path to."""
    import networkx as nx

    for partner in partners:
        if not nx.has_path(graph, site, partner):
            graph.add_edge(site, partner)


def _graph(
    scenario: Scenario, sites: Sequence[ExpandedSite], names: SiteNames, notices: list[str]
) -> "nx.Graph[int] | None":
    """Return the graph that the scenario describes, or None if it is complete."""
    topology = scenario.topology
    if topology.file:
        from peergrid.scenarios.readers.topology_file import read_topology

        return read_topology(topology.file, [site.name for site in sites], notices)
    if topology.edges is not None:
        import networkx as nx

        graph: nx.Graph[int] = nx.empty_graph(len(sites))
        for ends in topology.edges:
            these, those = (names.find(name, "topology.edges") for name in ends)
            graph.add_edges_from((a, b) for a in these for b in those if a != b)
        return graph
    if topology.kind in (None, "complete"):
        return None
    from peergrid.topology.kinds import generate

    assert topology.kind
    try:
        return generate(topology.kind, len(sites), topology.degree, digest(scenario.seed, "graph"))
    except ValueError as error:
        raise InputError(f"{scenario.source}: topology.degree: {error}") from None
