"""What a host remembers for its engine, whatever happens to its peers."""

from collections import Counter, defaultdict

from msgspec import Struct, field

from peergrid.peers.records import Record, pack_records
from peergrid.policies.message import Message
from peergrid.policies.timebase import NEVER


class Traffic(Struct, frozen=True):
    sent: dict[str, int] = field(default_factory=dict)  # by kind
    served: dict[int, int] = field(default_factory=dict)  # by peer, where there is a service time

    def __add__(self, other: "Traffic") -> "Traffic":
        sent, served = Counter(self.sent), Counter(self.served)
        return Traffic(dict(sent + Counter(other.sent)), dict(served + Counter(other.served)))


class Counters:
    def __init__(self) -> None:
        self.history: list[Record] = []
        self.open = 0  # jobs without an outcome, plus allocations that have not closed
        self.outcomes = 0
        self.last_close = 0
        self.active_until = 0  # no real work is known to go on past this
        self.messages: defaultdict[type[Message], int] = defaultdict(int)
        self.served: defaultdict[int, int] = defaultdict(int)
        self.malformed = 0
        self.killed = False  # a peer died in this step

    def expect_work_until(self, time: int) -> None:
        if self.active_until < time < NEVER:
            self.active_until = time

    def take_history(self) -> bytes:
        packed = pack_records(self.history)
        self.history.clear()
        return packed

    def traffic(self) -> Traffic:
        sent = Counter({str(kind.__struct_config__.tag): n for kind, n in self.messages.items()})
        return Traffic(dict(sent + Counter(malformed=self.malformed)), dict(self.served))
