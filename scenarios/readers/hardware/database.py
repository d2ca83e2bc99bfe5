"""What Slurm's database says of a cluster, apart from its jobs and its scheduler's keys.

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
    """A reservation from one change to the next. It may state its nodes, its CPUs, or both."""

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
    has_local_times: bool = False  # Some date states no zone, and the scenario names none.
    collection: Collection | None = None
