"""The policy `broker`: brokers place jobs within the sites' usage agreements, as GRUBER does.

A home holds its jobs, and offers a broker the first few jobs of each account. The broker holds each
offer until some site is *open* to the job. A site is open if its rules and its present demand let
the job's account take the slots that the job needs. `SiteDemand` decides that.

While it holds offers, a broker polls every site once in each `grid.interval`. If a home stops
hearing from its broker, it tries the next broker. Brokers tell each other what they have placed,
since they would not otherwise learn of it before their next poll.
"""

from collections import Counter, deque
from collections.abc import Hashable, Iterator
from functools import cache

from msgspec import Struct, structs

from peergrid.policies.model.job import Job
from peergrid.policies.model.shares.agreement import ALL_HOMES, Agreement
from peergrid.policies.model.shares.division import REST
from .hub import HeldOffers, Hub, Offer, Offering, Placement, Poll, Report
from .interface import ServiceSpec, ServiceView, SiteView
from .message import Message
from .settings import Settings
from .status import Status

WINDOW = 32  # A home has at most this many offers open at once for each account.


class BrokerSettings(Struct, frozen=True):
    """The keys of `[grid]` that only `broker` reads."""

    brokers: int = 1


class Placed(Message, frozen=True):
    """A broker tells the other brokers which jobs it has placed, each with its site."""

    jobs: tuple[tuple[Job, int], ...]


class Brokered(Offering):
    """The site's side of `broker`. It offers jobs a few at a time, and reports when polled."""

    reads_accounts = True
    service_names = r"broker(-\d+)*"

    def __init__(self, site: SiteView) -> None:
        self._brokers = brokers = site.services(Broker)
        super().__init__(site, brokers[site.id % len(brokers)], push_gap=None)
        self._heard = 0  # This is when the site last heard from its broker.
        self._queues: dict[str, deque[Job]] = {}
        self._open = Counter[str]()

    @classmethod
    def services(cls, settings: Settings, sites: int) -> list[ServiceSpec]:
        count = settings.of(BrokerSettings).brokers
        names = [f"broker-{n}" for n in range(1, count + 1)] if count > 1 else ["broker"]
        return [
            ServiceSpec(name, Broker, range(sites), group="broker", is_essential=True)
            for name in names
        ]

    def place(self, job: Job, avoid: int | None) -> None:
        if avoid is None and self._open[job.account] >= WINDOW:
            self._queues.setdefault(job.account, deque()).append(job)
            return
        if not self.offered:
            self._heard = self.now
        self._open[job.account] += 1
        self.offer(job, avoid)

    def offer(self, job: Job, avoid: int | None, is_repeat: bool = False) -> None:
        if is_repeat and self.now - self._heard >= 2 * self.pause:
            brokers = self._brokers
            self.hub = brokers[(brokers.index(self.hub) + 1) % len(brokers)]
            self._heard = self.now
        super().offer(job, avoid, is_repeat)

    def on_placement(self, sender: int, placement: Placement) -> None:
        if (job := self.offered.get(placement.job)) is None:
            return
        self._heard = self.now
        self._open[job.account] -= 1
        super().on_placement(sender, placement)
        self._offer_more(job.account)

    def withdraw(self, job: Job) -> bool:
        queue = self._queues.get(job.account, deque())
        if queued := next((one for one in queue if one.id == job.id), None):
            queue.remove(queued)
            return True
        if job.id in self.offered:
            self._open[job.account] -= 1
        has_stopped = super().withdraw(job)
        self._offer_more(job.account)
        return has_stopped

    def _offer_more(self, account: str) -> None:
        while self._queues.get(account) and self._open[account] < WINDOW:
            self.place(self._queues[account].popleft(), None)

    def on_poll(self, sender: int, poll: Poll) -> None:
        if sender == self.hub:
            self._heard = self.now
        status = structs.replace(self.site.status(), demand=self.site.demand())
        self.send((sender,), Report((status,)))


# A tally is a set of jobs whose slots are added up. An account's name stands for that account's
# jobs, and a site's number for the jobs from that home. ALL_HOMES stands for the jobs from all
# other sites, and None for every job.
Tally = str | int | None


class SiteDemand:
    """What jobs hold or wait for at one site, as far as a broker knows.

    The slots are added up in several tallies, each of which may have a share and a cap in the
    site's agreement. While a tally is at zero, its share and its cap do not hold back a job of any
    size. So no job waits for ever.
    """

    def __init__(self, status: Status, now: int) -> None:
        self._slots = status.slots
        self._agreement = agreement = status.machine.agreement or Agreement(status.site)
        self._period = agreement.period_at(now)
        self._demand = Counter[Tally]()  # These are the slots of running and waiting jobs.
        for demand in status.demand:
            self.admit(demand.account, demand.home, demand.slots)

    def admit(self, account: str, home: int, width: int) -> None:
        """Count a job's slots in each of its tallies."""
        for tally in (None, *(tally for tally, _, _ in self._bounds(account, home))):
            self._demand[tally] += width

    def is_open(self, account: str, home: int, width: int) -> bool:
        """Whether the site is open to a job.

        The job must stay under all its caps. It must also either stay within all its shares, or fit
        in slots that no other job holds or waits for.
        """
        bounds = [(self._demand[tally], *rest) for tally, *rest in self._bounds(account, home)]
        is_capped = any(cap is not None and has and has + width > cap for has, _, cap in bounds)
        is_within = all(
            share is None or not has or has + width <= share for has, share, _ in bounds
        )
        return not is_capped and (is_within or self._demand[None] + width <= self._slots)

    def _bounds(self, account: str, home: int) -> Iterator[tuple[Tally, int | None, int | None]]:
        """Yield each tally that a job counts in, with that tally's share and cap."""
        agreement, cpu = self._agreement, self._agreement.cpu
        for whose, slots in agreement.lent:
            if home != agreement.site and whose in (ALL_HOMES, home):
                yield whose, None, slots
        if cpu is None:
            yield REST, self._slots, None
            return
        for charged in cpu.charged(account):
            allowance = charged.allowances[self._period]
            cap = None if allowance.cap is None else cpu.amount(allowance.cap)
            yield charged.name, cpu.amount(allowance.promised), cap


