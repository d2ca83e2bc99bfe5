"""What lives in each real-time actor. Ray restarts it after any death, and calls `run` again."""

import asyncio
import os
import signal
from collections.abc import Sequence
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from peergrid.peers.engines.batcher import Batcher
from peergrid.peers.engines.journal_file import FILE, JournalFile
from peergrid.peers.plan import Plan
from .host import RealTimeHost, RealTimeState, ScaledClock

LAST_WORDS_SECONDS = 0.5  # for messages that were sent before a planned kill to leave


class RealTimeActor:
    def __init__(self, plan: Plan, index: int, run_id: str) -> None:
        self._plan, self._index = plan, index
        self._path = Path(gettempdir(), f"peergrid-{run_id}-{index}", FILE)
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        self._store = JournalFile(self._path)
        self._host: RealTimeHost | None = None
        self._early: list[bytes] = []

    async def ready(self) -> None:
        pass

    async def run(self, clock: ScaledClock, actors: Sequence[Any]) -> None:
        batchers = [Batcher(actor.deliver.remote) for actor in actors]

        def send(receiver: int, batch: bytes) -> bool:
            return batchers[receiver].send(batch)

        self._host = RealTimeHost(self._plan, self._index, self._store, clock, send)
        await self.deliver(self._early)
        await self._host.run()
        if trips := [batcher.trip for batcher in batchers if batcher.trip]:
            await asyncio.wait(trips, timeout=LAST_WORDS_SECONDS)
        os.kill(os.getpid(), signal.SIGKILL)

    async def deliver(self, batches: list[bytes]) -> None:
        if self._host is None:
            self._early += batches
            return
        for batch in batches:
            self._host.deliver(batch)

    async def progress_so_far(self) -> tuple[int, int, RealTimeState] | None:
        """Open jobs and allocations, outcomes, and the host's state; None while it restarts."""
        if self._host is None or self._host.state.dying:
            return None
        counters = self._host.host.counters
        return counters.open, counters.outcomes, self._host.state

    async def history(self) -> tuple[bytes, RealTimeState]:
        return self._store.history(), self._store.engine_state(RealTimeState)

    async def discard(self) -> None:
        for file in self._path.parent.iterdir():
            file.unlink()
        self._path.parent.rmdir()
