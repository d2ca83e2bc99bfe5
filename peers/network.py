"""The one peer that knows how bandwidth is shared. Sites see only when their transfers end.

A transfer waits while one of its ends is down, or no path leads from its source to its target.
It keeps the bytes that have arrived, and goes on as soon as it can.
"""

from dataclasses import dataclass

from peergrid.policies.model.timebase import NEVER
from peergrid.policies.protocols.interface import Service
from peergrid.policies.protocols.message import Message
from peergrid.topology.flows import Flows
from peergrid.topology.routes import Path
from .faults import USUAL
from .peer import ServicePeer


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


class Outage(Message, frozen=True):
    """A site's machine went down or came back. Its runtime says so, and not its peer."""

    incarnation: int  # the one that died, or the one that began
    is_down: bool


class Cut:
    """A script has added a fault of the network, and it begins now."""


_Key = tuple[int, Transferred]  # the runner, and what it is told at the end


@dataclass(slots=True)
class _Progress:
    transfer: Transfer
    left: float  # bytes, when it last changed its path
    path: Path | None = None  # None while it waits


class Network(Service):
    def __init__(self, peer: ServicePeer) -> None:
        super().__init__(peer)
        self.handlers |= {Transfer: self._start, AbortTransfer: self._abort, Outage: self._note}
        peer.handlers[Cut] = lambda *_: self._review(None)
        self._grid = peer.grid
        self._flows = Flows()
        self._transfers: dict[_Key, _Progress] = {}
        self._outages: dict[int, tuple[int, bool]] = {}  # the latest news of each site
        self._next_cut = NEVER

    def start(self, restarted: bool) -> None:
        if restarted:
            self.send(range(len(self._grid.sites)), NetworkRestarted())

    def _start(self, site: int, transfer: Transfer) -> None:
        self._deliver()
        key = (site, Transferred(transfer.job, transfer.attempt, transfer.outward))
        if key not in self._transfers:
            self._transfers[key] = _Progress(transfer, transfer.size)
            self._steer(key)
            if self.now >= self._next_cut:  # Its timer is still to come, and would be replaced.
                self._review(None)
            self._await_next_cut()
        self._set_timer()

    def _abort(self, site: int, abort: AbortTransfer) -> None:
        self._deliver()
        key = (site, Transferred(abort.job, abort.attempt, abort.outward))
        self._transfers.pop(key, None)
        if key in self._flows:
            self._flows.drop(self.now, key)
        self._set_timer()

    def _note(self, site: int, outage: Outage) -> None:
        """In real time, news from a site's old process may arrive after that from its new one."""
        news = outage.incarnation, outage.is_down
        self._outages[site] = max(news, self._outages.get(site, news))
        self._review(None)

    def _review(self, _: None) -> None:
        self._deliver()
        for key in self._transfers:
            self._steer(key)
        self._await_next_cut()
        self._set_timer()

    def _await_next_cut(self) -> None:
        if self._grid.connectivity and self._transfers:
            until = self._next_cut = self._grid.connectivity.at(self.now).until
            self.wake(None if until == NEVER else until, self._review, None)

    def _steer(self, key: _Key) -> None:
        """Put a transfer on the best path that it has now, or make it wait."""
        site, progress = key[0], self._transfers[key]
        transfer = progress.transfer
        ends = (site, transfer.home) if transfer.outward else (transfer.home, site)
        if (path := self._path(*ends)) == progress.path:
            return
        if progress.path is not None:
            progress.left = self._flows.drop(self.now, key)
        if path is not None:
            route = self._grid.route(transfer.home, site, transfer.account, self.now, path)
            self._flows.start(self.now, key, route, progress.left)
        progress.path = path

    def _path(self, source: int, target: int) -> Path | None:
        outages, connectivity = self._outages, self._grid.connectivity
        if outages and any(end in outages and outages[end][1] for end in (source, target)):
            return None
        return connectivity.at(self.now).data_path(source, target) if connectivity else USUAL

    def _tick(self, _: None) -> None:
        self._deliver()
        self._set_timer()

    def _deliver(self) -> None:
        while (end := self._flows.next_end) is not None and end <= self.now:
            for key in self._flows.finish(end):
                del self._transfers[key]
                self.send((key[0],), key[1])

    def _set_timer(self) -> None:
        self.wake(end := self._flows.next_end, self._tick, None)
        if end:
            self.peer.expect(end)
