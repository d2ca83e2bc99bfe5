"""The peers that a scenario needs besides its sites."""

from peergrid.peers.grid import NETWORK
from peergrid.peers.network import Network
from peergrid.policies.protocols.interface import ServiceSpec
from peergrid.policies.protocols.layers.directory import Directory
from peergrid.policies.protocols.own.code import SERVICE_PREFIX, Code
from peergrid.policies.protocols.own.protocol import ServiceAdapter
from peergrid.policies.protocols.registry import protocol_named
from peergrid.policies.protocols.settings import Settings


def build_services(
    settings: Settings, sites: int, moves_data: bool, own: Code | None = None
) -> list[ServiceSpec]:
    protocol = protocol_named(settings.policy)
    if not protocol.shares_jobs or protocol.pools_machines:
        return []
    services = protocol.services(settings, sites)
    for name in own.services if own else ():
        services.append(ServiceSpec(SERVICE_PREFIX + name, ServiceAdapter))
    if settings.partners == "directory":
        services.append(ServiceSpec("directory", Directory))
    if moves_data and sites > 1:
        services.append(ServiceSpec(NETWORK, Network))
    return services
