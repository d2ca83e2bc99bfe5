"""The fast path on named nodes, without backfilling or under EASY."""

from collections.abc import Callable, Sequence

from peergrid.policies.job import Job
from peergrid.policies.machine import Machine
from peergrid.policies.nodes.node_profile import NodeProfile, Span
from peergrid.policies.profile import Profile
from peergrid.policies.resources import NodeShares
from peergrid.policies.scheduler.entry import Entry, by_key
from peergrid.policies.scheduler.order import Order
from peergrid.policies.scheduler.rules import Rules
from .forecast import Forecast
from .free_nodes import FreeNodes
from .node_backfill import NodeBackfill
from .node_forecast import NodeForecast
from .scheduler import FastScheduler

# Placing a long queue anew for each bid would take most of a run's time. Its jobs keep their places
# in the forecast until the starts and ends since then come to a share of its length.
SHORT_QUEUE, STALE_SHARE = 16, 0.5


class FastNodeScheduler(FastScheduler):
    _free: FreeNodes

    def __init__(
        self, machine: Machine, rules: Rules, seed: int = 0, order: Order | None = None
    ) -> None:
        super().__init__(machine, rules, seed, order)
        assert machine.cluster
        self._free = FreeNodes(machine.cluster)
        self._backfills: dict[int, NodeBackfill] = {}  # by group
        self._booked: dict[Entry, Span] = {}  # in the last forecast
        self._planned_at = 0  # the count of starts and ends when all were last placed anew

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
        self._booked = {}
        return super().resize(slots, down, now)

    def start_jobs(self, now: int) -> list[Entry]:
        self.needs_pass, free = False, self._free
        if free.ends[0][0] <= now:
            free.expire(now)
        if self._coming_of_age:
            self._age(now)
        started: list[Entry] = []

        def start(entry: Entry, shares: NodeShares) -> None:
            entry.seat(shares, self.machine)
            free.occupy(entry, now)
            started.append(entry)

        for number in free.groups:
            if queue := [entry for entry in self._queue if entry.group == number]:
                self._fill(number, queue, now, start)
        if started:
            started.sort(key=by_key)
            for entry in started:
                self._queue.remove(entry)
            self.changes += len(started)
            self._kept_forecast = None
        return started

    def _fill(
        self, number: int, queue: list[Entry], now: int, start: Callable[[Entry, NodeShares], None]
    ) -> None:
        group, backfill = self._free.groups[number], self._backfills.get(number)
        if not (backfill and backfill.holds_for(queue)):
            while queue and (fit := queue[0].fit) and fit is not group.head:
                if not (shares := fit.choose(group.now.amounts)):
                    break
                group.head = None
                start(queue.pop(0), shares)
            if not (queue and self._overtakes):
                group.forget_reservation()
                return
            backfill = self._backfills[number] = NodeBackfill(group, queue[0])
        backfill.go_on(queue, now, start)

    def _new_forecast(self, now: int, profile: Profile, queue: Sequence[Entry]) -> Forecast:
        changes = sum(group.changes for group in self._free.groups.values())
        if len(queue) <= SHORT_QUEUE or changes - self._planned_at > len(queue) * STALE_SHARE:
            self._booked, self._planned_at = {}, changes
        kept = self._booked
        self._booked = {e: kept[e] for e in queue if e in kept and kept[e][0] >= now}
        nodes = self._free.node_profile(now, self.down, list(self._booked.values()))
        return NodeForecast(now, profile, nodes, self._booked, queue, self._overtakes)
