"""All that differs between batch systems: a few command lines, and what their answers mean."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple, Protocol

from peergrid.peers.records import Ending
from peergrid.policies.model.resources import Request
from .shell import Reply


class BatchBooking(NamedTuple):
    """What a pilot asks for."""

    request: Request  # with no number of nodes only if it has several tasks
    time: int | None  # None for the partition's default, and 0 for no limit
    queue: str  # that its user named
    partitions: list[str]  # the one that suits it, if neither it nor its site names any
    options: tuple[str, ...] = ()  # those of the job, with the names that this cluster uses


class Obstacle(Enum):
    """What keeps a pending job from ever starting."""

    LIMIT = auto()  # that waiting does not lift
    ALLOCATION = auto()  # that is spent, unless running jobs give back what is set aside for them
    LAUNCH = auto()  # that failed, after which the job is held


class BatchJob(NamedTuple):
    id: str
    folder: str  # the last part of its working directory
    is_pending: bool
    is_over: bool
    reason: str  # why it waits, or how it ended
    ending: Ending | None = None  # if it was the batch system that ended it
    may_run_on: bool = False  # on a node that the batch system cannot reach
    has_failed: bool = False  # the script itself
    obstacle: Obstacle | None = None
    may_be_too_long: bool = False  # it breaks a limit that a shorter job might keep


class Refusal(NamedTuple):
    reason: str
    is_lasting: bool  # else the same may be asked again
    is_certain: bool = True  # else a job may have been made all the same


class Dialect(Protocol):
    """Commands are shell text. All of one site's jobs have one `label`."""

    title: str
    preamble: str  # of each script
    hardware: str  # prints what `hardware` in a scenario can read

    def named_partitions(self, queue: str) -> list[str]:
        """Those that the job's queue or the site's options name."""

    def listing(self, label: str) -> str: ...

    def listed(self, text: str) -> Iterator[BatchJob]: ...

    def submission(self, booking: BatchBooking, label: str, folder: str) -> str:
        """The script and its arguments follow it. The folder is within the current one."""

    def submitted(self, reply: Reply) -> str | Refusal:
        """The job's id."""

    def estimation(self, booking: BatchBooking) -> str: ...

    def estimated(self, reply: Reply) -> int | Refusal:
        """The job's start, in seconds since 1970 by the cluster's clock."""

    def cancellation(self, ids: Iterable[str]) -> str: ...

    def cancellation_of_all(self, label: str) -> str: ...
