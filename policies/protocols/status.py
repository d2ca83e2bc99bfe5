"""What a site reports of its whole load, so that another peer can forecast any job there.

Hubs keep the last status of each site, and a survey (`layers/survey.py`) gathers the statuses of a
home's partners. A *slot* is a whole node, or one CPU where jobs share nodes.
"""

from collections.abc import Iterable
from typing import Self

from msgspec import Struct, structs

from peergrid.policies.kernel.entry import Entry
from peergrid.policies.kernel.node_profile import NodeProfile
from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.timebase import NEVER
from peergrid.topology.routes import Link


class Demand(Struct, frozen=True, array_like=True, gc=False):
    """The slots that one account's jobs from one home hold at a site, or wait for."""

    account: str
    home: int
    slots: int

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> "tuple[Demand, ...]":
        """Add up the jobs of a queue by account and home."""
        slots: dict[tuple[str, int], int] = {}
        for entry in entries:
            whose = entry.job.account, entry.job.home
            slots[whose] = slots.get(whose, 0) + entry.width
        return tuple([cls(*whose, taken) for whose, taken in slots.items()])


class Status(Struct, frozen=True, array_like=True, gc=False):
    """A site's machine and its plan of free slots, at the time `as_of`."""

    site: int
    as_of: int
    machine: Machine
    slots: int  # This counts only the slots that are up.
    # From `times[i]` until the next time, `free[i]` slots are free. This plan includes every queued
    # job, at its forecast start.
    times: tuple[int, ...]
    free: tuple[int, ...]
    memory_use: float
    flows: tuple[tuple[Link, int], ...]
    pace: float = 1.0  # This is the site's forecast of how fast its jobs progress.
    demand: tuple[Demand, ...] = ()  # Only brokers are told this.
    nodes: bytes = b""  # Where nodes are named, this is the same plan node by node, packed.
    down: tuple[int, ...] = ()

    def width(self, job: Job) -> int | None:
        """The slots that a job would take, or None if it does not fit the nodes that are up."""
        width = self.machine.width(job)
        if width is None or width > self.slots:
            return None
        if self.down and not self.machine.can_run_on(job, self.slots, self.down):
            return None
        return width

    def node_profile(self) -> NodeProfile | None:
        return NodeProfile.unpacked(self.nodes) if self.nodes else None

    def later_by(self, shift: int) -> Self:
        """Return the status with its times converted to a clock that is `shift` ahead."""
        times = tuple([time + shift if time < NEVER else time for time in self.times])
        nodes = self.nodes and NodeProfile.unpacked(self.nodes, shift).packed()
        return structs.replace(self, as_of=self.as_of + shift, times=times, nodes=nodes)
