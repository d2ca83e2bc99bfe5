"""Late binding: the best few bidders queue a placeholder, and the first to reach it gets the job.

Only the best bidder counts its placeholder in later bids, so the grid counts each job once.
A site's nodes stand idle while it fetches the input, so only cheap transfers bind late.
At a cluster with a batch system all do, since inputs are staged after a pilot starts in any case.
"""

from typing import Self

from msgspec import Struct, structs

from peergrid.policies.model.job import Job
from .bidding import Auction, Bidding, Ranking
from .interface import SiteView
from .message import Message
from .settings import Settings


class LateSettings(Struct, frozen=True):
    """The keys of `[grid]` that only `late` reads."""

    placeholders: int = 3


class Placeholder(Message, frozen=True):
    job: Job
    is_counted: bool
    inward: int
    expires: int

    def later_by(self, shift: int) -> Self:
        return structs.replace(self, expires=self.expires + shift)


class Withdrawal(Message, frozen=True):
    job: int


class Claim(Message, frozen=True):
    job: int


class Unbound(Struct):
    """A job that has placeholders, and no site yet."""

    job: Job
    sites: list[int]
    hops: int = 0


class Late(Bidding):
    def __init__(self, site: SiteView) -> None:
        super().__init__(site)
        self.handlers |= {Placeholder: self._on_placeholder, Claim: self._on_claim}
        self.handlers[Withdrawal] = lambda home, withdrawal: site.placeholders.remove(
            withdrawal.job
        )
        self.unbound: dict[int, Unbound] = {}
        self._most_placeholders = self.settings.of(LateSettings).placeholders
        self._period = self.settings.reoffer or self.settings.hold

    @classmethod
    def review_period(cls, settings: Settings) -> tuple[str, int] | None:
        return ("reoffer", settings.reoffer) if settings.reoffer else ("hold", settings.hold)

    def decided(self, auction: Auction, winner: int, max_wait: int | None, bids: Ranking) -> None:
        job, quotes, best = auction.job, auction.quotes, auction.quotes[winner]
        worth_trying = [
            site
            for site, _ in bids
            if (quotes[site].inward <= self.settings.threshold or site in self.settings.batch_sites)
            and quotes[site].response - max(quotes[site].wait, quotes[site].inward) < best.response
        ]
        unbound = self.unbound.setdefault(job.id, Unbound(job, []))
        if not best.wait or winner not in worth_trying:
            self._bind(unbound, winner)
            self.site.home.award(job, winner, max_wait, bids)
            is_cheap = best.inward <= self.settings.threshold
            if self.settings.second_look and is_cheap and winner != self.site.id:
                self.wake(self.now + self.settings.second_look, self._look_again, job.id)
            return
        chosen, expires = self._shortlist(unbound, worth_trying), self.now + 2 * self._period
        self._withdraw(unbound, keep=chosen)
        unbound.sites = chosen
        for site in chosen:
            self.tell(site, Placeholder(job, site == chosen[0], quotes[site].inward, expires))
        self.wake(self.now + self._period, self._review, job.id)

    def unplaced(self, job: Job) -> None:
        if unbound := self.unbound.pop(job.id, None):
            self._withdraw(unbound, keep=[])

    def withdraw(self, job: Job) -> bool:
        has_placeholders = job.id in self.unbound
        self.unplaced(job)
        self.wake(None, self._review, job.id)
        return super().withdraw(job) or has_placeholders

    def reached(self, job: Job) -> None:
        self.tell(job.home, Claim(job.id))

    def _shortlist(self, unbound: Unbound, ranked: list[int]) -> list[int]:
        """Past the hop limit, a job keeps its places, and only fills those that fell empty."""
        copies = self._most_placeholders
        if unbound.hops >= self.settings.max_hops:
            ranked = sorted(ranked, key=lambda site: site not in unbound.sites)
        unbound.hops += not set(ranked[:copies]) >= set(unbound.sites)
        return ranked[:copies]

    def _review(self, job: int) -> None:
        unbound = self.unbound[job]
        invited = {*self.some_of(self.site.partners), *unbound.sites} - {self.site.id}
        self.auction(unbound.job, sorted(invited))

    def _look_again(self, job: int) -> None:
        """An idle site bids no wait for every job of a burst."""
        if self.site.runner_of(job, if_recallable=True) not in (None, self.site.id):
            self.site.home.recall(job)

    def _bind(self, unbound: Unbound, site: int) -> None:
        job = unbound.job.id
        del self.unbound[job]
        self.wake(None, self._review, job)
        self.call_off(job)
        self._withdraw(unbound, keep=[site])

    def _withdraw(self, unbound: Unbound, keep: list[int]) -> None:
        for site in unbound.sites:
            if site not in keep:
                self.tell(site, Withdrawal(unbound.job.id))

    def _on_placeholder(self, home: int, message: Placeholder) -> None:
        if message.expires > self.now:
            self.site.placeholders.reserve(
                message.job, message.is_counted, message.inward, message.expires
            )

    def _on_claim(self, site: int, claim: Claim) -> None:
        if unbound := self.unbound.get(claim.job):
            self._bind(unbound, site)
            self.site.home.award(unbound.job, site)
        else:
            self.tell(site, Withdrawal(claim.job))
