"""Defines `Entry`, a scheduler's record of one job. Only the scheduler changes an entry.

An entry may also be a *placeholder*, which waits in the queue and holds nodes on a job's behalf.
"""

from operator import attrgetter

from peergrid.policies.model.admission import OPEN_QUEUE
from peergrid.policies.model.job import PLAIN, Job, Terms
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.nodes.fit import Fit
from peergrid.policies.model.resources import Allocation, NodeShares
from peergrid.policies.model.shares.agreement import Claims, Limit
from peergrid.policies.model.shares.division import Account
from peergrid.policies.model.timebase import FULL_RATE, NEVER
from . import NOWHERE
from .shape import Shape

User = tuple[int, str]  # A user is identified by the number of a home site and a name there.
by_key = attrgetter("key")


class Booking:
    """A job's place in a plan."""

    start: int
    end: int
    lane: int
    shares: NodeShares
    # Only a forecast sets these two. They hold the earliest start that the job was allowed, and
    # whether a cap held it up. The next forecast needs them to reuse the booking.
    not_before: int
    is_capped: bool

    @staticmethod
    def of(start: int, end: int, lane: int, shares: NodeShares) -> "Booking":
        """Make a booking. Unlike a constructor, this can be called with C numbers."""
        booking = Booking()
        booking.start, booking.end, booking.lane, booking.shares = start, end, lane, shares
        return booking


_UNBOOKED = Booking.of(0, 0, NOWHERE, ())
_NO_SHAPES: list[Shape] = []


class LimitCheck:
    """A cached answer to whether a job has reached a limit on running jobs.

    Jobs with the same limits share one check, since thousands of them may be waiting.
    """

    def __init__(self) -> None:
        self.version = -1  # The answer holds for this version of the plan.
        self.duration = 0  # This is the duration of the job that was checked.
        self.is_at_limit = False


