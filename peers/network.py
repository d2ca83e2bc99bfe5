"""The network service, which simulates file transfers between sites.

It is the only peer that knows how bandwidth is shared. A site asks for a transfer, and later hears
that it has ended.

A transfer waits while one of its ends is down, or while no path leads from its source to its
target. It keeps the bytes that have arrived, and goes on as soon as it can.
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
    """A runner asks for an attempt's input or output to be moved."""

    job: int
    attempt: int
    # This is true for an output, which goes to the job's home, and false for an input.
    outward: bool
    home: int
    size: int
    account: str = ""


class AbortTransfer(Message, frozen=True):
    """A runner no longer needs a transfer."""

    job: int
    attempt: int
    outward: bool


class Transferred(Message, frozen=True):
    """The network tells a runner that its transfer has ended."""

    job: int
    attempt: int
    outward: bool


class NetworkRestarted(Message, frozen=True):
    """The network service has forgotten all transfers, so runners must ask for them again.

    No fault can cause this. It happens only if the service's real process dies.
    """


class Outage(Message, frozen=True):
    """A site's machine went down or came back. Its runtime sends this, as a dead peer cannot."""

    incarnation: int  # the incarnation that died, or the one that began
    is_down: bool


class RoleStruck(Message, frozen=True):
    """Tells a host that the sending site holds a role that a network fault is about to strike."""

    fault: int
    start: int


class Cut:
    """Tells the network service that a network fault has begun at a time that it did not expect."""


_Key = tuple[int, Transferred]  # the runner, and the message that it gets when the transfer ends


@dataclass(slots=True)
class _Progress:
    """How far one transfer has got."""

    transfer: Transfer
    left: float  # the bytes that were left when it last changed its path
    path: Path | None = None  # None while it waits


class Network(Service):
    """Keeps every transfer on its best open path, and tells runners when theirs end."""

    def __init__(self, peer: ServicePeer) -> None:
        super().__init__(peer)
        self.handlers |= {
            Transfer: self._on_transfer,
            AbortTransfer: self._on_abort,
            Outage: self._on_outage,
        }
        peer.handlers[Cut] = lambda *_: self._reroute_all(None)
        self._grid = peer.grid
        self._flows = Flows()
        self._transfers: dict[_Key, _Progress] = {}
        # For each site, this has its latest incarnation and whether it is down.
        self._outages: dict[int, tuple[int, bool]] = {}
        self._next_cut = NEVER

    def start(self, restarted: bool) -> None:
        if restarted:
            self.send(range(len(self._grid.sites)), NetworkRestarted())

    def _on_transfer(self, site: int, transfer: Transfer) -> None:
        self._report_finished()
        key = (site, Transferred(transfer.job, transfer.attempt, transfer.outward))
        if key not in self._transfers:
            self._transfers[key] = _Progress(transfer, transfer.size)
            self._reroute(key)
            # A network fault begins or ends at this very instant, and its timer has not yet fired.
            # `_await_next_cut` would replace that timer, so its work is done here.
            if self.now >= self._next_cut:
                self._reroute_all(None)
            self._await_next_cut()
        self._set_timer()

    def _on_abort(self, site: int, abort: AbortTransfer) -> None:
        self._report_finished()
        key = (site, Transferred(abort.job, abort.attempt, abort.outward))
        self._transfers.pop(key, None)
        if key in self._flows:
            self._flows.drop(self.now, key)
        self._set_timer()

    def _on_outage(self, site: int, outage: Outage) -> None:
        """Notes that a site went down or came back, and reroutes the transfers.

        On the `realtime` engine, a message from a site's old process may arrive after one from its
        new process. So the message with the latest incarnation wins.
        """
        news = outage.incarnation, outage.is_down
        self._outages[site] = max(news, self._outages.get(site, news))
        self._reroute_all(None)

    def _reroute_all(self, _: None) -> None:
        self._report_finished()
        for key in self._transfers:
            self._reroute(key)
        self._await_next_cut()
        self._set_timer()

    def _await_next_cut(self) -> None:
        if self._grid.connectivity and self._transfers:
            until = self._next_cut = self._grid.connectivity.at(self.now).until
            self.wake(None if until == NEVER else until, self._reroute_all, None)

    def _reroute(self, key: _Key) -> None:
        """Puts a transfer on the best path that it has now, or makes it wait."""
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
        self._report_finished()
        self._set_timer()

    def _report_finished(self) -> None:
        while (end := self._flows.next_end) is not None and end <= self.now:
            for key in self._flows.finish(end):
                del self._transfers[key]
                self.send((key[0],), key[1])

    def _set_timer(self) -> None:
        end = self._flows.next_end
        self.wake(end, self._tick, None)
        if end:
            self.peer.expect(end)
