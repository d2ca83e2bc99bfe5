"""Lists the faults of a run: those that are scripted, and those drawn from `mtbf` and `mttr`.

Every draw is seeded by names and not by peer numbers, so every policy meets the same faults.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from random import Random

import polars as pl
from msgspec import structs

from peergrid.peers.faults import NODE_KILL, NODE_PARTITION, Fault
from peergrid.peers.grid import Grid
from peergrid.policies.model.chance import digest
from peergrid.policies.model.timebase import NEVER, from_seconds
from peergrid.policies.protocols.own.code import SERVICE_PREFIX
from peergrid.policies.protocols.registry import PROTOCOLS
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.spec.fault import FaultSpec
from peergrid.scenarios.spec.schema import Scenario
from .clusters import nodes_named
from .expanded import SiteNames

MAX_FAULTS = 1_000_000
_SITE_ONLY_KINDS = ("nodes", "jobs", "disk", "cancel", "drain", "leave", "join")
_NODE_KINDS = {"kill": NODE_KILL, "partition": NODE_PARTITION}
_SERVICE_NAME = re.compile(
    "|".join(
        ["directory", f"{re.escape(SERVICE_PREFIX)}.+"]
        + [p.service_names for p in PROTOCOLS.values()]
    )
)


def build_faults(
    scenario: Scenario, grid: Grid, names: SiteNames, jobs: pl.DataFrame, notices: list[str]
) -> list[Fault]:
    """Return every fault of the run, in order of its start."""
    faults: list[Fault] = []
    busy = _busy_span(grid, jobs) if any(spec.mtbf for spec in scenario.fault) else (0, 0)
    for number, spec in enumerate(scenario.fault, 1):
        key = f"fault.{spec.name or number}"
        for peers in _targets(spec, key, grid, names, notices):
            if (spec.kind in _SITE_ONLY_KINDS or spec.node) and peers[0] >= len(grid.sites):
                what = "a node" if spec.node else f"a {spec.kind} fault"
                raise InputError(f"{scenario.source}: {key}: only a site can have {what}")
            # The times of a group that was drawn must not change as the group grows.
            is_drawn_group = spec.share_of_sites is not None and _strikes_as_one(spec)
            whose = () if spec.together or is_drawn_group else peers
            random = Random(digest(scenario.seed, key, *(grid.names[peer] for peer in whose)))
            for start, end in _spans(spec, random, busy):
                try:
                    faults.append(_fault(spec, start, end, peers, grid))
                except ValueError as error:
                    raise InputError(f"{scenario.source}: {key}.{error}") from None
                if len(faults) > MAX_FAULTS:
                    raise InputError(
                        f"{scenario.source}: {key}: over {MAX_FAULTS:,} faults: raise mtbf"
                    )
    return list(_with_nodes_drawn(sorted(faults, key=lambda fault: fault.start), grid))


def _with_nodes_drawn(faults: Sequence[Fault], grid: Grid) -> Iterator[Fault]:
    """Yield the faults, and draw nodes that are up for each `nodes` fault that names no nodes.

    This is needed only at sites where it matters which nodes a job gets.
    """
    down_until = defaultdict[int, dict[int, int]](dict)  # The keys are a site, and then a node.
    for fault in faults:
        if fault.kind == "nodes" and (machine := grid.sites[fault.peers[0]].machine).named_nodes:
            until = down_until[fault.peers[0]]
            if not fault.named:
                up = [node for node in range(machine.nodes) if until.get(node, 0) <= fault.start]
                random = Random(digest(grid.seed, grid.names[fault.peers[0]], fault.start))
                drawn = random.sample(up, min(fault.nodes, len(up)))
                fault = structs.replace(fault, nodes=len(drawn), named=tuple(sorted(drawn)))
            until |= {node: max(fault.end, until.get(node, 0)) for node in fault.named}
        yield fault


def _targets(
    spec: FaultSpec, key: str, grid: Grid, names: SiteNames, notices: list[str]
) -> Sequence[tuple[int, ...]]:
    """Return the groups of peers that the fault strikes. The peers of a group fail together."""
    share, sites = spec.share_of_sites, range(len(grid.sites))
    if not spec.targets and share is None:
        return [()] if spec.kind == "loss" else [(site,) for site in sites]
    peers = [] if spec.targets else list(sites)
    for name in spec.targets:
        if name in names.numbers or not _SERVICE_NAME.fullmatch(name):
            peers += names.find(name, key)
        elif hit := [
            peer for peer, spec in grid.services.items() if name in (spec.name, spec.group)
        ]:
            peers += hit
        else:
            notices.append(f"{key} skips {name}: policy {grid.settings.policy} has no such peer")
    peers = sorted(set(peers))
    if share is not None:
        peers.sort(key=lambda peer: digest(grid.seed, key, "share", grid.names[peer]))
        peers = sorted(peers[: _count(share, len(peers))])
    if _strikes_as_one(spec):
        return [tuple(peers)] if peers else []
    return [(peer,) for peer in peers]


def _strikes_as_one(spec: FaultSpec) -> bool:
    return spec.kind in ("partition", "loss") and not spec.node


def _count(share: float, total: int) -> int:
    """Return that share of the total, to the nearest whole number. A half is rounded up."""
    return int(round(share * total, 6) + 0.5)


def _spans(spec: FaultSpec, random: Random, busy: tuple[int, int]) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each occurrence of the fault."""
    time = from_seconds(spec.at)
    # A site that joins is treated as one that has been away since time zero.
    if spec.kind in ("cancel", "join"):
        yield (0 if spec.kind == "join" else time), time
        return
    if spec.mtbf is None:
        # With no duration, a disk is replaced at once, and other faults never end.
        unstated = time if spec.kind == "disk" else NEVER
        yield time, time + from_seconds(spec.duration) if spec.duration else unstated
        return
    time, until = max(time, busy[0]), from_seconds(spec.until) if spec.until else busy[1]
    while (time := time + from_seconds(random.expovariate(1) * spec.mtbf)) < until:
        repair = random.expovariate(1) * spec.mttr if spec.mttr else spec.duration or 0
        end = time + max(1, from_seconds(repair))
        yield time, end
        time = end


