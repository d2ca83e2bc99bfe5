"""Paces a site's calls to its cluster, so that it neither waits for them nor floods the cluster.

Each call runs in a thread, and its answer is handled later in the site's own thread.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from peergrid.peers.live.system_clocks import steady_time
from peergrid.peers.outcome import EngineError
from peergrid.policies.model.timebase import NEVER, SECOND
from .shell import LoginRefused, Unreachable

SHORTEST_PAUSE = SECOND  # This is the least time between two calls of one kind.


class RateLimit:
    """Allows at most `most` commands of one kind in any `period`.

    A command is counted at the time when its answer came, since that is the latest time at which it
    can have run on the cluster.
    """

    def __init__(self, most: int, period: int) -> None:
        self._period, self._times = period, deque([-NEVER] * most, most)

    @property
    def opens(self) -> int:
        """The steady time from which the next command may be sent."""
        return self._times[0] + self._period

    @property
    def room(self) -> int:
        """How many commands may be sent now."""
        since = steady_time() - self._period
        return sum(time <= since for time in self._times)

    def count(self, commands: int) -> None:
        self._times += [steady_time()] * commands


class PacedCall:
    """A call that is repeated, one at a time.

    The pause between calls grows up to `longest` while nothing changes, and up to `longest_failing`
    while the calls fail.
    """

    def __init__(
        self, threads: Executor, wake: Callable[[Any], None], longest: int, longest_failing: int
    ) -> None:
        self._threads, self._wake = threads, wake
        self._longest, self._longest_failing = longest, longest_failing
        self._future: Future[Any] | None = None
        self._ended, self._pause = -NEVER, 0
        self.failure: Exception | None = None  # This is the last call's error, if it failed.

    @property
    def problem(self) -> str | None:
        return str(self.failure) if self.failure else None

    @property
    def is_cut_off(self) -> bool:
        """Whether the last call could not even log in."""
        return isinstance(self.failure, Unreachable | LoginRefused)

    @property
    def is_busy(self) -> bool:
        return bool(self._future)

    @property
    def is_due(self) -> bool:
        pause = max(self._pause, min(SHORTEST_PAUSE, self._longest))
        return not self._future and steady_time() >= self._ended + pause

    def hurry(self) -> None:
        """Resets the pause because something has changed, unless the calls are failing."""
        self._pause = self._pause if self.problem else 0

    def retry(self) -> None:
        """Resets the pause because the user says that the cause of a failure is mended."""
        self._pause = 0

    def begin(self, call: Callable[[], Any], then: Callable[[Any], None]) -> None:
        """Starts a call.

        `then` gets its answer, and can make it a failure by raising EngineError.
        """
        self._future, self._then = self._threads.submit(call), then
        self._future.add_done_callback(self._wake)

    def take_up(self) -> bool:
        """Handles the answer to the call, if the call has ended.

        Returns True if a call has ended that may have reached the cluster, and so counts against
        the rate limits. A call whose login was refused has not reached it.
        """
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
