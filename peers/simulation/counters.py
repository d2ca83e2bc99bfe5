"""What a host counts and collects for its driver.

The counters belong to the host, so they outlive any kill of its peers.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable

from msgspec import Struct

from peergrid.peers.outcome import Traffic
from peergrid.peers.records import FIELDS, Row
from peergrid.policies.protocols.message import Message

Batches = list[tuple[int, int, bytes]]  # Each is a host, its first arrival, and its messages.


class StepReport(Struct, array_like=True):
    """What a host tells its driver after each step. `Counters` explains the counts."""

    next_time: int  # of the host's next event
    batches: Batches  # the messages for other hosts
    history: bytes  # new rows, packed
    open: int
    outcomes: int
    last_close: int
    active_until: int  # No work is known to go on here past this time.
    killed: bool
    trace: bytes = b""  # what `Trace.take` gave, if the run is traced


class PackedRows:
    """A host's new rows, packed as they come. As tuples they would fill the processor's cache."""

    def __init__(self) -> None:
        self._width, self._used = len(FIELDS), 0
        self._cells = array("q", [0]) * (64 * self._width)

    def __len__(self) -> int:
        return self._used // self._width

    def add(
        self, time: int, kind: int, peer: int, job: int, attempt: int, other: int, value: int
    ) -> None:
        at = self._used
        if at == len(self._cells):
            self._cells = array("q", bytes(self._cells) * 2)
        self._cells[at], self._cells[at + 1], self._cells[at + 2] = time, kind, peer
        self._cells[at + 3], self._cells[at + 4] = job, attempt
        self._cells[at + 5], self._cells[at + 6] = other, value
        self._used = at + self._width

    def append(self, row: Row) -> None:
        time, kind, peer, job, attempt, other, value = row
        self.add(time, kind, peer, job, attempt, other, value)

    def take(self) -> bytes:
        """Removes all the rows, and returns them in the form that `records.pack_rows` gives."""
        packed, self._used = bytes(self._cells[: self._used]), 0
        return packed


class Counters:
    """One host's running totals, from which its driver tells when the run is over."""

    def __init__(self, on_none_open: Callable[[int], None] = lambda now: None) -> None:
        self.history = PackedRows()
        # Rows stay here until there are this many. An engine that raises it takes the rest at the
        # end.
        self.rows_per_report = 1
        self.open = 0  # jobs without an outcome, plus allocations that have not closed
        self.outcomes = 0  # jobs that have one
        self.last_close = 0  # when `open` last went down
        self.messages: defaultdict[type[Message] | str, int] = defaultdict(int)
        self.own_bytes: defaultdict[str, int] = defaultdict(int)  # of users' messages, by kind
        self.served: defaultdict[int, int] = defaultdict(int)
        self.malformed = 0
        self.killed = False  # True if a peer was killed in this step
        self._on_none_open = on_none_open

    def close_one(self, now: int) -> None:
        """Counts a job's outcome, or the end of an allocation."""
        self.open -= 1
        self.last_close = now
        if not self.open:
            self._on_none_open(now)

    def report(
        self, next_time: int, active_until: int, batches: Batches, history: bytes
    ) -> StepReport:
        closed = self.last_close
        until = active_until if active_until > closed else closed
        return StepReport(
            next_time, batches, history, self.open, self.outcomes, closed, until, self.killed
        )

    def traffic(self) -> Traffic:
        sent = Counter[str]()
        for kind, count in self.messages.items():
            sent[kind if isinstance(kind, str) else str(kind.__struct_config__.tag)] += count
        sent += Counter(malformed=self.malformed)
        return Traffic(dict(sent), dict(self.served), dict(+Counter(self.own_bytes)))
