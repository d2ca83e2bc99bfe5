"""What a *hub*, a service that places jobs, knows of the sites below it from their last reports.

A `SiteForecast` is one site's last status, with its *bookings*, which are the jobs that the hub has
sent there since. The `GridView` holds a forecast for each site. The `SiteIndex` finds the few sites
that could give a job its lowest response time, so that a hub need not weigh them all.

The index must lead to the very choice that weighing every site would give, even in a draw among
tied sites. test_hub_indexes.py checks that.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from heapq import heappop, heappush
from itertools import count
from typing import Any, TypeVar

from msgspec import Struct, structs

from peergrid.policies.kernel.profile import Profile
from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import FAR, NEVER
from peergrid.topology.routes import Route
from .interface import PeerView
from .quote import Quote, transfer_times
from .selectors import Candidate
from .status import Status


class Booking(Struct, frozen=True, gc=False):
    """A job that the hub has sent to a site, and that the site's status does not yet show."""

    job: Job
    route: Route
    known_by: int  # A status that is later than this counts the job already.


class SiteForecast:
    """One site as a hub sees it: its last status, less the room that bookings take."""

    __slots__ = ("bookings", "demand", "flows", "nodes", "profile", "status", "via", "width")

    def __init__(self, status: Status, via: int, bookings: Sequence[Booking], now: int) -> None:
        self.status = status
        self.via = via  # This member of the hub reported the site.
        self.bookings: list[Booking] = []
        self.profile = Profile(status.times, status.free)
        self.nodes, self.width = status.node_profile(), status.width
        self.flows = dict(status.flows)
        # This counts the slots that jobs hold or wait for, and grows with each booking.
        self.demand = sum([demand.slots for demand in status.demand])
        for booking in bookings:
            self.book(booking, now)

    def candidate(self, job: Job, route: Route, now: int) -> Candidate | None:
        """The forecast for a job at this site, or None if it does not fit.

        `route` is empty where transfers do not count.
        """
        width = self.width(job)
        if width is None:
            return None
        status, machine = self.status, self.status.machine
        now = max(now, status.as_of)  # Real clocks differ a little.
        run = machine.duration(job, job.estimate)
        if self.nodes and (fit := machine.fit(job)):
            wait = self.nodes.earliest(fit.shapes, run, now) - now
        else:
            wait = self.earliest(width, run, now) - now
        free = self.profile.free_at(now)
        transfers = transfer_times(job, route, self.flows) if route else (0, 0)
        quote = Quote.of(wait, run, width, free, status.slots, *transfers)
        if job.terms and job.terms.rank:
            quote = quote.ranked(job, machine, status.pace)
        per_slot = machine.cpus_per_slot
        return Candidate(
            status.site,
            machine,
            quote,
            free * per_slot,
            (free - width) * per_slot,
            status.memory_use,
        )

    def earliest(self, width: int, run: int, now: int) -> int:
        return self.profile.earliest(width, run, now)

    def book(self, booking: Booking, now: int) -> None:
        """Take the job's slots out of the plan, from the earliest time at which it fits."""
        job, width = booking.job, self.width(booking.job)
        if width is not None:
            self.bookings.append(booking)
            self.demand += width
            machine, now = self.status.machine, max(now, self.status.as_of)
            duration = machine.duration(job, job.estimate)
            if not (self.nodes and (fit := machine.fit(job))):
                start = self.earliest(width, duration, now)
                self.profile.add(start, start + duration, -width)
            elif (start := self.nodes.earliest(fit.shapes, duration, now)) < FAR:
                self.nodes.book(fit.shapes, start, duration, now)
                self.profile.add(start, start + duration, -width)
            for link, _ in booking.route:
                self.flows[link] = self.flows.get(link, 0) + 1

    def backlog(self, now: int) -> float:
        """How long the work that is planned here would keep the whole machine busy."""
        times, slots = self.profile.times, self.status.slots
        steps = zip(times, times[1:-1], self.profile.free, strict=False)
        work = sum(
            (end - max(start, now)) * (slots - free) for start, end, free in steps if end > now
        )
        return work / max(slots, 1)

    def as_status(self, now: int) -> Status:
        """The site's status with the bookings counted, to report to a scheduler higher up."""
        times, free = tuple(self.profile.times), tuple(self.profile.free)
        as_of, nodes = max(now, self.status.as_of), self.nodes.packed() if self.nodes else b""
        return structs.replace(self.status, as_of=as_of, times=times, free=free, nodes=nodes)


