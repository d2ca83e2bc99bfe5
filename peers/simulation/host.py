"""A *host* simulates some or all of a grid's peers, in one process and on one event queue.

The driver in `windows.py` tells each host how far in simulated time it may run at each step.
"""

import gc
from collections.abc import Callable, Sequence
from dataclasses import replace

from peergrid.peers import codec
from peergrid.peers.event_queue import EventQueue
from peergrid.peers.faults import MESSAGE_FAULTS, Connectivity
from peergrid.peers.network import RoleStruck
from peergrid.peers.outcome import EngineError
from peergrid.peers.plan import Plan
from .checks import Breach, Checks
from .counters import Counters, StepReport
from .faulty_runtime import FaultyRuntime
from .isolated import IsolatedHost
from .journal import Disk, MemoryJournal
from .roles import RoleFaults
from .runtime import SimulatedRuntime
from .traced_runtime import TracedRuntime
from .transport import SimulatedTransport

# A step is short, so that progress shows and Ctrl-C is heard.
EVENTS_PER_STEP = 50_000
# A trace stays in memory until the step ends, and one event may send a message to every peer.
TRACED_MESSAGES_PER_STEP = 200_000


class Host:
    """The runtimes of a group of peers, and the queue, transport and counters they share."""

    transport_type = SimulatedTransport

    def __init__(
        self,
        plan: Plan,
        index: int,
        disk: Disk | None = None,
        runtime: type[FaultyRuntime] | None = None,
    ) -> None:
        """Gives each peer the fastest class of runtime that it can use, unless `runtime` names one.

        If `disk` is None, a peer keeps a journal only if a fault can hit it or the plan validates
        peers.
        """
        connectivity = Connectivity(plan.grid.topology, [*plan.faults, *plan.takeovers])
        if connectivity.faults or any(fault.kind in MESSAGE_FAULTS for fault in plan.role_faults):
            plan = replace(plan, grid=replace(plan.grid, connectivity=connectivity))
        self.events = events = EventQueue()
        self.events_per_step = EVENTS_PER_STEP
        if plan.traces:
            self.events_per_step = 10 + TRACED_MESSAGES_PER_STEP // (10 + len(plan.grid.names))
        latency = plan.grid.topology.least_latency
        # Once all of this host's jobs have ended, the whole run may be over. Only the driver can
        # tell, so the host ends its step.
        self.counters = Counters(on_none_open=lambda now: events.stop_at(now + latency))
        self.transport = self.transport_type(plan, events, self.counters)
        self._peers = len(plan.grid.names)
        hit = {peer for fault in plan.faults for peer in plan.peers_hit(fault)}
        if failover := plan.failover:
            down = failover.outages.keys()
            hit |= {site for site, nodes in enumerate(failover.nodes) if not down.isdisjoint(nodes)}
        hit.update(range(len(plan.grid.sites)) if plan.role_faults else ())
        self.runtimes: list[SimulatedRuntime] = []
        for peer in plan.groups[index]:
            is_at_risk = disk is not None or plan.validates or peer in hit
            kind = runtime or (FaultyRuntime if is_at_risk else SimulatedRuntime)
            if plan.traces and (is_at_risk or plan.grid.settings.service_time):
                kind = TracedRuntime
            journal = MemoryJournal(peer, self.counters, is_at_risk, disk)
            self.runtimes.append(kind(plan, peer, journal, self.transport))
        self.role_faults = RoleFaults(plan, self.runtimes, self.transport)
        self._plan = plan
        self._checks: Checks | None = None
        self._reached = plan.origin  # All events before this time have run.

    def begin(self) -> None:
        for runtime in self.runtimes:
            runtime.begin()
        self.role_faults.begin()

    def check(self, names: Sequence[str], on_breach: Callable[[Breach], None]) -> None:
        """Calls these of the protocol's own checks from now on. All peers must be on this host."""
        self._checks = Checks(self._plan, self.runtimes, names, on_breach) if names else None

    def check_end(self, end: int, step: Callable[[int], object]) -> int | None:
        """Lets the grid settle after the run's end, and calls the protocol's `at_end`.

        `step` runs this host towards a time, in whatever way the caller runs it. The result is
        the time of the check, or None if there is no such check.
        """
        if self._checks and "at_end" in self._checks.names:
            settled = max(end, self._plan.last_input) + self._plan.stall_limit
            while self.events.next_time <= settled:
                step(settled + 1)
            self._checks.call("at_end", settled)
            return settled
        return None

    def step(self, until: int, batches: Sequence[bytes]) -> StepReport:
        """Takes in messages from other hosts, and runs the events before `until`.

        The step ends sooner if an answer to a message that it has sent could arrive before then.
        """
        events, counters, outgoing = self.events, self.counters, self.transport.outgoing
        events.until, counters.killed = until, False
        # A step makes many records and no cycles, so collecting during it is time lost.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            for batch in batches:
                for envelope in codec.decode(batch):
                    if envelope and envelope[0] < self._reached:
                        raise EngineError(
                            f"a message for time {envelope[0]} reached a host that had run until "
                            f"{self._reached}. This is a fault in peergrid: use --engine inline"
                        )
                    self.accept(envelope)
            if self._checks:
                self._checks.run(events, self.events_per_step)
            else:
                events.run(self.events_per_step)
            is_enough = len(counters.history) >= counters.rows_per_report
            history = counters.history.take() if is_enough else b""
            sent = []
            while outgoing:
                host, envelopes = outgoing.popitem()
                sent.append((host, min(envelopes)[0], codec.encode(envelopes)))
            report = counters.report(events.next_time, events.active_until, sent, history)
            self._reached = max(self._reached, min(report.next_time, events.until))
            if trace := self.transport.trace:
                report.trace = trace.take()
            return report
        finally:
            if was_collecting:
                gc.enable()

    def accept(self, envelope: codec.Envelope | None) -> None:
        """Schedules a message from another host, or counts it as malformed."""
        if not (envelope and 0 <= envelope[1] < self._peers):
            self.counters.malformed += 1
        elif type(news := envelope[4]) is RoleStruck:
            self.role_faults.hear(envelope[1], news)
        elif not self.transport.schedule(*envelope):
            self.counters.malformed += 1


def start_host(plan: Plan, index: int) -> Host | IsolatedHost:
    """Makes a host that is ready to be stepped through virtual time."""
    if plan.is_isolated:
        return IsolatedHost(plan, index)
    host = Host(plan, index)
    host.begin()
    return host
