"""How a journal's writer reaches the keepers, and the witness, which is Ray's head.

Every call here returns soon, even on a node that is cut off. A keeper that has been silent is left
out until it answers again, so a lost node holds a writer up only once.
"""

import time
from collections.abc import Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from socket import gethostname
from threading import Thread
from typing import Any

import ray
from ray.exceptions import RayError

from peergrid.peers.journal.writer import NoQuorum, Tie
from peergrid.policies.model.chance import digest
from .head_store import HeadStore, within
from .keeper import name_of

LOOK_EVERY_SECONDS = 2  # for new keepers
START_SECONDS = 10
USUAL_SECONDS = 0.2  # after this, a keeper must show that it is alive and only busy
WRITE_SECONDS, SNAPSHOT_SECONDS = 30, 1800  # after these, it is left out even so
PAUSE_SECONDS = 10  # after an error, such as a full disk


class RayKeepers:
    def __init__(self, run: str, journal: int, witness: str, patience: float) -> None:
        """`witness` names all runs that use the same journals. `patience` is in seconds."""
        self.here = ray.get_runtime_context().get_node_id()
        self._prefix, self._journal, self._patience = name_of(run, ""), journal, patience
        self._head = HeadStore(f"{witness}/ties/{journal}")
        self._actors: dict[str, Any] = {}
        self._greetings: dict[str, Future[str]] = {}  # the last to each, answered with its machine
        self._paused: dict[str, float] = {}
        self._look()
        wait(self._greetings.values(), START_SECONDS)

    def keep_looking(self) -> None:
        def look() -> None:
            while True:
                time.sleep(LOOK_EVERY_SECONDS)
                with suppress(RayError, OSError):
                    self._look()

        Thread(target=look, daemon=True).start()

    def nodes(self) -> list[str]:
        """Other machines come first."""
        machines = {node: self._machine_of(node) for node in self._actors}
        return sorted(
            (node for node, machine in machines.items() if machine),
            key=lambda node: (machines[node] == gethostname(), digest(self._journal, node)),
        )

    def ask(self, nodes: Iterable[Any], method: str, *arguments: object) -> dict[Any, Any]:
        actors = {n: actor for n in nodes if (actor := self._actors.get(n)) and self._machine_of(n)}
        calls = {
            node: actor.call.remote(self._journal, method, *arguments).future()
            for node, actor in actors.items()
        }
        longest = SNAPSHOT_SECONDS if method in ("lend", "fill") else WRITE_SECONDS
        give_up = time.monotonic() + longest
        while late := wait(calls.values(), USUAL_SECONDS).not_done:
            wait([self._greet(n, actors[n]) for n in calls if calls[n] in late], self._patience)
            calls = {node: call for node, call in calls.items() if self._machine_of(node)}
            if time.monotonic() > give_up:
                break
        failed = [node for node, call in calls.items() if not call.done() or call.exception()]
        self._paused |= dict.fromkeys(failed, time.monotonic() + PAUSE_SECONDS)
        return {node: call.result() for node, call in calls.items() if node not in failed}

    def ties(self) -> tuple[int, Tie | None]:
        count = self._of_witness(self._head.count)
        return count, self._of_witness(self._head.get, str(count))

    def break_tie(self, count: int, tie: Tie) -> bool:
        return bool(self._of_witness(self._head.add, str(count + 1), tie))

    def _of_witness(self, *call: Any) -> Any:
        try:
            return within(self._patience, *call)
        except (TimeoutError, RayError):
            raise NoQuorum(1, 2) from None

    def _machine_of(self, node: str) -> str | None:
        greeting = self._greetings[node]
        is_up = greeting.done() and not greeting.exception()
        return greeting.result() if is_up and self._paused.get(node, 0) < time.monotonic() else None

    def _greet(self, node: str, actor: Any) -> Future[str]:
        self._greetings[node] = actor.machine.remote().future()
        return self._greetings[node]

    def _look(self) -> None:
        actors = {}
        for name in ray.util.list_named_actors():
            if (node := name.removeprefix(self._prefix)) == name:
                continue
            greeting = self._greetings.get(node)
            if node in self._actors and greeting and not (greeting.done() and greeting.exception()):
                actors[node] = self._actors[node]
                continue
            with suppress(ValueError):  # it has gone since
                actors[node] = ray.get_actor(name)
                self._greet(node, actors[node])
        self._actors = actors
