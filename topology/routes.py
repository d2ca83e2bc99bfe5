"""The map of the grid's network: each site's partners, and the latency and route to any site.

Every peer is given this map. A message takes the quickest path through the graph, and a file
transfer takes the links of that same path. A path is searched for only when it is first needed, and
all the processes of a simulation find the same paths.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import TYPE_CHECKING, TypeVar, overload

if TYPE_CHECKING:
    import networkx as nx

# A link is named by the two LANs or routers that it joins, and a LAN's own link is (lan, lan). Any
# further numbers name one account's share of that link.
Link = tuple[int, ...]
# A route lists each link with its bandwidth, in bytes per second.
Route = tuple[tuple[Link, float], ...]
Path = tuple[int, ...]  # the sites and routers that traffic visits, with both its ends
Edge = tuple[int, int]  # two sites or routers that are joined directly, with the lower one first
Memoed = TypeVar("Memoed")
# Up to this many sites, partners are a real list. That is quicker, but a list for each of many
# sites would fill the memory.
_LISTED_UP_TO = 200


def edge_between(a: int, b: int) -> Edge:
    return (a, b) if a < b else (b, a)


class Others(Sequence[int]):
    """The sequence of every site but one, which takes no memory for its items."""

    def __init__(self, sites: int, but: int) -> None:
        self._sites, self._but = sites, but

    def __len__(self) -> int:
        return self._sites - 1

    def __iter__(self) -> Iterator[int]:
        return chain(range(self._but), range(self._but + 1, self._sites))

    def __contains__(self, site: object) -> bool:
        return site != self._but and site in range(self._sites)

    @overload
    def __getitem__(self, index: int) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[int]: ...
    def __getitem__(self, index: int | slice) -> int | Sequence[int]:
        if isinstance(index, slice):
            return list(self)[index]
        index = range(self._sites - 1)[index]
        return index + (index >= self._but)


class Memo(dict[int, Memoed]):
    """A dict that works out a value when it is first looked up. Later lookups cost no call."""

    __slots__ = ("_find",)

    def __init__(self, find: Callable[[int], Memoed]) -> None:
        self._find = find

    def __missing__(self, key: int) -> Memoed:
        value = self[key] = self._find(key)
        return value


@dataclass
class Topology:
    """A graph of sites and routers, with a latency and a bandwidth for each edge.

    The nodes with numbers below `sites` are sites, and the rest are routers. An edge may state its
    own `latency` and `bandwidth`. networkx is imported only if there is a graph, so that the actors
    of other grids need not load it.
    """

    sites: int
    # This is the latency of an edge that states none, and of every message to or from a service.
    latency: int
    graph: "nx.Graph[int] | None" = None  # None stands for the complete graph.
    chosen_partners: Mapping[int, Sequence[int]] = field(default_factory=dict)
    # For each site, this gives the first site on its LAN. By default, each site has its own LAN.
    lans: Sequence[int] = ()
    wan_bandwidth: float = 5e6
    lan_bandwidth: float = 1e8
    left: frozenset[int] = frozenset()  # the sites that have left, which keep their numbers
    _paths: dict[tuple[int, int], list[int]] = field(default_factory=dict, repr=False)
    _routes: dict[tuple[int, int], Route] = field(default_factory=dict, repr=False)

    def __getstate__(self) -> dict[str, object]:
        """Leaves out the paths and delays found so far, since a copy is sent to every actor."""
        unwanted = "delays", "_neighbours", "_islands"
        state = {name: value for name, value in vars(self).items() if name not in unwanted}
        return state | {"_paths": {}, "_routes": {}}

    def partners(self, site: int) -> Sequence[int]:
        """The sites that this one reaches without passing through another site."""
        if site in self.chosen_partners:
            return self.chosen_partners[site]
        if self.graph is None:
            others = Others(self.sites, site)
            return list(others) if self.sites <= _LISTED_UP_TO else others
        if len(self.graph) == self.sites:
            return sorted(self.graph.neighbors(site))
        seen, frontier = {site}, [site]
        while frontier:
            for neighbour in self.graph.neighbors(frontier.pop()):
                if neighbour not in seen:
                    seen.add(neighbour)
                    if neighbour >= self.sites:
                        frontier.append(neighbour)
        return sorted(node for node in seen if node < self.sites and node != site)

    def neighbours(self, node: int) -> Sequence[int]:
        """The sites and routers that an edge joins to this one."""
        return Others(self.sites, node) if self.graph is None else sorted(self.graph[node])

    def island(self, site: int) -> int:
        """A number that two sites share if and only if a path joins them."""
        return 0 if self.graph is None else self._islands[site]

    @cached_property
    def island_sites(self) -> Mapping[int, Sequence[int]]:
        """The sites of each island in order, with those that have left."""
        found: dict[int, list[int]] = {}
        for site in range(self.sites):
            found.setdefault(self.island(site), []).append(site)
        return found

    @cached_property
    def least_latency(self) -> int:
        if self.graph is None or self._is_uniform:
            return self.latency
        edges = self.graph.edges(data="latency", default=self.latency)
        return min([self.latency, *(latency for _, _, latency in edges)])

    @property
    def has_even_links(self) -> bool:
        """Whether every link joins two sites, and has the default latency."""
        return self.graph is None or (len(self.graph) == self.sites and self._is_uniform)

    @cached_property
    def delays(self) -> Mapping[int, Mapping[int, int]]:
        """`delays[sender][receiver]` is how long a message takes between those two peers."""
        return Memo(self._delays_from)

    def delay(self, source: int, target: int) -> int:
        return self.delays[source][target]

    def _delays_from(self, source: int) -> Mapping[int, int]:
        if self.graph is None and source != 0:
            return self.delays[0]  # In a complete graph all delays are equal, so one memo serves.
        return Memo(partial(self._delay, source))

    def _delay(self, source: int, target: int) -> int:
        if self.graph is None or source >= self.sites or target >= self.sites:
            return self.latency
        if source > target:
            return self.delays[target][source]
        if source < target and self._is_uniform:
            return self._hops(source, target) * self.latency
        return self.delay_along(self._path(source, target))

    def delay_along(self, path: Sequence[int]) -> int:
        if self.graph is None:
            return (len(path) - 1) * self.latency
        return sum(self.graph[a][b].get("latency", self.latency) for a, b in pairwise(path))

    def edges_of(self, node: int) -> Iterator[tuple[int, int]]:
        """Each neighbour in the graph, with the latency to it."""
        assert self.graph is not None
        return ((to, edge.get("latency", self.latency)) for to, edge in self.graph[node].items())

    def path(self, source: int, target: int) -> Path:
        """The quickest path between two sites."""
        path = self._path(source, target)
        return tuple(path if source < target else reversed(path))

    def share_a_lan(self, site: int, other: int) -> bool:
        return self._lan(site) == self._lan(other)

    def route(self, source: int, target: int) -> Route:
        """The links that data usually crosses between two sites, in either direction."""
        ends = (source, target) if source < target else (target, source)
        if (route := self._routes.get(ends)) is None:
            path = ends if self.share_a_lan(*ends) else self._path(*ends)
            route = self._routes[ends] = self.route_along(path)
        return route

    def route_along(self, path: Sequence[int]) -> Route:
        lans = self._lan(path[0]), self._lan(path[-1])
        links: dict[Link, float] = {(lan, lan): self.lan_bandwidth for lan in lans}
        for a, b in pairwise(path):
            first, second = sorted((self._lan(a), self._lan(b)))
            if first != second:
                stated = self.graph[a][b].get("bandwidth") if self.graph else None
                links[first, second] = stated or self.wan_bandwidth
        return tuple(links.items())

    def _lan(self, node: int) -> int:
        return self.lans[node] if node < len(self.lans) else node

    def _hops(self, source: int, target: int) -> int:
        """Counts edges by searching from both ends, which is far quicker than finding a path."""
        if self.graph is not None and self.graph.has_edge(source, target):
            return 1
        neighbours = self._neighbours.__getitem__
        ring, inner, far_ring, far_inner = {source}, set[int](), {target}, set[int]()
        hops = 1
        while far_ring.isdisjoint(chain.from_iterable(map(neighbours, ring))):
            ring, inner = set(chain.from_iterable(map(neighbours, ring))) - ring - inner, ring
            if not ring:
                raise ValueError(f"no path joins {source} and {target}")
            if len(ring) > len(far_ring):
                ring, inner, far_ring, far_inner = far_ring, far_inner, ring, inner
            hops += 1
        return hops

    def _path(self, source: int, target: int) -> list[int]:
        # The search always begins at the lower end, so that both directions and all hosts agree.
        ends = (source, target) if source < target else (target, source)
        if self.graph is None or (self._is_uniform and self.graph.has_edge(*ends)):
            return list(ends)
        if ends not in self._paths:
            import networkx as nx

            weight = None if self._is_uniform else lambda a, b, e: e.get("latency", self.latency)
            self._paths[ends] = nx.shortest_path(self.graph, *ends, weight=weight)
        return self._paths[ends]

    @cached_property
    def _neighbours(self) -> dict[int, tuple[int, ...]]:
        assert self.graph is not None
        return {node: tuple(others) for node, others in self.graph.adjacency()}

    @cached_property
    def _is_uniform(self) -> bool:
        """Whether every edge has the default latency."""
        nodes = self.graph.adjacency() if self.graph else ()
        return not any("latency" in edge for _, edges in nodes for edge in edges.values())

    @cached_property
    def _islands(self) -> dict[int, int]:
        import networkx as nx

        assert self.graph is not None
        islands = sorted(nx.connected_components(self.graph), key=min)
        return {node: number for number, island in enumerate(islands) for node in island}
