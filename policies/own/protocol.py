"""Runs a user's `Policy` as a sender-initiated one, whose invitations and winners it decides."""

from collections.abc import Iterable, Sequence

from msgspec import msgpack

from peergrid.policies.job import Job
from peergrid.policies.message import Message
from peergrid.policies.protocols.bidding import Auction, Ranking
from peergrid.policies.protocols.interface import SiteView
from peergrid.policies.protocols.quote import Quote
from peergrid.policies.protocols.sender import Sender
from peergrid.policies.timebase import SECOND
from .api import Policy


class News(Message, frozen=True):
    content: bytes  # packed even inside one host, so that sites never share an object


class OwnPolicy(Sender):
    def __init__(self, site: SiteView) -> None:
        super().__init__(site)
        self.handlers[News] = self._on_news
        code = site.own_code("policy")
        assert code
        self._code, self._view = code, _UsersSite(site, code.names)
        self._own: Policy = object.__new__(code.target)
        self._own.site = self._view

    def start(self, restarted: bool) -> None:
        self._code.call(None, type(self._own).__init__, self._own)

    def place(self, job: Job, avoid: int | None) -> None:
        self.call_off(job.id)
        quote = self.site.quote(job)
        invited = self._code.call(job, self._invited, job, quote)
        if quote and not invited:
            self.site.home.award(job, self.site.id)
        else:
            self.auction(job, invited)

    def choose(self, auction: Auction) -> tuple[int, int | None, Ranking]:
        code, job, home = self._code, auction.job, self.site.id
        sites = sorted(auction.quotes, key=lambda site: (site != home, site))
        bids = [
            code.bid(job, self.now, s, auction.quotes[s], self.awarded_since(auction, s))
            for s in sites
        ]
        winner = sites[code.choice(self._own.choose, job, bids)]
        responses = [(s, round(bid.response * SECOND)) for s, bid in zip(sites, bids, strict=True)]
        return winner, None, sorted(responses, key=lambda bid: bid[1])

    def load_changed(self) -> None:
        self._code.call(None, self._own.load_changed)

    def _on_news(self, sender: int, news: News) -> None:
        partner = self._code.names[sender]
        self._code.call(None, self._own.heard, partner, msgpack.decode(news.content))

    def _invited(self, job: Job, quote: Quote | None) -> list[int]:
        code = self._code
        names = self._own.ask(
            code.job(job), code.bid(job, self.now, self.site.id, quote) if quote else None
        )
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise code.error(job, f"asked {names!r}: return a list of partners' names")
        try:
            return sorted({self._view.number(name) for name in names if name != self._view.name})
        except _NoPartnerError as error:
            raise code.error(job, f"asked {error}") from None


class _NoPartnerError(ValueError):
    pass


class _UsersSite:
    def __init__(self, site: SiteView, names: Sequence[str]) -> None:
        self.name, self.random = names[site.id], site.random
        self.threshold = site.settings.threshold / SECOND
        self._site, self._names = site, names
        self._numbered: tuple[Sequence[int], dict[str, int]] = ((), {})

    @property
    def now(self) -> float:
        return self._site.now / SECOND

    @property
    def partners(self) -> Sequence[str]:
        return list(self._numbers())

    @property
    def utilization(self) -> float:
        return self._site.scheduler.utilization

    def tell(self, partner: str, news: object) -> None:
        self._site.send((self.number(partner),), News(msgpack.encode(news)))

    def number(self, partner: object) -> int:
        if not isinstance(partner, str) or partner not in self._numbers():
            raise _NoPartnerError(f"{partner!r}, which is not a partner of {self.name}")
        return self._numbers()[partner]

    def _numbers(self) -> dict[str, int]:
        partners = self._site.partners
        if partners is not self._numbered[0]:  # a directory replaces the list
            self._numbered = partners, {self._names[number]: number for number in partners}
        return self._numbered[1]
