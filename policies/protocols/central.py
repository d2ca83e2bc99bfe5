"""Central and hierarchical scheduling: every job is placed by a scheduler, or a tree of them."""

from random import Random

from peergrid.policies.job import Job
from peergrid.policies.protocols.intents import Intents
from peergrid.policies.protocols.interface import SiteView
from peergrid.policies.protocols.offering import Offering
from peergrid.policies.protocols.settings import Settings
from peergrid.policies.timebase import NEVER


class Delegating(Offering):
    def __init__(self, site: SiteView, settings: Settings, random: Random) -> None:
        push_gap = None if settings.discovery == "pull" else settings.interval
        super().__init__(site, settings, random, "scheduler", push_gap)

    def place(self, now: int, job: Job, avoid: int | None) -> Intents:
        return self.offer(now, job, avoid)

    def last_chance(self, job: Job) -> int:
        return NEVER  # while the scheduler is down, nothing is placed
