"""Keeps a live grid's actors running on the nodes of Ray that are alive.

Every node gets the grid's files and two actors. Its *gateway* passes users' commands to the sites,
and its *keeper* stores copies of other nodes' journals. The supervisor runs inside the gateway on
Ray's head node. It keeps all that it knows in the head's store, so it can itself be restarted.

A peer whose node is lost starts on another node. The supervisor decides only where a peer runs.
Which process may write to a site's journal is decided by a majority vote of the journal's copies.

A site starts on the node that has its journal, if that file is still one of the voting copies. The
site may later move to a node that has the labels to which it is pinned, or that is less crowded. It
moves only while it is idle.
"""

import pickle
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Lock, Thread

import ray
from ray.exceptions import RayError

from peergrid.peers.journal.copies import CopyState
from peergrid.peers.journal.journal_file import COPIES, FILE
from peergrid.peers.journal.private_files import write_private
from peergrid.peers.live.requests import (
    GRID_FILE,
    LAYOUT,
    Address,
    Layout,
    SiteStart,
    UnsoundJournal,
)
from peergrid.peers.outcome import EngineError
from peergrid.peers.ray.head_store import HeadStore
from peergrid.peers.ray.keepers import keeper_name, start_keeper
from peergrid.peers.ray.node_check import unfit_nodes
from peergrid.peers.ray.placement import LASTING, Nodes, fitting, living_nodes, on_node
from .actor import LiveActor
from .named_actors import END_SECONDS, NamedActors
from .run import Conflict, Run

GATEWAYS = "gateways/"  # A gateway's name is this prefix and its node's id.
START_SECONDS = 120
ASK_SECONDS = 10
TICK_SECONDS = 1.0
AGAIN_SECONDS = 30  # A node that could not be prepared is tried again after this long.
_NODE_OF, _GRID_JSON = "nodes", "grid.json"  # These are keys in the store on Ray's head.


