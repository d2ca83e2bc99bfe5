"""Late binding: the best few bidders queue a placeholder, and the first to reach it gets the job.

Only the best bidder counts its placeholder in later bids, so the grid counts each job once.
A site's nodes stand idle while it fetches the input, so only cheap transfers bind late.
"""

from random import Random

from msgspec import Struct

from peergrid.policies.job import Job
from peergrid.policies.message import Message
from peergrid.policies.protocols.bidding import Auction, Bidding
from peergrid.policies.protocols.intents import Award, Intents, Reserve, Send, Unreserve, Wake
from peergrid.policies.protocols.interface import SiteView
from peergrid.policies.protocols.settings import Settings


class Placeholder(Message, frozen=True):
    job: Job
    counts: bool
    inward: int
    expires: int


class Withdrawal(Message, frozen=True):
    job: int


class Claim(Message, frozen=True):
    job: int


class Unbound(Struct):
    job: Job
    sites: list[int]
    hops: int = 0


class Late(Bidding):
    def __init__(self, site: SiteView, settings: Settings, random: Random) -> None:
        super().__init__(site, settings, random)
        self.handlers |= {
            Placeholder: self._on_placeholder,
            Withdrawal: self._on_withdrawal,
            Claim: self._on_claim,
        }
        self.unbound: dict[int, Unbound] = {}
        self._period = settings.reoffer or settings.hold

    def place(self, now: int, job: Job, avoid: int | None) -> Intents:
        if self.stays_home(now, job):
            return (Award(job, self.site.id),)
        return self.auction(now, job, self.some_of(self.site.partners))

    def decided(self, now: int, auction: Auction, award: Award) -> Intents:
        quotes, best = auction.quotes, auction.quotes[award.site]
        worth_trying = [
            site
            for site, _ in award.bids
            if quotes[site].inward <= self.settings.threshold
            and quotes[site].response - max(quotes[site].wait, quotes[site].inward) < best.response
        ]
        unbound = self.unbound.setdefault(award.job.id, Unbound(award.job, []))
        if not best.wait or award.site not in worth_trying:
            yield from self._bind(unbound, award)
            return
        chosen = self._shortlist(unbound, worth_trying)
        yield from self._withdraw(unbound, keep=chosen)
        unbound.sites = chosen
        for site in chosen:
            placeholder = Placeholder(
                award.job, site == chosen[0], quotes[site].inward, now + 2 * self._period
            )
            yield from self._tell(now, site, placeholder)
        yield Wake(now + self._period, self._review, award.job.id)

    def unplaced(self, job: Job) -> Intents:
        if unbound := self.unbound.pop(job.id, None):
            yield from self._withdraw(unbound, keep=[])

    def reached(self, now: int, job: Job) -> Intents:
        if job.home == self.site.id:
            return self._on_claim(now, job.home, Claim(job.id))
        return (Send((job.home,), Claim(job.id)),)

    def _shortlist(self, unbound: Unbound, ranked: list[int]) -> list[int]:
        """Past the hop limit, a job keeps its places, and only fills those that fell empty."""
        copies = self.settings.placeholders
        if unbound.hops >= self.settings.max_hops:
            ranked = sorted(ranked, key=lambda site: site not in unbound.sites)
        unbound.hops += not set(ranked[:copies]) >= set(unbound.sites)
        return ranked[:copies]

    def _review(self, now: int, job: int) -> Intents:
        unbound = self.unbound[job]
        invited = {*self.some_of(self.site.partners), *unbound.sites} - {self.site.id}
        return self.auction(now, unbound.job, sorted(invited))

    def _bind(self, unbound: Unbound, award: Award) -> Intents:
        job = unbound.job.id
        del self.unbound[job]
        yield Wake(None, self._review, job)
        yield from self.call_off(job)
        yield from self._withdraw(unbound, keep=[award.site])
        yield award

    def _withdraw(self, unbound: Unbound, keep: list[int]) -> Intents:
        for site in unbound.sites:
            if site not in keep:
                job = unbound.job.id
                yield Unreserve(job) if site == self.site.id else Send((site,), Withdrawal(job))

    def _tell(self, now: int, site: int, placeholder: Placeholder) -> Intents:
        if site == self.site.id:
            return self._on_placeholder(now, site, placeholder)
        return (Send((site,), placeholder),)

    def _on_placeholder(self, now: int, home: int, message: Placeholder) -> Intents:
        if message.expires > now:
            yield Reserve(message.job, message.counts, message.inward, message.expires)

    def _on_withdrawal(self, now: int, home: int, withdrawal: Withdrawal) -> Intents:
        return (Unreserve(withdrawal.job),)

    def _on_claim(self, now: int, site: int, claim: Claim) -> Intents:
        if unbound := self.unbound.get(claim.job):
            return self._bind(unbound, Award(unbound.job, site))
        return (
            Unreserve(claim.job) if site == self.site.id else Send((site,), Withdrawal(claim.job)),
        )
