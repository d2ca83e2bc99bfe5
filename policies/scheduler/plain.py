"""The plain scheduler: a fixed order, and backfilling. It is the one that has to be fast."""

from collections.abc import Sequence
from heapq import heappop, heappush

from peergrid.policies.job import Job
from peergrid.policies.machine import Machine
from peergrid.policies.profile import Profile
from peergrid.policies.scheduler.conservative import Conservative
from peergrid.policies.scheduler.easy import Easy
from peergrid.policies.scheduler.entry import Entry
from peergrid.policies.scheduler.forecast import Forecast
from peergrid.policies.scheduler.free_slots import FreeSlots
from peergrid.policies.scheduler.order import Order, aged_key
from peergrid.policies.scheduler.rules import Rules
from peergrid.policies.scheduler.scheduler import Paces, Scheduler
from peergrid.policies.scheduler.strict import Strict, by_rank

BACKFILLS: dict[str, type[Strict]] = {"none": Strict, "easy": Easy, "conservative": Conservative}


class PlainScheduler(Scheduler):
    def __init__(
        self, machine: Machine, rules: Rules, seed: int = 0, order: Order | None = None
    ) -> None:
        super().__init__(machine, rules, seed, order)
        self.floor = FreeSlots(machine.slots)
        self._coming_of_age: list[tuple[int, int, Entry]] = []
        self._discipline = BACKFILLS[rules.backfill](self.floor)
        self._blocked: dict[Entry, None] = {}
        self._oversize: list[Entry] = []  # wider than the nodes that are up
        self._forecast: Forecast | None = None

    @property
    def idle(self) -> int:
        return self.floor.idle

    def queue(self, entry: Entry, now: int, blocked: bool = False) -> None:
        if self._ageing is not None:
            heappush(self._coming_of_age, (entry.job.submit + self._ageing, self._arrivals, entry))
        self._arrivals += 1
        self.changes += 1
        if blocked:
            self._blocked[entry] = None
        else:
            self._enqueue(entry, now)
        if (forecast := self._forecast) and entry.counts:
            if entry.rank > forecast.last_rank and entry.width <= self.slots:
                forecast.append(entry, now)
            else:
                self._forecast = None

    def adopt(self, job: Job, paces: Paces, now: int) -> Entry:
        entry = self.entry_for(job, now)
        assert entry is not None
        self.floor.occupy(entry, paces[0][0])
        self.floor.expire(now)
        self._discipline.floor_changed(now)
        self._disturbed()
        return entry

    def swap(self, placeholder: Entry, entry: Entry, now: int) -> None:
        assert placeholder.end is not None
        del self._blocked[entry]
        self.floor.vacate(placeholder.end, placeholder.width)
        self.floor.occupy(entry, now)
        self._discipline.ended(now, now + entry.duration, placeholder.end, entry.width)
        self._disturbed()

    def resize(self, slots: int, now: int) -> list[Entry]:
        floor, discipline = self.floor, self._discipline
        waiting = [*discipline.queue, *self._blocked]
        unfit = [entry for entry in waiting if slots < entry.width <= floor.slots]
        set_aside = self._oversize + [entry for entry in discipline.queue if entry.width > slots]
        for entry in set_aside[len(self._oversize) :]:
            discipline.remove(entry)
        floor.expire(now)
        floor.resize(slots)
        self.slots = slots
        discipline.floor_changed(now)
        self._oversize = []
        for entry in set_aside:
            self._enqueue(entry, now)
        self._disturbed()
        return unfit

    def unblock(self, entry: Entry, now: int) -> None:
        del self._blocked[entry]
        self._enqueue(entry, now)

    def withdraw(self, entry: Entry, now: int) -> None:
        self.floor.expire(now)
        if entry in self._blocked:
            del self._blocked[entry]
        elif entry in self._oversize:
            self._oversize.remove(entry)
        else:
            self._discipline.withdraw(entry, now)
        self._disturbed()

    def release(self, entry: Entry, now: int) -> None:
        floor, discipline, end = self.floor, self._discipline, entry.end
        assert end is not None
        if floor.ends[0][0] <= now:
            floor.expire(now)
        if end > now:
            floor.vacate(end, entry.width)
            self._forecast = None
        if discipline.reserves:
            discipline.ended(now, now, end, entry.width)
        if self._predictor and not entry.lead:
            self._predictor.learn(entry.job, min(entry.duration, now - end + entry.duration))
        if discipline.queue:
            self.needs_pass = True
        self.changes += 1

    def start_jobs(self, now: int) -> list[Entry]:
        self.needs_pass = False
        if self.floor.ends[0][0] <= now:
            self.floor.expire(now)
        if self._coming_of_age:
            self._age(now)
        if started := self._discipline.start_jobs(now):
            self.changes += len(started)
            if self._forecast and not self._forecast.absorb_starts(started, now):
                self._forecast = None
        return started

    def wait_of(self, entry: Entry, now: int, is_queued: bool = False) -> int:
        floor, discipline = self.floor, self._discipline
        if floor.ends[0][0] <= now:
            floor.expire(now)
        if entry.width <= floor.idle and not (discipline.queue or self._blocked):
            return 0
        forecast = self._full_forecast(now)
        start = forecast.starts.get(entry, discipline.promised(entry)) if is_queued else None
        if start is not None:
            return start - now
        if entry.rank < forecast.last_rank:
            profile, waiting = self._unplaced(now)
            ahead = [other for other in waiting if other.rank < entry.rank]
            forecast = Forecast(now, profile, ahead, self._discipline.overtakes)
        return forecast.earliest(entry.width, entry.duration, now) - now

    def free_after_queue(self, now: int, job: Job | None = None) -> Profile:
        self.floor.expire(now)
        profile = self._full_forecast(now).profile.copy()
        profile.forget_before(now)
        return profile

    def validate(self) -> dict[Entry, bool]:
        ready = [*self._discipline.queue, *self._oversize]
        return dict.fromkeys(ready, False) | dict.fromkeys(self._blocked, True)

    def _age(self, now: int) -> None:
        coming = self._coming_of_age
        while coming and coming[0][0] <= now:
            _, arrival, entry = heappop(coming)
            if entry.end is None:
                self._discipline.rerank(entry, (aged_key(entry.job), arrival))
                self._forecast = None

    def _enqueue(self, entry: Entry, now: int) -> None:
        floor = self.floor
        if floor.ends[0][0] <= now:
            floor.expire(now)
        if entry.width > floor.slots:
            self._oversize.append(entry)
        elif self._discipline.add(entry) or not self.passes_at_once:
            self.needs_pass = True

    def _disturbed(self) -> None:
        self._forecast = None
        self.needs_pass = True
        self.changes += 1

    def _full_forecast(self, now: int) -> Forecast:
        if self._coming_of_age:
            self._age(now)
        if self._forecast and self._forecast.holds_at(now):
            return self._forecast
        forecast = Forecast(now, *self._unplaced(now), self._discipline.overtakes)
        self._forecast = None if self._discipline.reserves else forecast
        return forecast

    def _unplaced(self, now: int) -> tuple[Profile, Sequence[Entry]]:
        profile, waiting = self._discipline.commitments(now)
        waiting = [entry for entry in waiting if entry.counts]
        if not self._blocked:
            return profile, waiting
        blocked = [entry for entry in self._blocked if entry.width <= self.slots]
        return profile, sorted([*waiting, *blocked], key=by_rank)
