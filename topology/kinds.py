"""The generated topologies. Each is a connected graph on the sites 0 to n - 1."""

import math
from collections.abc import Callable

import networkx as nx

from . import MAX_EDGES

_REGULAR_TRIES = 100
_DENSE_FROM = 20  # With fewer sites, a regular graph of any degree is quick to draw.
_REWIRED_UP_TO = 500  # With more sites, rewiring a nearly complete graph takes very long.


def _ring(sites: int, degree: int, seed: int) -> "nx.Graph[int]":
    return nx.cycle_graph(sites)


def _star(sites: int, degree: int, seed: int) -> "nx.Graph[int]":
    return nx.star_graph(sites - 1)


def _tree(sites: int, degree: int, seed: int) -> "nx.Graph[int]":
    return nx.full_rary_tree(degree, sites)


def _lattice(sites: int, degree: int, seed: int) -> "nx.Graph[int]":
    columns = math.isqrt(sites - 1) + 1
    across = [(site - 1, site) for site in range(sites) if site % columns]
    down = [(site - columns, site) for site in range(columns, sites)]
    return nx.Graph(across + down)


def _regular(sites: int, degree: int, seed: int) -> "nx.Graph[int]":
    if degree >= sites - 1:
        return nx.complete_graph(sites)
    if degree * sites % 2 or degree < 2:
        raise ValueError(
            f"no connected graph gives each of {sites} sites {degree} partners: use an even degree"
        )
    if degree == 2:
        return nx.cycle_graph(sites)
    if sites >= _DENSE_FROM and degree > sites / 2:
        # Drawing a dense graph may never end, so this draws the edges that are missing.
        return nx.complement(nx.random_regular_graph(sites - 1 - degree, sites, seed))
    for attempt in range(_REGULAR_TRIES):
        graph: nx.Graph[int] = nx.random_regular_graph(degree, sites, seed + attempt)
        if nx.is_connected(graph):
            return graph
    raise ValueError("found no connected regular graph: raise the degree")


def _small_world(sites: int, degree: int, seed: int) -> "nx.Graph[int]":
    if degree >= sites - 1:
        return nx.complete_graph(sites)
    if degree < 2 or degree % 2:
        raise ValueError("a small world starts from a ring, so its degree must be even")
    if sites > _REWIRED_UP_TO and degree > 0.9 * sites:
        raise ValueError(
            f"a small world of over {_REWIRED_UP_TO} sites has a degree of at most 90% of them: "
            'lower it, or use kind = "complete"'
        )
    return nx.connected_watts_strogatz_graph(sites, degree, 0.1, tries=1000, seed=seed)


def _scale_free(sites: int, degree: int, seed: int) -> "nx.Graph[int]":
    return nx.barabasi_albert_graph(sites, min(max(degree // 2, 1), sites - 1), seed)


# Each kind has a function that builds it, and a default degree.
_KINDS: dict[str, tuple[Callable[[int, int, int], "nx.Graph[int]"], int]] = {
    "ring": (_ring, 2),
    "star": (_star, 0),
    "tree": (_tree, 2),
    "lattice": (_lattice, 4),
    "regular": (_regular, 4),
    "small-world": (_small_world, 4),
    "scale-free": (_scale_free, 4),
}
# For these kinds, the degree is a site's mean number of partners.
_RANDOM_KINDS = ("regular", "small-world", "scale-free")


def generate(kind: str, sites: int, degree: int | None, seed: int) -> "nx.Graph[int]":
    """Builds a graph of a named kind. Raises ValueError, with advice, if there is none to build."""
    if sites == 1:
        return nx.empty_graph(1)
    build, usual_degree = _KINDS[kind]
    degree = degree or usual_degree
    if kind in _RANDOM_KINDS and (edges := sites * min(degree, sites - 1) // 2) > MAX_EDGES:
        raise ValueError(
            f"{sites:,} sites of degree {degree:,} have {edges:,} edges, over the limit of "
            f'{MAX_EDGES:,}: lower the degree, or use kind = "complete"'
        )
    return build(sites, degree, seed)
