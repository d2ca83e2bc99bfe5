"""What a host tells its engine after each step."""

from msgspec import Struct

from peergrid.peers.simulation.counters import Counters

Batches = list[tuple[int, int, bytes]]  # (host, first arrival, messages)


class StepReport(Struct, array_like=True):
    next_time: int
    batches: Batches
    history: bytes
    open: int
    outcomes: int
    last_close: int
    active_until: int
    killed: bool

    @classmethod
    def of(
        cls, counters: Counters, next_time: int, active_until: int, batches: Batches, history: bytes
    ) -> "StepReport":
        return cls(
            next_time,
            batches,
            history,
            counters.open,
            counters.outcomes,
            counters.last_close,
            max(active_until, counters.last_close),
            counters.killed,
        )
