"""The simulated peers of one real-time actor, as `peers/live/host.py` runs them."""

import math
import os

from msgspec import Struct, field

from peergrid.peers import codec
from peergrid.peers.journal.journal_file import JournalFile
from peergrid.peers.live.system_clocks import steady_time
from peergrid.peers.plan import Plan
from peergrid.peers.simulation.counters import Traffic
from peergrid.peers.simulation.faulty_runtime import FaultyRuntime
from peergrid.peers.simulation.host import Host
from peergrid.peers.simulation.revival import revive
from peergrid.policies.model.timebase import NEVER, SECOND
from .clock import ScaledClock


class Lag(Struct):
    """How late events ran, in microseconds of the scenario's clock."""

    events: int = 0
    total: int = 0
    worst: int = 0

    def add(self, late: int) -> None:
        self.events += 1
        self.total += late
        self.worst = max(self.worst, late)


class RealTimeState(Struct):
    pids: list[int] = field(default_factory=list)
    clock: int | None = None  # every event before it has run
    last_close: int = 0
    active_until: int = 0
    dying: bool = False  # a fault has ordered this process's death
    real_kills: int = 0
    calls: int = 0
    traffic: Traffic = field(default_factory=Traffic)
    lag: Lag = field(default_factory=Lag)


class SimulatedPeers:
    """Their own events run at the times they were due; a message, when it has really arrived."""

    def __init__(self, plan: Plan, index: int, store: JournalFile, clock: ScaledClock) -> None:
        self.state = state = store.engine_state(RealTimeState)
        self.host = Host(plan, index, store)
        self._store, self.clock = store, clock
        self._is_alone = len(plan.groups[index]) == 1
        self._inbox: list[bytes] = []
        self._outgoing: list[tuple[int, bytes]] = []
        self._earlier_traffic = state.traffic
        self._began = plan.origin
        if state.clock is None:
            self.host.begin()
        else:
            self._began = max(state.clock, clock.now())
            for runtime in self.host.runtimes:
                assert isinstance(runtime, FaultyRuntime)
                revive(runtime, state.clock, self._began, state.dying)
            self.host.counters.last_close = state.last_close
            state.active_until = max(state.active_until, self._began)
        state.dying = False
        state.pids.append(os.getpid())
        store.commit(state)

    @property
    def due(self) -> int:
        if (time := self.host.events.next_time) == NEVER:
            return NEVER
        seconds = self.clock.seconds_until(time)
        return NEVER if math.isinf(seconds) else steady_time() + math.ceil(seconds * SECOND)

    def receive(self, batch: bytes) -> None:
        self._inbox.append(batch)

    def run_due(self) -> None:
        """They all share one write to the disk."""
        host, state = self.host, self.state
        now = max(self.clock.now(), state.clock or 0)
        if self._began <= host.events.next_time <= now:
            state.lag.add(now - host.events.next_time)
        for batch in self._inbox:
            for envelope in codec.decode(batch):
                host.accept(envelope and (max(envelope[0], now), *envelope[1:]))
                if envelope and envelope[0] >= self._began:
                    state.lag.add(max(0, now - envelope[0]))
        self._inbox.clear()
        while host.events.next_time <= now and not state.dying:
            report = host.step(now + 1, ())
            self._outgoing += [(receiver, batch) for receiver, _, batch in report.batches]
            state.clock = min(report.next_time, host.events.until)
            state.last_close = report.last_close
            state.active_until = max(state.active_until, report.active_until)
            state.dying = report.killed and self._is_alone
            state.real_kills += state.dying
        state.traffic = self._earlier_traffic + host.counters.traffic()
        self._store.commit(state)

    def take_messages(self) -> list[tuple[int, bytes]]:
        batches, self._outgoing = self._outgoing, []
        return batches

    def tidy(self) -> None:
        """The journal is kept whole, since it is the run's history."""

    def copies_answered(self, asked: int) -> None:
        """Simulated jobs end with their process, so no successor has to wait for them."""
