"""Sorted lists by key, of which a hub's indexes are made. No list is ever empty."""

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
from .status import Report, Status

Key = TypeVar("Key")


class SortedLists(dict[Key, list[Any]]):
    def add(self, key: Key, item: object) -> None:
        insort(self.setdefault(key, []), item)

    def remove(self, key: Key, item: Any) -> None:
        shelf = self[key]
        del shelf[bisect_left(shelf, item)]
        if not shelf:
            del self[key]


class Booking(Struct, frozen=True, gc=False):
    job: Job
    route: Route
    known_by: int  # a status from this time on counts the job already


class SiteForecast:
    __slots__ = ("bookings", "demand", "flows", "nodes", "profile", "status", "via", "width")

    def __init__(self, status: Status, via: int, bookings: Sequence[Booking], now: int) -> None:
        self.status = status
        self.via = via  # the member that reported it
        self.bookings: list[Booking] = []
        self.profile = Profile(status.times, status.free)
        self.nodes, self.width = status.node_profile(), status.width
        self.flows = dict(status.flows)
        self.demand = sum([demand.slots for demand in status.demand])  # with the bookings
        for booking in bookings:
            self.book(booking, now)

    def candidate(self, job: Job, route: Route, now: int) -> Candidate | None:
        """`route` is empty where transfers do not count."""
        width = self.width(job)
        if width is None:
            return None
        status, machine = self.status, self.status.machine
        now = max(now, status.as_of)  # real clocks differ a little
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
        """The work ahead, in time of the whole machine."""
        times, slots = self.profile.times, self.status.slots
        steps = zip(times, times[1:-1], self.profile.free, strict=False)
        work = sum(
            (end - max(start, now)) * (slots - free) for start, end, free in steps if end > now
        )
        return work / max(slots, 1)

    def as_status(self, now: int) -> Status:
        """With the bookings counted, for a scheduler higher up."""
        times, free = tuple(self.profile.times), tuple(self.profile.free)
        as_of, nodes = max(now, self.status.as_of), self.nodes.packed() if self.nodes else b""
        return structs.replace(self.status, as_of=as_of, times=times, free=free, nodes=nodes)


class View:
    def __init__(self, hub: PeerView, members: Iterable[int], only_open: bool) -> None:
        self._route, self._island = hub.route, hub.topology.island
        self.forecasts: dict[int, SiteForecast] = {}  # by site
        self.index = SiteIndex(self.forecasts, self._island, only_open)
        self.missing = dict.fromkeys(members, 0)  # peers to poll, with since when
        self._sites_via: dict[int, list[int]] = {}
        self._booked: dict[int, int] = {}  # job: site

    def update(self, member: int, report: Report, now: int) -> None:
        self.missing.pop(member, None)
        earlier = self._remove(member)
        for status in report.statuses:
            site = status.site
            if status.as_of < self.missing.get(site, 0):
                continue  # an aggregator's memory of a site that has gone silent since
            self.missing.pop(site, None)
            bookings = earlier[site].bookings if site in earlier else ()
            unseen = [booking for booking in bookings if booking.known_by >= status.as_of]
            self._add(SiteForecast(status, member, unseen, now))

    def avoid(self, peer: int, now: int) -> None:
        """Leave out a site, or all that a member reports, until it is heard from again."""
        self.missing[peer] = now
        via = self.forecasts[peer].via if peer in self.forecasts else peer
        for site, forecast in self._remove(via).items():
            if peer not in (site, via):
                self._add(forecast)

    def candidates(self, job: Job, now: int, among: Iterable[SiteForecast]) -> list[Candidate]:
        island = self._island
        return [
            candidate
            for forecast in among
            if island(site := forecast.status.site) == island(job.home)
            and (candidate := forecast.candidate(job, self._route(job, site), now))
        ]

    def width(self, job: Job, site: int) -> int | None:
        """None if the job does not fit the site, or cannot get there."""
        is_in_reach = self._island(site) == self._island(job.home)
        return self.forecasts[site].width(job) if is_in_reach else None

    def book(self, job: Job, site: int, now: int, known_by: int) -> None:
        route = self._route(job, site)
        self.forecasts[site].book(Booking(job, route, known_by), now)
        self._booked[job.id] = site
        self.index.changed.add(site)

    def unbook(self, job: Job, now: int) -> int | None:
        """Take back a booking that came to nothing. Returns the member that it was made with."""
        site = self._booked.pop(job.id, None)
        if site is None or not (old := self.forecasts.get(site)):  # it may have gone silent since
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


