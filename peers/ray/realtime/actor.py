"""The actor of the `realtime` engine, which runs one group of simulated peers.

The loop that runs them is that of a live grid, in `peers/live/host.py`. Ray restarts the actor
after any death and calls `run` again, and the peers then carry on from their journal. On a cluster
that journal has copies, from which the driver starts a successor if the actor's node is lost.
"""

import asyncio
import math
import os
import secrets
import shutil
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import gettempdir
from typing import Any, NamedTuple

from msgspec import Struct, field
from ray.exceptions import RayError

from peergrid.peers import codec
from peergrid.peers.journal.copies import Fenced, NoQuorum, Writer, sole_copy
from peergrid.peers.journal.journal_file import FILE, JournalFile
from peergrid.peers.journal.private_files import make_private
from peergrid.peers.live.host import Host as WallClockHost
from peergrid.peers.live.host import keep_stepping
from peergrid.peers.live.system_clocks import steady_time
from peergrid.peers.outcome import EngineError, Traffic
from peergrid.peers.plan import Plan
from peergrid.peers.ray.batcher import Batcher
from peergrid.peers.ray.keepers import RayKeepers, copy_store_on_ray
from peergrid.peers.simulation.faulty_runtime import FaultyRuntime, revive
from peergrid.peers.simulation.host import Host
from peergrid.policies.model.timebase import NEVER, SECOND
from .clock import ScaledClock

LAST_WORDS_SECONDS = 0.5  # Messages sent before a planned kill get this long to leave.
# A keeper is an actor that holds copies of other nodes' journals. It gets this long to show that
# it is alive.
PATIENCE_SECONDS = 1.0
# An actor waits this long for its journal's copies. By then Ray has either reached a silent node
# again, or declared it dead.
QUORUM_SECONDS = 120
CHECK_COPIES_EVERY = 2 * SECOND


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
    """What an actor saves with each commit, besides its peers' records."""

    pids: list[int] = field(default_factory=list)
    clock: int | None = None  # Every event before this time has run.
    last_close: int = 0
    active_until: int = 0
    dying: bool = False  # A fault has ordered this process's death.
    real_kills: int = 0
    calls: int = 0
    traffic: Traffic = field(default_factory=Traffic)
    lag: Lag = field(default_factory=Lag)


class SimulatedPeers:
    """Adapts a simulated host to the wall clock.

    The peers' own events run at the times at which they were due. A message is handled at the time
    when it has really arrived, if that is later than its simulated arrival.
    """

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
            self.host.role_faults.resume(state.clock)
            self.host.counters.last_close = state.last_close
            state.active_until = max(state.active_until, self._began)
        state.dying = False
        state.pids.append(os.getpid())
        store.commit(state)

    @property
    def due(self) -> int:
        """When the next event is due, by the machine's monotonic clock."""
        if (time := self.host.events.next_time) == NEVER:
            return NEVER
        seconds = self.clock.seconds_until(time)
        return NEVER if math.isinf(seconds) else steady_time() + math.ceil(seconds * SECOND)

    def receive(self, batch: bytes) -> None:
        self._inbox.append(batch)

    def run_due(self) -> None:
        """Runs all the events that are due, which then share one write to the disk."""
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
            if state.dying:
                state.real_kills += 1
        state.traffic = self._earlier_traffic + host.counters.traffic()
        self._store.commit(state)

    def take_messages(self) -> list[tuple[int, bytes]]:
        batches, self._outgoing = self._outgoing, []
        return batches

    def tidy(self) -> None:
        """The journal is kept whole, since it is the run's history."""

    def copies_answered(self, asked: int) -> None:
        """Does nothing, since simulated jobs end with their process and so need no deadline."""


class Answer(NamedTuple):
    """An actor's progress, as it tells the driver."""

    open: int  # This counts the jobs without an outcome, plus the attempts that are running.
    outcomes: int
    next_time: int
    state: RealTimeState


def folder_of(run_id: str) -> str:
    """The name of a run's folder, within each node's temporary folder."""
    return f"peergrid-{run_id}"


