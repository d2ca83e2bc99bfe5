"""Works out what `grid.failover` makes of a run's faults: which sites are taken over, and when.

A site has an *outage* while it is killed, paused, or on the smaller side of a partition. An outage
is *long* if it outlasts the key's delay. It then counts as a loss of the site's node, which
`peers/simulation/node_loss.py` handles. The faults of a *brief* outage strike as they do without
failover, but the site can meanwhile neither take another over nor vote for a takeover.

Where a site runs depends on the faults alone, so it is worked out here, before the run. Peers use
the result to route messages. It also shows whether the journals have too few copies.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise

from msgspec import structs

from peergrid.peers.events import Saved
from peergrid.peers.faults import (
    BRIEF_OUTAGE,
    LONG_KILL,
    LONG_SILENCE,
    NODE_FAULTS,
    TAKEOVER,
    Fault,
)
from peergrid.peers.grid import Grid
from peergrid.peers.plan import Failover, Plan, nodes_per_journal
from peergrid.peers.simulation.journal_copies import Whereabouts
from peergrid.policies.model.timebase import NEVER
from peergrid.scenarios.errors import some
from peergrid.scenarios.spec.schema import GridTable
from peergrid.topology.routes import Topology

# By default a journal has at most this many copies, since each costs time in every outage.
MOST_REPLICAS = 63
_Outages = Mapping[int, Sequence[Fault]]


def with_default_replicas(grid: Grid, table: GridTable) -> Grid:
    """Under failover, keep a copy of each journal at every other site by default.

    With fewer copies, the grid could not survive the loss of any half of its sites.
    """
    if table.failover is None or table.replicas is not None:
        return grid
    replicas = min(len(grid.sites) - 1, MOST_REPLICAS)
    return replace(grid, settings=structs.replace(grid.settings, replicas=replicas))


def with_failover(plan: Plan, notices: list[str]) -> Plan:
    """Return the plan with its takeovers, if it has failover."""
    grid, sites = plan.grid, len(plan.grid.sites)
    delay, replicas = grid.settings.failover, grid.settings.replicas
    if delay is None:
        return plan
    if sites == 1 or not replicas:
        lack = "a second site" if sites == 1 else "copies of journals, and grid.replicas is 0"
        notices.append(f"grid.failover does nothing: it needs {lack}")
        return replace(
            plan, grid=replace(grid, settings=structs.replace(grid.settings, failover=None))
        )
    outages, absorbed = _outages(plan.faults, sites, delay)
    if not outages:
        return plan
    nodes = [_nodes(grid.topology, site, replicas) for site in range(sites)]
    takeovers, stuck = [], []
    for site in range(sites):
        places = list(_places(nodes[site], replicas, delay, outages))
        takeovers += [
            Fault(TAKEOVER, start, end, (site, node))
            for (start, node, _), (end, _, _) in pairwise([*places, (NEVER, None, False)])
            if node not in (None, site)
        ]
        if any(is_stuck for _, _, is_stuck in places):
            stuck.append(site)
    if stuck:
        notices.append(
            f"these sites stop, even if they are up, while too few copies of their journals are "
            f"in reach: {some(grid.names[site] for site in stuck)}. "
            + _remedy(grid, delay, outages, stuck)
        )
    return replace(plan, failover=Failover(nodes, outages, absorbed, takeovers))


def _outages(faults: Sequence[Fault], sites: int, delay: int) -> tuple[_Outages, frozenset[Fault]]:
    """Return each site's outages, as faults of its node.

    Also return the kills and pauses that make up the long outages, since the outages replace them.
    """
    outages, silencing = defaultdict[int, list[Fault]](list), defaultdict[int, list[Fault]](list)
    for fault in faults:
        if fault.kind in NODE_FAULTS:
            outages[fault.peers[0]].append(fault)
        for site in _silenced(fault, sites):
            silencing[site].append(fault)
    absorbed = set()
    for site, own in silencing.items():
        for causes, start, end in _unbroken(own):
            if end != NEVER and end - start <= delay:
                outages[site].append(Fault(BRIEF_OUTAGE, start, end, (site,)))
                continue
            absorbed |= {fault for fault in causes if fault.kind != "partition"}
            for fault in causes:
                kind = LONG_KILL if fault.kind == "kill" and not fault.keep_jobs else LONG_SILENCE
                outages[site].append(Fault(kind, fault.start, fault.end, (site,), fault.keep_jobs))
    return dict(outages), frozenset(absorbed)


def _silenced(fault: Fault, sites: int) -> Sequence[int]:
    """The sites that a fault puts out of reach of the rest of the grid."""
    if fault.kind not in ("kill", "pause", "partition") or fault.start == fault.end:
        return ()
    named = [peer for peer in fault.peers if peer < sites]
    if fault.kind == "partition" and 2 * len(named) > sites:
        return sorted(set(range(sites)).difference(named))
    return named


def _unbroken(faults: Sequence[Fault]) -> Iterator[tuple[list[Fault], int, int]]:
    """Yield each group of faults that leave no gap between them, with its start and its end."""
    first, *rest = sorted(faults, key=lambda fault: fault.start)
    group, end = [first], first.end
    for fault in rest:
        if fault.start > end:
            yield group, group[0].start, end
            group = []
        group.append(fault)
        end = max(end, fault.end)
    yield group, group[0].start, end


def _nodes(topology: Topology, site: int, replicas: int) -> list[int]:
    """The sites on whose nodes a site may keep its journal."""
    return list(islice(_nearest(topology, site), nodes_per_journal(topology.sites, replicas)))


def _nearest(topology: Topology, site: int) -> Iterator[int]:
    """Yield the site, its partners, their partners, and so on, and then all other sites.

    Sites that are equally near come in the scenario's order, beginning after this one.
    """
    sites, seen, ring = topology.sites, {site}, [site]
    while ring and (topology.graph is not None or topology.chosen_partners):
        yield from ring
        found = {partner for one in ring for partner in topology.partners(one)} - seen
        seen |= found
        ring = sorted(found, key=lambda other: (other - site) % sites)
    yield from ring
    for is_connected in (True, False):
        for other in chain(range(site, sites), range(site)):
            shares_island = topology.island(other) == topology.island(site)
            if other not in seen and shares_island == is_connected:
                yield other


def _places(
    nodes: Sequence[int], replicas: int, delay: int, outages: _Outages
) -> Iterator[tuple[int, int | None, bool]]:
    """Yield each change in where a site runs: the time, its node or None, and whether it is stuck.

    A site is *stuck* if it cannot run only because too few copies of its journal are in reach.
    """
    faults = [fault for node in nodes for fault in outages.get(node, ())]
    if all(fault.kind == BRIEF_OUTAGE for fault in faults):
        return
    where = Whereabouts(nodes, replicas, delay, faults, Saved())
    last: tuple[int | None, bool] = nodes[0], False
    for time, moment in where.moments:
        where.follow(time, moment)
        place = (where.node, False) if where.writer else (None, not where.awaits_takeover(time))
        if place != last:
            yield time, place[0], place[1]
            last = place


def _remedy(grid: Grid, delay: int, outages: _Outages, stuck: Sequence[int]) -> str:
    """Say how many copies would have kept every site going."""
    sites, given = len(grid.sites), grid.settings.replicas
    stuck_first = list(dict.fromkeys([*stuck, *range(sites)]))

    def is_enough(replicas: int) -> bool:
        return not any(
            is_stuck
            for site in stuck_first
            for _, _, is_stuck in _places(
                _nodes(grid.topology, site, replicas), replicas, delay, outages
            )
        )

    more = range(given + 1, min(sites - 1, MOST_REPLICAS) + 1)
    if enough := next(filter(is_enough, more), None):
        return f"grid.replicas = {enough} would have been enough"
    if given < sites - 1 > MOST_REPLICAS:
        return f"grid.replicas = {sites - 1} survives the loss of any half of the sites"
    return "No higher grid.replicas would be enough, as over half of the sites are lost together"
