"""A *host* inside an actor. It simulates some of the grid's peers, one window at a time.

The actor saves nothing. A host is deterministic, so a new process catches up with a dead one by
replaying the requests that the driver had sent.
"""

import time
import zlib
from collections.abc import Iterator, Sequence

from msgspec import Struct, msgpack

from peergrid.peers.outcome import Traffic
from peergrid.peers.plan import Plan
from peergrid.peers.simulation.counters import StepReport
from peergrid.peers.simulation.host import start_host

BLOCK_BYTES = 2**16
# A host that packs its records keeps the others waiting, so all hosts do that in the same windows.
# They report when a new period begins. The span of the run's inputs has this many periods.
REPORTING_PERIODS = 200
# A host reports only once it has this many records: the first number when a period begins, and the
# second within a period.
ROWS_PER_REPORT, ROWS_PER_EARLY_REPORT = 2_000, 50_000
# This request asks for the host's message counts and its last records. Every other request asks for
# a step. It holds the time until which to run, and the messages from other hosts.
FINISH = b""
_decode_step = msgpack.Decoder(tuple[int, list[bytes]]).decode
_encode = msgpack.Encoder().encode


class Stepped(Struct, array_like=True, tag=True):
    """A host's answer to a step."""

    report: StepReport
    seconds: float  # the CPU time that the step took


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
    """Wraps a host, so that its steps are timed, and requests and answers are plain bytes."""

    def __init__(self, plan: Plan, index: int, inputs: InputLog) -> None:
        self.plan, self.index = plan, index
        began = time.thread_time()
        self._host = start_host(plan, index)
        self._seconds_to_load = time.thread_time() - began  # This counts towards the first step.
        self._reporting_period = max(1, (plan.last_input - plan.origin) // REPORTING_PERIODS)
        self._periods = 0
        for request in inputs:
            self._run(*_decode_step(request))

    def answer(self, request: bytes) -> bytes:
        return _encode(self.finish() if request == FINISH else self.step(*_decode_step(request)))

    def step(self, until: int, batches: Sequence[bytes]) -> Stepped:
        began, self._seconds_to_load = time.thread_time() - self._seconds_to_load, 0.0
        report = self._run(until, batches)
        report.history = self._as_sent(report.history)
        return Stepped(report, time.thread_time() - began)

    def finish(self) -> tuple[Traffic, bytes]:
        """Returns the host's message counts, and the records that it has not yet reported."""
        counters = self._host.counters
        return counters.traffic(), self._as_sent(counters.history.take())

    def _run(self, until: int, batches: Sequence[bytes]) -> StepReport:
        before, self._periods = self._periods, until // self._reporting_period
        rows = ROWS_PER_EARLY_REPORT if self._periods == before else ROWS_PER_REPORT
        self._host.counters.rows_per_report = 1 if self.plan.is_watched else rows
        return self._host.step(until, batches)

    def _as_sent(self, rows: bytes) -> bytes:
        return zlib.compress(rows, level=1) if rows and self.plan.compresses_records else rows
