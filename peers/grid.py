"""The configuration that all peers share. Peers are numbered: sites first, then services."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from peergrid.policies.chance import digest
from peergrid.policies.job import PLAIN, Attributes, Job
from peergrid.policies.machine import Machine
from peergrid.policies.own.code import Code, Guarded
from peergrid.policies.protocols.settings import Settings
from peergrid.policies.scheduler.general import BatchScheduler
from peergrid.policies.scheduler.plain import PlainScheduler
from peergrid.policies.scheduler.rules import Rules
from peergrid.policies.scheduler.scheduler import LocalScheduler
from peergrid.topology.routes import Route, Topology


@dataclass(frozen=True)
class SiteSpec:
    name: str
    machine: Machine
    rules: Rules
    node_labels: Attributes = ()  # of the Ray nodes that may host it


@dataclass(frozen=True)
class ServiceSpec:
    """A peer that runs no jobs."""

    name: str
    role: str
    members: Sequence[int] = ()  # the peers that report to it
    height: int = 1  # levels of services between it and the sites, itself included


@dataclass(frozen=True)
class Grid:
    seed: int
    settings: Settings
    topology: Topology
    sites: Sequence[SiteSpec]
    services: Sequence[ServiceSpec] = ()
    code: Mapping[tuple[str, str], Code] = field(default_factory=dict)  # by scenario key and value

    @cached_property
    def names(self) -> list[str]:
        return [site.name for site in self.sites] + [service.name for service in self.services]

    def scheduler_for(self, site: int) -> LocalScheduler:
        spec = self.sites[site]
        kind = BatchScheduler if spec.rules.is_batch else PlainScheduler
        own = self.own("order", spec.rules.order)
        order = own.order_key if own else None
        return kind(spec.machine, spec.rules, digest(self.seed, spec.name), order)

    def own(self, key: str, name: str) -> Guarded | None:
        """The user's code by that name; None for a built-in."""
        code = self.code.get((key, name))
        return Guarded(code, self.names, self._machines) if code else None

    def service(self, peer: int) -> ServiceSpec:
        return self.services[peer - len(self.sites)]

    def first(self, role: str) -> int | None:
        """The first service in a role; of a tree of schedulers, the root."""
        return self._first_by_role.get(role)

    def supervisor(self, peer: int) -> int | None:
        """The service that a peer reports to."""
        return self._supervisors.get(peer)

    def route(self, home: int, site: int, account: str, now: int) -> Route:
        """A share of bandwidth is one more link, which only that account's transfers cross."""
        route, agreement = self.topology.route(home, site), self.sites[site].machine.agreement
        if agreement and agreement.bandwidth:
            route += tuple(
                ((*link, *key), bandwidth * share)
                for key, share in agreement.bandwidth_caps(account, now)
                for link, bandwidth in route
            )
        return route

    def forecast_route(self, job: Job, site: int, now: int) -> Route:
        """Empty where transfers do not count in bids."""
        if not (job.input or job.output) or site == job.home or not self.settings.data_aware:
            return ()
        return self.route(job.home, site, (job.terms or PLAIN).account, now)

    def timeout(self, asker: int, asked: int) -> int:
        return self.settings.timeout(self.topology.delay(asker, asked))

    @cached_property
    def _machines(self) -> list[Machine]:
        return [site.machine for site in self.sites]

    @cached_property
    def _first_by_role(self) -> dict[str, int]:
        numbered = list(enumerate(self.services, len(self.sites)))
        return {service.role: peer for peer, service in reversed(numbered)}

    @cached_property
    def _supervisors(self) -> dict[int, int]:
        numbered = enumerate(self.services, len(self.sites))
        return {member: peer for peer, service in numbered for member in service.members}
