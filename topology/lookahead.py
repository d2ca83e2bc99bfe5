"""The least time in which one host of a simulation can affect another, which is its *lookahead*.

A *host* simulates a group of peers. A message between two sites follows some path of the graph, and
a fault can only make that path longer. A host may pass news on at once, from any of its peers. So
each host's sites are merged into one node, and a lookahead is a distance in that smaller graph.

Two things do not follow the sites' own edges. A service is one latency away from every peer. And a
site that has been taken over sends and receives from the place of another site.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from heapq import heappop, heappush
from typing import NamedTuple

from .routes import Memo, Topology

# For each host or router, this has the quickest link to each of its neighbours. Hosts have their
# own numbers, and the routers' numbers follow them.
_Links = Mapping[int, Mapping[int, int]]
# No message can pass between hosts that no path joins. This is later than any run ends.
UNREACHABLE = 2**62


class Lookahead(NamedTuple):
    """How far one host is from each of the others. The way back takes just as long."""

    delays: Sequence[int]  # by host; the entry for this host itself means nothing
    nearest_first: Sequence[int]  # all the hosts, in order of `delays`
    least: int
    greatest: int


def lookaheads(
    topology: Topology, groups: Sequence[Sequence[int]], moves: Iterable[Sequence[int]] = ()
) -> Mapping[int, Lookahead]:
    """The lookahead of each host, which is searched for when it is first looked up.

    Each of `moves` is a site, and another site in whose place it runs for a time.
    """
    hosts, latency = len(groups), topology.latency
    if topology.graph is None or hosts == 1:
        alike = Lookahead([latency] * hosts, range(hosts), latency, latency)
        return dict.fromkeys(range(hosts), alike)
    return Memo(partial(_search, _merged(topology, groups, moves), hosts))


def _merged(
    topology: Topology, groups: Sequence[Sequence[int]], moves: Iterable[Sequence[int]]
) -> _Links:
    """Merges the sites of each host into one node of the graph."""
    assert topology.graph is not None
    hosts, sites, latency = len(groups), topology.sites, topology.latency
    links = defaultdict[int, dict[int, int]](dict)

    def join(one: int, other: int, delay: int) -> None:
        if delay < links[one].get(other, UNREACHABLE):
            links[one][other] = links[other][one] = delay

    merged_into = [node - sites + hosts for node in range(len(topology.graph))]
    with_services = set()
    for host, group in enumerate(groups):
        for peer in group:
            if peer < sites:
                merged_into[peer] = host
            else:
                with_services.add(host)
    for host in with_services:
        for other in range(hosts):
            join(host, other, latency)
    guests = defaultdict[int, set[int]](set)
    for site, place in moves:
        guests[place].add(merged_into[site])
    for node, edges in topology.graph.adjacency():
        here = merged_into[node]
        for to, edge in edges.items():
            if merged_into[to] != here and node < to:
                join(here, merged_into[to], edge.get("latency", latency))
    for place, visitors in guests.items():
        for to, delay in topology.edges_of(place):
            for here in visitors:
                for there in (merged_into[to], *guests.get(to, ())):
                    join(here, there, delay)
    return links


def _search(links: _Links, hosts: int, host: int) -> Lookahead:
    """Finds a host's distance to every other by Dijkstra's search."""
    best, frontier = {host: 0}, [(0, host)]
    while frontier:
        delay, node = heappop(frontier)
        if delay == best[node]:
            for to, step in links[node].items():
                if delay + step < best.get(to, UNREACHABLE):
                    best[to] = delay + step
                    heappush(frontier, (delay + step, to))
    del best[host]
    delays = [best.get(other, UNREACHABLE) for other in range(hosts)]
    order = sorted(range(hosts), key=delays.__getitem__)
    # The last in that order is the host itself, or another that is just as far out of reach.
    return Lookahead(delays, order, delays[order[0]], delays[order[hosts - 2]])
