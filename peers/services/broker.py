"""GRUBER's broker: a site monitor that polls, the engine, and a selector among open sites.

It holds each offer until a site is open to it. Brokers tell each other what they have placed, since
no poll shows that until the next.
"""

from peergrid.peers.events import Boot
from peergrid.peers.grid import Grid
from peergrid.peers.outbox import Outbox
from peergrid.peers.services.placer import Placer
from peergrid.policies.job import PLAIN, Job
from peergrid.policies.message import Message
from peergrid.policies.protocols.site_forecast import SiteForecast
from peergrid.policies.protocols.status import Offer
from peergrid.policies.shares.site_demand import SiteDemand


class Placed(Message, frozen=True):
    jobs: tuple[tuple[Job, int], ...]  # each with its site


class Broker(Placer):
    def __init__(self, grid: Grid, out: Outbox, incarnation: int) -> None:
        super().__init__(grid, out, incarnation)
        self.handlers[Placed] = self._on_placed
        first = grid.first("broker") or 0
        self._others = [p for p in range(first, first + grid.settings.brokers) if p != self.id]
        self._is_watching = False

    def boot(self, sender: int, boot: Boot) -> None:
        """It polls only once it has work."""

    def on_offer(self, sender: int, offer: Offer) -> None:
        self.view.unbook(offer.job, self.out.now)
        self.offers[offer.job.id] = offer
        if not self._is_watching:
            self._monitor(None)
        elif not offer.is_repeat or len(self.offers) == 1:
            self.out.wake(self.out.now, self._decide_if_fresh, None)

    def decide(self) -> None:
        now, view = self.out.now, self.view
        demands = {site: self._demand(forecast) for site, forecast in view.forecasts.items()}
        kept: dict[str, set[int]] = {}  # by account: sites that an earlier job of its waits for
        placed = []
        for offer in list(self.offers.values()):
            job, account = offer.job, (offer.job.terms or PLAIN).account
            if offer.expires <= now:
                del self.offers[job.id]
                continue
            widths, closed = view.widths(job), kept.setdefault(account, set())
            open_ = [
                view.forecasts[site]
                for site, width in widths.items()
                if site not in closed and demands[site].is_open(account, job.home, width)
            ]
            if widths and not open_:
                if closed.isdisjoint(widths):
                    closed.update(self._soonest(job))
                continue
            del self.offers[job.id]
            candidates = view.candidates(job, now, open_)
            site = self.selector.pick(candidates, job).site if candidates else None
            self.place(job, site)
            if site is not None:
                demands[site].admit(account, job.home, widths[site])
                placed.append((job, site))
        if placed and self._others:
            self.out.messages.append((self._others, Placed(tuple(placed))))

    def give_up_on(self, silent: set[int]) -> None:
        for site in sorted(silent):
            self.view.avoid(site, self.out.now)

    def _soonest(self, job: Job) -> list[int]:
        """The one site that is kept for a held job, so that narrower ones cannot starve it."""
        candidates = self.view.candidates(job, self.out.now, self.view.forecasts.values())
        return [c.site for c in sorted(candidates, key=lambda c: (c.quote.wait, c.site))[:1]]

    def _monitor(self, _: None) -> None:
        self._is_watching = bool(self.offers)
        if self._is_watching:
            if not self.awaited:
                self.poll(self.spec.members, wait=True)
            self.out.wake(self.out.now + self.grid.settings.interval, self._monitor, None)

    def _decide_if_fresh(self, _: None) -> None:
        if not self.awaited:
            self.decide()

    def _on_placed(self, broker: int, placed: Placed) -> None:
        now, topology = self.out.now, self.grid.topology
        for job, site in placed.jobs:
            if site in self.view.forecasts:
                journey = topology.delay(job.home, site) if site != job.home else 0
                self.view.book(job, site, now, known_by=now + journey - 1)

    def _demand(self, forecast: SiteForecast) -> SiteDemand:
        demand = SiteDemand(forecast.status, self.out.now)
        for booking in forecast.bookings:
            job = booking.job
            demand.admit((job.terms or PLAIN).account, job.home, forecast.width(job) or 0)
        return demand
