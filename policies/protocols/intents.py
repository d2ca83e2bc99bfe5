"""What a grid policy can ask of its site. Each is carried out as soon as it is yielded."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from peergrid.policies.job import Job
from peergrid.policies.message import Message


class Send(Struct, frozen=True, gc=False):
    to: Sequence[int]
    message: Message


class Award(Struct, frozen=True, gc=False):
    """Give the job's next attempt to a site, which may be home itself."""

    job: Job
    site: int
    max_wait: int | None = None  # the site refuses if its AWT has grown past this
    bids: Sequence[tuple[int, int]] = ()  # (site, ART), for the history


class AwardParts(Struct, frozen=True):
    """Give the job's next attempt to several sites, each of which holds the nodes for its part."""

    job: Job
    parts: Mapping[int, Job]


class Revise(Struct, frozen=True, gc=False):
    """Change a job's terms. It is saved with the award that follows."""

    job: Job


class Refuse(Struct, frozen=True):
    """The job's outcome is `rejected`."""

    job: Job
    offers: Sequence[tuple[int, int]] = ()  # deadlines with budgets that would have done


class Reject(Struct, frozen=True, gc=False):
    """No site that the policy can reach could ever run the job: see `fits_nowhere`."""

    job: Job


class Recall(Struct, frozen=True, gc=False):
    """Ask for a waiting attempt back. If it comes, the policy is asked to place the job again."""

    job: int
    even_if_running: bool = False


class Reserve(Struct, frozen=True, gc=False):
    """Queue a placeholder here, or renew one."""

    job: Job
    counts: bool  # in this site's forecasts
    inward: int  # how long its input should take
    expires: int
    hold: int = 0  # how much longer than usual it keeps its nodes


class Unreserve(Struct, frozen=True, gc=False):
    job: int


class Expect(Struct, frozen=True, gc=False):
    """Nothing happening until this time is not a stall."""

    time: int


class Wake(Struct, frozen=True):
    """Call `action(now, argument)` at a time. It replaces a timer of the same two."""

    at: int | None  # None cancels
    action: "Callable[[int, Any], Intents]"
    argument: Hashable = None


Intent = (
    Send
    | Award
    | AwardParts
    | Revise
    | Refuse
    | Reject
    | Recall
    | Reserve
    | Unreserve
    | Expect
    | Wake
)
Intents = Iterable[Intent]
