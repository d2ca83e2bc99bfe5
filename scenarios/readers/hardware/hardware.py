"""A cluster's hardware once it is read, whatever told of it."""

from dataclasses import dataclass, field
from typing import Any

from peergrid.scenarios.spec.hardware import NodeTypeTable, PartitionTable


@dataclass
class Hardware:
    node_types: list[NodeTypeTable]
    partitions: list[PartitionTable] = field(default_factory=list)
    scheduler: dict[str, Any] = field(default_factory=dict)  # keys, as in a scenario
    notices: list[str] = field(default_factory=list)
