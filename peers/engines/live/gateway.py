"""The actor through which commands reach a live grid, so that they need not load or join Ray.

It listens on a Unix socket in a private folder, for callers that know the grid's key. It keeps no
state, and the sites do not depend on it.
"""

import pickle
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, Listener, answer_challenge, deliver_challenge
from pathlib import Path
from threading import Thread
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from peergrid.peers.engines.outcome import EngineError
from peergrid.peers.engines.placement import living_nodes, node_with, on_node
from .actor import LiveActor
from .client import Address, Silent
from .layout import Layout, Mark
from .soundness import UnsoundJournal

NAME = "gateway"
START_SECONDS = 120
SHUT_DOWN_SECONDS = 15
HEAD_SECONDS = 8
LASTING = {"lifetime": "detached", "max_restarts": -1, "max_task_retries": -1}
_UNTRACED = {"enable_task_events": False}  # or Ray would keep a record of each call


class Gateway:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._actors: dict[str, Any] = {}
        address.socket.unlink(missing_ok=True)
        address.note_gateway()
        listener = Listener(str(address.socket), backlog=128)
        Thread(target=self._listen, args=(listener,), daemon=True).start()

    def ask(self, places: Sequence[str], seconds: float, method: str, *arguments: Any) -> list[Any]:
        """Each peer's answer, or the error that stands for it."""
        calls = [self._call(place, method, *arguments) for place in places]
        give_up = time.monotonic() + seconds
        return [self._answer(*pair, give_up) for pair in zip(places, calls, strict=True)]

    def place(self, layout: Layout, hosts: dict[int, str | None]) -> dict[int, str]:
        """A node for each peer. `hosts` has the sites that have a journal, and where."""
        grid, nodes = layout.grid, {}
        for peer in layout.peers:
            labels = dict(grid.sites[peer].node_labels) if peer < len(grid.sites) else {}
            nodes[peer] = node_with(labels, grid.names[peer], peer, hosts.get(peer))
        return nodes

    def configure(
        self, layout: Layout, hosts: dict[int, str | None]
    ) -> dict[int, tuple[str, Mark | UnsoundJournal]]:
        """Returns the machine that each site is on, and how it found its journal."""
        grid, places = layout.grid, {peer: layout.place_of(peer) for peer in layout.peers}
        self._retire(_names() - set(places.values()))
        nodes, sites = self.place(layout, hosts), len(grid.sites)
        for peer, place in places.items():
            options = {"name": place, "get_if_exists": True, **on_node(nodes[peer])}
            options |= LASTING | _UNTRACED
            arguments = str(Path(self._address.state, place)), self._address.run, peer
            self._actors[place] = ray.remote(LiveActor).options(**options).remote(*arguments)
        packed, give_up = pickle.dumps(layout), time.monotonic() + START_SECONDS + len(places)
        calls = {p: self._call(places[p], "configure", packed) for p in places}
        answers = {peer: self._answer(places[peer], call, give_up) for peer, call in calls.items()}
        for peer, answer in answers.items():
            if not isinstance(answer, Mark | UnsoundJournal):
                raise EngineError(f"{grid.names[peer]}: {answer}")
        machines = {node: facts["NodeManagerHostname"] for node, facts in living_nodes().items()}
        return {p: (machines[node], answers[p]) for p, node in nodes.items() if p < sites}

    def close(self) -> None:
        """Ends every actor. The caller knows that it is done when its connection breaks."""
        self._retire(_names())
        ray.kill(ray.get_actor(NAME))
        time.sleep(SHUT_DOWN_SECONDS)

    def ready(self) -> None:
        """Without Ray's head it lives on for a minute, and can start nothing."""
        try:
            ThreadPoolExecutor(1).submit(living_nodes).result(HEAD_SECONDS)
        except (TimeoutError, RayError):
            raise Silent("Ray's head does not answer: run peergrid up") from None

    def _retire(self, places: set[str]) -> None:
        self.ask(list(places), SHUT_DOWN_SECONDS, "shut_down")
        for place in places:
            if actor := self._actors.pop(place, None):
                ray.kill(actor)
        give_up = time.monotonic() + SHUT_DOWN_SECONDS
        while places & _names() and time.monotonic() < give_up:
            time.sleep(0.05)

    def _call(self, place: str, method: str, *arguments: object) -> Any:
        if place not in self._actors:
            try:
                self._actors[place] = ray.get_actor(place)
            except ValueError:
                return None
        return getattr(self._actors[place], method).remote(*arguments)

    def _answer(self, place: str, call: Any, give_up: float) -> Any:
        if call is None:
            return Silent("it has no process: run peergrid up")
        try:
            return ray.get(call, timeout=max(0.01, give_up - time.monotonic()))
        except GetTimeoutError:
            return Silent("it does not answer")
        except RayTaskError as error:
            is_ours = isinstance(error.cause, EngineError)
            return error.cause if is_ours else EngineError(str(error.cause))
        except RayError as error:
            self._actors.pop(place, None)
            return Silent(f"its node is lost, or lacks peergrid: {error}")

    def _listen(self, listener: Listener) -> None:
        while True:
            with suppress(OSError):
                Thread(target=self._serve, args=(listener.accept(),), daemon=True).start()

    def _serve(self, caller: Connection) -> None:
        with caller, suppress(AuthenticationError, EOFError, OSError):
            # Here and not in the listener, where one caller that hangs would keep all others out.
            deliver_challenge(caller, self._address.key.encode())
            answer_challenge(caller, self._address.key.encode())
            method, arguments = caller.recv()
            try:
                answer = getattr(self, method)(*arguments)
            except Exception as error:  # or the caller would take it for a death, and ask again
                answer = error if isinstance(error, EngineError) else EngineError(repr(error))
            caller.send(answer)


def start(address: Address) -> None:
    """On this node, and in this driver's namespace, which no other has."""
    where = {"name": NAME, **on_node(ray.get_runtime_context().get_node_id())}
    actor: Any = ray.remote(Gateway).options(**where, **LASTING).remote(address)
    ray.get(actor.ready.remote())


def _names() -> set[str]:
    return set(ray.util.list_named_actors()) - {NAME}
