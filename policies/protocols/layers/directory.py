"""With `grid.partners = "directory"`, a site learns its partners from a service.

A site enters itself in the directory by sending a `Lookup`. The directory saves its list of sites,
and answers with the listed sites that the asker can reach.
"""

from peergrid.policies.model.job import Job
from peergrid.policies.protocols.interface import Layer, Protocol, Service, ServiceView
from peergrid.policies.protocols.message import Message


class Lookup(Message, frozen=True):
    """A site asks for the list of sites, and so enters itself in the directory."""


class Listing(Message, frozen=True):
    """The directory's answer to a `Lookup`."""

    sites: tuple[int, ...]
    is_whole: bool  # This is true once every site of the grid has entered itself.


class ViaDirectory(Layer):
    """The layer that gets a site's partners from the directory.

    The protocol starts when the first listing comes, or when the wait for it times out. Jobs wait
    until then. Later listings are fetched as jobs come, and no job waits for a later listing.
    """

    def __init__(self, inner: Protocol) -> None:
        super().__init__(inner)
        self.handlers[Listing] = self._on_listing
        (self._directory,) = self.site.services(Directory)
        self._asked = 0
        self._restarted = False
        # These jobs wait for the protocol to start. The list becomes None once the protocol has
        # started.
        self._waiting: list[tuple[Job, int | None]] | None = []
        self.site.partners, self.site.knows_all_partners = (), False

    def start(self, restarted: bool) -> None:
        self._restarted = restarted
        self._look_up(None)
        self.wake(self.now + self.site.timeout(self._directory), self._begin, None)

    def place(self, job: Job, avoid: int | None) -> None:
        if self._waiting is not None:
            self._waiting.append((job, avoid))
            return
        if self.now - self._asked >= self.settings.interval:
            self._look_up(None)
        self.inner.place(job, avoid)

    def load_changed(self) -> None:
        if self._waiting is None:
            self.inner.load_changed()

    def _look_up(self, _: None) -> None:
        self._asked = self.now
        self.send((self._directory,), Lookup())
        self.wake(self.now + self.settings.interval, self._look_up, None)

    def _on_listing(self, sender: int, listing: Listing) -> None:
        site = self.site
        site.partners = [other for other in listing.sites if other != site.id]
        site.knows_all_partners = listing.is_whole
        if listing.is_whole:
            self.wake(None, self._look_up, None)
        self._begin(None)

    def _begin(self, _: None) -> None:
        """Start the protocol if it has not started, and pass it the jobs that have waited."""
        if self._waiting is None:
            return
        waiting, self._waiting = self._waiting, None
        self.wake(None, self._begin, None)
        self.inner.start(self._restarted)
        for job, avoid in waiting:
            self.inner.place(job, avoid)


class Directory(Service):
    """The service that lists the sites."""

    peer: ServiceView

    def __init__(self, peer: ServiceView) -> None:
        super().__init__(peer)
        self.handlers[Lookup] = self._on_lookup
        self._askers: list[int] = []

    def _on_lookup(self, site: int, lookup: Lookup) -> None:
        self.peer.list_peer(site)
        self._askers.append(site)
        # The answer waits for the rest of this instant, so sites that start together see each
        # other.
        self.wake(self.now, self._answer, None)

    def _answer(self, _: None) -> None:
        topology = self.peer.topology
        island, listed = topology.island, sorted(self.peer.listed - topology.left)
        is_whole = len(listed) == topology.sites - len(topology.left)
        for number in sorted(set(map(island, self._askers))):
            listing = Listing(tuple(site for site in listed if island(site) == number), is_whole)
            self.send([site for site in self._askers if island(site) == number], listing)
        self._askers = []
