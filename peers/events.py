"""What a host tells its peers, besides messages."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from msgspec import Struct, field

from peergrid.peers.records import Ending, Record
from peergrid.policies.job import Job


class Boot(Struct, frozen=True):
    """The first event of each incarnation. After a kill it carries what the peer had saved."""

    records: Sequence[Record] = ()
    jobs: dict[int, Job] = field(default_factory=dict)
    slots: int | None = None  # that are up, if not all


class Submitted(Struct, frozen=True, gc=False):
    jobs: list[Job]  # all of one instant, in file order


class Cancelled(Struct, frozen=True, gc=False):
    job: int


class Ended(Struct, frozen=True, gc=False):
    job: int
    attempt: int
    ending: Ending


class Resized(Struct, frozen=True, gc=False):
    slots: int


class Timer(Struct, frozen=True):
    """A timer, which dies with the peer that set it."""

    action: Callable[[Any], None]
    argument: Hashable
