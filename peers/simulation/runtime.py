"""A runtime on the simulated ports, which also submits its site's workload as it falls due.

The messages that wait for a peer which takes one at a time, each for `grid.service_time`.

They are served in order of arrival, unless the peer is *swamped*: its line is longer than timeouts
allow for. Senders then repeat themselves, and leases lapse. So a repeat takes no second place in
line, and the hand-off's messages are served before new work.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator

from peergrid.peers.event_queue import FAULT, SERVE, SUBMIT
from peergrid.peers.events import Submitted
from peergrid.peers.plan import Plan
from peergrid.peers.runtime import Runtime
from peergrid.policies.model.job import Job
from peergrid.policies.protocols.message import Message
from peergrid.policies.protocols.settings import Settings
from .backend import SimulatedBackend
from .journal import MemoryJournal
from .transport import SimulatedTransport


class Inbox:
    def __init__(self, settings: Settings) -> None:
        self._service_time, self._longest_wait = settings.service_time, settings.timeout(0)
        self._free_at = 0
        # By urgency, each sender, its message, and the key under which a later one may replace it.
        self._waiting = defaultdict[int, deque[tuple[int, Message, Hashable]]](deque)
        self._latest: dict[Hashable, Message] = {}

    def add(self, now: int, sender: int, message: Message) -> int | None:
        """When one more message will have been served. None if this took the place of another."""
        subject = message.subject()
        key = None if subject is None else (type(message), sender, subject)
        if key in self._latest:
            self._latest[key] = message
            return None
        self._free_at = max(now, self._free_at) + self._service_time
        is_swamped = self._free_at - now > self._longest_wait
        if key and (is_swamped or message.always_merges):
            self._latest[key] = message
        else:
            key = None
        self._waiting[message.urgency if is_swamped else 0].append((sender, message, key))
        return self._free_at

    def serve(self) -> tuple[int, Message]:
        urgency = max(self._waiting)
        sender, message, key = self._waiting[urgency].popleft()
        if not self._waiting[urgency]:
            del self._waiting[urgency]
        return sender, self._latest.pop(key, message)


class SimulatedRuntime(Runtime):
    __slots__ = ("_inbox", "backend", "counters", "events", "future_jobs", "plan")

    def __init__(
        self, plan: Plan, peer: int, journal: MemoryJournal, transport: SimulatedTransport
    ) -> None:
        self.plan, self.events, self.counters = plan, transport.events, transport.counters
        self.backend = backend = SimulatedBackend(plan, peer, self.events, self.counters, journal)
        super().__init__(peer, self.events, journal, transport, backend)
        backend.number, backend.deliver = self.number, self.deliver
        self.future_jobs: Iterator[Job] = iter(())
        if submissions := plan.submissions.get(peer):
            self.future_jobs = submissions.jobs(peer, plan.grid.sites[peer].machine.speed)
            self.counters.open += len(submissions)
        transport.receivers[peer] = self.deliver
        if plan.grid.settings.service_time:
            self._inbox, transport.receivers[peer] = Inbox(plan.grid.settings), self._receive
        elif type(self) is SimulatedRuntime and not plan.faults:
            transport.broadcasts.unfailing[peer] = self

    def begin(self) -> None:
        self.events.add(self.plan.origin, FAULT, self.id, self.number(), self._first_boot, None)
        self.expect(next(self.future_jobs, None))

    def expect(self, job: Job | None) -> None:
        if job:
            self.events.add(job.submit, SUBMIT, self.id, self.number(), self._submit, job)

    def _first_boot(self, now: int, sender: int, _: None) -> None:
        self.deliver(now, sender, self.new_peer(now, self.plan.grid, 0, None))

    def _submit(self, now: int, sender: int, first: Job) -> None:
        jobs = [first]
        for job in self.future_jobs:
            if job.submit != now:
                self.expect(job)
                break
            jobs.append(job)
        self.deliver(now, sender, Submitted(jobs))

    def _receive(self, now: int, sender: int, message: Message) -> None:
        if (at := self._inbox.add(now, sender, message)) is not None:
            self.counters.served[self.id] += 1
            self.events.add(at, SERVE, self.id, self.number(), self._serve, None)

    def _serve(self, now: int, *_: object) -> None:
        self.deliver(now, *self._inbox.serve())
