"""Sends batches of messages to one actor, one call at a time.

The batches that gather while a call is under way leave together in the next call. So a slow
receiver gets fewer and fuller calls, and retries cannot bury it under more calls than it can take.
"""

import asyncio
from collections.abc import Awaitable, Callable


class Batcher:
    """The batches that wait for one receiver. `trip` is the task that is sending them."""

    def __init__(self, call: Callable[[list[bytes]], Awaitable[object]]) -> None:
        self._call = call
        self._waiting: list[bytes] = []
        self.trip: asyncio.Task[None] | None = None

    def send(self, batch: bytes) -> bool:
        """Queues a batch without waiting. Returns whether it is the first of a new call."""
        self._waiting.append(batch)
        if self.trip is None or self.trip.done():
            self.trip = asyncio.create_task(self._carry())
        return len(self._waiting) == 1

    async def _carry(self) -> None:
        while self._waiting:
            batches, self._waiting = self._waiting, []
            await self._call(batches)
