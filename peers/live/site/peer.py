"""One peer of a live grid: its runtime, with an inbox, the real clock and a real transport.

Each step handles what is in the inbox, commits all of that together, and then runs the timers that
are due. While the peer cannot save, it does nothing more. So a full disk delays work and loses
none.

A site with a batch system also has a `Delegation`, which connects its scheduler to that system.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol, runtime_checkable

from msgspec import structs

from peergrid.peers import codec
from peergrid.peers.events import NodesChanged, Woke
from peergrid.peers.handoff import Inquiry, full_wait
from peergrid.peers.live.requests import JobChange, Layout
from peergrid.peers.records import Resized
from peergrid.peers.runtime import Runtime
from peergrid.peers.site.site import Site
from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import MILLISECOND, NEVER, SECOND
from peergrid.policies.protocols.message import Message
from peergrid.policies.protocols.own.messages import UserMessage
from peergrid.policies.scheduler.delegated import BatchStatus, DelegatedScheduler
from peergrid.policies.scheduler.need import Need, need_of
from peergrid.policies.scheduler.scheduler import Scheduler
from .backend import Executor, LiveBackend
from .clock import LiveClock
from .intake import Intake, link_saved_jobs
from .presence import Presence
from .store import Store

EVENTS_PER_STEP = 500
COMPACT_EVERY = 5000  # The journal is compacted after this many records.
SWEEP_EVERY = 10 * SECOND
# New jobs are given to the peer at most this often. So jobs that are submitted in a burst go in
# together, and their messages share calls.
INTAKE_EVERY = 40 * MILLISECOND

Incoming = tuple[int, object]  # This is a sender and a message.


class LivePeer:
    """A site or a service, as `Host` runs it. It also serves as its runtime's transport."""

    # Messages for the network peer go here, and start real transfers.
    transfer: Callable[[Message], None]

    def __init__(
        self, layout: Layout, peer: int, store: Store, clock: LiveClock, executor: Executor
    ) -> None:
        store.change_jobs(store.job_table.upgrade())
        self._delegation = Delegation(executor) if isinstance(executor, BatchQueue) else None
        self.layout, self.id, self.store, self.state = layout, peer, store, store.state()
        self.clock, store.stamp = clock, clock.stamp
        self.backend = LiveBackend(layout, peer, store, self.clock, executor)
        self.runtime = Runtime(peer, self.clock, store, self, self.backend)
        self._inbox: deque[tuple[int, object]] = deque()
        self._outgoing: dict[int, list[codec.Envelope]] = {}
        self._intake: Intake | None = None  # A service has no intake.
        self._next_intake = self._next_sweep = self._leases_end = 0
        # A displaced site is on a node that lacks its labels, so it only hands its jobs on.
        self.is_displaced = False

    def boot(self, layout: Layout, has_died: bool = False) -> None:
        """Builds the peer from its journal. Running jobs go on."""
        self.clock.catch_up()
        self._presence = Presence(self.store.folder, self.clock.steady, layout.grid.settings.lease)
        state, grid, now = self.state, replace(layout.grid, is_live=True), self.clock.now()
        has_grown = bool(set(layout.sites) - set(self.layout.sites))
        self.layout = self.backend.layout = layout
        state.incarnation, state.is_running = state.incarnation + 1, True
        # If a site has joined, this one boots with no nodes for a moment. It then hands back the
        # jobs that wait here, and the new site can bid for them.
        hands_back = has_grown and grid.protocol.shares_jobs and self.id in layout.sites
        nodes = None if self._takes_jobs and not hands_back else NodesChanged(0)
        boot = self.runtime.new_peer(now, grid, state.incarnation, nodes, has_died)
        stored_jobs = [
            one for one in self.store.stored_jobs(list(boot.saved.jobs)) if not one.state
        ]
        may_run_on = self.backend.open or any(stored.site is not None for stored in stored_jobs)
        state.lease = max(state.lease if may_run_on else 0, grid.settings.lease)
        self._leases_end = now + full_wait(state.lease)
        if state.lease > grid.settings.lease:
            boot = structs.replace(boot, leases_end=self._leases_end)
        if self.site and state.slots != (size := grid.sites[self.id].machine.slots):
            state.slots = size
            self.runtime.note(now, Resized(size))
        self._inbox.clear()
        if self._delegation and self.site:
            self._delegation.serve(self.site.scheduler)
        link_saved_jobs(self.store, self.id, boot.saved)
        self.runtime.deliver(now, self.id, boot, commit=False)
        if hands_back:
            self._offer_nodes()
        if self.site:
            self._intake = Intake(layout, self.store, self.site)
            self.store.on_append = self._intake.follow
        self.store.uncompacted = COMPACT_EVERY

    @property
    def site(self) -> Site | None:
        return self.runtime.peer if isinstance(self.runtime.peer, Site) else None

    @property
    def _takes_jobs(self) -> bool:
        return self.state.mode == "up" and not self.is_displaced

    @property
    def _is_behind(self) -> bool:
        """Whether any records are unsaved, or any commands or messages wait for a save."""
        return bool(self.store.rows or self.runtime.out.commands or self.runtime.out.messages)

    @property
    def due(self) -> int:
        if self._inbox or self._is_behind or self.store.uncompacted >= COMPACT_EVERY:
            return 0
        due = self.clock.as_steady(min(self._intake_due, self.clock.next_time))
        return min(due, self._presence.due) if self.site else due

    def post(self, event: object) -> None:
        """Puts an event from the peer's own site in its inbox."""
        self._inbox.append((self.id, event))

    def submit(self, job: Job, ids: Sequence[int]) -> None:
        """Queues jobs that are in the job table already. Each is like `job`."""
        assert self._intake
        self._intake.add(job, ids)

    def cancel(self, jobs: Sequence[int]) -> None:
        assert self._intake
        for event in self._intake.cancel(jobs, self.clock.now()):
            self.post(event)

    def update(
        self, jobs: Sequence[int], change: JobChange, check: Callable[[Job], None]
    ) -> list[int]:
        """Changes jobs, and returns those that must first be taken back from where they wait.

        `check` must raise an error if a changed job could not run.
        """
        assert self._intake
        self._next_intake = 0
        return self._intake.update(jobs, change, self.clock.now(), check)

    def retry(self, jobs: Sequence[int], change: JobChange, check: Callable[[Job], None]) -> None:
        assert self._intake
        self._intake.retry(jobs, change, self.clock.now(), check)

    def receive(self, batch: bytes) -> None:
        """Puts a batch of messages in the inbox, with their times moved to this peer's clock."""
        now = self.clock.now()
        for envelope in codec.decode(batch):
            if envelope:
                stamp, sender, sent, _, message = envelope
                self.clock.hear(stamp, now)
                incoming = sender, message.later_by(now - sent)
                if not self._delegation or self._delegation.passes(incoming):
                    self._inbox.append(incoming)
            else:
                self.count_malformed()

    def set_mode(self, mode: str) -> None:
        self.state.mode = mode
        self._offer_nodes()
        self.store.sync(always=True)

    def run_due(self) -> None:
        """Handles ended attempts, new jobs and the inbox, commits them, and then runs timers."""
        runtime, clock = self.runtime, self.clock
        is_behind = self._is_behind
        self._inbox += [(self.id, ended) for ended in self.backend.collect()]
        if is_behind:
            runtime.commit(clock.now())
        self._notice_absence()
        if self._delegation:
            self._inbox += self._delegation.released()
            if news := self._delegation.news():
                runtime.deliver(clock.now(), self.id, news, commit=False)
        if clock.now() >= self._intake_due and len(self._inbox) < EVENTS_PER_STEP:
            self._take_in()
        for _ in range(min(len(self._inbox), EVENTS_PER_STEP)):
            runtime.deliver(clock.now(), *self._inbox.popleft(), commit=False)
        runtime.commit(clock.now())
        # Timers wait for the inbox, so that an answer that is here already does not count as late.
        if not self._inbox:
            clock.until = clock.now() + 1
            if self._notice_absence():  # The site may have been away in the middle of this step.
                runtime.commit(clock.now())
            clock.run(EVENTS_PER_STEP)

    def take_messages(self) -> Iterator[tuple[int, bytes]]:
        while self._outgoing:
            receiver, envelopes = self._outgoing.popitem()
            yield receiver, codec.encode(envelopes)

    def copies_answered(self, asked: int) -> None:
        self.backend.copies_answered(self.clock.at_steady(asked))

    def tidy(self) -> None:
        runtime, clock = self.runtime, self.clock
        self.backend.tidy()
        if self._delegation:
            self._delegation.report()
        if clock.now() >= self._next_sweep:
            self.store.payloads.sweep()
            if clock.now() >= self._leases_end:
                self.state.lease = self.layout.grid.settings.lease
            self._next_sweep = clock.now() + SWEEP_EVERY
        if self.store.uncompacted >= COMPACT_EVERY and (peer := runtime.peer):
            running = {job for job, _ in self.backend.open}
            self.store.sync()
            self.store.compact(lambda job: peer.needs(job) or job in running)
            self.store.uncompacted = 0

    def send(
        self, now: int, sender: int, number: Callable[[], int], to: Sequence[int], message: Message
    ) -> None:
        self._count(message.own_kind or str(message.__struct_config__.tag), len(to))
        if isinstance(message, UserMessage):
            sizes, kind = self.state.own_bytes, message.own_kind
            sizes[kind] = sizes.get(kind, 0) + len(to) * len(message.content)
        for receiver in to:
            if receiver == self.layout.grid.network:
                self.transfer(message)
            elif receiver not in self.layout.left:
                # The send time goes where a simulated envelope has a sequence number. The receiver
                # uses it to convert the times in the message to its own clock.
                sent = self.clock.now()
                envelope = self.clock.stamp(sent), sender, sent, receiver, message
                self._outgoing.setdefault(receiver, []).append(envelope)

    def count_malformed(self) -> None:
        self._count("malformed", 1)

    def _notice_absence(self) -> bool:
        """Tells the peer if its site has been away, and returns whether it has."""
        if not (self.site and self._presence.has_been_away()):
            return False
        self.store.payloads.blobs.renew_parts()
        self.runtime.deliver(self.clock.now(), self.id, Woke(), commit=False)
        return True

    def _offer_nodes(self) -> None:
        """Tells the peer its size. To the peer, a draining site is one whose nodes are all down."""
        slots = self.layout.grid.sites[self.id].machine.slots
        self.post(NodesChanged(slots if self._takes_jobs else 0))

    @property
    def _intake_due(self) -> int:
        return self._next_intake if self._intake and self._intake.has_news else NEVER

    def _take_in(self) -> None:
        """Gives the peer more jobs.

        At a site with a batch system, a job first waits for that system's estimate of its start.
        """
        runtime, clock, delegation = self.runtime, self.clock, self._delegation
        assert self._intake
        if runtime.out.rows:
            runtime.commit(clock.now())  # The job table must show which jobs have ended.
        events = self._intake.events(
            clock.now(), lambda job: not delegation or delegation.can_bid([job])
        )
        for event in events:
            runtime.deliver(clock.now(), self.id, event, commit=False)
        if events or self._intake.has_news:
            self._next_intake = clock.now() + INTAKE_EVERY

    def _count(self, kind: str, more: int) -> None:
        self.state.sent[kind] = self.state.sent.get(kind, 0) + more


