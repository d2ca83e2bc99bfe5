"""The two policies that others are compared with: `local` shares nothing, `ideal` everything."""

from peergrid.policies.model.job import Job
from .interface import Protocol


class Local(Protocol):
    """Every job stays at home."""

    shares_jobs = False

    def place(self, job: Job, avoid: int | None) -> None:
        if self.site.scheduler.never_fits(job, self.now):
            self.site.give_up(job)
        else:
            self.site.home.award(job, self.site.id)


class Ideal(Protocol):
    """All the sites are simulated as one machine, so this protocol has nothing to decide."""

    pools_machines = True
