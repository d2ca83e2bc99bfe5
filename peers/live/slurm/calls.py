"""Calls to a cluster run in threads, and their answers are taken up in the site's own."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from peergrid.peers.engines.outcome import EngineError
from peergrid.peers.live.system_clocks import steady_time
from peergrid.policies.timebase import NEVER, SECOND

SHORTEST_PAUSE = SECOND  # between two calls of one kind


class PacedCall:
    """One at a time. While nothing changes or they fail, the pauses grow, up to the longest."""

    def __init__(self, threads: Executor, wake: Callable[[Any], None], longest: int) -> None:
        self._threads, self._wake, self._longest = threads, wake, longest
        self._future: Future[Any] | None = None
        self._ended, self._pause = -NEVER, 0
        self.problem: str | None = None  # with the last one

    @property
    def is_due(self) -> bool:
        pause = max(self._pause, min(SHORTEST_PAUSE, self._longest))
        return not self._future and steady_time() >= self._ended + pause

    def hurry(self) -> None:
        self._pause = self._pause if self.problem else 0

    def begin(self, call: Callable[[], Any], then: Callable[[Any], None]) -> None:
        """`then` gets the answer. It too may raise EngineError, which makes the call a failure."""
        self._future, self._then = self._threads.submit(call), then
        self._future.add_done_callback(self._wake)

    def take_up(self) -> None:
        if not (future := self._future) or not future.done():
            return
        self._future, self._ended, self.problem = None, steady_time(), None
        self._pause = min(self._longest, max(SHORTEST_PAUSE, self._pause * 3 // 2))
        try:
            self._then(future.result())
        except (EngineError, OSError) as error:
            self.problem = str(error)
