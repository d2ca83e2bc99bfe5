"""The site's side of every protocol in which a hub chooses where jobs go. `hub.py` is the other.

The site reports its status, offers jobs, and awards each where the hub says. If the hub knows of no
site that fits, home looks for one itself, so that only a full search rejects a job.
"""

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from heapq import heapify, heappop, heappush
from itertools import chain, count
from typing import Generic, TypeVar

from msgspec import Struct

from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import NEVER
from peergrid.topology.routes import Topology
from .announcer import Announcer
from .bidding import Bidding
from .hub_view import Equals, SiteForecast, SortedLists, View
from .interface import MANY_SITES, Advice, Service, ServiceView, SiteView, Variety
from .selectors import INDEXED_SELECTOR, Candidate, Selector
from .settings import Settings
from .status import Avoid, Offer, Placement, Poll, Report


class Offering(Bidding):
    uses_selector = True
    max_wait: int | None = None  # beyond it, the chosen site refuses

    def __init__(self, site: SiteView, hub: int, push_gap: int | None) -> None:
        """The site pushes its status at most once in `push_gap`; if None, only when polled."""
        super().__init__(site)
        self.handlers |= {Poll: self.on_poll, Placement: self.on_placement}
        self.offered: dict[int, Job] = {}
        self.hub = hub
        self.pause = max(self.settings.interval, 4 * site.timeout(hub))
        self._announcer = None if push_gap is None else Announcer(site, push_gap, self._report)

    @classmethod
    def quadratic_cost(cls, settings: Settings, topology: Topology, variety: Variety) -> Advice:
        """Where the hub's index is of no help."""
        if variety.kinds > MANY_SITES:
            return f"one peer weighs {variety.kinds:,} kinds of machine for each job", ""
        if settings.selector != INDEXED_SELECTOR:
            why = f"under the selector {settings.selector}"
        elif variety.moves_data and settings.data_aware:
            why = "that has data to move"
        elif variety.with_named_nodes > MANY_SITES:
            why = "that could run on named nodes"
        else:
            return None
        return f"one peer weighs every site for each job {why}", "hierarchical avoids that"

    def start(self, restarted: bool) -> None:
        if restarted:  # at first, the hub polls
            self.load_changed()

    def load_changed(self) -> None:
        if self._announcer:
            self._announcer.changed()

    def place(self, job: Job, avoid: int | None) -> None:
        self.offer(job, avoid)

    def offer(self, job: Job, avoid: int | None, is_repeat: bool = False) -> None:
        if avoid is not None:
            self.send((self.hub,), Avoid(avoid))
        self.offered[job.id] = job
        now, pause, last_chance = self.now, self.pause, self.last_chance(job)
        self.send((self.hub,), Offer(job, min(now + 2 * pause, last_chance), is_repeat))
        self.wake(min(now + pause, last_chance), self._unanswered, job.id)

    def withdraw(self, job: Job) -> bool:
        was_offered = self.offered.pop(job.id, None) is not None
        self.wake(None, self._unanswered, job.id)
        return super().withdraw(job) or was_offered

    def last_chance(self, job: Job) -> int:
        """When home stops offering the job, and asks all its partners for bids."""
        return NEVER

    def on_placement(self, sender: int, placement: Placement) -> None:
        job, site = self.offered.pop(placement.job, None), placement.site
        if job is None:
            return
        self.wake(None, self._unanswered, job.id)
        if site is None or (site == self.site.id and not self.site.scheduler.fits(job, self.now)):
            self.auction(job, self.some_of(self.site.partners))
        else:
            self.site.home.award(job, site, self.max_wait)

    def on_poll(self, sender: int, poll: Poll) -> None:
        self._report(True)

    def _unanswered(self, job_id: int) -> None:
        job = self.offered.pop(job_id)
        if self.now >= self.last_chance(job):
            self.auction(job, self.site.partners)
        else:
            self.offer(job, None, is_repeat=True)

    def _report(self, is_refresh: bool) -> bool:
        assert self.site.supervisor is not None
        self.send((self.site.supervisor,), Report((self.site.status(),)))
        return True


class Contenders(Struct, gc=False):
    """The sites that are worth weighing for a job."""

    forecasts: Iterable[SiteForecast]
    equals: dict[int, Equals] | None = None  # from the index: all that each of those stands for


