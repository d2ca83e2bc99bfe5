"""The interface to a batch system: a few command lines, and what their answers mean.

This is all that differs between batch systems. `slurm.py` implements it for Slurm.
"""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple, Protocol

from peergrid.peers.records import Ending
from peergrid.policies.model.resources import Request
from .shell import Reply


class BatchBooking(NamedTuple):
    """What a pilot asks for."""

    request: Request  # Its number of nodes may be 0 only if it has several tasks.
    time: int | None  # None asks for the partition's default, and 0 for no limit.
    queue: str  # This is the queue that the job's user named.
    # This has the partition that suits the job, if neither the job nor its site names one.
    partitions: list[str]
    options: tuple[str, ...] = ()  # These are the job's options, with this cluster's names.


class Obstacle(Enum):
    """What keeps a pending job from ever starting."""

    LIMIT = auto()  # It breaks a limit that waiting does not lift.
    # The account's allocation is used up. The job can still start if running jobs end early, and so
    # give back time that was set aside for them.
    ALLOCATION = auto()
    LAUNCH = auto()  # The job's launch failed, and the batch system now holds the job.


class BatchJob(NamedTuple):
    """A pilot's job, as the batch system lists it."""

    id: str
    folder: str  # This is the last part of its working directory, and so the pilot's name.
    is_pending: bool
    is_over: bool
    reason: str  # This says why it waits, or how it ended.
    ending: Ending | None = None  # This is set if the batch system ended the job.
    # It may still be running on a node that the batch system cannot reach.
    may_run_on: bool = False
    has_failed: bool = False  # The pilot's script itself failed.
    obstacle: Obstacle | None = None
    # The job is held up by a limit that it might meet if it asked for less time.
    may_be_too_long: bool = False


class Refusal(NamedTuple):
    """The batch system's reason for not taking a job, or for not estimating its start."""

    reason: str
    is_lasting: bool  # If it is not lasting, the same request may succeed later.
    is_certain: bool = True  # If it is not certain, a job may have been made all the same.


class Dialect(Protocol):
    """The commands of one batch system, as shell text, and the readers of their answers.

    All of one site's jobs have the same `label`, by which they are listed and cancelled.
    """

    title: str
    preamble: str  # Each script begins with this.
    hardware: str  # This command prints what a scenario's `hardware` key can read.

    def named_partitions(self, queue: str) -> list[str]:
        """Returns the partitions that the job's queue or the site's options name."""

    def listing(self, label: str) -> str:
        """Returns the command that lists the site's jobs."""

    def listed(self, text: str) -> Iterator[BatchJob]:
        """Reads the answer to `listing`."""

    def submission(self, booking: BatchBooking, label: str, folder: str) -> str:
        """Returns the command that submits a pilot to run in a subfolder of the current folder.

        The caller appends the script and its arguments.
        """

    def submitted(self, reply: Reply) -> str | Refusal:
        """Reads the answer to `submission`, and returns the job's id."""

    def estimation(self, booking: BatchBooking) -> str:
        """Returns the command that asks when such a job would start."""

    def estimated(self, reply: Reply) -> int | Refusal:
        """Reads the answer to `estimation`, and returns the start as the cluster's Unix time."""

    def cancellation(self, ids: Iterable[str]) -> str:
        """Returns the command that cancels these jobs."""

    def cancellation_of_all(self, label: str) -> str:
        """Returns the command that cancels all the site's jobs."""
