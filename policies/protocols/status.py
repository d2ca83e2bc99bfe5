"""What sites tell the hubs that keep a view of them, and what those are asked."""

from collections.abc import Iterable
from typing import Self

from msgspec import Struct, structs

from peergrid.policies.kernel.entry import Entry
from peergrid.policies.kernel.node_profile import NodeProfile
from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.timebase import NEVER
from peergrid.topology.routes import Link
from .message import Message


class Demand(Struct, frozen=True, array_like=True, gc=False):
    """The slots that one account's jobs from one home hold at a site, or wait for."""

    account: str
    home: int
    slots: int

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> "tuple[Demand, ...]":
        slots: dict[tuple[str, int], int] = {}
        for entry in entries:
            whose = entry.job.account, entry.job.home
            slots[whose] = slots.get(whose, 0) + entry.width
        return tuple([cls(*whose, taken) for whose, taken in slots.items()])


class Status(Struct, frozen=True, array_like=True, gc=False):
    site: int
    as_of: int
    machine: Machine
    slots: int  # that are up
    times: tuple[int, ...]  # with `free`, the profile once every queued job has its turn
    free: tuple[int, ...]
    memory_use: float
    flows: tuple[tuple[Link, int], ...]
    pace: float = 1.0  # its forecast of how fast work goes
    demand: tuple[Demand, ...] = ()  # only brokers are told
    nodes: bytes = b""  # the same profile by node, packed, where nodes are named
    down: tuple[int, ...] = ()

    def width(self, job: Job) -> int | None:
        """None if the job does not fit what is up."""
        width = self.machine.width(job)
        if width is None or width > self.slots:
            return None
        return (
            None if self.down and not self.machine.can_run_on(job, self.slots, self.down) else width
        )

    def node_profile(self) -> NodeProfile | None:
        return NodeProfile.unpacked(self.nodes) if self.nodes else None

    def later_by(self, shift: int) -> Self:
        times = tuple([time + shift if time < NEVER else time for time in self.times])
        nodes = self.nodes and NodeProfile.unpacked(self.nodes, shift).packed()
        return structs.replace(self, as_of=self.as_of + shift, times=times, nodes=nodes)


class Poll(Message, frozen=True):
    def subject(self) -> int:
        return 0


class Report(Message, frozen=True):
    statuses: tuple[Status, ...]

    def subject(self) -> int:
        return 0

    def later_by(self, shift: int) -> Self:
        return type(self)(tuple([status.later_by(shift) for status in self.statuses]))


class Offer(Message, frozen=True):
    """Home still owns the job, and offers it again until it hears of a site."""

    always_merges = True

    job: Job
    expires: int
    is_repeat: bool  # the last offer had no answer

    def subject(self) -> int:
        return self.job.id

    def later_by(self, shift: int) -> Self:
        return structs.replace(self, expires=self.expires + shift)


class Placement(Message, frozen=True):
    job: int
    site: int | None  # None: no site in view fits the job

    def subject(self) -> int:
        return self.job


class Avoid(Message, frozen=True):
    """A site did not take a job that was placed there."""

    site: int

    def subject(self) -> int:
        return self.site
