"""What a pass decides besides starts. The runner carries these out."""

from msgspec import Struct

from peergrid.policies.kernel.entry import Entry
from peergrid.policies.model.job import Job
from peergrid.policies.model.resources import Allocation
from .rules import DepthLimit


class Pace(Struct, frozen=True, gc=False):
    """A started job goes on with this allocation, at this rate. A rate of 0 suspends it."""

    job: Job
    allocation: Allocation
    rate: int


class Evict(Struct, frozen=True, gc=False):
    job: Job
    kept: int  # the work that its last checkpoint keeps, at home's speed


class Lapse(Struct, frozen=True, gc=False):
    """The periods in which a waiting job could have run here are over."""

    entry: Entry


class Revisit(Struct, frozen=True, gc=False):
    """The calendar calls for a pass."""

    at: int | None
    is_awaited: bool  # a job can start only after it


Decision = Pace | Evict | Lapse | Revisit | DepthLimit
