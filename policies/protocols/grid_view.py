"""A hub's view of the sites below it. It is only as fresh as their last reports."""

from collections.abc import Iterable

from peergrid.policies.model.job import Job
from .interface import PeerView
from .selectors import Candidate
from .site_forecast import Booking, SiteForecast
from .site_index import SiteIndex
from .status import Report


class View:
    def __init__(self, hub: PeerView, members: Iterable[int], only_open: bool) -> None:
        self._route, self._island = hub.route, hub.topology.island
        self.forecasts: dict[int, SiteForecast] = {}  # by site
        self.index = SiteIndex(self.forecasts, self._island, only_open)
        self.missing = dict.fromkeys(members, 0)  # peers to poll, with since when
        self._sites_via: dict[int, list[int]] = {}
        self._booked: dict[int, int] = {}  # job: site

    def update(self, member: int, report: Report, now: int) -> None:
        self.missing.pop(member, None)
        earlier = self._remove(member)
        for status in report.statuses:
            site = status.site
            if status.as_of < self.missing.get(site, 0):
                continue  # an aggregator's memory of a site that has gone silent since
            self.missing.pop(site, None)
            bookings = earlier[site].bookings if site in earlier else ()
            unseen = [booking for booking in bookings if booking.known_by >= status.as_of]
            self._add(SiteForecast(status, member, unseen, now))

    def avoid(self, peer: int, now: int) -> None:
        """Leave out a site, or all that a member reports, until it is heard from again."""
        self.missing[peer] = now
        via = self.forecasts[peer].via if peer in self.forecasts else peer
        for site, forecast in self._remove(via).items():
            if peer not in (site, via):
                self._add(forecast)

    def candidates(self, job: Job, now: int, among: Iterable[SiteForecast]) -> list[Candidate]:
        island = self._island
        return [
            candidate
            for forecast in among
            if island(site := forecast.status.site) == island(job.home)
            and (candidate := forecast.candidate(job, self._route(job, site), now))
        ]

    def width(self, job: Job, site: int) -> int | None:
        """None if the job does not fit the site, or cannot get there."""
        is_in_reach = self._island(site) == self._island(job.home)
        return self.forecasts[site].width(job) if is_in_reach else None

    def book(self, job: Job, site: int, now: int, known_by: int) -> None:
        route = self._route(job, site)
        self.forecasts[site].book(Booking(job, route, known_by), now)
        self._booked[job.id] = site
        self.index.changed.add(site)

    def unbook(self, job: Job, now: int) -> int | None:
        """Take back a booking that came to nothing. Returns the member that it was made with."""
        site = self._booked.pop(job.id, None)
        if site is None or not (old := self.forecasts.get(site)):  # it may have gone silent since
            return None
        others = [booking for booking in old.bookings if booking.job.id != job.id]
        self.forecasts[site] = SiteForecast(old.status, old.via, others, now)
        self.index.changed.add(site)
        return old.via

    def _add(self, forecast: SiteForecast) -> None:
        site = forecast.status.site
        self.forecasts[site] = forecast
        self.index.enter(site)
        self._sites_via.setdefault(forecast.via, []).append(site)
        for booking in forecast.bookings:
            self._booked[booking.job.id] = site

    def _remove(self, member: int) -> dict[int, SiteForecast]:
        removed = {site: self.forecasts.pop(site) for site in self._sites_via.pop(member, ())}
        self.index.changed.update(removed)
        for forecast in removed.values():
            for booking in forecast.bookings:
                self._booked.pop(booking.job.id, None)
        return removed
