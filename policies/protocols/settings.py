"""The grid-wide settings that every peer shares. Times are microseconds."""

from msgspec import Struct

from peergrid.policies.model.timebase import HOUR, MINUTE, SECOND


class Settings(Struct, frozen=True):
    policy: str = "sender"
    threshold: int = MINUTE
    fanout: int = 0
    bid_timeout: int | None = None
    reoffer: int | None = None
    max_hops: int = 3
    placeholders: int = 3
    service_time: int = 0
    interval: int = 5 * MINUTE
    free_below: float = 0.7
    hold: int = HOUR
    data_aware: bool = True
    partners: str = "graph"
    discovery: str = "push"
    selector: str = "art"
    branching: int = 4
    lease: int = 40 * MINUTE
    max_replans: int = 4
    replicas: int = 2  # the most copies that a site's journal gets
    brokers: int = 1
    mapping: str = "none"
    batch: int = 0
    steps: int = 5000
    strategy: str = "cost"
    has_deadlines_or_budgets: bool = False
    reschedule: int | None = None
    move_cost: int = MINUTE
    coallocate: bool = False
    coallocation_overhead: float = 0.25
    slack: int = SECOND  # allowed for an answer, on top of its time in transit
    # Real time limits say little, so a job that was to start at once is recalled if it has not.
    second_look: int | None = None
    # These sites bid a batch system's estimate, which is too rough to bind a job by.
    batch_sites: frozenset[int] = frozenset()
    is_stepped: bool = False  # the caller of a simulation has a say in each auction's winner

    def timeout(self, latency: int) -> int:
        """How long to wait for an answer from a peer that is `latency` away."""
        # The question and the answer must each be served, perhaps behind a few others.
        serving = 8 * self.service_time
        return 4 * latency + (serving if serving > self.slack else self.slack)

    @property
    def has_slow_peers(self) -> bool:
        """If so, one that is silent may only be swamped, and is given more time."""
        return 8 * self.service_time > self.slack
