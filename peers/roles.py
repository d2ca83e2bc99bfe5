"""Which class plays each peer."""

from peergrid.peers.grid import Grid
from peergrid.peers.outbox import Outbox
from peergrid.peers.peer import Peer
from peergrid.peers.services.aggregator import Aggregator
from peergrid.peers.services.broker import Broker
from peergrid.peers.services.directory import Directory
from peergrid.peers.services.network import Network
from peergrid.peers.services.pool import Pool
from peergrid.peers.services.scheduler import Scheduler
from peergrid.peers.site.site import Site

_SERVICES: dict[str, type[Peer]] = {
    "aggregator": Aggregator,
    "broker": Broker,
    "directory": Directory,
    "network": Network,
    "pool": Pool,
    "scheduler": Scheduler,
}


def create_peer(grid: Grid, out: Outbox, incarnation: int) -> Peer:
    role = Site if out.peer < len(grid.sites) else _SERVICES[grid.service(out.peer).role]
    return role(grid, out, incarnation)
