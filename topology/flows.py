"""Transfers that share links max-min fairly.

Flows on one route always have the same rate, so each route keeps one odometer of the bytes
that each of its flows has been served, and a heap of the readings at which they end. A change
then costs work for each route that it touches, and not for each flow. It touches none through a
link that is wider than all its routes together could fill, as a LAN mostly is.
"""

import math
from heapq import heappop, heappush
from typing import Any

from .routes import Link, Route

FlowId = Any  # whatever names a flow to the caller, if it can be hashed
_TICKS_PER_SECOND = 1_000_000


class _Pipe:
    """A link, with the routes that cross it."""

    __slots__ = ("bundles", "ceiling", "demand", "link", "spare")

    def __init__(self, link: Link) -> None:
        self.link = link
        self.bundles: dict[_Bundle, None] = {}
        self.ceiling = 0  # the most that its routes could carry
        # While rates are shared out: the bytes a tick that are left, and the flows that want them.
        self.spare, self.demand = 0.0, 0


class _Bundle:
    """The flows on one route."""

    __slots__ = (
        *("ceiling", "ends", "flows", "narrowest", "next_end", "pipes", "rate", "read_at", "route"),
        "served",
    )

    def __init__(self, route: Route, now: int) -> None:
        self.route = route
        self.pipes: list[tuple[_Pipe, float]] = []  # each with its bandwidth
        self.narrowest = min([bandwidth for _, bandwidth in route])
        self.ceiling = math.ceil(self.narrowest)
        self.flows = 0
        self.ends: list[tuple[float, int, FlowId]] = []  # may hold flows that were dropped
        self.served = 0.0
        self.read_at = now
        self.rate = 0.0  # bytes a tick, for each flow
        self.next_end = 0

    def advance(self, now: int) -> None:
        self.served += self.rate * (now - self.read_at)
        self.read_at = now

    def time_of(self, reading: float) -> int:
        # The small allowance keeps rounding error from costing a whole tick.
        return self.read_at + max(0, math.ceil((reading - self.served) / self.rate - 1e-3))


class Flows:
    """Times are microseconds. Call `finish` at each `next_end` before anything later."""

    def __init__(self) -> None:
        self._bundles: dict[Route, _Bundle] = {}
        self._pipes: dict[Link, _Pipe] = {}
        self._flows: dict[FlowId, tuple[_Bundle, int, float]] = {}  # number, and end
        self._started = 0
        self.next_end: int | None = None

    def __contains__(self, key: FlowId) -> bool:
        return key in self._flows

    def start(self, now: int, key: FlowId, route: Route, size: float) -> None:
        bundle = self._bundles.get(route)
        if bundle is None:
            bundle = self._bundles[route] = _Bundle(route, now)
            for link, bandwidth in route:
                if (pipe := self._pipes.get(link)) is None:
                    pipe = self._pipes[link] = _Pipe(link)
                pipe.bundles[bundle] = None
                pipe.ceiling += bundle.ceiling
                bundle.pipes.append((pipe, bandwidth))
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
        due, finished = [], []
        for bundle in self._bundles.values():
            if bundle.next_end > now:
                continue
            due.append(bundle)
            while bundle.flows and bundle.time_of(self._first_end(bundle)) <= now:
                key = heappop(bundle.ends)[2]
                del self._flows[key]
                bundle.flows -= 1
                finished.append(key)
        self._share(now, due)
        return finished

    def _first_end(self, bundle: _Bundle) -> float:
        while True:
            reading, number, key = bundle.ends[0]
            if self._flows.get(key) == (bundle, number, reading):
                return reading
            heappop(bundle.ends)

    def _share(self, now: int, changed: list[_Bundle]) -> None:
        if len(changed) == 1 and self._is_alone(bundle := changed[0]):
            if bundle.flows:
                self._set_rate(now, bundle, bundle.narrowest / _TICKS_PER_SECOND / bundle.flows)
            else:
                self._retire(bundle)
        else:
            self._fill(now, changed)
        self.next_end = None
        for bundle in self._bundles.values():
            if self.next_end is None or bundle.next_end < self.next_end:
                self.next_end = bundle.next_end

    def _is_alone(self, bundle: _Bundle) -> bool:
        """Whether no other route crosses any of its links that can be full."""
        for pipe, bandwidth in bundle.pipes:
            if len(pipe.bundles) > 1 and pipe.ceiling >= bandwidth:
                return False
        return True

    def _set_rate(self, now: int, bundle: _Bundle, rate: float) -> None:
        bundle.advance(now)
        bundle.rate = rate
        bundle.next_end = bundle.time_of(self._first_end(bundle))

    def _fill(self, now: int, changed: list[_Bundle]) -> None:
        """Progressive filling: the tightest link fixes the rate of its flows, and so on."""
        pipes = self._pipes_around(changed)
        for bundle in changed:
            if not bundle.flows:
                self._retire(bundle)
        for pipe, capacity in pipes.items():
            pipe.spare, pipe.demand = capacity, 0
            for bundle in pipe.bundles:
                pipe.demand += bundle.flows
        fixed: set[_Bundle] = set()
        while (tightest := _tightest(pipes)) is not None:
            rate = tightest.spare / tightest.demand
            for bundle in tightest.bundles:
                if bundle in fixed:
                    continue
                fixed.add(bundle)
                self._set_rate(now, bundle, rate)
                for pipe, _ in bundle.pipes:
                    if pipe.demand:
                        pipe.spare -= rate * bundle.flows
                        pipe.demand -= bundle.flows

    def _pipes_around(self, changed: list[_Bundle]) -> dict[_Pipe, float]:
        """The capacity, in bytes a tick, of each link whose rates the change can affect."""
        pipes: dict[_Pipe, float] = {}
        frontier = list(changed)
        while frontier:
            bundle = frontier.pop()
            for pipe, bandwidth in bundle.pipes:
                if pipe not in pipes and pipe.ceiling >= bandwidth:
                    pipes[pipe] = bandwidth / _TICKS_PER_SECOND
                    frontier += pipe.bundles
        return pipes

    def _retire(self, bundle: _Bundle) -> None:
        del self._bundles[bundle.route]
        for pipe, _ in bundle.pipes:
            del pipe.bundles[bundle]
            pipe.ceiling -= bundle.ceiling


def _tightest(pipes: dict[_Pipe, float]) -> _Pipe | None:
    """The one with the least to spare for each flow that has no rate yet. Links settle ties."""
    tightest, least = None, 0.0
    for pipe in pipes:
        if pipe.demand:
            rate = pipe.spare / pipe.demand
            if tightest is None or rate < least or (rate == least and pipe.link < tightest.link):
                tightest, least = pipe, rate
    return tightest
