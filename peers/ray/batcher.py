"""Sends batches to one actor, one call at a time.

What gathers while a call is under way leaves together in the next. So a slow receiver gets fewer
and fuller calls, and retries cannot bury it under more calls than it can take.
"""

import asyncio
from collections.abc import Awaitable, Callable


class Batcher:
    def __init__(self, call: Callable[[list[bytes]], Awaitable[object]]) -> None:
        self._call = call
        self._waiting: list[bytes] = []
        self.trip: asyncio.Task[None] | None = None

    def send(self, batch: bytes) -> bool:
        """Never waits. Says whether the batch takes a call of its own."""
        self._waiting.append(batch)
        if self.trip is None or self.trip.done():
            self.trip = asyncio.create_task(self._carry())
        return len(self._waiting) == 1

    async def _carry(self) -> None:
        while self._waiting:
            batches, self._waiting = self._waiting, []
            await self._call(batches)
