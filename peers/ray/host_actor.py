"""The actor of the `ray` engine.

It starts empty, so that it can be started before it is needed. In turn it may draw some sites'
jobs, run a *host*, which simulates some of the grid's peers, and sum up the run.
"""

import gc
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from peergrid.peers.plan import Plan, Submissions
from peergrid.peers.simulation.windows import PEERS_WORTH_COLLECTING
from . import channel
from .mesh import run_in_mesh
from .stepped_host import InputLog, SteppedHost

OBJECTS_PER_COLLECTION = 500_000


class HostActor:
    """The methods that the driver calls through Ray."""

    def __init__(self) -> None:
        # Python would otherwise look for cycles after every window, which takes a tenth of a large
        # run's time.
        gc.set_threshold(OBJECTS_PER_COLLECTION)
        self._unloaded_at: float | None = None

    def call(self, function: Callable[..., Any], *arguments: object) -> tuple[Any, float]:
        """Returns the function's value and the CPU time that it took.

        After a run, that includes the time to unpack its arguments, which are then large.
        """
        began, self._unloaded_at = self._unloaded_at or time.process_time(), None
        return function(*arguments), time.process_time() - began

    def load(
        self, plan: Plan, submissions: Mapping[int, Submissions], index: int, inputs: InputLog
    ) -> int:
        """Makes a host with these sites' jobs, replays `inputs`, and returns the process's id."""
        plan = replace(plan, submissions=submissions)
        self._host = SteppedHost(plan, index, inputs)
        return os.getpid()

    def unload(self) -> None:
        peers = len(self._host.plan.grid.names)
        del self._host
        # Peers are full of cycles, so only a collection frees them. That is slow, so a few peers
        # are left in memory, and hidden from the collections that later work sets off.
        if peers >= PEERS_WORTH_COLLECTING:
            gc.collect()
        gc.freeze()
        self._unloaded_at = time.process_time()

    def answer(self, request: bytes) -> bytes:
        return self._host.answer(request)

    def listen(self, address: str) -> int:
        """Opens a port for the driver's channel, and returns its number."""
        self._address, self._listener = address, channel.listen((address, 0))
        return int(self._listener.getsockname()[1])

    def serve(self, key: bytes, is_mesh: bool) -> None:
        """Serves the driver's channel until it closes.

        An error in the host is raised from this call, so that Ray reports it to the driver.
        """
        callers = []
        with suppress(TimeoutError):
            callers = channel.accept(self._listener, key, count=1)
        for driver in callers:
            with driver:
                if is_mesh:
                    run_in_mesh(self._host, driver, self._address, key)
                else:
                    driver.serve(self.answer)
