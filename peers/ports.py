"""The interfaces, or *ports*, through which a peer's runtime reaches the outside world.

There are four. A journal saves records, a transport carries messages, a backend runs jobs, and an
`EventQueue` serves as the clock. Only the ports differ between engines. The simulated ones are in
`simulation/`, and the real ones are in `live/`.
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
    """Where a peer's records are saved. It is all that the peer has after a restart."""

    needs_sync: bool  # If this is False, whatever is appended is safe at once.

    def append(
        self, rows: Sequence[r.Row], jobs: Sequence[Job] = (), use: Use | None = None
    ) -> None:
        """Adds rows, together with the jobs that they name and how much each user has now used."""

    def keep_state(self, state: bytes) -> None:
        """Replaces the saved state of the protocol, in one write with the latest rows."""

    def sync(self, before_acting: bool = False) -> None:
        """Returns once all that was appended would survive a kill. If it raises, call it again.

        `before_acting` says that commands or messages will follow. A journal with copies then also
        makes sure that no newer process of the site has taken it over.
        """

    def read(self) -> Saved: ...

    def compact(self, is_needed: Callable[[int], bool]) -> None:
        """Forgets the jobs that are not needed, so that a restart reads only open work."""


class Transport(Protocol):
    """Carries messages to other peers. It may lose, delay or repeat them."""

    def send(
        self, now: int, sender: int, number: Callable[[], int], to: Sequence[int], message: Message
    ) -> None:
        """Sends a message to some peers. `number()` gives the sender's next sequence number."""

    def count_malformed(self) -> None:
        """Counts a message that was dropped because its receiver has no use for it."""


class Backend(Protocol):
    """Runs a site's jobs, and stops each at its deadline whatever has become of the peer.

    Its methods return at once. When work ends, the backend itself appends `Ended` to the journal,
    since the peer may be dead by then, and afterwards tells the peer. It also appends
    `DeadlineSet`, so that `open_runs` can tell a new process what was under way.
    """

    def start(self, command: Start) -> None: ...

    def extend(self, command: Extend) -> None: ...

    def signal(self, command: Signal) -> None: ...

    def stop(self, command: Stop) -> None: ...


class OpenRun(Struct):
    """An attempt that a journal shows as started and not yet ended."""

    started: int
    slots: int
    shares: NodeShares = ()
    deadline: int = NEVER
    # This is when the peer gave the attempt's nodes to other jobs, or NEVER if it has not.
    dropped: int = NEVER
    paces: list[tuple[int, r.Paced]] = []


def open_runs(rows: Iterable[r.Row]) -> dict[tuple[int, int], OpenRun]:
    """Finds the open runs in a journal's rows, by job and attempt."""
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
