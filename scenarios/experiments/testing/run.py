"""The run behind a `ScriptedGrid`: one simulated host that takes jobs and faults as they come.

The peers and their runtime are the real ones, and each site's state is validated after every event.
Only the transport differs: it logs every message, and can lose, delay or duplicate those that a
test picks. Times here are microseconds.
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import polars as pl

from peergrid.peers import records as r
from peergrid.peers.event_queue import FAULT, EventQueue
from peergrid.peers.faults import MESSAGE_FAULTS, Connectivity, Fault
from peergrid.peers.grid import Grid
from peergrid.peers.network import Cut
from peergrid.peers.plan import Plan
from peergrid.peers.simulation.checks import stated_checks, stop_at
from peergrid.peers.simulation.counters import Counters
from peergrid.peers.simulation.faulty_runtime import FaultyRuntime
from peergrid.peers.simulation.host import Host
from peergrid.peers.simulation.transport import SimulatedTransport
from peergrid.peers.simulation.windows import drive
from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import NEVER
from peergrid.policies.protocols.message import Message
from peergrid.policies.protocols.own.code import PolicyError
from peergrid.scenarios.experiments.chaos.watch import WatchedHost, calls_limited
from peergrid.scenarios.results.audit import Violation, audit
from peergrid.scenarios.results.recorder import Recorder
from peergrid.scenarios.results.roles import notices_of_misses
from peergrid.scenarios.running import policy_failure
from peergrid.scenarios.setup.expanded import Diagnostics
from peergrid.scenarios.setup.setup import Setup
from peergrid.scenarios.spec.schema import Scenario


@dataclass
class SentMessage:
    """One message to one receiver, as the transport logs it."""

    time: int
    sender: int
    receiver: int
    message: Message
    records_before: int  # How many records the whole run had saved when this was sent.
    copies: int = 0  # How many copies are delivered. A lost message has none.


@dataclass
class MessageFault:
    """What a test asked to happen to the next `times` messages that match."""

    applies: Callable[[SentMessage], bool]
    delays: Sequence[int]  # One copy arrives after each of these extra delays.
    times: float


class ScriptedTransport(SimulatedTransport):
    """The simulated transport, with a log of the messages and the faults that a test gave them."""

    def __init__(self, plan: Plan, events: EventQueue, counters: Counters) -> None:
        super().__init__(plan, events, counters)
        self.sent: list[SentMessage] = []
        self.message_faults: list[MessageFault] = []
        # This counts the records that earlier steps have already taken out of `counters.history`.
        self.records_taken = 0

    def send(
        self, now: int, sender: int, number: Callable[[], int], to: Sequence[int], message: Message
    ) -> None:
        records = self.records_taken + len(self.counters.history)
        for receiver in to:
            self.sent.append(SentMessage(now, sender, receiver, message, records))
            super().send(now, sender, number, (receiver,), message)

    def _post(
        self, arrival: int, sender: int, number: int, receiver: int, message: Message
    ) -> None:
        sent = self.sent[-1]
        delays: Sequence[int] = (0,)
        for fault in self.message_faults:
            if fault.times > 0 and fault.applies(sent):
                fault.times -= 1
                delays = fault.delays
                break
        for delay in delays:
            sent.copies += 1
            super()._post(arrival + delay, sender, number, receiver, message)


class ScriptedHost(Host):
    """A host that sends its messages through a `ScriptedTransport`."""

    transport_type = ScriptedTransport
    transport: ScriptedTransport


class ScriptedRun:
    """A run to which jobs and faults can be added while it is under way. It keeps every record."""

    def __init__(self, scenario: Scenario, grid: Grid) -> None:
        self.now = 0
        self.jobs: list[Job] = []
        self.rows: list[r.Row] = []
        self._scenario, self._last_input = scenario, 0
        self._role_faults: list[Fault] = []
        self._connectivity = Connectivity(grid.topology, ())
        grid = replace(grid, connectivity=self._connectivity)
        self._plan = Plan(grid, {}, array("q"), groups=[range(len(grid.names))], validates=True)
        self._host = host = ScriptedHost(self._plan, 0)
        self._watched = WatchedHost(host)
        self.transport = host.transport
        self.runtimes = [runtime for runtime in host.runtimes if isinstance(runtime, FaultyRuntime)]
        host.begin()
        host.check(stated_checks(grid), stop_at)

    def add_job(self, job: Job, runtime: int) -> None:
        self.jobs.append(job)
        self._plan.runtimes.append(runtime)
        self._host.counters.open += 1
        self._last_input = max(self._last_input, job.submit)
        self.runtimes[job.home].schedule_submission(job)

    def add_fault(self, fault: Fault) -> None:
        self._last_input = max(self._last_input, fault.start if fault.end == NEVER else fault.end)
        if fault.role:
            self._role_faults.append(fault)
            self._host.role_faults.add(fault, self.now)
            return
        if fault.kind in MESSAGE_FAULTS:
            self._connectivity.add(fault)
            if (network := self._plan.grid.network) is not None:
                runtime, events = self.runtimes[network], self._host.events
                events.add(fault.start, FAULT, network, runtime.number(), runtime.deliver, Cut())
        for peer in self._plan.peers_hit(fault):
            self.runtimes[peer].schedule(fault, self.now)

    def cancel(self, job: Job, at: int) -> None:
        home, request = self.runtimes[job.home], r.CancelRequested(job.id)
        self._host.events.add(at, FAULT, home.id, home.number(), home.deliver, request)

    def run_until(self, time: int) -> None:
        """Run the events up to and at this time."""
        with self._running():
            while self._host.events.next_time <= time:
                [report] = self._watched.step([(0, time + 1, [])])
                self._keep(report.history)
        self.now = time

    def run_to_the_end(self) -> None:
        """Run as an engine would, until every job has an outcome or the stall limit is reached.

        The stall limit is how long a run may go without any work before it is given up.
        """
        if self._host.counters.open:
            plan = replace(self._plan, origin=self.now, last_input=max(self.now, self._last_input))
            with self._running():
                end = drive(plan, self._watched, self._keep, lambda done: None).end
            self.run_until(max(end, self._host.events.until - 1))

    def check_end(self) -> None:
        """If the protocol has an `at_end`, let the grid settle, and call that check."""
        with self._running():
            end = max(self.now, self._last_input)
            settled = self._host.check_end(end, lambda until: self.run_until(until - 1))
        self.now = settled or self.now

    def missed_roles(self) -> list[str]:
        """Return a notice for each role that nobody held when a fault was to strike it."""
        records = (r.record_in(row) for row in self.rows if row[1] == r.Struck.kind)
        struck = {record.fault for record in records if isinstance(record, r.Struck)}
        return notices_of_misses(self._role_faults, struck, self.now)

    def open_jobs(self) -> list[Job]:
        concluded = {row[3] for row in self.rows if row[1] == r.Concluded.kind}
        return [job for job in self.jobs if job.id not in concluded]

    def violations(self) -> Sequence[Violation]:
        """Audit the history so far.

        The audit expects a finished history, so it gets a copy in which the attempts and jobs that
        are still open have been closed.
        """
        if not self.jobs:
            return []
        rows = self.rows + [
            r.Ended(run.job, run.attempt, r.Ending.RUNNING).row(self.now, runtime.id)
            for runtime in self.runtimes
            for run in runtime.backend.runs.values()
        ]
        rows += [
            r.Concluded(job.id, 0, r.NOBODY, r.State.STRANDED).row(self.now, job.home)
            for job in self.open_jobs()
        ]
        recorder = Recorder(self._setup())
        recorder(r.pack_rows(rows))
        return audit(recorder.history(self.now))

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with calls_limited(bool(self._plan.grid.code)):
                yield
        except PolicyError as error:
            raise policy_failure(self._setup(), error) from error.__cause__

    def _keep(self, packed: bytes) -> None:
        self.rows += r.unpack_rows(packed)
        self.transport.records_taken = len(self.rows)

    def _setup(self) -> Setup:
        """Describe the jobs so far in the form that the recorder and error messages expect."""
        rows = [(job.home, str(job.id), job.account) for job in self.jobs]
        jobs = pl.DataFrame(rows, ["home", "name", "account"], orient="row")
        return Setup(self._scenario, self._plan.grid, jobs, self._plan, Diagnostics(), {})
