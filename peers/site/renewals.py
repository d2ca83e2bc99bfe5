"""Home's side of leases: how long it waits for the runner of each attempt to ask again.

A runner lists all that it holds in every request, and in a deep queue that is thousands. So the
attempts that one request renews share one timer, and only those that are new get a closer look.

Time for which home itself was away is not its runners' silence: they get a full wait afterwards.
"""

from collections.abc import Callable, Sequence
from itertools import filterfalse

from peergrid.peers.events import EachOf
from peergrid.peers.handoff import AttemptKey, AttemptKeys, full_wait
from peergrid.peers.outbox import Outbox


class Renewals:
    __slots__ = ("_by_runner", "_give_up", "_out", "_runs_until", "_wait", "not_before", "woke")

    def __init__(self, out: Outbox, wait: int, on_silence: Callable[[AttemptKey], None]) -> None:
        self._out, self._wait, self._give_up = out, wait, on_silence
        self.not_before: dict[AttemptKey, int] = {}  # these were granted under a longer lease
        self.woke: int | None = None  # when home last came back from an absence
        self._runs_until: dict[AttemptKey, int] = {}  # these may outlast a lease that has ended
        # Each with when it is due, the latest last. Only a delayed request leaves more than one.
        self._by_runner: dict[int, list[tuple[int, EachOf]]] = {}

    def news_in(self, runner: int, held: AttemptKeys) -> Sequence[AttemptKey]:
        """All but the attempts that are known to be current and granted."""
        renewed = self._by_runner.get(runner)
        if not renewed or renewed[-1][0] <= self._out.now:
            return held
        known = renewed[-1][1].pending
        if held[: len(known)] == tuple(known):  # as is usual, and far quicker to check
            return held[len(known) :]
        return list(filterfalse(known.__contains__, held))

    def renew(self, runner: int, current: AttemptKeys, news: Sequence[AttemptKey]) -> None:
        """`news` are those of the current attempts that `news_in` gave."""
        out, renewed = self._out, self._by_runner.setdefault(runner, [])
        for attempt in news:
            self.stop_waiting(runner, attempt)
        if len(renewed) == 1 and len(renewed[0][1].pending) + len(news) == len(current):
            timers = renewed.pop()[1]
            timers.pending |= dict.fromkeys(news)
        else:
            for attempt in current if renewed else ():
                self.stop_waiting(runner, attempt)
            timers = EachOf(dict.fromkeys(current))
        renewed.append((out.now + self._wait, timers))
        out.wake(out.now + self._wait, self._on_silence, timers)

    def wait_for(self, attempt: AttemptKey) -> None:
        """For a part, or after a restart."""
        self._out.wake(self._out.now + self._wait, self._on_silence, attempt)

    def waits_on(self, attempt: AttemptKey, time_past_lease: int) -> bool:
        """Whether a silent attempt may still be running. If so, it is looked at again later."""
        now = self._out.now
        until = self._runs_until.setdefault(attempt, now + full_wait(time_past_lease))
        if until > now:
            self._out.wake(min(until, now + self._wait), self._on_silence, attempt)
            self._out.expect(until)
        return until > now

    def stop_waiting(self, runner: int, attempt: AttemptKey) -> None:
        self._runs_until.pop(attempt, None)
        self._out.wake(None, self._on_silence, attempt)
        renewed = self._by_runner.get(runner, [])
        for place, (_, timers) in enumerate(renewed):
            timers.pending.pop(attempt, None)
            if not timers.pending:
                self._out.wake(None, self._on_silence, timers)
                del renewed[place]
                return

    def _on_silence(self, attempt: AttemptKey) -> None:
        after_absence = 0 if self.woke is None else self.woke + self._wait
        if (later := max(self.not_before.get(attempt, 0), after_absence)) > self._out.now:
            self._out.wake(later, self._on_silence, attempt)
        else:
            self._give_up(attempt)
