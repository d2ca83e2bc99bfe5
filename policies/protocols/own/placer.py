"""Keeps track of the jobs that a user's protocol has in hand, and moves waiting ones for it.

No job depends on that protocol for long. One that has had no site for the protocol's `patience` is
*overdue*: it is placed as by `sender`, with true bids, and the run says so.
"""

from collections.abc import Callable, Sequence

from peergrid.policies.model.job import Job
from peergrid.policies.protocols.bidding import Auction, Ranking
from peergrid.policies.protocols.interface import Conclusion, SiteView
from peergrid.policies.protocols.message import Message
from peergrid.policies.protocols.sender import Sender

QUICK_TRIES = 5  # after these awards in a row that no site took, one in each interval


class Steal(Message, frozen=True):
    idle: int  # the thief's slots


class Redirect(Message, frozen=True):
    """A runner asks a job's home to move it."""

    job: int
    site: int | None  # if None, home chooses


class Placer(Sender):
    def __init__(self, site: SiteView, patience: int) -> None:
        super().__init__(site)
        self.handlers[Redirect] = self._on_redirect
        self.in_hand: dict[int, Job] = {}
        self.chosen_partners: Sequence[int] | None = None
        self.is_bidding = False  # an auction is then half way through a step
        self._patience = patience
        self._due: dict[int, int] = {}  # by job, when it becomes overdue
        self._targets: dict[int, tuple[int, int]] = {}  # by job: a site, and until when it holds

    @property
    def partners(self) -> Sequence[int]:
        """A search for a site that fits still goes through the configured ones."""
        return self.site.partners if self.chosen_partners is None else self.chosen_partners

    def decide(self, job: Job) -> None:
        """Find a site for a job in hand."""
        self.keep_or_auction(job, self.partners)

    def place(self, job: Job, avoid: int | None) -> None:
        site = self.site
        self.call_off(job.id)
        target, until = self._targets.pop(job.id, (site.id, -1))
        if self.now <= until and not (target == site.id and not site.scheduler.fits(job, self.now)):
            site.home.award(job, target)
            return
        bounces = site.bounces(job.id)
        if not bounces or job.id not in self._due:
            self._due[job.id] = self.now + self._patience
        if bounces > QUICK_TRIES:
            self.await_overdue(job.id)
            self.wake(self.now + self.settings.interval, self._try_again, job)
        else:
            self.soon(lambda: self._try_again(job))

    def soon(self, action: Callable[[], None]) -> None:
        self.site.deferred.append(action)

    def ask(self, job: Job, sites: Sequence[int]) -> None:
        """Even with nobody to wait for, the auction closes only after the caller has returned."""
        self.call_off(job.id)
        if sites:
            self.auction(job, sites)
        else:
            self.auctions[job.id] = Auction(job, self.site.scheduler.fits(job, self.now), None)
            self.wake(self.now, self._close, job.id)

    def award(self, job: Job, site: int, max_wait: int | None = None) -> None:
        self._let_go(job.id)
        super().award(job, site, max_wait)

    def give(self, job: Job, site: int | None) -> None:
        if job.home == self.site.id:
            self._move(job.id, site)
        elif site != self.site.id:
            self.send((job.home,), Redirect(job.id, site))

    def is_being_moved(self, job: int) -> bool:
        return job in self._targets and self.now <= self._targets[job][1]

    def watch(self, job: int) -> None:
        """Call this when the protocol has had its say."""
        if job in self.in_hand and job not in self.auctions:
            self.await_overdue(job)
            self.wake(max(self.now, self._due[job]), self._take_over, job)

    def await_overdue(self, job: int) -> None:
        self.site.expect(self._due.get(job, 0))

    def decided(self, auction: Auction, winner: int, max_wait: int | None, bids: Ranking) -> None:
        self._let_go(auction.job.id)
        super().decided(auction, winner, max_wait, bids)

    def unplaced(self, job: Job) -> None:
        self._let_go(job.id)

    def withdraw(self, job: Job) -> bool:
        """A user's protocol lets go of a job only when it hears of its outcome."""
        return not self.site.owns(job.id)

    def concluded(self, job: Job, conclusion: Conclusion) -> None:
        self._let_go(job.id)
        self._due.pop(job.id, None)
        self._targets.pop(job.id, None)

    def _try_again(self, job: Job) -> None:
        if not self.site.owns(job.id) or self.site.runner_of(job.id) is not None:
            return
        if job.is_overdue:
            Sender.place(self, job, None)
            return
        self.in_hand[job.id] = job
        if self.now >= self._due[job.id]:
            self._take_over(job.id)
        else:
            self.decide(job)
            self.watch(job.id)

    def _take_over(self, job_id: int) -> None:
        job = self.in_hand[job_id]
        self._let_go(job_id)
        self.site.home.note_overdue(job)
        Sender.place(self, job.with_terms(is_overdue=True), None)

    def _let_go(self, job: int) -> None:
        if self.in_hand.pop(job, None):
            self.call_off(job)
            self.wake(None, self._take_over, job)

    def _move(self, job: int, site: int | None) -> None:
        runner = self.site.runner_of(job, if_recallable=True)
        if runner is None or runner == site:
            return
        self._targets.pop(job, None)
        if site is not None:  # a runner that has started the job does not answer
            self._targets[job] = site, self.now + self.site.timeout(runner)
        self.site.home.recall(job)

    def _on_redirect(self, runner: int, redirect: Redirect) -> None:
        if self.site.runner_of(redirect.job) == runner:
            self._move(redirect.job, redirect.site)
