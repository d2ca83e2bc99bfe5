"""Lays a trace of recorded failures over the grid: on its sites and nodes, and on its clock.

A trace seldom comes from the very machine that is simulated. If its nodes have the names of the
site's nodes, those are the ones that fail. Otherwise each recorded node is matched at random to one
of the site's nodes, which gets all its failures. docs/simulate/faults.md has the rules.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from random import Random
from typing import NamedTuple

from peergrid.peers.grid import Grid
from peergrid.policies.model.chance import digest
from peergrid.policies.model.timebase import NEVER, from_seconds
from peergrid.scenarios.errors import some, unknown
from peergrid.scenarios.readers.fault_trace import Failure, read_trace
from peergrid.scenarios.readers.local_time import zone
from peergrid.scenarios.spec.fault import FaultSpec
from peergrid.topology.routes import Edge
from .expanded import SiteNames
from .links import links_between


class Outage(NamedTuple):
    """A span of time for which a peer, one of its nodes, some of its nodes or a link is down."""

    start: int
    end: int
    peer: int
    node: int | None = None
    how_many: int | None = None
    link: Edge | None = None


class PlacedTrace:
    """One fault's trace. Its methods raise ValueError if the trace does not suit the grid."""

    def __init__(
        self, spec: FaultSpec, key: str, grid: Grid, names: SiteNames, usual_zone: str | None
    ) -> None:
        self._spec, self._key, self._grid, self._names = spec, key, grid, names
        self._file = spec.trace_file.name if spec.trace_file else "the trace"
        self._trace = read_trace(spec, usual_zone)
        self.notices = list(self._trace.notices)
        self._zero = self._time_zero()

    def outages(self, peers: Sequence[int]) -> list[Outage]:
        """Return the outages among these peers, which the fault's other keys have chosen."""
        spec, failures = self._spec, self._trace.failures
        if spec.kind == "cut":
            found = list(self._of_links(failures))
        elif spec.kind == "nodes":
            found = [one for part in self._by_site(peers) for one in self._of_nodes(*part)]
        else:
            found = [one for part in self._by_site(peers) for one in self._of_peers(*part)]
        begins = from_seconds(spec.at)
        until = from_seconds(spec.until) if spec.until else NEVER
        in_time = (one for one in _merged(found) if one.end > begins and one.start < until)
        return [one._replace(start=max(one.start, begins)) for one in in_time]

    def _time_zero(self) -> float | None:
        """Return the trace's time for the scenario's zero, or None if each log's dates decide."""
        trace, stated = self._trace, self._spec.trace_start
        first = min((failure.start for failure in trace.failures), default=0)
        if isinstance(stated, str):
            if not trace.is_dated:
                raise ValueError(f'trace_start: {self._file} has no dates: write like "30d"')
            date = datetime.fromisoformat(stated)
            where = date.tzinfo or (zone(trace.zone) if trace.zone else UTC)
            return date.replace(tzinfo=where).timestamp()
        if not trace.is_dated:
            return stated or 0
        if stated is not None:
            return first + stated
        if self._names.zero_dates:
            return None
        self.notices.append(
            f"the jobs have no dates, so time zero is taken as the first failure in {self._file}. "
            f"{self._key}.trace_start can change that"
        )
        return first

    def _outage(self, failure: Failure, peer: int) -> Outage:
        dates, zero = self._names.zero_dates, self._zero
        if zero is None:
            zero = dates[peer if peer in dates else min(dates)]
        start = from_seconds(failure.start - zero + self._spec.at)
        if failure.end is None:
            return Outage(start, NEVER, peer)
        # A failure that was recorded with no length still kills the jobs that were running.
        return Outage(start, max(start + 1, from_seconds(failure.end - zero + self._spec.at)), peer)

    def _by_site(self, peers: Sequence[int]) -> Iterator[tuple[Sequence[int], list[Failure]]]:
        """For each site that the trace names, yield the peers that it means, and its failures."""
        groups = defaultdict[str | None, list[Failure]](list)
        for failure in self._trace.failures:
            groups[failure.site].append(failure)
        known = {name: [peer] for peer, name in enumerate(self._grid.names)} | self._names.numbers
        known = {name.casefold(): own for name, own in known.items()} | known
        meant = {site: known.get(site, known.get(site.casefold())) for site in groups if site}
        strange = [site for site, own in meant.items() if own is None]
        # The record of one machine may be replayed at any site that the fault names.
        is_foreign = bool(self._spec.targets) and len(strange) == len(meant) == 1
        if strange and not is_foreign:
            if not self._spec.targets or len(strange) == len(meant):
                cause = unknown("site", strange[0], self._names.numbers)
                raise ValueError(f"trace: {self._file}: {cause}")
            self.notices.append(f"{self._file}: these sites are left out: {some(strange)}")
        chosen = set(peers)
        for site, failures in groups.items():
            if site and not is_foreign:
                yield [peer for peer in meant[site] or () if peer in chosen], failures
            elif self._spec.says_where or all(failure.nodes for failure in failures):
                yield peers, failures
            else:
                raise ValueError(
                    f"trace: {self._file} has a failure of no site or node: "
                    'give each row one, or give the fault site = "..."'
                )

    def _of_peers(self, peers: Sequence[int], failures: list[Failure]) -> Iterator[Outage]:
        """Yield outages of whole peers. If a row names nodes but no site, each node is a site."""
        loose = [failure for failure in failures if failure.nodes and not failure.site]
        sites = [peer for peer in peers if peer < len(self._grid.sites)]
        places = self._deal(loose, [self._grid.names[site] for site in sites], "sites")
        for failure in failures:
            hit = peers
            if failure.nodes and not failure.site:
                hit = [sites[places[node]] for node in failure.nodes if node in places]
            yield from (self._outage(failure, peer) for peer in hit)

    def _of_nodes(self, sites: Sequence[int], failures: list[Failure]) -> Iterator[Outage]:
        """Yield outages of nodes. The nodes of all these sites count as one machine."""
        specs = self._grid.sites
        nodes = [(site, node) for site in sites for node in range(specs[site].machine.nodes)]
        labels = [specs[s].node_names[n] if specs[s].node_names else "" for s, n in nodes]
        places = self._deal(failures, labels, "nodes")
        if not self._spec.says_how_many and any(
            not f.nodes and f.how_many is None for f in failures
        ):
            self.notices.append(
                f"{self._file}: a row that names no nodes takes its whole site down"
            )
        for failure in failures:
            for site, node in (nodes[places[name]] for name in failure.nodes if name in places):
                yield self._outage(failure, site)._replace(node=node)
            if not failure.nodes and failure.how_many != 0:
                yield from (
                    self._outage(failure, s)._replace(how_many=failure.how_many) for s in sites
                )

    def _of_links(self, failures: list[Failure]) -> Iterator[Outage]:
        for failure in failures:
            if not (failure.site and failure.other_end):
                raise ValueError(f"trace: each row of {self._file} needs a site and an other_end")
            ends = [(failure.site, failure.other_end)]
            for link in links_between(ends, self._grid, self._names, "trace"):
                yield self._outage(failure, link[0])._replace(link=link)

    def _deal(self, failures: list[Failure], labels: Sequence[str], what: str) -> dict[str, int]:
        """Match the recorded nodes to `labels`, by name if any names agree, and else at random.

        Return the index into `labels` of each recorded node that got a match.
        """
        recorded = sorted({node for failure in failures for node in failure.nodes})
        if not (recorded and labels):
            return {}
        # Host names are the same in any letter case, and with or without their domain.
        known = {*self._names.numbers, *labels} if what == "sites" else set(labels)
        known_as = {name.casefold(): name for name in sorted(known)} | {n: n for n in known}
        meant = {
            node: known_as.get(node) or known_as.get(node.casefold().partition(".")[0])
            for node in recorded
        }
        if any(meant.values()):
            if strange := [node for node in recorded if not meant[node]]:
                self.notices.append(f"{self._file}: these {what} are left out: {some(strange)}")
            wanted, places = set(meant.values()), dict[str, int]()
            for place, label in enumerate(labels):
                if label in wanted and places.setdefault(label, place) != place:
                    raise ValueError(
                        f"trace: several sites have a node {label!r}: "
                        f'give {self._file} a column site, or give the fault site = "..."'
                    )
            return {node: places[name] for node, name in meant.items() if name and name in places}
        stated = self._spec.trace_nodes
        if stated and stated < len(recorded):
            raise ValueError(f"trace_nodes: is less than the {len(recorded):,} in {self._file}")
        random = Random(digest(self._grid.seed, self._key, "nodes", failures[0].site or ""))
        size = max(stated or len(recorded), len(labels))
        drawn = random.sample(range(size), len(recorded))
        places = {node: n for node, n in zip(recorded, drawn, strict=True) if n < len(labels)}
        notice = (
            f"{self._file}: {len(places):,} of its {len(recorded):,} nodes are dealt out "
            f"by the seed among {len(labels):,} {what}"
        )
        if not stated:
            notice += (
                f". A trace omits the nodes that never failed, so the recorded machine is assumed "
                f"to have {size:,} nodes. If it had more, failures are too frequent here: set "
                f"{self._key}.trace_nodes to its size"
            )
        if stated and stated < len(labels):
            notice += (
                f". The recorded machine had only {stated:,} nodes, "
                f"so each of these {what} fails less often, on average, than one of those did"
            )
        self.notices.append(notice)
        return places


def _merged(outages: list[Outage]) -> list[Outage]:
    """Join the outages of one node that overlap, so that the node is counted as down only once."""
    merged: list[Outage] = []
    latest: dict[tuple[int, int], int] = {}  # the index of each node's last outage
    for one in sorted(outages, key=lambda one: (one.start, one.end, one.peer, one.node or 0)):
        if one.node is not None:
            index = latest.get((one.peer, one.node))
            if index is not None and one.start <= merged[index].end:
                merged[index] = merged[index]._replace(end=max(one.end, merged[index].end))
                continue
            latest[one.peer, one.node] = len(merged)
        merged.append(one)
    return merged
