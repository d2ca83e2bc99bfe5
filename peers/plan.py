"""Everything an engine needs for a run, and the part of it that one host needs."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

from peergrid.policies.model.job import Job, Terms
from peergrid.policies.model.resources import Request
from peergrid.policies.protocols.layers.mapper import MapperSettings
from .faults import MESSAGE_FAULTS, NODE_FAULTS, Fault
from .grid import Grid

COLUMNS = ("id", "submit", "cpus", "estimate", "memory", "disk", "input", "output", "user")
SPARE_NODES = 2


@dataclass(frozen=True)
class Submissions:
    """One site's jobs in order of submission, packed so that a job exists only once it is due."""

    columns: Mapping[str, "array[int]"]  # COLUMNS and the two below; one that is all 0 is left out
    # The further fields of a request, as far as jobs state them. The `kind` column indexes each.
    kinds: Sequence[Sequence[Any]] = ()
    terms: Sequence[Terms | None] = (None,)  # what the `terms` column indexes

    def __len__(self) -> int:
        return len(self.columns["cpus"])

    def jobs(self, home: int, speed: float) -> Iterator[Job]:
        ids, submit, cpus, estimate, memory, disk, *files, user, kinds, terms = (
            self.columns.get(name, repeat(0)) for name in (*COLUMNS, "kind", "terms")
        )
        requests = map(
            Request, cpus, memory, disk, *(map(of.__getitem__, kinds) for of in self.kinds)
        )
        fields = (ids, repeat(home), submit, requests, estimate, repeat(speed), *files, user)
        return map(Job, *fields, map(self.terms.__getitem__, terms))


@dataclass(frozen=True)
class Plan:
    grid: Grid
    submissions: Mapping[int, Submissions]  # by site
    runtimes: "array[int]"  # true run times at home's speed, by job id
    faults: Sequence[Fault] = ()
    origin: int = 0  # when peers start: at the first submission or fault
    last_input: int = 0  # the last submission, or start or end of a fault
    groups: Sequence[Sequence[int]] = ()  # the peers of each host
    time_scale: float = 1.0  # for the real-time engine
    has_terms: bool = False  # some job states more than its labels
    validates: bool = False  # each peer checks its state after each event

    def for_host(self, host: int) -> "Plan":
        mine = {p: self.submissions[p] for p in self.groups[host] if p in self.submissions}
        return replace(self, submissions=mine)

    def peers_hit(self, fault: Fault) -> Sequence[int]:
        """Those whose runtimes act on it. Faults of messages are the transport's business."""
        if fault.kind == "leave":
            return [peer for peer in range(len(self.grid.names)) if peer != self.grid.network]
        if fault.kind in NODE_FAULTS:
            sites = len(self.grid.sites)
            return [(fault.peers[0] - step) % sites for step in range(self.nodes_per_journal)]
        return () if fault.kind in MESSAGE_FAULTS else fault.peers

    @property
    def nodes_per_journal(self) -> int:
        """A simulated site has a node of its own, and uses those of the next few for copies."""
        replicas = self.grid.settings.replicas
        return min(len(self.grid.sites), 1 + replicas + SPARE_NODES) if replicas else 1

    @property
    def is_isolated(self) -> bool:
        """Whether sites can neither talk nor fail, and only start jobs and see them end."""
        grid = self.grid
        return (
            (not grid.protocol.shares_jobs or len(grid.names) == 1)
            and not (
                self.faults
                or self.has_terms
                or self.validates
                or grid.settings.of(MapperSettings).mapping != "none"
            )
            and ("policy", grid.settings.policy) not in grid.code
            and all(site.only_starts_jobs for site in grid.sites)
        )

    @property
    def stall_limit(self) -> int:
        """With no work under way for this long, only retries are left, and the run ends."""
        settings = self.grid.settings
        answer = settings.bid_timeout or 0
        answer += settings.timeout(self.grid.topology.latency)
        jobs = sum(map(len, self.submissions.values()))
        longest_line = (len(self.grid.sites) + jobs) * settings.service_time
        return (
            4 * settings.lease
            + 2 * max(settings.hold, settings.reoffer or 0)
            + 2 * settings.of(MapperSettings).batch
            + 8 * settings.interval
            + max(100 * answer, 8 * longest_line)
        )
