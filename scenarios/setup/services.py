"""The peers that a scenario needs besides its sites."""

from collections.abc import Sequence

from peergrid.peers.grid import ServiceSpec
from peergrid.scenarios.read.spec.schema import GridTable


class _Services:
    """Numbers each service as it is added. A parent comes before its children."""

    def __init__(self, grid: GridTable, sites: int) -> None:
        self.grid = grid
        self.sites = sites
        self.specs: list[ServiceSpec] = []

    def add(self, spec: ServiceSpec) -> int:
        self.specs.append(spec)
        return self.sites + len(self.specs) - 1

    def add_scheduler(self, name: str, sites: range, is_tree: bool) -> int:
        peer = self.add(ServiceSpec(name, "scheduler"))
        members: Sequence[int] = sites
        height = 1
        if is_tree and len(sites) > self.grid.branching:
            members = [
                self.add_scheduler(f"{name}-{number}", part, is_tree)
                for number, part in enumerate(self._parts(sites), 1)
            ]
            height += max(self.specs[member - self.sites].height for member in members)
        elif self.grid.discovery == "push-pull":
            members = [
                self.add(ServiceSpec(f"{name}-aggregator-{number}", "aggregator", part))
                for number, part in enumerate(self._parts(sites), 1)
            ]
        self.specs[peer - self.sites] = ServiceSpec(name, "scheduler", members, height)
        return peer

    def _parts(self, sites: range) -> list[range]:
        """At most `branching` even parts, and no more than it takes to fill them."""
        count = min(self.grid.branching, -(-len(sites) // self.grid.branching))
        edges = [len(sites) * part // count for part in range(count + 1)]
        return [sites[edges[part] : edges[part + 1]] for part in range(count)]


def build_services(grid: GridTable, sites: int, moves_data: bool) -> list[ServiceSpec]:
    services = _Services(grid, sites)
    if grid.policy == "local":
        return []
    if grid.policy == "pool":
        services.add(ServiceSpec("pool", "pool", range(sites)))
    elif grid.policy == "central":
        services.add_scheduler("central", range(sites), is_tree=False)
    elif grid.policy == "hierarchical":
        services.add_scheduler("meta", range(sites), is_tree=True)
    elif grid.policy == "broker":
        for number in range(1, grid.brokers + 1):
            name = f"broker-{number}" if grid.brokers > 1 else "broker"
            services.add(ServiceSpec(name, "broker", range(sites)))
    if grid.partners == "directory":
        services.add(ServiceSpec("directory", "directory"))
    if moves_data and sites > 1:
        services.add(ServiceSpec("network", "network"))
    return services.specs
