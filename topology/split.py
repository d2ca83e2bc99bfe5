"""Shares sites out among actors, so that loads are even and few messages cross between them.

Actors meet less often the slower the links between them are. So where latencies differ, sites that
are close together form *clusters*, and an actor takes whole clusters if loads stay nearly even.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import heapreplace
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, cast

from .lookahead import UNREACHABLE
from .routes import Topology

if TYPE_CHECKING:
    import networkx as nx

# To keep clusters whole, the busiest actor may get this many times the load that it would have had.
MOST_IMBALANCE = 1.5
# Clusters are dealt out of order, which parts neighbours, only if it evens loads by this factor.
_WORTH_REORDERING = 1.1
_LEVEL_RATIO = 1.25  # Each level's gap is at least this many times the last, so levels are few.
# An order is good enough if its edges are this many times shorter than those of a random order.
_GOOD_ORDER = 5
_SAMPLED_SITES = 200


class Level(NamedTuple):
    """A division of the sites into clusters."""

    gap: int  # No message between two clusters takes less time than this.
    cluster_of: Mapping[int, int]  # For each site, this names one site of its cluster.


def partners_together(graph: "nx.Graph[int]") -> list[int]:
    """Puts the graph's nodes in an order that keeps neighbours close together.

    If that order is then split into consecutive groups, few edges run between the groups. Rings,
    lattices and small worlds are numbered that way already. For other graphs, a breadth-first or a
    depth-first order may be better.
    """
    import networkx as nx

    def edge_length(order: list[int]) -> int:
        place = {node: number for number, node in enumerate(order)}
        return sum(abs(place[a] - place[b]) for a, others in graph.adjacency() for b in others)

    by_number = sorted(graph)
    # In a random order, the ends of an edge are a third of the nodes apart on average.
    at_random = sum(len(others) for _, others in graph.adjacency()) * len(graph) / 3
    if _GOOD_ORDER * edge_length(by_number) <= at_random:
        return by_number
    by_breadth = list(nx.utils.cuthill_mckee_ordering(graph))
    return min(by_number, by_breadth, list(nx.dfs_preorder_nodes(graph)), key=edge_length)


def cluster_levels(topology: Topology) -> list[Level]:
    """Divides the sites into ever larger clusters, beginning with one for each site.

    There are no levels if every link joins two sites and has the same latency.
    """
    if topology.has_even_links:
        return []
    import networkx as nx

    def latency(a: int, b: int, edge: Mapping[str, int]) -> int:
        return edge.get("latency", topology.latency)

    # A router counts as part of its nearest site, and the way to that site is added to its links.
    graph, sites = topology.graph, range(topology.sites)
    assert graph is not None
    found = nx.multi_source_dijkstra(graph, set(sites), weight=latency)
    away, paths = cast("tuple[dict[int, int], dict[int, list[int]]]", found)
    links = sorted(
        (away[a] + latency(a, b, edge) + away[b], paths[a][0], paths[b][0])
        for a, b, edge in graph.edges(data=True)
        if a in away
    )
    clusters, levels = nx.utils.UnionFind(sites), list[Level]()
    for delay, a, b in links:
        if clusters[a] != clusters[b]:
            if not levels or delay >= _LEVEL_RATIO * levels[-1].gap:
                levels.append(Level(delay, {site: clusters[site] for site in sites}))
            clusters.union(a, b)
    islands = {site: clusters[site] for site in sites}
    return [*levels, Level(UNREACHABLE, islands)] if len(set(islands.values())) > 1 else levels


def even_splits(
    weights: Mapping[int, int], groups: int, levels: Sequence[Level]
) -> Iterator[tuple[int, list[list[int]]]]:
    """Yields ways to divide the peers, each with a least delay between its groups.

    The peers are the keys of `weights`, in an order that keeps partners together.
    """

    def load(peers: Iterable[int]) -> int:
        return sum(map(weights.__getitem__, peers))

    def in_runs(order: list[int]) -> list[list[int]]:
        return [[order[at] for at in run] for run in split([weights[p] for p in order], groups)]

    plain = in_runs(order := list(weights))
    yield levels[0].gap if levels else 0, plain
    for level in levels:
        order = list(chain.from_iterable(_clusters(order, level)))
    if levels:
        yield levels[0].gap, in_runs(order)
    most = MOST_IMBALANCE * max(map(load, plain))
    for level in levels[1:]:
        clusters = _clusters(order, level)
        if len(clusters) < len(plain):
            return
        runs = _share_out([load(cluster) for cluster in clusters], groups)
        found = [[peer for at in run for peer in clusters[at]] for run in runs]
        if max(map(load, found)) <= most:
            yield level.gap, found


def crossing_share(topology: Topology, groups: Sequence[Sequence[int]]) -> float:
    """Estimates what share of a site's partners are outside its group, from a sample of sites."""
    shares = []
    step = 1 + sum(map(len, groups)) // _SAMPLED_SITES
    for group in groups:
        members = set(group)
        for site in group[::step]:
            if site < topology.sites and (partners := topology.partners(site)):
                shares.append(1 - len(members.intersection(partners)) / len(partners))
    return sum(shares) / max(1, len(shares))


def _clusters(peers: Iterable[int], level: Level) -> list[list[int]]:
    """Gathers the peers in their clusters, in order of each cluster's first. A service is alone."""
    clusters: dict[int, list[int]] = {}
    for peer in peers:
        clusters.setdefault(level.cluster_of.get(peer, peer), []).append(peer)
    return list(clusters.values())


def _share_out(weights: Sequence[int], groups: int) -> list[list[int]]:
    """Like `split`, but gives out the heaviest first if that makes the groups much more even."""
    in_order = split(weights, groups)
    dealt: list[list[int]] = [[] for _ in in_order]
    lightest = [(0, group) for group in range(len(dealt))]
    for at in sorted(range(len(weights)), key=weights.__getitem__, reverse=True):
        carried, group = lightest[0]
        dealt[group].append(at)
        heapreplace(lightest, (carried + weights[at], group))
    heaviest = max(sum(weights[at] for at in run) for run in in_order)
    return dealt if heaviest > _WORTH_REORDERING * max(lightest)[0] else in_order


def split(weights: Sequence[int], groups: int) -> list[list[int]]:
    """Cuts the sites, in order, into groups of about equal weight, of which none is empty."""
    groups = min(groups, len(weights))
    runs: list[list[int]] = [[]]
    total, carried = sum(weights), 0
    for site, weight in enumerate(weights):
        is_full = (2 * carried + weight) * groups > 2 * total * len(runs)
        must_cut = len(weights) - site <= groups - len(runs)
        if runs[-1] and len(runs) < groups and (is_full or must_cut):
            runs.append([])
        runs[-1].append(site)
        carried += weight
    return runs