def _busy_span(grid: Grid, jobs: pl.DataFrame) -> tuple[int, int]:
    """Return the span of time in which random faults strike by default.

    The span begins at the first submission. It ends at a generous guess of when the work will be
    done under any policy.
    """
    first, last, longest = jobs.select(
        first=pl.min("submit"), last=pl.max("submit"), longest=pl.max("runtime")
    ).row(0)
    work = jobs.group_by("home").agg((pl.col("cpus").cast(pl.Float64) * pl.col("runtime")).sum())
    all_cpus = sum(site.machine.cpus for site in grid.sites) or 1
    drain = max(cpu_time / (grid.sites[h].machine.cpus or all_cpus) for h, cpu_time in work.rows())
    return first, max(last, first + round(2 * drain)) + 2 * longest


def _fault(spec: FaultSpec, start: int, end: int, peers: tuple[int, ...], grid: Grid) -> Fault:
    nodes, named = spec.nodes or 0, tuple[int, ...]()
    if spec.node_names:
        site = grid.sites[peers[0]]
        named = nodes_named(spec.node_names, site.machine.cluster, site.node_names)
        nodes = len(named)
    if spec.kind == "nodes" and spec.share is not None:
        nodes = round(spec.share * grid.sites[peers[0]].machine.nodes)
    usual_rate = 0.0 if spec.kind == "loss" else 1.0
    kind = _NODE_KINDS[spec.kind] if spec.node else spec.kind
    return Fault(
        "leave" if kind == "join" else kind,
        start,
        end,
        peers,
        keep_jobs=bool(spec.keep_jobs),
        after_save=bool(spec.after_save),
        one_way=bool(spec.one_way),
        rate=usual_rate if spec.rate is None else spec.rate,
        duplicates=spec.duplicates or 0.0,
        delay=from_seconds(spec.delay or 0),
        nodes=nodes,
        named=named,
        hang=spec.mode == "hang",
        is_torn=spec.mode == "torn",
        offset=from_seconds(spec.offset or 0),
        drift=spec.drift or 0.0,
    )
