"""The actor of the `ray` engine. It runs one *host*, which simulates some of the grid's peers.

The driver's requests arrive over a socket, or else as calls through Ray. The actor saves nothing. A
host is deterministic, so a new process catches up with a dead one by replaying the requests that
the driver had sent.
"""

import gc
import os
import zlib
from collections.abc import Iterator

from msgspec import msgpack

from peergrid.peers.plan import Plan
from peergrid.peers.simulation.host import start_host
from . import channel

BLOCK_BYTES = 2**16
ROWS_PER_REPORT = 500
OBJECTS_PER_COLLECTION = 500_000
# This request asks for the host's message counts and its last records. Every other request asks for
# a step. It holds the time until which to run, and the messages from other hosts.
FINISH = b""
_decode_step = msgpack.Decoder(tuple[int, list[bytes]]).decode
_encode = msgpack.Encoder().encode


class InputLog:
    """The requests that a host has answered, which the driver keeps for a replay.

    A long run has millions of small requests, so all but the latest are kept compressed.
    """

    def __init__(self) -> None:
        self._blocks: list[bytes] = []
        self._latest: list[bytes] = []
        self._latest_bytes = 0

    def add(self, request: bytes) -> None:
        self._latest.append(request)
        self._latest_bytes += len(request)
        if self._latest_bytes >= BLOCK_BYTES:
            self._blocks.append(zlib.compress(msgpack.encode(self._latest), level=1))
            self._latest, self._latest_bytes = [], 0

    def __iter__(self) -> Iterator[bytes]:
        for block in self._blocks:
            yield from msgpack.decode(zlib.decompress(block))
        yield from self._latest


class SteppedHost:
    """Wraps a host, so that the driver's requests and the host's answers are plain bytes."""

    def __init__(self, plan: Plan, index: int, inputs: InputLog) -> None:
        # Python would otherwise look for cycles after every window, which takes a tenth of a large
        # run's time.
        gc.set_threshold(OBJECTS_PER_COLLECTION)
        self._host = start_host(plan, index)
        self._host.counters.rows_per_report = 1 if plan.is_watched else ROWS_PER_REPORT
        for request in inputs:
            self.answer(request)

    def pid(self) -> int:
        return os.getpid()

    def answer(self, request: bytes) -> bytes:
        if request == FINISH:
            counters = self._host.counters
            return _encode((counters.traffic(), counters.history.take()))
        return _encode(self._host.step(*_decode_step(request)))

    def listen(self, address: str) -> int:
        """Opens a port for the driver's channel, and returns its number."""
        self._listener = channel.listen((address, 0))
        return int(self._listener.getsockname()[1])

    def serve(self, key: bytes) -> None:
        """Answers the driver's requests until the channel closes.

        An error in the host is raised from this call, so that Ray reports it to the driver.
        """
        try:
            driver = channel.accept(self._listener, key)
        except TimeoutError:
            return
        with driver:
            driver.serve(self.answer)
