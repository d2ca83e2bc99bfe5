"""Auctions: how a home asks for bids, how other sites answer, and how the winner is chosen.

A job may have a *rank*, which is an expression for how much it wants a site. Then only the sites
that it ranks highest can win. Among those sites, the lowest response time wins. Ties go to the
lowest utilization, then to home, and then to a seeded draw. Late bids are ignored.

If a job fits neither its home nor any bidder, home asks the partners of the sites that declined,
then their partners, and so on. Each such step is called a *ring*. The job is rejected only when
every site within reach has declined it.
"""

from collections.abc import Callable, Sequence

from peergrid.policies.model.job import Job
from peergrid.topology.routes import Topology
from .interface import MANY_SITES, Advice, Protocol, SiteView, Variety
from .message import Message
from .quote import Quote
from .settings import Settings

# A ranking lists each bidder with its response time, from the best to the worst.
Ranking = list[tuple[int, int]]


class CallForBids(Message, frozen=True):
    """A home asks a site to bid for a job."""

    job: Job
    asked: int  # The time of the call and the job together identify a round of an auction.
    refer: bool  # If this is true, a site that declines should name its partners.

    def subject(self) -> int:
        return self.job.id


class SealedBid(Message, frozen=True, tag="bid"):
    """A site's answer to a call for a job that fits it."""

    job: int
    asked: int
    quote: Quote

    def subject(self) -> int:
        return self.job


class Decline(Message, frozen=True):
    """A site's answer to a call for a job that does not fit it."""

    job: int
    asked: int
    for_good: bool  # If this is false, the job would fit if all nodes were up.
    partners: tuple[int, ...]

    def subject(self) -> int:
        return self.job


class Auction:
    """The state of one job's auction, at its home.

    If `then` is given, no winner is picked. Instead, `then` is called with the closed auction.
    """

    def __init__(self, job: Job, fits_home: bool, then: "Callable[[Auction], None] | None") -> None:
        self.job = job
        self.fits_home = fits_home
        self.then = then
        self.asked = 0  # This is when the calls of the current round were sent.
        self.invited: set[int] = set()
        self.awaited: set[int] = set()
        self.quotes: dict[int, Quote] = {}
        self.referrals: list[int] = []  # These are the partners of the sites that declined.
        self.may_fit_later = False
        # This is a copy of the home's `_added_waits`, taken when the calls were sent.
        self.added_at_call: dict[int, int] = {}


class OpenAuction(BaseException):
    """Pauses a *stepped* run, which is one whose caller picks the winner of each auction.

    This is not an error. The runtime catches it, and later calls `settle` to finish the event.
    """

    def __init__(self, bidding: "Bidding", auction: Auction) -> None:
        self.bidding, self.auction = bidding, auction

    def settle(self, winner: int | None) -> None:
        self.bidding.settle(self.auction, winner)


