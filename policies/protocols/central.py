"""The policies `central` and `hierarchical`: a meta-scheduler, or a tree of them, places every job.

No job is placed while the top meta-scheduler is down. `grid.discovery` says whether sites push
their status, are polled for it, or push it to aggregators that are polled.

Sites are of one *kind* if they have the same machine and the same number of slots up, and can reach
each other. A meta-scheduler reports to its parent only the least loaded site of each kind below it.
So the parent knows exactly which jobs fit, and more sites of one kind do not make its view larger.
"""

from collections.abc import Hashable
from math import ceil

from msgspec import Struct

from peergrid.policies.model.timebase import NEVER
from peergrid.topology.routes import Topology
from .hub import Avoid, Hub, Offer, Offering, Poll, Report
from .hub_view import SiteForecast
from .interface import MANY_SITES, Advice, Service, ServiceSpec, ServiceView, SiteView, Variety
from .settings import Settings
from .status import Status


class CentralSettings(Struct, frozen=True):
    """The keys of `[grid]` that only `central` and `hierarchical` read."""

    discovery: str = "push"
    branching: int = 4


class Central(Offering):
    """The site's side of `central`. It offers every job to the top meta-scheduler."""

    root = "central"  # This is the name of the top meta-scheduler.
    is_tree = False
    service_names = r"(central|meta)(-\d+)*(-aggregator-\d+)?"

    def __init__(self, site: SiteView) -> None:
        is_polled = site.settings.of(CentralSettings).discovery == "pull"
        push_gap = None if is_polled else site.settings.interval
        super().__init__(site, site.services(MetaScheduler)[0], push_gap)

    @classmethod
    def services(cls, settings: Settings, sites: int) -> list[ServiceSpec]:
        own = settings.of(CentralSettings)

        def tree(name: str, below: range, peer: int) -> list[ServiceSpec]:
            """The meta-scheduler over some sites, followed by all the services under it."""
            splits = cls.is_tree and len(below) > own.branching
            children = 0
            if splits or own.discovery == "push-pull":
                children = min(own.branching, ceil(len(below) / own.branching))
            members: list[int] = []
            specs: list[ServiceSpec] = []
            for n in range(1, children + 1):
                part = below[len(below) * (n - 1) // children : len(below) * n // children]
                members.append(peer + 1 + len(specs))
                if splits:
                    specs += tree(f"{name}-{n}", part, members[-1])
                else:
                    specs.append(ServiceSpec(f"{name}-aggregator-{n}", Aggregator, part))
            height = 1 + max(spec.height for spec in specs) if splits else 1
            is_top = peer == sites
            spec = ServiceSpec(name, MetaScheduler, members or below, height, is_essential=is_top)
            return [spec, *specs]

        return tree(cls.root, range(sites), sites)


class Hierarchical(Central):
    """The site's side of `hierarchical`, in which the meta-schedulers form a tree."""

    root = "meta"
    is_tree = True

    @classmethod
    def quadratic_cost(cls, settings: Settings, topology: Topology, variety: Variety) -> Advice:
        if variety.kinds <= MANY_SITES:
            return None
        return f"the top scheduler weighs {variety.kinds:,} kinds of machine for each job", ""


class MetaScheduler(Hub):
    """A hub that places each job at once, or passes it down to the child with the best site."""

    def __init__(self, peer: ServiceView) -> None:
        super().__init__(peer)
        self.handlers[Poll] = self._on_poll
        self.offers: dict[int, Offer] = {}
        self._pulls = self.settings.of(CentralSettings).discovery != "push"
        self._is_leaf = self.spec.height == 1
        self._owes_report = not self._pulls
        self._reported = -NEVER

    def on_offer(self, sender: int, offer: Offer) -> None:
        member = self.view.unbook(offer.job, self.now)
        if offer.is_repeat and member is not None and not self._is_leaf:
            # This job was passed down to that child, and home has had no answer. So the child is
            # left out until it reports again.
            self.view.avoid(member, self.now)
        self.offers[offer.job.id] = offer
        self._decide_when_fresh()

    def on_report(self, member: int, report: Report) -> None:
        super().on_report(member, report)
        self._view_changed()

    def on_avoid(self, sender: int, avoid: Avoid) -> None:
        if not self._is_leaf:
            self.send(self.spec.members, avoid)
        elif avoid.site in self.view.forecasts:
            super().on_avoid(sender, avoid)
            self._view_changed()

    def decide(self) -> None:
        now, view = self.now, self.view
        for offer in self.offers.values():
            job = offer.job
            shortlist = self.shortlist(job)
            site = self.choose(job, view.candidates(job, now, shortlist.forecasts), shortlist)
            if site is None or self._is_leaf:
                self.place(job, site)
            else:
                self.send((view.forecasts[site].via,), offer)
                view.book(job, site, now, known_by=now + self.peer.topology.latency - 1)
        self.offers.clear()
        if self._owes_report:
            self._report(None)

    def _on_poll(self, parent: int, poll: Poll) -> None:
        self._owes_report = True
        self._decide_when_fresh()

    def _decide_when_fresh(self) -> None:
        if not self.awaited:
            self.refresh(self._pulls)
        if not self.awaited:
            self.decide()

    def _view_changed(self) -> None:
        if self.peer.supervisor is not None and not self._pulls and not self.awaited:
            self.wake(max(self.now, self._reported + self.settings.interval), self._report, None)

    def _report(self, _: None) -> None:
        """Report the least loaded site of each kind to the parent, if there is one."""
        self._owes_report = False
        if (parent := self.peer.supervisor) is None:
            return
        now = self._reported = self.now
        kinds: dict[Hashable, list[SiteForecast]] = {}
        for site, forecast in self.view.forecasts.items():
            kind = forecast.status.machine, forecast.status.slots, self.peer.topology.island(site)
            kinds.setdefault(kind, []).append(forecast)
        best = (min(alike, key=lambda one: one.backlog(now)) for alike in kinds.values())
        self.send((parent,), Report(tuple(forecast.as_status(now) for forecast in best)))


class Aggregator(Service):
    """Keeps the statuses that some sites push, until a meta-scheduler polls it for them."""

    def __init__(self, peer: ServiceView) -> None:
        super().__init__(peer)
        self.handlers |= {Report: self._on_report, Poll: self._on_poll}
        self._statuses: dict[int, Status] = {}
        self._asker: int | None = None

    def start(self, restarted: bool) -> None:
        self.send(self.spec.members, Poll())

    def _on_report(self, site: int, report: Report) -> None:
        self._statuses |= {status.site: status for status in report.statuses}
        if self._asker is not None and len(self._statuses) == len(self.spec.members):
            self._answer(None)

    def _on_poll(self, scheduler: int, poll: Poll) -> None:
        self._asker = scheduler
        if unheard := [site for site in self.spec.members if site not in self._statuses]:
            self.send(unheard, poll)
            self.wake(self.now + self.peer.timeout(unheard[0]), self._answer, None)
        else:
            self._answer(None)

    def _answer(self, _: None) -> None:
        assert self._asker is not None
        self.wake(None, self._answer, None)
        self.send((self._asker,), Report(tuple(self._statuses.values())))
        self._asker = None
