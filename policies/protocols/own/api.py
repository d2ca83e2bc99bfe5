"""The classes that users extend. docs/extend/own-protocols.md is their manual."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from .peer import PeerHandle
from .site import SiteHandle
from .views import Bid, JobOutcome, JobView


class OwnService:
    """`peergrid.Service`: a peer that a protocol adds. It runs no jobs."""

    peer: PeerHandle  # these two are set before `__init__` is called
    params: Any

    metrics: ClassVar[Mapping[str, str]] = {}  # they are added to its protocol's


class OwnProtocol:
    """`peergrid.Protocol`. Each site makes its own instance, and a new one after a restart.

    Override what you need. What you leave out is as in `sender`.
    """

    site: SiteHandle  # these two are set before `__init__` is called
    params: Any

    services: ClassVar[Mapping[str, type[OwnService]]] = {}  # by name
    metrics: ClassVar[Mapping[str, str]] = {}  # counters and series: each name with its unit
    patience: ClassVar[float] = 86_400  # a job with no site for this long is placed as by `sender`

    @dataclass(frozen=True)
    class Params:
        """The keys of `[grid.params]`, with their types and defaults."""

    def place(self, job: JobView) -> None:
        """One of this site's jobs needs a site. It stays unplaced until you give it one."""
        own = self.site.forecast(job)
        if own and own.wait <= self.site.threshold:
            self.site.keep(job)
        else:
            self.site.ask(job)

    def choose(self, job: JobView, bids: Sequence[Bid]) -> Bid | None:
        """The winner, or None to leave the job unplaced. Home's own bid comes first."""
        return min(bids, key=lambda bid: bid.response)

    def bid(self, job: JobView, bid: Bid) -> Bid | None:
        """This site's answer to an `ask`: its true forecast, a changed copy, or None."""
        return bid

    def spare(self, thief: str, jobs: Sequence[JobView]) -> JobView | None:
        """The answer to a `steal`: one of these, which wait here and fit the thief, or None."""
        return jobs[0]

    def returned(self, job: JobView, site: str) -> None:
        """That site could not take the job, fell silent or gave it back. `place` comes next."""

    def ended(self, job: JobView, outcome: JobOutcome) -> None:
        """One of this site's jobs has its outcome, wherever it ran."""

    def load_changed(self) -> None:
        """A job was queued, started or ended at this site."""
