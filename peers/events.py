"""What a peer is told, besides messages and the records that are events too."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from msgspec import Struct

from peergrid.policies.model.job import Job
from peergrid.policies.scheduler.use import PastUse
from .records import Row


class Saved(Struct):
    """What a journal holds, which is all that a peer has after a kill."""

    rows: list[Row] = []
    jobs: dict[int, Job] = {}  # those that the rows name
    use: PastUse | None = None  # which outlasts the records of the jobs that it came from
    state: bytes | None = None  # what its protocol last asked to keep


class NodesChanged(Struct, frozen=True):
    slots: int  # that are up
    down: tuple[int, ...] = ()  # of named nodes


class Boot(Struct, frozen=True):
    """The first event of each incarnation."""

    saved: Saved
    nodes: NodesChanged | None = None  # unless all are up
    leases_end: int = 0  # of grants that it gave when leases were longer


class Woke(Struct, frozen=True):
    """The site has been away, as in a sleep. It hears this before any timer that fell due."""


class Submitted(Struct, frozen=True, gc=False):
    jobs: Sequence[Job]  # all of one instant, in file order


class Revised(Struct, frozen=True):
    """A user has changed a job that home has accepted.

    One that is now held comes back from wherever it waits. Nothing else may change until it has.
    """

    job: Job


class ParentsCancelled(Struct, frozen=True):
    """These were cancelled before their home had accepted them."""

    jobs: Sequence[int]


class EachOf(Struct, eq=False):
    """As a timer's argument, it sets one timer for each of these, at the cost of one in all."""

    pending: dict[Any, None]  # to take one out cancels it, until it is due and has its own timer


class Timer(Struct, frozen=True, cache_hash=True, gc=False):
    """It dies with the incarnation that set it."""

    action: Callable[[Any], None]
    argument: Hashable
