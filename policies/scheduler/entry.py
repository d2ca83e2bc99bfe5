"""A job in a scheduler, or a placeholder for one."""

from operator import attrgetter

from msgspec import Struct

from peergrid.policies.admission import OPEN_QUEUE, Queue
from peergrid.policies.job import PLAIN, Job, Terms
from peergrid.policies.machine import Machine
from peergrid.policies.nodes.fit import Fit
from peergrid.policies.resources import Allocation, NodeShares
from peergrid.policies.shares.agreement import Claims
from peergrid.policies.shares.division import Account
from peergrid.policies.timebase import FULL_RATE

User = tuple[int, str]  # a name at one home
by_key = attrgetter("key")
ARRIVALS = 2**48  # more than any scheduler sees. A key's turn, modulo this, is a count of arrivals.


class Entry(Struct, eq=False, gc=False):
    job: Job
    width: int  # the slots that it is planned with
    duration: int  # its time limit at this site's speed
    key: tuple[float, int]  # its fixed place in the order, then its turn: lowest goes first
    lead: int = 0  # of a placeholder's duration, the time for which it may hold nodes idle
    is_counted: bool = True  # in forecasts
    is_blocked: bool = False  # it lacks its grant or its input
    end: int | None = None  # set when it starts: that time plus its duration
    fit: Fit | None = None  # where nodes are named
    group: int = 0  # of its partition. Jobs in different ones never compete for a node.
    shares: NodeShares = ()  # of those, once it has some
    # The fast path needs none of the rest.
    queue: Queue = OPEN_QUEUE
    priority: float = 0.0  # the static part: of the job, its user and its queue
    urgency: float = 0.0  # it may preempt jobs that have less
    rank: float = 0.0  # how much the site wants it
    accounts: tuple[Account, ...] = ()
    claims: Claims = ()
    tier: tuple[bool, ...] = ()  # for each of its accounts, whether it would pass that share
    lane: int | None = None  # while it is on nodes; see `Planner`
    # What the backend was last told, and the service that the job had received by then.
    slots: int = 0
    rate: int = 0
    since: int = 0
    served: int = 0
    is_disturbed: bool = False  # its rate has changed, which rounds its limit up

    @property
    def allocation(self) -> Allocation:
        return Allocation(self.width, self.shares)

    @property
    def terms(self) -> Terms:
        return self.job.terms or PLAIN

    @property
    def user(self) -> User:
        return self.job.home, self.terms.user

    def seat(self, shares: NodeShares, machine: Machine) -> None:
        """Its nodes settle its width and its time limit. Without any, it is planned as at first."""
        assert self.fit
        self.shares = shares = self.fit.trimmed(shares)
        self.width = sum([share[1] for share in shares]) or self.fit.cpus
        if machine.cluster and machine.cluster.has_speeds:
            self.duration = machine.duration(self.job, self.job.estimate, shares) + self.lead

    def served_at(self, now: int) -> int:
        return self.served + (now - self.since) * self.rate // FULL_RATE

    def left_at(self, now: int) -> int:
        """Of its limit. One that was slowed holds its nodes until it is known to have ended."""
        return max(1, self.duration - self.served_at(now))

    def pace(self, now: int, slots: int, rate: int) -> None:
        self.served, self.since, self.slots, self.rate = self.served_at(now), now, slots, rate
        self.is_disturbed |= rate != FULL_RATE
