"""The driver's side of a run whose actors exchange their messages directly, as `mesh.py` explains.

The driver tells the actors where the others listen, and then only collects their records. If an
actor dies, all hosts start again from the beginning. That takes no longer than a replay of one host
would, as long as each has a core, and it spares them all a log of their messages.
"""

import secrets
import time
from collections import Counter
from collections.abc import Sequence
from selectors import EVENT_READ, DefaultSelector

from msgspec import msgpack

from peergrid.peers.outcome import Keep, Outcome, Progress, Traffic
from .channel import Channel
from .mesh import CutOff, Finished
from .placement import address_of, cores_of
from .pool import ActorPool
from .remote_host import LOSSES, RemoteHost
from .stepped_host import Stepped

# An actor may be cut off because another has died. So after any failure, the others get this long
# to speak, and every death is counted.
_SECONDS_AFTER_A_FAILURE = 1
_decode = msgpack.Decoder(Stepped | Finished | CutOff).decode


class _HostLostError(Exception):
    """An actor has died, so the run must start again."""


class MeshDriver:
    """Follows a mesh through as many tries as the run needs."""

    def __init__(
        self,
        hosts: Sequence[RemoteHost],
        pool: ActorPool,
        keep: Keep,
        progress: Progress,
        trace: Keep | None,
    ) -> None:
        self._hosts, self._pool = hosts, pool
        self._keep, self._progress, self._trace = keep, progress, trace
        self._outcomes = [0] * len(hosts)
        self.notices: list[str] = []

    def run(self) -> Outcome | None:
        """Returns the run's outcome, or None if sockets cannot connect the actors."""
        while True:
            for host in self._hosts:
                host.start_over()
            try:
                channels = self._link_up()
                return self._conclude(self._follow(channels)) if channels else None
            except _HostLostError:
                continue

    def _link_up(self) -> list[Channel]:
        """Opens a channel to each actor, and tells it where the others listen."""
        key, channels, endpoints = secrets.token_bytes(32), list[Channel](), []
        on_node = Counter(host.actor.node for host in self._hosts)
        try:
            for host in self._hosts:
                if not isinstance(connection := host.connect(key, is_mesh=True), Channel):
                    return []
                channels.append(connection)
                port = msgpack.decode(connection.recv_bytes())
                endpoints.append((address_of(host.actor.node), port))
            for host, connection in zip(self._hosts, channels, strict=True):
                has_core = on_node[host.actor.node] <= cores_of(host.actor.node)
                connection.send_bytes(msgpack.encode((endpoints, has_core)))
        except LOSSES as loss:
            host.note_loss(loss)
            raise _HostLostError from loss
        return channels

    def _follow(self, channels: Sequence[Channel]) -> dict[int, Finished | CutOff]:
        """Collects records until the run ends or fails, and returns each actor's last message."""
        last: dict[int, Finished | CutOff] = {}
        patience, has_lost_any, began = None, False, time.process_time()
        with DefaultSelector() as selector:
            for index, connection in enumerate(channels):
                selector.register(connection.socket, EVENT_READ, index)
            while selector.get_map() and (ready := selector.select(patience)):
                for selected, _ in ready:
                    index = selected.data
                    try:
                        message = _decode(channels[index].recv_bytes())
                    except LOSSES as loss:
                        self._hosts[index].note_loss(loss)
                        has_lost_any = True
                    else:
                        if isinstance(message, Stepped):
                            self._collect(index, message)
                            continue
                        last[index] = message
                    selector.unregister(selected.fileobj)
                    if not isinstance(last.get(index), Finished):
                        patience = _SECONDS_AFTER_A_FAILURE
        self._pool.seconds_beside += time.process_time() - began
        if has_lost_any:
            raise _HostLostError
        return last

    def _collect(self, index: int, stepped: Stepped) -> None:
        self._hosts[index].drop_repeats(report := stepped.report)
        self._keep(report.history)
        if self._trace and report.trace:
            self._trace(report.trace)
        if report.outcomes > self._outcomes[index]:
            self._outcomes[index] = report.outcomes
            self._progress(sum(self._outcomes))

    def _conclude(self, last: dict[int, Finished | CutOff]) -> Outcome | None:
        finished = []
        for index, word in last.items():
            if isinstance(word, CutOff):
                self.notices.append(
                    f"the actor of {self._hosts[index].name} could not reach the others "
                    f"({word.cause}), so the driver carried their messages. The result is the "
                    "same, but slower to get: let the nodes reach each other's ports"
                )
                return None
            finished.append(word)
        for word in finished:
            self._keep(word.history)
        self._pool.path.extend(finished[0].path)
        traffic = sum((word.traffic for word in finished), Traffic())
        return Outcome(finished[0].end, traffic, actor_calls=len(finished))
