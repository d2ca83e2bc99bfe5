"""What `pool`, `central`, `hierarchical` and `broker` share: a service chooses where jobs go.

That service is called a *hub*, and the peers that report to it are its *members*. Sites report
their status to the hub, and offer it their jobs. The hub answers each offer with a site, and home
awards the job there. Home owns the job throughout, and repeats an offer that gets no answer, so a
hub that dies loses nothing.

If the hub knows of no site that fits a job, home holds an auction itself. So a job is rejected only
after a full search, and never because a hub's view is out of date.

This file has the messages, then the site's side (`Offering`), and then the hub's side (`Hub`).
"""

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from heapq import heapify, heappop, heappush
from itertools import chain, count
from typing import Generic, Self, TypeVar

from msgspec import Struct, structs

from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import NEVER
from peergrid.topology.routes import Topology
from .announcer import Announcer
from .bidding import Bidding
from .hub_view import GridView, SiteForecast, SortedLists, TiedSites
from .interface import MANY_SITES, Advice, Service, ServiceView, SiteView, Variety
from .message import Message
from .selectors import INDEXED_SELECTOR, Candidate, Selector
from .settings import Settings
from .status import Status


class Poll(Message, frozen=True):
    """A hub asks a member for a `Report`."""

    def subject(self) -> int:
        return 0


class Report(Message, frozen=True):
    """The status of a site, or of the sites below a service."""

    statuses: tuple[Status, ...]

    def subject(self) -> int:
        return 0

    def later_by(self, shift: int) -> Self:
        return type(self)(tuple([status.later_by(shift) for status in self.statuses]))


class Offer(Message, frozen=True):
    """A home asks a hub for a site. It offers the job again until it gets a `Placement`."""

    always_merges = True

    job: Job
    expires: int
    is_repeat: bool  # This is true if the last offer of the job got no answer.

    def subject(self) -> int:
        return self.job.id

    def later_by(self, shift: int) -> Self:
        return structs.replace(self, expires=self.expires + shift)


class Placement(Message, frozen=True):
    """A hub's answer to an `Offer`."""

    job: int
    site: int | None  # This is None if no site in the hub's view fits the job.

    def subject(self) -> int:
        return self.job


class Avoid(Message, frozen=True):
    """A home tells its hub that a site did not take a job that was placed there."""

    site: int

    def subject(self) -> int:
        return self.site


class Offering(Bidding):
    """The site's side of a protocol with a hub. It reports its status and offers its jobs."""

    uses_selector = True
    max_wait: int | None = None  # The chosen site refuses a job that would wait longer than this.

    def __init__(self, site: SiteView, hub: int, push_gap: int | None) -> None:
        """The site pushes its status at most once in `push_gap`, or never if that is None."""
        super().__init__(site)
        self.handlers |= {Poll: self.on_poll, Placement: self.on_placement}
        self.offered: dict[int, Job] = {}
        self.hub = hub
        # An offer that has had no answer for this long is repeated.
        self.pause = max(self.settings.interval, 4 * site.timeout(hub))
        self._announcer = None if push_gap is None else Announcer(site, push_gap, self._report)

    @classmethod
    def quadratic_cost(cls, settings: Settings, topology: Topology, variety: Variety) -> Advice:
        """Return advice if the hub would have to weigh very many sites for each job.

        That happens wherever the hub's index of sites, `SiteIndex`, cannot narrow the choice.
        """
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
        if restarted:  # At the first start no report is needed, since the hub polls.
            self.load_changed()

    def load_changed(self) -> None:
        if self._announcer:
            self._announcer.changed()

    def place(self, job: Job, avoid: int | None) -> None:
        self.offer(job, avoid)

    def offer(self, job: Job, avoid: int | None, is_repeat: bool = False) -> None:
        """Offer a job to the hub, and set a timer in case no answer comes."""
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
        """The time at which home stops offering a job, and asks all its partners for bids."""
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
        """Send this site's status, and return True to tell the `Announcer` that news was sent."""
        assert self.site.supervisor is not None
        self.send((self.site.supervisor,), Report((self.site.status(),)))
        return True


class Shortlist(Struct, gc=False):
    """The sites that are worth weighing for a job."""

    forecasts: Iterable[SiteForecast]
    # If the hub's index made the list, each listed site stands for a group of sites that would bid
    # alike. This maps each listed site to its group.
    tied_sites: dict[int, TiedSites] | None = None


