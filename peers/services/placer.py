"""What the pool and the schedulers share: a view, a selector, and telling homes where to go."""

from collections.abc import Sequence

from peergrid.peers.events import Boot
from peergrid.peers.grid import Grid
from peergrid.peers.outbox import Outbox
from peergrid.peers.peer import Peer
from peergrid.peers.services.view import View
from peergrid.policies.job import Job
from peergrid.policies.protocols.status import Avoid, Offer, Placement, Poll, Report
from peergrid.policies.selectors import Selector


class Placer(Peer):
    def __init__(self, grid: Grid, out: Outbox, incarnation: int) -> None:
        super().__init__(grid, out, incarnation)
        self.handlers |= {Offer: self.on_offer, Report: self.on_report, Avoid: self.on_avoid}
        self.spec = grid.service(self.id)
        self.view = View(grid, self.spec.members)
        name = grid.settings.selector
        self.selector = Selector(name, self.random, grid.own("selector", name))
        self.offers: dict[int, Offer] = {}
        self.awaited: set[int] = set()  # decisions wait a moment for these reports
        self._polled = 0

    def boot(self, sender: int, boot: Boot) -> None:
        self.poll(self.spec.members, wait=True)

    def on_offer(self, sender: int, offer: Offer) -> None:
        raise NotImplementedError

    def decide(self) -> None:
        """No more reports are awaited."""
        raise NotImplementedError

    def give_up_on(self, silent: set[int]) -> None:
        """These have not answered a poll in time."""

    def on_report(self, member: int, report: Report) -> None:
        self.view.update(member, report, self.out.now)
        if member in self.awaited:
            self.awaited.remove(member)
            if not self.awaited:
                self.out.wake(None, self._stop_waiting, None)
                self.decide()

    def on_avoid(self, sender: int, avoid: Avoid) -> None:
        self.view.avoid(avoid.site, self.out.now)

    def refresh(self, pull: bool) -> None:
        """Polls follow work, at most once an interval, so an idle grid is silent."""
        if self.out.now - self._polled < self.grid.settings.interval:
            return
        members = self.spec.members
        if missing := [peer for peer in self.view.missing if not (pull and peer in members)]:
            self.poll(missing, wait=False)
        if pull:
            self.poll(members, wait=True)

    def poll(self, peers: Sequence[int], wait: bool) -> None:
        out = self.out
        self._polled = out.now
        out.messages.append((peers, Poll()))
        if wait:
            self.awaited = set(peers)
            timeout = self.grid.timeout(self.id, peers[0]) * (self.spec.height + 1)
            out.wake(out.now + timeout, self._stop_waiting, None)

    def place(self, job: Job, site: int | None) -> None:
        self.out.send(job.home, Placement(job.id, site))
        if site is not None:
            topology, now = self.grid.topology, self.out.now
            journey = topology.latency + (topology.delay(job.home, site) if site != job.home else 0)
            self.view.book(job, site, now, known_by=now + journey - 1)

    def _stop_waiting(self, _: None) -> None:
        self.give_up_on(self.awaited)
        self.awaited.clear()
        self.decide()
