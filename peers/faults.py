"""The faults of a simulation, and the paths that they leave open for messages and data.

A partition cuts some peers off from the others. Traffic cannot cross it, whether it separates the
sender from the receiver or cuts off a site on the path between them. A `cut` takes single links out
of the graph. Traffic whose usual path is closed takes the quickest path that is left. Routers are
on neither side of a partition. Services are not in the graph, so traffic reaches them directly.

Every answer here depends only on the faults and the time, so all the processes of a simulation
agree without talking.
"""

from bisect import insort
from collections.abc import Iterable
from heapq import heappop, heappush
from itertools import pairwise

from msgspec import Struct

from peergrid.policies.model.timebase import NEVER
from peergrid.topology.routes import Edge, Path, Topology, edge_between

MESSAGE_FAULTS = ("partition", "loss", "cut")
# These faults hit a site's Ray node, and so also hit the copies of other sites' journals that the
# node keeps.
NODE_KILL, NODE_PARTITION, DISK = "kill of node", "partition of node", "disk"
NODE_FAULTS = (NODE_KILL, NODE_PARTITION, DISK)
# Under `grid.failover`, the faults that silence a site also make its node unreachable. Such an
# outage is brief if it ends within the delay that `grid.failover` sets. A longer outage is a kill
# if the site's jobs die with the site, and otherwise a silence.
LONG_KILL, LONG_SILENCE, BRIEF_OUTAGE = "long kill", "long silence", "brief outage"
TAKEOVER = "takeover"  # This fault names two peers. The first runs on the second's node.
_NETWORK_FAULTS = (*MESSAGE_FAULTS, NODE_PARTITION, TAKEOVER)

USUAL: Path = ()  # This stands for the path that traffic takes when nothing is cut.
# A peer's side is the set of partitions that it is inside. Each is named by its index among the
# faults that are in force.
Side = frozenset[int]
_OUTSIDE: Side = frozenset()


class Fault(Struct, frozen=True):
    """Something that goes wrong, or that an operator does, to some peers for a span of time.

    The kind is `kill`, `pause`, `nodes`, `jobs` or `clock`; an operator's `cancel`, `drain` or
    `leave`; or one of MESSAGE_FAULTS and NODE_FAULTS. Each kind reads only some of the fields.
    """

    kind: str
    start: int
    end: int = NEVER
    peers: tuple[int, ...] = ()  # A fault of the kind `loss` hits all peers if it names none.
    # If this is true, running jobs survive the fault. In a fault of the kind `nodes`, the nodes
    # that are hit then merely start no new jobs.
    keep_jobs: bool = False
    # A kill is put off until the peer has saved its records but has not yet sent its messages.
    after_save: bool = False
    # A partition loses the messages that its peers send out, but lets messages in.
    one_way: bool = False
    rate: float = 1.0  # the share of messages or of jobs that are hit
    duplicates: float = 0.0  # the share of messages that arrive twice
    delay: int = 0  # the longest extra delay of a message
    nodes: int = 0  # how many of a site's nodes go down
    named: tuple[int, ...] = ()  # At a site with named nodes, these nodes go down.
    hang: bool = False  # Jobs that are hit hang until their time limit, and do not crash.
    is_torn: bool = False  # A disk loses only the last write of each journal.
    offset: int = 0  # how far ahead a wall clock is set
    drift: float = 0.0  # how much too fast a clock runs, as a fraction
    links: tuple[Edge, ...] = ()  # A fault of the kind `cut` has these in place of peers.
    role: str = ""  # A fault with a role names no peers. It strikes the sites that hold the role.


