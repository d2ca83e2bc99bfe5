"""The events that a runtime gives to its peer.

Messages from other peers are events too, and so are the records `Ended` and `CancelRequested`.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from msgspec import Struct

from peergrid.policies.model.job import Job
from peergrid.policies.scheduler.use import PastUse
from .records import Row


class Saved(Struct):
    """What a journal holds, which is all that a peer has after a kill."""

    rows: list[Row] = []
    jobs: dict[int, Job] = {}  # the jobs that the rows name, by id
    use: PastUse | None = None  # users' past use, which outlasts their jobs' records
    state: bytes | None = None  # what the peer's protocol last asked to keep


class NodesChanged(Struct, frozen=True):
    """Some of the site's nodes have gone down or come back."""

    slots: int  # how many are up now
    down: tuple[int, ...] = ()  # the nodes that are down now, where nodes are named


class Boot(Struct, frozen=True):
    """The first event of each incarnation, which is the life of a peer between two restarts."""

    saved: Saved
    nodes: NodesChanged | None = None  # None if all nodes are up
    leases_end: int = 0  # If leases were shortened, grants from before then may last until this.


class Woke(Struct, frozen=True):
    """The site has been away, as in a sleep. It hears this before any timer that is overdue."""


class Submitted(Struct, frozen=True, gc=False):
    """Users have submitted these jobs here, all in the same instant."""

    jobs: Sequence[Job]  # in the order of their workload


class Revised(Struct, frozen=True):
    """A user has changed a job that home has accepted.

    If the change is a hold, the job comes back from wherever it is queued. Nothing else about the
    job may change until it is back.
    """

    job: Job


class ParentsCancelled(Struct, frozen=True):
    """Other jobs may depend on these, which were cancelled before home accepted them."""

    jobs: Sequence[int]


class EachOf(Struct, eq=False):
    """A timer's argument that stands for many arguments, at the cost of a single timer.

    When that timer is due, the runtime sets a timer for each argument that is still pending. Until
    then, removing an argument from `pending` cancels it.
    """

    pending: dict[Any, None]  # an ordered set


class Timer(Struct, frozen=True, cache_hash=True, gc=False):
    """A call that a peer has asked for at a later time. It is forgotten if the peer restarts.

    A timer is identified by its action and its argument, so a peer needs no handle to cancel one.
    """

    action: Callable[[Any], None]
    argument: Hashable
