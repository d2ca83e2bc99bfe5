"""Partners from a directory: wraps any policy, and keeps its site's partner list fresh."""

from peergrid.policies.job import Job
from peergrid.policies.layers.layer import Layer
from peergrid.policies.message import Message
from peergrid.policies.protocols.intents import Intents, Send, Wake
from peergrid.policies.protocols.interface import GridPolicy


class Lookup(Message, frozen=True):
    """Also enters the sender in the directory."""


class Listing(Message, frozen=True):
    sites: tuple[int, ...]
    is_whole: bool  # every site that could enter itself has


class ViaDirectory(Layer):
    """Jobs wait for the first listing. Later ones are fetched in passing, as jobs come."""

    def __init__(self, inner: GridPolicy) -> None:
        super().__init__(inner)
        self.handlers[Listing] = self._on_listing
        self._directory = self.site.service("directory")
        self._asked = 0
        self._restarted = False
        self._waiting: list[tuple[Job, int | None]] | None = []  # None once the policy has begun
        self.site.partners, self.site.knows_all_partners = (), False

    def start(self, now: int, restarted: bool) -> Intents:
        self._restarted = restarted
        yield from self._look_up(now, None)
        yield Wake(now + self.settings.timeout(self.site.latency(self._directory)), self._begin)

    def place(self, now: int, job: Job, avoid: int | None) -> Intents:
        if self._waiting is not None:
            self._waiting.append((job, avoid))
            return
        if now - self._asked >= self.settings.interval:
            yield from self._look_up(now, None)
        yield from self.inner.place(now, job, avoid)

    def load_changed(self, now: int) -> Intents:
        return self.inner.load_changed(now) if self._waiting is None else ()

    def _look_up(self, now: int, _: None) -> Intents:
        self._asked = now
        yield Send((self._directory,), Lookup())
        yield Wake(now + self.settings.interval, self._look_up)

    def _on_listing(self, now: int, sender: int, listing: Listing) -> Intents:
        site = self.site
        site.partners = [other for other in listing.sites if other != site.id]
        site.knows_all_partners = listing.is_whole
        if listing.is_whole:
            yield Wake(None, self._look_up)
        yield from self._begin(now, None)

    def _begin(self, now: int, _: None) -> Intents:
        if self._waiting is None:
            return
        waiting, self._waiting = self._waiting, None
        yield Wake(None, self._begin)
        yield from self.inner.start(now, self._restarted)
        for job, avoid in waiting:
            yield from self.inner.place(now, job, avoid)
