"""The actor through which commands reach a live grid, so that they need not load or join Ray.

Each node has a gateway. It listens on a Unix socket in a private folder, for callers that know the
grid's key. It keeps no state, and the sites do not depend on it. The gateway on Ray's head also
runs the supervisor.
"""

import shutil
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

import ray
from ray.exceptions import RayError

from peergrid.peers.journal.private_files import lock
from peergrid.peers.live.requests import Address, Layout, NoAnswer
from peergrid.peers.outcome import EngineError
from peergrid.peers.ray.head_store import within
from peergrid.peers.ray.placement import LASTING, head_among, living_nodes, node_with, on_node
from .calls import answer_calls
from .named_actors import END_SECONDS, NamedActors
from .run import Run, adopt_grid_files, forget_address
from .supervisor import GATEWAYS, START_SECONDS, Supervisor

HEAD_SECONDS = 8
SUPERVISOR_SECONDS = 5 * START_SECONDS


class Gateway:
    """The calls that commands make. Callers name these methods in strings."""

    def __init__(self, address: Address) -> None:
        self._address, self._actors = address, NamedActors()
        self._name = GATEWAYS + ray.get_runtime_context().get_node_id()
        self._head = GATEWAYS + head_among(living_nodes())
        if self._name == self._head:
            self._supervisor = Supervisor(address, partial(_start_on, address))
        Run(address).make_folder()
        self._listen()

    def ask(self, places: Sequence[str], seconds: float, method: str, *arguments: Any) -> list[Any]:
        return self._actors.ask_patiently(places, seconds, method, *arguments)

    def supervise(self, method: str, *arguments: object) -> Any:
        """Calls a method of the supervisor, through the head's gateway if this is another."""
        if self._name == self._head:
            return getattr(self._supervisor, method)(*arguments)
        (answer,) = self.ask([self._head], SUPERVISOR_SECONDS, "supervise", method, *arguments)
        if isinstance(answer, EngineError):
            raise answer
        return answer

    def check_labels(self, layout: Layout) -> None:
        """Raises an error unless each new site has a node with the labels to which it is pinned.

        A site that already has a journal is not checked. It may start on any node, and then hands
        its jobs to other sites.
        """
        for peer in set(layout.peers) - layout.marks.keys():
            node_with(layout.labels_of(peer), layout.grid.names[peer], 0)

    def adopt(self, grid_json: bytes) -> None:
        """Writes the grid's files on this node."""
        try:
            adopt_grid_files(self._address, grid_json)
        except OSError as error:
            raise EngineError(f"cannot write in {self._address.state}: {error.strerror}") from None

    def leave(self) -> None:
        """Removes the run's address and its temporary folder from this node."""
        forget_address(self._address)
        shutil.rmtree(self._address.home, ignore_errors=True)

    def close(self) -> None:
        """Ends every actor. The caller knows that it is done when its connection breaks."""
        self.supervise("dismiss", [self._name, self._head])
        if self._name != self._head:
            self.ask([self._head], END_SECONDS, "leave")
            self._actors.end([self._head])
        self._actors.end([self._name])
        time.sleep(END_SECONDS)

    def ready(self) -> None:
        """Raises NoAnswer if Ray's head is lost.

        A gateway lives on for a minute after the loss of the head, but it can do nothing in that
        time.
        """
        try:
            within(HEAD_SECONDS, living_nodes)
        except (TimeoutError, RayError):
            raise NoAnswer("Ray's head does not answer: run peergrid up") from None

    def _listen(self, must_wait: bool = False) -> None:
        """Listens on the socket.

        If another gateway on this machine has the socket, a thread waits to take it over when that
        gateway dies.
        """
        address = self._address
        if lock(Path(address.home), wait=must_wait) is None:
            Thread(target=self._listen, args=(True,), daemon=True).start()
        else:
            Run(address).announce("gateway")
            answer_calls(address.socket, address.key.encode(), self)


def start(address: Address, with_sites: bool) -> None:
    """Starts the gateways of this node and of Ray's head, in the caller's Ray namespace."""
    ray.get(_start_on(address, ray.get_runtime_context().get_node_id()).ready.remote())
    head = _start_on(address, head_among(living_nodes()))
    ray.get(head.ready.remote())
    if with_sites:
        ray.get(head.supervise.remote("restore"))


def _start_on(address: Address, node: str) -> Any:
    options = {"name": GATEWAYS + node, "get_if_exists": True, "lifetime": "detached"}
    options |= LASTING | on_node(node) | {"max_concurrency": 8}
    return ray.remote(Gateway).options(**options).remote(address)
