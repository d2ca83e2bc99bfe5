"""The fast path on named nodes, without backfilling or under EASY."""

from bisect import bisect_left
from collections.abc import Callable

from peergrid.policies.machine import Machine
from peergrid.policies.resources import NodeShares
from peergrid.policies.scheduler.entry import Entry, by_key
from peergrid.policies.scheduler.order import Order
from peergrid.policies.scheduler.rules import Rules
from .backlog import Backlog
from .forecast import Forecast
from .free_nodes import FreeNodes
from .node_backfill import NodeBackfill
from .node_forecast import NodeForecast
from .scheduler import FastScheduler


class FastNodeScheduler(FastScheduler):
    _free: FreeNodes

    def __init__(
        self, machine: Machine, rules: Rules, seed: int = 0, order: Order | None = None
    ) -> None:
        super().__init__(machine, rules, seed, order)
        assert machine.cluster
        self._free = FreeNodes(machine.cluster)
        self._backfills: dict[int, NodeBackfill] = {}  # by group

    def resize(self, slots: int, down: tuple[int, ...], now: int) -> list[Entry]:
        self._free.keep_down(down)
        if isinstance(self._dry_run, NodeForecast):
            self._dry_run.booked = {}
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
                del self._queue[bisect_left(self._queue, entry.key, key=by_key)]
            self.changes += len(started)
            if self._dry_run:
                self._dry_run.absorb_starts(started, now)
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

    def _new_forecast(self, backlog: Backlog) -> Forecast:
        return NodeForecast(backlog, self._free, self._overtakes, self._rules.bid_depth)
