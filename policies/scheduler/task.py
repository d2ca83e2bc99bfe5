"""A job as the batch scheduler tracks it."""

from dataclasses import dataclass

from peergrid.policies.admission import Queue
from peergrid.policies.job import Terms
from peergrid.policies.scheduler.entry import Entry
from peergrid.policies.shares.agreement import Claims
from peergrid.policies.shares.division import Account
from peergrid.policies.timebase import FULL_RATE


@dataclass(eq=False, slots=True)
class Task:
    entry: Entry
    terms: Terms
    queue: Queue
    priority: float  # the static part: of the job, its user and its queue
    rank: float  # how much the site wants it
    accounts: tuple[Account, ...] = ()
    claims: Claims = ()
    tier: tuple[bool, ...] = ()  # for each of its accounts, whether it would pass that share
    is_blocked: bool = False
    lane: int | None = None  # while it is on nodes; see `Planner`
    # What the executor was last told, and the service that the job had received by then.
    slots: int = 0
    rate: int = 0
    since: int = 0
    served: int = 0

    @property
    def has_started(self) -> bool:
        return self.entry.end is not None

    @property
    def is_placeholder(self) -> bool:
        return bool(self.entry.lead)

    @property
    def user(self) -> tuple[int, str]:
        return self.entry.job.home, self.terms.user

    def served_at(self, now: int) -> int:
        return self.served + (now - self.since) * self.rate // FULL_RATE

    def left_at(self, now: int) -> int:
        """Of its time limit. It holds its nodes until it is known to have ended."""
        return max(1, self.entry.duration - self.served_at(now))

    def pace(self, now: int, slots: int, rate: int) -> None:
        self.served, self.since, self.slots, self.rate = self.served_at(now), now, slots, rate