class Broker(Hub):
    """The hub of `broker`. It holds each offer until a site is open to it."""

    only_open = True

    def __init__(self, peer: ServiceView) -> None:
        super().__init__(peer)
        self.handlers[Placed] = self._on_placed
        self._others = [other for other in peer.services(Broker) if other != peer.id]
        self._is_watching = False
        self.offers = HeldOffers(self._needs)
        # This becomes true once any site reports admission rules or partitions. Two jobs with the
        # same `_needs` may then fit different sites.
        self._sees_more_than_needs = False

    def start(self, restarted: bool) -> None:
        """Do nothing, since a broker polls the sites only while it holds offers."""

    def on_offer(self, sender: int, offer: Offer) -> None:
        self.view.unbook(offer.job, self.now)
        self.offers.hold(offer)
        if not self._is_watching:
            self._monitor(None)
        elif not offer.is_repeat or len(self.offers) == 1:
            self.wake(self.now, self._decide_if_fresh, None)

    def on_report(self, member: int, report: Report) -> None:
        for status in report.statuses:
            self._sees_more_than_needs |= bool(status.machine.admission or status.machine.cluster)
        super().on_report(member, report)

    def decide(self) -> None:
        """Go through the offers in order of arrival, and place each that a site is open to."""
        now, view = self.now, self.view
        self.offers.drop_expired(now)
        demand_at = cache(self._demand)
        # For each account, these sites are kept for its earlier jobs, and closed to its later jobs.
        kept: dict[str, set[int]] = {}
        held: set[Hashable] = set()  # No site is open to jobs with these needs.
        placed = []
        for offer in self.offers.in_order(lambda needs: needs not in held):
            job, account = offer.job, offer.job.account
            closed = kept.setdefault(account, set())
            shortlist = self.shortlist(job, closed)
            open_ = [
                forecast
                for forecast in shortlist.forecasts
                if (site := forecast.status.site) not in closed
                and (width := view.width(job, site))
                and demand_at(site).is_open(account, job.home, width)
            ]
            if not open_ and self._keep_a_site(job, closed):
                if not self._sees_more_than_needs:
                    held.add(self._needs(job))
                continue
            self.offers.drop(job)
            chosen = self.choose(job, view.candidates(job, now, open_), shortlist)
            if chosen is not None:
                demand_at(chosen).admit(account, job.home, view.width(job, chosen) or 0)
                placed.append((job, chosen))
            self.place(job, chosen)
        if placed and self._others:
            self.send(self._others, Placed(tuple(placed)))

    def give_up_on(self, silent: set[int]) -> None:
        for site in sorted(silent):
            self.view.avoid(site, self.now)

    def _needs(self, job: Job) -> Hashable:
        """Return a key such that jobs with equal keys fit the same sites.

        Admission rules and partitions look at more of a job than this key does. Once a site has
        either, jobs with equal keys may fit different sites.
        """
        if job.terms and (job.terms.requirements or job.terms.budget is not None):
            return job.id
        return job.request, job.account, self.peer.topology.island(job.home)

    def _keep_a_site(self, job: Job, closed: set[int]) -> bool:
        """Close one site to the later jobs of this account, so that they cannot starve this job.

        Return whether the job fits any site.
        """
        view, now = self.view, self.now
        if any(view.width(job, site) for site in closed):
            return True
        sites = view.index.soonest(job, now) if view.index.is_needed else view.forecasts.values()
        if waits := [(c.quote.wait, c.site) for c in view.candidates(job, now, sites)]:
            closed.add(min(waits)[1])
        return bool(waits)

    def _monitor(self, _: None) -> None:
        """Poll all sites once in each interval, for as long as any offer is held."""
        self._is_watching = bool(self.offers)
        if self._is_watching:
            if not self.awaited:
                self.poll(self.spec.members, wait=True)
            self.wake(self.now + self.settings.interval, self._monitor, None)

    def _decide_if_fresh(self, _: None) -> None:
        if not self.awaited:
            self.decide()

    def _on_placed(self, broker: int, placed: Placed) -> None:
        for job, site in placed.jobs:
            if site in self.view.forecasts:
                self.book(job, site, told_at=self.now)

    def _demand(self, site: int) -> SiteDemand:
        """The demand at a site as it last reported, with the jobs that were placed there since."""
        forecast = self.view.forecasts[site]
        demand = SiteDemand(forecast.status, self.now)
        for job in (booking.job for booking in forecast.bookings):
            demand.admit(job.account, job.home, forecast.width(job) or 0)
        return demand
