"""A hub is a service that places offered jobs, by its view of the sites that report to it."""

from collections.abc import Iterable, Sequence, Set
from itertools import chain

from msgspec import Struct

from peergrid.policies.model.job import Job
from .grid_view import View
from .interface import Service, ServiceView
from .selectors import INDEXED_SELECTOR, Candidate, Selector
from .site_forecast import SiteForecast
from .site_index import Equals
from .status import Avoid, Offer, Placement, Poll, Report


class Contenders(Struct, gc=False):
    """The sites that are worth weighing for a job."""

    forecasts: Iterable[SiteForecast]
    equals: dict[int, Equals] | None = None  # from the index: all that each of those stands for


class Hub(Service):
    only_open = False  # it places a job only at a site that is open to it

    def __init__(self, peer: ServiceView) -> None:
        super().__init__(peer)
        self.handlers |= {Offer: self.on_offer, Report: self.on_report, Avoid: self.on_avoid}
        self.view = View(peer, self.spec.members, self.only_open)
        self.selector = Selector(self.settings.selector, self.random, peer.own_code("selector"))
        self.awaited: set[int] = set()  # decisions wait a moment for these reports
        self._polled = 0

    def start(self, restarted: bool) -> None:
        self.poll(self.spec.members, wait=True)

    def on_offer(self, sender: int, offer: Offer) -> None:
        raise NotImplementedError

    def decide(self) -> None:
        """No more reports are awaited."""
        raise NotImplementedError

    def give_up_on(self, silent: set[int]) -> None:
        """These have not answered a poll in time."""

    def on_report(self, member: int, report: Report) -> None:
        self.view.update(member, report, self.now)
        if member in self.awaited:
            self.awaited.remove(member)
            if not self.awaited:
                self.wake(None, self._stop_waiting, None)
                self.decide()

    def on_avoid(self, sender: int, avoid: Avoid) -> None:
        self.view.avoid(avoid.site, self.now)

    def refresh(self, pull: bool) -> None:
        """Polls follow work, at most once an interval, so an idle grid is silent."""
        if self.now - self._polled < self.settings.interval:
            return
        members = self.spec.members
        if missing := [peer for peer in self.view.missing if not (pull and peer in members)]:
            self.poll(missing, wait=False)
        if pull:
            self.poll(members, wait=True)

    def poll(self, peers: Sequence[int], wait: bool) -> None:
        self._polled = self.now
        self.send(peers, Poll())
        if wait:
            self.awaited = set(peers)
            serving = 4 * len(peers) * self.settings.service_time  # among other messages
            timeout = max(self.settings.timeout(self.peer.topology.latency), serving)
            self.wake(self.now + timeout * (self.spec.height + 1), self._stop_waiting, None)

    def shortlist(self, job: Job, closed: Set[int] = frozenset()) -> Contenders:
        """It has the selector's choice among the sites that are not `closed`, and maybe others."""
        forecasts, index, settings = self.view.forecasts, self.view.index, self.settings
        if (
            not index.is_needed
            or settings.selector != INDEXED_SELECTOR
            or (settings.data_aware and (job.input or job.output))
            or (job.terms and job.terms.rank)
        ):
            return Contenders(forecasts.values())
        equals = {index.sites[turns[0]]: turns for turns in index.best(job, self.now, closed)}
        return Contenders([forecasts[site] for site in equals], equals)

    def choose(self, job: Job, candidates: Sequence[Candidate], among: Contenders) -> int | None:
        selector = self.selector
        if not candidates:
            return None
        if among.equals is None:
            return selector.pick(candidates, job, self.now).site
        tied = [among.equals[candidate.site] for candidate in selector.best(candidates, job)]
        return self.view.index.sites[selector.draw(sorted(chain(*tied)) if tied[1:] else tied[0])]

    def place(self, job: Job, site: int | None) -> None:
        self.send((job.home,), Placement(job.id, site))
        if site is not None:
            self.book(job, site, told_at=self.now + self.peer.topology.latency)

    def book(self, job: Job, site: int, told_at: int) -> None:
        """Count the job at the site until it has got there from its home."""
        journey = self.peer.topology.delay(job.home, site) if site != job.home else 0
        self.view.book(job, site, self.now, known_by=told_at + journey - 1)

    def _stop_waiting(self, _: None) -> None:
        self.give_up_on(self.awaited)
        self.awaited.clear()
        self.decide()
