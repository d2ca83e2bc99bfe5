"""The `[grid]` keys of a scenario, as every peer is given them. Times are microseconds.

`Settings` has a field for each key that the site itself, or more than one protocol, reads. A
protocol or layer keeps the keys that it alone reads in a small struct in its own file, such as
`LateSettings` in `late.py`. The scenario's `GridTable` takes its defaults from these fields.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

from msgspec import Struct

from peergrid.policies.model.timebase import HOUR, MINUTE, SECOND

OwnSettings = TypeVar("OwnSettings", bound=Struct)


class Settings(Struct, frozen=True):
    """The settings that all the peers of a grid share."""

    policy: str = "sender"
    threshold: int = MINUTE
    fanout: int = 0
    bid_timeout: int | None = None
    reoffer: int | None = None
    max_hops: int = 3
    service_time: int = 0
    interval: int = 5 * MINUTE
    hold: int = HOUR
    data_aware: bool = True
    partners: str = "graph"
    selector: str = "art"
    lease: int = 40 * MINUTE
    max_replans: int = 4
    replicas: int = 2
    failover: int | None = None
    move_cost: int = MINUTE
    coallocate: bool = False
    # The values of the keys that belong to one protocol or layer. They are read through `of`.
    other_keys: Mapping[str, Any] = {}

    # The remaining fields are not keys of a scenario. They are worked out when a grid is set up.
    has_deadlines_or_budgets: bool = False
    has_site_budgets: bool = False
    slack: int = SECOND  # An answer is allowed this long, on top of its time in transit.
    # The time limits of real jobs say little about their run times. So in a live grid, a job that
    # was to start at once is recalled if it has not started after this long.
    second_look: int | None = None
    # These sites bid a batch system's estimate of the wait, which is too rough to choose a job's
    # site by.
    batch_sites: frozenset[int] = frozenset()
    is_stepped: bool = False  # The caller of a `Simulation` may pick the winner of each auction.

    def of(self, kind: type[OwnSettings]) -> OwnSettings:
        """Return one protocol's or layer's own settings, with its defaults for any not given."""
        given = self.other_keys
        return kind(**{key: given[key] for key in kind.__struct_fields__ if key in given})

    def timeout(self, latency: int) -> int:
        """How long to wait for an answer from a peer that is `latency` away."""
        # The question and the answer must each be served, perhaps behind a few others.
        serving = 8 * self.service_time
        return 4 * latency + (serving if serving > self.slack else self.slack)

    @property
    def has_slow_peers(self) -> bool:
        """Whether a silent peer may only be swamped with messages, and so deserves more time."""
        return 8 * self.service_time > self.slack
