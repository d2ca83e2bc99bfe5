"""A host on a real clock. It knows nothing of Ray, and never waits for another host."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct, field

from peergrid.peers import codec
from peergrid.peers.copies.writer import NoQuorum
from peergrid.peers.engines.journal_file import JournalFile
from peergrid.peers.engines.outcome import EngineError
from peergrid.peers.plan import Plan
from peergrid.peers.simulation.counters import Traffic
from peergrid.peers.simulation.faulty_runtime import FaultyRuntime
from peergrid.peers.simulation.host import Host
from peergrid.peers.simulation.revival import revive
from peergrid.policies.timebase import NEVER
from .clock import ScaledClock

ROLL_CALL_SECONDS = 2
QUORUM_SECONDS = 120  # by when Ray has either found a node again, or given it up
Send = Callable[[int, bytes], bool]  # takes a host and a batch, and says whether it made a call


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


class RealTimeHost:
    """Its own events run at the times they were due; a message, when it has really arrived."""

    def __init__(
        self, plan: Plan, index: int, store: JournalFile, clock: ScaledClock, send: Send
    ) -> None:
        self.state = state = store.engine_state(RealTimeState)
        self.host = Host(plan, index, store)
        self._store, self._clock, self._send = store, clock, send
        self._is_alone = len(plan.groups[index]) == 1
        self._inbox: list[bytes] = []
        self._woken = asyncio.Event()
        self._earlier_traffic = state.traffic
        self._began, self._next_roll_call = plan.origin, 0.0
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

    def set_clock(self, clock: ScaledClock) -> None:
        self._clock = clock
        self._woken.set()

    def deliver(self, batch: bytes) -> None:
        self._inbox.append(batch)
        self._woken.set()

    async def run(self) -> None:
        """Returns when a fault has ordered this process to die."""
        while True:
            self._woken.clear()
            self.catch_up()
            if self.state.dying:
                return
            due = self.host.events.next_time
            pause = ROLL_CALL_SECONDS if due == NEVER else self._clock.seconds_until(due)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), min(pause, ROLL_CALL_SECONDS))
            await asyncio.sleep(0)  # lets calls in, even when always behind

    def catch_up(self) -> None:
        """Run what is due. Its runtimes share one write to the disk, before anything leaves."""
        host, state = self.host, self.state
        now = max(self._clock.now(), state.clock or 0)
        if self._began <= host.events.next_time <= now:
            state.lag.add(now - host.events.next_time)
        for batch in self._inbox:
            for envelope in codec.decode(batch):
                host.accept(envelope and (max(envelope[0], now), *envelope[1:]))
                if envelope and envelope[0] >= self._began:
                    state.lag.add(max(0, now - envelope[0]))
        self._inbox.clear()
        outgoing = []
        while host.events.next_time <= now and not state.dying:
            report = host.step(now + 1, ())
            outgoing += report.batches
            state.clock = min(report.next_time, host.events.until)
            state.last_close = report.last_close
            state.active_until = max(state.active_until, report.active_until)
            state.dying = report.killed and self._is_alone
        state.real_kills += state.dying
        state.traffic = self._earlier_traffic + host.counters.traffic()
        self._store.commit(state)
        if writer := self._store.writer:
            if is_due := time.monotonic() > self._next_roll_call:
                self._next_roll_call = time.monotonic() + ROLL_CALL_SECONDS
            patiently(writer.make_up if is_due else writer.confirm)
        for receiver, _, batch in outgoing:
            state.calls += self._send(receiver, batch)


def patiently(confirm: Callable[[], None]) -> None:
    """A host can do nothing while too few copies of its journal answer."""
    give_up = time.monotonic() + QUORUM_SECONDS
    while True:
        try:
            return confirm()
        except NoQuorum as error:
            if time.monotonic() > give_up:
                raise EngineError(f"an actor cannot go on: {error}") from None
            time.sleep(1)
