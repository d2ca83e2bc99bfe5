"""The directory lists the sites that have entered themselves. It saves its entries."""

from peergrid.peers.events import Boot
from peergrid.peers.grid import Grid
from peergrid.peers.outbox import Outbox
from peergrid.peers.peer import Peer
from peergrid.peers.records import NOBODY, Kind
from peergrid.policies.layers.directory import Listing, Lookup


class Directory(Peer):
    def __init__(self, grid: Grid, out: Outbox, incarnation: int) -> None:
        super().__init__(grid, out, incarnation)
        self.handlers[Lookup] = self._on_lookup
        self._entries: set[int] = set()
        self._askers: list[int] = []

    def boot(self, sender: int, boot: Boot) -> None:
        self._entries = {record[5] for record in boot.records if record[1] == Kind.LISTED}

    def needs(self, job: int) -> bool:
        return True

    def _on_lookup(self, site: int, lookup: Lookup) -> None:
        if site not in self._entries:
            self._entries.add(site)
            self.out.save(Kind.LISTED, NOBODY, other=site)
        self._askers.append(site)
        self.out.wake(self.out.now, self._answer, None)  # sites that start together see each other

    def _answer(self, _: None) -> None:
        island = self.grid.topology.island
        is_whole = len(self._entries) == len(self.grid.sites)
        for number in sorted(set(map(island, self._askers))):
            listing = Listing(
                tuple(s for s in sorted(self._entries) if island(s) == number), is_whole
            )
            self.out.messages.append(([s for s in self._askers if island(s) == number], listing))
        self._askers = []