class GridView:
    """A hub's forecasts of all the sites that it has heard of."""

    def __init__(self, hub: PeerView, members: Iterable[int], only_open: bool) -> None:
        self._route, self._island = hub.route, hub.topology.island
        self.forecasts: dict[int, SiteForecast] = {}  # The key is a site.
        self.index = SiteIndex(self.forecasts, self._island, only_open)
        # These peers are not in the view, and need a poll. Each maps to the time at which it was
        # left out.
        self.missing = dict.fromkeys(members, 0)
        self._sites_via: dict[int, list[int]] = {}
        self._booked: dict[int, int] = {}  # This has the site of each booked job.

    def update(self, member: int, statuses: Iterable[Status], now: int) -> None:
        """Replace what a member last reported. Bookings that the new statuses lack are kept."""
        self.missing.pop(member, None)
        earlier = self._remove(member)
        for status in statuses:
            site = status.site
            if status.as_of < self.missing.get(site, 0):
                continue  # An aggregator still remembers a site that has since gone silent.
            self.missing.pop(site, None)
            bookings = earlier[site].bookings if site in earlier else ()
            unseen = [booking for booking in bookings if booking.known_by >= status.as_of]
            self._add(SiteForecast(status, member, unseen, now))

    def avoid(self, peer: int, now: int) -> None:
        """Leave out a site, or all the sites that a member reports, until it is heard from."""
        self.missing[peer] = now
        via = self.forecasts[peer].via if peer in self.forecasts else peer
        for site, forecast in self._remove(via).items():
            if peer not in (site, via):
                self._add(forecast)

    def candidates(self, job: Job, now: int, among: Iterable[SiteForecast]) -> list[Candidate]:
        """Return a candidate for each site in `among` that the job fits and can reach."""
        island = self._island
        return [
            candidate
            for forecast in among
            if island(site := forecast.status.site) == island(job.home)
            and (candidate := forecast.candidate(job, self._route(job, site), now))
        ]

    def width(self, job: Job, site: int) -> int | None:
        """The slots that a job would take at a site, or None if it cannot run or get there."""
        is_in_reach = self._island(site) == self._island(job.home)
        return self.forecasts[site].width(job) if is_in_reach else None

    def book(self, job: Job, site: int, now: int, known_by: int) -> None:
        route = self._route(job, site)
        self.forecasts[site].book(Booking(job, route, known_by), now)
        self._booked[job.id] = site
        self.index.changed.add(site)

    def unbook(self, job: Job, now: int) -> int | None:
        """Take back a job's booking, and return the member that reported the booked site.

        The result is None if the job has no booking in the view.
        """
        site = self._booked.pop(job.id, None)
        # The site may have gone silent since the booking.
        if site is None or not (old := self.forecasts.get(site)):
            return None
        others = [booking for booking in old.bookings if booking.job.id != job.id]
        self.forecasts[site] = SiteForecast(old.status, old.via, others, now)
        self.index.changed.add(site)
        return old.via

    def _add(self, forecast: SiteForecast) -> None:
        site = forecast.status.site
        self.forecasts[site] = forecast
        self.index.enter(site)
        self._sites_via.setdefault(forecast.via, []).append(site)
        for booking in forecast.bookings:
            self._booked[booking.job.id] = site

    def _remove(self, member: int) -> dict[int, SiteForecast]:
        removed = {site: self.forecasts.pop(site) for site in self._sites_via.pop(member, ())}
        self.index.changed.update(removed)
        for forecast in removed.values():
            for booking in forecast.bookings:
                self._booked.pop(booking.job.id, None)
        return removed


FEW = 8  # With up to this many sites, weighing them all is quicker than using an index.

# These are the sorted positions of some sites that would all make the same bid. A site's *position*
# is its place in the order of the hub's view.
TiedSites = Sequence[int]


