"""A host on a real clock. It knows nothing of Ray, and never waits for another host."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from peergrid.peers import codec
from peergrid.peers.engines.realtime.store import Store
from peergrid.peers.plan import Plan
from peergrid.peers.simulation.faulty_runtime import FaultyRuntime
from peergrid.peers.simulation.host import Host
from peergrid.peers.simulation.revival import revive
from peergrid.policies.timebase import NEVER


class Clock(Protocol):
    def now(self) -> int:
        """The scenario's time."""

    def seconds_until(self, time: int) -> float: ...


class RealTimeHost:
    """Its own events run at the times they were due; a message, when it has really arrived."""

    def __init__(
        self, plan: Plan, index: int, store: Store, clock: Clock, send: Callable[[int, bytes], bool]
    ) -> None:
        """`send(host, batch)` says whether it made a call."""
        self.state = state = store.state()
        self.host = Host(plan, index, store.journal)
        self._store, self._clock, self._send = store, clock, send
        self._is_alone = len(plan.groups[index]) == 1
        self._inbox: list[bytes] = []
        self._woken = asyncio.Event()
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
            pause = None if due == NEVER else self._clock.seconds_until(due)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), pause)
            await asyncio.sleep(0)  # lets calls in, even when always behind

    def catch_up(self) -> None:
        """Run what is due, save it, and only then send."""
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
        for receiver, _, batch in outgoing:
            state.calls += self._send(receiver, batch)
