"""A runtime on the simulated ports, which also submits its site's workload as it falls due."""

from collections.abc import Iterator

from peergrid.peers.event_queue import FAULT, SERVE, SUBMIT
from peergrid.peers.events import Submitted
from peergrid.peers.plan import Plan
from peergrid.peers.runtime import Runtime
from peergrid.policies.model.job import Job
from peergrid.policies.protocols.message import Message
from .backend import SimulatedBackend
from .journal import MemoryJournal
from .line import Line
from .transport import SimulatedTransport


class SimulatedRuntime(Runtime):
    __slots__ = ("_line", "backend", "counters", "events", "future_jobs", "plan")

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
            self._line, transport.receivers[peer] = Line(plan.grid.settings), self._line_up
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

    def _line_up(self, now: int, sender: int, message: Message) -> None:
        if (at := self._line.join(now, sender, message)) is not None:
            self.counters.served[self.id] += 1
            self.events.add(at, SERVE, self.id, self.number(), self._serve, None)

    def _serve(self, now: int, *_: object) -> None:
        self.deliver(now, *self._line.serve())
