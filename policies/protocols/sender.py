"""The policy `sender`: a job that would wait too long at home is put up for bids at once.

That rule is `Bidding.keep_or_auction`, which other protocols use too. This file adds reviews. With
`grid.reoffer`, a job that is still waiting gets new bids at that interval, and is recalled if
another site is clearly better.
"""

from functools import partial

from peergrid.policies.model.job import Job
from .bidding import Auction, Bidding, Ranking
from .settings import Settings

# A move must save more than this share of the job's remaining wait, and more than `grid.threshold`.
CLEAR_GAIN = 0.25


class Sender(Bidding):
    """Sender-initiated placement, with optional reviews of the jobs that still wait."""

    @classmethod
    def review_period(cls, settings: Settings) -> tuple[str, int] | None:
        return ("reoffer", settings.reoffer) if settings.reoffer else None

    def place(self, job: Job, avoid: int | None) -> None:
        # The job may have come back in the middle of a review, which is then of no use.
        if job.id in self.auctions:
            self.call_off(job.id)
        self.keep_or_auction(job, self.site.partners)

    def decided(self, auction: Auction, winner: int, max_wait: int | None, bids: Ranking) -> None:
        self.site.home.award(auction.job, winner, max_wait, bids)
        if self.settings.reoffer and auction.quotes[winner].wait:
            self.wake(self.now + self.settings.reoffer, self._review, auction.job)

    def _review(self, job: Job) -> None:
        """Gather new bids for a waiting job, including one from the site that has it."""
        if (runner := self.site.runner_of(job.id, if_recallable=True)) is not None:
            invited = {*self.some_of(self.site.partners), runner} - {self.site.id}
            self.auction(job, sorted(invited), then=partial(self._reviewed, runner))

    def _reviewed(self, runner: int, auction: Auction) -> None:
        """Recall the job if a move would gain enough, and set the timer for its next review."""
        job, staying = auction.job, auction.quotes.get(runner)
        is_still_there = self.site.runner_of(job.id, if_recallable=True) == runner
        if not (staying and staying.wait and is_still_there):
            return
        gain = staying.response - min(quote.response for quote in auction.quotes.values())
        if gain > max(self.settings.threshold, CLEAR_GAIN * staying.wait):
            self.site.home.recall(job.id)
        assert self.settings.reoffer
        self.wake(self.now + self.settings.reoffer, self._review, job)