class Hub(Service):
    """A service that places offered jobs, by its view of the sites that report to it."""

    # If this is true, the hub places a job only at a site that is open to it, as `broker.py`
    # explains.
    only_open = False

    def __init__(self, peer: ServiceView) -> None:
        super().__init__(peer)
        self.handlers |= {Offer: self.on_offer, Report: self.on_report, Avoid: self.on_avoid}
        self.view = GridView(peer, self.spec.members, self.only_open)
        self.selector = Selector(self.settings.selector, self.random, peer.own_code("selector"))
        self.awaited: set[int] = set()  # Decisions wait a moment for these members' reports.
        self._polled = 0

    def start(self, restarted: bool) -> None:
        self.poll(self.spec.members, wait=True)

    def on_offer(self, sender: int, offer: Offer) -> None:
        raise NotImplementedError

    def decide(self) -> None:
        """Place the jobs that can be placed. This is called when no more reports are awaited."""
        raise NotImplementedError

    def give_up_on(self, silent: set[int]) -> None:
        """Called with the members that have not answered a poll in time."""

    def on_report(self, member: int, report: Report) -> None:
        self.view.update(member, report.statuses, self.now)
        if member in self.awaited:
            self.awaited.remove(member)
            if not self.awaited:
                self.wake(None, self._stop_waiting, None)
                self.decide()

    def on_avoid(self, sender: int, avoid: Avoid) -> None:
        self.view.avoid(avoid.site, self.now)

    def refresh(self, pull: bool) -> None:
        """Poll the peers that are missing from the view, or with `pull` all the members.

        This is called only when there is work, and polls at most once in `grid.interval`. So an
        idle grid is silent.
        """
        if self.now - self._polled < self.settings.interval:
            return
        members = self.spec.members
        if missing := [peer for peer in self.view.missing if not (pull and peer in members)]:
            self.poll(missing, wait=False)
        if pull:
            self.poll(members, wait=True)

    def poll(self, peers: Sequence[int], wait: bool) -> None:
        """Ask peers for reports. With `wait`, decide nothing until they answer or time is up."""
        self._polled = self.now
        self.send(peers, Poll())
        if wait:
            self.awaited = set(peers)
            # The hub handles one message at a time, and each takes `grid.service_time`. So the
            # timeout must leave time for all the reports, and for other messages between them.
            serving = 4 * len(peers) * self.settings.service_time
            timeout = max(self.settings.timeout(self.peer.topology.latency), serving)
            self.wake(self.now + timeout * (self.spec.height + 1), self._stop_waiting, None)

    def shortlist(self, job: Job, closed: Set[int] = frozenset()) -> Shortlist:
        """Return the sites that are worth weighing for a job.

        The selector could pick from all the sites that are not `closed`. The site that it would
        pick is either in the list, or in the group of tied sites that a listed site stands for.
        """
        forecasts, index, settings = self.view.forecasts, self.view.index, self.settings
        if (
            not index.is_needed
            or settings.selector != INDEXED_SELECTOR
            or (settings.data_aware and (job.input or job.output))
            or (job.terms and job.terms.rank)
        ):
            return Shortlist(forecasts.values())
        tied_sites = {index.sites[tied[0]]: tied for tied in index.best(job, self.now, closed)}
        return Shortlist([forecasts[site] for site in tied_sites], tied_sites)

    def choose(self, job: Job, candidates: Sequence[Candidate], among: Shortlist) -> int | None:
        """The site that the selector picks, or None if there is no candidate."""
        selector = self.selector
        if not candidates:
            return None
        if among.tied_sites is None:
            return selector.pick(candidates, job, self.now).site
        tied = [among.tied_sites[candidate.site] for candidate in selector.best(candidates, job)]
        positions = sorted(chain(*tied)) if len(tied) > 1 else tied[0]
        return self.view.index.sites[selector.draw(positions)]

    def place(self, job: Job, site: int | None) -> None:
        """Tell a job's home which site was chosen, or that none fits."""
        self.send((job.home,), Placement(job.id, site))
        if site is not None:
            self.book(job, site, told_at=self.now + self.peer.topology.latency)

    def book(self, job: Job, site: int, told_at: int) -> None:
        """Count a job against a site in the view, until the site's own reports include it."""
        journey = self.peer.topology.delay(job.home, site) if site != job.home else 0
        self.view.book(job, site, self.now, known_by=told_at + journey - 1)

    def _stop_waiting(self, _: None) -> None:
        self.give_up_on(self.awaited)
        self.awaited.clear()
        self.decide()


Group = TypeVar("Group", bound=Hashable)


class HeldOffers(Generic[Group]):
    """The offers that a hub holds, in order of arrival.

    A repeated offer keeps the place of the job's first offer.

    Each offer has a turn, which is its number in that order. The offers are also kept in groups, so
    that a hub can skip a whole group for which no site has room.
    """

    def __init__(self, group_of: Callable[[Job], Group]) -> None:
        self._group_of = group_of
        self._offers: dict[int, Offer] = {}  # The key is a turn.
        self._turns: dict[int, int] = {}  # The key is a job's id.
        self._groups = SortedLists[Group]()  # This has the turns of each group.
        self._counter = count()
        self._next_expiry = NEVER  # No offer expires before this.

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
        """Yield the offers of the wanted groups, oldest first. The caller may drop what it gets.

        Once a group is not wanted, it is not looked at again.
        """
        heads = [(turns[0], group) for group, turns in self._groups.items() if is_wanted(group)]
        heapify(heads)
        while heads:
            turn, group = heappop(heads)
            if is_wanted(group):
                yield self._offers[turn]
                turns = self._groups.get(group, ())
                if (after := bisect_right(turns, turn)) < len(turns):
                    heappush(heads, (turns[after], group))
