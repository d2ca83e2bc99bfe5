"""The policy `pool`: a job that would wait too long is held in a pool until some site has room.

The *pool* is a service that holds the offered jobs of all homes. Each site reports every change of
its load, and the pool then gives it any job that it could start without delaying a queued job. So
one message is sent for each change at a site, and no site is asked about each job. After
`grid.hold`, home takes a job back from the pool and holds an auction for it.
"""

from peergrid.policies.model.job import Job
from .hub import HeldOffers, Hub, Offer, Offering, Report, Shortlist
from .interface import ServiceSpec, ServiceView, SiteView
from .settings import Settings


class Pooling(Offering):
    """The site's side of `pool`. It reports every change of its load at once."""

    service_names = "pool"
    max_wait = 0  # A site takes a job only if it can still start it at once.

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
        # Small jobs can keep every site from ever having room for a large job, so a job stays in
        # the pool only for `grid.hold`.
        return job.submit + self.settings.hold


class Pool(Hub):
    """The hub of `pool`. It holds offers, and matches them to sites in order of arrival."""

    def __init__(self, peer: ServiceView) -> None:
        super().__init__(peer)
        self.offers = HeldOffers(lambda job: job.request.cpus)

    def on_offer(self, sender: int, offer: Offer) -> None:
        self.view.unbook(offer.job, self.now)
        self.offers.hold(offer)
        self.refresh(pull=False)
        if not self.awaited:
            self._match_anywhere(offer)

    def on_report(self, member: int, report: Report) -> None:
        """Give the site that reported as many held jobs as it has room for."""
        super().on_report(member, report)
        forecast = self.view.forecasts.get(member)
        if self.awaited or forecast is None or not self.offers:
            return
        machine, now = forecast.status.machine, max(self.now, forecast.status.as_of)
        # This is an upper bound on the CPUs in a slot, since named nodes may differ.
        per_slot = machine.cpus if machine.cluster else machine.cpus_per_slot
        room = forecast.profile.free_at(now)

        def may_fit(cpus: int) -> bool:
            return cpus <= room * per_slot

        for offer in self.offers.in_order(may_fit):
            width = forecast.width(offer.job)
            if width and width <= room:
                self._match(offer, Shortlist([forecast]))
                room = forecast.profile.free_at(now)

    def decide(self) -> None:
        for offer in self.offers.in_order(lambda cpus: True):
            self._match_anywhere(offer)

    def _match_anywhere(self, offer: Offer) -> None:
        """Match a job to any site. If it fits none at all, send it back to its home."""
        fits_somewhere = self._match(offer, self.shortlist(offer.job))
        if not fits_somewhere and offer.job in self.offers:
            self.offers.drop(offer.job)
            self.place(offer.job, None)

    def _match(self, offer: Offer, among: Shortlist) -> bool:
        """Hand the job to one of the sites with room, and return whether it fits any of them."""
        job, now = offer.job, self.now
        if offer.expires <= now:
            self.offers.drop(job)
            return False
        candidates = self.view.candidates(job, now, among.forecasts)
        if claims := [candidate for candidate in candidates if candidate.quote.wait == 0]:
            self.offers.drop(job)
            self.place(job, self.choose(job, claims, among))
        return bool(candidates)
