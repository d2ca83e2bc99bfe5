"""The one class that carries out a peer's outbox, under every engine: save, then act, then send.

So nothing that another peer or a job can see happens before the record that explains it is safe.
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


class Runtime:
    __slots__ = (
        *("clock", "id", "journal", "number", "out", "peer", "timers", "transport", "_actions"),
        "_must_sync",
        "_ring",
    )

    def __init__(
        self, peer: int, clock: EventQueue, journal: Journal, transport: Transport, backend: Backend
    ) -> None:
        self.id, self.clock, self.transport = peer, clock, transport
        self.use_journal(journal)
        self.number = count().__next__  # orders this peer's events within an instant
        self.out = Outbox(peer)
        self.peer: Peer | None = None
        self._ring = self.ring  # one object for all timers, and not one for each
        self.timers: dict[Timer, Item] = {}
        self._actions: dict[type, Callable[[Any], None]] = {
            Start: backend.start,
            Extend: backend.extend,
            Signal: backend.signal,
            Stop: backend.stop,
        }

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
        """Replace the peer by one that knows only its journal, and return its first event."""
        self.drop_peer()
        if incarnation:
            self.note(now, Restarted(has_died))
        self.peer = (Site if self.id < len(grid.sites) else ServicePeer)(
            grid, self.out, incarnation
        )
        return Boot(self.journal.read(), nodes)

    def drop_peer(self) -> None:
        """Its timers and its outbox go with it. Its running jobs do not."""
        self.peer = None
        for item in self.timers.values():
            self.clock.cancel(item)
        self.timers.clear()
        self.out.clear()

    def deliver(self, now: int, sender: int, event: object, commit: bool = True) -> None:
        """Several events may share one `commit`, and so one write to the disk."""
        peer = self.peer
        assert peer
        if type(event) not in peer.handlers:
            self.transport.count_malformed()
            return
        peer.handle(now, sender, event)
        if commit:
            self.commit(now)

    def commit(self, now: int) -> None:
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
        out = self.out
        if out.awaited:
            self.clock.expect(out.awaited)
        commands, out.commands, out.awaited = out.commands, [], 0
        for command in commands:
            self._actions[type(command)](command)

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
        del self.timers[timer]
        self.deliver(now, sender, timer)

    def note(self, now: int, record: Record) -> None:
        """Record something that happened to the peer, and not by its own decision."""
        self.journal.append((record.row(now, self.id),))

    def _set_each(self, now: int, sender: int, timer: Timer) -> None:
        due = self.timers.pop(timer).time
        each = timer.argument
        assert isinstance(each, EachOf)
        for argument in each.pending:
            one = Timer(timer.action, argument)
            self.timers[one] = self.clock.add(due, TIMER, self.id, self.number(), self._ring, one)
