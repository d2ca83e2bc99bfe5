"""Lists the faults of a run: those that are scripted, recorded, or drawn from `mtbf` and `mttr`.

Every draw is seeded by names and not by peer numbers, so every policy meets the same faults.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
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
from peergrid.topology.routes import Edge
from .clusters import nodes_named
from .expanded import SiteNames
from .fault_traces import PlacedTrace
from .links import end_name, links_at, links_between

MAX_FAULTS = 1_000_000
_Groups = Sequence[tuple[int, ...]]
_SITE_ONLY_KINDS = ("nodes", "jobs", "disk", "cut", "cancel", "drain", "leave", "join")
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
    needs_span = names.outages or any(spec.mtbf or spec.trace for spec in scenario.fault)
    busy = _busy_span(grid, jobs) if needs_span and len(jobs) else (0, 0)
    for number, spec in enumerate(scenario.fault, 1):
        key = f"fault.{spec.name or number}"
        groups = _targets(spec, key, grid, names, notices)
        if _is_for_sites(spec) and any(peers[0] >= len(grid.sites) for peers in groups if peers):
            what = "a node" if spec.node else f"a {spec.kind} fault"
            raise InputError(f"{scenario.source}: {key}: only a site can have {what}")
        try:
            if spec.trace:
                found = _recorded(spec, key, scenario, grid, names, groups, busy, notices)
            elif spec.kind == "cut":
                found = _cuts(spec, key, grid, _links(spec, key, grid, names), busy)
            else:
                found = _of_peers(spec, key, grid, groups, busy)
            faults += islice(found, MAX_FAULTS + 1 - len(faults))
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{scenario.source}: {key}.{error}") from None
        if len(faults) > MAX_FAULTS:
            fix = "shorten the trace" if spec.trace else "raise mtbf"
            raise InputError(f"{scenario.source}: {key}: over {MAX_FAULTS:,} faults: {fix}")
    faults += (fault for fault in _of_site_records(grid, names) if fault.start < busy[1])
    return list(_with_nodes_drawn(sorted(faults, key=lambda fault: fault.start), grid))


def _of_site_records(grid: Grid, names: SiteNames) -> Iterator[Fault]:
    """Yield the outages that Slurm recorded at each site.

    They kill no job. A job that one of them really killed is already cut short in the log.
    """
    for site, outages in names.outages.items():
        numbers = {name: number for number, name in enumerate(grid.sites[site].node_names)}
        for start, end, nodes in outages:
            named = tuple(sorted(numbers[name] for name in nodes))
            span = from_seconds(start), from_seconds(end)
            yield Fault("nodes", *span, (site,), keep_jobs=True, nodes=len(named), named=named)


def _of_peers(
    spec: FaultSpec, key: str, grid: Grid, groups: _Groups, busy: tuple[int, int]
) -> Iterator[Fault]:
    # A group that `share` drew must fail at the same times when a larger share adds sites to it.
    has_one_clock = spec.together or (spec.share is not None and _strikes_as_one(spec))
    for peers in groups:
        whose = () if has_one_clock else peers
        random = Random(digest(grid.seed, key, *(grid.names[peer] for peer in whose)))
        yield from (_fault(spec, *span, peers, grid) for span in _spans(spec, random, busy))


def _cuts(
    spec: FaultSpec, key: str, grid: Grid, links: Sequence[Edge], busy: tuple[int, int]
) -> Iterator[Fault]:
    is_independent = spec.mtbf and not spec.together
    for group in [(link,) for link in links] if is_independent else [tuple(links)]:
        whose = group[0] if is_independent else ()
        random = Random(digest(grid.seed, key, *(end_name(grid, end) for end in whose)))
        if group:
            yield from (Fault("cut", *span, links=group) for span in _spans(spec, random, busy))


def _links(spec: FaultSpec, key: str, grid: Grid, names: SiteNames) -> list[Edge]:
    """Return the links that a cut strikes: those it names, those of its sites, or else all."""
    if spec.links:
        links = links_between(spec.links, grid, names, "links")
    else:
        named = sorted({site for name in spec.targets for site in names.find(name, key)})
        links = links_at(named or range(len(grid.topology.graph or grid.sites)), grid, "links")
    if spec.share is None:
        return links
    links.sort(key=lambda link: digest(grid.seed, key, *(end_name(grid, end) for end in link)))
    return sorted(links[: _count(spec.share, len(links))])


def _recorded(
    spec: FaultSpec,
    key: str,
    scenario: Scenario,
    grid: Grid,
    names: SiteNames,
    groups: _Groups,
    busy: tuple[int, int],
    notices: list[str],
) -> Iterator[Fault]:
    """Yield the faults of a trace. The fault's other keys may limit it to some sites or links."""
    trace = PlacedTrace(spec, key, grid, names, scenario.workload.timezone)
    peers = [peer for group in groups for peer in group]
    if not spec.says_where:
        everyone = range(len(grid.sites if _is_for_sites(spec) else grid.names))
        peers = [peer for peer in everyone if peer != grid.network]
    outages = trace.outages(peers)
    if spec.kind == "cut" and spec.says_where:
        chosen = set(_links(spec, key, grid, names))
        outages = [outage for outage in outages if outage.link in chosen]
    notices += dict.fromkeys(trace.notices)
    if spec.share != 0 and not any(one.start < busy[1] and one.end > busy[0] for one in outages):
        notices.append(
            f"{key}: no failure in its trace falls within the run: trace_start can move the trace"
        )
    for start, end, peer, node, count, link in outages:
        if link:
            yield Fault("cut", start, end, links=(link,))
            continue
        fault = _fault(spec, start, end, (peer,), grid)
        if spec.kind == "nodes" and (node is not None or count or not spec.says_how_many):
            machine = grid.sites[peer].machine
            nodes = range(machine.nodes) if node is None else [node]
            named = tuple(nodes) if machine.named_nodes and not count else ()
            fault = structs.replace(fault, nodes=min(count or NEVER, len(nodes)), named=named)
        yield fault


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
) -> _Groups:
    """Return the groups of peers that the fault strikes. The peers of a group fail together."""
    if spec.role:
        if grid.settings.failover is not None and spec.kind in ("kill", "pause", "partition"):
            raise InputError(
                f"{key}: a {spec.kind} cannot strike a role under grid.failover, whose takeovers "
                "are planned before the run: name a site, or remove grid.failover"
            )
        if ("policy", grid.settings.policy) in grid.code:
            return [()]
        notices.append(f"{key} is skipped: policy {grid.settings.policy} gives no site a role")
        return []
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


def _is_for_sites(spec: FaultSpec) -> bool:
    return spec.kind in _SITE_ONLY_KINDS or bool(spec.node)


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
        role=spec.role or "",
    )
