"""Keeps track of the jobs that a user's protocol has yet to place, and moves waiting jobs for it.

A user's protocol cannot leave a job unplaced for ever. A job that has had no site for the
protocol's `patience` is overdue. The built-in policy `sender` then places it, with the sites' own
bids and not the user's, and the run's notices say so.

Nothing here calls the user's code. The subclass `ProtocolAdapter` makes those calls.
"""

from collections.abc import Callable, Sequence

from peergrid.policies.model.job import Job
from peergrid.policies.protocols.bidding import Auction, Ranking
from peergrid.policies.protocols.interface import Conclusion, SiteView
from peergrid.policies.protocols.late import LateBinding
from peergrid.policies.protocols.message import Message
from peergrid.policies.protocols.quote import transfer_times
from peergrid.policies.protocols.sender import Sender

# After this many awards in a row that no site took, a job is tried only once in each interval.
QUICK_TRIES = 5


class Steal(Message, frozen=True):
    """A site asks another to spare a waiting job that fits its idle slots."""

    idle: int


class Redirect(Message, frozen=True):
    """The site at which a job is queued asks the job's home to move it."""

    job: int
    site: int | None  # If this is None, home chooses the site.


class Placer(Sender, LateBinding):
    """Extends the policy `sender` so that a user's code can place a job at any later time."""

    def __init__(self, site: SiteView, patience: int) -> None:
        super().__init__(site)
        self.handlers[Redirect] = self._on_redirect
        self.unplaced: dict[int, Job] = {}
        self.chosen_partners: Sequence[int] | None = None
        # While the user's `bid` runs, an auction may be half way through a step, so no job may be
        # moved.
        self.is_bidding = False
        self._patience = patience
        self._due: dict[int, int] = {}  # This has the time at which each job becomes overdue.
        # For each recalled job, this has the site that it is to go to, and the time at which that
        # choice lapses.
        self._targets: dict[int, tuple[int, int]] = {}

    @property
    def partners(self) -> Sequence[int]:
        """The partners that the user's code has chosen, or else the scenario's.

        The search for a site that fits a job always goes through the scenario's partners.
        """
        return self.site.partners if self.chosen_partners is None else self.chosen_partners

    def decide(self, job: Job) -> None:
        """Find a site for an unplaced job."""
        self.keep_or_auction(job, self.partners)

    def place(self, job: Job, avoid: int | None) -> None:
        site = self.site
        self.call_off(job.id)
        # A job that was recalled by `give` goes straight to its new site.
        target, until = self._targets.pop(job.id, (site.id, -1))
        if self.now <= until and (target != site.id or site.scheduler.fits(job, self.now)):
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
        """Do something once the site has finished with the current event."""
        self.site.deferred.append(action)

    def ask(self, job: Job, sites: Sequence[int]) -> None:
        """Hold an auction. Even with nobody to ask, it closes only after this call returns."""
        self.call_off(job.id)
        if sites:
            self.auction(job, sites)
        else:
            self.auctions[job.id] = Auction(job, self.site.scheduler.fits(job, self.now), None)
            self.wake(self.now, self._close, job.id)

    def award(self, job: Job, site: int, max_wait: int | None = None) -> None:
        self._let_go(job.id, winner=site)
        if site == self.site.id and self.site.is_displaced:
            # The job could not start here, so the sites' own bids place it, as if it were overdue.
            self.auction(job.with_terms(is_overdue=True), self.some_of(self.site.partners))
        else:
            super().award(job, site, max_wait)

    def reserve(self, job: Job, sites: Sequence[int]) -> None:
        """Keep placeholders for an unplaced job at just these sites, until it is placed."""
        inward = {site: transfer_times(job, self.site.route(job, site), {})[0] for site in sites}
        self.send_placeholders(job, inward)
        self.wake(self.now + self.period if sites else None, self._renew, job.id)

    def give(self, job: Job, site: int | None) -> None:
        """Move a waiting job to a site, or with None have its home place it again."""
        if job.home == self.site.id:
            self._move(job.id, site)
        elif site != self.site.id:
            self.send((job.home,), Redirect(job.id, site))

    def is_being_moved(self, job: int) -> bool:
        """Whether the job has been recalled so that it can be given to a certain site."""
        return job in self._targets and self.now <= self._targets[job][1]

    def watch(self, job: int) -> None:
        """Set the timer at which a job becomes overdue, if the user's code has left it unplaced."""
        if job in self.unplaced and job not in self.auctions:
            self.await_overdue(job)
            self.wake(max(self.now, self._due[job]), self._take_over, job)

    def await_overdue(self, job: int) -> None:
        """Tell the site that a quiet spell is normal until the job becomes overdue.

        Otherwise a run in which nothing else happens could be taken to have stalled.
        """
        self.site.expect(self._due.get(job, 0))

    def decided(self, auction: Auction, winner: int, max_wait: int | None, bids: Ranking) -> None:
        self._let_go(auction.job.id, winner)
        super().decided(auction, winner, max_wait, bids)

    def forget(self, job: Job) -> None:
        self._let_go(job.id)

    def withdraw(self, job: Job) -> bool:
        """Return whether the search for the job's site has stopped, without trying to stop it.

        A user's protocol stops seeking a site for a job only when the job has its outcome.
        """
        return not self.site.owns(job.id)

    def concluded(self, job: Job, conclusion: Conclusion) -> None:
        self._let_go(job.id)
        self._due.pop(job.id, None)
        self._targets.pop(job.id, None)

    def _try_again(self, job: Job) -> None:
        """Pass a job that still needs a site to `decide`, unless it is overdue."""
        if not self.site.owns(job.id) or self.site.runner_of(job.id) is not None:
            return
        if job.is_overdue:
            Sender.place(self, job, None)
            return
        self.unplaced[job.id] = job
        if self.now >= self._due[job.id]:
            self._take_over(job.id)
        else:
            self.decide(job)
            self.watch(job.id)

    def _take_over(self, job_id: int) -> None:
        """Mark a job as overdue, and place it as `sender` would."""
        job = self.unplaced[job_id]
        self._let_go(job_id)
        self.site.home.note_overdue(job)
        Sender.place(self, job.with_terms(is_overdue=True), None)

    def _renew(self, job: int) -> None:
        self.reserve(self.unplaced[job], self.unbound[job].sites)

    def _let_go(self, job: int, winner: int | None = None) -> None:
        """The job is no longer the user's to place, so end its auction, timers and placeholders."""
        if self.unplaced.pop(job, None):
            self.call_off(job)
            self.wake(None, self._take_over, job)
        if job in self.unbound:
            self.wake(None, self._renew, job)
            self.drop_placeholders(job, keep=() if winner is None else [winner])

    def _move(self, job: int, site: int | None) -> None:
        """Recall one of this home's jobs, and remember the site that it is to go to, if any."""
        runner = self.site.runner_of(job, if_recallable=True)
        if runner is None or runner == site:
            return
        self._targets.pop(job, None)
        # The choice must lapse, since a runner that has started the job does not answer the recall.
        if site is not None:
            self._targets[job] = site, self.now + self.site.timeout(runner)
        self.site.home.recall(job)

    def _on_redirect(self, runner: int, redirect: Redirect) -> None:
        if self.site.runner_of(redirect.job) == runner:
            self._move(redirect.job, redirect.site)
