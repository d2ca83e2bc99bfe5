"""Push-pull discovery: an aggregator keeps what some sites push, until a scheduler pulls it."""

from peergrid.peers.events import Boot
from peergrid.peers.grid import Grid
from peergrid.peers.outbox import Outbox
from peergrid.peers.peer import Peer
from peergrid.policies.protocols.status import Poll, Report, Status


class Aggregator(Peer):
    def __init__(self, grid: Grid, out: Outbox, incarnation: int) -> None:
        super().__init__(grid, out, incarnation)
        self.handlers |= {Report: self._on_report, Poll: self._on_poll}
        self._members = grid.service(self.id).members
        self._statuses: dict[int, Status] = {}
        self._asker: int | None = None

    def boot(self, sender: int, boot: Boot) -> None:
        self.out.messages.append((self._members, Poll()))

    def _on_report(self, site: int, report: Report) -> None:
        self._statuses |= {status.site: status for status in report.statuses}
        if self._asker is not None and len(self._statuses) == len(self._members):
            self._answer(None)

    def _on_poll(self, scheduler: int, poll: Poll) -> None:
        self._asker = scheduler
        if unheard := [site for site in self._members if site not in self._statuses]:
            self.out.messages.append((unheard, poll))
            self.out.wake(self.out.now + self.grid.timeout(self.id, unheard[0]), self._answer, None)
        else:
            self._answer(None)

    def _answer(self, _: None) -> None:
        assert self._asker is not None
        self.out.wake(None, self._answer, None)
        self.out.send(self._asker, Report(tuple(self._statuses.values())))
        self._asker = None
