"""What a host remembers for its engine, whatever happens to its peers."""

from collections import Counter

from peers.records import Record, pack_records
from policies.message import Message


class Ledger:
    def __init__(self) -> None:
        self.history: list[Record] = []
        self.open = 0  # jobs without an outcome, plus allocations that have not closed
        self.outcomes = 0
        self.last_close = 0
        self.active_until = 0  # no real work is known to go on past this
        self.messages: Counter[type[Message]] = Counter()
        self.malformed = 0
        self.killed = False  # a peer died in this step

    def take_history(self) -> bytes:
        packed = pack_records(self.history)
        self.history.clear()
        return packed

    def message_counts(self) -> dict[str, int]:
        counts = {str(kind.__struct_config__.tag): sent for kind, sent in self.messages.items()}
        return (counts | {"malformed": self.malformed}) if self.malformed else counts
