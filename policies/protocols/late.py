"""The policy `late`: the best few bidders each queue a placeholder for a job.

A *placeholder* keeps a place in a site's queue for a job that the site may not get. The first site
whose placeholder gets its nodes claims the job, and home withdraws the other placeholders. Only the
best bidder counts its placeholder in later bids, so the grid counts each job once.

A site's nodes stand idle while it fetches the input of a job that it has claimed. So a site gets a
placeholder only if that transfer is short. That rule does not apply to a site with a batch system
such as Slurm. Such a site always fetches a job's input after it has got the nodes.
"""

from collections.abc import Mapping, Sequence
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
    """A home asks a site to queue a placeholder for a job, or to renew one."""

    job: Job
    is_counted: bool
    inward: int
    expires: int

    def later_by(self, shift: int) -> Self:
        return structs.replace(self, expires=self.expires + shift)


class Withdrawal(Message, frozen=True):
    """A home tells a site to remove a job's placeholder."""

    job: int


class Claim(Message, frozen=True):
    """A site tells a job's home that its placeholder has got its nodes."""

    job: int


class Unbound(Struct):
    """A job that has placeholders, and no site yet."""

    job: Job
    sites: list[int]
    hops: int = 0


class LateBinding(Bidding):
    """Sends a home's placeholders, and queues those of other homes. Users' protocols extend it too.

    A subclass chooses the sites, and renews each job's placeholders once in every `period`.
    """

    def __init__(self, site: SiteView) -> None:
        super().__init__(site)
        self.handlers |= {
            Placeholder: self._on_placeholder,
            Withdrawal: self._on_withdrawal,
            Claim: self._on_claim,
        }
        self.unbound: dict[int, Unbound] = {}
        self.period = self.settings.reoffer or self.settings.hold

    def send_placeholders(self, job: Job, inward: Mapping[int, int]) -> None:
        """Queue or renew a job's placeholders at some sites, and withdraw any others.

        `inward` has those sites, with the time that the job's input would take to reach each. Only
        the first site counts its placeholder as load in its later bids.
        """
        unbound, sites = self.unbound.setdefault(job.id, Unbound(job, [])), list(inward)
        self._withdraw(unbound, keep=sites)
        unbound.sites, expires = sites, self.now + 2 * self.period
        for site in sites:
            self.tell(site, Placeholder(job, site == sites[0], inward[site], expires))

    def drop_placeholders(self, job: int, keep: Sequence[int] = ()) -> None:
        """Stop late binding for a job. The site that is to get the job keeps its placeholder."""
        if unbound := self.unbound.pop(job, None):
            self._withdraw(unbound, keep)

    def claimed(self, job: Job, site: int) -> None:
        """Called at home when the placeholder of a job that has no site has got its nodes."""
        raise NotImplementedError

    def reached(self, job: Job) -> None:
        self.tell(job.home, Claim(job.id))

    def _withdraw(self, unbound: Unbound, keep: Sequence[int]) -> None:
        for site in unbound.sites:
            if site not in keep:
                self.tell(site, Withdrawal(unbound.job.id))

    def _on_placeholder(self, home: int, message: Placeholder) -> None:
        if message.expires > self.now:
            self.site.placeholders.reserve(
                message.job, message.is_counted, message.inward, message.expires
            )

    def _on_withdrawal(self, home: int, withdrawal: Withdrawal) -> None:
        self.site.placeholders.remove(withdrawal.job)

    def _on_claim(self, site: int, claim: Claim) -> None:
        if unbound := self.unbound.get(claim.job):
            self.claimed(unbound.job, site)
        else:
            self.tell(site, Withdrawal(claim.job))


class Late(LateBinding):
    """Late binding. An auction only picks the sites that get placeholders for the job."""

    def __init__(self, site: SiteView) -> None:
        super().__init__(site)
        self._most_placeholders = self.settings.of(LateSettings).placeholders

    @classmethod
    def review_period(cls, settings: Settings) -> tuple[str, int] | None:
        return ("reoffer", settings.reoffer) if settings.reoffer else ("hold", settings.hold)

    def decided(self, auction: Auction, winner: int, max_wait: int | None, bids: Ranking) -> None:
        """Send placeholders to the best bidders, or award the job if those would not help."""
        job, quotes, best = auction.job, auction.quotes, auction.quotes[winner]
        # A site is worth a placeholder if it would beat the best bid by starting the job at once.
        worth_trying = [
            site
            for site, _ in bids
            if (quotes[site].inward <= self.settings.threshold or site in self.settings.batch_sites)
            and quotes[site].response - max(quotes[site].wait, quotes[site].inward) < best.response
        ]
        unbound = self.unbound.setdefault(job.id, Unbound(job, []))
        if not best.wait or winner not in worth_trying:
            self._bind(job.id, winner)
            self.site.home.award(job, winner, max_wait, bids)
            is_cheap = best.inward <= self.settings.threshold
            if self.settings.second_look and is_cheap and winner != self.site.id:
                self.wake(self.now + self.settings.second_look, self._look_again, job.id)
            return
        chosen = self._shortlist(unbound, worth_trying)
        self.send_placeholders(job, {site: quotes[site].inward for site in chosen})
        self.wake(self.now + self.period, self._review, job.id)

    def forget(self, job: Job) -> None:
        self.drop_placeholders(job.id)

    def withdraw(self, job: Job) -> bool:
        has_placeholders = job.id in self.unbound
        self.forget(job)
        self.wake(None, self._review, job.id)
        return super().withdraw(job) or has_placeholders

    def claimed(self, job: Job, site: int) -> None:
        self._bind(job.id, site)
        self.site.home.award(job, site)

    def _shortlist(self, unbound: Unbound, ranked: list[int]) -> list[int]:
        """The sites that are to have the job's placeholders.

        The list may drop sites at most `grid.max_hops` times for better bidders. After that, the
        sites that already have placeholders come first. Other sites are then added only if the list
        is short.
        """
        most = self._most_placeholders
        if unbound.hops >= self.settings.max_hops:
            ranked = sorted(ranked, key=lambda site: site not in unbound.sites)
        chosen = ranked[:most]
        if any(site not in chosen for site in unbound.sites):
            unbound.hops += 1
        return chosen

    def _review(self, job: int) -> None:
        """Hold a new auction for an unbound job, which also renews its placeholders."""
        unbound = self.unbound[job]
        invited = {*self.some_of(self.site.partners), *unbound.sites} - {self.site.id}
        self.auction(unbound.job, sorted(invited))

    def _look_again(self, job: int) -> None:
        """Recall a job that should have started at once at another site, unless it has started.

        An idle site bids no wait for every job of a burst, and so may win more than it can start.
        """
        if self.site.runner_of(job, if_recallable=True) not in (None, self.site.id):
            self.site.home.recall(job)

    def _bind(self, job: int, site: int) -> None:
        """The job is about to be awarded to this site, so withdraw its other placeholders."""
        self.wake(None, self._review, job)
        self.call_off(job)
        self.drop_placeholders(job, keep=[site])
