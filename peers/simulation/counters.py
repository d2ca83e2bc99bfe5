"""What a host counts for its engine, whatever happens to its peers."""

from collections import Counter, defaultdict
from collections.abc import Callable

from msgspec import Struct, field

from peergrid.policies.protocols.message import Message
from .rows import PackedRows


class Traffic(Struct, frozen=True):
    sent: dict[str, int] = field(default_factory=dict)  # by kind
    served: dict[int, int] = field(default_factory=dict)  # by peer, where there is a service time

    def __add__(self, other: "Traffic") -> "Traffic":
        sent, served = Counter(self.sent), Counter(self.served)
        return Traffic(dict(sent + Counter(other.sent)), dict(served + Counter(other.served)))


Batches = list[tuple[int, int, bytes]]  # (host, first arrival, messages)


class StepReport(Struct, array_like=True):
    """What a host tells its engine after each step."""

    next_time: int
    batches: Batches
    history: bytes
    open: int
    outcomes: int
    last_close: int
    active_until: int
    killed: bool


class Counters:
    def __init__(self, on_none_open: Callable[[int], None] = lambda now: None) -> None:
        self.history = PackedRows()
        self.rows_per_report = 1  # fewer wait here, for an engine that takes the rest at the end
        self.open = 0  # jobs without an outcome, plus allocations that have not closed
        self.outcomes = 0
        self.last_close = 0
        self.messages: defaultdict[type[Message] | str, int] = defaultdict(int)
        self.served: defaultdict[int, int] = defaultdict(int)
        self.malformed = 0
        self.killed = False  # a peer died in this step
        self._on_none_open = on_none_open

    def close_one(self, now: int) -> None:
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
        return Traffic(dict(sent + Counter(malformed=self.malformed)), dict(self.served))
