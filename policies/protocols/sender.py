"""Sender-initiated: a job that would wait too long at home is put up for bids at once.

With `reoffer`, a job that is still waiting gets new bids now and then, and is recalled if the
gain is clear.
"""

from functools import partial

from peergrid.policies.job import Job
from peergrid.policies.protocols.bidding import Auction, Bidding
from peergrid.policies.protocols.intents import Award, Intents, Recall, Wake

CLEAR_GAIN = 0.25  # of the wait that is left, and at least the threshold


class Sender(Bidding):
    def place(self, now: int, job: Job, avoid: int | None) -> Intents:
        if job.id in self.auctions:  # a review, which the loss of the attempt has overtaken
            yield from self.call_off(job.id)
        if self.stays_home(now, job):
            yield Award(job, self.site.id)
        else:
            yield from self.auction(now, job, self.some_of(self.site.partners))

    def decided(self, now: int, auction: Auction, award: Award) -> Intents:
        yield award
        if self.settings.reoffer and auction.quotes[award.site].wait:
            yield Wake(now + self.settings.reoffer, self._review, award.job)

    def _review(self, now: int, job: Job) -> Intents:
        runner = self.site.recallable_from(job.id)
        if runner is None:
            return ()
        invited = {*self.some_of(self.site.partners), runner} - {self.site.id}
        return self.auction(now, job, sorted(invited), then=partial(self._reviewed, runner))

    def _reviewed(self, runner: int, now: int, auction: Auction) -> Intents:
        staying = auction.quotes.get(runner)
        if not staying or not staying.wait or self.site.recallable_from(auction.job.id) != runner:
            return
        gain = staying.response - min(quote.response for quote in auction.quotes.values())
        if gain > max(self.settings.threshold, CLEAR_GAIN * staying.wait):
            yield Recall(auction.job.id)
        assert self.settings.reoffer
        yield Wake(now + self.settings.reoffer, self._review, auction.job)
