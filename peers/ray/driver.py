"""The driver of the `ray` engine, which runs each host of a simulation as a Ray actor.

A *host* simulates some of the grid's peers. The driver asks each host to run through one *window*
at a time, which is a span of simulated time in which no other host can affect it. Hosts send each
other messages through the driver, which does not decode them.

Ray places the actors and watches them. The driver sends its requests over a *channel*, a plain
socket that is far quicker than a call through Ray. It falls back on Ray's calls if no channel can
connect.

An actor's process may die, either because the scenario kills it or by accident. The driver then
starts a new process, which replays all the requests that the dead one had answered. So a death
changes nothing in the result.
"""

import secrets
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray
from msgspec import msgpack
from ray.exceptions import ActorUnschedulableError, OutOfMemoryError, RayActorError, RayTaskError

from peergrid.peers.outcome import Actor, EngineError, Keep, Outcome, Progress, Traffic
from peergrid.peers.plan import Plan
from peergrid.peers.simulation.counters import StepReport
from peergrid.peers.simulation.windows import Step, drive
from . import channel
from .host_actor import FINISH, InputLog, SteppedHost
from .placement import NodeKills, address_of, node_for, on_node

STOP_SECONDS = 2
_encode = msgpack.Encoder().encode
_decode_report = msgpack.Decoder(StepReport).decode
_decode_finish = msgpack.Decoder(tuple[Traffic, bytes]).decode
MAX_DEATHS_IN_A_ROW = 20
_LOSSES = (EOFError, OSError, RayActorError, ActorUnschedulableError, OutOfMemoryError)
_actor_class: Any = ray.remote(SteppedHost)


class RayHosts:
    """The `Hosts` that `windows.drive` steps. All the hosts of a round work in parallel."""

    def __init__(self, plan: Plan, keep: Keep) -> None:
        self._keep = keep
        self.channel_failures: list[str] = []
        self.hosts = [
            RemoteHost(plan, index, self.channel_failures) for index in range(len(plan.groups))
        ]
        self.calls = self.real_kills = 0
        self._node_kills = NodeKills(plan)

    def step(self, steps: Sequence[Step]) -> list[StepReport]:
        self.calls += len(steps)
        for index, until, batches in steps:
            self.hosts[index].send(_encode((until, batches)))
        reports = []
        for index, _, _ in steps:
            host = self.hosts[index]
            reports.append(report := _decode_report(host.receive()))
            if report.killed and len(host.actor.peers) == 1:
                self.real_kills += 1
                host.start()
        if self._node_kills.coming:
            self._node_kills.strike(steps[0][1] - 1, [host.actor.node for host in self.hosts])
        return reports

    def traffic(self) -> list[Traffic]:
        """Asks each host for its message counts, and for the history that it has not yet sent."""
        self.calls += len(self.hosts)
        for host in self.hosts:
            host.send(FINISH)
        answers = [_decode_finish(host.receive()) for host in self.hosts]
        self._keep(b"".join(history for _, history in answers))
        return [traffic for traffic, _ in answers]

    def close(self) -> None:
        for host in self.hosts:
            host.stop()
        # Wait for the actors' `serve` calls to end, so that Ray need not run their callbacks while
        # it shuts down.
        wait([host.serving for host in self.hosts if host.serving], STOP_SECONDS)


def run_on_ray(plan: Plan, keep: Keep, progress: Progress, trace: Keep | None = None) -> Outcome:
    remote = RayHosts(plan, keep)
    try:
        for host in remote.hosts:
            host.start()
        outcome = drive(plan, remote, keep, progress, trace)
    finally:
        remote.close()
    return replace(
        outcome,
        actors=[host.actor for host in remote.hosts],
        actor_calls=remote.calls,
        real_kills=remote.real_kills,
        unplanned_deaths=sum(host.unplanned_deaths for host in remote.hosts),
        notices=[
            f"no socket reached the actor of {failure}, so Ray's calls carried the windows. "
            "The result is the same, but slower to get: let the driver reach the nodes' ports"
            for failure in remote.channel_failures
        ],
    )


class RayCalls:
    """Stands in for a channel, by making a call through Ray for each request."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def send_bytes(self, request: bytes) -> None:
        self._answer = self._handle.answer.remote(request)

    def recv_bytes(self) -> Any:
        return ray.get(self._answer)

    def close(self) -> None:
        pass


class RemoteHost:
    """The driver's handle on one host, which outlasts the deaths of the host's process."""

    def __init__(self, plan: Plan, index: int, channel_failures: list[str]) -> None:
        """All hosts share `channel_failures`, so once one channel has failed, no other is tried."""
        self._plan, self._index, self._channel_failures = plan, index, channel_failures
        self._name = plan.grid.names[plan.groups[index][0]]
        self.actor = Actor(list(plan.groups[index]))
        self.unplanned_deaths = self._deaths_in_a_row = 0
        self._inputs, self._request = InputLog(), b""
        self._handle: Any = None
        self._connection: channel.Channel | RayCalls | None = None
        # This is the call to the actor's `serve` method, which lasts as long as the channel does.
        self.serving: Future[None] | None = None

    def start(self) -> None:
        """Ends the host's process, if it has one, and starts another without waiting for it."""
        self.stop()
        self.actor.node = node_for(self._plan, self._index, has_moved=bool(self.actor.node))
        arguments = self._plan.for_host(self._index), self._index, self._inputs
        self._handle = _actor_class.options(**on_node(self.actor.node)).remote(*arguments)
        self.serving = None

    def stop(self) -> None:
        if self._connection:
            self._connection.close()
        if self._handle:
            ray.kill(self._handle)
        self._connection = self._handle = None

    def send(self, request: bytes) -> None:
        self._request = request
        try:
            self._connection = connection = self._connection or self._connect()
            connection.send_bytes(request)
        except _LOSSES as loss:
            self._recover(loss)

    def receive(self) -> bytes:
        assert self._connection
        try:
            answer = self._connection.recv_bytes()
        except _LOSSES as loss:
            self._recover(loss)
            return self.receive()
        self._inputs.add(self._request)
        self._deaths_in_a_row = 0
        return answer

    def _connect(self) -> channel.Channel | RayCalls:
        handle, key = self._handle, secrets.token_bytes(32)
        self.actor.pids.append(ray.get(handle.pid.remote()))
        if self._channel_failures:
            return RayCalls(handle)
        address = address_of(self.actor.node)
        try:
            port = ray.get(handle.listen.remote(address))
            self.serving = serving = handle.serve.remote(key).future()
            connection = channel.connect((address, port), key)
        except OSError as error:
            ray.get(handle.pid.remote())  # This raises if the true cause is the actor's death.
            self._channel_failures.append(
                f"{self._name} at {address} ({getattr(error, 'cause', error)})"
            )
            return RayCalls(handle)
        # A node that loses its power closes no socket, so only Ray can tell that the actor is gone.
        serving.add_done_callback(lambda _: connection.cut())
        return connection

    def _recover(self, loss: BaseException) -> None:
        """Replaces a lost process, and sends the request again.

        If the host's own code raised an error, this method raises that error instead.
        """
        if isinstance(self._connection, channel.Channel) and self.serving:
            self._connection.cut()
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
