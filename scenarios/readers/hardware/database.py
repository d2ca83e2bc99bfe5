"""A cluster's node events, reservations and past use, as Slurm's database records them.

Times are seconds since 1970. `scenarios/setup/recorded.py` puts them on the scenario's clock.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from peergrid.scenarios.readers.collected import Collection


class NodeEvent(NamedTuple):
    """A span in which Slurm started no job on a node. It has no end if it was still open."""

    start: float
    end: float | None
    node: str


class RecordedReservation(NamedTuple):
    """A span in which a reservation did not change.

    The record may state the reservation's nodes, its number of CPUs, or both.
    """

    name: str
    start: float
    end: float | None
    nodes: tuple[str, ...]
    cpus: int


@dataclass
class Database:
    events: list[NodeEvent] = field(default_factory=list)
    reservations: list[RecordedReservation] = field(default_factory=list)
    # This is the billed CPU time of each user and account when sshare was run, after its decay.
    use: dict[tuple[str, str], float] = field(default_factory=dict)
    # This is true if some date has no time zone, and the scenario does not name a time zone either.
    has_local_times: bool = False
    collection: Collection | None = None
