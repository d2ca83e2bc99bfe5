"""`peergrid.Policy`: a protocol that only picks whom to ask and who wins. See docs/extend/own-policies.md.

It is wrapped and does not inherit, so that no method of a user's can be taken for a newer hook.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from .api import OwnProtocol
from .code import Misstep, chosen_bid
from .messages import on
from .site import SiteHandle
from .views import Bid, JobView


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
            raise Misstep(f"told {partner!r}, which is not a partner of {self.name}")
        self._site.send(partner, News(news))


class Policy:
    """Override what you need. Each site makes its own instance, and a new one after a restart."""

    site: PolicySite  # set before `__init__` is called

    def ask(self, job: JobView, home: Bid | None) -> Sequence[str]:
        """The partners to ask for bids; none keeps the job. `home` is None if it does not fit."""
        return () if home and home.wait <= self.site.threshold else self.site.some_partners()

    def choose(self, job: JobView, bids: Sequence[Bid]) -> Bid:
        """The winner. Home's own bid comes first, if it has one."""
        return min(bids, key=lambda bid: bid.response)

    def load_changed(self) -> None:
        """A job was queued, started or ended at this site."""

    def heard(self, partner: str, news: Any) -> None:
        """A partner has told this site something."""


class PolicyAsProtocol(OwnProtocol):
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

    def _ask(self, job: JobView) -> None:
        site, own = self.site, self.site.forecast(job)
        names = self.policy.ask(job, own)
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise Misstep(f"asked {names!r}: return a list of partners' names")
        asked = [name for name in names if name != site.name]
        partners = set(site.partners) if asked else set()
        for name in asked:
            if not isinstance(name, str) or name not in partners:
                raise Misstep(f"asked {name!r}, which is not a partner of {site.name}")
        if own and not asked:
            site.keep(job)
        else:
            site.ask(job, asked)

    def _choose(self, job: JobView, bids: Sequence[Bid]) -> Bid:
        return bids[chosen_bid(self.policy.choose(job, list(bids)), bids)]


def as_protocol(policy: type[Policy]) -> type[OwnProtocol]:
    return type(policy.__name__, (PolicyAsProtocol,), {"kind": policy})
