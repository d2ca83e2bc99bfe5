"""Runs a user's `Policy` as a sender-initiated one, whose invitations and winners it decides."""

from collections.abc import Iterable, Sequence
from random import Random

from msgspec import msgpack

from peergrid.policies.job import Job
from peergrid.policies.message import Message
from peergrid.policies.own.api import Policy
from peergrid.policies.own.code import Guarded
from peergrid.policies.protocols.bidding import Auction
from peergrid.policies.protocols.intents import Award, Intents, Send
from peergrid.policies.protocols.interface import SiteView
from peergrid.policies.protocols.quote import Quote
from peergrid.policies.protocols.sender import Sender
from peergrid.policies.protocols.settings import Settings
from peergrid.policies.timebase import SECOND


class News(Message, frozen=True):
    content: bytes  # packed even inside one host, so that sites never share an object


class OwnPolicy(Sender):
    def __init__(self, site: SiteView, settings: Settings, random: Random, code: Guarded) -> None:
        super().__init__(site, settings, random)
        self.handlers[News] = self._on_news
        self._code = code
        self._view = _UsersSite(site, code.names, settings.threshold / SECOND, random)
        self._own: Policy = object.__new__(code.target)
        self._own.site = self._view

    def start(self, now: int, restarted: bool) -> Intents:
        self._view.now = now / SECOND
        self._code.call(None, type(self._own).__init__, self._own)
        return self._view.told()

    def place(self, now: int, job: Job, avoid: int | None) -> Intents:
        yield from self.call_off(job.id)
        self._view.now = now / SECOND
        quote = self.site.quote(job, now)
        invited = self._code.call(job, self._invited, job, quote)
        yield from self._view.told()
        if quote and not invited:
            yield Award(job, self.site.id)
        else:
            yield from self.auction(now, job, invited)

    def choose(self, now: int, auction: Auction) -> Award:
        self._view.now = now / SECOND
        code, job, home = self._code, auction.job, self.site.id
        sites = sorted(auction.quotes, key=lambda site: (site != home, site))
        bids = [code.bid(s, auction.quotes[s], self.awarded_since(auction, s)) for s in sites]
        winner = sites[code.choice(self._own.choose, job, bids)]
        responses = [(s, round(bid.response * SECOND)) for s, bid in zip(sites, bids, strict=True)]
        return Award(job, winner, None, sorted(responses, key=lambda bid: bid[1]))

    def decided(self, now: int, auction: Auction, award: Award) -> Intents:
        return (*self._view.told(), *super().decided(now, auction, award))

    def load_changed(self, now: int) -> Intents:
        self._view.now = now / SECOND
        self._code.call(None, self._own.load_changed)
        return self._view.told()

    def _on_news(self, now: int, sender: int, news: News) -> Intents:
        self._view.now = now / SECOND
        partner = self._code.names[sender]
        self._code.call(None, self._own.heard, partner, msgpack.decode(news.content))
        return self._view.told()

    def _invited(self, job: Job, quote: Quote | None) -> list[int]:
        code = self._code
        names = self._own.ask(code.job(job), code.bid(self.site.id, quote) if quote else None)
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise code.error(job, f"asked {names!r}: return a list of partners' names")
        try:
            return sorted({self._view.number(name) for name in names if name != self._view.name})
        except _NoPartnerError as error:
            raise code.error(job, f"asked {error}") from None


class _NoPartnerError(ValueError):
    pass


class _UsersSite:
    def __init__(
        self, site: SiteView, names: Sequence[str], threshold: float, random: Random
    ) -> None:
        self.name, self.now, self.threshold, self.random = names[site.id], 0.0, threshold, random
        self._site, self._names = site, names
        self._sends: list[Send] = []
        self._numbered: tuple[Sequence[int], dict[str, int]] = ((), {})

    @property
    def partners(self) -> Sequence[str]:
        return list(self._numbers())

    @property
    def utilization(self) -> float:
        return self._site.scheduler.utilization

    def tell(self, partner: str, news: object) -> None:
        self._sends.append(Send((self.number(partner),), News(msgpack.encode(news))))

    def told(self) -> list[Send]:
        sends, self._sends = self._sends, []
        return sends

    def number(self, partner: object) -> int:
        if not isinstance(partner, str) or partner not in self._numbers():
            raise _NoPartnerError(f"{partner!r}, which is not a partner of {self.name}")
        return self._numbers()[partner]

    def _numbers(self) -> dict[str, int]:
        partners = self._site.partners
        if partners is not self._numbered[0]:  # a directory replaces the list
            self._numbered = partners, {self._names[number]: number for number in partners}
        return self._numbered[1]