class Supervisor:
    """Starts, moves and ends a grid's actors.

    On a cluster, a thread checks the nodes each second.
    """

    def __init__(self, address: Address, start_gateway: Callable[[str], object]) -> None:
        self._address, self._start_gateway = address, start_gateway
        self._head, self._actors, self._turn = HeadStore(address.run), NamedActors(), Lock()
        self._layout: Layout | None = self._head.get(LAYOUT)
        self._node_of: dict[str, str] = self._head.get(_NODE_OF) or {}
        self._saved_layout = Run(address).saved_layout
        self._nodes: Nodes = {}
        self._prepared: set[str] = set()
        self._next_try = 0.0
        # These sites were asked to shut down so that they can move, and have not yet answered.
        self._moving: set[str] = set()
        Thread(target=self._watch, daemon=True).start()

    def spread(self, grid_json: bytes) -> list[str]:
        """Gives every node the grid's files, and returns a notice for each node that failed."""
        with self._turn:
            self._nodes = living_nodes()
            answers = self._prepare_nodes(self._nodes, grid_json, START_SECONDS)
            for answer in answers.values():
                if isinstance(answer, Conflict):
                    raise answer
            self._head.put(_GRID_JSON, grid_json)
            return [
                f"{self._nodes[node]['NodeManagerHostname']} is left out: {problem}"
                for node, problem in answers.items()
                if problem
            ]

    def configure(self, layout: Layout) -> dict[int, SiteStart | UnsoundJournal]:
        """Gives every peer the grid's sites and settings, and returns how each site started."""
        with self._turn:
            places = {peer: layout.place_of(peer) for peer in layout.peers}
            self._retire(self._node_of.keys() - places.values())
            self._set_layout(layout)
            self._start_missing(layout, is_thorough=True, has_moved=False)
            seconds = START_SECONDS + len(places)
            answers = self._actors.ask(list(places.values()), seconds, "configure")
            found = dict(zip(places, answers, strict=True))
            marks = {p: one.mark for p, one in found.items() if isinstance(one, SiteStart)}
            marks = {**layout.marks, **marks}
            self._set_layout(replace(layout, marks=marks, accepted_losses=frozenset()))
        for peer, answer in found.items():
            if not isinstance(answer, SiteStart | UnsoundJournal):
                raise EngineError(f"{layout.grid.names[peer]}: {answer}")
        return {peer: one for peer, one in found.items() if peer < len(layout.grid.sites)}

    def restore(self) -> None:
        """Starts the peers that a private Ray last had, after it has been started again."""
        self.spread(Path(self._address.state, GRID_FILE).read_bytes())
        with suppress(EngineError):  # `status` reports a site's problem, and the other sites go on.
            self.configure(pickle.loads(self._saved_layout.read_bytes()))

    def dismiss(self, callers: Collection[str]) -> None:
        """Ends every actor except the gateways in `callers`."""
        with self._turn:
            self._layout = None
            self._saved_layout.unlink(missing_ok=True)
            self._head.clear()
            self._retire(set(self._node_of))
            others = self._actors.names() - set(callers)
            self._actors.ask(sorted(others), ASK_SECONDS, "leave")
            self._actors.end(others)
            self._head.clear()

    def _watch(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            with self._turn, suppress(RayError, EngineError, OSError, ValueError):
                if self._layout and self._layout.is_on_a_cluster:
                    self._tick(self._layout)

    def _tick(self, layout: Layout) -> None:
        nodes, before = living_nodes(), self._nodes
        self._nodes = nodes
        prepared = len(self._prepared)
        if new := nodes.keys() - before.keys():
            self._prepare_nodes(new, self._head.get(_GRID_JSON), START_SECONDS)
        elif time.monotonic() > self._next_try and (left_out := nodes.keys() - self._prepared):
            self._prepare_nodes(left_out, self._head.get(_GRID_JSON), TICK_SECONDS)
        if not self._start_missing(
            layout, is_thorough=len(self._prepared) > prepared, has_moved=True
        ):
            self._balance(layout)

    def _prepare_nodes(
        self, nodes: Collection[str], grid_json: bytes, seconds: float
    ) -> dict[str, EngineError | None]:
        """Gives each node a gateway, the grid's files and a keeper.

        Returns each node's error, or None for a node that is ready. A node that has another grid's
        files, or other software, gets no keeper and will get no peer.
        """
        address = self._address
        unfit = unfit_nodes({node: self._nodes[node] for node in nodes}, seconds)
        nodes = [node for node in nodes if node not in unfit]
        for node in nodes:
            self._start_gateway(node)
        names = [GATEWAYS + node for node in nodes]
        answers = self._actors.ask(names, seconds, "adopt", grid_json)
        self._next_try = time.monotonic() + AGAIN_SECONDS
        problems = dict(zip(nodes, answers, strict=True))
        for node in nodes:
            if problems[node]:
                continue
            self._prepared.add(node)
            if address.cluster or Path(address.state, COPIES).exists():
                announce = partial(Run(address).announce, f"keeper-{node}")
                start_keeper(address.run, node, address.state, True, announce)
        return problems | {
            node: EngineError(f"it {problem or 'does not answer'}")
            for node, problem in unfit.items()
        }

    def _start_missing(self, layout: Layout, is_thorough: bool, has_moved: bool) -> list[str]:
        """Starts the peers that have no process, and returns their names.

        With `is_thorough`, it also restarts the sites that wait for a journal, since a new node may
        have it.
        """
        places = {layout.place_of(peer): peer for peer in layout.peers}
        names = self._actors.names()
        placed = [p for p in places if p in names and self._node_of.get(p) in self._nodes]
        missing = [place for place in places if place not in placed]
        if is_thorough:
            sites = [place for place in placed if places[place] < len(layout.grid.sites)]
            answers = self._actors.ask(sites, ASK_SECONDS, "is_without_journal")
            missing += [p for p, answer in zip(sites, answers, strict=True) if answer is True]
        for place in missing:
            self._node_of.pop(place, None)
        for place in missing:
            peer = places[place]
            among = self._with_journal(layout, peer)
            load = Counter(self._node_of.values())
            node = first_node(self._usable(), layout.labels_of(peer), load, among)
            self._start(place, peer, node, has_moved)
        return missing

    def _balance(self, layout: Layout) -> None:
        """Moves at most one idle site to a better node."""
        if not layout.can_move:
            return
        load = Counter(self._node_of.values())
        for site in layout.sites:
            place, labels = layout.place_of(site), layout.labels_of(site)
            node = better_node(self._usable(), labels, load, self._node_of[place])
            if not (node or place in self._moving):
                continue
            (answer,) = self._actors.ask([place], TICK_SECONDS, "step_aside")
            self._moving.discard(place)
            if answer is True:
                self._start(place, site, node or self._node_of[place], has_moved=True)
                return
            if answer is not False:
                self._moving.add(place)

    def _usable(self) -> Nodes:
        return {node: facts for node, facts in self._nodes.items() if node in self._prepared}

    def _with_journal(self, layout: Layout, peer: int) -> list[str]:
        """Returns the nodes that have a journal of this site that is still a voting copy."""
        if not (layout.is_on_a_cluster and peer < len(layout.grid.sites)):
            return []
        nodes = list(self._usable())
        keepers = [keeper_name(self._address.run, node) for node in nodes]
        path = f"{layout.place_of(peer)}/{FILE}"
        own = zip(nodes, self._actors.ask(keepers, ASK_SECONDS, "copy_state_at", path), strict=True)
        copies = self._actors.ask(keepers, ASK_SECONDS, "call", peer, "copy_state")
        return nodes_with_a_vote(
            {node: one for node, one in own if isinstance(one, CopyState)},
            [one for one in copies if isinstance(one, CopyState)],
        )

    def _start(self, place: str, peer: int, node: str, has_moved: bool) -> None:
        self._actors.end([place])
        options = LASTING | on_node(node) | {"name": place, "lifetime": "detached"}
        ray.remote(LiveActor).options(**options).remote(self._address, place, peer, has_moved)
        self._node_of[place] = node
        self._head.put(_NODE_OF, self._node_of)

    def _retire(self, places: Collection[str]) -> None:
        self._actors.ask(sorted(self._actors.names() & set(places)), END_SECONDS, "shut_down")
        self._actors.end(places)
        self._node_of = {
            place: node for place, node in self._node_of.items() if place not in places
        }
        self._head.put(_NODE_OF, self._node_of)

    def _set_layout(self, layout: Layout) -> None:
        self._layout = layout
        self._head.put(LAYOUT, layout)
        if not self._address.cluster:
            write_private(self._saved_layout, pickle.dumps(layout))


def nodes_with_a_vote(own: Mapping[str, CopyState], copies: Collection[CopyState]) -> list[str]:
    """Returns those of a site's former nodes whose journal is still one of the voting copies."""
    if not own:
        return []
    furthest = max([*own.values(), *copies], key=lambda copy: copy.position)
    return [node for node in own if any(own[node].name in voters for voters in furthest.voters)]


def first_node(
    nodes: Nodes, labels: dict[str, str], load: Counter[str], among: Collection[str]
) -> str:
    """Returns the least loaded of the nodes that have the labels, or of all nodes if none has.

    If `among` names any nodes, only those are considered.
    """
    usable = {node: nodes[node] for node in among} or nodes
    return min(fitting(usable, labels) or fitting(usable, {}), key=load.__getitem__)


def better_node(nodes: Nodes, labels: dict[str, str], load: Counter[str], now: str) -> str | None:
    """Returns a node to move to, if the present one lacks the labels or is clearly more crowded."""
    suitable = fitting(nodes, labels)
    best = min(suitable, key=load.__getitem__, default=None)
    return best if best and (now not in suitable or load[now] > load[best] + 1) else None
