"""What a peer asks its runtime to do.

A peer does nothing to the outside world by itself. It puts records, commands, timers and messages
in its outbox. The runtime saves the records first, and only then carries out the rest.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from msgspec import Struct

from peergrid.policies.model.job import Job
from peergrid.policies.model.resources import Allocation
from peergrid.policies.model.timebase import NEVER
from peergrid.policies.protocols.message import Message
from peergrid.policies.scheduler.use import Use
from .events import Timer
from .records import Ending, Record, Row


class Command(Struct, frozen=True, gc=False):
    """An order to the backend about one attempt. A real backend acts a little after `time`."""

    time: int
    job: Job
    attempt: int


class Start(Command, frozen=True):
    """Run the attempt on these resources."""

    allocation: Allocation
    limit: int  # how long it may run
    # The job's home grants the right to run the attempt until this time. The backend then stops the
    # attempt, even if the peer cannot ask it to.
    deadline: int


class Extend(Command, frozen=True):
    """A new grant has moved the deadline of a running attempt."""

    deadline: int


class Signal(Command, frozen=True):
    """Change the resources of a running attempt, or how fast it runs."""

    allocation: Allocation
    rate: int  # out of FULL_RATE, where 0 suspends the attempt


class Stop(Command, frozen=True):
    """End a running attempt now."""

    # EXPIRED tells the backend that the peer has already given the attempt's nodes to other jobs.
    ending: Ending = Ending.EXPIRED


class Outbox:
    """All that one peer has asked for since its runtime last committed."""

    __slots__ = (
        "awaited",
        "commands",
        "jobs",
        "messages",
        "now",
        "peer",
        "rows",
        "state",
        "timers",
        "use",
    )

    def __init__(self, peer: int) -> None:
        self.peer, self.now = peer, 0
        self.awaited = 0  # the latest time given to `expect`
        self.rows: list[Row] = []
        self.jobs: list[Job] = []  # These are saved with the rows, which name them by id.
        # This is how much of the site its users and accounts have used. It is saved with the rows.
        self.use: Use | None = None
        self.state: bytes | None = None  # what the protocol asks to keep across a restart
        self.commands: list[Command] = []
        self.messages: list[tuple[Sequence[int], Message]] = []
        self.timers: list[tuple[int | None, Timer]] = []

    def save(self, record: Record) -> None:
        self.rows.append(record.row(self.now, self.peer))

    def send(self, to: int, message: Message) -> None:
        self.messages.append(((to,), message))

    def wake(self, at: int | None, action: Callable[[Any], None], argument: Hashable) -> None:
        """Sets a timer that calls `action(argument)` at a time.

        It replaces any timer with the same action and argument. A time of None only cancels that
        one.
        """
        self.timers.append((at, Timer(action, argument)))

    def expect(self, time: int) -> None:
        """Says that the peer waits on purpose until this time, so the run has not stalled."""
        if self.awaited < time < NEVER:
            self.awaited = time

    def clear(self) -> None:
        for asked in (self.rows, self.jobs, self.commands, self.messages, self.timers):
            asked.clear()
        self.use = self.state = None