class Kind:
    """The index of some sites that differ only in their load.

    A job that moves no data runs equally long at each of them. So the best sites are those where it
    starts first. A tie goes to the sites with the most slots free.
    """

    def __init__(self, sample: Status, only_open: bool) -> None:
        self.sample = sample  # A job that fits this site fits them all.
        self.sites: dict[int, SiteForecast] = {}  # The key is a position.
        self._only_open = only_open
        # The count of free slots does not tell when these sites can start a job.
        self.unindexed: set[int] = set()
        # A *rise* is a time at which a site has more slots free than at any earlier time from now
        # on. For each position, this lists pairs (free slots, time): the pair for now, and then a
        # pair for each rise.
        self._rises: dict[int, list[tuple[int, int]]] = {}
        # This maps a number of slots to the positions of the sites that have so many free now.
        self._by_free = SortedLists[int]()
        # This maps a number of slots to the rises to that number, each as (time, position).
        self._by_rise = SortedLists[int]()
        # At some sites, a job that fits in the free slots may still be unable to start now. For
        # each such site, this has the width of the widest job that is sure to start. The keys are
        # the number of free slots, and then the position.
        self._sure: dict[int, dict[int, int]] = {}

    def add(self, position: int, forecast: SiteForecast, now: int) -> int:
        """Index a site, and return the time at which it must be indexed again."""
        self.sites[position] = forecast
        status, times = forecast.status, forecast.profile.times
        step = bisect_right(times, now) - 1
        ahead = forecast.profile.free[step:]
        sure, room = min(ahead), status.slots - forecast.demand
        is_open_by_room = not status.machine.agreement and room <= sure
        if forecast.nodes or status.as_of > now or (self._only_open and not is_open_by_room):
            self.unindexed.add(position)
            return NEVER
        rises = [(ahead[0], now)]
        for free, time in zip(ahead, times[step:], strict=False):
            if free > rises[-1][0]:
                rises.append((free, time))
        for free, time in rises[1:]:
            self._by_rise.add(free, (time, position))
        self._by_free.add(ahead[0], position)
        if (widest := room if self._only_open else sure) < ahead[0]:
            self._sure.setdefault(ahead[0], {})[position] = widest
        self._rises[position] = rises
        return times[step + 1]

    def remove(self, position: int) -> None:
        del self.sites[position]
        self.unindexed.discard(position)
        if rises := self._rises.pop(position, None):
            for free, time in rises[1:]:
                self._by_rise.remove(free, (time, position))
            free = rises[0][0]
            self._by_free.remove(free, position)
            self._sure.get(free, {}).pop(position, None)

    def emptiest(self, width: int, run: int, now: int, closed: Set[int]) -> TiedSites:
        """Among the sites that can start the job now, those with the most slots free."""
        for free in sorted([free for free in self._by_free if free >= width], reverse=True):
            unable = {
                position for position, sure in self._sure.get(free, {}).items() if sure < width
            }
            if not self._only_open:
                unable = {p for p in unable if self.sites[p].earliest(width, run, now) > now}
            positions = self._by_free[free].copy()
            for position in unable | closed:
                place = bisect_left(positions, position)
                if place < len(positions) and positions[place] == position:
                    del positions[place]
            if positions:
                return positions
        return ()

    def soonest(self, width: int, run: int, now: int) -> list[int]:
        """The sites where the job would start first.

        No site can start the job before enough slots are free there. So most sites are ruled out
        without the cost of a forecast.
        """
        roomy = (
            position
            for free, positions in self._by_free.items()
            if free >= width
            for position in positions
        )
        starts = {position: self.sites[position].earliest(width, run, now) for position in roomy}
        first = min(starts.values(), default=NEVER)
        for rises in [rises for free, rises in self._by_rise.items() if free >= width]:
            for time, position in rises:
                if time > first:
                    break
                if position not in starts:
                    starts[position] = self.sites[position].earliest(width, run, now)
                    first = min(first, starts[position])
        return [position for position, start in starts.items() if start == first]


