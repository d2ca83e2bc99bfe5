"""What a peer asks of its host. The host saves records first, and only then does the rest."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from msgspec import Struct

from peergrid.peers.events import Timer
from peergrid.peers.records import NOBODY, Ending, Kind, Record
from peergrid.policies.job import Job
from peergrid.policies.message import Message
from peergrid.policies.scheduler.scheduler import Pace


class Start(Struct, frozen=True, gc=False):
    job: Job
    attempt: int
    width: int
    limit: int
    deadline: int  # the executor stops the work here, even if the peer cannot


class Extend(Struct, frozen=True, gc=False):
    job: int
    deadline: int


class Stop(Struct, frozen=True, gc=False):
    job: int
    ending: Ending = Ending.EXPIRED


class Await(Struct, frozen=True, gc=False):
    """A job waits for the calendar, so nothing happening until then is not a stall."""

    time: int


Command = Start | Extend | Pace | Stop | Await


class Outbox:
    __slots__ = ("commands", "jobs", "messages", "now", "peer", "records", "timers")

    def __init__(self, peer: int) -> None:
        self.peer = peer
        self.now = 0
        self.records: list[Record] = []
        self.jobs: list[Job] = []  # saved with the records, which name them by id
        self.commands: list[Command] = []
        self.messages: list[tuple[Sequence[int], Message]] = []
        self.timers: list[tuple[int | None, Timer]] = []

    def save(
        self, kind: Kind, job: int, attempt: int = 0, other: int = NOBODY, value: int = 0
    ) -> None:
        self.records.append((self.now, kind, self.peer, job, attempt, other, value))

    def send(self, to: int, message: Message) -> None:
        self.messages.append(((to,), message))

    def wake(self, at: int | None, action: Callable[[Any], None], argument: Hashable) -> None:
        """Call `action(argument)` at a time, instead of at any earlier setting. None cancels."""
        self.timers.append((at, Timer(action, argument)))

    def clear(self) -> None:
        for asked in (self.records, self.jobs, self.commands, self.messages, self.timers):
            asked.clear()
