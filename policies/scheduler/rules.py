"""How a site's scheduler is set up. docs/simulate/batch.md explains each rule. Times are microseconds."""

from collections.abc import Iterator
from enum import IntEnum

from msgspec import Struct, field

from peergrid.policies.model.accounting import Accounting
from peergrid.policies.model.timebase import DAY, MINUTE, NEVER

SCORED_ORDERS = ("priority", "fairshare")  # these change with time
TREE_MODES = ("tree", "classic", "depth-oblivious")  # Slurm's, which count use by account
FAIRSHARE_MODES = ("decay", "equal", "up-down", *TREE_MODES)
BID_DEPTH = 1000
Amounts = dict[str, float]  # by resource, as billing.py names them
BACKFILLS = ("none", "greedy", "easy", "conservative")


class DepthLimit(IntEnum):
    """A key of `[scheduler]` that bounds a look into a queue. Histories store these numbers."""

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
        start, end = next(self.spans(now, NEVER), (NEVER, NEVER))
        return start if start > now else end


class Reservation(Struct, frozen=True):
    name: str
    window: Window
    slots: int
    nodes: tuple[int, ...] = ()  # where they are named


class Owners(Struct, frozen=True):
    window: Window
    nodes: int
    chance: float = 1.0
    guests: str = "suspend"
    guest_speed: float = 0.1


class PriorityPeriod(Struct, frozen=True):
    window: Window
    priority: float
    queue: str | None = None
    max_time: int | None = None

    def covers(self, queues: tuple[str, str], duration: int) -> bool:
        """`queues` are the one that a job has joined, and the one that it named."""
        return self.queue in (None, *queues) and duration <= (self.max_time or duration)


class Weights(Struct, frozen=True):
    static: float = 1.0
    age: float = 0.0
    size: float = 0.0
    expansion: float = 0.0
    fairshare: float = 0.0
    shares: float = 1.0
    resources: Amounts = field(default_factory=dict)


class Rules(Struct, frozen=True):
    order: str = "fcfs"
    backfill: str = "easy"
    depth: int = 1  # under EASY, how many blocked jobs get a reservation
    lookahead: int | None = None  # how many jobs backfilling looks at in a pass
    lookahead_per_user: int | None = None
    bid_depth: int = BID_DEPTH  # with more jobs ahead, a forecast goes by their work alone
    window: int | None = None  # none is made further ahead
    backfill_interval: int = 0  # the least time from one pass that backfills to the next
    reserve_whole_nodes: bool = False
    ageing: int | None = None  # jobs that have waited this long go first, oldest first
    predict: bool = False
    has_malleable_jobs: bool = False
    rank: str = ""
    weights: Weights = Weights()
    max_age: int | None = None  # beyond it, waiting adds no more priority
    user_priority: dict[str, float] = field(default_factory=dict)
    periods: tuple[PriorityPeriod, ...] = ()
    fairshare: str = "decay"
    half_life: int = DAY
    dampening: float = 1.0
    billing: dict[str, Amounts] = field(default_factory=dict)  # by partition; "" is for all others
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
        """With reservations to keep, a job must fit even if every layer fills up later."""
        return self.layers if self.reservations else 1

    @property
    def has_calendar(self) -> bool:
        """Whether the time alone can call for a pass."""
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
        """Whether they are an order by arrival or length, with plain backfilling, and no more."""
        steps = self.rank, self.reservations, self.tiling, self.owners, self.reserve_whole_nodes
        is_usual = self.backfill != "greedy" and self.sharing == "space"
        is_usual &= self.depth == 1 and not (self.window or self.backfill_interval)
        is_usual &= not (self.lookahead or self.lookahead_per_user)
        is_fixed = self.order not in SCORED_ORDERS and not self.can_change_running_jobs
        return is_usual and is_fixed and not any(steps)
