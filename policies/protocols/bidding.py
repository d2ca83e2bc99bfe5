"""Auctions: asking for bids, answering such calls, and choosing a winner.

Of the sites that the job ranks highest, the lowest ART wins; then the lowest CRU, then home, then
a seeded draw. Late bids are ignored.

A job that fits neither home nor any bidder is taken outward through the graph, one ring of
partners at a time, and is rejected only when every site that can be reached has declined it.
"""

from collections.abc import Callable, Sequence
from random import Random

from peergrid.policies.job import Job
from peergrid.policies.message import Message
from peergrid.policies.protocols.intents import Award, Intents, Reject, Send, Wake
from peergrid.policies.protocols.interface import GridPolicy, SiteView
from peergrid.policies.protocols.quote import Quote
from peergrid.policies.protocols.settings import Settings


class CallForBids(Message, frozen=True):
    job: Job
    asked: int  # with the job, names the round
    refer: bool  # a site that declines should name its partners


class SealedBid(Message, frozen=True, tag="bid"):
    job: int
    asked: int
    quote: Quote


class Decline(Message, frozen=True):
    job: int
    asked: int
    for_good: bool  # else it would fit if all nodes were up
    partners: tuple[int, ...]


class Auction:
    def __init__(self, job: Job, fits_home: bool, then: "AfterAuction | None") -> None:
        self.job = job
        self.then = then
        self.fits_home = fits_home
        self.asked = 0
        self.invited: set[int] = set()
        self.awaited: set[int] = set()
        self.quotes: dict[int, Quote] = {}
        self.leads: list[int] = []
        self.may_fit_later = False
        self.added_at_call: dict[int, int] = {}


AfterAuction = Callable[[int, Auction], Intents]


