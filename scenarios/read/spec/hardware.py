"""A site's `node_types` and `partitions`. docs/nodes.md explains the keys."""

from typing import Annotated

from pydantic import Field

from . import fields
from .fields import Count, Name, Period, Positive, Several, Table

MAX_NODES = 1_000_000  # with names, at one site


class NodeTypeTable(Table):
    name: Name
    count: Annotated[Several, Field(le=MAX_NODES)] = 1
    names: str | None = None  # of its nodes, such as n[01-40]
    cpus: Several = 1
    memory: fields.Size | None = None
    gpus: Count = 0
    gpu_type: Name | None = None
    features: list[Name] = Field(default_factory=list)
    speed: Positive = 1.0
    weight: Count | None = None


class PartitionTable(Table):
    name: Name
    node_types: list[Name] | None = None  # by default, all
    default: bool = False
    exclusive: bool = False
    max_time: Period | None = None
    min_nodes: Several | None = None
    max_nodes: Several | None = None
    max_cpus: Several | None = None
    memory_per_cpu: fields.Size | None = None  # for jobs that state no memory
    memory_per_node: fields.Size | None = None
    priority: fields.Number = 0
    tier: fields.Number = 0
