"""A peer whose clock is wrong.

The peer lives in its own time, and everything around it lives in the true time. Times are converted
on the way in, by `as_seen`, and on the way out, by `correct`.

As in a live grid, the peer reads the wall clock only when it starts, and then follows a monotonic
clock. A fault's `offset` steps the wall clock, and its `drift` changes the rate of both.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from msgspec import structs

from peergrid.peers.events import Boot
from peergrid.peers.faults import Fault
from peergrid.peers.outbox import Command, Extend, Outbox, Start
from peergrid.policies.model.timebase import NEVER
from peergrid.policies.protocols.message import Message

SLOWEST_RATE = 0.1


class SkewedClock:
    """Converts between the true time and one peer's time, under its `clock` faults."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        self._lead = 0  # how far the peer's time is ahead of its monotonic clock
        self._latest = 0  # the peer's time at its latest event
        # The faults cut the true time into spans, in each of which the rate and the offset are
        # fixed.
        self._starts = sorted({0, *(t for f in faults for t in (f.start, f.end))} - {NEVER})
        in_force = [[f for f in faults if f.start <= start < f.end] for start in self._starts]
        self._rates = [max(SLOWEST_RATE, 1 + sum(f.drift for f in some)) for some in in_force]
        self._offsets = [sum(fault.offset for fault in some) for some in in_force]
        self._monotonic_starts = [0]
        for (start, end), rate in zip(pairwise(self._starts), self._rates, strict=False):
            self._monotonic_starts.append(self._monotonic_starts[-1] + int((end - start) * rate))

    def as_seen(self, now: int, event: object) -> tuple[int, object]:
        """The time and the event as the peer sees them. Its time never goes back."""
        monotonic = self._monotonic(now)
        if type(event) is Boot:
            offset = self._offsets[bisect_right(self._starts, now) - 1]
            self._lead = lead = max(offset, self._latest - monotonic)
            rows = [(self._monotonic(row[0]) + lead, *row[1:]) for row in event.saved.rows]
            event = Boot(structs.replace(event.saved, rows=rows), event.nodes)
        self._latest = monotonic + self._lead
        if isinstance(event, Message):
            event = event.later_by(self._latest - now)
        return self._latest, event

    def reading(self, now: int) -> int:
        """The peer's time at a true time."""
        return self._monotonic(now) + self._lead

    def correct(self, out: Outbox, now: int) -> None:
        """Converts every time in the peer's outbox to the true time."""
        out.rows = [(now, *row[1:]) for row in out.rows]
        out.messages = [(to, message.later_by(now - self._latest)) for to, message in out.messages]
        out.timers = [(None if at is None else self._true(at, now), t) for at, t in out.timers]
        out.commands = [self._corrected(command, now) for command in out.commands]
        out.awaited = out.awaited and self._true(out.awaited, now)

    def _corrected(self, command: Command, now: int) -> Command:
        """Converts a command's times to the true time.

        The backend shares the peer's wrong clock, so the time limit is converted as well as the
        deadline.
        """
        times = {"time": now}
        if isinstance(command, Start | Extend):
            times["deadline"] = self._true(command.deadline, now)
        if isinstance(command, Start):
            times["limit"] = self._true(command.time + command.limit, now) - now
        return structs.replace(command, **times)

    def _monotonic(self, now: int) -> int:
        span = bisect_right(self._starts, now) - 1
        return self._monotonic_starts[span] + int((now - self._starts[span]) * self._rates[span])

    def _true(self, time: int, now: int) -> int:
        """The first true time, from now on, at which the peer's own time has got that far."""
        if time >= NEVER:
            return NEVER
        monotonic = time - self._lead
        span = max(0, bisect_right(self._monotonic_starts, monotonic) - 1)
        true = math.floor((monotonic - self._monotonic_starts[span]) / self._rates[span])
        true = max(now, self._starts[span] + true)
        while true < NEVER and self._monotonic(true) < monotonic:
            true += 1
        return min(true, NEVER)
