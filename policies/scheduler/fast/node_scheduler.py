"""The fast path on named nodes, without backfilling or under EASY."""

from collections.abc import Sequence

import numpy as np

from peergrid.policies.job import Job
from peergrid.policies.machine import Machine
from peergrid.policies.nodes.cluster import Amounts
from peergrid.policies.nodes.fit import Fit
from peergrid.policies.nodes.node_profile import NodeProfile
from peergrid.policies.profile import Profile
from peergrid.policies.scheduler.entry import Entry, by_key
from peergrid.policies.scheduler.order import Order
from peergrid.policies.scheduler.rules import Rules
from .forecast import Forecast, NodeForecast
from .free_nodes import FreeNodes, Tally
from .scheduler import FastScheduler


class FastNodeScheduler(FastScheduler):
    _free: FreeNodes

    def __init__(
        self, machine: Machine, rules: Rules, seed: int = 0, order: Order | None = None
    ) -> None:
        super().__init__(machine, rules, seed, order)
        assert machine.cluster
        self._free = FreeNodes(machine.cluster)

    def free_after_queue(
        self, now: int, job: Job | None = None
    ) -> tuple[Profile, NodeProfile | None]:
        slots, _ = super().free_after_queue(now)
        forecast = self._full_forecast(now)
        assert isinstance(forecast, NodeForecast)
        return slots, forecast.nodes.since(now)

    def resize(self, slots: int, down: tuple[int, ...], now: int) -> list[Entry]:
        self._free.switch(self.down, +1)
        self._free.switch(down, -1)
        return super().resize(slots, down, now)

    def start_jobs(self, now: int) -> list[Entry]:
        self.needs_pass, free = False, self._free
        if free.ends[0][0] <= now:
            free.expire(now)
        if self._coming_of_age:
            self._age(now)
        started: list[Entry] = []
        for group in {entry.group for entry in self._queue}:
            self._fill([entry for entry in self._queue if entry.group == group], now, started)
        started.sort(key=by_key)
        for entry in started:
            self._queue.remove(entry)
        if started:
            self.changes += len(started)
            self._kept_forecast = None
        return started

    def _fill(self, queue: Sequence[Entry], now: int, started: list[Entry]) -> None:
        free, idle = self._free, self._free.now.amounts
        head: Fit | None = None
        spare: Amounts | None = None
        shadow = 0
        for entry in queue:
            fit = entry.fit
            assert fit
            if entry.width > free.idle or not fit.fits(idle):
                if not self._overtakes:
                    return
                head = head or fit
                continue
            if head and spare is None:
                shadow = free.shadow_of(head)
                tally = Tally(free.later.amounts.copy())
                tally.add(head.choose(free.later.amounts, idle) or (), -1)
                spare = tally.amounts
            shares = fit.choose(
                np.minimum(idle, spare)
                if spare is not None and now + entry.duration > shadow
                else idle
            )
            if shares:
                entry.seat(shares, self.machine)
                free.occupy(entry, now)
                started.append(entry)
                if spare is not None and now + entry.duration > shadow:
                    tally.add(shares, -1)

    def _new_forecast(self, now: int, profile: Profile, queue: Sequence[Entry]) -> Forecast:
        nodes = self._free.node_profile(now, self.down)
        return NodeForecast(now, profile, nodes, queue, self._overtakes)
