"""The scheduler's changes and forecasts, on a counter of free slots and a queue that stays sorted.

It gives just what `Scheduler` gives, which tests/policies/test_one_scheduler.py checks.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable
from heapq import heappop, heappush

from peergrid.policies.job import Job
from peergrid.policies.machine import Machine
from peergrid.policies.nodes.node_profile import NodeProfile
from peergrid.policies.profile import Profile
from peergrid.policies.resources import NodeShares
from peergrid.policies.scheduler.entry import Entry, by_key
from peergrid.policies.scheduler.order import Order, aged_key, first_come, shortest_first
from peergrid.policies.scheduler.rules import DepthLimit, Rules
from peergrid.policies.scheduler.scheduler import Paces, Scheduler
from peergrid.policies.timebase import FAR, NEVER
from .backlog import Backlog
from .forecast import Forecast
from .free_slots import FreeSlots
from .queue_index import QueueIndex
from .reservations import Reservations

LONG_QUEUE = 500  # to look at each of this many costs no more than an index


class FastScheduler(Scheduler):
    __slots__ = (
        *("_aside", "_coming_of_age", "_dry_run", "_free", "_overtakes", "_queue"),
        *("_queue_index", "_reservations"),
    )

    def __init__(
        self, machine: Machine, rules: Rules, seed: int = 0, order: Order | None = None
    ) -> None:
        super().__init__(machine, rules, seed, order)
        self._free = FreeSlots(machine.slots)
        self._queue: list[Entry] = []  # those that a pass may start, in order
        self._queue_index: QueueIndex | None = None  # while that is long
        self._aside: dict[Entry, None] = {}  # blocked, or wider than the nodes that are up
        self._coming_of_age: list[tuple[int, int, Entry]] = []  # a heap
        self._overtakes = rules.backfill != "none"
        is_conservative = rules.backfill == "conservative"
        self._reservations = Reservations(self._free, self._queue) if is_conservative else None
        self._dry_run: Forecast | None = None

    @property
    def idle(self) -> int:
        return self._free.idle

    def validate(self) -> set[Entry]:
        free = self._free
        assert free.idle == self.slots - sum(width for _, width in free.ends), "idle slots"
        assert self._queue == sorted(self._queue, key=by_key), "the order"
        assert all(e.is_blocked or not self._is_up(e) for e in self._aside), "jobs set aside"
        if self._dry_run:
            kept, fresh = self._dry_run.backlog, self._backlog()
            assert (kept.entries, kept.work) == (fresh.entries, fresh.work), "the backlog"
        return {*self._queue, *self._aside}

    def starts_within(self, job: Job, now: int, limit: int) -> bool:
        if (entry := self.offer(job, now)) is None:
            return False
        is_shut_out = entry.width > self._free.idle and not entry.fit
        if is_shut_out and self._free.shadow(entry.width)[0] > now + limit:
            return False  # by the running jobs alone, so the queue needs no look
        return self.wait_of(entry, now) <= limit

    @property
    def favours_shorter(self) -> bool:
        is_by_length = self._order is shortest_first and not self._predictor
        is_steady = self._order is first_come or (is_by_length and self._ageing is None)
        return is_steady and not (self.machine.admission or self.machine.cluster)

    def wait_of(self, entry: Entry, now: int, is_queued: bool = False) -> int:
        free = self._free
        if free.ends[0][0] <= now:
            free.expire(now)
        if entry.width <= free.idle and not (self._queue or self._aside or entry.fit):
            return 0
        forecast = self._current_forecast(now)
        ahead = forecast.backlog.ahead_of(entry)
        # A reservation holds whoever comes later.
        in_the_way = len(forecast.backlog.entries) if self._reservations else ahead
        if in_the_way > self._rules.bid_depth:
            return self._time_to_clear(forecast.backlog, in_the_way, now)
        return forecast.start_of(entry, ahead, now) - now

    def is_past_bid_depth(self, entry: Entry, now: int) -> bool:
        if len(self._queue) + len(self._aside) <= self._rules.bid_depth:
            return False
        return self._is_past_bid_depth(self._current_forecast(now).backlog.ahead_of(entry))

    def free_after_queue(
        self, now: int, job: Job | None = None
    ) -> tuple[Profile, NodeProfile | None]:
        self._free.expire(now)
        forecast = self._current_forecast(now)
        if (waiting := len(forecast.backlog.entries)) <= self._rules.bid_depth:
            return forecast.free_after_all(now)
        until = now + self._time_to_clear(forecast.backlog, waiting, now)
        return Profile((now, until, NEVER), (0, self.slots)), forecast.busy_nodes(now, until)

    def queue(self, entry: Entry, now: int) -> None:
        if self._ageing is not None:
            heappush(self._coming_of_age, (entry.job.submit + self._ageing, entry.key[1], entry))
        self._arrivals += 1
        self.changes += 1
        self._arrive(entry, now)
        if (forecast := self._dry_run) and entry.is_counted:
            if self._is_up(entry):
                forecast.add(entry, now)
            else:
                forecast.forget()

    def unblock(self, entry: Entry, now: int) -> None:
        del self._aside[entry]
        entry.is_blocked = False
        self._arrive(entry, now)

    def withdraw(self, entry: Entry, now: int) -> None:
        self._free.expire(now)
        if self._dry_run:
            self._dry_run.withdraw(entry)
        if entry in self._aside:
            del self._aside[entry]
        else:
            del self._queue[bisect_left(self._queue, entry.key, key=by_key)]
            if self._reservations:
                self._reservations.cancel(entry, now)
                self._changed()
        super()._changed()  # the forecast has repaired itself

    def release(self, entry: Entry, now: int) -> None:
        free, end = self._free, entry.end
        assert end is not None
        if free.ends[0][0] <= now:
            free.expire(now)
        if end > now:
            free.vacate(entry)
        if self._dry_run and (end > now or self._reservations):
            self._dry_run.forget()
        if self._reservations:
            self._reservations.give_back(now, now, end, entry.width)
        if self._predictor and not entry.lead:
            self._predictor.learn(entry.job, min(entry.duration, now - end + entry.duration))
        if self._queue:
            self.needs_pass = True
        self.changes += 1

    def adopt(self, job: Job, paces: Paces, shares: NodeShares, now: int) -> Entry:
        entry = self.entry_for(job, now)
        assert entry is not None
        if entry.fit:
            entry.seat(shares, self.machine)
        self._free.occupy(entry, paces[0][0])
        self.resize(self.slots, self.down, now)
        return entry

    def prolong(self, entry: Entry, now: int) -> bool:
        self._free.expire(now)
        self._lengthen(entry, now)
        assert entry.end is not None
        self._free.occupy(entry, entry.end - entry.duration)
        self.resize(self.slots, self.down, now)  # which drops every plan that was made
        return True

    def swap(self, placeholder: Entry, entry: Entry, now: int) -> None:
        assert placeholder.end is not None
        del self._aside[entry]
        if self._dry_run:
            self._dry_run.backlog.discard(entry)
        if entry.fit:
            entry.seat(placeholder.shares, self.machine)
        self._free.vacate(placeholder)
        self._free.occupy(entry, now)
        if self._reservations:
            self._reservations.give_back(now, now + entry.duration, placeholder.end, entry.width)
        self._changed()

    def resize(self, slots: int, down: tuple[int, ...], now: int) -> list[Entry]:
        waiting = [*self._queue, *self._aside]
        unfit = [e for e in waiting if self._is_up(e) and not self.has_nodes_up(e, slots, down)]
        self._free.expire(now)
        self._free.idle += slots - self.slots
        self.slots, self.down = slots, down
        self._aside = dict.fromkeys(e for e in waiting if e.is_blocked or not self._is_up(e))
        self._queue_index = None
        self._queue[:] = sorted((e for e in waiting if e not in self._aside), key=by_key)
        if self._reservations:
            self._reservations.clear(now)
        if self._dry_run:
            self._dry_run.backlog = self._backlog()
        self._changed()
        return unfit

    def start_jobs(self, now: int) -> list[Entry]:
        self.needs_pass, free, queue = False, self._free, self._queue
        if free.ends[0][0] <= now:
            free.expire(now)
        if self._coming_of_age:
            self._age(now)
        started = []
        while not self._reservations and queue and queue[0].width <= free.idle:
            started.append(queue.pop(0))
            free.occupy(started[-1], now)
        if self._reservations or (self._overtakes and len(queue) > 1 and free.idle > 0):
            for entry in self._reservations.due(now) if self._reservations else self._backfill(now):
                del queue[bisect_left(queue, entry.key, key=by_key)]
                free.occupy(entry, now)
                started.append(entry)
        self.changes += len(started)
        if forecast := self._dry_run:
            if self._reservations:
                forecast.forget()
            if started:
                forecast.absorb_starts(started, now)
        return started

    def _sort_out(self, now: int, is_counted: bool) -> None:
        """It needs neither the general queue nor its plan."""

    def _backfill(self, now: int) -> list[Entry]:
        """EASY: later jobs may start if they do not delay the head of the queue."""
        idle, window, chosen = self._free.idle, None, []
        jobs: Iterable[Entry] = self._queue
        if len(self._queue) <= LONG_QUEUE:
            self._queue_index = None
        else:
            shadow, extra = self._free.shadow(self._queue[0].width)
            window, self._queue_index = shadow - now, self._queue_index or QueueIndex(self._queue)
            jobs = self._queue_index.candidates(lambda: (idle, shadow - now, extra))
        for entry in jobs:
            if entry.width > idle:
                continue
            if window is None:
                shadow, extra = self._free.shadow(self._queue[0].width)
                window = shadow - now
            if entry.duration > window:
                if entry.width > extra:
                    continue
                extra -= entry.width
            chosen.append(entry)
            if not (idle := idle - entry.width):
                break
        return chosen

    def _arrive(self, entry: Entry, now: int) -> None:
        free, queue = self._free, self._queue
        if free.ends[0][0] <= now and not entry.is_blocked:
            free.expire(now)
        if entry.is_blocked or entry.width > self.slots or (self.down and not self._is_up(entry)):
            self._aside[entry] = None
            return
        if self._queue_index:
            self._queue_index.note(entry)
        if queue and entry.key < queue[-1].key:
            insort(queue, entry, key=by_key)
            self.needs_pass = True
        else:
            queue.append(entry)
            if entry.width <= free.idle or self._reservations or not self.passes_at_once:
                self.needs_pass = True

    def _age(self, now: int) -> None:
        coming, queue, forecast = self._coming_of_age, self._queue, self._dry_run
        while coming and coming[0][0] <= now:
            _, arrival, entry = heappop(coming)
            if entry.end is None:
                index = bisect_left(queue, entry.key, key=by_key)
                was_counted = forecast is not None and forecast.backlog.discard(entry) is not None
                entry.key = aged_key(entry.job), arrival
                if forecast:
                    forecast.forget()
                    if was_counted:
                        forecast.backlog.add(entry)
                if index < len(queue) and queue[index] is entry:
                    insort(queue, queue.pop(index), key=by_key)
                    if self._queue_index:
                        self._queue_index.note(entry)

    def _changed(self) -> None:
        if self._dry_run:
            self._dry_run.forget()
        super()._changed()

    def _current_forecast(self, now: int) -> Forecast:
        """None is kept up until some question needs it."""
        if self._coming_of_age:
            self._age(now)
        if self._dry_run is None:
            self._dry_run = self._new_forecast(self._backlog())
        return self._dry_run

    def _new_forecast(self, backlog: Backlog) -> Forecast:
        return Forecast(backlog, self._free, self._reservations, self._overtakes)

    def _backlog(self) -> Backlog:
        waiting = (*self._queue, *self._aside)
        return Backlog([entry for entry in waiting if entry.is_counted and self._is_up(entry)])

    def _time_to_clear(self, backlog: Backlog, count: int, now: int) -> int:
        """Past `bid_depth`: the running jobs and that many more, as if their work were a fluid."""
        self._note_limit(DepthLimit.BID_DEPTH)
        work = self._free.work_left(now) + backlog.work_of_first(count)
        return min(-(-work // self.slots), FAR // 2)
