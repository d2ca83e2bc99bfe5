"""The hand-off: the messages by which a job's home lends it to another site.

The site that accepts a job is its *home*, and owns it until it has an outcome. The site that runs
it is its *runner*. Each try at running the job is an *attempt*, and attempts are numbered.

    home                      runner
    Handover   ------------>  queues the attempt, or sends a Refusal
               <------------  GrantRequest, at once and whenever half a lease is gone
    Grant      ------------>  may run the attempt for one lease
               <------------  AttemptResult, when the attempt is over
    Receipt    ------------>  forgets the attempt

Home cannot tell a dead runner from one that it cannot hear, and yet it must never let two attempts
run at once. *Leases* solve this. A grant lasts for a fixed time, the lease, and the runner's
backend stops the work when that time is up. The runner counts the lease from when it sent its
request. Home counts from when it received that request, which is later, and adds a margin for
clocks that drift. So when home gives up on a silent runner, the attempt has already stopped.

At a Slurm cluster the lease bounds only the start, and the job may then run to its time limit. Home
waits that much longer, and meanwhile sends the silent runner an Inquiry now and then.

Any message may be lost, delayed or repeated. A Handover, a GrantRequest and an AttemptResult are
sent again until they are answered. Every message names its attempts, so a stale one is ignored.
"""

from peergrid.policies.model.job import Job
from peergrid.policies.protocols.message import Message
from .records import Ending

DRIFT_MARGIN = 8  # Whoever waits for a lease to end waits an eighth of a lease more.
# The pause between retries of a message grows to at most a lease divided by this.
RETRIES_PER_LEASE = 16

AttemptKey = tuple[int, int]  # a job's id, and the attempt's number
AttemptKeys = tuple[AttemptKey, ...]


class Handover(Message, frozen=True, tag="award"):
    """Home awards an attempt to a runner, which may queue it but may not yet run it."""

    urgency = 1

    job: Job
    attempt: int
    max_wait: int | None  # The runner refuses if it now forecasts a longer wait than this.

    def subject(self) -> int:
        return self.job.id


class Refusal(Message, frozen=True):
    """The runner will not queue the attempt."""

    urgency = 2

    job: int
    attempt: int
    fits: bool  # True if the job could run there, but its wait has grown too long.

    def subject(self) -> int:
        return self.job


class Recall(Message, frozen=True):
    """Home asks for an attempt back. The runner answers with an AttemptResult.

    A runner that has started the job ignores a plain recall. So a missing answer does not mean that
    the recall was lost, and home repeats a recall only if it is a cancellation. A protocol that
    still wants the job back asks again when it next reviews its jobs.
    """

    job: int
    attempt: int
    even_if_running: bool = False
    is_cancelled: bool = False


class GrantRequest(Message, frozen=True):
    """A runner asks for a lease on all the attempts that it has from one home."""

    urgency = 2

    incarnation: int
    sent: int  # The lease counts from this time, by the runner's own clock.
    held: AttemptKeys  # every attempt that the runner has from this home
    unready: tuple[int, ...] = ()  # the co-allocated jobs whose parts here still lack their input

    def subject(self) -> int:
        return 0


class Grant(Message, frozen=True):
    """Home's answer to a GrantRequest.

    It repeats the request's incarnation and time, so that a grant that arrives late can never give
    the runner more time than home allows for.
    """

    urgency = 2

    incarnation: int
    sent: int
    current: AttemptKeys  # These may run until a lease after `sent`.
    void: AttemptKeys  # Home no longer wants these, so the runner stops and forgets them.

    def subject(self) -> int:
        return 0


class Inquiry(Message, frozen=True):
    """Home asks a silent cluster about a granted attempt.

    A runner that has the attempt asks for a grant. A runner that has lost its journal reports the
    attempt as lost.
    """

    job: int
    attempt: int


class Checkpoint(Message, frozen=True):
    """The runner sends home a running attempt's checkpoint.

    It is sent only once, since the next checkpoint or the attempt's result will replace it.
    """

    job: int
    attempt: int
    kept: int  # the work that the attempt has saved


class AttemptResult(Message, frozen=True, tag="result"):
    """The runner tells home how an attempt ended. It may have ended before it started."""

    urgency = 2

    job: int
    attempt: int
    ending: Ending
    kept: int = 0  # the work that a checkpoint saved, if the attempt was preempted or lost
    ran: tuple[int, int] | None = None  # when it started and ended, if it started

    def subject(self) -> int:
        return self.job


class Receipt(Message, frozen=True):
    """Home has saved an attempt's result, so the runner may forget the attempt."""

    urgency = 2

    job: int
    attempt: int

    def subject(self) -> int:
        return self.job


def full_wait(lease: int) -> int:
    """How long to wait until a lease has ended by any clock of nearly the right rate."""
    return lease + lease // DRIFT_MARGIN
