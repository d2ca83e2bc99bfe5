"""How a site's scheduler is set up.

Most fields have the name of a key of `[scheduler]`, and docs/simulate/batch.md explains those.
Times are microseconds.
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cached_property

from msgspec import Struct, field

from peergrid.policies.model.accounting import Accounting
from peergrid.policies.model.timebase import DAY, MINUTE, NEVER

# Under these orders, a job's place changes with time.
SCORED_ORDERS = ("priority", "fairshare")
# These modes are Slurm's, and count use by account.
TREE_MODES = ("tree", "classic", "depth-oblivious")
FAIRSHARE_MODES = ("decay", "equal", "up-down", *TREE_MODES)
BID_DEPTH = 1000
# Amounts are kept by resource, as billing.py names them.
Amounts = dict[str, float]
BACKFILLS = ("none", "greedy", "easy", "conservative")


class DepthLimit(IntEnum):
    """A key of `[scheduler]` that limits how far a queue is read. Histories store the numbers."""

    BID_DEPTH = 1


class Window(Struct, frozen=True):
    """A span of time, which may recur."""

    at: int
    duration: int
    every: int | None = None

    def spans(self, since: int, until: int) -> Iterator[tuple[int, int]]:
        """The occurrences that are not over at `since`, and begin before `until`."""
        start, step = self.at, self.every or NEVER
        if since >= start + self.duration:
            start += step * ((since - start - self.duration) // step + 1)
        while start < until:
            yield start, start + self.duration
            start += step

    def span_at(self, now: int) -> tuple[int, int] | None:
        return next(self.spans(now, now + 1), None)

    def next_edge(self, now: int) -> int:
        if not self.every:  # A site may have hundreds of these, and each pass asks them all.
            end = self.at + self.duration
            return self.at if self.at > now else end if end > now else NEVER
        start, end = next(self.spans(now, NEVER), (NEVER, NEVER))
        return start if start > now else end


class Reservation(Struct, frozen=True):
    """An advance reservation. Only jobs that name it as their queue may run inside it.

    Reservations with the same name act as one, whose nodes change over time.
    """

    name: str
    window: Window
    slots: int
    # At a site with named nodes, the reservation takes these nodes.
    nodes: tuple[int, ...] = ()


def names_of(reservations: Iterable[Reservation]) -> tuple[str, ...]:
    """The names that jobs may ask for, each once. A plan has a lane for each, in this order."""
    return tuple(dict.fromkeys(one.name for one in reservations if one.name))


class Owners(Struct, frozen=True):
    """When the owners of some nodes may take them back, and what becomes of the jobs there."""

    window: Window
    nodes: int
    chance: float = 1.0
    guests: str = "suspend"
    guest_speed: float = 0.1


class PriorityPeriod(Struct, frozen=True):
    """A recurring span of time in which some jobs have more priority."""

    window: Window
    priority: float
    queue: str | None = None
    max_time: int | None = None

    def covers(self, queues: tuple[str, str], duration: int) -> bool:
        """Whether the period applies to a job this long that joined or named these queues."""
        return self.queue in (None, *queues) and duration <= (self.max_time or duration)


class Weights(Struct, frozen=True):
    """How much each term of a job's score counts."""

    static: float = 1.0
    age: float = 0.0
    size: float = 0.0
    expansion: float = 0.0
    fairshare: float = 0.0
    shares: float = 1.0
    resources: Amounts = field(default_factory=dict)


class Rules(Struct, frozen=True, dict=True):
    """All the settings of one site's scheduler."""

    order: str = "fcfs"
    backfill: str = "easy"
    # Under EASY, this many of the jobs that cannot start get a reservation.
    depth: int = 1
    # In one pass, backfilling looks at no more jobs than this, in all and of each user.
    lookahead: int | None = None
    lookahead_per_user: int | None = None
    # If more jobs than this are ahead, a forecast adds up their work instead of planning each job.
    bid_depth: int = BID_DEPTH
    # No reservation is made further ahead than this.
    window: int | None = None
    # This is the least time from one pass that backfills to the next.
    backfill_interval: int = 0
    reserve_whole_nodes: bool = False
    # Jobs that have waited this long go first, the oldest before the others.
    ageing: int | None = None
    predict: bool = False
    has_malleable_jobs: bool = False
    rank: str = ""
    weights: Weights = Weights()
    # Waiting for longer than this adds no more priority.
    max_age: int | None = None
    user_priority: dict[str, float] = field(default_factory=dict)
    periods: tuple[PriorityPeriod, ...] = ()
    fairshare: str = "decay"
    half_life: int = DAY
    dampening: float = 1.0
    # The weights are by partition, and "" stands for all partitions that have none of their own.
    billing: dict[str, Amounts] = field(default_factory=dict)
    billing_rule: str = "sum"
    unnormalized: tuple[str, ...] = ()
    accounting: Accounting = Accounting()
    user_shares: dict[str, float] = field(default_factory=dict)
    preempt: str = "none"
    checkpoint: int | None = None
    protected_nodes: int = 0
    reservations: tuple[Reservation, ...] = ()
    sharing: str = "space"
    tiling: bool = False
    slots: int = 2
    quantum: int = MINUTE
    switch_cost: int = 0
    skew: int = 0
    parallel_slowdown: float = 2.0
    owners: Owners | None = None

    @cached_property
    def recurring_reservations(self) -> list[Reservation]:
        return [reservation for reservation in self.reservations if reservation.window.every]

    @cached_property
    def single_edges(self) -> list[int]:
        """The starts and ends of the one-off reservations, in order. There may be hundreds."""
        windows = [one.window for one in self.reservations if not one.window.every]
        return sorted(edge for one in windows for edge in (one.at, one.at + one.duration))

    @property
    def reservations_a_pass(self) -> int:
        """How many of the jobs that cannot start get a reservation, in each group of partitions."""
        return {"easy": self.depth, "conservative": NEVER}.get(self.backfill, 0)

    @property
    def layers(self) -> int:
        """How many jobs may share a node in time."""
        return self.slots if self.sharing in ("gang", "independent") else 1

    @property
    def stretch(self) -> int:
        """How many times its duration a job is planned for.

        A job must end before an advance reservation even if every layer of time sharing fills up
        later.
        """
        return self.layers if self.reservations else 1

    @property
    def has_calendar(self) -> bool:
        """Whether the mere passing of time can make the scheduler go through its queue again."""
        return bool(self.reservations or self.periods or self.owners or self.backfill_interval)

    @property
    def changes_paces(self) -> bool:
        """Whether a job that is on nodes may run slower or faster than it was planned to."""
        return self.layers > 1 or self.has_malleable_jobs or self.owners is not None

    @property
    def can_change_running_jobs(self) -> bool:
        return self.preempt != "none" or self.layers > 1 or self.has_malleable_jobs

    @property
    def are_basic(self) -> bool:
        """Whether the rules use only a fixed order and plain backfilling, with no other feature."""
        steps = self.rank, self.reservations, self.tiling, self.owners, self.reserve_whole_nodes
        is_usual = self.backfill != "greedy" and self.sharing == "space"
        is_usual &= self.depth == 1 and not (self.window or self.backfill_interval)
        is_usual &= not (self.lookahead or self.lookahead_per_user)
        is_fixed = self.order not in SCORED_ORDERS and not self.can_change_running_jobs
        return is_usual and is_fixed and not any(steps)
