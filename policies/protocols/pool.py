"""Job pool: a job that would wait too long is posted, and held until some site has room.

A site's report is its standing claim on any job that it can start without delaying a queued
one. That takes one message for each change at a site, and none for each job and site.
"""

from collections.abc import Iterable

from peergrid.policies.job import Job
from .hub import Hub
from .interface import ServiceSpec, SiteView
from .offering import Offering
from .settings import Settings
from .site_forecast import SiteForecast
from .status import Offer, Report


class Pooling(Offering):
    service_names = "pool"
    max_wait = 0  # a claim holds only if the job can start without delaying a queued one

    def __init__(self, site: SiteView) -> None:
        super().__init__(site, site.services(Pool)[0], push_gap=0)

    @classmethod
    def services(cls, settings: Settings, sites: int) -> list[ServiceSpec]:
        return [ServiceSpec("pool", Pool, range(sites))]

    def place(self, job: Job, avoid: int | None) -> None:
        if self.stays_home(job):
            self.site.home.award(job, self.site.id)
        elif self.now >= self.last_chance(job):
            self.auction(job, self.site.partners)
        else:
            self.offer(job, avoid)

    def last_chance(self, job: Job) -> int:
        # Small jobs can keep every site from ever having room for a wide one.
        return job.submit + self.settings.hold


class Pool(Hub):
    def on_offer(self, sender: int, offer: Offer) -> None:
        self.view.unbook(offer.job, self.now)
        self.offers[offer.job.id] = offer
        self.refresh(pull=False)
        if not self.awaited:
            self._match_anywhere(offer)

    def on_report(self, member: int, report: Report) -> None:
        super().on_report(member, report)
        forecast, now = self.view.forecasts.get(member), self.now
        if self.awaited or forecast is None:
            return
        for offer in list(self.offers.values()):
            room = forecast.profile.free_at(max(now, forecast.status.as_of))
            if room <= 0:
                return
            if (forecast.width(offer.job) or room + 1) <= room:
                self._match(offer, [forecast])

    def decide(self) -> None:
        for offer in list(self.offers.values()):
            self._match_anywhere(offer)

    def _match_anywhere(self, offer: Offer) -> None:
        fits_somewhere = self._match(offer, self.view.forecasts.values())
        if not fits_somewhere and offer.job.id in self.offers:
            del self.offers[offer.job.id]
            self.place(offer.job, None)

    def _match(self, offer: Offer, sites: Iterable[SiteForecast]) -> bool:
        """Hand the job to one of the sites with room. Returns whether any fits it at all."""
        job, now = offer.job, self.now
        if offer.expires <= now:
            del self.offers[job.id]
            return False
        candidates = self.view.candidates(job, now, sites)
        if claims := [candidate for candidate in candidates if candidate.quote.wait == 0]:
            del self.offers[job.id]
            self.place(job, self.selector.pick(claims, job, self.now).site)
        return bool(candidates)
