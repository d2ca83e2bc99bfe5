"""The runtime of a simulated peer, whose clock, journal, transport and backend are simulated.

Besides what every runtime does, it submits its site's jobs as they fall due. If the grid sets a
`service_time`, it also makes messages wait their turn in an inbox.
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
    """The messages that wait for a peer which serves one at a time, each for `service_time`.

    They are served in order of arrival, unless the peer is *swamped*, which means that the wait has
    grown longer than timeouts allow for. Senders then repeat themselves and leases lapse, which
    would only add to the load. So at a swamped peer a repeat replaces the message that is already
    waiting, and the hand-off's messages are served before new work.
    """

    def __init__(self, settings: Settings) -> None:
        self._service_time, self._longest_wait = settings.service_time, settings.timeout(0)
        self._free_at = 0
        # There is a queue for each urgency. An item is a sender, its message, and the key under
        # which a later message in `_latest` may replace it.
        self._waiting = defaultdict[int, deque[tuple[int, Message, Hashable]]](deque)
        self._latest: dict[Hashable, Message] = {}

    def add(self, now: int, sender: int, message: Message) -> int | None:
        """Returns when one more message will have been served, or None if this replaced another."""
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

    def replaced_by(self, sender: int, message: Message) -> Message | None:
        """Returns the waiting message that this one would replace, if there is one."""
        return self._latest.get((type(message), sender, message.subject()))

    def serve(self) -> tuple[int, Message]:
        """Removes the most urgent message, and returns it with its sender."""
        urgency = max(self._waiting)
        sender, message, key = self._waiting[urgency].popleft()
        if not self._waiting[urgency]:
            del self._waiting[urgency]
        return sender, self._latest.pop(key, message)


class SimulatedRuntime(Runtime):
    """The runtime of a simulated peer that no fault can hit."""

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
        elif type(self) is SimulatedRuntime and not (plan.faults or plan.role_faults):
            transport.broadcasts.runtimes[peer] = self

    @property
    def is_paused(self) -> bool:
        return False

    def own_time(self, now: int) -> int:
        """What the peer's clock shows at a true time."""
        return now

    def begin(self) -> None:
        """Schedules the peer's first boot and its first submission."""
        self.events.add(self.plan.origin, FAULT, self.id, self.number(), self._first_boot, None)
        self.schedule_submission(next(self.future_jobs, None))

    def schedule_submission(self, job: Job | None) -> None:
        """Schedules the submission of the site's next job.

        Only that job is in the event queue. Its submission schedules the one after it.
        """
        if job:
            self.events.add(job.submit, SUBMIT, self.id, self.number(), self._submit, job)

    def _first_boot(self, now: int, sender: int, _: None) -> None:
        self.deliver(now, sender, self.new_peer(now, self.plan.grid, 0, None))

    def _submit(self, now: int, sender: int, first: Job) -> None:
        jobs = [first]
        for job in self.future_jobs:
            if job.submit != now:
                self.schedule_submission(job)
                break
            jobs.append(job)
        self.deliver(now, sender, Submitted(jobs))

    def _receive(self, now: int, sender: int, message: Message) -> None:
        if (at := self._inbox.add(now, sender, message)) is not None:
            self.counters.served[self.id] += 1
            self.events.add(at, SERVE, self.id, self.number(), self._serve, None)

    def _serve(self, now: int, *_: object) -> None:
        self.deliver(now, *self._inbox.serve())
