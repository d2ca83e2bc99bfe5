"""Job pool: a job that would wait too long is posted, for the first site with room to claim."""

from random import Random

from peergrid.policies.job import Job
from peergrid.policies.protocols.intents import Award, Intents
from peergrid.policies.protocols.interface import SiteView
from peergrid.policies.protocols.offering import Offering
from peergrid.policies.protocols.settings import Settings


class Pooling(Offering):
    max_wait = 0  # a claim holds only if the job can start without delaying a queued one

    def __init__(self, site: SiteView, settings: Settings, random: Random) -> None:
        super().__init__(site, settings, random, "pool", push_gap=0)

    def place(self, now: int, job: Job, avoid: int | None) -> Intents:
        if self.stays_home(now, job):
            return (Award(job, self.site.id),)
        if now >= self.last_chance(job):
            return self.auction(now, job, self.site.partners)
        return self.offer(now, job, avoid)

    def last_chance(self, job: Job) -> int:
        # Small jobs can keep every site from ever having room for a wide one.
        return job.submit + self.settings.hold
