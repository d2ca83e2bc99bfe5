"""The baseline: every job stays at home."""

from peergrid.policies.grid.intents import Award, Intents, Reject
from peergrid.policies.grid.policy import GridPolicy
from peergrid.policies.job import Job


class Local(GridPolicy):
    def place(self, now: int, job: Job, shun: int | None) -> Intents:
        if self.site.scheduler.never_fits(job, now):
            return (Reject(job),)
        return (Award(job, self.site.id),)
