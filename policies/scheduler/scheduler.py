"""All that a site may ask of its scheduler, and tell it.

A scheduler sees estimates only. Asking it changes no later start or answer. It hands out an `Entry`
for each job, which callers read and pass back, but never change.
"""

from collections.abc import Iterable, Sequence
from typing import Protocol

from peergrid.policies.kernel.entry import Entry
from peergrid.policies.kernel.node_profile import NodeProfile
from peergrid.policies.kernel.profile import Profile
from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.resources import NodeShares
from .decisions import Decision
from .use import PastUse, Use

Paces = Sequence[tuple[int, int, int]]  # each is (time, slots, rate), from a job's start on


class Forecaster(Protocol):
    """The questions, which are all that a protocol gets."""

    @property
    def machine(self) -> Machine: ...

    @property
    def slots(self) -> int:
        """Those that are up."""

    @property
    def down(self) -> tuple[int, ...]:
        """The named nodes that are down."""

    @property
    def idle(self) -> int: ...

    @property
    def utilization(self) -> float: ...

    @property
    def pace(self) -> float:
        """A forecast of work done over the time that it takes."""

    @property
    def bid_depth(self) -> int: ...

    @property
    def favours_shorter(self) -> bool:
        """Whether, of two jobs with one request and no terms, the longer never waits less."""

    def fits(self, job: Job, now: int) -> bool:
        """Whether the job could run here, on the nodes that are up."""

    def never_fits(self, job: Job, now: int) -> bool:
        """Whether it could not run here even with all nodes up."""

    def starts_within(self, job: Job, now: int, limit: int) -> bool: ...

    def laggards(self, now: int) -> list[tuple[Entry, int]]:
        """The jobs that are slowed or suspended, each with its finish."""


class Scheduler(Forecaster, Protocol):
    @property
    def needs_pass(self) -> bool:
        """Whether `start_jobs` is due before time goes on."""

    @property
    def passes_at_once(self) -> bool:
        """Whether a pass follows each arrival. If not, an instant's jobs are all queued first."""

    @property
    def changes(self) -> int:
        """It goes up with every change of load."""

    @property
    def has_decisions(self) -> bool: ...

    @property
    def use(self) -> Use:
        """For the journal to save."""

    # Jobs that are not here yet.

    def offer(self, job: Job, now: int) -> Entry | None:
        """The job as it would stand here if it came next, or None if it does not fit now."""

    def placeholder(self, job: Job, lead: int, is_counted: bool, now: int) -> Entry:
        """For a job that fits, a stand-in that may hold its nodes idle for `lead` beforehand."""

    def can_never_start(self, entry: Entry, now: int) -> bool:
        """Even alone on the machine, for want of a long enough gap in its calendar."""

    def has_nodes_up(self, entry: Entry, slots: int, down: tuple[int, ...]) -> bool:
        """Whether it could start on an empty machine that has only those."""

    # Forecasts.

    def wait_of(self, entry: Entry, now: int) -> int:
        """The approximate wait of a job that is queued, or that is offered."""

    def is_past_bid_depth(self, entry: Entry, now: int) -> bool:
        """Whether more jobs are ahead of this one than a forecast places."""

    def free_after_queue(
        self, now: int, job: Job | None = None
    ) -> tuple[Profile, NodeProfile | None]:
        """What is left once every job here has its turn: of the machine, or of this job's caps."""

    # Changes.

    def admit(self, job: Job, now: int, blocked: bool = False) -> Entry:
        """Queue a job that the machine can run. Passes skip a blocked one; forecasts count it."""

    def queue(self, entry: Entry, now: int) -> None:
        """Queue what `offer` or `placeholder` has just given."""

    def unblock(self, entry: Entry, now: int) -> None: ...

    def withdraw(self, entry: Entry, now: int) -> None:
        """Take out a job that has not started."""

    def release(self, entry: Entry, now: int) -> None:
        """Free the slots of a job that has ended."""

    def prolong(self, entry: Entry, now: int) -> bool:
        """Plan more time for a job that runs on past its planned end. Says whether it did."""

    def swap(self, placeholder: Entry, entry: Entry, now: int) -> None:
        """Start a blocked job on its placeholder's slots, which are held for at least as long."""

    def evict(self, entry: Entry, now: int, loss: int) -> None:
        """Let a laggard go, with all its work but `loss`."""

    def resize(self, slots: int, down: tuple[int, ...], now: int) -> list[Entry]:
        """Change what is up. Returns the waiting jobs that have stopped fitting."""

    def revisit(self) -> None:
        """The time of a `Revisit` has come, or something that jobs wait for has been freed."""

    def start_jobs(self, now: int) -> list[Entry]:
        """Make one pass over the queue, and return the jobs that start."""

    def take_decisions(self) -> list[Decision]:
        """What it has decided besides starts, since it was last asked."""

    # After a restart.

    def restore(self, past: PastUse, ran: Iterable[tuple[Job, int, int]]) -> None:
        """Go on from that use, with the jobs that ran then: each with its slots and its end."""

    def adopt(self, job: Job, paces: Paces, shares: NodeShares, now: int) -> Entry:
        """Take on a job that an earlier incarnation started."""

    def validate(self) -> set[Entry]:
        """Check that its indexes agree, and return the jobs that have yet to start."""
