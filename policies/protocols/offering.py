"""The site's side of every paradigm in which a service chooses where jobs go.

The site reports its status, offers jobs, and awards each where the service says. If the service
knows of no site that fits, home looks for one itself, so that only a full search rejects a job.
"""

from random import Random

from peergrid.policies.job import Job
from peergrid.policies.protocols.announcer import Announcer
from peergrid.policies.protocols.bidding import Bidding
from peergrid.policies.protocols.intents import Award, Intents, Send, Wake
from peergrid.policies.protocols.interface import SiteView
from peergrid.policies.protocols.settings import Settings
from peergrid.policies.protocols.status import Avoid, Offer, Placement, Poll, Report


class Offering(Bidding):
    max_wait: int | None = None  # beyond it, the chosen site refuses

    def __init__(
        self, site: SiteView, settings: Settings, random: Random, role: str, push_gap: int | None
    ) -> None:
        """The site pushes its status at most once in `push_gap`; if None, only when polled."""
        super().__init__(site, settings, random)
        self.handlers |= {Poll: self.on_poll, Placement: self.on_placement}
        self.offered: dict[int, Job] = {}
        self.service = site.service(role)
        self.pause = max(settings.interval, 4 * settings.timeout(site.latency(self.service)))
        self._announcer = None if push_gap is None else Announcer(self, push_gap, self._report)

    def start(self, now: int, restarted: bool) -> Intents:
        return self.load_changed(now) if restarted else ()  # at first, the service polls

    def load_changed(self, now: int) -> Intents:
        return self._announcer.changed(now) if self._announcer else ()

    def offer(self, now: int, job: Job, avoid: int | None, is_repeat: bool = False) -> Intents:
        if avoid is not None:
            yield Send((self.service,), Avoid(avoid))
        self.offered[job.id] = job
        pause, last_chance = self.pause, self.last_chance(job)
        yield Send((self.service,), Offer(job, min(now + 2 * pause, last_chance), is_repeat))
        yield Wake(min(now + pause, last_chance), self._unanswered, job.id)

    def last_chance(self, job: Job) -> int:
        """When home stops offering the job, and asks all its partners for bids."""
        raise NotImplementedError

    def _unanswered(self, now: int, job_id: int) -> Intents:
        job = self.offered.pop(job_id)
        if now >= self.last_chance(job):
            return self.auction(now, job, self.site.partners)
        return self.offer(now, job, None, is_repeat=True)

    def on_placement(self, now: int, sender: int, placement: Placement) -> Intents:
        job = self.offered.pop(placement.job, None)
        if job is None:
            return
        yield Wake(None, self._unanswered, job.id)
        if placement.site is None or (
            placement.site == self.site.id and not self.site.scheduler.fits(job, now)
        ):
            yield from self.auction(now, job, self.some_of(self.site.partners))
        else:
            yield Award(job, placement.site, self.max_wait)

    def on_poll(self, now: int, sender: int, poll: Poll) -> Intents:
        return self._report(now, True)

    def _report(self, now: int, is_refresh: bool) -> Intents:
        return (Send((self.site.supervisor(),), Report((self.site.status(now),))),)