class RealTimeActor:
    """The process of one host. Other actors call `deliver`, and the driver calls the rest."""

    def __init__(self, plan: Plan, index: int, run_id: str, has_copies: bool, move: int) -> None:
        """`move` is how many times this host has moved to a new node because its node was lost."""
        self._plan, self._index = plan, index
        self._path = Path(gettempdir(), folder_of(run_id), f"{index}-{move}", FILE)
        make_private(self._path.parent)
        self._store = self._copied(run_id, move) if has_copies else JournalFile(self._path)
        self._peers: SimulatedPeers | None = None
        self._actors: Sequence[Any] = ()
        self._early: list[bytes] = []
        self._clock: ScaledClock | None = None
        self._has_clock, self._woken = asyncio.Event(), asyncio.Event()

    async def meet(self, actors: Sequence[Any]) -> None:
        """Learns the current actor of every host."""
        self._actors = actors

    async def run(self, actors: Sequence[Any]) -> None:
        """Runs the peers until a fault kills them or a successor takes over, and then dies."""
        self._actors = self._actors or actors
        batchers = [Batcher(partial(self._call, receiver)) for receiver in range(len(actors))]

        def send(receiver: int, batch: bytes) -> None:
            peers.state.calls += batchers[receiver].send(batch)

        def step() -> int | None:
            _retry_until_quorum(host.step)
            return None if peers.state.dying else host.due

        await self._has_clock.wait()
        assert self._clock
        with suppress(Fenced):
            peers = SimulatedPeers(self._plan, self._index, self._store, self._clock.steadied())
            self._peers, host = peers, WallClockHost(peers, self._store, send, CHECK_COPIES_EVERY)
            await self.deliver(self._early)
            await keep_stepping(step, self._woken)
        if trips := [batcher.trip for batcher in batchers if batcher.trip]:
            await asyncio.wait(trips, timeout=LAST_WORDS_SECONDS)
        os.kill(os.getpid(), signal.SIGKILL)

    async def deliver(self, batches: list[bytes]) -> None:
        if self._peers is None:
            self._early += batches
            return
        for batch in batches:
            self._peers.receive(batch)
        self._woken.set()

    async def progress_so_far(self, clock: ScaledClock) -> Answer | None:
        """Returns the actor's progress, or None while it restarts.

        Every call passes the scenario's clock, so that a restarted process gets it too.
        """
        if self._peers and clock != self._clock:
            self._peers.clock = clock.steadied()
            self._woken.set()
        self._clock = clock
        self._has_clock.set()
        if self._peers is None or self._peers.state.dying:
            return None
        host = self._peers.host
        counters = host.counters
        return Answer(counters.open, counters.outcomes, host.events.next_time, self._peers.state)

    async def new_rows(self, seen: Sequence[int]) -> bytes:
        """Returns the rows that a watcher has not seen.

        For each host, `seen` gives the number of rows that the watcher already has.
        """
        return self._store.rows_after(seen[self._index])

    async def history(self) -> tuple[bytes, RealTimeState]:
        return self._store.history(), self._store.engine_state(RealTimeState)

    async def discard(self) -> None:
        shutil.rmtree(self._path.parents[1], ignore_errors=True)

    async def _call(self, receiver: int, batches: list[bytes]) -> None:
        # If the receiver's node is lost, the messages are lost too. That is safe, because sites
        # allow for lost messages when they pass jobs to each other.
        with suppress(RayError):
            await self._actors[receiver].deliver.remote(batches)

    def _copied(self, run_id: str, move: int) -> JournalFile:
        """Opens a journal that has copies, and takes it over from any earlier incarnation."""
        name, own = secrets.token_hex(8), copy_store_on_ray(self._path, is_durable=False)
        if not (move or own.copy_state()):
            own.save(sole_copy(name), None)
        keepers = RayKeepers(run_id, self._index, run_id, PATIENCE_SECONDS)
        keepers.keep_looking()
        writer = Writer(name, own, keepers, self._plan.grid.settings.replicas)
        _retry_until_quorum(writer.confirm)
        own.share(store := JournalFile(self._path))
        store.writer = writer
        return store


def _retry_until_quorum(step: Callable[[], None]) -> None:
    """Repeats a step while too few copies of the journal answer, since nothing else can be done."""
    give_up = time.monotonic() + QUORUM_SECONDS
    while True:
        try:
            return step()
        except NoQuorum as error:
            if time.monotonic() > give_up:
                raise EngineError(f"an actor cannot go on: {error}") from None
            time.sleep(1)
