"""The messages by which a job's home lends it to a runner.

    home                      runner
    Handover   ------------>  queues the attempt, or sends Refusal
               <------------  GrantRequest: on acceptance, and again to renew
    Grant      ------------>  may now run it, until the request's send time plus the lease
               <------------  AttemptResult, until it gets a
    Receipt    ------------>

At a cluster, the lease bounds only the start, and the job may then run to its time limit. While
such a runner is silent, home sends it an Inquiry now and then.

Each of these is sent again until it is answered, and repeating or delaying one is harmless.
"""

from peergrid.policies.model.job import Job
from peergrid.policies.protocols.message import Message
from .records import Ending

AttemptKey = tuple[int, int]  # a job, and the attempt's number
AttemptKeys = tuple[AttemptKey, ...]


class Handover(Message, frozen=True, tag="award"):
    urgency = 1

    job: Job
    attempt: int
    max_wait: int | None

    def subject(self) -> int:
        return self.job.id


class Refusal(Message, frozen=True):
    urgency = 2

    job: int
    attempt: int
    fits: bool  # if so, the wait has only grown too long

    def subject(self) -> int:
        return self.job


class Recall(Message, frozen=True):
    """Home asks for an attempt back. A runner that has started the job does not answer.

    So only a cancel is sent again. A protocol that still wants the job asks at its next review.
    """

    job: int
    attempt: int
    even_if_running: bool = False
    is_cancelled: bool = False


class GrantRequest(Message, frozen=True):
    urgency = 2

    incarnation: int
    sent: int
    held: AttemptKeys
    unready: tuple[int, ...] = ()  # jobs whose part here lacks its input, and could not start

    def subject(self) -> int:
        return 0


class Grant(Message, frozen=True):
    urgency = 2

    incarnation: int
    sent: int
    current: AttemptKeys
    void: AttemptKeys

    def subject(self) -> int:
        return 0


class Inquiry(Message, frozen=True):
    """About a granted attempt. A runner that has lost its journal answers that it is lost."""

    job: int
    attempt: int


class AttemptResult(Message, frozen=True, tag="result"):
    urgency = 2

    job: int
    attempt: int
    ending: Ending
    kept: int = 0  # if it was preempted, the work that its checkpoint keeps
    ran: tuple[int, int] | None = None  # its start and its end

    def subject(self) -> int:
        return self.job


class Receipt(Message, frozen=True):
    urgency = 2

    job: int
    attempt: int

    def subject(self) -> int:
        return self.job


DRIFT_MARGIN = 8  # whoever waits for a lease to end waits this fraction of one (1/8) more
RETRIES_PER_LEASE = 16  # the slowest pace at which an unanswered message is sent again


def full_wait(lease: int) -> int:
    """After this long, a lease has ended by any clock that runs at nearly the right rate."""
    return lease + lease // DRIFT_MARGIN
