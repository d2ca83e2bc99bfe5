"""Receiver-initiated: jobs wait in home's grid queue for sites that signal that they are free."""

from collections.abc import Sequence
from random import Random

from peergrid.policies.job import Job
from peergrid.policies.message import Message
from peergrid.policies.protocols.announcer import Announcer
from peergrid.policies.protocols.bidding import Auction, Bidding
from peergrid.policies.protocols.intents import Award, Intents, Send, Wake
from peergrid.policies.protocols.interface import SiteView
from peergrid.policies.protocols.settings import Settings


class Hello(Message, frozen=True):
    """The sender has just started, and knows of no free site."""


class Free(Message, frozen=True):
    pass


class Busy(Message, frozen=True):
    pass


class Receiver(Bidding):
    def __init__(self, site: SiteView, settings: Settings, random: Random) -> None:
        super().__init__(site, settings, random)
        self.handlers |= {Hello: self._on_hello, Free: self._on_signal, Busy: self._on_signal}
        self.volunteers: dict[int, None] = {}
        self.grid_queue: dict[int, tuple[Job, int]] = {}  # by id, with when it must leave
        self._announcer = Announcer(self, settings.interval, self._signal)
        self._told_free: Sequence[int] | None = None  # None while the last word was "busy"
        self._strangers: dict[int, None] = {}  # they count on us, but are not our partners
        self._phase = random.randrange(settings.interval)  # so that homes do not ask in step
        self._is_ticking = False

    def start(self, now: int, restarted: bool) -> Intents:
        yield Send(self.some_of(self.site.partners), Hello())
        if restarted:  # an earlier incarnation may have left word that this site is free
            yield Send(self.site.partners, Busy())
        yield from self._announcer.changed(now)

    def place(self, now: int, job: Job, avoid: int | None) -> Intents:
        if avoid is not None:
            self.volunteers.pop(avoid, None)
        if self.stays_home(now, job):
            yield Award(job, self.site.id)
        elif self.must_ask(now, job) or not self.waits_for_volunteers():
            yield from self.auction(now, job, self.some_of(self.site.partners))
        else:
            self.grid_queue[job.id] = (job, now + self.settings.hold)
            yield Wake(now + self.settings.hold, self._stop_holding, job.id)
            yield from self._keep_ticking(now)

    def waits_for_volunteers(self) -> bool:
        return True

    def load_changed(self, now: int) -> Intents:
        if self._is_free() != (self._told_free is not None):
            yield from self._announcer.changed(now)
        for job, _ in list(self.grid_queue.values()):
            if job.id not in self.auctions and self.stays_home(now, job):
                yield from self._release(Award(job, self.site.id))

    def decided(self, now: int, auction: Auction, award: Award) -> Intents:
        held = self.grid_queue.get(award.job.id)
        if held is None:
            return (award,)
        if award.site != self.site.id or now >= held[1] or self.stays_home(now, award.job):
            return self._release(award)
        return ()

    def unplaced(self, job: Job) -> Intents:
        self.grid_queue.pop(job.id, None)
        return (Wake(None, self._stop_holding, job.id),)

    def _release(self, award: Award) -> Intents:
        yield from self.unplaced(award.job)
        yield award

    def _stop_holding(self, now: int, job_id: int) -> Intents:
        job, _ = self.grid_queue[job_id]
        return () if job_id in self.auctions else self.auction(now, job, ())

    def _keep_ticking(self, now: int) -> Intents:
        if self.grid_queue and not self._is_ticking:
            self._is_ticking = True
            interval = self.settings.interval
            yield Wake(now + interval - (now - self._phase) % interval, self._tick)

    def _tick(self, now: int, _: None) -> Intents:
        self._is_ticking = False
        volunteers = list(self.volunteers)
        for job, _until in list(self.grid_queue.values()):
            if job.id in self.auctions:
                continue
            if not self.waits_for_volunteers():
                yield from self.unplaced(job)
                yield from self.place(now, job, None)
            else:
                yield from self.auction(now, job, self.some_of(volunteers))
        yield from self._keep_ticking(now)

    def _is_free(self) -> bool:
        return self.site.scheduler.utilization < self.settings.free_below

    def _signal(self, now: int, is_refresh: bool) -> Intents:
        if self._is_free() and (is_refresh or self._told_free is None):
            self._told_free = self._told_free or [
                *self.some_of(self.site.partners),
                *self._strangers,
            ]
            yield Send(self._told_free, Free())
        elif not self._is_free() and self._told_free is not None:
            yield Send(self._told_free, Busy())
            self._told_free = None

    def _on_hello(self, now: int, sender: int, hello: Hello) -> Intents:
        if sender not in self.site.partners:
            self._strangers[sender] = None
        if self._told_free is not None:
            self._told_free = sorted({*self._told_free, sender})
            yield Send((sender,), Free())

    def _on_signal(self, now: int, sender: int, signal: Free | Busy) -> Intents:
        if type(signal) is Free and sender in self.site.partners:
            self.volunteers[sender] = None
        else:
            self.volunteers.pop(sender, None)
        return ()
