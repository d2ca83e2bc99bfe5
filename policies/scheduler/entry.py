"""A job in a scheduler."""

from msgspec import Struct

from peergrid.policies.job import Job
from peergrid.policies.resources import Allocation


class Entry(Struct, eq=False, gc=False):
    """A job at one site."""

    job: Job
    width: int
    duration: int  # its time limit at this site's speed
    rank: tuple[float, int]  # (the order's key, arrival number): lowest goes first
    lead: int = 0  # of a placeholder's duration, the time for which it may hold nodes idle
    counts: bool = True  # in forecasts
    end: int | None = None  # set when it starts

    @property
    def allocation(self) -> Allocation:
        return Allocation(self.width)
