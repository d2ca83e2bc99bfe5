"""The one class that carries out a peer's outbox, under every engine: save, then act, then send.

So nothing that another peer or a job can see happens before the record that explains it is safe. If
the peer dies after saving, its successor reads the record and sends again. If it dies before,
nobody has seen anything that the successor does not know of.
"""

from collections.abc import Callable
from itertools import count
from typing import Any

from peergrid.peers.site.site import Site
from .event_queue import TIMER, EventQueue, Item
from .events import Boot, EachOf, NodesChanged, Timer
from .grid import Grid
from .outbox import Extend, Outbox, Signal, Start, Stop
from .peer import Peer, ServicePeer
from .ports import Backend, Journal, Transport
from .records import Record, Restarted

_ACTIONS: dict[type, Callable[[Backend, Any], None]] = {
    Start: lambda backend, command: backend.start(command),
    Extend: lambda backend, command: backend.extend(command),
    Signal: lambda backend, command: backend.signal(command),
    Stop: lambda backend, command: backend.stop(command),
}


class Runtime:
    """Gives events to one peer, and carries out what the peer asks through the four ports.

    The runtime outlives its peer. A restart replaces `peer` with a new incarnation, which knows
    only what the journal holds.
    """

    __slots__ = (
        "_backend",
        "_must_sync",
        "_ring",
        "clock",
        "id",
        "journal",
        "number",
        "out",
        "peer",
        "timers",
        "transport",
    )

    def __init__(
        self, peer: int, clock: EventQueue, journal: Journal, transport: Transport, backend: Backend
    ) -> None:
        self.id, self.clock, self.transport = peer, clock, transport
        self.use_journal(journal)
        # The peer's sequence numbers put its events of one instant in order.
        self.number = count().__next__
        self.out = Outbox(peer)
        self.peer: Peer | None = None
        self._ring = self.ring  # All timers share this one bound method, to save memory.
        self.timers: dict[Timer, Item] = {}
        self._backend = backend

    def use_journal(self, journal: Journal) -> None:
        self.journal, self._must_sync = journal, journal.needs_sync

    def new_peer(
        self,
        now: int,
        grid: Grid,
        incarnation: int,
        nodes: NodesChanged | None,
        has_died: bool = False,
    ) -> Boot:
        """Replaces the peer with a new incarnation, and returns the first event to give it."""
        self.drop_peer()
        if incarnation:
            self.note(now, Restarted(has_died))
        kind = Site if self.id < len(grid.sites) else ServicePeer
        self.peer = kind(grid, self.out, incarnation)
        return Boot(self.journal.read(), nodes)

    def drop_peer(self) -> None:
        """Forgets the peer, its timers and its outbox. Its jobs run on in the backend."""
        self.peer = None
        for item in self.timers.values():
            self.clock.cancel(item)
        self.timers.clear()
        self.out.clear()

    def deliver(self, now: int, sender: int, event: object, commit: bool = True) -> None:
        """Gives the peer one event, and carries out its outbox.

        A caller may put off the commit, so that several events share one write to the disk.
        """
        peer = self.peer
        assert peer
        if type(event) not in peer.handlers and type(event) not in peer.shared_handlers:
            self.transport.count_malformed()
            return
        peer.handle(now, sender, event)
        if commit:
            self.commit(now)

    def commit(self, now: int) -> None:
        """Empties the outbox: saves, then acts and sets timers, and only then sends."""
        out = self.out
        if out.rows or out.state:
            self.save()
        if self._must_sync:
            self.journal.sync(bool(out.commands or out.messages))
        if out.commands or out.awaited:
            self.act()
        if out.timers:
            self.set_timers()
        if messages := out.messages:
            for to, message in messages:
                self.transport.send(now, self.id, self.number, to, message)
            messages.clear()

    def save(self) -> None:
        out = self.out
        self.journal.append(out.rows, out.jobs, out.use)
        out.rows, out.jobs = [], []
        if out.state:
            self.journal.keep_state(out.state)
            out.state = None

    def act(self) -> None:
        """Gives the peer's commands to the backend."""
        out = self.out
        if out.awaited:
            self.clock.expect(out.awaited)
        commands, out.commands, out.awaited = out.commands, [], 0
        for command in commands:
            _ACTIONS[type(command)](self._backend, command)

    def set_timers(self) -> None:
        clock, timers, ring = self.clock, self.timers, self._ring
        for at, timer in self.out.timers:
            if earlier := timers.pop(timer, None):
                clock.cancel(earlier)
            if at is None:
                continue
            action = self._set_each if type(timer.argument) is EachOf else ring
            timers[timer] = clock.add(at, TIMER, self.id, self.number(), action, timer)
        self.out.timers.clear()

    def ring(self, now: int, sender: int, timer: Timer) -> None:
        """Gives the peer a timer that is due."""
        del self.timers[timer]
        self.deliver(now, sender, timer)

    def note(self, now: int, record: Record) -> None:
        """Records something that happened to the peer, and that it did not decide."""
        self.journal.append((record.row(now, self.id),))

    def _set_each(self, now: int, sender: int, timer: Timer) -> None:
        """Turns a due `EachOf` timer into one timer for each of its arguments."""
        due = self.timers.pop(timer).time
        each = timer.argument
        assert isinstance(each, EachOf)
        for argument in each.pending:
            one = Timer(timer.action, argument)
            self.timers[one] = self.clock.add(due, TIMER, self.id, self.number(), self._ring, one)
