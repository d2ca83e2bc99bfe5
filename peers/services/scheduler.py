"""The central scheduler, or one meta-scheduler of a tree. It passes each job on at once.

To its parent, a meta-scheduler reports one site of each kind below it: the least loaded. So the
parent knows exactly what fits, and its view does not grow with the number of like sites.
"""

from collections.abc import Hashable

from peergrid.peers.grid import Grid
from peergrid.peers.outbox import Outbox
from peergrid.peers.services.placer import Placer
from peergrid.policies.protocols.site_forecast import SiteForecast
from peergrid.policies.protocols.status import Avoid, Offer, Poll, Report
from peergrid.policies.timebase import NEVER


class Scheduler(Placer):
    def __init__(self, grid: Grid, out: Outbox, incarnation: int) -> None:
        super().__init__(grid, out, incarnation)
        self.handlers[Poll] = self._on_poll
        self._parent = grid.supervisor(self.id)
        self._pulls = grid.settings.discovery != "push"
        self._is_leaf = self.spec.height == 1
        self._owes_report = not self._pulls
        self._reported = -NEVER

    def on_offer(self, sender: int, offer: Offer) -> None:
        member = self.view.unbook(offer.job, self.out.now)
        if offer.is_repeat and member is not None and not self._is_leaf:
            self.view.avoid(member, self.out.now)  # it got this job, and has said nothing since
        self.offers[offer.job.id] = offer
        self._decide_when_fresh()

    def on_report(self, member: int, report: Report) -> None:
        super().on_report(member, report)
        self._view_changed()

    def on_avoid(self, sender: int, avoid: Avoid) -> None:
        if not self._is_leaf:
            self.out.messages.append((self.spec.members, avoid))
        elif avoid.site in self.view.forecasts:
            super().on_avoid(sender, avoid)
            self._view_changed()

    def decide(self) -> None:
        now, view = self.out.now, self.view
        for offer in self.offers.values():
            job = offer.job
            candidates = view.candidates(job, now, view.forecasts.values())
            site = self.selector.pick(candidates, job).site if candidates else None
            if site is None or self._is_leaf:
                self.place(job, site)
            else:
                self.out.send(view.forecasts[site].via, offer)
                view.book(job, site, now, known_by=now + self.grid.topology.latency - 1)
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
        if self._parent is not None and not self._pulls and not self.awaited:
            at = max(self.out.now, self._reported + self.grid.settings.interval)
            self.out.wake(at, self._report, None)

    def _report(self, _: None) -> None:
        self._owes_report = False
        if self._parent is None:
            return
        now = self._reported = self.out.now
        kinds: dict[Hashable, list[SiteForecast]] = {}
        for site, forecast in self.view.forecasts.items():
            kind = (forecast.status.machine, forecast.status.slots, self.grid.topology.island(site))
            kinds.setdefault(kind, []).append(forecast)
        best = (min(alike, key=lambda o: o.backlog(now)) for alike in kinds.values())
        self.out.send(self._parent, Report(tuple(forecast.as_status(now) for forecast in best)))
