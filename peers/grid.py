"""The configuration that all peers share. Peers are numbered: sites first, then services."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from peergrid.policies.model.chance import digest
from peergrid.policies.model.job import PLAIN, Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.meter import Meter
from peergrid.policies.model.resources import Attributes
from peergrid.policies.model.timebase import NEVER
from peergrid.policies.protocols.interface import Protocol, Service, ServiceSpec
from peergrid.policies.protocols.own.code import SERVICE_PREFIX, Code, Guarded, PeerNames
from peergrid.policies.protocols.registry import protocol_named
from peergrid.policies.protocols.settings import Settings
from peergrid.policies.scheduler.delegated import DelegatedScheduler
from peergrid.policies.scheduler.local import LocalScheduler
from peergrid.policies.scheduler.rules import Rules
from peergrid.policies.scheduler.scheduler import Scheduler
from peergrid.topology.routes import Path, Route, Topology
from .faults import USUAL, Connectivity

NETWORK = "network"  # the name of the service that shares out bandwidth


@dataclass(frozen=True)
class BatchSystem:
    """How a site of a live grid reaches the cluster that runs its jobs."""

    kind: str
    prefix: Sequence[str]
    workdir: str
    options: Sequence[str]
    max_queued: int
    poll: int


@dataclass(frozen=True)
class SiteSpec:
    name: str
    machine: Machine
    rules: Rules
    node_labels: Attributes = ()  # of the Ray nodes that may host it
    node_names: tuple[str, ...] = ()  # of its machine's own nodes, if it has a cluster
    meter: Meter | None = None
    batch_system: BatchSystem | None = None
    lets_jobs_run_on: bool = False  # as a cluster does: a lease bounds only when a job may start

    @property
    def only_starts_jobs(self) -> bool:
        """Whether its passes decide nothing else, so long as no job states a priority."""
        machine, rules = self.machine, self.rules
        has_urgencies = rules.user_priority or machine.admission or machine.cluster
        may_preempt = rules.preempt != "none" and has_urgencies
        shares_nodes = rules.sharing not in ("space", "dedicated")
        return not (rules.has_calendar or shares_nodes or may_preempt or machine.agreement)


@dataclass(frozen=True)
class Grid:
    seed: int
    settings: Settings
    topology: Topology
    sites: Sequence[SiteSpec]
    services: Mapping[int, ServiceSpec] = field(default_factory=dict)  # by peer
    code: Mapping[tuple[str, str], Code] = field(default_factory=dict)  # by scenario key and value
    connectivity: Connectivity | None = None  # which a simulated host adds, if faults may cut it
    is_live: bool = False

    @cached_property
    def names(self) -> list[str]:
        return [site.name for site in self.sites] + [spec.name for spec in self.services.values()]

    @property
    def protocol(self) -> type[Protocol]:
        return protocol_named(self.settings.policy)

    @property
    def metrics(self) -> Mapping[str, str]:
        """Those that its protocol declares, with their units."""
        code = self.code.get(("policy", self.settings.policy))
        return code.metrics if code else {}

    @cached_property
    def has_meters(self) -> bool:
        return any(site.meter for site in self.sites)

    @cached_property
    def network(self) -> int | None:
        return next((peer for peer, spec in self.services.items() if spec.name == NETWORK), None)

    @cached_property
    def supervisors(self) -> dict[int, int]:
        """The service that each peer reports to."""
        return {member: peer for peer, spec in self.services.items() for member in spec.members}

    def peers_in(self, role: type[Service]) -> Sequence[int]:
        return self._by_role.get(role, ())

    def scheduler_for(self, site: int) -> Scheduler:
        spec = self.sites[site]
        if spec.batch_system:
            return DelegatedScheduler(spec.machine, spec.rules)
        own, seed = self.own("order", spec.rules.order), digest(self.seed, spec.name)
        order = own.order_key if own else None
        return LocalScheduler(spec.machine, spec.rules, seed, order, self.is_live)

    def time_past_lease(self, site: int, job: Job) -> int:
        """How long a granted attempt may go on running at a site after its lease has ended."""
        spec = self.sites[site]
        if not spec.lets_jobs_run_on or job.is_part:
            return 0
        if not job.has_time_limit:
            return NEVER
        # A faster site plans for less, but gives a real command all the time that it asked for.
        limit = max(job.estimate, spec.machine.duration(job, job.estimate))
        return min(limit + (job.terms or PLAIN).overrun, NEVER)

    def own(self, key: str, name: str) -> Guarded | None:
        """The user's code by that name; None for a built-in."""
        code = self.code.get((key, name))
        return Guarded(code, self.peer_names) if code else None

    def route(self, home: int, site: int, account: str, now: int, path: Path = USUAL) -> Route:
        """A share of bandwidth is one more link, which only that account's transfers cross."""
        route = self.topology.route_along(path) if path else self.topology.route(home, site)
        admission = self.sites[site].machine.admission
        if admission and (agreement := admission.agreement) and agreement.bandwidth:
            route += tuple(
                ((*link, *key), bandwidth * share)
                for key, share in agreement.bandwidth_caps(account, now)
                for link, bandwidth in route
            )
        return route

    def timeout(self, now: int, asker: int, *asked: int) -> int:
        """A peer knows its round trips, so it waits longer while its messages take a detour."""
        topology = self.topology
        if topology.graph is None or not asked:
            return self.settings.timeout(topology.latency)
        delay = max(map(topology.delays[asker].__getitem__, asked))
        if self.connectivity and (cuts := self.connectivity.at(now)).faults:
            for peer in asked:
                delay = max(delay, cuts.delay(asker, peer) or 0, cuts.delay(peer, asker) or 0)
        return self.settings.timeout(delay)

    def without(self, absent: Set[int]) -> "Grid":
        """Sites keep their numbers. The partners of one that has left become each other's."""
        if not absent:
            return self

        def partners(site: int) -> list[int]:
            seen, frontier = {site}, [site]
            while frontier:
                found = set(self.topology.partners(frontier.pop())) - seen
                seen |= found
                frontier += found & absent
            return sorted(seen - absent - {site})

        chosen = {site: partners(site) for site in range(len(self.sites))}
        services = {
            peer: replace(spec, members=[m for m in spec.members if m not in absent])
            for peer, spec in self.services.items()
        }
        topology = replace(self.topology, chosen_partners=chosen, left=frozenset(absent))
        return replace(self, topology=topology, services=services)

    @cached_property
    def peer_names(self) -> PeerNames:
        names = [site.name for site in self.sites]
        numbers = {name: number for number, name in enumerate(names)}
        for peer, spec in self.services.items():
            names.append(spec.name.removeprefix(SERVICE_PREFIX))
            numbers |= {names[-1]: peer} if names[-1] != spec.name else {}
        machines = [site.machine for site in self.sites]
        return PeerNames(names, numbers, machines, [site.meter for site in self.sites])

    @cached_property
    def _by_role(self) -> dict[type[Service], list[int]]:
        roles = {spec.role for spec in self.services.values()}
        return {r: [peer for peer, spec in self.services.items() if spec.role is r] for r in roles}
