"""Finds the one fault that is to blame for a loss. The history does not say which it was.

An attempt that died, crashed or hung was struck where it ran, so the fault is found at that site.

An attempt can also be lost to *silence*: its runner and its home could not talk, so its grant ran
out or its result never arrived. That happens long after the fault began, and perhaps at another
site. The blame goes to the first fault to begin among those that kept the two sites apart at that
time. If no fault did, the blame goes to the last fault that had silenced either site. Failing that,
it goes to a fault that only disturbs messages.

A run can have a million faults, so every search here is a binary search.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from peergrid.peers.faults import NODE_FAULTS, Connectivity, Cuts, Fault
from peergrid.peers.plan import Plan
from peergrid.peers.records import Ending
from peergrid.policies.model.chance import fraction
from peergrid.policies.model.timebase import NEVER
from peergrid.topology.routes import Edge

UNPLANNED = "unplanned"  # This is the kind of a death that no fault ordered.


class Strike(NamedTuple):
    """A fault at one of the peers that it names, which is one row of faults.csv."""

    fault: Fault
    peer: int | None
    link: Edge | None = None  # A cut has a row for each of its links, and no peer.


class _Timeline:
    """Some strikes, in order of their starts. Its methods return their row numbers."""

    def __init__(self, rows: list[int], strikes: Sequence[Strike]) -> None:
        self._rows = rows
        self._starts = [strikes[row].fault.start for row in rows]
        # For each strike, this is the latest end of that strike and of all those before it.
        self._reach = list(accumulate((strikes[row].fault.end for row in rows), max))

    def beginning_at(self, time: int) -> list[int]:
        return self._rows[bisect_left(self._starts, time) : bisect_right(self._starts, time)]

    def first_in_force(self, time: int) -> int | None:
        return next(self.during(time, time), None)

    def during(self, since: int, until: int) -> Iterator[int]:
        """Yield the strikes that were in force at some time between `since` and `until`.

        After the first of those, it may also yield strikes that ended before `since`.
        """
        places = range(bisect_left(self._reach, since), bisect_right(self._starts, until))
        return map(self._rows.__getitem__, places)

    def last_to_end(self, since: int, until: int) -> int | None:
        """Return the strike that ended last, of those in force at any time in this span."""
        begun = bisect_right(self._starts, until)
        if not begun or self._reach[begun - 1] < since:
            return None
        return self._rows[bisect_left(self._reach, self._reach[begun - 1])]


class Blame:
    """Answers with an index into `strikes`, or with None if no fault explains the loss."""

    def __init__(self, plan: Plan, strikes: Sequence[Strike]) -> None:
        """`strikes` must be in order of their starts."""
        self._plan, self._strikes, self._lease = plan, strikes, plan.grid.settings.lease
        rows = defaultdict[Hashable, list[int]](list)
        self._rows_of_fault = defaultdict[int, list[int]](list)
        for row, strike in enumerate(strikes):
            self._rows_of_fault[id(strike.fault)].append(row)
            for effect in self._effects(strike):
                rows[effect].append(row)
        self._timelines = {effect: _Timeline(own, strikes) for effect, own in rows.items()}
        self._nothing = _Timeline([], strikes)
        # A search goes forward in time, so each of the times that `for_silence` asks about has its
        # own view of the network.
        faults = {id(fault): fault for fault, *_ in strikes}.values()
        self._networks = [Connectivity(plan.grid.topology, faults) for _ in range(2)]
        self._separator = lru_cache(4096)(self._find_separator)

    def _effects(self, strike: Strike) -> Iterator[Hashable]:
        """Yield the key of each timeline to which a strike belongs."""
        fault, peer, _ = strike
        kind = fault.kind
        yield kind, peer
        if kind in NODE_FAULTS or (kind in ("kill", "nodes") and not fault.keep_jobs):
            yield "kills jobs", peer
        if kind in ("kill", "pause", *NODE_FAULTS) or (kind == "loss" and fault.rate >= 1):
            yield "silences", peer
        elif kind in ("loss", "clock", UNPLANNED):
            yield "disturbs", peer
        elif kind in ("partition", "cut", "leave"):
            yield "disturbs", None
        if kind in ("nodes", "drain", "leave", *NODE_FAULTS):
            yield "takes nodes", peer
        if kind in NODE_FAULTS:
            yield from (("takes copies", other) for other in self._plan.peers_hit(fault))
        if self._plan.failover and kind in ("kill", "pause", "partition"):
            yield from (("takes nodes", peer), ("takes copies", None))
        if fault.end == NEVER and kind not in ("jobs", "clock"):
            is_service = peer is not None and peer >= len(self._plan.grid.sites)
            yield "lasts", "service" if is_service else None

    def _of(self, effect: str, peer: int | str | None) -> _Timeline:
        return self._timelines.get((effect, peer), self._nothing)

    def for_death(self, site: int, time: int, nodes: Sequence[int]) -> int | None:
        """Blame the death of an attempt that ran on these named nodes, if it had any."""
        killers = self._of("kills jobs", site)
        for row in killers.beginning_at(time):
            fault = self._strikes[row].fault
            if not fault.after_save and not (fault.named and set(fault.named).isdisjoint(nodes)):
                return row
        # A death that nobody planned is recorded only when the site restarts.
        return _first(
            next(self._of(UNPLANNED, site).during(time, time + self._lease), None),
            self._of("kill", site).first_in_force(time),
            self._of("silences", site).last_to_end(time - 2 * self._lease, time),
            self._of("takes copies", site).last_to_end(time - 2 * self._lease, time),
            killers.first_in_force(time),
            self._of("takes copies", None).last_to_end(time - 2 * self._lease, time),
        )

    def for_failure(
        self, site: int, job: int, attempt: int, start: int, end: int, ending: Ending
    ) -> int | None:
        """Blame a crash or a hang, by repeating the random draws that chose which attempts fail.

        If several faults hit the attempt, the last of them gets the blame.
        """
        blamed = None
        for row in self._of("jobs", site).during(start, end):
            fault = self._strikes[row].fault
            is_drawn = fraction(self._plan.grid.seed, job, attempt, fault.start) < fault.rate
            if is_drawn and fault.end >= start and fault.hang == (ending == Ending.HUNG):
                blamed = row
        return blamed

    def for_silence(self, runner: int, home: int, since: int, time: int) -> int | None:
        """Blame the loss, at `time`, of an attempt that was awarded at `since`.

        It is quickest when it is asked in order of time.
        """
        ends = (runner, home, None)
        silencers = [self._of("silences", peer) for peer in ends]
        # A grant is renewed when half of it is left, so whatever made it run out was in force a
        # quarter of a lease before it did.
        for network, then in zip(self._networks, (time, time - self._lease // 4), strict=True):
            rows = [timeline.first_in_force(then) for timeline in silencers]
            if runner != home and network.faults:
                rows.append(self._separator(network.at(then), runner, home))
            if found := [row for row in rows if row is not None]:
                return min(found)
        recently = max(since, time - 2 * self._lease)
        lesser = [
            self._of(effect, peer) for effect in ("takes copies", "disturbs") for peer in ends
        ]
        for earliest in (recently, since):
            for timelines in (silencers, *([timeline] for timeline in lesser)):
                rows = [timeline.last_to_end(earliest, time) for timeline in timelines]
                if found := [row for row in rows if row is not None]:
                    return max(found, key=lambda row: self._strikes[row].fault.end)
        return None

    def for_cancel(self, home: int, time: int) -> int | None:
        return self._of("cancel", home).last_to_end(0, time)

    def for_stranding(self, home: int, end: int, was_hit: bool) -> int | None:
        """Find the fault that left a job without an outcome at the end of the run.

        `was_hit` says that the job lost an attempt and never started again. That loss has already
        been blamed on a fault, so only a fault at the job's home or at a service is blamed here.
        """
        return _first(
            self._of("silences", home).first_in_force(end),
            self._of("takes nodes", home).first_in_force(NEVER),
            self._of("lasts", "service").first_in_force(end),
            None if was_hit else self._of("takes copies", home).last_to_end(0, end),
            None if was_hit else self._of("lasts", None).first_in_force(end),
        )

    def _find_separator(self, cuts: Cuts, runner: int, home: int) -> int | None:
        """Return the fault that took away the last path between two sites, if none is left."""

        def are_apart(among: Cuts) -> bool:
            return among.path(runner, home) is None or among.path(home, runner) is None

        def are_parted_by(count: int) -> bool:
            return are_apart(Cuts(self._plan.grid.topology, cuts.faults[:count], 0, NEVER))

        if not are_apart(cuts):
            return None
        last = bisect_left(range(1, len(cuts.faults)), True, key=are_parted_by)
        rows = self._rows_of_fault[id(cuts.faults[last])]
        if links := cuts.faults[last].links:
            usual = set(self._plan.grid.topology.path(runner, home))
            return rows[max(range(len(links)), key=lambda n: len(usual.intersection(links[n])))]
        at_ends = (
            row for peer in (runner, home) for row in rows if self._strikes[row].peer == peer
        )
        return next(at_ends, rows[0])


def _first(*rows: int | None) -> int | None:
    return next((row for row in rows if row is not None), None)
