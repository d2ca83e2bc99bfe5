"""Finds the few sites among many that could give a job its lowest ART, without weighing the rest.

Sites are of one *kind* if they differ only in their load. A job that moves no data runs as long at
each, so the best are those where it starts first, and then those with the most slots free. Each
site has a *turn*, which gives its place in the hub's view, and so in a draw among equals.

The choice is the very one that weighing every site gives, which test_hub_indexes.py checks.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from heapq import heappop, heappush
from itertools import count

from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import FAR, NEVER
from .shelves import Shelves
from .site_forecast import SiteForecast
from .status import Status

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
        self._by_free = Shelves[int]()  # turns, by the slots that are free now
        self._by_rise = Shelves[int]()  # each (time, turn), by the slots that come to be free then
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
