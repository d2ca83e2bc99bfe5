"""A fault as hosts apply it: a kind, a span of time, and the peers that it hits.

Which way messages and data go while faults cut the grid.

Nothing crosses a partition, whether at its ends or at a site on its way. Traffic whose usual path
is cut takes the quickest one that is left. Routers are on no side of a partition, and services are
reached directly. Every answer depends only on the faults and the time, so all hosts agree.
"""

from bisect import insort
from collections.abc import Iterable
from heapq import heappop, heappush

from msgspec import Struct

from peergrid.policies.model.timebase import NEVER
from peergrid.topology.routes import Path, Topology

MESSAGE_FAULTS = ("partition", "loss")
# These hit the Ray node of a site, and so the copies that it keeps of other sites' journals too.
NODE_KILL, NODE_PARTITION, DISK = NODE_FAULTS = ("kill of node", "partition of node", "disk")
_NETWORK_FAULTS = (*MESSAGE_FAULTS, NODE_PARTITION)

USUAL: Path = ()  # stands for the path that traffic takes when nothing is cut
Side = frozenset[int]  # the partitions that a peer is inside, by their places among those in force
_OUTSIDE: Side = frozenset()


class Fault(Struct, frozen=True):
    kind: str  # kill, pause, nodes, jobs, clock; cancel, drain, leave; or one of those below
    start: int
    end: int = NEVER
    peers: tuple[int, ...] = ()  # for loss, none means all
    keep_jobs: bool = False
    after_save: bool = False  # a kill waits for a moment between saving and sending
    one_way: bool = False  # a partition loses only what its peers send
    rate: float = 1.0
    duplicates: float = 0.0
    delay: int = 0
    nodes: int = 0
    named: tuple[int, ...] = ()  # which ones, where nodes are named
    hang: bool = False
    is_torn: bool = False  # a disk loses only the last write of each journal
    offset: int = 0
    drift: float = 0.0


class Cuts:
    """The faults of the network that are in force during one span of time."""

    def __init__(self, topology: Topology, faults: list[Fault], since: int, until: int) -> None:
        self.faults, self.since, self.until = faults, since, until
        self._topology = topology
        self._one_way = {place for place, fault in enumerate(faults) if fault.one_way}
        self._sides: dict[int, Side] = {}
        for place, fault in enumerate(faults):
            for peer in fault.peers if fault.kind == "partition" else ():
                self._sides[peer] = self._side(peer) | {place}
        # A site whose node is cut off goes on from another node, but it relays nothing.
        self._closed = {fault.peers[0] for fault in faults if fault.kind == NODE_PARTITION}
        self._paths: dict[tuple[int, int], Path | None] = {}

    def path(self, source: int, target: int) -> Path | None:
        """The path of a message: USUAL, a detour, or None if it cannot arrive."""
        if not (self._sides or self._closed):
            return USUAL
        if not self._may_pass(self._side(source), self._side(target)):
            return None
        topology = self._topology
        if topology.graph is None or max(source, target) >= topology.sites:
            return USUAL
        if (source, target) not in self._paths:
            is_open = self._is_open(topology.path(source, target))
            self._paths[source, target] = USUAL if is_open else self._detour(source, target)
        return self._paths[source, target]

    def delay(self, source: int, target: int) -> int | None:
        if path := self.path(source, target):
            return self._topology.delay_along(path)
        return None if path is None else self._topology.delays[source][target]

    def data_path(self, source: int, target: int) -> Path | None:
        """Data is sent again until it arrives, so only a loss of everything stops it."""
        for fault in self.faults:
            is_hit = not fault.peers or source in fault.peers or target in fault.peers
            if fault.kind == "loss" and fault.rate >= 1 and is_hit:
                return None
        if self._topology.share_a_lan(source, target):
            return USUAL if self._may_pass(self._side(source), self._side(target)) else None
        return self.path(source, target)

    def _side(self, peer: int) -> Side:
        return self._sides.get(peer, _OUTSIDE)

    def _may_pass(self, here: Side, there: Side) -> bool:
        """Traffic never leaves a partition, and enters only those that are one way."""
        return here <= there and there - here <= self._one_way

    def _enter(self, side: Side, node: int) -> Side | None:
        """The side that traffic is on once it has reached the node, or None if it cannot."""
        if node >= self._topology.sites:
            return side
        return self._side(node) if self._may_pass(side, self._side(node)) else None

    def _is_open(self, path: Path) -> bool:
        if not self._closed.isdisjoint(path[1:-1]):
            return False
        side = self._side(path[0])
        for node in path[1:]:
            if (entered := self._enter(side, node)) is None:
                return False
            side = entered
        return True

    def _detour(self, source: int, target: int) -> Path | None:
        """Dijkstra's search. It may visit a router once for each side that reaches it."""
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
                if entered is not None and (node, entered) not in seen:
                    heappush(frontier, (delay + latency, (*path, node), entered))
        return None


class Connectivity:
    """The cuts of a whole run. It is quickest when asked in order of time."""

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
        if now < self._cuts.since:  # a peer whose clock is wrong asks by that clock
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
