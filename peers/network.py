"""The one peer that knows how bandwidth is shared. Sites see only when their transfers end."""

from peergrid.policies.message import Message
from peergrid.policies.protocols.interface import Service
from peergrid.topology.flows import Flows
from .service import ServicePeer


class Transfer(Message, frozen=True):
    job: int
    attempt: int
    outward: bool  # output to home; else input from it
    home: int
    size: int
    account: str = ""


class AbortTransfer(Message, frozen=True):
    job: int
    attempt: int
    outward: bool


class Transferred(Message, frozen=True):
    job: int
    attempt: int
    outward: bool


class NetworkRestarted(Message, frozen=True):
    """Its process died, which no fault can cause: transfers must be asked for again."""


class Network(Service):
    def __init__(self, peer: ServicePeer) -> None:
        super().__init__(peer)
        self.handlers |= {Transfer: self._start, AbortTransfer: self._abort}
        self._grid = peer.grid
        self._flows: Flows[tuple[int, Transferred]] = Flows()

    def start(self, restarted: bool) -> None:
        if restarted:
            self.send(range(len(self._grid.sites)), NetworkRestarted())

    def _start(self, site: int, transfer: Transfer) -> None:
        self._deliver()
        key = (site, Transferred(transfer.job, transfer.attempt, transfer.outward))
        if key not in self._flows:
            route = self._grid.route(transfer.home, site, transfer.account, self.now)
            self._flows.start(self.now, key, route, transfer.size)
        self._set_timer()

    def _abort(self, site: int, abort: AbortTransfer) -> None:
        self._deliver()
        key = (site, Transferred(abort.job, abort.attempt, abort.outward))
        if key in self._flows:
            self._flows.drop(self.now, key)
        self._set_timer()

    def _tick(self, _: None) -> None:
        self._deliver()
        self._set_timer()

    def _deliver(self) -> None:
        while (end := self._flows.next_end) is not None and end <= self.now:
            for site, done in self._flows.finish(end):
                self.send((site,), done)

    def _set_timer(self) -> None:
        self.wake(end := self._flows.next_end, self._tick, None)
        if end:
            self.peer.expect(end)