FEW = 8  # so many sites are quicker to weigh than to look up

# The turns of sites that would all make the same bid, in order.
Equals = Sequence[int]


class Kind:
    def __init__(self, sample: Status, only_open: bool) -> None:
        self.sample = sample  # what fits it, fits them all
        self.sites: dict[int, SiteForecast] = {}  # by turn
        self._only_open = only_open
        self.unfiled: set[int] = set()  # those of which the profile does not tell all
        # By turn, the (free, time) of now, and of each later step that has more free than any yet.
        self._rises: dict[int, list[tuple[int, int]]] = {}
        self._by_free = SortedLists[int]()  # turns, by the slots that are free now
        self._by_rise = SortedLists[int]()  # each (time, turn), by the slots free then
        # By slots free now and by turn, the widest job that is sure to start, where that is less.
        self._sure: dict[int, dict[int, int]] = {}

    def add(self, turn: int, forecast: SiteForecast, now: int) -> int:
        """Returns when the site must be filed again."""
        self.sites[turn] = forecast
        status, times = forecast.status, forecast.profile.times
        step = bisect_right(times, now) - 1
        ahead = forecast.profile.free[step:]
        sure, room = min(ahead), status.slots - forecast.demand
        is_open_by_room = not status.machine.agreement and room <= sure
        if forecast.nodes or status.as_of > now or (self._only_open and not is_open_by_room):
            self.unfiled.add(turn)
            return NEVER
        rises = [(ahead[0], now)]
        for free, time in zip(ahead, times[step:], strict=False):
            if free > rises[-1][0]:
                rises.append((free, time))
        for free, time in rises[1:]:
            self._by_rise.add(free, (time, turn))
        self._by_free.add(ahead[0], turn)
        if (widest := room if self._only_open else sure) < ahead[0]:
            self._sure.setdefault(ahead[0], {})[turn] = widest
        self._rises[turn] = rises
        return times[step + 1]

    def remove(self, turn: int) -> None:
        del self.sites[turn]
        self.unfiled.discard(turn)
        if rises := self._rises.pop(turn, None):
            for free, time in rises[1:]:
                self._by_rise.remove(free, (time, turn))
            free = rises[0][0]
            self._by_free.remove(free, turn)
            self._sure.get(free, {}).pop(turn, None)

    def emptiest(self, width: int, run: int, now: int, closed: Set[int]) -> Equals:
        """Of the sites that can start the job now, those with the most slots free."""
        for free in sorted([free for free in self._by_free if free >= width], reverse=True):
            unable = {turn for turn, sure in self._sure.get(free, {}).items() if sure < width}
            if not self._only_open:
                unable = {t for t in unable if self.sites[t].earliest(width, run, now) > now}
            turns = self._by_free[free].copy()
            for turn in unable | closed:
                if turn in turns[(place := bisect_left(turns, turn)) : place + 1]:
                    del turns[place]
            if turns:
                return turns
        return ()

    def soonest(self, width: int, run: int, now: int) -> list[int]:
        """The sites where the job starts first. None can start it before enough slots are free."""
        roomy = (turn for free, turns in self._by_free.items() if free >= width for turn in turns)
        starts = {turn: self.sites[turn].earliest(width, run, now) for turn in roomy}
        first = min(starts.values(), default=NEVER)
        for rises in [rises for free, rises in self._by_rise.items() if free >= width]:
            for time, turn in rises:
                if time > first:
                    break
                if turn not in starts:
                    starts[turn] = self.sites[turn].earliest(width, run, now)
                    first = min(first, starts[turn])
        return [turn for turn, start in starts.items() if start == first]


