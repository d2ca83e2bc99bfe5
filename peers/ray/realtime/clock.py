"""The scenario's clock in real time, and the times at which it waits for a process to start.

Starting a process takes seconds, which may be many minutes of a scenario. So the clock stands still
at the start of the run, until all the processes are up. It also stands still just before the end of
a fault, if the process that the fault killed is not yet back.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from peergrid.peers.faults import NODE_FAULTS
from peergrid.peers.plan import Plan
from peergrid.policies.model.timebase import NEVER, SECOND

HEAD_START_SECONDS = 0.2  # Every actor gets this long to learn that the clock will go on.


@dataclass(frozen=True)
class ScaledClock:
    """The scenario's time as a function of the wall clock. Every actor gets the same one."""

    # The scenario's clock shows `origin` until this wall time, and then starts to run.
    epoch: float
    origin: int
    scale: float
    stop: int  # The scenario's clock stands still once it shows this time.
    read: Callable[[], float] = time.time

    def steadied(self) -> "ScaledClock":
        """This clock on monotonic time, so that no step of the wall clock upsets a lease."""
        return replace(self, epoch=self.epoch - time.time() + time.monotonic(), read=time.monotonic)

    def now(self) -> int:
        seconds = max(0.0, self.read() - self.epoch)
        return min(self.stop, self.origin + round(seconds * self.scale * SECOND))

    def seconds_until(self, time: int) -> float:
        if time > self.stop:
            return math.inf
        if time <= self.origin:
            return 0.0
        return max(0.0, self.epoch + (time - self.origin) / self.scale / SECOND - self.read())


class Stop(NamedTuple):
    """The clock goes no further than `at` until the host is up, and has run through `after`."""

    at: int
    after: int
    host: int


class Timekeeper:
    """The driver's control of the clock. An actor gets `clock` with each request for progress."""

    def __init__(self, plan: Plan) -> None:
        self._stops = sorted(_stops(plan), reverse=True)
        self._set(ScaledClock(time.time(), plan.origin, plan.time_scale, plan.origin))

    def now(self) -> int:
        return self._steady.now()

    def seconds_until_stop(self) -> float:
        return self._steady.seconds_until(self.clock.stop)

    def hear(self, asked: int, next_times: Sequence[int | None]) -> bool:
        """Lets the clock go past the stops whose hosts are ready. Returns whether it has changed.

        `next_times` has the time of each host's next event, or None for a host that is not up.
        `asked` is when the hosts were asked for those.
        """
        stops = self._stops
        while stops and stops[-1].after <= asked:
            if (next_time := next_times[stops[-1].host]) is None or next_time <= stops[-1].after:
                break
            stops.pop()
        if (stop := stops[-1].at if stops else NEVER) == self.clock.stop:
            return False
        now = self.now()
        epoch = time.time() + (HEAD_START_SECONDS if now == self.clock.stop else 0)
        self._set(ScaledClock(epoch, now, self.clock.scale, stop))
        return True

    def _set(self, clock: ScaledClock) -> None:
        self.clock, self._steady = clock, clock.steadied()


def _stops(plan: Plan) -> Iterator[Stop]:
    host_of = {peer: host for host, group in enumerate(plan.groups) for peer in group}
    yield from (Stop(plan.origin, plan.origin, host) for host in range(len(plan.groups)))
    for takeover in plan.takeovers:
        host = host_of[takeover.peers[0]]
        yield from (Stop(at, at, host) for at in (takeover.start, takeover.end) if at < NEVER)
    for fault in (*plan.faults, *plan.role_faults):
        hit = range(len(plan.grid.sites)) if fault.role else plan.peers_hit(fault)
        hosts = {host_of[peer] for peer in hit}
        # A site moves to another node both when such a fault begins and when it ends. The move must
        # take no time on the scenario's clock.
        if fault.kind in NODE_FAULTS:
            times = [at for at in (fault.start, fault.end) if plan.origin <= at < NEVER]
            yield from (Stop(at, at, host) for at in times for host in hosts)
        elif fault.kind == "kill" and plan.origin < fault.end < NEVER:
            # The new process is up before the end, so it drops what was sent during the outage.
            last = fault.end - 1
            after = last if fault.after_save else fault.start
            yield from (Stop(last, after, host) for host in hosts if len(plan.groups[host]) == 1)