@runtime_checkable
class BatchQueue(Protocol):
    """What a site's scheduler needs from an executor that runs jobs through a batch system."""

    def batch_status(self) -> BatchStatus:
        """Returns the pilots that are ready, and the latest estimates."""

    def ask(self, need: Need) -> bool:
        """Asks for an estimate. Returns True once there is no more reason to wait for it."""

    def want(self, demand: Mapping[Need, int]) -> None:
        """Says how many pilots the scheduler could use for each need."""

    def may_have_unknown_attempts(self) -> bool:
        """Whether an attempt that the site's journal has lost may still be running there."""


class Delegation:
    """Connects a site's `DelegatedScheduler` to the batch system that decides what starts.

    The scheduler must answer a request for a bid at once, but an estimate of the start takes a call
    to the cluster. So a message about a job is held back for a moment if there is no estimate yet
    for such a job. That is safe, since the protocols allow any message to be delayed.
    """

    def __init__(self, queue: BatchQueue) -> None:
        self._queue = queue

    def serve(self, scheduler: Scheduler) -> None:
        """Attaches the scheduler of a peer that has just booted."""
        assert isinstance(scheduler, DelegatedScheduler)
        self._scheduler, self._delayed = scheduler, list[Incoming]()

    def can_bid(self, jobs: Iterable[Job]) -> bool:
        """Asks for these jobs' estimates.

        Returns True once each has come or cannot come in time.
        """
        needs = filter(self._scheduler.machine.can_run, set(map(need_of, jobs)))
        answers = [self._queue.ask(need) for need in needs]  # Every need must be asked for.
        return all(answers)

    def passes(self, incoming: Incoming) -> bool:
        """Whether a message may be handled now. If it needs an estimate, it is kept for later."""
        if isinstance(incoming[1], Inquiry):  # Home repeats an inquiry, so it need not be kept.
            return not self._queue.may_have_unknown_attempts()
        job = getattr(incoming[1], "job", None)
        if isinstance(job, Job) and not self.can_bid([job]):
            self._delayed.append(incoming)
            return False
        return True

    def released(self) -> list[Incoming]:
        """Returns the delayed messages that may now be handled."""
        delayed, self._delayed = self._delayed, []
        return list(filter(self.passes, delayed))

    def news(self) -> BatchStatus | None:
        """Returns the batch system's status if the scheduler has not heard it yet."""
        batch_status = self._queue.batch_status()
        return None if batch_status == self._scheduler.batch_status else batch_status

    def report(self) -> None:
        """Tells the executor which estimates and pilots the scheduler wants."""
        while self._scheduler.asked:
            self._queue.ask(self._scheduler.asked.pop())
        self._queue.want(self._scheduler.demand())
