"""Sender-initiated: a job that would wait too long at home is put up for bids at once."""

from policies.grid.bidding import Bidding
from policies.grid.intents import Award, Intents
from policies.job import Job


class Sender(Bidding):
    def place(self, now: int, job: Job, shun: int | None) -> Intents:
        if self.stays_home(now, job):
            return (Award(job, self.site.id),)
        return self.auction(now, job, self.some_of(self.site.partners))
