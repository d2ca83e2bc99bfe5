"""The configuration that every peer of a grid is given.

Peers are known by their numbers. The sites come first, and the services follow them.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from peergrid.policies.model.budget import Allowance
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
    """The configuration of one site: its hardware, and the rules of its scheduler."""

    name: str
    machine: Machine
    rules: Rules
    node_labels: Attributes = ()  # A Ray node must have these labels to host the site.
    node_names: tuple[str, ...] = ()  # the names of its compute nodes, if they are named
    meter: Meter | None = None
    batch_system: BatchSystem | None = None
    # If this is true, as at a Slurm cluster, a lease limits only when a job may start, and not how
    # long it may run.
    lets_jobs_run_on: bool = False
    allowances: Sequence[Allowance] = ()  # what its jobs may cost at the sites that have budgets

    @property
    def only_starts_jobs(self) -> bool:
        """Whether the scheduler only starts jobs, provided that no job states a priority.

        Such a scheduler never preempts or slows a job, and never asks to be woken.
        """
        machine, rules = self.machine, self.rules
        has_urgencies = rules.user_priority or machine.admission or machine.cluster
        may_preempt = rules.preempt != "none" and has_urgencies
        shares_nodes = rules.sharing not in ("space", "dedicated")
        return not (rules.has_calendar or shares_nodes or may_preempt or machine.agreement)


@dataclass(frozen=True)
class Grid:
    """The sites, services, topology and settings of a grid, and what follows from them."""

    seed: int
    settings: Settings
    topology: Topology
    sites: Sequence[SiteSpec]
    # The keys are the services' peer numbers.
    services: Mapping[int, ServiceSpec] = field(default_factory=dict)
    # The user's own code, by the scenario key and the value that name it.
    code: Mapping[tuple[str, str], Code] = field(default_factory=dict)
    # A simulated host sets this if faults may cut the network.
    connectivity: Connectivity | None = None
    is_live: bool = False
    displaced: int | None = None  # This site has been taken over, and runs on another's node.

    @cached_property
    def names(self) -> list[str]:
        """The name of each peer, by its number."""
        return [site.name for site in self.sites] + [spec.name for spec in self.services.values()]

    @property
    def protocol(self) -> type[Protocol]:
        return protocol_named(self.settings.policy)

    @property
    def metrics(self) -> Mapping[str, str]:
        """The metrics that the user's protocol declares, with their units."""
        code = self.code.get(("policy", self.settings.policy))
        return code.metrics if code else {}

    @cached_property
    def has_meters(self) -> bool:
        return any(site.meter for site in self.sites)

    @cached_property
    def network(self) -> int | None:
        """The number of the network service, if the grid has one."""
        return next((peer for peer, spec in self.services.items() if spec.name == NETWORK), None)

    @cached_property
    def supervisors(self) -> dict[int, int]:
        """The service that each peer reports to."""
        return {member: peer for peer, spec in self.services.items() for member in spec.members}

    def peers_in(self, role: type[Service]) -> Sequence[int]:
        return self._by_role.get(role, ())

    def scheduler_for(self, site: int) -> Scheduler:
        """Makes a new, empty scheduler for a site."""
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
        # A faster site plans for less time than the job asked for, but still lets a real command
        # use all of that time.
        limit = max(job.estimate, spec.machine.duration(job, job.estimate))
        return min(limit + (job.terms or PLAIN).overrun, NEVER)

    def own(self, key: str, name: str) -> Guarded | None:
        """Loads the user's code that a scenario key names. Returns None for a built-in name."""
        code = self.code.get((key, name))
        return Guarded(code, self.peer_names) if code else None

    def route(self, home: int, site: int, account: str, now: int, path: Path = USUAL) -> Route:
        """The links that a transfer crosses between a job's home and a site.

        If the site caps an account's share of bandwidth, the cap is modelled as a narrower twin of
        each link, which only that account's transfers cross.
        """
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
        """How long a peer waits for answers from these others.

        A simulated peer is taken to know its round-trip times, so it waits longer while a fault
        makes its messages take a detour.
        """
        topology = self.topology
        cuts = self.connectivity.at(now) if self.connectivity else None
        if not asked or (topology.graph is None and not (cuts and cuts.links)):
            return self.settings.timeout(topology.latency)
        delay = max(map(topology.delays[asker].__getitem__, asked))
        if cuts and cuts.faults:
            for peer in asked:
                delay = max(delay, cuts.delay(asker, peer) or 0, cuts.delay(peer, asker) or 0)
        return self.settings.timeout(delay)

    def without(self, absent: Set[int]) -> "Grid":
        """This grid after some sites have left it.

        All sites keep their numbers. The partners of a site that has left become each other's
        partners.
        """
        if not absent:
            return self
        chosen = {site: self._partners_past(site, absent) for site in range(len(self.sites))}
        services = {
            peer: replace(spec, members=[m for m in spec.members if m not in absent])
            for peer, spec in self.services.items()
        }
        topology = replace(self.topology, chosen_partners=chosen, left=frozenset(absent))
        return replace(self, topology=topology, services=services)

    def for_displaced(self, site: int, host: int, down: Set[int]) -> "Grid":
        """This grid as it looks to a site that has been taken over by the site `host`.

        Such a site must hand all its jobs on, but its own partners may all be down. So it gets more
        partners: the host, the host's partners, and the nearest sites beyond those that are down.
        """
        topology = self.topology
        partners = {*topology.partners(site), *self._partners_past(site, down)}
        if topology.island(host) == topology.island(site):
            partners |= {host, *topology.partners(host)} - topology.left - {site}
        chosen = {**topology.chosen_partners, site: sorted(partners)}
        return replace(self, topology=replace(topology, chosen_partners=chosen), displaced=site)

    def _partners_past(self, site: int, absent: Set[int]) -> list[int]:
        """The sites that a site reaches as its partners, or through absent sites."""
        seen, frontier = {site}, [site]
        while frontier and len(seen) < len(self.sites):
            found = set(self.topology.partners(frontier.pop())) - seen
            seen |= found
            frontier += found & absent
        return sorted(seen - absent - {site})

    @cached_property
    def peer_names(self) -> PeerNames:
        """What the user's code needs to speak of peers by name."""
        names = [site.name for site in self.sites]
        numbers = {name: number for number, name in enumerate(names)}
        for peer, spec in self.services.items():
            names.append(spec.name.removeprefix(SERVICE_PREFIX))
            if spec.name.startswith(SERVICE_PREFIX):
                numbers[names[-1]] = peer
        machines = [site.machine for site in self.sites]
        return PeerNames(names, numbers, machines, [site.meter for site in self.sites])

    @cached_property
    def _by_role(self) -> dict[type[Service], list[int]]:
        roles = {spec.role for spec in self.services.values()}
        return {r: [peer for peer, spec in self.services.items() if spec.role is r] for r in roles}
