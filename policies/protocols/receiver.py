"""The policies `receiver` and `symmetric`: sites that are free volunteer to take jobs.

A site is free while its utilization is below `grid.free_below`, and tells its partners when that
changes. A job that would wait too long at home is held in that home's *grid queue*, which is
separate from its scheduler's queue. Once in each `grid.interval`, home asks the volunteers for bids
on its held jobs.

A held job leaves the grid queue when a volunteer wins it, when it can start soon at home, or after
`grid.hold`. In the last two cases it is queued at home.
"""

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
    """The sender has become free, and volunteers to take jobs."""


class Busy(Message, frozen=True):
    """The sender is no longer free."""


class Receiver(Bidding):
    """Receiver-initiated placement. Each site is both a home and a possible volunteer."""

    def __init__(self, site: SiteView) -> None:
        super().__init__(site)
        self.handlers |= {Hello: self._on_hello, Free: self._on_signal, Busy: self._on_signal}
        self._free_below = self.settings.of(ReceiverSettings).free_below
        self.volunteers: dict[int, None] = {}
        # This has each held job by its id, with the time at which its hold ends.
        self.grid_queue: dict[int, tuple[Job, int]] = {}
        self._announcer = Announcer(site, self.settings.interval, self._signal)
        # These sites were last told that this site is free. The value is None if the last signal
        # was `Busy`, or if there has been no signal.
        self._told_free: Sequence[int] | None = None
        # These sites have this site as a partner, but are not this site's partners.
        self._other_listeners: dict[int, None] = {}
        # Each home asks for bids at its own offset within the interval, so that the homes do not
        # all ask at once.
        self._phase = self.random.randrange(self.settings.interval)
        self._is_ticking = False

    @classmethod
    def review_period(cls, settings: Settings) -> tuple[str, int] | None:
        return "interval", settings.interval

    def start(self, restarted: bool) -> None:
        self.send(self.some_of(self.site.partners), Hello())
        if restarted:  # Before the restart, this site may have said that it was free.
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
        """Whether a job that cannot start soon is held, and not put up for bids at once."""
        return True

    def load_changed(self) -> None:
        if self._is_free() != (self._told_free is not None):
            self._announcer.changed()
        if len(self.grid_queue) > self.site.scheduler.bid_depth:
            # The load may change many times in one instant. With a timer, the long queue is
            # checked only once for all those changes.
            self.wake(self.now, self._take_home, None)
        elif self.grid_queue:
            self._take_home(None)

    def decided(self, auction: Auction, winner: int, max_wait: int | None, bids: Ranking) -> None:
        job = auction.job
        if held := self.grid_queue.get(job.id):
            if winner == self.site.id and self.now < held[1] and not self.stays_home(job):
                return
            self.forget(job)
        self.site.home.award(job, winner, max_wait, bids)

    def forget(self, job: Job) -> None:
        self.grid_queue.pop(job.id, None)
        self.wake(None, self._stop_holding, job.id)

    def withdraw(self, job: Job) -> bool:
        is_queued = job.id in self.grid_queue
        self.forget(job)
        return super().withdraw(job) or is_queued

    def _front(self) -> list[Job]:
        """The first `scheduler.bid_depth` held jobs, which are the only ones that are looked at.

        Each of the other jobs waits until it reaches the front, or until its hold ends.
        """
        depth = self.site.scheduler.bid_depth
        if len(self.grid_queue) > depth:
            self.site.note_bid_depth()
        return [job for job, _ in islice(self.grid_queue.values(), depth)]

    def _take_home(self, _: None) -> None:
        """Queue at home the held jobs that can now start soon there."""
        favours_shorter = self.site.scheduler.favours_shorter
        # For each request, this is the shortest estimate that could not start soon. Where the
        # scheduler favours shorter jobs, a longer job cannot start soon either, and needs no
        # forecast.
        too_long: dict[Request, int] = {}
        for job in self._front():
            is_comparable = favours_shorter and not job.terms
            if is_comparable and job.estimate >= too_long.get(job.request, NEVER):
                continue
            if job.id in self.auctions:
                continue
            if self.stays_home(job):
                self.forget(job)
                self.site.home.award(job, self.site.id)
                too_long.clear()
            elif is_comparable:
                too_long[job.request] = job.estimate

    def _must_ask(self, job: Job) -> bool:
        """Whether the job does not fit its home, or may prefer another site.

        A job may prefer another site if it has a `rank`, which is its own formula to score sites.
        """
        return not self.site.scheduler.fits(job, self.now) or bool(job.terms and job.terms.rank)

    def _stop_holding(self, job: int) -> None:
        if job not in self.auctions:
            self.auction(self.grid_queue[job][0], ())

    def _keep_ticking(self) -> None:
        if self.grid_queue and not self._is_ticking:
            self._is_ticking = True
            interval = self.settings.interval
            self.wake(self.now + interval - (self.now - self._phase) % interval, self._tick, None)

    def _tick(self, _: None) -> None:
        """Ask the volunteers for bids on the held jobs."""
        self._is_ticking = False
        volunteers = list(self.volunteers)
        for job in self._front():
            if job.id in self.auctions:
                continue
            if self.waits_for_volunteers():
                self.auction(job, self.some_of(volunteers))
            else:
                self.forget(job)
                self.place(job, None)
        self._keep_ticking()

    def _is_free(self) -> bool:
        return self.site.scheduler.utilization < self._free_below

    def _signal(self, is_refresh: bool) -> bool:
        """Tell partners that this site is free or busy, and return whether anything was sent."""
        told = self._told_free
        if self._is_free() and (is_refresh or told is None):
            self._told_free = told or [*self.some_of(self.site.partners), *self._other_listeners]
            self.send(self._told_free, Free())
            return True
        if not self._is_free() and told is not None:
            self._told_free = None
            self.send(told, Busy())
            return True
        return False

    def _on_hello(self, sender: int, hello: Hello) -> None:
        if sender not in self.site.partners:
            self._other_listeners[sender] = None
        if self._told_free is not None:
            self._told_free = sorted({*self._told_free, sender})
            self.send((sender,), Free())

    def _on_signal(self, sender: int, signal: Free | Busy) -> None:
        if type(signal) is Free and sender in self.site.partners:
            self.volunteers[sender] = None
        else:
            self.volunteers.pop(sender, None)


class Symmetric(Receiver):
    """Acts as `receiver` while it knows of volunteers, and otherwise as `sender`."""

    def waits_for_volunteers(self) -> bool:
        return bool(self.volunteers)
