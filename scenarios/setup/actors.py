"""`--actors`: which peers share a process."""

import os
from collections.abc import Sequence

import polars as pl

from peergrid.policies.resources import Attributes
from peergrid.scenarios.errors import InputError
from peergrid.topology.split import partners_together, split
from .setup import Setup

# What `auto` assumes, as measured on two cores.
SECONDS_PER_CALL = 0.002
SECONDS_PER_ACTOR = 0.7
SHARE_OF_JOBS_OFFERED = 0.4
BUDGET_SECONDS = 60

Groups = list[list[int]]


def parse_actors(actors: str | int) -> str | int:
    if actors in ("auto", "per-site"):
        return actors
    if not str(actors).isdecimal() or int(actors) < 1:
        raise InputError(f"--actors {actors}: give auto, per-site, or a number from 1 up")
    return int(actors)


def group_peers(setup: Setup, actors: str | int, in_steps: bool) -> tuple[Groups, str | None]:
    """The peers of each actor, and a notice if `auto` chose to pack them."""
    peers = len(setup.plan.grid.names)
    if isinstance(actors, int):
        return _packed(setup, actors, apart=[]), None
    if actors == "per-site" or peers == 1 or _cost(setup, peers, in_steps) <= BUDGET_SECONDS:
        return [[peer] for peer in range(peers)], None
    cores = min(os.cpu_count() or 1, peers)
    count = cores if _cost(setup, cores, in_steps) <= BUDGET_SECONDS else 1
    groups = _packed(setup, count, apart=_named_kill_targets(setup))
    if len(groups) == peers:
        return groups, None
    return groups, (
        f"packing {len(setup.grid.sites):,} sites into {len(groups)} "
        f"actor{'s' * (len(groups) > 1)}, as one each would be slow (--actors per-site insists)"
    )


def _cost(setup: Setup, actors: int, in_steps: bool) -> float:
    """A rough guess at the seconds that Ray adds."""
    grid = setup.plan.grid
    calls = 0.0
    if in_steps and grid.protocol.shares_jobs:
        asked = grid.settings.fanout or len(grid.topology.partners(0))
        per_job = 2 + SHARE_OF_JOBS_OFFERED * (asked + 10) + 2 * len(grid.services)
        span = setup.jobs.select(pl.max("submit") - pl.min("submit") + pl.max("runtime")).item()
        calls = min(len(setup.jobs) * per_job, actors * span / grid.topology.least_latency)
    elif in_steps and setup.plan.faults:
        calls = 2 * len(setup.jobs)
    return actors * SECONDS_PER_ACTOR + calls * SECONDS_PER_CALL


def _named_kill_targets(setup: Setup) -> list[int]:
    named = {name for f in setup.scenario.fault if f.kind == "kill" for name in f.targets}
    killed = {peer for fault in setup.plan.faults if fault.kind == "kill" for peer in fault.peers}
    names = setup.plan.grid.names
    return sorted(p for p in killed if {names[p], names[p].rpartition("-")[0]} & named)


def _packed(setup: Setup, count: int, apart: Sequence[int]) -> Groups:
    """Sites that ask for different node labels cannot share, so there may be more groups."""
    plan, sites = setup.plan, setup.plan.grid.sites
    by_labels: dict[Attributes, list[int]] = {}
    graph = plan.grid.topology.graph
    in_order = partners_together(graph) if graph and count > 1 else range(len(sites))
    for site in in_order:
        if site < len(sites) and site not in apart:  # the others are routers
            by_labels.setdefault(sites[site].node_labels, []).append(site)
    for service in range(len(sites), len(plan.grid.names)):
        if service not in apart:
            by_labels.setdefault((), []).append(service)
    groups = [[peer] for peer in apart]
    for peers in by_labels.values():
        weights = [len(plan.submissions.get(peer, ())) + 1 for peer in peers]
        runs = split(weights, max(1, count // len(by_labels)))
        groups += [sorted(peers[index] for index in run) for run in runs]
    return sorted(groups)
