"""A site's `node_types` and `partitions`. docs/nodes.md explains the keys."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from . import fields
from .energy import WattsTable
from .fields import Count, Name, Period, Several, Table

MAX_NODES = 1_000_000  # with names, at one site
_Feature = Annotated[Name, Field(pattern=r"^[^&|]+$")]
_Each = Annotated[Count, Field(le=10**8)]


class NodeTypeTable(Table):
    name: Name
    count: Annotated[Several, Field(le=MAX_NODES)] = 1
    names: str | None = None  # of its nodes, such as n[01-40]
    cpus: Annotated[_Each, Field(ge=1)] = 1
    memory: fields.Size | None = None
    gpus: _Each = 0
    gpu_type: Name | None = None
    features: list[_Feature] = Field(default_factory=list)
    speed: fields.Speed = 1.0
    weight: Count | None = None
    pooled: bool = Field(default=False, repr=False)  # it stands for nodes of unknown size
    watts: WattsTable | None = Field(default=None, repr=False)  # kept sweeps are found by the repr

    @model_validator(mode="before")
    @classmethod
    def _with_a_cpu_for_each_gpu(cls, table: Any) -> Any:
        """Each job takes a CPU, so with fewer, some GPUs could never be used."""
        has_gpus = (
            isinstance(table, dict) and isinstance(table.get("gpus"), int) and table["gpus"] > 0
        )
        return {"cpus": table["gpus"]} | table if has_gpus else table

    @model_validator(mode="after")
    def _has_gpus_of_its_type(self) -> Self:
        if self.gpu_type and not self.gpus:
            raise ValueError("gpu_type needs gpus, the number on each node")
        return self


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