class Hub(Service):
    only_open = False  # it places a job only at a site that is open to it

    def __init__(self, peer: ServiceView) -> None:
        super().__init__(peer)
        self.handlers |= {Offer: self.on_offer, Report: self.on_report, Avoid: self.on_avoid}
        self.view = View(peer, self.spec.members, self.only_open)
        self.selector = Selector(self.settings.selector, self.random, peer.own_code("selector"))
        self.awaited: set[int] = set()  # decisions wait a moment for these reports
        self._polled = 0

    def start(self, restarted: bool) -> None:
        self.poll(self.spec.members, wait=True)

    def on_offer(self, sender: int, offer: Offer) -> None:
        raise NotImplementedError

    def decide(self) -> None:
        """No more reports are awaited."""
        raise NotImplementedError

    def give_up_on(self, silent: set[int]) -> None:
        """These have not answered a poll in time."""

    def on_report(self, member: int, report: Report) -> None:
        self.view.update(member, report, self.now)
        if member in self.awaited:
            self.awaited.remove(member)
            if not self.awaited:
                self.wake(None, self._stop_waiting, None)
                self.decide()

    def on_avoid(self, sender: int, avoid: Avoid) -> None:
        self.view.avoid(avoid.site, self.now)

    def refresh(self, pull: bool) -> None:
        """Polls follow work, at most once an interval, so an idle grid is silent."""
        if self.now - self._polled < self.settings.interval:
            return
        members = self.spec.members
        if missing := [peer for peer in self.view.missing if not (pull and peer in members)]:
            self.poll(missing, wait=False)
        if pull:
            self.poll(members, wait=True)

    def poll(self, peers: Sequence[int], wait: bool) -> None:
        self._polled = self.now
        self.send(peers, Poll())
        if wait:
            self.awaited = set(peers)
            serving = 4 * len(peers) * self.settings.service_time  # among other messages
            timeout = max(self.settings.timeout(self.peer.topology.latency), serving)
            self.wake(self.now + timeout * (self.spec.height + 1), self._stop_waiting, None)

    def shortlist(self, job: Job, closed: Set[int] = frozenset()) -> Contenders:
        """It has the selector's choice among the sites that are not `closed`, and maybe others."""
        forecasts, index, settings = self.view.forecasts, self.view.index, self.settings
        if (
            not index.is_needed
            or settings.selector != INDEXED_SELECTOR
            or (settings.data_aware and (job.input or job.output))
            or (job.terms and job.terms.rank)
        ):
            return Contenders(forecasts.values())
        equals = {index.sites[turns[0]]: turns for turns in index.best(job, self.now, closed)}
        return Contenders([forecasts[site] for site in equals], equals)

    def choose(self, job: Job, candidates: Sequence[Candidate], among: Contenders) -> int | None:
        selector = self.selector
        if not candidates:
            return None
        if among.equals is None:
            return selector.pick(candidates, job, self.now).site
        tied = [among.equals[candidate.site] for candidate in selector.best(candidates, job)]
        return self.view.index.sites[selector.draw(sorted(chain(*tied)) if tied[1:] else tied[0])]

    def place(self, job: Job, site: int | None) -> None:
        self.send((job.home,), Placement(job.id, site))
        if site is not None:
            self.book(job, site, told_at=self.now + self.peer.topology.latency)

    def book(self, job: Job, site: int, told_at: int) -> None:
        """Count the job at the site until it has got there from its home."""
        journey = self.peer.topology.delay(job.home, site) if site != job.home else 0
        self.view.book(job, site, self.now, known_by=told_at + journey - 1)

    def _stop_waiting(self, _: None) -> None:
        self.give_up_on(self.awaited)
        self.awaited.clear()
        self.decide()


Group = TypeVar("Group", bound=Hashable)


class HeldOffers(Generic[Group]):
    def __init__(self, group_of: Callable[[Job], Group]) -> None:
        self._group_of = group_of
        self._offers: dict[int, Offer] = {}  # by turn
        self._turns: dict[int, int] = {}  # by job
        self._groups = SortedLists[Group]()  # of turns
        self._counter = count()
        self._next_expiry = NEVER  # none is earlier

    def __len__(self) -> int:
        return len(self._offers)

    def __contains__(self, job: Job) -> bool:
        return job.id in self._turns

    def hold(self, offer: Offer) -> None:
        turn = self._turns.setdefault(offer.job.id, next(self._counter))
        if earlier := self._offers.get(turn):
            self._groups.remove(self._group_of(earlier.job), turn)
        self._groups.add(self._group_of(offer.job), turn)
        self._offers[turn] = offer
        self._next_expiry = min(self._next_expiry, offer.expires)

    def drop(self, job: Job) -> None:
        turn = self._turns.pop(job.id)
        self._groups.remove(self._group_of(self._offers.pop(turn).job), turn)

    def drop_expired(self, now: int) -> None:
        if self._next_expiry <= now:
            for offer in [offer for offer in self._offers.values() if offer.expires <= now]:
                self.drop(offer.job)
            self._next_expiry = min((o.expires for o in self._offers.values()), default=NEVER)

    def in_order(self, is_wanted: Callable[[Group], bool]) -> Iterator[Offer]:
        """A group that is once not wanted is left for good. The caller may drop what it gets."""
        heads = [(turns[0], group) for group, turns in self._groups.items() if is_wanted(group)]
        heapify(heads)
        while heads:
            turn, group = heappop(heads)
            if is_wanted(group):
                yield self._offers[turn]
                turns = self._groups.get(group, ())
                if (after := bisect_right(turns, turn)) < len(turns):
                    heappush(heads, (turns[after], group))
