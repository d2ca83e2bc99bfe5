"""A peer that runs no jobs: one that a protocol adds, the directory, or the network."""

from .events import Boot
from .grid import Grid
from .outbox import Outbox
from .peer import Peer
from .records import Listed, record_in


class ServicePeer(Peer):
    def __init__(self, grid: Grid, out: Outbox, incarnation: int) -> None:
        super().__init__(grid, out, incarnation)
        self.spec = grid.services[self.id]
        self.listed: set[int] = set()
        self.service = self.spec.role(self)
        self.handlers |= self.service.handlers

    def boot(self, sender: int, boot: Boot) -> None:
        self.listed = {r.site for r in map(record_in, boot.saved.rows) if isinstance(r, Listed)}
        self.saved_state = boot.saved.state
        self.service.start(restarted=self.incarnation > 0)

    def list_peer(self, peer: int) -> None:
        if peer not in self.listed:
            self.listed.add(peer)
            self.out.save(Listed(peer))