class Bidding(Protocol):
    """The base of every protocol that holds auctions. A site is both a home and a bidder.

    By default it places jobs by `sender`'s rule. Subclasses change when an auction is held
    (`place`), who wins it (`choose`), or what is done with the winner (`decided`).
    """

    def __init__(self, site: SiteView) -> None:
        super().__init__(site)
        self.handlers |= {CallForBids: self._bid, SealedBid: self._collect, Decline: self._collect}
        self.questions[CallForBids] = self._answer
        self.quote = site.quote  # This makes the site's bids. A user's protocol may replace it.
        self.auctions: dict[int, Auction] = {}
        # For each site, this is the wait that this home's awards have added there while other
        # auctions were open. A bid does not include awards that came after it. Without this
        # correction, all the jobs of a burst would go to one winner.
        self._added_waits: dict[int, int] = {}

    @classmethod
    def quadratic_cost(cls, settings: Settings, topology: Topology, variety: Variety) -> Advice:
        counts = (len(topology.partners(site)) for site in range(topology.sites))
        if settings.fanout or (most := max(counts)) <= MANY_SITES:
            return None
        return f"a site asks all its {most:,} partners", "grid.fanout limits that"

    def place(self, job: Job, avoid: int | None) -> None:
        self.keep_or_auction(job, self.site.partners)

    def keep_or_auction(self, job: Job, partners: Sequence[int]) -> None:
        """Apply `sender`'s rule: keep a job that can start soon, or else ask for bids on it."""
        if self.stays_home(job):
            self.award(job, self.site.id)
        else:
            self.auction(job, self.some_of(partners))

    def stays_home(self, job: Job) -> bool:
        """Whether a job is to be queued at home without asking any other site."""
        site = self.site
        if not site.partners and site.knows_all_partners:
            return not site.scheduler.never_fits(job, site.now)
        if job.terms and job.terms.rank:  # The job may like another site better.
            return False
        return self.starts_soon(job)

    def starts_soon(self, job: Job) -> bool:
        """Whether a job fits this site, and would start here within `grid.threshold`."""
        return self.site.scheduler.starts_within(job, self.site.now, self.settings.threshold)

    def award(self, job: Job, site: int, max_wait: int | None = None) -> None:
        """Give a job to a site without an auction."""
        self.site.home.award(job, site, max_wait)

    def some_of(self, sites: Sequence[int]) -> Sequence[int]:
        """All of these sites, or a random sample if there are more than `grid.fanout`."""
        fanout = self.settings.fanout
        return self.random.sample(sites, fanout) if 0 < fanout < len(sites) else sites

    def auction(
        self, job: Job, invited: Sequence[int], then: Callable[[Auction], None] | None = None
    ) -> None:
        """Ask the invited sites for bids. With `then`, only gather the bids and pass them to it."""
        fits_home = self.site.scheduler.fits(job, self.now)
        auction = self.auctions[job.id] = Auction(job, fits_home, then)
        if invited:
            self._call(auction, invited)
        else:
            self._close(job.id)

    def call_off(self, job: int) -> None:
        """End a job's auction, if it has one, without a winner."""
        if self.auctions.pop(job, None):
            self.wake(None, self._close, job)

    def withdraw(self, job: Job) -> bool:
        is_up_for_bids = job.id in self.auctions and not self.auctions[job.id].then
        self.call_off(job.id)
        return is_up_for_bids

    def choose(self, auction: Auction) -> tuple[int, int | None, Ranking] | None:
        """Return the winner, the wait past which it should refuse the job, and the ranked bids.

        A subclass may return None to choose no winner.
        """
        home = self.site.id
        # These tuples sort from the best bid to the worst. Their last item says whose bid it is,
        # and does not break ties.
        ranked = [
            (quote.response, quote.utilization, site != home, site)
            for site, quote in auction.quotes.items()
        ]
        if self._added_waits != auction.added_at_call:
            ranked = [
                (response + self.awarded_since(auction, site), utilization, is_away, site)
                for response, utilization, is_away, site in ranked
            ]
        ranked.sort()
        best, winner = ranked[0][:3], ranked[0][3]
        max_wait = None
        if len(ranked) > 1:
            runner_up = ranked[1]
            if runner_up[:3] == best:
                winner = self.random.choice([bid[3] for bid in ranked if bid[:3] == best])
            # The winner's wait may grow until the runner-up is better by more than the threshold.
            quote = auction.quotes[winner]
            max_wait = quote.wait + runner_up[0] - quote.response + self.settings.threshold
        return winner, max_wait, [(site, response) for response, _, _, site in ranked]

    def decided(self, auction: Auction, winner: int, max_wait: int | None, bids: Ranking) -> None:
        """Act on the winner of an auction. By default, award the job to that site."""
        self.site.home.award(auction.job, winner, max_wait, bids)

    def forget(self, job: Job) -> None:
        """Drop whatever is kept about a job. This is called when its auction ends with no bid."""

    def awarded_since(self, auction: Auction, site: int) -> int:
        """The wait that this home's awards have added at a site since the auction's call."""
        return self._added_waits.get(site, 0) - auction.added_at_call.get(site, 0)

    def _call(self, auction: Auction, sites: Sequence[int]) -> None:
        """Begin a round of an auction: send the calls, and set the timer that closes it."""
        site, job = self.site, auction.job
        auction.asked = site.now
        auction.invited.update(sites)
        auction.awaited = set(sites)
        auction.added_at_call = self._added_waits.copy()
        refer = not auction.fits_home and len(site.partners) < site.topology.sites - 1
        timeout = self.settings.bid_timeout
        # A job that does not fit its home has no choice but to wait for the answers.
        if timeout is None or not auction.fits_home:
            timeout = max(timeout or 0, site.timeout(*sites))
        if not auction.fits_home and self.settings.has_slow_peers:
            # Allow time for the peers to serve the calls and bids of other auctions first.
            timeout = max(timeout, 4 * len(self.auctions) * len(sites) * self.settings.service_time)
        self.send(sites, CallForBids(job, site.now, refer))
        self.wake(site.now + timeout, self._close, job.id)

    def _bid(self, home: int, call: CallForBids) -> None:
        self.send((home,), self._answer(call))

    def _answer(self, call: CallForBids) -> SealedBid | Decline:
        job, site = call.job, self.site
        if quote := self.quote(job):
            return SealedBid(job.id, call.asked, quote)
        for_good = site.scheduler.never_fits(job, site.now)
        partners = tuple(site.partners) if call.refer else ()
        return Decline(job.id, call.asked, for_good, partners)

    def _collect(self, sender: int, answer: SealedBid | Decline) -> None:
        auction = self.auctions.get(answer.job)
        if auction is None or auction.asked != answer.asked or sender not in auction.awaited:
            return
        auction.awaited.remove(sender)
        if isinstance(answer, SealedBid):
            auction.quotes[sender] = answer.quote
        else:
            auction.referrals += answer.partners
            auction.may_fit_later |= not answer.for_good
        if not auction.awaited:
            self._close(answer.job)

    def _close(self, job: int) -> None:
        """End a round, when all have answered or the time is up. Home adds its own bid now."""
        auction = self.auctions[job]
        self.wake(None, self._close, job)
        if self.settings.has_site_budgets:
            can_afford, quotes = self.site.home.can_afford, auction.quotes
            auction.quotes = {s: quote for s, quote in quotes.items() if can_afford(auction.job, s)}
        if own := self.quote(auction.job):
            auction.quotes[self.site.id] = own
        if not auction.quotes and not auction.then:
            self._search_on(auction)
            return
        del self.auctions[job]
        if auction.job.terms and auction.job.terms.rank:
            best = max((quote.rank for quote in auction.quotes.values()), default=0)
            auction.quotes = {s: quote for s, quote in auction.quotes.items() if quote.rank == best}
        if self.settings.is_stepped and len(auction.quotes) > 1 and not auction.then:
            raise OpenAuction(self, auction)
        self.settle(auction)

    def settle(self, auction: Auction, given: int | None = None) -> None:
        """Act on the bids of a closed auction.

        A winner that is `given` takes the place of the protocol's choice. That site may not refuse
        the job, however long its wait has become.
        """
        if auction.then:
            auction.then(auction)
        elif choice := self.choose(auction) if given is None else self._imposed(auction, given):
            winner, max_wait, bids = choice
            if winner != self.site.id:
                added_wait = auction.quotes[winner].added_wait
                self._added_waits[winner] = self._added_waits.get(winner, 0) + added_wait
            self.decided(auction, winner, max_wait, bids)
        if not self.auctions:
            self._added_waits.clear()

    def _imposed(self, auction: Auction, winner: int) -> tuple[int, None, Ranking]:
        """Return a result like that of `choose`, for the winner that a stepped run was given."""
        bids = [(s, q.response + self.awarded_since(auction, s)) for s, q in auction.quotes.items()]
        return winner, None, sorted(bids, key=lambda bid: bid[1])

    def _search_on(self, auction: Auction) -> None:
        """Go on with an auction that has had no bid, by asking the next ring of sites.

        If no site is left to ask, try again later. Give up if the job could never fit any site.
        """
        site, job = self.site, auction.job
        auction.fits_home = False
        auction.may_fit_later |= bool(auction.awaited)
        if ring := sorted({*site.partners, *auction.referrals} - auction.invited - {site.id}):
            self._call(auction, ring)
            return
        del self.auctions[job.id]
        self.forget(job)
        fits_when_repaired = not site.scheduler.never_fits(job, site.now)
        if auction.may_fit_later or fits_when_repaired or not site.knows_all_partners:
            self.wake(site.now + self.settings.interval, self._try_again, job)
        else:
            site.give_up(job)

    def _try_again(self, job: Job) -> None:
        self.place(job, None)
