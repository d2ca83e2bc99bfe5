"""All that a site may ask of its scheduler, and tell it.

A scheduler sees jobs' estimates, and never their true run times. Asking it a question changes no
later start or answer. It hands out an `Entry` for each job, which callers read and pass back, but
never change.
"""

from collections.abc import Iterable, Sequence
from typing import Protocol

from msgspec import Struct

from peergrid.policies.kernel.entry import Entry
from peergrid.policies.kernel.node_profile import NodeProfile
from peergrid.policies.kernel.profile import Profile
from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.resources import Allocation, NodeShares
from .rules import DepthLimit
from .use import PastUse, Use


class Pace(Struct, frozen=True, gc=False):
    """A job that has started goes on with this allocation, at this rate.

    A rate of 0 suspends it.
    """

    job: Job
    allocation: Allocation
    rate: int


class Evict(Struct, frozen=True, gc=False):
    """A job that has started must leave, and its home places it again."""

    job: Job
    # Its last checkpoint keeps this much work, as time at its home's speed.
    kept: int


class Lapse(Struct, frozen=True, gc=False):
    """The periods in which a waiting job could have run here are over."""

    entry: Entry


class Revisit(Struct, frozen=True, gc=False):
    """The calendar calls for a pass at the time `at`. None means that it calls for no pass."""

    at: int | None
    # Some job can start only after that pass, so the run must not end before it.
    is_awaited: bool


# A pass may decide any of these besides starts. The runner carries them out.
Decision = Pace | Evict | Lapse | Revisit | DepthLimit


# Each item is a time, and the slots and the rate that a job had from then on. The first item is the
# job's start.
Paces = Sequence[tuple[int, int, int]]


class Forecaster(Protocol):
    """The questions that a scheduler answers. A protocol may call only these."""

    @property
    def machine(self) -> Machine: ...

    @property
    def slots(self) -> int:
        """The slots that are up."""

    @property
    def down(self) -> tuple[int, ...]:
        """The named nodes that are down."""

    @property
    def idle(self) -> int: ...

    @property
    def utilization(self) -> float: ...

    @property
    def pace(self) -> float:
        """A forecast of how fast jobs run here, where 1 is full speed."""

    @property
    def bid_depth(self) -> int: ...

    @property
    def favours_shorter(self) -> bool:
        """Whether a job never waits longer than a longer job that makes the same request.

        This covers only jobs without `terms`, such as a queue or a priority.
        """

    def fits(self, job: Job, now: int) -> bool:
        """Whether the job could run here, on the nodes that are up."""

    def never_fits(self, job: Job, now: int) -> bool:
        """Whether it could not run here even with all nodes up."""

    def starts_within(self, job: Job, now: int, limit: int) -> bool:
        """Whether the job fits, and its approximate wait is no more than the limit."""

    def laggards(self, now: int) -> list[tuple[Entry, int]]:
        """The jobs that are slowed or suspended, each with its finish."""


class Scheduler(Forecaster, Protocol):
    """All that the site itself may call."""

    @property
    def needs_pass(self) -> bool:
        """Whether `start_jobs` is due before time goes on."""

    @property
    def passes_at_once(self) -> bool:
        """Whether a pass follows each arrival. If not, an instant's jobs are all queued first."""

    @property
    def changes(self) -> int:
        """A count that goes up with every change of load."""

    @property
    def has_decisions(self) -> bool: ...

    @property
    def use(self) -> Use:
        """What users and accounts have used, for the site's journal to save."""

    # Jobs that are not here yet.

    def offer(self, job: Job, now: int) -> Entry | None:
        """The entry that the job would get if it were queued next. None if it does not fit now."""

    def placeholder(self, job: Job, lead: int, is_counted: bool, now: int) -> Entry:
        """Make a stand-in for a job that fits. It may hold nodes idle for `lead` before the job."""

    def can_never_start(self, entry: Entry, now: int) -> bool:
        """Whether the calendar has no gap for the job, even alone on the machine."""

    def has_nodes_up(self, entry: Entry, slots: int, down: tuple[int, ...]) -> bool:
        """Whether the job could start on an empty machine with `slots` up and nodes `down` out."""

    # Forecasts.

    def wait_of(self, entry: Entry, now: int) -> int:
        """The approximate wait of a job that is queued, or that is offered."""

    def is_past_bid_depth(self, entry: Entry, now: int) -> bool:
        """Whether more than `bid_depth` jobs are ahead, so that a forecast cannot plan them all."""

    def free_after_queue(
        self, now: int, job: Job | None = None
    ) -> tuple[Profile, NodeProfile | None]:
        """Return what is free over time once every waiting job has been planned.

        If a `job` is given, the free slots are also limited by the caps that apply to that job.
        """

    # Changes.

    def admit(self, job: Job, now: int, blocked: bool = False) -> Entry:
        """Queue a job that the machine can run.

        A blocked job cannot start until `unblock` is called, but forecasts count it.
        """

    def queue(self, entry: Entry, now: int) -> None:
        """Queue what `offer` or `placeholder` has just given."""

    def unblock(self, entry: Entry, now: int) -> None: ...

    def withdraw(self, entry: Entry, now: int) -> None:
        """Take out a job that has not started."""

    def release(self, entry: Entry, now: int) -> None:
        """Free the slots of a job that has ended."""

    def prolong(self, entry: Entry, now: int) -> bool:
        """Plan more time for a job that runs on past its planned end. Says whether it did."""

    def may_swap(self, placeholder: Entry, now: int) -> bool:
        """Whether the job of a placeholder that has nodes would still start within its limits.

        Jobs that count towards a limit, but are not bound by it, may have started meanwhile.
        """

    def swap(self, placeholder: Entry, entry: Entry, now: int) -> None:
        """Start a blocked job on its placeholder's slots, which must be held until the job ends."""

    def evict(self, entry: Entry, now: int, loss: int) -> None:
        """Evict a slowed or suspended job. It keeps the work that it has done, less `loss`."""

    def resize(self, slots: int, down: tuple[int, ...], now: int) -> list[Entry]:
        """Set which slots and nodes are up, and return the waiting jobs that no longer fit."""

    def revisit(self) -> None:
        """The time of a `Revisit` has come, or something that jobs wait for has been freed."""

    def start_jobs(self, now: int) -> list[Entry]:
        """Make one pass over the queue, and return the jobs that start."""

    def take_decisions(self) -> list[Decision]:
        """Return the decisions, other than starts, that were made since the last call."""

    # After a restart.

    def restore(self, past: PastUse, ran: Iterable[tuple[Job, int, int]]) -> None:
        """Load saved use. `ran` has each job that was running then, with its slots and its end."""

    def adopt(self, job: Job, paces: Paces, shares: NodeShares, now: int) -> Entry:
        """Take on a job that the site started before it restarted."""

    def validate(self) -> set[Entry]:
        """Check that its indexes agree, and return the jobs that have yet to start."""
