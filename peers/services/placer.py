"""What the pool and the schedulers share: a view, a selector, and telling homes where to go."""

from collections.abc import Sequence

from peergrid.peers.events import Boot
from peergrid.peers.grid import Grid
from peergrid.peers.outbox import Outbox
from peergrid.peers.peer import Peer
from peergrid.peers.services.view import View
from peergrid.policies.grid.status import Offer, Placement, Poll, Report, Shun
from peergrid.policies.job import Job
from peergrid.policies.selectors import Selector


class Placer(Peer):
    def __init__(self, grid: Grid, out: Outbox, life: int) -> None:
        super().__init__(grid, out, life)
        self.handlers |= {Offer: self.on_offer, Report: self.on_report, Shun: self.on_shun}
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

    def on_shun(self, sender: int, shun: Shun) -> None:
        self.view.shun(shun.site, self.out.now)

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
            patience = self.grid.patience(self.id, peers[0]) * (self.spec.height + 1)
            out.wake(out.now + patience, self._stop_waiting, None)

    def place(self, job: Job, site: int | None) -> None:
        self.out.send(job.home, Placement(job.id, site))
        if site is not None:
            atlas, now = self.grid.atlas, self.out.now
            journey = atlas.latency + (atlas.delay(job.home, site) if site != job.home else 0)
            self.view.book(job, site, now, known_by=now + journey - 1)

    def _stop_waiting(self, _: None) -> None:
        self.give_up_on(self.awaited)
        self.awaited.clear()
        self.decide()
