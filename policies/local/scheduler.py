"""One site's queue and machine. It sees estimates only, and asking it changes nothing."""

from collections.abc import Sequence

from msgspec import Struct

from policies.job import Job
from policies.local.conservative import Conservative
from policies.local.easy import Easy
from policies.local.floor import Entry, Floor
from policies.local.forecast import Forecast
from policies.local.order import ORDERS, first_come
from policies.local.strict import Strict, by_rank
from policies.machine import Machine
from policies.profile import Profile

BACKFILLS: dict[str, type[Strict]] = {"none": Strict, "easy": Easy, "conservative": Conservative}


class Rules(Struct, frozen=True):
    order: str = "fcfs"
    backfill: str = "easy"


class LocalScheduler:
    def __init__(self, machine: Machine, rules: Rules, seed: int = 0) -> None:
        self.machine = machine
        self.floor = Floor(machine.slots)
        self.needs_pass = False
        self.changes = 0  # goes up with every change of load
        self._order = ORDERS[rules.order]
        self.in_arrival_order = self._order is first_come
        self._seed = seed
        self._discipline = BACKFILLS[rules.backfill](self.floor)
        # Passed over, but counted in forecasts: a job that lacks its grant or its input.
        self._blocked: dict[Entry, None] = {}
        self._oversize: list[Entry] = []  # wider than the nodes that are up
        self._arrivals = 0
        self._forecast: Forecast | None = None

    @property
    def utilization(self) -> float:
        floor = self.floor
        return 1 - floor.idle / floor.slots if floor.slots else 1.0

    def admit(self, job: Job, now: int, blocked: bool = False) -> Entry:
        """Queue a job that the machine can run."""
        entry = self._entry(job)
        assert entry is not None
        self._arrivals += 1
        self.changes += 1
        if blocked:
            self._blocked[entry] = None
        else:
            self._enqueue(entry, now)
        forecast = self._forecast
        if forecast and entry.rank > forecast.last_rank and entry.width <= self.floor.slots:
            forecast.append(entry, now)
        else:
            self._forecast = None
        return entry

    def adopt(self, job: Job, start: int, now: int) -> Entry:
        """Take on a job that an earlier life of this scheduler started."""
        entry = self._entry(job)
        assert entry is not None
        self.floor.occupy(entry, start)
        self.floor.expire(now)
        self._discipline.floor_changed(now)
        self._disturbed()
        return entry

    def resize(self, slots: int, now: int) -> list[Entry]:
        """Change the slots that are up. Returns the waiting jobs that have stopped fitting."""
        floor, discipline = self.floor, self._discipline
        waiting = [*discipline.queue, *self._blocked]
        unfit = [entry for entry in waiting if slots < entry.width <= floor.slots]
        set_aside = self._oversize + [entry for entry in discipline.queue if entry.width > slots]
        for entry in set_aside[len(self._oversize) :]:
            discipline.remove(entry)
        floor.expire(now)
        floor.resize(slots)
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
        """Take out a job that has not started."""
        self.floor.expire(now)
        if entry in self._blocked:
            del self._blocked[entry]
        elif entry in self._oversize:
            self._oversize.remove(entry)
        else:
            self._discipline.withdraw(entry, now)
        self._disturbed()

    def release(self, entry: Entry, now: int) -> None:
        """Free the slots of a job that has ended."""
        assert entry.end is not None
        self.floor.expire(now)
        if entry.end > now:
            self.floor.vacate(entry.end, entry.width)
            self._forecast = None
        self._discipline.ended(now, entry.end, entry.width)
        self.needs_pass = True
        self.changes += 1

    def start_jobs(self, now: int) -> list[Entry]:
        """One pass over the queue."""
        self.needs_pass = False
        self.floor.expire(now)
        started = self._discipline.start_jobs(now)
        forecast = self._forecast
        if forecast and not all(forecast.absorb_start(entry, now) for entry in started):
            self._forecast = None
        self.changes += len(started)
        return started

    def wait(self, job: Job, now: int) -> int | None:
        """The job's approximate wait (AWT) here, or None if it does not fit."""
        entry = self._entry(job)
        if entry is None or entry.width > self.floor.slots:
            return None
        self.floor.expire(now)
        if entry.width <= self.floor.idle and not (self._discipline.queue or self._blocked):
            return 0
        forecast = self._full_forecast(now)
        if entry.rank < forecast.last_rank:
            profile, waiting = self._unplaced(now)
            ahead = [other for other in waiting if other.rank < entry.rank]
            forecast = Forecast(now, profile, ahead, self._discipline.overtakes)
        return forecast.earliest(entry.width, entry.duration, now) - now

    def outlook(self, now: int) -> Profile:
        """What is left of the machine once every job here has its turn."""
        self.floor.expire(now)
        profile = self._full_forecast(now).profile.copy()
        profile.forget_before(now)
        return profile

    def _entry(self, job: Job) -> Entry | None:
        width = self.machine.width(job)
        if width is None:
            return None
        duration = self.machine.duration(job, job.estimate)
        return Entry(job, width, duration, (self._order(job, duration, self._seed), self._arrivals))

    def _enqueue(self, entry: Entry, now: int) -> None:
        self.floor.expire(now)
        if entry.width > self.floor.slots:
            self._oversize.append(entry)
        elif self._discipline.add(entry) or not self.in_arrival_order:
            self.needs_pass = True

    def _disturbed(self) -> None:
        self._forecast = None
        self.needs_pass = True
        self.changes += 1

    def _full_forecast(self, now: int) -> Forecast:
        if self._forecast and self._forecast.holds_at(now):
            return self._forecast
        forecast = Forecast(now, *self._unplaced(now), self._discipline.overtakes)
        self._forecast = None if self._discipline.reserves else forecast
        return forecast

    def _unplaced(self, now: int) -> tuple[Profile, Sequence[Entry]]:
        profile, waiting = self._discipline.commitments(now)
        if not self._blocked:
            return profile, waiting
        blocked = [entry for entry in self._blocked if entry.width <= self.floor.slots]
        return profile, sorted([*waiting, *blocked], key=by_rank)
