"""GRUBER's queue manager: home holds its jobs, and shows a broker the first few of each account.

A broker that holds offers polls every site each interval. If the polls stop, home tries the next.
"""

from collections import Counter, deque
from random import Random

from msgspec import structs

from peergrid.policies.job import PLAIN, Job
from peergrid.policies.protocols.intents import Intents, Send
from peergrid.policies.protocols.interface import SiteView
from peergrid.policies.protocols.offering import Offering
from peergrid.policies.protocols.settings import Settings
from peergrid.policies.protocols.status import Placement, Poll, Report
from peergrid.policies.timebase import NEVER

WINDOW = 32  # offers that are open at once, for each account


class Brokered(Offering):
    def __init__(self, site: SiteView, settings: Settings, random: Random) -> None:
        super().__init__(site, settings, random, "broker", push_gap=None)
        self._first = self.service
        self.service += site.id % settings.brokers
        self._heard = 0
        self._queues: dict[str, deque[Job]] = {}
        self._open = Counter[str]()

    def place(self, now: int, job: Job, avoid: int | None) -> Intents:
        account = (job.terms or PLAIN).account
        if avoid is None and self._open[account] >= WINDOW:
            self._queues.setdefault(account, deque()).append(job)
            return ()
        if not self.offered:
            self._heard = now
        self._open[account] += 1
        return self.offer(now, job, avoid)

    def offer(self, now: int, job: Job, avoid: int | None, is_repeat: bool = False) -> Intents:
        if is_repeat and now - self._heard >= 2 * self.pause:
            self.service = self._first + (self.service - self._first + 1) % self.settings.brokers
            self._heard = now
        return super().offer(now, job, avoid, is_repeat)

    def last_chance(self, job: Job) -> int:
        return NEVER

    def on_placement(self, now: int, sender: int, placement: Placement) -> Intents:
        job = self.offered.get(placement.job)
        if job is None:
            return
        self._heard, account = now, (job.terms or PLAIN).account
        self._open[account] -= 1
        yield from super().on_placement(now, sender, placement)
        while self._queues.get(account) and self._open[account] < WINDOW:
            yield from self.place(now, self._queues[account].popleft(), None)

    def on_poll(self, now: int, sender: int, poll: Poll) -> Intents:
        if sender == self.service:
            self._heard = now
        status = structs.replace(self.site.status(now), demand=self.site.demand())
        return (Send((sender,), Report((status,))),)
