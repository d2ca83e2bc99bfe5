"""The runtime of a traced peer that may not handle each message as it arrives.

That is a peer that a fault can hit, or one with an inbox. The runtime only watches, and notes in
the host's trace whatever keeps a message from the peer.
"""

from copy import copy

from peergrid.peers import records as r
from peergrid.peers.plan import Plan
from peergrid.policies.protocols.message import Message
from .faulty_runtime import FaultyRuntime
from .journal import MemoryJournal
from .trace import Fate
from .transport import SimulatedTransport


class TracedRuntime(FaultyRuntime):
    """A runtime that follows each message from its arrival until it is handled or dropped."""

    def __init__(
        self, plan: Plan, peer: int, journal: MemoryJournal, transport: SimulatedTransport
    ) -> None:
        super().__init__(plan, peer, journal, transport)
        assert transport.trace
        self._trace, self._take_in = transport.trace, transport.receivers[peer]
        transport.traced_receivers[peer] = self._arrive
        # For each message that has arrived and is not yet handled, this has its sender, its number,
        # its time of arrival and the message itself, whose `id` is the key.
        self._unhandled: dict[int, tuple[int, int, int, Message]] = {}
        self._held: set[int] = set()  # the keys of those that a pause holds

    def _arrive(self, now: int, sender: int, numbered: tuple[int, Message]) -> None:
        # One object may arrive twice, so each arrival gets an object of its own.
        message = copy(numbered[1])
        self._unhandled[id(message)] = sender, numbered[0], now, message
        self._take_in(now, sender, message)

    def _receive(self, now: int, sender: int, message: Message) -> None:
        if (replaced := self._inbox.replaced_by(sender, message)) is not None:
            self._settle(now, replaced, Fate.REPLACED)
        self._mark(now, message, Fate.WAITING)
        super()._receive(now, sender, message)

    def deliver(self, now: int, sender: int, event: object, commit: bool = True) -> None:
        if (key := id(event)) in self._unhandled:
            if not self.peer:
                self._settle(now, event, Fate.RECEIVER_DOWN)
            elif self._pauses:
                self._held.add(key)
                self._mark(now, event, Fate.WAITING)
            else:
                self._settle(now, event, Fate.HELD if key in self._held else Fate.DELIVERED)
        super().deliver(now, sender, event, commit)

    def note(self, now: int, record: r.Record) -> None:
        """An incarnation ends just after one of these records, and what a pause holds is lost."""
        super().note(now, record)
        if isinstance(record, r.Killed | r.Restarted):
            for _, event in self._backlog:
                if id(event) in self._unhandled:
                    self._settle(now, event, Fate.RECEIVER_DOWN)

    def _mark(self, now: int, message: object, fate: Fate) -> None:
        sender, number, arrival, _ = self._unhandled[id(message)]
        if fate is not Fate.DELIVERED or self.plan.grid.settings.service_time:
            self._trace.met(now, sender, number, self.id, arrival, fate)

    def _settle(self, now: int, message: object, fate: Fate) -> None:
        self._mark(now, message, fate)
        del self._unhandled[id(message)]
        self._held.discard(id(message))
