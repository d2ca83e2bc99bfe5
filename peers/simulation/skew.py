"""A peer whose clock is wrong. It lives in its own time, and all around it in the true one.

As in a live grid, it reads the wall clock only when it starts, and then follows a monotonic one.
`offset` steps the first, and `drift` changes the rate of both.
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


class Skew:
    def __init__(self, faults: Sequence[Fault]) -> None:
        self._lead = self._latest = 0  # of its own time over the monotonic clock; and that time
        # The spans in which nothing changes, each by when it begins.
        self._starts = sorted({0, *(t for f in faults for t in (f.start, f.end))} - {NEVER})
        in_force = [[f for f in faults if f.start <= start < f.end] for start in self._starts]
        self._rates = [max(SLOWEST_RATE, 1 + sum(f.drift for f in some)) for some in in_force]
        self._offsets = [sum(fault.offset for fault in some) for some in in_force]
        self._steady_starts = [0]
        for (start, end), rate in zip(pairwise(self._starts), self._rates, strict=False):
            self._steady_starts.append(self._steady_starts[-1] + int((end - start) * rate))

    def as_seen(self, now: int, event: object) -> tuple[int, object]:
        steady = self._steady(now)
        if type(event) is Boot:
            offset = self._offsets[bisect_right(self._starts, now) - 1]
            self._lead = lead = max(offset, self._latest - steady)
            rows = [(self._steady(row[0]) + lead, *row[1:]) for row in event.saved.rows]
            event = Boot(structs.replace(event.saved, rows=rows), event.nodes)
        self._latest = steady + self._lead
        if isinstance(event, Message):
            event = event.later_by(self._latest - now)
        return self._latest, event

    def correct(self, out: Outbox, now: int) -> None:
        out.rows = [(now, *row[1:]) for row in out.rows]
        out.messages = [(to, message.later_by(now - self._latest)) for to, message in out.messages]
        out.timers = [(None if at is None else self._true(at, now), t) for at, t in out.timers]
        out.commands = [self._corrected(command, now) for command in out.commands]
        out.awaited = out.awaited and self._true(out.awaited, now)

    def _corrected(self, command: Command, now: int) -> Command:
        """The backend goes by the same clock, for time limits too."""
        times = {"time": now}
        if isinstance(command, Start | Extend):
            times["deadline"] = self._true(command.deadline, now)
        if isinstance(command, Start):
            times["limit"] = self._true(command.time + command.limit, now) - now
        return structs.replace(command, **times)

    def _steady(self, now: int) -> int:
        span = bisect_right(self._starts, now) - 1
        return self._steady_starts[span] + int((now - self._starts[span]) * self._rates[span])

    def _true(self, time: int, now: int) -> int:
        """The first moment from now on at which the peer's own time has got that far."""
        if time >= NEVER:
            return NEVER
        steady = time - self._lead
        span = max(0, bisect_right(self._steady_starts, steady) - 1)
        true = math.floor((steady - self._steady_starts[span]) / self._rates[span])
        true = max(now, self._starts[span] + true)
        while true < NEVER and self._steady(true) < steady:
            true += 1
        return min(true, NEVER)
