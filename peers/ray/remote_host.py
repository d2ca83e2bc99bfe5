"""The driver's side of one host's actor, which outlasts the deaths of its process.

Ray places the actor and watches it. Requests go over a channel, or else as Ray's calls. A process
that dies, by a fault's order or not, is replaced by one that replays all that it had answered.
"""

import secrets
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import ActorUnschedulableError, OutOfMemoryError, RayActorError, RayTaskError

from peergrid.peers.plan import Plan
from peergrid.peers.simulation.outcome import Actor, EngineError
from . import channel
from .host_actor import SteppedHost
from .input_log import InputLog
from .placement import address_of, node_for, on_node

MAX_DEATHS_IN_A_ROW = 20
_LOSSES = (EOFError, OSError, RayActorError, ActorUnschedulableError, OutOfMemoryError)
_actor_class: Any = ray.remote(SteppedHost)


class RayCalls:
    """Stands in for a channel."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def send_bytes(self, request: bytes) -> None:
        self._answer = self._handle.answer.remote(request)

    def recv_bytes(self) -> Any:
        return ray.get(self._answer)

    def close(self) -> None:
        pass


class RemoteHost:
    def __init__(self, plan: Plan, index: int, refusals: list[str]) -> None:
        """All hosts share `refusals`: once one channel cannot connect, no other is tried."""
        self._plan, self._index, self._refusals = plan, index, refusals
        self._name = plan.grid.names[plan.groups[index][0]]
        self.actor = Actor(list(plan.groups[index]))
        self.unplanned_deaths = self._deaths_in_a_row = 0
        self._inputs, self._request = InputLog(), b""
        self._handle: Any = None
        self._line: channel.Channel | RayCalls | None = None
        self.serving: Future[None] | None = None  # the call that lasts as long as the channel

    def start(self) -> None:
        """Ends its process, if it has one. This does not wait for the new one."""
        self.stop()
        self.actor.node = node_for(self._plan, self._index, has_moved=bool(self.actor.node))
        arguments = self._plan.for_host(self._index), self._index, self._inputs
        self._handle = _actor_class.options(**on_node(self.actor.node)).remote(*arguments)
        self.serving = None

    def stop(self) -> None:
        if self._line:
            self._line.close()
        if self._handle:
            ray.kill(self._handle)
        self._line = self._handle = None

    def send(self, request: bytes) -> None:
        self._request = request
        try:
            self._line = line = self._line or self._connect()
            line.send_bytes(request)
        except _LOSSES as loss:
            self._recover(loss)

    def receive(self) -> bytes:
        assert self._line
        try:
            answer = self._line.recv_bytes()
        except _LOSSES as loss:
            self._recover(loss)
            return self.receive()
        self._inputs.add(self._request)
        self._deaths_in_a_row = 0
        return answer

    def _connect(self) -> channel.Channel | RayCalls:
        handle, key = self._handle, secrets.token_bytes(32)
        self.actor.pids.append(ray.get(handle.pid.remote()))
        if self._refusals:
            return RayCalls(handle)
        address = address_of(self.actor.node)
        try:
            port = ray.get(handle.listen.remote(address))
            self.serving = serving = handle.serve.remote(key).future()
            line = channel.connect((address, port), key)
        except OSError as error:
            ray.get(handle.pid.remote())  # which raises if the true cause is a death
            self._refusals.append(f"{self._name} at {address} ({getattr(error, 'cause', error)})")
            return RayCalls(handle)
        # A node that loses its power closes no socket, so only Ray can tell.
        serving.add_done_callback(lambda _: line.cut())
        return line

    def _recover(self, loss: BaseException) -> None:
        if isinstance(self._line, channel.Channel) and self.serving:
            self._line.cut()
            with suppress(TimeoutError):
                loss = self.serving.exception(channel.CONNECT_SECONDS) or loss
        if isinstance(loss, RayTaskError):
            raise loss
        if getattr(loss, "actor_init_failed", False):
            raise EngineError(
                f"an actor could not start. Is peergrid installed on every node?\n{loss}"
            ) from loss
        self.unplanned_deaths += 1
        self._deaths_in_a_row += 1
        if self._deaths_in_a_row >= MAX_DEATHS_IN_A_ROW:
            raise EngineError(f"the actor of {self._name} keeps dying: {loss}")
        self.start()
        self.send(self._request)
