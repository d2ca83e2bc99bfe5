"""What a peer asks of its runtime, which saves the records first, and only then does the rest."""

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
    """For the backend. A real one gets to it a little after the `time` of the decision."""

    time: int
    job: Job
    attempt: int


class Start(Command, frozen=True):
    allocation: Allocation
    limit: int
    deadline: int  # the backend stops the work here, even if the peer cannot


class Extend(Command, frozen=True):
    deadline: int


class Signal(Command, frozen=True):
    allocation: Allocation
    rate: int  # out of FULL_RATE; 0 suspends it


class Stop(Command, frozen=True):
    ending: Ending = Ending.EXPIRED  # by default, the peer has given its nodes to others already


class Outbox:
    __slots__ = (
        *("awaited", "commands", "jobs", "messages", "now", "peer", "rows", "state", "timers"),
        "use",
    )

    def __init__(self, peer: int) -> None:
        self.peer, self.now = peer, 0
        self.awaited = 0  # until this time, nothing happening is not a stall
        self.rows: list[Row] = []
        self.jobs: list[Job] = []  # saved with the rows, which name them by id
        self.use: Use | None = None  # whose latest figures are saved with any rows
        self.state: bytes | None = None  # that its protocol asks to keep
        self.commands: list[Command] = []
        self.messages: list[tuple[Sequence[int], Message]] = []
        self.timers: list[tuple[int | None, Timer]] = []

    def save(self, record: Record) -> None:
        self.rows.append(record.row(self.now, self.peer))

    def send(self, to: int, message: Message) -> None:
        self.messages.append(((to,), message))

    def wake(self, at: int | None, action: Callable[[Any], None], argument: Hashable) -> None:
        """Call `action(argument)` at a time, instead of at any earlier setting. None cancels."""
        self.timers.append((at, Timer(action, argument)))

    def expect(self, time: int) -> None:
        if self.awaited < time < NEVER:
            self.awaited = time

    def clear(self) -> None:
        for asked in (self.rows, self.jobs, self.commands, self.messages, self.timers):
            asked.clear()
        self.use = self.state = None
