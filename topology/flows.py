"""Transfers that share the bandwidth of links max-min fairly.

Each transfer is a *flow* along a route. No flow can be made faster without slowing one that is no
faster than it. The rates are worked out again whenever a flow starts or ends, and two things keep
that cheap:

- All flows on one route have the same rate. So a route keeps one count of the bytes that each of
  its flows has been served, and a heap of the counts at which they end. A change costs work for
  each route that it touches, and not for each flow.
- A link that is wider than all its routes together could fill, as a LAN mostly is, can limit
  nothing. A change does not spread through it to other routes.
"""

import math
from heapq import heappop, heappush
from typing import Any

from .routes import Link, Route

FlowId = Any  # The caller may name a flow by anything that can be hashed.
_SECOND = 1_000_000  # in microseconds


class _LinkLoad:
    """A link, with the routes that cross it."""

    __slots__ = ("ceiling", "demand", "groups", "link", "spare")

    def __init__(self, link: Link) -> None:
        self.link = link
        self.groups: dict[_RouteFlows, None] = {}
        self.ceiling = 0  # the most that its routes could carry
        # These are the bandwidth that is left, and the flows that have no rate yet.
        self.spare, self.demand = 0.0, 0


class _RouteFlows:
    """The group of flows on one route."""

    __slots__ = (
        "ceiling",
        "ends",
        "flows",
        "loads",
        "narrowest",
        "next_end",
        "rate",
        "read_at",
        "route",
        "served",
    )

    def __init__(self, route: Route, now: int) -> None:
        self.route = route
        self.loads: list[tuple[_LinkLoad, float]] = []  # each link, with its bandwidth
        self.narrowest = min([bandwidth for _, bandwidth in route])
        self.ceiling = math.ceil(self.narrowest)
        self.flows = 0
        # A heap of the values of `served` at which flows end. It may include dropped flows.
        self.ends: list[tuple[float, int, FlowId]] = []
        self.served = 0.0
        self.read_at = now
        self.rate = 0.0  # of each flow, in bytes a microsecond
        self.next_end = 0

    def advance(self, now: int) -> None:
        self.served += self.rate * (now - self.read_at)
        self.read_at = now

    def time_of(self, reading: float) -> int:
        """When `served` will reach this reading, at the present rate."""
        # The small allowance keeps rounding error from costing a whole microsecond.
        return self.read_at + max(0, math.ceil((reading - self.served) / self.rate - 1e-3))


class Flows:
    """All the flows of a network. Times are in microseconds.

    The caller must call `finish` at each `next_end`, before it does anything at a later time.
    """

    def __init__(self) -> None:
        self._groups: dict[Route, _RouteFlows] = {}
        self._loads: dict[Link, _LinkLoad] = {}
        self._flows: dict[FlowId, tuple[_RouteFlows, int, float]] = {}  # its group, number and end
        self._started = 0
        self.next_end: int | None = None

    def __contains__(self, key: FlowId) -> bool:
        return key in self._flows

    def start(self, now: int, key: FlowId, route: Route, size: float) -> None:
        group = self._groups.get(route)
        if group is None:
            group = self._groups[route] = _RouteFlows(route, now)
            for link, bandwidth in route:
                if (load := self._loads.get(link)) is None:
                    load = self._loads[link] = _LinkLoad(link)
                load.groups[group] = None
                load.ceiling += group.ceiling
                group.loads.append((load, bandwidth))
        group.advance(now)
        self._started += 1
        self._flows[key] = (group, self._started, group.served + size)
        group.flows += 1
        heappush(group.ends, (group.served + size, self._started, key))
        self._share(now, [group])

    def drop(self, now: int, key: FlowId) -> float:
        """Removes a flow, and returns the bytes that it had yet to carry."""
        group, _, end = self._flows.pop(key)
        left = end - group.served - group.rate * (now - group.read_at)
        group.flows -= 1
        self._share(now, [group])
        return max(0.0, left)

    def finish(self, now: int) -> list[FlowId]:
        """Removes and returns the flows that have ended."""
        due, finished = [], []
        for group in self._groups.values():
            if group.next_end > now:
                continue
            due.append(group)
            while group.flows and group.time_of(self._first_end(group)) <= now:
                key = heappop(group.ends)[2]
                del self._flows[key]
                group.flows -= 1
                finished.append(key)
        self._share(now, due)
        return finished

    def _first_end(self, group: _RouteFlows) -> float:
        while True:
            reading, number, key = group.ends[0]
            if self._flows.get(key) == (group, number, reading):
                return reading
            heappop(group.ends)

    def _share(self, now: int, changed: list[_RouteFlows]) -> None:
        """Works out the rates again, after flows have started or ended in these groups."""
        if len(changed) == 1 and self._is_alone(group := changed[0]):
            if group.flows:
                self._set_rate(now, group, group.narrowest / _SECOND / group.flows)
            else:
                self._retire(group)
        else:
            self._fill(now, changed)
        self.next_end = None
        for group in self._groups.values():
            if self.next_end is None or group.next_end < self.next_end:
                self.next_end = group.next_end

    def _is_alone(self, group: _RouteFlows) -> bool:
        """Whether no other route crosses any of its links that can be full."""
        for load, bandwidth in group.loads:
            if len(load.groups) > 1 and load.ceiling >= bandwidth:
                return False
        return True

    def _set_rate(self, now: int, group: _RouteFlows, rate: float) -> None:
        group.advance(now)
        group.rate = rate
        group.next_end = group.time_of(self._first_end(group))

    def _fill(self, now: int, changed: list[_RouteFlows]) -> None:
        """Shares bandwidth by progressive filling.

        The tightest link fixes the rate of its flows. The other links then share out what they have
        left.
        """
        loads = self._loads_around(changed)
        for group in changed:
            if not group.flows:
                self._retire(group)
        for load, capacity in loads.items():
            load.spare, load.demand = capacity, 0
            for group in load.groups:
                load.demand += group.flows
        fixed: set[_RouteFlows] = set()
        while (tightest := _tightest(loads)) is not None:
            rate = tightest.spare / tightest.demand
            for group in tightest.groups:
                if group in fixed:
                    continue
                fixed.add(group)
                self._set_rate(now, group, rate)
                for load, _ in group.loads:
                    if load.demand:
                        load.spare -= rate * group.flows
                        load.demand -= group.flows

    def _loads_around(self, changed: list[_RouteFlows]) -> dict[_LinkLoad, float]:
        """Each link whose rates the change can affect, with its bytes a microsecond."""
        loads: dict[_LinkLoad, float] = {}
        frontier = list(changed)
        while frontier:
            group = frontier.pop()
            for load, bandwidth in group.loads:
                if load not in loads and load.ceiling >= bandwidth:
                    loads[load] = bandwidth / _SECOND
                    frontier += load.groups
        return loads

    def _retire(self, group: _RouteFlows) -> None:
        del self._groups[group.route]
        for load, _ in group.loads:
            del load.groups[group]
            load.ceiling -= group.ceiling


def _tightest(loads: dict[_LinkLoad, float]) -> _LinkLoad | None:
    """The link with the least to spare for each flow that has no rate yet.

    Of two that are equally tight, it is the one whose name sorts first.
    """
    tightest, least = None, 0.0
    for load in loads:
        if load.demand:
            rate = load.spare / load.demand
            if tightest is None or rate < least or (rate == least and load.link < tightest.link):
                tightest, least = load, rate
    return tightest
