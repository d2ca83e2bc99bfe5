"""A runtime that stops its host in the middle of an event, when an auction needs a winner.

The outbox stays as it is, and the rest of that event is the very next thing to run. So no kill,
cancel or message can come between the bids and the choice, and a halt leaves no trace in the run.
"""

from peergrid.peers.event_queue import FAULT
from peergrid.peers.events import Timer
from peergrid.peers.site.site import Site
from peergrid.policies.protocols.bidding import OpenAuction
from .faulty_runtime import FaultyRuntime

_FIRST = FAULT - 1  # a phase before all others


class HaltingRuntime(FaultyRuntime):
    open_auction: OpenAuction | None = None
    winner: int | None = None  # of that auction; None leaves it to the protocol

    def deliver(self, now: int, sender: int, event: object, commit: bool = True) -> None:
        try:
            super().deliver(now, sender, event)
        except OpenAuction as halt:
            self.open_auction, self.winner = halt.with_traceback(None), None
            self._pauses += 1  # a peer that was catching up after a pause keeps the rest for later
            self.events.add(now, _FIRST, self.id, 0, self._go_on, None)
            self.events.stop_at(now)

    @property
    def has_choice(self) -> bool:
        """Protocols are not told of a cancel, so an auction may outlast its job."""
        halt, peer = self.open_auction, self.peer
        return bool(halt and isinstance(peer, Site) and halt.auction.job.id in peer.state.owned)

    def _go_on(self, now: int, sender: int, _: None) -> None:
        halt, self.open_auction = self.open_auction, None
        assert halt
        backlog, self._backlog = self._backlog, []
        self._pauses -= 1
        self.deliver(now, sender, Timer(halt.settle, self.winner))
        self._catch_up(now, backlog)
