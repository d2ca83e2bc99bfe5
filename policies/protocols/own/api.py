"""The classes that users extend. docs/extend/own-protocols.md is their manual."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar

from .code import UsageError, chosen_bid
from .handles import PeerHandle, SiteHandle
from .messages import on
from .views import Bid, Job, Outcome


class Service:
    """`peergrid.Service`: a peer that a protocol adds. It runs no jobs."""

    peer: PeerHandle  # these two are set before `__init__` is called
    params: Any

    metrics: ClassVar[Mapping[str, str]] = {}  # they are added to its protocol's


class Protocol:
    """`peergrid.Protocol`. Each site makes its own instance, and a new one after a restart.

    Override what you need. What you leave out is as in `sender`.
    """

    site: SiteHandle  # these two are set before `__init__` is called
    params: Any

    services: ClassVar[Mapping[str, type[Service]]] = {}  # by name
    metrics: ClassVar[Mapping[str, str]] = {}  # counters and series: each name with its unit
    patience: ClassVar[float] = 86_400  # a job with no site for this long is placed as by `sender`

    @dataclass(frozen=True)
    class Params:
        """The keys of `[grid.params]`, with their types and defaults."""

    def place(self, job: Job) -> None:
        """One of this site's jobs needs a site. It stays unplaced until you give it one."""
        own = self.site.forecast(job)
        if own and own.wait <= self.site.threshold:
            self.site.keep(job)
        else:
            self.site.ask(job)

    def choose(self, job: Job, bids: Sequence[Bid]) -> Bid | None:
        """The winner, or None to leave the job unplaced. Home's own bid comes first."""
        return min(bids, key=lambda bid: bid.response)

    def bid(self, job: Job, bid: Bid) -> Bid | None:
        """This site's answer to an `ask`: its true forecast, a changed copy, or None."""
        return bid

    def spare(self, thief: str, jobs: Sequence[Job]) -> Job | None:
        """The answer to a `steal`: one of these, which wait here and fit the thief, or None."""
        return jobs[0]

    def returned(self, job: Job, site: str) -> None:
        """That site could not take the job, fell silent or gave it back. `place` comes next."""

    def ended(self, job: Job, outcome: Outcome) -> None:
        """One of this site's jobs has its outcome, wherever it ran."""

    def load_changed(self) -> None:
        """A job was queued, started or ended at this site."""


@dataclass
class News:
    news: Any


class PolicySite:
    def __init__(self, site: SiteHandle) -> None:
        self.name: str = site.name
        self.threshold: float = site.threshold
        self.random: Random = site.random
        self.some_partners = site.some_partners
        self._site = site

    @property
    def partners(self) -> Sequence[str]:
        return self._site.partners

    @property
    def now(self) -> float:
        return self._site.now

    @property
    def utilization(self) -> float:
        return self._site.utilization

    def tell(self, partner: str, news: object) -> None:
        """Send plain data to a partner's `heard`. Like any message, it takes time or gets lost."""
        if partner not in self.partners:
            raise UsageError(f"told {partner!r}, which is not a partner of {self.name}")
        self._site.send(partner, News(news))


class Policy:
    """Override what you need. Each site makes its own instance, and a new one after a restart."""

    site: PolicySite  # set before `__init__` is called

    def ask(self, job: Job, home: Bid | None) -> Sequence[str]:
        """The partners to ask for bids; none keeps the job. `home` is None if it does not fit."""
        return () if home and home.wait <= self.site.threshold else self.site.some_partners()

    def choose(self, job: Job, bids: Sequence[Bid]) -> Bid:
        """The winner. Home's own bid comes first, if it has one."""
        return min(bids, key=lambda bid: bid.response)

    def load_changed(self) -> None:
        """A job was queued, started or ended at this site."""

    def heard(self, partner: str, news: Any) -> None:
        """A partner has told this site something."""


class PolicyAsProtocol(Protocol):
    kind: type[Policy]

    def __init__(self) -> None:
        self.policy = policy = object.__new__(self.kind)
        policy.site = PolicySite(self.site)
        self.kind.__init__(policy)
        # What the policy leaves out must be left out here too, so that it is `sender`'s.
        for theirs, ours in (("ask", "place"), ("choose", "choose")):
            if getattr(getattr(policy, theirs), "__func__", None) is not getattr(Policy, theirs):
                setattr(self, ours, getattr(self, f"_{theirs}"))

    def load_changed(self) -> None:
        self.policy.load_changed()

    @on(News)
    def heard(self, partner: str, news: News) -> None:
        self.policy.heard(partner, news.news)

    def _ask(self, job: Job) -> None:
        site, own = self.site, self.site.forecast(job)
        names = self.policy.ask(job, own)
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise UsageError(f"asked {names!r}: return a list of partners' names")
        asked = [name for name in names if name != site.name]
        partners = set(site.partners) if asked else set()
        for name in asked:
            if not isinstance(name, str) or name not in partners:
                raise UsageError(f"asked {name!r}, which is not a partner of {site.name}")
        if own and not asked:
            site.keep(job)
        else:
            site.ask(job, asked)

    def _choose(self, job: Job, bids: Sequence[Bid]) -> Bid:
        return bids[chosen_bid(self.policy.choose(job, list(bids)), bids)]


def as_protocol(policy: type[Policy]) -> type[Protocol]:
    return type(policy.__name__, (PolicyAsProtocol,), {"kind": policy})
