"""A job in a scheduler, or a placeholder for one. Only the scheduler changes it."""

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

User = tuple[int, str]  # A user is a name at one home.
by_key = attrgetter("key")


class Booking:
    """A job's place in a plan."""

    start: int
    end: int
    lane: int
    shares: NodeShares
    # A forecast's booking also says what it rests on, so that the next forecast can keep it.
    not_before: int
    is_capped: bool

    @staticmethod
    def of(start: int, end: int, lane: int, shares: NodeShares) -> "Booking":
        """Unlike a constructor, this can be called with C numbers."""
        booking = Booking()
        booking.start, booking.end, booking.lane, booking.shares = start, end, lane, shares
        return booking


_UNBOOKED = Booking.of(0, 0, NOWHERE, ())
_NO_SHAPES: list[Shape] = []


class LimitCheck:
    """Whether jobs were at a limit. Like jobs share one check, since thousands may wait."""

    def __init__(self) -> None:
        self.version = -1  # of the plan that it holds for
        self.duration = 0  # of the job that was checked
        self.is_at_limit = False


class Entry:
    """All that a scheduler knows of one job. The comments on its fields group them."""

    def __init__(self, job: Job, width: int, duration: int, key: tuple[float, int]) -> None:
        self.job = job
        self.submit: float = job.submit
        self.width = width  # the slots that it is planned with
        self.duration = duration  # its time limit at this site's speed
        self.key = key  # its fixed place in the order, and then its turn: the lowest goes first
        self.lead = 0  # of a placeholder's duration, the time for which it may hold nodes idle
        self.is_counted = True  # in forecasts
        self.is_blocked = False  # It lacks its grant or its input.
        self.end: int | None = None  # set when it starts, to that time plus its duration

        # Where nodes are named:
        self.fit: Fit | None = None
        self.shapes = _NO_SHAPES
        self.group = 0  # of its partition. Jobs in different groups never compete for a node.
        self.shares: NodeShares = ()  # once it has nodes
        self.is_pinned = False  # It has started, and can go on only on those nodes.

        # What orders it:
        self.queue = OPEN_QUEUE
        self.priority = 0.0  # the part of its score that does not change
        self.urgency = 0.0  # It may preempt jobs that have less.
        self.tier = 0.0  # of its partition
        self.rank = 0.0  # how much the site wants it
        self.node_share = 0.0  # of the site's named nodes, the share that it needs
        self.accounts: tuple[Account, ...] = ()
        self.over_share = 0  # a bit for each account whose share it would pass, the VO's highest

        # What holds it back:
        self.claims: Claims = ()  # on the caps of the site's agreement
        self.limits: Claims = ()  # on running jobs. A job at one of these holds up no other.
        self.counts_towards: Claims = ()  # limits that do not bind it, but bind other jobs
        # Each limit of which the job's nodes decide how much it takes, and whether it binds this
        # job. Those are limits on named nodes, and on CPUs if some nodes would give it more.
        self.node_limits: tuple[tuple[Limit, bool], ...] = ()
        self.limit_check: LimitCheck | None = None
        self.most_slots = NEVER  # that its limits let it grow to
        self.own_lane = NOWHERE  # that of the advance reservation which it names

        # What the backend was last told, and the service that the job had received by then:
        self.lane = NOWHERE
        self.slots = self.rate = self.since = self.served = 0
        self.is_disturbed = False  # Its rate has changed, which rounds its limit up.

        # What `Waiting` notes of it:
        self.is_waiting = False
        self.number = 0  # its user's, in fair share
        self.charge = 0.0  # what the rest of it would add to its user's use
        self.work = 0.0  # the slot-time that forecasts count
        self.looked_at = 0  # the number of the last pass whose lookahead reached it

        # Its places in the plan:
        self.hold = _UNBOOKED  # while it is on nodes
        self.booking: Booking | None = None  # its reservation
        self.promise: Booking | None = None  # the reservation that later passes are to keep
        self.last_start = -1  # that was found for it on named nodes
        self.forecast = _UNBOOKED  # while the last forecast's bookings include it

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
        """Its nodes settle its width, its claims and its time limit. Without any, it is as new."""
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
        """The work that it has done since it started, over the time that has passed."""
        assert self.end is not None
        took = now - self.end + self.duration
        return self.served_at(now) / took if took else 1.0

    def left_at(self, now: int) -> int:
        """Of its limit. One that was slowed holds its nodes until it is known to have ended."""
        return max(1, self.duration - self.served_at(now))


def _with_amount(claims: Claims, limit: Limit, amount: int) -> Claims:
    return tuple([(one, amount if one == limit else old) for one, old in claims])


def _work_in(time: int, rate: int) -> int:
    """This has no C types, since the product can pass 64 bits."""
    return time * rate // FULL_RATE
