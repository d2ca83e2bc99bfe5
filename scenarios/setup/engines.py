"""Fits a plan to the engine that will run it, by the options `--actors` and `--time-scale`.

`group_peers` chooses which peers share a Ray actor. On the `ray` engine, that choice changes how
long a run takes, but never its result. That engine's actors advance together in *windows* of
simulated time, and each window costs a message. So `--actors auto` puts several sites in one actor
when an actor for each site would be slow. A window lasts about as long as a message takes between
two actors, so a grid is cut along its slow links.

`with_time_scale` sets how much faster than the wall clock the `realtime` engine runs.
"""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import polars as pl
from msgspec import structs

from peergrid.peers.faults import NODE_KILL
from peergrid.peers.plan import Plan
from peergrid.policies.model.resources import Attributes
from peergrid.policies.model.timebase import SECOND, from_seconds
from peergrid.policies.model.units import show_duration
from peergrid.scenarios.errors import InputError
from peergrid.topology.split import (
    Level,
    cluster_levels,
    crossing_share,
    even_splits,
    partners_together,
)
from .actor_memory import actors_that_fit
from .setup import Setup

# These costs were measured on a machine with two cores.
SECONDS_PER_WINDOW = 0.0002  # Each actor pays this for each of its windows.
SECONDS_PER_REPLAYED_WINDOW = 0.00004
SECONDS_PER_ACTOR = 0.7
SECONDS_PER_RESTART = 0.6
BYTES_PER_ACTOR = 60 * 10**6
# Every actor holds this much for each job and each site of the whole grid.
BYTES_PER_JOB, BYTES_PER_SITE = 8, 4000
# `--actors auto` makes its choice on these assumptions.
SHARE_OF_JOBS_OFFERED = 0.4
EVENTS_WORTH_A_WINDOW = 20
BUDGET_SECONDS = 60
# A message to another actor adds this much to the cost of its event.
COST_OF_CROSSING = 0.2
# Where events are far apart, about this share of them need a new window even if no message crosses.
SHARE_OF_EVENTS_APART = 0.2

Groups = list[list[int]]

# These three times are in real seconds.
SHORTEST_LEASE = 2.0  # With a shorter lease, a brief delay would cost jobs their grants.
DEFAULT_LEASE = 5.0
ANSWER_ALLOWANCE = 0.25  # This allows for an actor call and a journal write, both ways.


def parse_actors(actors: str | int) -> str | int:
    if actors in ("auto", "per-site"):
        return actors
    if not str(actors).isdecimal() or int(actors) < 1:
        raise InputError(f"--actors {actors}: give auto, per-site, or a number from 1 up")
    return int(actors)