class Entry:
    """All that a scheduler knows of one job."""

    def __init__(self, job: Job, width: int, duration: int, key: tuple[float, int]) -> None:
        self.job = job
        self.submit: float = job.submit
        self.width = width  # The job is planned with this many slots.
        self.duration = duration  # This is the job's time limit at this site's speed.
        # The lowest key goes first in the queue. Its first number comes from the site's order, and
        # its second breaks ties.
        self.key = key
        self.lead = 0  # A placeholder may hold its nodes idle for this part of its duration.
        self.is_counted = True  # Forecasts of other jobs' waits take this job into account.
        # A blocked job still lacks its input, or its home's permission to start.
        self.is_blocked = False
        self.end: int | None = None  # Once the job starts, this is its start plus its duration.

        # These fields are used only at a site with named nodes.
        self.fit: Fit | None = None
        self.shapes = _NO_SHAPES
        # This is the group of the job's partition. Jobs in different groups never compete for a
        # node.
        self.group = 0
        self.shares: NodeShares = ()  # This is empty until the job has nodes.
        self.is_pinned = False  # The job has started, and can resume only on the same nodes.

        # These fields decide the job's place in the queue.
        self.queue = OPEN_QUEUE
        self.priority = 0.0  # This is the part of the job's score that does not change.
        self.urgency = 0.0  # The job may preempt jobs that have a lower urgency.
        self.tier = 0.0  # This is the priority tier of the job's partition.
        self.rank = 0.0  # This is the value of the site's `rank` expression for the job.
        self.node_share = 0.0  # The job needs this fraction of the site's named nodes.
        self.accounts: tuple[Account, ...] = ()
        # This has a bit set for each account that the job would take past its share. The highest
        # bit is that of the job's virtual organization (VO).
        self.over_share = 0

        # These fields say what may hold the job back.
        self.claims: Claims = ()  # The job takes these amounts of the caps of the site's agreement.
        # The job takes these amounts of the limits on running jobs. A job that has reached such a
        # limit holds up no other job.
        self.limits: Claims = ()
        # The job counts towards these limits, but they bind only other jobs.
        self.counts_towards: Claims = ()
        # How much the job takes of these limits depends on which nodes it gets. They are the limits
        # on named nodes, and those on CPUs if some nodes would give the job more CPUs than others.
        # Each is paired with whether it binds this job.
        self.node_limits: tuple[tuple[Limit, bool], ...] = ()
        self.limit_check: LimitCheck | None = None
        self.most_slots = NEVER  # The job's limits let it grow to this many slots.
        self.own_lane = NOWHERE  # This is the lane of the advance reservation that the job names.

        # These fields hold the job's lane, and the slots and the rate that it has had from the time
        # `since`. `served` is the work that it had done by then, as time at full rate.
        self.lane = NOWHERE
        self.slots = self.rate = self.since = self.served = 0
        # The job has run at other than the full rate, so its time limit no longer ends exactly at
        # `end`.
        self.is_disturbed = False

        # These fields are notes that `Waiting` and the passes keep on a waiting job.
        self.is_waiting = False
        self.number = 0  # This is the number that fair share knows the job's user by.
        self.charge = 0.0  # The rest of the job would add this much to its user's use.
        self.work = 0.0  # Forecasts count the job as this much slot-time.
        self.looked_at = 0  # This is the number of the last pass whose lookahead reached the job.

        # These fields hold the job's bookings in the plan.
        self.hold = _UNBOOKED  # This is the job's booking while it is on nodes.
        self.booking: Booking | None = None  # This is the job's reservation.
        self.promise: Booking | None = None  # Later passes must keep this reservation.
        self.last_start = -1  # This is the start that the last search of named nodes found.
        self.forecast = _UNBOOKED  # This is valid while the plan holds the last forecast.

    @property
    def allocation(self) -> Allocation:
        return Allocation(self.width, self.shares)

    @property
    def terms(self) -> Terms:
        return self.job.terms or PLAIN

    @property
    def user(self) -> User:
        return self.job.home, self.terms.user

    @property
    def is_on_nodes(self) -> bool:
        return self.lane != NOWHERE

    def can_run_on(self, slots: int, down: tuple[int, ...]) -> bool:
        """Whether it could start on an empty machine with that many slots, and those nodes down."""
        if self.width > slots:
            return False
        if not down or self.fit is None:
            return True
        if self.is_pinned:
            return set(down).isdisjoint([share[0] for share in self.shares])
        return self.fit.fits_without(down)

    def seat(self, shares: NodeShares, machine: Machine) -> None:
        """Give the job these nodes, and set its width, claims and time limit to match them.

        With no shares, the job gets back the values that it had before it was given nodes.
        """
        assert self.fit is not None
        self.shares = shares = self.fit.trimmed(shares)
        self.width = sum([share[1] for share in shares]) or self.fit.cpus
        for limit, binds in self.node_limits:
            if limit.what == "cpus" and binds:
                self.limits = _with_amount(self.limits, limit, min(self.width, limit.most[0]))
            elif limit.what == "cpus":
                self.counts_towards = _with_amount(self.counts_towards, limit, self.width)
        if machine.cluster and machine.cluster.has_speeds:
            self.duration = machine.duration(self.job, self.job.estimate, shares) + self.lead

    def start(self, now: int) -> None:
        self.end = now + self.duration
        self.pace(now, self.width, FULL_RATE)

    def pace(self, now: int, slots: int, rate: int) -> None:
        self.served, self.since, self.slots, self.rate = self.served_at(now), now, slots, rate
        self.is_disturbed = self.is_disturbed or rate != FULL_RATE

    def served_at(self, now: int) -> int:
        if not self.rate:
            return self.served
        if self.rate == FULL_RATE:
            return self.served + now - self.since
        return self.served + _work_in(now - self.since, self.rate)

    def pace_until(self, now: int) -> float:
        """Return the work that the job has done, divided by the time since it started."""
        assert self.end is not None
        took = now - self.end + self.duration
        return self.served_at(now) / took if took else 1.0

    def left_at(self, now: int) -> int:
        """Return how much of the job's time limit is left.

        The result is at least 1, since a slowed job holds its nodes until it is known to have
        ended.
        """
        return max(1, self.duration - self.served_at(now))


def _with_amount(claims: Claims, limit: Limit, amount: int) -> Claims:
    return tuple([(one, amount if one == limit else old) for one, old in claims])


def _work_in(time: int, rate: int) -> int:
    """Return the work done in that time. It has no C types, as the product can pass 64 bits."""
    return time * rate // FULL_RATE
