"""What is free on each node over time: for named nodes, what `Profile` is for a count."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from peergrid.policies.profile import Profile
from peergrid.policies.resources import NodeShares
from peergrid.policies.timebase import FAR, NEVER
from .cluster import OFF, UNLIMITED, Amounts, Numbers
from .fit import Fit
from .shape import Shape

_NODE, _SINCE, _UNTIL, _FREE = 0, 1, 2, slice(3, 6)
Span = tuple[int, int, NodeShares]  # from when, and until when
# Some nodes, and the spans in which they are turned on (+1) or off (-1).
Switch = tuple[Sequence[int], Sequence[tuple[int, int]], int]


class NodeProfile:
    """Each column of `steps` is a node, a span of time, and the CPUs, GPUs and memory free in it.

    They are in order of node, and then of time. A node's steps run from the present to NEVER.
    """

    __slots__ = ("_steps",)

    def __init__(self, steps: Numbers) -> None:
        self._steps = steps

    @classmethod
    def of(
        cls,
        capacity: Amounts,
        now: int,
        held: Sequence[tuple[int, NodeShares]],
        switches: Sequence[Switch] = (),
        booked: Sequence[Span] = (),
    ) -> "NodeProfile":
        """`held` are the running jobs, each with the end of its time limit."""
        # At first each step holds only what changes as it begins.
        changes = [
            _changes(np.arange(capacity.shape[1]), now, 0),
            _of_jobs([*held, *((end, shares) for _, end, shares in booked)], +1),
            _of_jobs([(start, shares) for start, _, shares in booked], -1),
        ]
        for nodes, spans, sign in switches:
            times = np.maximum(np.array(spans, np.int64).ravel(), now)
            cpus = np.resize([sign * OFF, -sign * OFF], len(times) * len(nodes)) * [[1], [0], [0]]
            changes.append(_changes(np.repeat(nodes, len(times)), np.tile(times, len(nodes)), cpus))
        steps = np.concatenate(changes, axis=1)
        steps = steps.take(np.lexsort(steps[[_SINCE, _NODE]]), axis=1)
        nodes, returned = steps[_NODE], steps[_FREE].cumsum(axis=1)
        last = np.bincount(nodes).cumsum() - 1
        steps[_FREE] = (capacity - returned[:, last]).take(nodes, axis=1) + returned
        steps[_UNTIL, :-1] = steps[_SINCE, 1:]
        steps[_UNTIL, last] = NEVER
        return cls(steps.compress(steps[_SINCE] < steps[_UNTIL], axis=1))

    @classmethod
    def all_busy(cls, capacity: Amounts, now: int, until: int) -> "NodeProfile":
        return cls.of(capacity, now, [], [(range(capacity.shape[1]), [(now, until)], -1)])

    @classmethod
    def unpacked(cls, packed: bytes) -> "NodeProfile":
        return cls(np.frombuffer(packed, "<i8").reshape(6, -1))

    def packed(self) -> bytes:
        return self._steps.astype("<i8", copy=False).tobytes()

    def copy(self) -> "NodeProfile":
        """No change touches the steps that were there before it."""
        return NodeProfile(self._steps)

    def later_by(self, shift: int) -> "NodeProfile":
        steps = self._steps.copy()
        steps[[_SINCE, _UNTIL]] += shift * (steps[[_SINCE, _UNTIL]] < NEVER)
        return NodeProfile(steps)

    def since(self, now: int) -> "NodeProfile":
        steps = self._steps.compress(self._steps[_UNTIL] > now, axis=1)
        np.maximum(steps[_SINCE], now, out=steps[_SINCE])
        return NodeProfile(steps)

    def free_now(self) -> Amounts:
        steps = self._steps
        return steps[_FREE].compress(steps[_SINCE] == steps[_SINCE, 0], axis=1)

    def free_during(self, start: int, duration: int) -> Amounts:
        """By node, the least of each resource."""
        steps = self._steps
        steps = steps.compress((steps[_UNTIL] > start) & (steps[_SINCE] < start + duration), axis=1)
        firsts = (steps[_SINCE] <= start).nonzero()[0]
        if len(firsts) == steps.shape[1]:
            return steps[_FREE]
        least = np.full((3, len(firsts)), UNLIMITED)
        for row, amounts in zip(least, steps[_FREE], strict=True):
            np.minimum.at(row, steps[_NODE], amounts)
        return least

    def earliest(
        self, fit: Fit, duration: int, not_before: int, within: Profile | None = None
    ) -> int:
        """The first time from which the job has nodes for `duration`, or FAR if there is none.

        `within` is a count of CPUs that must be free too.
        """
        start = self._earliest(fit, duration, not_before)
        while within and start < FAR:
            if (later := within.earliest(fit.cpus, duration, start)) == start:
                break
            start = self._earliest(fit, duration, later)
        return start

    def choose(self, fit: Fit, start: int, duration: int, spares_idle: bool) -> NodeShares:
        """For a start that `earliest` has found."""
        free_now = self.free_now() if spares_idle else None
        shares = fit.choose(self.free_during(start, duration), free_now)
        assert shares, "the job does not fit then"
        return shares

    def has_room(self, shares: NodeShares, start: int, duration: int) -> bool:
        wanted = np.array(shares).T
        return bool((self.free_during(start, duration)[:, wanted[0]] >= wanted[1:]).all())

    def book(self, fit: Fit, start: int, duration: int, now: int) -> Span:
        span = start, start + duration, self.choose(fit, start, duration, start > now)
        self.add(*span, -1)
        return span

    def add(self, start: int, end: int, shares: NodeShares, times: int) -> None:
        """Give back shares from `start` until `end`, or take them if `times` is -1."""
        steps, wanted = self._steps, np.array(shares).T
        places = np.full(steps[_NODE, -1] + 1, -1)
        places[wanted[0]] = np.arange(len(shares))
        hit = (places[steps[_NODE]] >= 0) & (steps[_UNTIL] > start) & (steps[_SINCE] < end)
        hit = hit.nonzero()[0]
        # A step that the span begins or ends in is split there.
        before, after = steps[_SINCE, hit] < start, steps[_UNTIL, hit] > end
        added = before.astype(np.int64) + after
        copies = np.ones(steps.shape[1], np.int64)
        copies[hit] += added
        steps = self._steps = steps.take(np.arange(len(copies)).repeat(copies), axis=1)
        inside = hit + added.cumsum() - after
        first, last = inside[before], inside[after]
        steps[_UNTIL, first - 1] = steps[_SINCE, first] = start
        steps[_UNTIL, last] = steps[_SINCE, last + 1] = end
        steps[_FREE, inside] += times * wanted[1:, places[steps[_NODE, inside]]]

    def _earliest(self, fit: Fit, duration: int, not_before: int) -> int:
        spans = [self._starts(shape, duration, not_before) for shape in fit.shapes]
        (first, *others), opens = fit.shapes, spans[0][0]
        if first.count == 1 and not others:
            return int(opens.min()) if len(opens) else max(FAR, not_before)
        times = np.unique(np.concatenate([span[0] for span in spans]))
        for shape, (opens, closes, units) in zip(fit.shapes, spans, strict=True):
            offered = _total_by(times, opens, units) - _total_by(times, closes, units)
            times = times[offered >= shape.count]
        # A loose shape may lose units later on, and components may want the same nodes.
        is_certain = not (others or first.is_loose)
        for time in times.tolist():
            if is_certain or fit.fits(self.free_during(time, duration)):
                return int(time)
        return max(FAR, not_before)

    def _starts(self, shape: Shape, duration: int, not_before: int) -> tuple[Numbers, ...]:
        """The spans in which a unit could start on a node, with the units that fit at first."""
        steps = self._steps
        units = shape.units(steps[_FREE], steps[_NODE])
        usable = units.nonzero()[0]
        opens, closes = steps[_SINCE][usable], steps[_UNTIL][usable]
        ends_a_run = closes == NEVER
        ends_a_run[:-1] |= usable[1:] - usable[:-1] > 1
        ends_a_run[-1:] = True
        run_ends = closes[ends_a_run][ends_a_run.cumsum() - ends_a_run]
        opens, closes = np.maximum(opens, not_before), np.minimum(closes, run_ends - duration + 1)
        is_open = opens < closes
        return opens[is_open], closes[is_open], units[usable[is_open]]


def _changes(nodes: Numbers, times: Numbers | int, amounts: Numbers | int) -> Numbers:
    steps = np.empty((6, len(nodes)), np.int64)
    steps[_NODE], steps[_SINCE], steps[_FREE] = nodes, times, amounts
    return steps


def _of_jobs(moments: Sequence[tuple[int, NodeShares]], sign: int) -> Numbers:
    cells = chain.from_iterable(chain.from_iterable([shares for _, shares in moments]))
    shares = np.fromiter(cells, np.int64).reshape(-1, 4).T
    times = np.repeat([time for time, _ in moments], [len(own) for _, own in moments])
    return _changes(shares[0], times, sign * shares[1:])


def _total_by(moments: Numbers, times: Numbers, amounts: Numbers) -> Numbers:
    """For each of the sorted moments, the sum of the amounts whose time has come."""
    totals = np.bincount(moments.searchsorted(times), amounts, minlength=len(moments) + 1)
    return totals[:-1].cumsum().astype(np.int64)
