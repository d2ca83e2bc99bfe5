"""The plan of a simulation: the grid, each site's jobs, the faults, and the hosts.

An engine is given a plan to run. A *host* simulates a group of the grid's peers in one process.
"""

from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any

from peergrid.policies.model.job import Job, Terms
from peergrid.policies.model.resources import Request
from peergrid.policies.protocols.layers.mapper import MapperSettings
from peergrid.topology.lookahead import Lookahead, lookaheads
from .faults import MESSAGE_FAULTS, NODE_FAULTS, Fault
from .grid import Grid

COLUMNS = ("id", "submit", "cpus", "estimate", "memory", "disk", "input", "output", "user")
SPARE_NODES = 2  # A simulated site can replace lost copies of its journal on this many nodes.
_ZEROS = repeat(0)  # This stands for every column that is left out.


def nodes_per_journal(sites: int, replicas: int) -> int:
    """On how many nodes a simulated site may keep its journal."""
    return min(sites, 1 + replicas + SPARE_NODES) if replicas else 1


@dataclass(frozen=True)
class Submissions:
    """One site's jobs, in order of submission.

    They are packed in columns, and a `Job` is made only when it is due, to save memory.
    """

    # The keys are the names in COLUMNS, and also `kind` and `terms`. A column that is all zeros is
    # left out.
    columns: Mapping[str, "array[int]"]
    # These lists hold the fields of `Request` that have no column, with one list for each field. A
    # job's value in the `kind` column is its index into each of the lists.
    kinds: Sequence[Sequence[Any]] = ()
    terms: Sequence[Terms | None] = (None,)  # The `terms` column holds indexes into this.

    def __len__(self) -> int:
        return len(self.columns["cpus"])

    def jobs(self, home: int, speed: float) -> Iterator[Job]:
        """Makes the jobs one at a time, for a home with this number and speed."""
        # `map` makes each job from its columns with no Python call of its own, which is quick.
        ids, submit, cpus, estimate, memory, disk, *files, user, kinds, terms = (
            self.columns.get(name, _ZEROS) for name in (*COLUMNS, "kind", "terms")
        )
        requests = map(
            Request, cpus, memory, disk, *(map(of.__getitem__, kinds) for of in self.kinds)
        )
        fields = (ids, repeat(home), submit, requests, estimate, repeat(speed), *files, user)
        return map(Job, *fields, map(self.terms.__getitem__, terms))


@dataclass(frozen=True)
class Failover:
    """The outages and takeovers that a run's faults cause when `grid.failover` is set.

    A site has an *outage* while it is killed, paused, or on the smaller side of a partition. An
    outage is *long* if it outlasts the delay that `grid.failover` states.
    """

    nodes: Sequence[Sequence[int]]  # the nodes that may keep each site's journal, its own first
    # For each site, these faults say when its node is down or out of reach.
    outages: Mapping[int, Sequence[Fault]]
    # These kills and pauses belong to long outages. Runtimes skip them, since `outages` already has
    # a fault in place of each.
    absorbed: frozenset[Fault]
    takeovers: Sequence[Fault]

    def down_at(self, time: int) -> set[int]:
        return {
            site
            for site, faults in self.outages.items()
            if any(fault.start <= time < fault.end for fault in faults)
        }


