"""The public types of docs/own-policies.md. Sites are names, times seconds, and sizes bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, Protocol


@dataclass(frozen=True, slots=True, kw_only=True)
class JobView:
    """`peergrid.Job`: what a scheduler knows of a job. Its true run time is not among that."""

    id: int  # unique in the grid
    home: str
    submit: float
    cpus: int
    estimate: float
    memory: int
    input: int
    output: int
    user: str
    account: str
    queue: str
    priority: float
    gpus: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Bid:
    """What a site that fits a job expects for it."""

    site: str
    wait: float
    response: float  # the wait, the run at this site's speed, and the transfers
    transfer: float  # of the input
    utilization: float
    cpus: int
    speed: float
    price: float  # of a CPU-second; like carbon, the mean over the forecast run
    run: float = 0.0  # the job's estimate at this site's speed
    energy: float | None = None  # the kWh that the job adds to idling, if the site states watts
    carbon: float | None = None  # grams a kWh, if the site states them


class PolicySite(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def partners(self) -> Sequence[str]: ...

    @property
    def now(self) -> float: ...

    @property
    def utilization(self) -> float: ...

    @property
    def threshold(self) -> float: ...

    @property
    def random(self) -> Random: ...

    def tell(self, partner: str, news: object) -> None:
        """Send plain data to a partner's `heard`. Like any message, it takes time or gets lost."""


class Policy:
    """Override what you need. Each site makes its own instance, and a new one after a restart."""

    site: PolicySite  # set before `__init__` is called

    def ask(self, job: JobView, home: Bid | None) -> Sequence[str]:
        """The partners to ask for bids; none keeps the job. `home` is None if it does not fit."""
        return () if home and home.wait <= self.site.threshold else self.site.partners

    def choose(self, job: JobView, bids: Sequence[Bid]) -> Bid:
        """The winner. Home's own bid comes first, if it has one."""
        return min(bids, key=lambda bid: bid.response)

    def load_changed(self) -> None:
        """A job was queued, started or ended at this site."""

    def heard(self, partner: str, news: Any) -> None:
        """A partner has told this site something."""
