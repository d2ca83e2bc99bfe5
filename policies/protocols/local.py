"""The baseline: every job stays at home."""

from peergrid.policies.job import Job
from peergrid.policies.protocols.intents import Award, Intents, Reject
from peergrid.policies.protocols.interface import GridPolicy


class Local(GridPolicy):
    def place(self, now: int, job: Job, avoid: int | None) -> Intents:
        if self.site.scheduler.never_fits(job, now):
            return (Reject(job),)
        return (Award(job, self.site.id),)