@dataclass(frozen=True)
class Plan:
    """Everything that an engine needs for one run."""

    grid: Grid
    submissions: Mapping[int, Submissions]  # The keys are the sites' numbers.
    runtimes: "array[int]"  # each job's true run time at its home's speed, by job id
    faults: Sequence[Fault] = ()
    origin: int = 0  # Peers start at this time, which is that of the first submission or fault.
    last_input: int = 0  # the time of the last submission, or of the last start or end of a fault
    groups: Sequence[Sequence[int]] = ()  # Each group lists the peers of one host.
    is_mesh: bool = False  # Actors exchange their messages directly, and not through the driver.
    time_scale: float = 1.0  # how many times faster than the wall clock the real-time engine runs
    # This is true if some job has terms that affect its scheduling, such as a dependency.
    has_terms: bool = False
    validates: bool = False  # Each peer checks its own state after every event.
    # Someone is watching the run, so its sites advance together and send their records at once.
    is_watched: bool = False
    # Actors compress each batch of records with zlib, since the driver will only pass them on.
    compresses_records: bool = False
    traces: bool = False  # Hosts note each message, and what becomes of it.
    failover: Failover | None = None
    # A protocol may give a site a role, such as "leader". Each of these faults strikes the sites
    # that hold its role. They are not among `faults`, whose peers are known in advance.
    role_faults: Sequence[Fault] = ()

    def for_host(self, host: int) -> "Plan":
        """The same plan with only one host's jobs, which is less to send to its process."""
        return replace(self, submissions=self.submissions_of(host))

    def submissions_of(self, host: int) -> dict[int, Submissions]:
        return {p: self.submissions[p] for p in self.groups[host] if p in self.submissions}

    @property
    def real_kills(self) -> Counter[int]:
        """How often faults may kill each host's process, as they do if it has only one peer."""
        kills = (fault for fault in self.faults if fault.kind in ("kill", *NODE_FAULTS))
        by_peer = Counter(peer for fault in kills for peer in fault.peers)
        of_roles = sum(fault.kind == "kill" for fault in self.role_faults)
        alone = ((host, group[0]) for host, group in enumerate(self.groups) if len(group) == 1)
        return Counter({host: by_peer[peer] + of_roles for host, peer in alone})

    @cached_property
    def lookaheads(self) -> Mapping[int, Lookahead]:
        """For each host, the least time in which it can affect each other host."""
        moves = [takeover.peers for takeover in self.takeovers]
        return lookaheads(self.grid.topology, self.groups, moves)

    def peers_hit(self, fault: Fault) -> Sequence[int]:
        """Returns the peers whose runtimes must act on a fault.

        There are none for a fault of the network, since the transport applies those.
        """
        if fault.kind == "leave":
            return [peer for peer in range(len(self.grid.names)) if peer != self.grid.network]
        if fault.kind in NODE_FAULTS and self.failover:
            return [site for site, of in enumerate(self.failover.nodes) if fault.peers[0] in of]
        if fault.kind in NODE_FAULTS:
            sites = len(self.grid.sites)
            return [(fault.peers[0] - step) % sites for step in range(self._nodes_per_journal)]
        return () if fault.kind in MESSAGE_FAULTS else fault.peers

    def nodes_of(self, site: int) -> Sequence[int]:
        """The nodes on which a simulated site may keep its journal, with its own node first.

        Without failover, the others are the nodes of the next few sites.
        """
        if self.failover:
            return self.failover.nodes[site]
        return [(site + step) % len(self.grid.sites) for step in range(self._nodes_per_journal)]

    def faults_of_nodes(self, peer: int) -> list[Fault]:
        """The faults that hit a peer's own node, or the nodes that keep copies of its journal."""
        if peer >= len(self.grid.sites):
            return []
        nodes = self.nodes_of(peer)
        if self.failover:
            return [fault for node in nodes for fault in self.failover.outages.get(node, ())]
        return [f for f in self.faults if f.kind in NODE_FAULTS and f.peers[0] in nodes]

    @property
    def takeovers(self) -> Sequence[Fault]:
        return self.failover.takeovers if self.failover else ()

    @property
    def _nodes_per_journal(self) -> int:
        return nodes_per_journal(len(self.grid.sites), self.grid.settings.replicas)

    @property
    def is_isolated(self) -> bool:
        """Whether each site can be simulated alone, by the faster host in `simulation/isolated.py`.

        The sites must send no messages and suffer no faults. Their schedulers must only start jobs,
        and never preempt or slow one.
        """
        grid = self.grid
        if grid.protocol.shares_jobs and len(grid.names) != 1:
            return False
        if self.faults or self.has_terms or self.validates or self.is_watched or grid.services:
            return False
        if grid.settings.of(MapperSettings).mapping != "none":
            return False
        if ("policy", grid.settings.policy) in grid.code:
            return False
        return all(site.only_starts_jobs for site in grid.sites)

    @property
    def stall_limit(self) -> int:
        """How long a run may go without any work before it is ended as stalled.

        After this long, the peers can only be repeating requests that will never succeed.
        """
        settings = self.grid.settings
        answer = settings.bid_timeout or 0
        answer += settings.timeout(self.grid.topology.latency)
        # This counts the jobs of all hosts, so that the limit is the same in each host's plan.
        longest_inbox = (len(self.grid.sites) + len(self.runtimes)) * settings.service_time
        return (
            4 * settings.lease
            + 2 * max(settings.hold, settings.reoffer or 0)
            + 2 * settings.of(MapperSettings).batch
            + 8 * settings.interval
            + max(100 * answer, 8 * longest_inbox)
        )
