"""Calls to a cluster run in threads, and their answers are taken up in the site's own."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from peergrid.peers.live.system_clocks import steady_time
from peergrid.peers.outcome import EngineError
from peergrid.policies.model.timebase import NEVER, SECOND
from .shell import LoginRefused, Unreachable

SHORTEST_PAUSE = SECOND  # between two calls of one kind


class RateLimit:
    """At most `most` commands of one kind in any `period`.

    A command counts from when its answer came, since it may have run at any time before that.
    """

    def __init__(self, most: int, period: int) -> None:
        self._period, self._times = period, deque([-NEVER] * most, most)

    @property
    def opens(self) -> int:
        """The steady time from which the next one may be sent."""
        return self._times[0] + self._period

    @property
    def room(self) -> int:
        since = steady_time() - self._period
        return sum(time <= since for time in self._times)

    def count(self, commands: int) -> None:
        self._times += [steady_time()] * commands


class PacedCall:
    """One at a time. The pauses grow while nothing changes, and further while the calls fail."""

    def __init__(
        self, threads: Executor, wake: Callable[[Any], None], longest: int, longest_failing: int
    ) -> None:
        self._threads, self._wake = threads, wake
        self._longest, self._longest_failing = longest, longest_failing
        self._future: Future[Any] | None = None
        self._ended, self._pause = -NEVER, 0
        self.failure: Exception | None = None  # of the last one

    @property
    def problem(self) -> str | None:
        return str(self.failure) if self.failure else None

    @property
    def is_cut_off(self) -> bool:
        return isinstance(self.failure, Unreachable | LoginRefused)

    @property
    def is_busy(self) -> bool:
        return bool(self._future)

    @property
    def is_due(self) -> bool:
        pause = max(self._pause, min(SHORTEST_PAUSE, self._longest))
        return not self._future and steady_time() >= self._ended + pause

    def hurry(self) -> None:
        self._pause = self._pause if self.problem else 0

    def retry(self) -> None:
        """The user says that what made it fail has been mended."""
        self._pause = 0

    def begin(self, call: Callable[[], Any], then: Callable[[Any], None]) -> None:
        """`then` gets the answer. It too may raise EngineError, which makes the call a failure."""
        self._future, self._then = self._threads.submit(call), then
        self._future.add_done_callback(self._wake)

    def take_up(self) -> bool:
        """Returns whether a call has ended, and may have reached the cluster."""
        if not (future := self._future) or not future.done():
            return False
        self._future, self._ended, self.failure = None, steady_time(), None
        longer = max(SHORTEST_PAUSE, self._pause * 3 // 2)
        self._pause = min(self._longest, longer)
        try:
            self._then(future.result())
        except (EngineError, OSError) as error:
            self.failure, self._pause = error, min(self._longest_failing, longer)
        return not isinstance(self.failure, LoginRefused)
