"""Stops a run that will never end, without stopping one that is only long.

A run ends once every job has an outcome. If it makes no progress, it is given up at a simulated
time called the *stall limit*. So a timer that ticks for ever does not make a run endless. Starting
more work moves the stall limit later.

A run is endless in one of three ways: simulated time stands still, the stall limit keeps moving
while no job gets an outcome, or one call into a user's code never returns.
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

# The stall limit may move this many times in a row while no job gets an outcome.
MAX_IDLE_STEPS = 2000
EVENTS_PER_LOOK = 5000  # The run is checked after this many events.
# A run may have this many events in one simulated second, and a larger grid gets more. The number
# is above `MOST_AT_AN_INSTANT`, so that a single runaway peer hits its own limit first. The error
# for that limit is more useful, since it names a line of the user's code.
MAX_EVENTS_A_SECOND = MOST_AT_AN_INSTANT + 50_000
MAX_CALL = 5.0  # A call is stuck if it is found running twice, this many CPU seconds apart.


class EndlessError(RunError):
    """The run will never end. The arguments are the way in which it is endless, and details."""

    def __str__(self) -> str:
        return ": ".join(self.args)


class OutOfTimeError(Exception):
    """The wall-clock time that the caller allowed has passed. The run itself may be sound."""


class StuckError(SystemExit):
    """Interrupts a stuck call. It is not an `Exception`, so `except Exception` cannot catch it."""


class WatchedHost:
    """Wraps the host that simulates all the peers, and raises `EndlessError` on an endless run."""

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
        most = MAX_EVENTS_A_SECOND + 20 * peers * (peers + report.open)
        if self._events_in_second > most:
            raise EndlessError(
                "it seems endless, as time stands still",
                f"over {most:,} events in second {second:,}. "
                "Look for a timer that is set again at once, or for messages that multiply",
            )


@contextmanager
def calls_limited(has_own_code: bool) -> Iterator[None]:
    """Within the block, interrupt a user's code that is stuck in one event.

    Only the main thread gets signals, so in any other thread this does nothing.
    """
    if not has_own_code or threading.current_thread() is not threading.main_thread():
        yield
        return
    last_seen: list[FrameType] = []
    # The stack is searched for these handlers, since the runtime that calls them is compiled, and
    # so has no frames of its own.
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
