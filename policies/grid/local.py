"""The baseline: every job stays at home."""

from policies.grid.intents import Award, Intents, Reject
from policies.grid.policy import GridPolicy
from policies.job import Job


class Local(GridPolicy):
    def place(self, now: int, job: Job, shun: int | None) -> Intents:
        if self.site.scheduler.never_fits(job, now):
            return (Reject(job),)
        return (Award(job, self.site.id),)
