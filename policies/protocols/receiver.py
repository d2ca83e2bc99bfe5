"""Receiver-initiated: jobs wait in home's grid queue for sites that signal that they are free."""

from collections.abc import Sequence
from itertools import islice

from msgspec import Struct

from peergrid.policies.model.job import Job
from peergrid.policies.model.resources import Request
from peergrid.policies.model.timebase import NEVER
from .announcer import Announcer
from .bidding import Auction, Bidding, Ranking
from .interface import SiteView
from .message import Message
from .settings import Settings


class ReceiverSettings(Struct, frozen=True):
    """The keys of `[grid]` that only `receiver` and `symmetric` read."""

    free_below: float = 0.7


class Hello(Message, frozen=True):
    """The sender has just started, and knows of no free site."""


class Free(Message, frozen=True):
    pass


class Busy(Message, frozen=True):
    pass


class Receiver(Bidding):
    def __init__(self, site: SiteView) -> None:
        super().__init__(site)
        self.handlers |= {Hello: self._on_hello, Free: self._on_signal, Busy: self._on_signal}
        self._free_below = self.settings.of(ReceiverSettings).free_below
        self.volunteers: dict[int, None] = {}
        self.grid_queue: dict[int, tuple[Job, int]] = {}  # by id, with when it must leave
        self._announcer = Announcer(site, self.settings.interval, self._signal)
        self._told_free: Sequence[int] | None = None  # None while the last word was "busy"
        self._strangers: dict[int, None] = {}  # they count on us, but are not our partners
        self._phase = self.random.randrange(self.settings.interval)  # so homes do not ask in step
        self._is_ticking = False

    @classmethod
    def review_period(cls, settings: Settings) -> tuple[str, int] | None:
        return "interval", settings.interval

    def start(self, restarted: bool) -> None:
        self.send(self.some_of(self.site.partners), Hello())
        if restarted:  # an earlier incarnation may have left word that this site is free
            self.send(self.site.partners, Busy())
        self._announcer.changed()

    def place(self, job: Job, avoid: int | None) -> None:
        site = self.site
        if avoid is not None:
            self.volunteers.pop(avoid, None)
        if self.stays_home(job):
            site.home.award(job, site.id)
        elif self._must_ask(job) or not self.waits_for_volunteers():
            self.auction(job, self.some_of(site.partners))
        else:
            self.grid_queue[job.id] = (job, site.now + self.settings.hold)
            self.wake(site.now + self.settings.hold, self._stop_holding, job.id)
            self._keep_ticking()

    def waits_for_volunteers(self) -> bool:
        return True

    def load_changed(self) -> None:
        if self._is_free() != (self._told_free is not None):
            self._announcer.changed()
        if len(self.grid_queue) > self.site.scheduler.bid_depth:
            self.wake(self.now, self._take_home, None)  # once for all the changes of an instant
        elif self.grid_queue:
            self._take_home(None)

    def decided(self, auction: Auction, winner: int, max_wait: int | None, bids: Ranking) -> None:
        job = auction.job
        if held := self.grid_queue.get(job.id):
            if winner == self.site.id and self.now < held[1] and not self.stays_home(job):
                return
            self.unplaced(job)
        self.site.home.award(job, winner, max_wait, bids)

    def unplaced(self, job: Job) -> None:
        self.grid_queue.pop(job.id, None)
        self.wake(None, self._stop_holding, job.id)

    def withdraw(self, job: Job) -> bool:
        is_queued = job.id in self.grid_queue
        self.unplaced(job)
        return super().withdraw(job) or is_queued

    def _front(self) -> list[Job]:
        """The held jobs that are looked at. The others move up, or wait out their hold."""
        depth = self.site.scheduler.bid_depth
        if len(self.grid_queue) > depth:
            self.site.note_bid_depth()
        return [job for job, _ in islice(self.grid_queue.values(), depth)]

    def _take_home(self, _: None) -> None:
        """Home takes the held jobs that need no longer wait long there."""
        favours_shorter = self.site.scheduler.favours_shorter
        too_long: dict[Request, int] = {}  # estimates
        for job in self._front():
            is_comparable = favours_shorter and not job.terms
            if is_comparable and job.estimate >= too_long.get(job.request, NEVER):
                continue
            if job.id in self.auctions:
                continue
            if self.stays_home(job):
                self.unplaced(job)
                self.site.home.award(job, self.site.id)
                too_long.clear()
            elif is_comparable:
                too_long[job.request] = job.estimate

    def _must_ask(self, job: Job) -> bool:
        """Whether waiting at home is no option, or not the one that the job prefers."""
        return not self.site.scheduler.fits(job, self.now) or bool(job.terms and job.terms.rank)

    def _stop_holding(self, job: int) -> None:
        if job not in self.auctions:
            self.auction(self.grid_queue[job][0], ())

    def _keep_ticking(self) -> None:
        if self.grid_queue and not self._is_ticking:
            self._is_ticking, interval = True, self.settings.interval
            self.wake(self.now + interval - (self.now - self._phase) % interval, self._tick, None)

    def _tick(self, _: None) -> None:
        self._is_ticking = False
        volunteers = list(self.volunteers)
        for job in self._front():
            if job.id in self.auctions:
                continue
            if self.waits_for_volunteers():
                self.auction(job, self.some_of(volunteers))
            else:
                self.unplaced(job)
                self.place(job, None)
        self._keep_ticking()

    def _is_free(self) -> bool:
        return self.site.scheduler.utilization < self._free_below

    def _signal(self, is_refresh: bool) -> bool:
        told = self._told_free
        if self._is_free() and (is_refresh or told is None):
            self._told_free = told or [*self.some_of(self.site.partners), *self._strangers]
            self.send(self._told_free, Free())
            return True
        if not self._is_free() and told is not None:
            self._told_free = None
            self.send(told, Busy())
            return True
        return False

    def _on_hello(self, sender: int, hello: Hello) -> None:
        if sender not in self.site.partners:
            self._strangers[sender] = None
        if self._told_free is not None:
            self._told_free = sorted({*self._told_free, sender})
            self.send((sender,), Free())

    def _on_signal(self, sender: int, signal: Free | Busy) -> None:
        if type(signal) is Free and sender in self.site.partners:
            self.volunteers[sender] = None
        else:
            self.volunteers.pop(sender, None)


class Symmetric(Receiver):
    """As `receiver` while there are volunteers, and else as `sender`."""

    def waits_for_volunteers(self) -> bool:
        return bool(self.volunteers)
