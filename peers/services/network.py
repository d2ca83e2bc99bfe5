"""The one peer that knows how bandwidth is shared. Sites see only when their transfers end."""

from peergrid.peers.events import Boot
from peergrid.peers.grid import Grid
from peergrid.peers.outbox import Outbox
from peergrid.peers.peer import Peer
from peergrid.policies.message import Message
from peergrid.topology.flows import Flows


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


class Network(Peer):
    def __init__(self, grid: Grid, out: Outbox, incarnation: int) -> None:
        super().__init__(grid, out, incarnation)
        self.handlers |= {Transfer: self._start, AbortTransfer: self._abort}
        self._flows: Flows[tuple[int, Transferred]] = Flows()

    def boot(self, sender: int, boot: Boot) -> None:
        if self.incarnation:
            self.out.messages.append((range(len(self.grid.sites)), NetworkRestarted()))

    @property
    def busy_until(self) -> int:
        return self._flows.next_end or 0

    def _start(self, site: int, transfer: Transfer) -> None:
        self._deliver()
        key = (site, Transferred(transfer.job, transfer.attempt, transfer.outward))
        if key not in self._flows:
            route = self.grid.route(transfer.home, site, transfer.account, self.out.now)
            self._flows.start(self.out.now, key, route, transfer.size)
        self._set_timer()

    def _abort(self, site: int, abort: AbortTransfer) -> None:
        self._deliver()
        key = (site, Transferred(abort.job, abort.attempt, abort.outward))
        if key in self._flows:
            self._flows.drop(self.out.now, key)
        self._set_timer()

    def _tick(self, _: None) -> None:
        self._deliver()
        self._set_timer()

    def _deliver(self) -> None:
        while (end := self._flows.next_end) is not None and end <= self.out.now:
            for site, done in self._flows.finish(end):
                self.out.send(site, done)

    def _set_timer(self) -> None:
        self.out.wake(self._flows.next_end, self._tick, None)
