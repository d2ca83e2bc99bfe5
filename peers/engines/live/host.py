"""One peer of a live grid, with its journal. It has no clock, Ray or processes of its own.

Events wait in its inbox. A step handles them and its due timers, saves, and only then acts and
sends. While it cannot save it does nothing more, so a full disk delays work and loses none.
"""

from collections import deque
from collections.abc import Callable
from itertools import count
from typing import Protocol

from peergrid.peers import codec
from peergrid.peers.engines.live.layout import Layout
from peergrid.peers.engines.live.store import Payload, Store
from peergrid.peers.event_queue import TIMER, EventQueue, Item
from peergrid.peers.events import Boot, Cancelled, Resized, Submitted, Timer
from peergrid.peers.outbox import Command, Outbox
from peergrid.peers.records import NOBODY, Kind, Record
from peergrid.peers.service import ServicePeer
from peergrid.peers.site.site import Site
from peergrid.policies.job import Job
from peergrid.policies.message import Message
from peergrid.policies.scheduler.scheduler import Pace
from peergrid.policies.timebase import MILLISECOND, NEVER

EVENTS_PER_STEP = 500
COMPACT_EVERY = 5000  # records
INTAKE_EVERY = 40 * MILLISECOND  # the jobs of a burst go in together, and share their calls


class Surroundings(Protocol):
    def saved(self, records: list[Record]) -> None: ...

    def execute(self, command: Command) -> None: ...

    def transfer(self, request: Message) -> None:
        """What the peer asks of the network."""

    def send(self, receiver: int, batch: bytes) -> None: ...

    def is_running(self, job: int) -> bool: ...


class LiveHost:
    def __init__(
        self, layout: Layout, peer: int, store: Store, clock: Callable[[], int], world: Surroundings
    ) -> None:
        self.layout, self.id, self.store = layout, peer, store
        self.state = store.state()
        self.out = Outbox(peer)
        self.payloads: list[Payload] = []  # saved with the next records
        self._clock, self._world = clock, world
        self._inbox: deque[tuple[int, object]] = deque()
        self._submitted: list[Job] = []
        self._next_intake = 0
        self._events, self._number = EventQueue(), count().__next__
        self._timers: dict[Timer, Item] = {}
        self._uncompacted = COMPACT_EVERY
        self.state.incarnation += 1
        self.peer = (Site if peer < len(layout.grid.sites) else ServicePeer)(
            layout.grid, self.out, self.state.incarnation
        )
        self.site = self.peer if isinstance(self.peer, Site) else None

    def boot(self, has_died: bool) -> None:
        """Records noted before this count as part of the journal."""
        state, (records, jobs) = self.state, self.store.journal()
        records += self.out.records
        if state.incarnation:
            self._mark(Kind.RESTARTED, has_died)
        if self.site and state.slots != (slots := self.site.scheduler.machine.slots):
            state.slots = slots
            self._mark(Kind.RESIZED, slots)
        state.is_running = True
        self._handle(self.id, Boot(records, jobs, None if state.mode == "up" else 0))
        for ticket in self.store.tickets(only_open=True):
            if ticket.job.id not in jobs:  # it was saved, but the peer had not heard of it yet
                self.submit(ticket.job)

    def now(self) -> int:
        """Never earlier than anything that it has seen, whatever the clocks do."""
        self.state.clock = max(self.state.clock + 1, self._clock())
        return self.state.clock

    @property
    def next_time(self) -> int:
        out = self.out
        is_behind = self._inbox or out.records or out.commands or out.messages
        intake = self._next_intake if self._submitted else NEVER
        return 0 if is_behind else min(intake, self._events.next_time)

    def post(self, event: object) -> None:
        self._inbox.append((self.id, event))

    def submit(self, job: Job) -> None:
        self._submitted.append(job)

    def cancel(self, job: int) -> None:
        self._take_in()
        self.post(Cancelled(job))

    def note(self, record: Record) -> None:
        self.state.clock = max(self.state.clock, record[0])
        self.out.records.append(record)

    def deliver(self, batch: bytes) -> None:
        for envelope in codec.decode(batch):
            if envelope and type(envelope[4]) in self.peer.handlers:
                self.state.clock = max(self.state.clock, envelope[0])
                self._inbox.append((envelope[1], envelope[4]))
            else:
                self._count("malformed", 1)

    def set_mode(self, mode: str) -> None:
        """To its peers, a draining site is one whose nodes are all down."""
        assert self.site
        self.state.mode = mode
        self.post(Resized(self.site.scheduler.machine.slots if mode == "up" else 0))
        self.save()

    def step(self) -> None:
        self._commit()
        if self.now() >= self._next_intake:
            self._take_in()
        for _ in range(min(len(self._inbox), EVENTS_PER_STEP)):
            self._handle(*self._inbox.popleft())
        if not self._inbox:  # an answer that is already here must not count as late
            self._events.until = self.now() + 1
            self._events.run(EVENTS_PER_STEP)
        self._commit()
        if self._uncompacted >= COMPACT_EVERY:
            self.store.compact(lambda job: self.peer.needs(job) or self._world.is_running(job))
            self._uncompacted = 0

    def save(self) -> None:
        out = self.out
        self.store.save(out.records, out.jobs, self.payloads, self.state)
        self._world.saved(out.records)
        self._uncompacted += len(out.records)
        for saved in (out.records, out.jobs, self.payloads):
            saved.clear()

    def _take_in(self) -> None:
        if self._submitted:
            self.post(Submitted(self._submitted))
            self._submitted, self._next_intake = [], self.now() + INTAKE_EVERY

    def _commit(self) -> None:
        out = self.out
        if out.records or out.jobs or self.payloads:
            self.save()
        commands, out.commands = out.commands, []
        for command in commands:
            self._world.execute(command)
        envelopes: dict[int, list[codec.Envelope]] = {}
        for receivers, message in out.messages:
            self._count(str(message.__struct_config__.tag), len(receivers))
            for receiver in receivers:
                if receiver == self.layout.grid.network:
                    self._world.transfer(message)
                elif receiver not in self.layout.left:
                    envelope = (self.state.clock, self.id, 0, receiver, message)
                    envelopes.setdefault(receiver, []).append(envelope)
        out.messages.clear()
        for receiver, batch in envelopes.items():
            self._world.send(receiver, codec.encode(batch))

    def _handle(self, sender: int, event: object) -> None:
        now, earlier_commands = self.now(), len(self.out.commands)
        self.peer.handle(now, sender, event)
        for pace in self.out.commands[earlier_commands:]:
            # Recorded at the instant of the start that it makes room for.
            if (
                isinstance(pace, Pace)
                and self.site
                and (held := self.site.runner.held.get(pace.job))
            ):
                self.out.save(Kind.PACED, pace.job, held.attempt, pace.slots, pace.rate)
        for at, timer in self.out.timers:
            if earlier := self._timers.pop(timer, None):
                self._events.cancel(earlier)
            if at is not None:
                item = self._events.add(at, TIMER, self.id, self._number(), self._ring, timer)
                self._timers[timer] = item
        self.out.timers.clear()

    def _ring(self, due: int, sender: int, timer: Timer) -> None:
        del self._timers[timer]
        self._handle(sender, timer)

    def _mark(self, kind: Kind, value: int) -> None:
        self.note((self.now(), kind, self.id, NOBODY, 0, NOBODY, int(value)))

    def _count(self, kind: str, more: int) -> None:
        self.state.sent[kind] = self.state.sent.get(kind, 0) + more
