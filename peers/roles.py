"""Which class plays each peer."""

from peers.grid import Grid
from peers.outbox import Outbox
from peers.peer import Peer
from peers.services.aggregator import Aggregator
from peers.services.broker import Broker
from peers.services.directory import Directory
from peers.services.network import Network
from peers.services.pool import Pool
from peers.services.scheduler import Scheduler
from peers.site.site import Site

_SERVICES: dict[str, type[Peer]] = {
    "aggregator": Aggregator,
    "broker": Broker,
    "directory": Directory,
    "network": Network,
    "pool": Pool,
    "scheduler": Scheduler,
}


def create_peer(grid: Grid, out: Outbox, life: int) -> Peer:
    role = Site if out.peer < len(grid.sites) else _SERVICES[grid.service(out.peer).role]
    return role(grid, out, life)
