"""Tells a run that will never end from one that is only long, or whose timers tick for ever.

Ticking is harmless: a run ends once every job has an outcome, or at the stall limit. It is endless
if time stands still, if the stall limit keeps moving away, or if one call never returns.
"""

import math
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType

from peergrid.peers.outcome import Traffic
from peergrid.peers.peer import Peer
from peergrid.peers.simulation.counters import StepReport
from peergrid.peers.simulation.host import Host
from peergrid.peers.simulation.windows import Step
from peergrid.peers.site.site import Site
from peergrid.policies.model.timebase import SECOND
from peergrid.policies.protocols.own.handles import MOST_AT_AN_INSTANT
from peergrid.scenarios.errors import RunError

MAX_IDLE_STEPS = 2000  # times in a row that the stall limit moves, while no job gets an outcome
EVENTS_PER_LOOK = 5000
# More are allowed in a larger grid. It is above a peer's own limit, whose error names a line.
MAX_EVENTS_A_SECOND = MOST_AT_AN_INSTANT + 50_000
MAX_CALL = 5.0  # CPU seconds


class EndlessError(RunError):
    """Its arguments are the way in which the run is endless, and the details."""

    def __str__(self) -> str:
        return ": ".join(self.args)


class OutOfTimeError(Exception):
    """The caller's own time is up, which says nothing of the run."""


class StuckError(SystemExit):
    """No `except Exception` in the stuck code can swallow it."""


class WatchedHost:
    """The one host of a run, as the engine drives it."""

    def __init__(self, host: Host, give_up: float = math.inf) -> None:
        host.events_per_step = EVENTS_PER_LOOK
        self._host, self._give_up = host, give_up
        self._outcomes = self._idle_steps = 0
        self._second = self._events_in_second = 0

    def step(self, steps: Sequence[Step]) -> list[StepReport]:
        if time.monotonic() > self._give_up:
            raise OutOfTimeError
        [(_, until, batches)] = steps
        report = self._host.step(until, batches)
        if report.outcomes != self._outcomes:
            self._outcomes, self._idle_steps = report.outcomes, 0
        if report.next_time < self._host.events.until:
            self._count_events(report)
        else:
            self._idle_steps += 1
        if self._idle_steps > MAX_IDLE_STEPS:
            jobs = len(self._host.runtimes[0].plan.runtimes)
            raise EndlessError("it seems endless", f"{report.outcomes} of {jobs} jobs have ended")
        return [report]

    def traffic(self) -> list[Traffic]:
        return [self._host.counters.traffic()]

    def _count_events(self, report: StepReport) -> None:
        if (second := report.next_time // SECOND) != self._second:
            self._second, self._events_in_second = second, 0
        self._events_in_second += EVENTS_PER_LOOK
        peers = len(self._host.runtimes)
        if self._events_in_second > (
            most := MAX_EVENTS_A_SECOND + 20 * peers * (peers + report.open)
        ):
            raise EndlessError(
                "it seems endless, as time stands still",
                f"over {most:,} events in second {second:,}. "
                "Look for a timer that is set again at once, or for messages that multiply",
            )


@contextmanager
def calls_limited(has_own_code: bool) -> Iterator[None]:
    """Interrupts users' code that is stuck in one event. Only the main thread gets signals."""
    if not has_own_code or threading.current_thread() is not threading.main_thread():
        yield
        return
    last_seen: list[FrameType] = []
    # The runtime that calls these is compiled, and so has no frames of its own.
    handlers = Peer.handle.__code__, Site.handle.__code__

    def look(_: int, frame: FrameType | None) -> None:
        calls = [f for f, _ in walk_stack(frame) if f.f_code in handlers]
        if calls and calls == last_seen:
            raise StuckError(f"still running after {MAX_CALL:g} s of CPU")
        last_seen[:] = calls

    before = signal.signal(signal.SIGVTALRM, look)
    signal.setitimer(signal.ITIMER_VIRTUAL, MAX_CALL, MAX_CALL)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
