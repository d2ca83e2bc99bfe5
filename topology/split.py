"""Shares sites out among actors, so that loads are even and few messages cross between them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import networkx as nx


def partners_together(graph: "nx.Graph[int]") -> list[int]:
    """Puts the graph's nodes in an order that keeps neighbours close together.

    If that order is then split into consecutive groups, few edges run between the groups. Rings,
    lattices and small worlds are numbered that way already. For other graphs, a breadth-first or a
    depth-first order may be better.
    """
    import networkx as nx

    def edge_length(order: list[int]) -> int:
        place = {node: number for number, node in enumerate(order)}
        return sum(abs(place[a] - place[b]) for a, b in graph.edges)

    by_breadth = list(nx.utils.cuthill_mckee_ordering(graph))
    return min(sorted(graph), by_breadth, list(nx.dfs_preorder_nodes(graph)), key=edge_length)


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
