"""The two policies that others are compared with: `local` shares nothing, `ideal` everything."""

from peergrid.policies.model.job import Job
from .bidding import Bidding
from .interface import Protocol


class Local(Bidding):
    """Every job stays at home. Only a site that has been taken over asks its partners for bids."""

    shares_jobs = False

    def place(self, job: Job, avoid: int | None) -> None:
        if self.site.scheduler.never_fits(job, self.now):
            self.site.give_up(job)
        elif self.site.is_displaced:
            self.auction(job, self.some_of(self.site.partners))
        else:
            self.site.home.award(job, self.site.id)


class Ideal(Protocol):
    """All the sites are simulated as one machine, so this protocol has nothing to decide."""

    pools_machines = True
