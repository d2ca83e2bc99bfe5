"""What each actor of a live grid is told. It is written anew by every `up`, `join` and `leave`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from peergrid.peers.grid import Grid
from peergrid.policies.timebase import SECOND
from .system_clocks import wall_time

MAX_SITES = 256
LAYOUT = "layout"  # its key on the board


class Mark(Struct, frozen=True):
    """How far a site's journal had got."""

    identity: str = ""  # drawn when it was first written to
    clock: int = 0
    serial: int = 0  # of its last job


@dataclass(frozen=True)
class Layout:
    grid: Grid
    version: int  # services are numbered after the sites, so their numbers change with it
    epoch: int  # the wall time at which the grid's clock shows 0, in microseconds
    left: frozenset[int]  # sites keep their numbers for good
    environment: dict[str, str] | None  # of jobs; None for that of each site's node
    marks: Mapping[int, Mark] = field(default_factory=dict)  # of the sites that have a journal
    accepted_losses: frozenset[int] = frozenset()  # sites that go on with what is left of theirs
    identity: str = ""  # of the grid, through all its runs
    is_on_a_cluster: bool = False

    @property
    def can_move(self) -> bool:
        """Whether a site may come back on another node."""
        return self.is_on_a_cluster and self.grid.settings.replicas > 0

    @property
    def roll_call(self) -> int:
        """How often a site asks after its copies, and how long it waits for a sign of life."""
        return min(2 * SECOND, self.grid.settings.lease // 8)

    def labels_of(self, peer: int) -> dict[str, str]:
        sites = self.grid.sites
        return dict(sites[peer].node_labels) if peer < len(sites) else {}

    @property
    def peers(self) -> list[int]:
        """Those that have an actor. The real network stands in for the peer that models it."""
        absent = {*self.left, self.grid.network}
        return [peer for peer in range(len(self.grid.names)) if peer not in absent]

    @property
    def sites(self) -> list[int]:
        return [site for site in range(len(self.grid.sites)) if site not in self.left]

    def now(self) -> int:
        return wall_time() - self.epoch

    def place_of(self, peer: int) -> str:
        """Names the peer's actor, and its folder within the state folder."""
        is_site = peer < len(self.grid.sites)
        return site_place(peer) if is_site else f"services/{self.version}-{peer}"


def site_place(site: int) -> str:
    return f"sites/{site}"


def job_id(site: int, serial: int) -> int:
    return serial * MAX_SITES + site


def home_and_serial(job: int) -> tuple[int, int]:
    return job % MAX_SITES, job // MAX_SITES


def job_name(names: list[str], job: int) -> str:
    home, serial = home_and_serial(job)
    return f"{names[home]}-{serial}"