class Bidding(GridPolicy):
    def __init__(self, site: SiteView, settings: Settings, random: Random) -> None:
        super().__init__(site, settings, random)
        self.handlers |= {
            CallForBids: self._answer,
            SealedBid: self._on_answer,
            Decline: self._on_answer,
        }
        self.auctions: dict[int, Auction] = {}
        # What overlapping auctions have awarded to each site. Bids made before an award do not
        # count it, and a burst of jobs would otherwise all pick the same winner.
        self._added_waits: dict[int, int] = {}

    def stays_home(self, now: int, job: Job) -> bool:
        if not self.site.partners and self.site.knows_all_partners:
            return not self.site.scheduler.never_fits(job, now)
        if job.terms and job.terms.rank:  # it may like another site better
            return False
        wait = self.site.scheduler.wait(job, now)
        return wait is not None and wait <= self.settings.threshold

    def must_ask(self, now: int, job: Job) -> bool:
        """Whether waiting at home is no option, or not the one that the job prefers."""
        return not self.site.scheduler.fits(job, now) or bool(job.terms and job.terms.rank)

    def some_of(self, sites: Sequence[int]) -> Sequence[int]:
        fanout = self.settings.fanout
        return self.random.sample(sites, fanout) if 0 < fanout < len(sites) else sites

    def auction(
        self, now: int, job: Job, invited: Sequence[int], then: AfterAuction | None = None
    ) -> Intents:
        """With `then`, it only gathers bids, and passes them there."""
        auction = self.auctions[job.id] = Auction(job, self.site.scheduler.fits(job, now), then)
        return self._call(now, auction, invited) if invited else self._close(now, job.id)

    def call_off(self, job: int) -> Intents:
        if self.auctions.pop(job, None):
            yield Wake(None, self._close, job)

    def decided(self, now: int, auction: Auction, award: Award) -> Intents:
        """An auction has a winner."""
        return (award,)

    def unplaced(self, job: Job) -> Intents:
        """An auction has ended without any bid."""
        return ()

    def awarded_since(self, auction: Auction, site: int) -> int:
        """How much later than its bid a site is, by this home's awards since the call."""
        return self._added_waits.get(site, 0) - auction.added_at_call.get(site, 0)

    def _call(self, now: int, auction: Auction, sites: Sequence[int]) -> Intents:
        site, job = self.site, auction.job
        auction.asked = now
        auction.invited.update(sites)
        auction.awaited = set(sites)
        auction.added_at_call = self._added_waits.copy()
        refer = not auction.fits_home and len(site.partners) < site.grid_size - 1
        timeout = self.settings.bid_timeout
        if timeout is None or not auction.fits_home:  # such a job has no choice but to wait
            timeout = max(timeout or 0, self.settings.timeout(max(map(site.latency, sites))))
        yield Send(sites, CallForBids(job, now, refer))
        yield Wake(now + timeout, self._close, job.id)

    def _answer(self, now: int, home: int, call: CallForBids) -> Intents:
        job, site = call.job, self.site
        if quote := site.quote(job, now):
            return (Send((home,), SealedBid(job.id, call.asked, quote)),)
        for_good = site.scheduler.never_fits(job, now)
        partners = tuple(site.partners) if call.refer else ()
        return (Send((home,), Decline(job.id, call.asked, for_good, partners)),)

    def _on_answer(self, now: int, sender: int, answer: SealedBid | Decline) -> Intents:
        auction = self.auctions.get(answer.job)
        if auction is None or auction.asked != answer.asked or sender not in auction.awaited:
            return ()
        auction.awaited.remove(sender)
        if isinstance(answer, SealedBid):
            auction.quotes[sender] = answer.quote
        else:
            auction.leads += answer.partners
            auction.may_fit_later |= not answer.for_good
        return () if auction.awaited else self._close(now, answer.job)

    def _close(self, now: int, job: int) -> Intents:
        auction = self.auctions[job]
        yield Wake(None, self._close, job)
        if own := self.site.quote(auction.job, now):
            auction.quotes[self.site.id] = own
        if not auction.quotes and not auction.then:
            yield from self._search_on(now, auction)
            return
        del self.auctions[job]
        if auction.job.terms and auction.job.terms.rank:
            best = max((quote.rank for quote in auction.quotes.values()), default=0)
            auction.quotes = {s: quote for s, quote in auction.quotes.items() if quote.rank == best}
        if auction.then:
            yield from auction.then(now, auction)
        else:
            award = self.choose(now, auction)
            if award.site != self.site.id:
                added_wait = auction.quotes[award.site].added_wait
                self._added_waits[award.site] = self._added_waits.get(award.site, 0) + added_wait
            yield from self.decided(now, auction, award)
        if not self.auctions:
            self._added_waits.clear()

    def choose(self, now: int, auction: Auction) -> Award:
        home = self.site.id
        ranked = sorted(
            (q.response + self.awarded_since(auction, s), q.utilization, s != home, s)
            for s, q in auction.quotes.items()
        )
        best = ranked[0]
        tied = [bid[3] for bid in ranked if bid[0] == best[0] and bid[:3] == best[:3]]
        winner = tied[0] if len(tied) == 1 else self.random.choice(tied)
        quote = auction.quotes[winner]
        max_wait = None
        if len(ranked) > 1:  # the winner may slip until the runner-up would be clearly better
            max_wait = quote.wait + ranked[1][0] - quote.response + self.settings.threshold
        return Award(auction.job, winner, max_wait, [(bid[3], bid[0]) for bid in ranked])

    def _search_on(self, now: int, auction: Auction) -> Intents:
        site, job = self.site, auction.job
        auction.fits_home = False
        auction.may_fit_later |= bool(auction.awaited)
        if ring := sorted({*site.partners, *auction.leads} - auction.invited - {site.id}):
            yield from self._call(now, auction, ring)
            return
        del self.auctions[job.id]
        yield from self.unplaced(job)
        fits_when_repaired = not site.scheduler.never_fits(job, now)
        if auction.may_fit_later or fits_when_repaired or not site.knows_all_partners:
            yield Wake(now + self.settings.interval, self._try_again, job)
        else:
            yield Reject(job)

    def _try_again(self, now: int, job: Job) -> Intents:
        return self.place(now, job, None)