class SiteIndex:
    """Finds the sites that are worth weighing for a job, by looking in each `Kind` that fits.

    Each site has a position, which is its place in the order of the hub's view. A draw among tied
    sites uses that order. The index catches up with the forecasts only when it is asked, so it
    costs a small hub almost nothing.

    With `only_open`, a site counts as able to start a job only if the site is open to the job, as
    `broker.py` explains.
    """

    def __init__(
        self, forecasts: Mapping[int, SiteForecast], island: Callable[[int], int], only_open: bool
    ) -> None:
        self._forecasts, self._island, self._only_open = forecasts, island, only_open
        self._counter = count()
        self.positions: dict[int, int] = {}  # The key is a site.
        self.sites: dict[int, int] = {}  # The key is a position.
        self.changed: set[int] = set()  # These sites must be indexed again.
        self._kinds: dict[Hashable, Kind] = {}
        # For each site, this has its kind, its position, and the time until which its entry holds.
        self._indexed: dict[int, tuple[Hashable, int, int]] = {}
        self._due: list[tuple[int, int]] = []  # This is a heap of those times, each with its site.

    @property
    def is_needed(self) -> bool:
        return len(self._forecasts) > FEW

    def enter(self, site: int) -> None:
        """Note that a site has been put in the view, at the end of its order."""
        self.positions[site] = next(self._counter)
        self.changed.add(site)

    def best(self, job: Job, now: int, closed: Set[int]) -> Iterator[TiedSites]:
        """Yield groups of tied sites, as positions, that are worth weighing for a job.

        They include every site that has the lowest response time among those that are not `closed`.
        """
        closed = {self.positions[site] for site in closed}
        home = self.positions.get(job.home)
        for kind, width, run, weighed in self._fitting(job, now):
            if len(weighed) < len(kind.sites):
                if tied_sites := kind.emptiest(width, run, now, closed):
                    # Home wins a tie.
                    yield (home,) if home in kind.sites and home in tied_sites else tied_sites
                elif not self._only_open:
                    weighed += kind.soonest(width, run, now)
            yield from ((position,) for position in weighed)

    def soonest(self, job: Job, now: int) -> Iterator[SiteForecast]:
        """Yield some sites, among which are all the sites where the job would wait least.

        It does not matter here whether a site is open to the job.
        """
        for kind, width, run, weighed in self._fitting(job, now):
            if len(weighed) < len(kind.sites):
                weighed += kind.soonest(width, run, now)
            yield from (kind.sites[position] for position in weighed)

    def _fitting(self, job: Job, now: int) -> Iterator[tuple[Kind, int, int, list[int]]]:
        """Yield each kind that fits a job, with the job's width and run time there.

        The last item lists the sites of that kind that must be weighed one by one.
        """
        self._catch_up(now)
        for kind in self._kinds.values():
            sample = kind.sample
            if self._island(sample.site) == self._island(job.home) and (width := sample.width(job)):
                weighed = list(kind.sites if len(kind.sites) <= FEW else kind.unindexed)
                yield kind, width, sample.machine.duration(job, job.estimate), weighed

    def _catch_up(self, now: int) -> None:
        """Index again the sites that have changed, or whose plans have reached their next step."""
        while self._due and self._due[0][0] <= now:
            until, site = heappop(self._due)
            if site in self._indexed and self._indexed[site][2] == until:
                self.changed.add(site)
        for site in self.changed:
            if site in self._indexed:
                self._take_out(site)
            if site in self._forecasts:
                self._put_in(site, now)
        self.changed.clear()

    def _put_in(self, site: int, now: int) -> None:
        forecast, position = self._forecasts[site], self.positions[site]
        status = forecast.status
        key = status.machine, status.slots, status.down, self._island(site)
        if (kind := self._kinds.get(key)) is None:
            kind = self._kinds[key] = Kind(status, self._only_open)
        until = kind.add(position, forecast, now)
        self._indexed[site] = key, position, until
        self.sites[position] = site
        if until < FAR:
            heappush(self._due, (until, site))

    def _take_out(self, site: int) -> None:
        key, position, _ = self._indexed.pop(site)
        del self.sites[position]
        kind = self._kinds[key]
        kind.remove(position)
        if not kind.sites:
            del self._kinds[key]


Key = TypeVar("Key")


class SortedLists(dict[Key, list[Any]]):
    """A sorted list for each key. A key is removed when its list becomes empty."""

    def add(self, key: Key, item: object) -> None:
        insort(self.setdefault(key, []), item)

    def remove(self, key: Key, item: Any) -> None:
        items = self[key]
        del items[bisect_left(items, item)]
        if not items:
            del self[key]
