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
    jobs: dict[int, Job] = {}  # These are the jobs that the rows mention, by id.
    # This is each user's past use of the site. It is kept even after their jobs' records are gone.
    use: PastUse | None = None
    state: bytes | None = None  # This is what the peer's protocol last asked to have saved.


class NodesChanged(Struct, frozen=True):
    """Some of the site's nodes have gone down or come back."""

    slots: int  # This many nodes are up now.
    down: tuple[int, ...] = ()  # These nodes are down now. Only a site with named nodes lists them.


class Boot(Struct, frozen=True):
    """The first event of each incarnation, which is the life of a peer between two restarts."""

    saved: Saved
    nodes: NodesChanged | None = None  # This is None if all the site's nodes are up.
    # If the grid's lease has been shortened, a grant that was made under the longer lease may last
    # until this time. Otherwise this is 0.
    leases_end: int = 0


class Woke(Struct, frozen=True):
    """The site has not run for a while, as when its machine sleeps.

    The site gets this event before any timer that is overdue.
    """


class Submitted(Struct, frozen=True, gc=False):
    """Users have submitted these jobs here, all in the same instant."""

    jobs: Sequence[Job]  # The jobs are in the same order as in their workload.


class Revised(Struct, frozen=True):
    """A user has changed a job that its home site has accepted.

    If the change is a hold, the home takes the job back from the site where it is queued. Nothing
    else about the job may change until the home has it back.
    """

    job: Job


class ParentsCancelled(Struct, frozen=True):
    """These jobs were cancelled before their home began to place them.

    The home must still hear of them, because other jobs may depend on them.
    """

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
