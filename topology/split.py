"""Sharing sites out among actors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import networkx as nx


def partners_together(graph: "nx.Graph[int]") -> list[int]:
    """The nodes in an order in which cutting it into runs cuts few edges.

    Rings, lattices and small worlds are numbered that way already. Other graphs are searched.
    """
    import networkx as nx

    def edge_length(order: list[int]) -> int:
        place = {node: number for number, node in enumerate(order)}
        return sum(abs(place[a] - place[b]) for a, b in graph.edges)

    by_breadth = list(nx.utils.cuthill_mckee_ordering(graph))
    return min(sorted(graph), by_breadth, list(nx.dfs_preorder_nodes(graph)), key=edge_length)


def split(weights: Sequence[int], groups: int) -> list[list[int]]:
    """Cut the sites into runs of about equal weight, none empty."""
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
