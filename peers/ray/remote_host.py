"""The driver's handle on one host, which outlasts the deaths of the host's process.

Ray places the actor and watches it. The driver talks to it over a *channel*, a plain socket that is
far quicker than a call through Ray. It falls back on Ray's calls if no channel can connect.
"""

import secrets
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayTaskError

from peergrid.peers.outcome import Actor
from peergrid.peers.plan import Plan
from peergrid.peers.simulation.counters import StepReport
from . import channel
from .placement import address_of, node_for
from .pool import DEATHS, ActorPool
from .stepped_host import InputLog

LOSSES = (EOFError, OSError, *DEATHS)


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
    """One host, in whichever process it now has."""

    def __init__(
        self, plan: Plan, index: int, pool: ActorPool, common: Any, channel_failures: list[str]
    ) -> None:
        """`common` is the plan without its jobs, as the pool has shared it.

        All hosts share `channel_failures`, so once one channel has failed, no other is tried.
        """
        self._plan, self._index, self._pool, self._common = plan, index, pool, common
        self._channel_failures = channel_failures
        self.name = plan.grid.names[plan.groups[index][0]]
        self.actor = Actor(list(plan.groups[index]))
        self._deaths_in_a_row = 0
        self._inputs, self._request = InputLog(), b""
        # These count the reports with records: those of this try at the run, and the most of any.
        self._reports = self._reports_kept = 0
        self._handle: Any = None
        self._connection: channel.Channel | RayCalls | None = None
        # This is the call to the actor's `serve` method, which lasts as long as the channel does.
        self.serving: Future[None] | None = None

    def start(self) -> None:
        """Ends the host's process, if it has one, and loads it in another without waiting."""
        self.stop()
        self.actor.node = node_for(self._plan, self._index, has_moved=bool(self.actor.node))
        self._handle = self._pool.take(self.actor.node)
        jobs = self._plan.submissions_of(self._index)
        self._loading = self._handle.load.remote(self._common, jobs, self._index, self._inputs)
        self.serving = None

    def start_over(self) -> None:
        """Starts the host at the run's beginning, where it will make the same records again."""
        self._reports = 0
        self.start()

    def stop(self) -> None:
        if self._connection:
            self._connection.close()
        if self._handle:
            ray.kill(self._handle)
        self._connection = self._handle = None

    def release(self) -> None:
        """Gives the process of a host that has finished back to the pool."""
        assert self._connection
        self._connection.close()
        self._handle.unload.remote()
        self._pool.give_back(self.actor.node, self._handle)
        self._connection = self._handle = None

    def drop_repeats(self, report: StepReport) -> None:
        """Removes the records from a report, if an earlier try at the run has reported them."""
        if report.history or report.trace:
            self._reports += 1
            if self._reports <= self._reports_kept:
                report.history = report.trace = b""
            else:
                self._reports_kept, self._deaths_in_a_row = self._reports, 0

    def send(self, request: bytes) -> None:
        self._request = request
        try:
            connection = self._connection or self.connect(secrets.token_bytes(32), is_mesh=False)
            connection.send_bytes(request)
        except LOSSES as loss:
            self._recover(loss)

    def receive(self) -> bytes:
        assert self._connection
        try:
            answer = self._connection.recv_bytes()
        except LOSSES as loss:
            self._recover(loss)
            return self.receive()
        self._inputs.add(self._request)
        self._deaths_in_a_row = 0
        return answer

    def connect(self, key: bytes, is_mesh: bool) -> channel.Channel | RayCalls:
        """Waits until the host is loaded, and opens a channel to it if that can be done."""
        self.actor.pids.append(ray.get(self._loading))
        self._connection = RayCalls(self._handle)
        if self._channel_failures:
            return self._connection
        address = address_of(self.actor.node)
        try:
            port = ray.get(self._handle.listen.remote(address))
            self.serving = serving = self._handle.serve.remote(key, is_mesh).future()
            self._connection = connection = channel.connect((address, port), key)
        except OSError as error:
            # This raises if the true cause is the actor's death.
            ray.get(self._handle.__ray_ready__.remote())
            cause = getattr(error, "cause", error)
            self._channel_failures.append(f"{self.name} at {address} ({cause})")
            return self._connection
        # A node that loses its power closes no socket, so only Ray can tell that the actor is gone.
        serving.add_done_callback(lambda done: connection.cut() if done.exception() else None)
        return connection

    def note_loss(self, loss: BaseException) -> None:
        """Counts the death of the host's process.

        If the cause was an error in the host's own code, this raises that error instead.
        """
        if isinstance(self._connection, channel.Channel) and self.serving:
            self._connection.cut()
            with suppress(TimeoutError):
                loss = self.serving.exception(channel.CONNECT_SECONDS) or loss
        if isinstance(loss, RayTaskError):
            raise loss
        self._deaths_in_a_row += 1
        self._pool.count_death(loss, self._deaths_in_a_row, f"of {self.name}")

    def _recover(self, loss: BaseException) -> None:
        """Replaces a lost process, and sends the request again."""
        self.note_loss(loss)
        self.start()
        self.send(self._request)
