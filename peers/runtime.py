"""One peer's surroundings: it delivers the peer's events, and carries out its outbox."""

from collections.abc import Iterator
from itertools import count

from peergrid.peers.event_queue import FAULT, SERVE, SUBMIT, TIMER, EventQueue, Item
from peergrid.peers.events import Boot, Ended, Submitted, Timer
from peergrid.peers.outbox import Await, Extend, Outbox, Start, Stop
from peergrid.peers.peer import Peer
from peergrid.peers.plan import Plan
from peergrid.peers.records import NOBODY, Ending, Kind, Record
from peergrid.peers.service import ServicePeer
from peergrid.peers.simulation.backend import SimulatedBackend, SimulatedRun
from peergrid.peers.simulation.counters import Counters
from peergrid.peers.simulation.journal import Journal
from peergrid.peers.simulation.transport import SimulatedTransport
from peergrid.peers.site.site import Site
from peergrid.policies.job import Job
from peergrid.policies.protocols.status import Offer
from peergrid.policies.scheduler.scheduler import Pace
from peergrid.policies.timebase import NEVER

_OUTCOME, _ENDED = Kind.OUTCOME, Kind.ENDED


class Runtime:
    """For a peer that nothing can harm. `FaultyRuntime` adds the faults."""

    def __init__(
        self,
        plan: Plan,
        peer: int,
        events: EventQueue,
        transport: SimulatedTransport,
        counters: Counters,
    ) -> None:
        self.plan = plan
        self.id = peer
        self.events = events
        self.transport = transport
        self.counters = counters
        self.number = count().__next__
        self.out = Outbox(peer)
        self.peer: Peer | None = None
        self.journal: Journal | None = None
        self.timers: dict[Timer, Item] = {}
        self.is_site = peer < len(plan.grid.sites)
        self.future_jobs: Iterator[Job] = iter(())
        if self.is_site:
            self.backend = SimulatedBackend(plan, peer, events, self.number, self._on_end)
        if submissions := plan.submissions.get(peer):
            self.future_jobs = submissions.jobs(peer, plan.grid.sites[peer].machine.speed)
            counters.open += len(submissions)
        self._service_time = plan.grid.settings.service_time
        self._free_at = 0
        self._offers_in_line: dict[int, Offer] = {}
        transport.receivers[peer] = self._line_up if self._service_time else self.deliver

    def begin(self) -> None:
        self.events.add(self.plan.origin, FAULT, self.id, self.number(), self._first_boot, None)
        self.expect(next(self.future_jobs, None))

    def deliver(self, now: int, sender: int, event: object) -> None:
        peer = self.peer
        assert peer
        if type(event) not in peer.handlers:
            self.counters.malformed += 1
            return
        peer.handle(now, sender, event)
        self.commit(now)

    def commit(self, now: int) -> None:
        """Save, then act, then send."""
        out = self.out
        if out.records:
            self.save(now)
        if out.commands:
            self.execute(now)
        if out.timers:
            self.set_timers()
        if out.messages:
            self.send(now)

    def save(self, now: int) -> None:
        out, counters = self.out, self.counters
        counters.history += out.records
        if self.journal:
            self.journal.append(out.records, out.jobs)
        for record in out.records:
            if record[1] is _OUTCOME:
                counters.outcomes += 1
                self._close_one(now)
        out.records.clear()
        out.jobs.clear()

    def execute(self, now: int) -> None:
        counters = self.counters
        for command in self.out.commands:
            if type(command) is Start:
                finish = self.backend.start(now, command).finish
                counters.open += 1
                if finish > counters.active_until:
                    counters.active_until = finish
                if command.deadline != NEVER:
                    self._save_deadline(now, command.job.id, command.deadline)
            elif type(command) is Extend:
                self.backend.extend(command.job, command.deadline)
                self._save_deadline(now, command.job, command.deadline)
            elif type(command) is Await:
                counters.expect_work_until(command.time)
            elif isinstance(command, Pace | Stop) and (run := self.backend.runs.get(command.job)):
                self._steer(now, run, command)
        self.out.commands.clear()

    def set_timers(self) -> None:
        events, timers = self.events, self.timers
        for at, timer in self.out.timers:
            if earlier := timers.pop(timer, None):
                events.cancel(earlier)
            if at is not None:
                timers[timer] = events.add(at, TIMER, self.id, self.number(), self.ring, timer)
        self.out.timers.clear()

    def send(self, now: int) -> None:
        messages = self.out.messages
        for to, message in messages:
            self.counters.messages[type(message)] += len(to)
            self.transport.send(now, self.id, self.number, to, message)
        messages.clear()

    def ring(self, now: int, sender: int, timer: Timer) -> None:
        del self.timers[timer]
        self.deliver(now, sender, timer)

    def note(self, record: Record) -> None:
        """Record something that the host itself saw."""
        self.counters.history.append(record)
        if self.journal:
            self.journal.append((record,))

    def boot(self, now: int, incarnation: int, boot: Boot) -> None:
        self.peer = (Site if self.is_site else ServicePeer)(self.plan.grid, self.out, incarnation)
        self.deliver(now, self.id, boot)

    def expect(self, job: Job | None) -> None:
        if job:
            self.events.add(job.submit, SUBMIT, self.id, self.number(), self._submit, job)

    def _steer(self, now: int, run: SimulatedRun, command: Pace | Stop) -> None:
        is_over = run.finish <= now  # and it is too late to preempt it
        if isinstance(command, Stop):
            if command.ending is Ending.EXPIRED or not is_over:
                self.backend.cut_short(run, now, command.ending)
        elif not is_over:
            self.note((now, Kind.PACED, self.id, run.job, run.attempt, command.slots, command.rate))
            self.backend.pace(now, run, command.slots, command.rate)
            self.counters.expect_work_until(run.finish)

    def _line_up(self, now: int, sender: int, message: object) -> None:
        """The peer takes one message at a time, and each takes a while."""
        if type(message) is Offer:
            # A repeat takes the place of the first, or a busy hub would drown in repeats.
            is_in_line = message.job.id in self._offers_in_line
            self._offers_in_line[message.job.id] = message
            if is_in_line:
                return
        self._free_at = max(now, self._free_at) + self._service_time
        self.counters.served[self.id] += 1
        self.events.add(
            self._free_at, SERVE, self.id, self.number(), self._serve, (sender, message)
        )

    def _serve(self, now: int, _: int, envelope: tuple[int, object]) -> None:
        sender, message = envelope
        if type(message) is Offer:
            message = self._offers_in_line.pop(message.job.id)
        self.deliver(now, sender, message)

    def _first_boot(self, now: int, sender: int, _: None) -> None:
        self.boot(now, 0, Boot())

    def _submit(self, now: int, sender: int, first: Job) -> None:
        jobs = [first]
        for job in self.future_jobs:
            if job.submit != now:
                self.expect(job)
                break
            jobs.append(job)
        self.deliver(now, sender, Submitted(jobs))

    def _on_end(self, now: int, run: SimulatedRun, ending: Ending) -> None:
        self.note((now, _ENDED, self.id, run.job, run.attempt, NOBODY, ending))
        self._close_one(now)
        self.deliver(now, self.id, Ended(run.job, run.attempt, ending))

    def _close_one(self, now: int) -> None:
        counters = self.counters
        counters.open -= 1
        counters.last_close = now
        if not counters.open:  # the run may be over, which only the engine can tell
            self.events.stop_at(now + self.plan.grid.topology.least_latency)

    def _save_deadline(self, now: int, job: int, deadline: int) -> None:
        if self.journal:
            self.journal.append([(now, Kind.DEADLINE, self.id, job, 0, NOBODY, deadline)])