class Cuts:
    """The network's faults that are in force during one span of time, and the paths left."""

    def __init__(self, topology: Topology, faults: list[Fault], since: int, until: int) -> None:
        self.faults, self.since, self.until = faults, since, until
        self._topology = topology
        self._one_way = {place for place, fault in enumerate(faults) if fault.one_way}
        self._sides: dict[int, Side] = {}
        for place, fault in enumerate(faults):
            if fault.kind == "partition":
                for peer in fault.peers:
                    self._sides[peer] = self._side(peer) | {place}
        # A site whose node is cut off goes on from another node, but it relays nothing.
        self._closed = {fault.peers[0] for fault in faults if fault.kind == NODE_PARTITION}
        self.links = {link for fault in faults for link in fault.links}
        # Each `loss` comes with its index, which seeds its draws.
        self.losses = [(place, fault) for place, fault in enumerate(faults) if fault.kind == "loss"]
        self._paths: dict[tuple[int, int], Path | None] = {}
        # A site that has been taken over sends and receives at the site whose node now runs it.
        takeovers = (fault.peers for fault in faults if fault.kind == TAKEOVER)
        self._hosts = {s: h for s, h in takeovers if topology.island(s) == topology.island(h)}

    def path(self, source: int, target: int) -> Path | None:
        """The path that a message takes: USUAL, a detour, or None if it cannot arrive."""
        if source not in self._hosts and target not in self._hosts:
            return self._path_between(source, target)
        topology, ends = self._topology, self._places(source, target)
        path = USUAL if ends[0] == ends[1] else self._path_between(*ends)
        is_in_graph = topology.graph is not None and max(ends) < topology.sites
        if path == USUAL and is_in_graph and ends[0] != ends[1]:
            return topology.path(*ends)
        return path

    def _places(self, source: int, target: int) -> tuple[int, int]:
        return self._hosts.get(source, source), self._hosts.get(target, target)

    def _path_between(self, source: int, target: int) -> Path | None:
        if not (self._sides or self._closed or self.links):
            return USUAL
        if not self._may_pass(self._side(source), self._side(target)):
            return None
        topology = self._topology
        if max(source, target) >= topology.sites:
            return USUAL
        if topology.graph is None and edge_between(source, target) not in self.links:
            return USUAL
        if (source, target) not in self._paths:
            is_open = self._is_open(topology.path(source, target))
            self._paths[source, target] = USUAL if is_open else self._detour(source, target)
        return self._paths[source, target]

    def delay(self, source: int, target: int) -> int | None:
        """How long a message takes, or None if it cannot arrive."""
        if path := self.path(source, target):
            return self._topology.delay_along(path)
        return None if path is None else self._topology.delays[source][target]

    def data_path(self, source: int, target: int) -> Path | None:
        """Like `path`, for files. Lost data is sent again, so only total loss stops it."""
        for _, fault in self.losses:
            is_hit = not fault.peers or source in fault.peers or target in fault.peers
            if fault.rate >= 1 and is_hit:
                return None
        here, there = self._places(source, target)
        if self._topology.share_a_lan(here, there) and edge_between(here, there) not in self.links:
            return USUAL if self._may_pass(self._side(here), self._side(there)) else None
        return self.path(source, target)

    def _side(self, peer: int) -> Side:
        return self._sides.get(peer, _OUTSIDE)

    def _may_pass(self, here: Side, there: Side) -> bool:
        """Traffic never leaves a partition, and it enters only one-way partitions."""
        return here <= there and there - here <= self._one_way

    def _enter(self, side: Side, node: int) -> Side | None:
        """The side that traffic is on once it has reached the node, or None if it cannot."""
        if node >= self._topology.sites:
            return side
        return self._side(node) if self._may_pass(side, self._side(node)) else None

    def _is_open(self, path: Path) -> bool:
        if not self._closed.isdisjoint(path[1:-1]):
            return False
        if self.links and any(edge_between(*ends) in self.links for ends in pairwise(path)):
            return False
        side = self._side(path[0])
        for node in path[1:]:
            if (entered := self._enter(side, node)) is None:
                return False
            side = entered
        return True

    def _detour(self, source: int, target: int) -> Path | None:
        """Finds the quickest open path by Dijkstra's search.

        Traffic keeps its side while it passes a router, so a router may be visited once for each
        side.
        """
        if self._topology.graph is None:
            return self._fewest_hops(source, target)
        frontier: list[tuple[int, Path, Side]] = [(0, (source,), self._side(source))]
        seen: set[tuple[int, Side]] = set()
        while frontier:
            delay, path, side = heappop(frontier)
            if path[-1] == target:
                return path
            if (path[-1], side) in seen or (path[-1] in self._closed and path[-1] != source):
                continue
            seen.add((path[-1], side))
            for node, latency in self._topology.edges_of(path[-1]):
                entered = self._enter(side, node)
                is_cut = edge_between(path[-1], node) in self.links
                if entered is not None and (node, entered) not in seen and not is_cut:
                    heappush(frontier, (delay + latency, (*path, node), entered))
        return None

    def _fewest_hops(self, source: int, target: int) -> Path | None:
        """Finds the quickest open path in the complete graph, where all links are equally quick.

        The search looks only at sites that it has not reached, as there are too many links to try.
        """

        def leads(here: int, there: int) -> bool:
            is_cut = edge_between(here, there) in self.links
            return not is_cut and self._may_pass(self._side(here), self._side(there))

        unreached = set(range(self._topology.sites)) - self._closed - {source, target}
        paths: list[Path] = [(source,)]
        for path in paths:  # The list grows as the search goes on.
            for site in sorted(unreached):
                if leads(path[-1], site):
                    if leads(site, target):
                        return (*path, site, target)
                    unreached.remove(site)
                    paths.append((*path, site))
        return None


class Connectivity:
    """The cuts at any time of a run. It is quickest when it is asked in order of time."""

    def __init__(self, topology: Topology, faults: Iterable[Fault]) -> None:
        self._topology = topology
        self.faults = sorted(
            (fault for fault in faults if fault.kind in _NETWORK_FAULTS), key=_start
        )
        self._cuts: Cuts
        self._rewind()

    def add(self, fault: Fault) -> None:
        insort(self.faults, fault, key=_start)
        self._rewind()

    def at(self, now: int) -> Cuts:
        # A peer with a wrong clock asks by that clock, so the time may go backwards.
        if now < self._cuts.since:
            self._rewind()
        if now >= self._cuts.until:
            faults, in_force = self.faults, list(self._cuts.faults)
            while self._begun < len(faults) and faults[self._begun].start <= now:
                in_force.append(faults[self._begun])
                self._begun += 1
            in_force = [fault for fault in in_force if now < fault.end]
            coming = faults[self._begun].start if self._begun < len(faults) else NEVER
            until = min([coming, *(fault.end for fault in in_force)])
            self._cuts = Cuts(self._topology, in_force, now, until)
        return self._cuts

    def _rewind(self) -> None:
        self._begun, self._cuts = 0, Cuts(self._topology, [], -NEVER, -NEVER)


def _start(fault: Fault) -> int:
    return fault.start
