"""Finds the links of the topology that a `cut` fault means. Its functions raise ValueError."""

from collections.abc import Iterable, Sequence

from peergrid.peers.grid import Grid
from peergrid.scenarios.errors import some, unknown
from peergrid.topology import MAX_EDGES
from peergrid.topology.routes import Edge, edge_between
from .expanded import SiteNames


def end_name(grid: Grid, node: int) -> str:
    """Return the name of a site or a router."""
    graph = grid.topology.graph
    return (
        grid.sites[node].name if not graph or node < len(grid.sites) else graph.nodes[node]["name"]
    )


def links_between(
    pairs: Iterable[Sequence[str]], grid: Grid, names: SiteNames, key: str
) -> list[Edge]:
    """Return the links between each pair of names. A name may stand for several sites."""
    topology = grid.topology
    routers = range(topology.sites, len(topology.graph or ()))
    known = {end_name(grid, router): [router] for router in routers} | names.numbers
    links: set[Edge] = set()
    for pair in pairs:
        if strange := [name for name in pair if name not in known]:
            what = "site or router" if routers else "site"
            raise ValueError(f"{key}: {unknown(what, strange[0], known)}")
        these, those = (known[name] for name in pair)
        ends = set(these), set(those)
        found = [
            link for link in links_at(min(these, those, key=len), grid, key) if _joins(link, *ends)
        ]
        if not found:
            linked = some(end_name(grid, node) for node in topology.neighbours(these[0]))
            raise ValueError(
                f"{key}: no link joins {pair[0]} and {pair[1]}: "
                f"{end_name(grid, these[0])} is linked to {linked or 'nothing'}"
            )
        links.update(found)
    return sorted(links)


def _joins(link: Edge, these: set[int], those: set[int]) -> bool:
    return any(a in these and b in those for a, b in (link, link[::-1]))


def links_at(nodes: Sequence[int], grid: Grid, key: str) -> list[Edge]:
    """Return every link that has an end at one of these sites or routers."""
    topology = grid.topology
    if topology.graph is None:
        count = len(nodes) * (2 * topology.sites - len(nodes) - 1) // 2
        if count > MAX_EDGES:
            raise ValueError(
                f"{key}: {count:,} links are over the limit of {MAX_EDGES:,}: "
                "name fewer, or use a topology.kind"
            )
    return sorted({edge_between(a, b) for a in nodes for b in topology.neighbours(a)})
