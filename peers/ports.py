"""What a runtime is given, besides the `EventQueue` that is its clock. Only these four differ
between engines.

`simulation/` has a file for each simulated one, and `live/site/` has the real ones.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from msgspec import Struct

from peergrid.policies.model.job import Job
from peergrid.policies.model.resources import NodeShares
from peergrid.policies.model.timebase import NEVER
from peergrid.policies.protocols.message import Message
from peergrid.policies.scheduler.use import Use
from . import records as r
from .events import Saved
from .outbox import Extend, Signal, Start, Stop


class Journal(Protocol):
    needs_sync: bool  # if not, what is appended is safe at once

    def append(
        self, rows: Sequence[r.Row], jobs: Sequence[Job] = (), use: Use | None = None
    ) -> None: ...

    def keep_state(self, state: bytes) -> None:
        """Replace the state of the peer's protocol, together with what was just appended."""

    def sync(self, before_acting: bool = False) -> None:
        """Return once all that was appended would survive a kill. If this raises, call it again.

        Before acting, a journal with copies also makes sure that no successor has taken it over.
        """

    def read(self) -> Saved: ...

    def compact(self, is_needed: Callable[[int], bool]) -> None:
        """Forget the other jobs, so that a restart costs only what is open."""


class Transport(Protocol):
    def send(
        self, now: int, sender: int, number: Callable[[], int], to: Sequence[int], message: Message
    ) -> None:
        """Messages may be lost, delayed or repeated. `number()` gives the sender's sequence."""

    def count_malformed(self) -> None: ...


class Backend(Protocol):
    """It answers later: when work ends, it appends `Ended` to the journal, and tells the peer.

    It appends `DeadlineSet` too, so that `open_runs` can tell a new process what was under way.
    """

    def start(self, command: Start) -> None: ...

    def extend(self, command: Extend) -> None: ...

    def signal(self, command: Signal) -> None: ...

    def stop(self, command: Stop) -> None: ...


class OpenRun(Struct):
    started: int
    slots: int
    shares: NodeShares = ()
    deadline: int = NEVER
    dropped: int = NEVER  # when the peer gave its nodes to others
    paces: list[tuple[int, r.Paced]] = []


def open_runs(rows: Iterable[r.Row]) -> dict[tuple[int, int], OpenRun]:
    """By job and attempt, the work that a journal shows as started and not ended."""
    runs = {}
    for row in rows:
        time, key, record = row[0], row[3:5], r.record_in(row)
        if isinstance(record, r.Started):
            runs[key] = OpenRun(time, record.slots)
        elif key not in runs:
            continue
        elif isinstance(record, r.Ended):
            del runs[key]
        elif isinstance(record, r.Taken | r.PoolTaken):
            runs[key].shares = r.with_taken(runs[key].shares, record)
        elif isinstance(record, r.DeadlineSet):
            runs[key].deadline = record.deadline
        elif isinstance(record, r.Dropped):
            runs[key].dropped = time
        elif isinstance(record, r.Paced):
            runs[key].paces.append((time, record))
    return runs
