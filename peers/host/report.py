"""What a host tells its engine after each step."""

from msgspec import Struct

from peergrid.peers.host.ledger import Ledger

Batches = list[tuple[int, int, bytes]]  # (host, first arrival, messages)


class Report(Struct, array_like=True):
    next_time: int
    batches: Batches
    history: bytes
    open: int
    outcomes: int
    last_close: int
    active_until: int
    killed: bool

    @classmethod
    def of(cls, ledger: Ledger, next_time: int, batches: Batches, history: bytes) -> "Report":
        return cls(
            next_time,
            batches,
            history,
            ledger.open,
            ledger.outcomes,
            ledger.last_close,
            max(ledger.active_until, ledger.last_close),
            ledger.killed,
        )
