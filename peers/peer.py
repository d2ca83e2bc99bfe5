"""The base class of all peers, and the peer that runs a service.

A *peer* is a member of the grid that sends and receives messages. It is either a site, which is in
`site/site.py`, or a *service*, such as the directory, which runs no jobs.

A peer is a state machine. It is given the time and an event, and it puts what it wants done in its
outbox. It uses no clock, no Ray and no files, and it knows other peers only from their messages.
Its random numbers are seeded by the grid's seed, its name and the number of times that it has
restarted. So the same events always give the same outbox.
"""

from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any, ClassVar

from peergrid.policies.model.chance import digest
from peergrid.policies.model.job import Job
from peergrid.policies.protocols.interface import Questions, Service, Wake
from peergrid.policies.protocols.message import Message
from peergrid.policies.protocols.own.code import Guarded
from peergrid.policies.scheduler.rules import DepthLimit
from peergrid.topology.routes import Route
from .events import Boot, Timer
from .grid import Grid
from .outbox import Outbox
from .records import Counted, LimitReached, Listed, Sampled, bits_of, metric_id, record_in

Handler = Callable[[int, Any], None]  # It takes the sender and the event.


def _on_timer(sender: int, timer: Timer) -> None:
    timer.action(timer.argument)


class Peer:
    """One incarnation of a site or a service. A restart makes a new object.

    Protocols see it as a `PeerView`, which explains the methods that they call.
    """

    __slots__ = (
        "_is_past_bid_depth",
        "_random",
        "expect",
        "grid",
        "handlers",
        "id",
        "incarnation",
        "now",
        "out",
        "questions",
        "saved_state",
        "settings",
        "supervisor",
        "topology",
        "wake",
    )

    # This covers the types of event that are not in a peer's own `handlers`. Each value takes the
    # peer and returns its handler. All the peers of a class share the table, so they need not each
    # keep a bound method for every type.
    shared_handlers: ClassVar[Mapping[type, Callable[[Any], Handler]]] = {}

    def __init__(self, grid: Grid, out: Outbox, incarnation: int) -> None:
        self.id, self.now, self.incarnation = out.peer, 0, incarnation
        self.grid, self.out = grid, out
        self.wake: Wake = out.wake
        self.expect: Callable[[int], None] = out.expect
        self.settings, self.topology = grid.settings, grid.topology
        self.saved_state: bytes | None = None
        self._is_past_bid_depth = False
        self.supervisor = grid.supervisors.get(self.id)
        self._random: Random | None = None
        self.handlers: dict[type, Handler] = {Timer: _on_timer, Boot: self.boot}
        self.questions: Questions = {}

    @property
    def random(self) -> Random:
        """The peer's random generator. It takes 3 KB, so it is made only when it is first used."""
        if self._random is None:
            grid = self.grid
            self._random = Random(digest(grid.seed, grid.names[self.id], self.incarnation))
        return self._random

    def handle(self, now: int, sender: int, event: object) -> None:
        self.now = self.out.now = now
        self.handlers[type(event)](sender, event)

    def boot(self, sender: int, boot: Boot) -> None:
        """Handles the first event, by rebuilding the peer's state from its journal."""
        raise NotImplementedError

    def needs(self, job: int) -> bool:
        """Whether the journal must keep this job's records."""
        return True

    def validate(self) -> None:
        """Raises an AssertionError if any two parts of the state disagree."""

    def send(self, to: Sequence[int], message: Message) -> None:
        self.out.messages.append((to, message))

    def timeout(self, *peers: int) -> int:
        return self.grid.timeout(self.now, self.id, *peers)

    def route(self, job: Job, site: int) -> Route:
        if not (job.input or job.output) or site == job.home or not self.settings.data_aware:
            return ()
        return self.grid.route(job.home, site, job.account, self.now)

    def save_state(self, state: bytes) -> None:
        self.saved_state = self.out.state = state

    def measure(self, metric: str, value: float, is_counter: bool) -> None:
        self.out.save((Counted if is_counter else Sampled)(metric_id(metric), bits_of(value)))

    def note_bid_depth(self) -> None:
        if not self._is_past_bid_depth:
            self._is_past_bid_depth = True
            self.out.save(LimitReached(DepthLimit.BID_DEPTH))

    def services(self, role: type[Service]) -> Sequence[int]:
        return self.grid.peers_in(role)

    def own_code(self, key: str) -> Guarded | None:
        return self.grid.own(key, getattr(self.settings, key))


class ServicePeer(Peer):
    """A peer that runs no jobs: the directory, the network, or one that a protocol adds."""

    def __init__(self, grid: Grid, out: Outbox, incarnation: int) -> None:
        super().__init__(grid, out, incarnation)
        self.spec = grid.services[self.id]
        self.listed: set[int] = set()
        self.service = self.spec.role(self)
        self.handlers |= self.service.handlers

    def boot(self, sender: int, boot: Boot) -> None:
        self.listed = {r.site for r in map(record_in, boot.saved.rows) if isinstance(r, Listed)}
        self.saved_state = boot.saved.state
        self.service.start(restarted=self.incarnation > 0)

    def list_peer(self, peer: int) -> None:
        if peer not in self.listed:
            self.listed.add(peer)
            self.out.save(Listed(peer))
