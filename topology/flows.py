"""Transfers that share links max-min fairly.

Flows on one route always have the same rate, so each route keeps one odometer of the bytes
that each of its flows has been served, and a heap of the readings at which they end. A change
then costs work for each route that it touches, and not for each flow. It touches none through a
link that is wider than all its routes together could fill, as a LAN mostly is.
"""

import math
from collections.abc import Hashable
from heapq import heappop, heappush
from typing import Generic, TypeVar

from .routes import Link, Route

FlowId = TypeVar("FlowId", bound=Hashable)
_TICKS_PER_SECOND = 1_000_000


class _Bundle(Generic[FlowId]):
    """The flows on one route."""

    __slots__ = ("ceiling", "ends", "flows", "narrowest", "rate", "read_at", "route", "served")

    def __init__(self, route: Route, now: int) -> None:
        self.route = route
        self.narrowest = min([bandwidth for _, bandwidth in route])
        self.ceiling = math.ceil(self.narrowest)
        self.flows = 0
        self.ends: list[tuple[float, int, FlowId]] = []  # may hold flows that were dropped
        self.served = 0.0
        self.read_at = now
        self.rate = 0.0  # bytes a tick, for each flow

    def advance(self, now: int) -> None:
        self.served += self.rate * (now - self.read_at)
        self.read_at = now

    def time_of(self, reading: float) -> int:
        # The small allowance keeps rounding error from costing a whole tick.
        return self.read_at + max(0, math.ceil((reading - self.served) / self.rate - 1e-3))


class Flows(Generic[FlowId]):
    """Times are microseconds. Call `finish` at each `next_end` before anything later."""

    def __init__(self) -> None:
        self._bundles: dict[Route, _Bundle[FlowId]] = {}
        self._users: dict[Link, dict[_Bundle[FlowId], None]] = {}
        self._flows: dict[FlowId, tuple[_Bundle[FlowId], int, float]] = {}  # number, and end
        self._next_ends: dict[_Bundle[FlowId], int] = {}
        self._ceilings: dict[Link, int] = {}  # the most that its routes could carry
        self._started = 0
        self.next_end: int | None = None

    def __contains__(self, key: FlowId) -> bool:
        return key in self._flows

    def start(self, now: int, key: FlowId, route: Route, size: float) -> None:
        bundle = self._bundles.get(route)
        if bundle is None:
            bundle = self._bundles[route] = _Bundle(route, now)
            for link, _ in route:
                self._users.setdefault(link, {})[bundle] = None
                self._ceilings[link] = self._ceilings.get(link, 0) + bundle.ceiling
        bundle.advance(now)
        self._started += 1
        self._flows[key] = (bundle, self._started, bundle.served + size)
        bundle.flows += 1
        heappush(bundle.ends, (bundle.served + size, self._started, key))
        self._share(now, [bundle])

    def drop(self, now: int, key: FlowId) -> float:
        """Returns the bytes that the flow had yet to carry."""
        bundle, _, end = self._flows.pop(key)
        left = end - bundle.served - bundle.rate * (now - bundle.read_at)
        bundle.flows -= 1
        self._share(now, [bundle])
        return max(0.0, left)

    def finish(self, now: int) -> list[FlowId]:
        """Remove and return the flows that have ended."""
        due = [bundle for bundle, end in self._next_ends.items() if end <= now]
        finished = []
        for bundle in due:
            while bundle.flows and bundle.time_of(self._first_end(bundle)) <= now:
                key = heappop(bundle.ends)[2]
                del self._flows[key]
                bundle.flows -= 1
                finished.append(key)
        self._share(now, due)
        return finished

    def _first_end(self, bundle: _Bundle[FlowId]) -> float:
        while True:
            reading, number, key = bundle.ends[0]
            if self._flows.get(key) == (bundle, number, reading):
                return reading
            heappop(bundle.ends)

    def _share(self, now: int, changed: list[_Bundle[FlowId]]) -> None:
        if len(changed) == 1 and self._is_alone(bundle := changed[0]):
            if bundle.flows:
                self._set_rate(now, bundle, bundle.narrowest / _TICKS_PER_SECOND / bundle.flows)
            else:
                self._retire(bundle)
        else:
            self._fill(now, changed)
        self.next_end = min(self._next_ends.values()) if self._next_ends else None

    def _is_alone(self, bundle: _Bundle[FlowId]) -> bool:
        """Whether no other route crosses any of its links that can be full."""
        for link, bandwidth in bundle.route:
            if self._ceilings[link] >= bandwidth and len(self._users[link]) > 1:
                return False
        return True

    def _set_rate(self, now: int, bundle: _Bundle[FlowId], rate: float) -> None:
        bundle.advance(now)
        bundle.rate = rate
        self._next_ends[bundle] = bundle.time_of(self._first_end(bundle))

    def _fill(self, now: int, changed: list[_Bundle[FlowId]]) -> None:
        """Progressive filling: the tightest link fixes the rate of its flows, and so on."""
        spare = self._links_around(changed)
        for bundle in changed:
            if not bundle.flows:
                self._retire(bundle)
        demand = {
            link: flows for link in spare if (flows := sum([b.flows for b in self._users[link]]))
        }
        fixed: set[_Bundle[FlowId]] = set()
        while demand:
            rate, tightest = min([(spare[link] / flows, link) for link, flows in demand.items()])
            for bundle in self._users[tightest]:
                if bundle in fixed:
                    continue
                fixed.add(bundle)
                self._set_rate(now, bundle, rate)
                for link, _ in bundle.route:
                    if link in spare:
                        spare[link] -= rate * bundle.flows
                        demand[link] -= bundle.flows
                        if not demand[link]:
                            del demand[link]

    def _links_around(self, changed: list[_Bundle[FlowId]]) -> dict[Link, float]:
        """The capacity, in bytes a tick, of each link whose rates the change can affect."""
        links: dict[Link, float] = {}
        frontier = list(changed)
        while frontier:
            for link, bandwidth in frontier.pop().route:
                if link not in links and self._ceilings[link] >= bandwidth:
                    links[link] = bandwidth / _TICKS_PER_SECOND
                    frontier += self._users[link]
        return links

    def _retire(self, bundle: _Bundle[FlowId]) -> None:
        del self._bundles[bundle.route], self._next_ends[bundle]
        for link, _ in bundle.route:
            del self._users[link][bundle]
            self._ceilings[link] -= bundle.ceiling