def group_peers(setup: Setup, actors: str | int, in_windows: bool) -> tuple[Groups, str | None]:
    """Return the peers of each actor, and a notice if `auto` chose to pack them together.

    `in_windows` says whether the actors advance in windows, as they do on the `ray` engine.
    """
    peers = len(setup.plan.grid.names)
    if isinstance(actors, int):
        return _Packer(setup, in_windows, apart=[]).pack(actors), None
    if actors == "per-site" or peers == 1 or _can_afford_one_each(setup, in_windows):
        return [[peer] for peer in range(peers)], None
    count = min(os.cpu_count() or 1, peers, actors_that_fit(bytes_per_actor(setup)) // 2)
    groups = _Packer(setup, in_windows, _named_kill_targets(setup)).pack_at_most(count)
    if len(groups) == peers:
        return groups, None
    noun = "actors" if len(groups) > 1 else "actor"
    return groups, (
        f"packing {len(setup.grid.sites):,} sites into {len(groups)} {noun}, "
        "as one each would be slow (--actors per-site insists)"
    )


def suits_a_mesh(setup: Setup) -> bool:
    """Return whether the actors should exchange their messages directly.

    Every actor of a mesh hears of every window, so most of them should have work in each. Only the
    driver can replace one process and let the others go on, so no fault may kill a real one.
    """
    plan, actors = setup.plan, len(setup.plan.groups)
    has_faults = bool(plan.faults or plan.role_faults)
    if actors == 1 or plan.is_isolated or any(fault.kind == NODE_KILL for fault in plan.faults):
        return False
    if has_faults and any(len(group) == 1 for group in plan.groups):
        return False
    windows = _span(setup) / min(_gaps(plan, plan.groups))
    return actors == 2 or _events(setup) / windows >= actors


def actors_to_draw(actors: str | int) -> int:
    """Return how many actors may draw the jobs, at a time when the groups are not yet known."""
    cores = os.cpu_count() or 1
    return min(actors, actors_that_fit(4 * BYTES_PER_ACTOR)) if isinstance(actors, int) else cores


def bytes_per_actor(setup: Setup) -> int:
    sites = len(setup.plan.grid.sites)
    return BYTES_PER_ACTOR + BYTES_PER_JOB * len(setup.jobs) + BYTES_PER_SITE * sites


def _can_afford_one_each(setup: Setup, in_windows: bool) -> bool:
    """Guess whether a run with an actor for each peer fits `BUDGET_SECONDS` and half the memory.

    The other half of the memory is left for the jobs.
    """
    plan, actors = setup.plan, len(setup.plan.grid.names)
    seconds = actors * SECONDS_PER_ACTOR
    if seconds <= BUDGET_SECONDS and in_windows and not plan.is_isolated:
        span, one_each = _span(setup), [[peer] for peer in range(actors)]
        windows = min(_events(setup), sum(max(1, span / gap) for gap in _gaps(plan, one_each)))
        kills = sum(len(fault.peers) for fault in plan.faults if fault.kind == "kill")
        kills += sum(fault.kind == "kill" for fault in plan.role_faults)
        replay = windows / actors / 2 * SECONDS_PER_REPLAYED_WINDOW
        seconds += windows * SECONDS_PER_WINDOW + kills * (SECONDS_PER_RESTART + replay)
    return seconds <= BUDGET_SECONDS and 2 * actors <= actors_that_fit(bytes_per_actor(setup))


def _events(setup: Setup) -> float:
    """Guess how many events the run will have."""
    grid, jobs = setup.plan.grid, len(setup.jobs)
    if not grid.protocol.shares_jobs:
        return 2 * jobs
    asked = grid.settings.fanout or len(grid.topology.partners(0))
    leases = float(setup.jobs.select(pl.mean("runtime")).item()) / grid.settings.lease
    # A lease is renewed half-way through, and each renewal takes two messages.
    per_offer = asked + 10 + 4 * leases
    return jobs * (2 + SHARE_OF_JOBS_OFFERED * per_offer + 2 * len(grid.services))


def _span(setup: Setup) -> int:
    """Return roughly how much simulated time the run takes."""
    span = setup.jobs.select(pl.max("submit") - pl.min("submit") + pl.max("runtime")).item()
    return max(1, int(span))


def _gaps(plan: Plan, groups: Sequence[Sequence[int]]) -> list[int]:
    """Return each group's lookahead to the nearest other, which is the length of its windows."""
    lookaheads = replace(plan, groups=groups).lookaheads
    return [lookaheads[host].least for host in range(len(groups))]


def _named_kill_targets(setup: Setup) -> list[int]:
    """Return the peers that a `kill` fault names.

    Each of these peers gets an actor of its own, so that the fault can kill a real process. So do
    the sites of a scripted `share`, unless they are too many.
    """
    named = {name for f in setup.scenario.fault if f.kind == "kill" for name in f.targets}
    killed = {peer for fault in setup.plan.faults if fault.kind == "kill" for peer in fault.peers}
    names = setup.plan.grid.names
    has_share = any(f.kind == "kill" and f.share for f in setup.scenario.fault)
    is_random = any(f.kind == "kill" and (f.mtbf or f.trace) for f in setup.scenario.fault)
    room = min(BUDGET_SECONDS / SECONDS_PER_ACTOR, actors_that_fit(bytes_per_actor(setup)) // 2)
    if has_share and len(killed) <= room and not is_random:
        return sorted(killed)
    return sorted(p for p in killed if {names[p], names[p].rpartition("-")[0]} & named)


class _Packer:
    """Packs peers into groups. Each peer of `apart` gets a group of its own."""

    def __init__(self, setup: Setup, in_windows: bool, apart: Sequence[int]) -> None:
        self._setup, self._plan, self._apart = setup, setup.plan, set(apart)
        self._has_windows = in_windows and not setup.plan.is_isolated

    def pack(self, count: int) -> Groups:
        """Return about `count` groups, besides those of the peers that are kept apart.

        Sites that ask for different node labels cannot share an actor, so there may be more groups.
        """
        plan, sites = self._plan, self._plan.grid.sites
        order, levels = (self._order, self._levels) if count > 1 else (range(len(sites)), [])
        by_labels: dict[Attributes, dict[int, int]] = {}
        for peer in (*order, *range(len(sites), len(plan.grid.names))):
            if peer not in self._apart:
                labels = sites[peer].node_labels if peer < len(sites) else ()
                by_labels.setdefault(labels, {})[peer] = len(plan.submissions.get(peer, ())) + 1
        groups = [[peer] for peer in self._apart]
        for weights in by_labels.values():
            splits = even_splits(weights, max(1, count // len(by_labels)), levels)
            _, best = min(splits, key=partial(self._cost, weights)) if levels else next(splits)
            groups += map(sorted, best)
        return sorted(groups)

    def pack_at_most(self, count: int) -> Groups:
        """Return as many groups as have enough work in each window, up to about `count`."""
        if not self._has_windows or count <= 1:
            return self.pack(max(1, count))
        widest = self._levels[-1].gap if self._levels else self._plan.grid.topology.latency
        count = min(count, int(widest / self._meeting))
        # Fewer groups may have slower links between them, and so longer windows.
        while count > 1:
            groups = self.pack(count)
            if not self._levels:
                return groups
            worth_having = int(min(_gaps(self._plan, groups)) / self._meeting)
            if worth_having >= count:
                return groups
            count = max(worth_having, count * 3 // 4)
        return self.pack(1)

    def _cost(self, weights: Mapping[int, int], split: tuple[int, Groups]) -> float:
        """Guess how long a run takes with these groups, as a multiple of its time on one actor."""
        gap, groups = split
        loads = [sum(weights[peer] for peer in group) for group in groups]
        crossing = crossing_share(self._plan.grid.topology, groups)
        # A quiet run skips the empty windows, and so gains more from few crossings than from a gap.
        if_quiet = EVENTS_WORTH_A_WINDOW * (SHARE_OF_EVENTS_APART + crossing)
        work = max(loads) / sum(loads) * (1 + COST_OF_CROSSING * crossing)
        return work + min(self._meeting / gap, if_quiet)

    @cached_property
    def _meeting(self) -> float:
        """The span of simulated time that holds as much work as a window costs an actor."""
        return EVENTS_WORTH_A_WINDOW * _span(self._setup) / _events(self._setup)

    @cached_property
    def _order(self) -> Sequence[int]:
        topology = self._plan.grid.topology
        if topology.graph is None:
            return range(topology.sites)
        # The graph's higher numbers are routers, which are not peers.
        return [node for node in partners_together(topology.graph) if node < topology.sites]

    @cached_property
    def _levels(self) -> list[Level]:
        grid = self._plan.grid
        levels = cluster_levels(grid.topology) if self._has_windows else []
        if grid.services:  # A service is one latency from every site, however the grid is cut.
            return [Level(min(gap, grid.topology.latency), of) for gap, of in levels]
        return levels


def with_time_scale(setup: Setup, time_scale: float | None) -> Setup:
    """Set the plan's time scale, and make the peers wait longer for answers, as delays are real.

    The default scale is the highest whole number at which a lease lasts at least `DEFAULT_LEASE`
    real seconds. The default is never below 1.
    """
    grid = setup.plan.grid
    lease = grid.settings.lease / SECOND
    if time_scale is None:
        time_scale = max(1, math.floor(lease / DEFAULT_LEASE))
    if not 0 < time_scale < math.inf:
        raise InputError(f"--time-scale {time_scale:g}: give a number above 0")
    if lease / time_scale < SHORTEST_LEASE:
        raise InputError(
            f"--time-scale {time_scale:g}: the lease would last {lease / time_scale:.2g} real "
            f"seconds, under the {SHORTEST_LEASE:g} that it needs: use at most "
            f"{lease / SHORTEST_LEASE:g}, or raise grid.lease"
        )
    span = setup.jobs.select((pl.col("submit") + pl.col("runtime")).max() - pl.min("submit")).item()
    setup.diagnostics.notices.append(
        f"at {time_scale:g} times the wall clock, this takes about "
        f"{show_duration(span / SECOND / time_scale)} or more"
    )
    slack = grid.settings.slack + from_seconds(ANSWER_ALLOWANCE * time_scale)
    grid = replace(grid, settings=structs.replace(grid.settings, slack=slack))
    return replace(setup, plan=replace(setup.plan, grid=grid, time_scale=time_scale))