class SiteIndex:
    """It catches up with the forecasts only when it is asked, so a small hub pays next to nothing.

    With `only_open`, a site can start a job only if it is open to it, as brokers have it.
    """

    def __init__(
        self, forecasts: Mapping[int, SiteForecast], island: Callable[[int], int], only_open: bool
    ) -> None:
        self._forecasts, self._island, self._only_open = forecasts, island, only_open
        self._counter = count()
        self.turns: dict[int, int] = {}  # by site
        self.sites: dict[int, int] = {}  # by turn
        self.changed: set[int] = set()  # sites
        self._kinds: dict[Hashable, Kind] = {}
        self._filed: dict[int, tuple[Hashable, int, int]] = {}  # by site: kind, turn, until when
        self._due: list[tuple[int, int]] = []  # a heap of (until, site)

    @property
    def is_needed(self) -> bool:
        return len(self._forecasts) > FEW

    def enter(self, site: int) -> None:
        """The site is now the last in the view."""
        self.turns[site] = next(self._counter)
        self.changed.add(site)

    def best(self, job: Job, now: int, closed: Set[int]) -> Iterator[Equals]:
        """Some sites, among which are all those with the lowest ART but for the `closed`."""
        closed, home = {self.turns[site] for site in closed}, self.turns.get(job.home)
        for kind, width, run, weighed in self._fitting(job, now):
            if len(weighed) < len(kind.sites):
                if equals := kind.emptiest(width, run, now, closed):
                    yield (home,) if home in kind.sites and home in equals else equals
                elif not self._only_open:
                    weighed += kind.soonest(width, run, now)
            yield from zip(weighed)

    def soonest(self, job: Job, now: int) -> Iterator[SiteForecast]:
        """Some sites, among which are all those with the shortest wait, open or not."""
        for kind, width, run, weighed in self._fitting(job, now):
            if len(weighed) < len(kind.sites):
                weighed += kind.soonest(width, run, now)
            yield from (kind.sites[turn] for turn in weighed)

    def _fitting(self, job: Job, now: int) -> Iterator[tuple[Kind, int, int, list[int]]]:
        """Each kind that fits, the job's width and run time there, and sites to weigh anyway."""
        self._catch_up(now)
        for kind in self._kinds.values():
            sample = kind.sample
            if self._island(sample.site) == self._island(job.home) and (width := sample.width(job)):
                weighed = list(kind.sites if len(kind.sites) <= FEW else kind.unfiled)
                yield kind, width, sample.machine.duration(job, job.estimate), weighed

    def _catch_up(self, now: int) -> None:
        while self._due and self._due[0][0] <= now:
            until, site = heappop(self._due)
            if site in self._filed and self._filed[site][2] == until:
                self.changed.add(site)
        for site in self.changed:
            if site in self._filed:
                self._take_out(site)
            if site in self._forecasts:
                self._file(site, now)
        self.changed.clear()

    def _file(self, site: int, now: int) -> None:
        forecast, turn = self._forecasts[site], self.turns[site]
        status = forecast.status
        key = status.machine, status.slots, status.down, self._island(site)
        kind = self._kinds.get(key) or self._kinds.setdefault(key, Kind(status, self._only_open))
        until = kind.add(turn, forecast, now)
        self._filed[site], self.sites[turn] = (key, turn, until), site
        if until < FAR:
            heappush(self._due, (until, site))

    def _take_out(self, site: int) -> None:
        key, turn, _ = self._filed.pop(site)
        del self.sites[turn]
        (kind := self._kinds[key]).remove(turn)
        if not kind.sites:
            del self._kinds[key]
