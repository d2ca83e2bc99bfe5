"""A site's `node_types` and `partitions`. docs/simulate/nodes.md explains the keys."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)

from peergrid.policies.model.nodes.cluster import GpuGroup
from . import fields
from .energy import WattsTable
from .fields import Count, Name, Period, Several, Table

MAX_NODES = 1_000_000  # with names, at one site
MAX_UNLIKE_GPUS = 1024  # on a node whose GPUs differ in their type or their shards
MAX_SHARDS = 20_000  # of one GPU; finer ones could not be told apart in `GPU_PARTS`
SHARED_GRES = ("shards", "mps")  # the two ways in which Slurm lets jobs share a GPU
_Feature = Annotated[Name, Field(pattern=r"^[^&|]+$")]
_Each = Annotated[Count, Field(le=10**8)]


def _or_else(advice: str) -> WrapValidator:
    """For a key with several forms. One message serves better than one for each form."""

    def check(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValueError:
            raise ValueError(advice) from None

    return WrapValidator(check)


_Gpus = Annotated[
    _Each | dict[Name, Annotated[_Each, Field(ge=1)]],
    _or_else("write a whole number up to 100,000,000, or one for each type: { a100 = 2, t4 = 1 }"),
]
_Shards = Annotated[
    Count | list[Count], _or_else("write the node's total, or a list with a number for each GPU")
]
_DefaultMemory = Annotated[
    Literal["all"] | fields.Size,
    _or_else('write a size, such as "4GiB", or "all"'),
    WithJsonSchema({"type": ["number", "string"], "examples": ["4GiB", "all"]}),
]


class _HardwareTable(Table):
    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        """Kept sweeps are found by the repr, so newer keys are in it only where they are set."""
        yield from super().__repr_args__()
        for key, field in type(self).model_fields.items():
            if not field.repr and getattr(self, key):
                yield key, getattr(self, key)


class NodeTypeTable(_HardwareTable):
    name: Name
    count: Annotated[Several, Field(le=MAX_NODES)] = 1
    names: str | None = None  # of its nodes, such as n[01-40]
    cpus: Annotated[_Each, Field(ge=1)] = 1
    memory: fields.Size | None = None
    gpus: _Gpus = 0
    gpu_type: Name | None = None
    features: list[_Feature] = Field(default_factory=list)
    speed: fields.Speed = 1.0
    weight: Count | None = None
    pooled: bool = Field(default=False, repr=False)  # it stands for nodes of unknown size
    watts: WattsTable | None = Field(default=None, repr=False)
    shards: _Shards | None = Field(default=None, repr=False)
    mps: _Shards | None = Field(default=None, repr=False)
    threads: Several | None = Field(default=None, repr=False)  # the CPUs of each core
    sockets: Several | None = Field(default=None, repr=False)

    @property
    def gpus_by_type(self) -> dict[str, int]:
        """GPUs of no stated type are under the empty name."""
        if isinstance(self.gpus, dict):
            return self.gpus
        return {self.gpu_type or "": self.gpus} if self.gpus else {}

    @property
    def gpu_count(self) -> int:
        return sum(self.gpus_by_type.values())

    @property
    def gpu_groups(self) -> tuple[GpuGroup, ...]:
        """Like GPUs together, in their order. A type with commas answers to each of its names."""
        types = [
            (tuple(filter(None, map(str.strip, name.lower().split(",")))), count)
            for name, count in self.gpus_by_type.items()
        ]
        gpus, stated = self.gpu_count, (self.shards or 0, self.mps or 0)
        if gpus > MAX_UNLIKE_GPUS or not any(stated):
            each = [total // (gpus or 1) for total in stated if isinstance(total, int)]
            return tuple(GpuGroup(count, names, *each) for names, count in types)
        shards, mps = (own if isinstance(own, list) else evenly(own, gpus) for own in stated)
        every = (names for names, count in types for _ in range(count))
        alike = Counter(zip(every, shards, mps, strict=True))
        return tuple(GpuGroup(count, *kind) for kind, count in alike.items())

    @model_validator(mode="before")
    @classmethod
    def _with_a_cpu_for_each_gpu(cls, table: Any) -> Any:
        """Each job takes a core, so with fewer, some GPUs or shards could never be used."""
        if not isinstance(table, dict):
            return table
        jobs = max(_total(table.get("gpus")), _total(table.get("shards")), 1)
        cpus = jobs * max(_total(table.get("threads")), 1)
        return {"cpus": cpus} | table if cpus > 1 else table

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        gpus = self.gpu_count
        for key in ("gpu_type", *SHARED_GRES):
            if getattr(self, key) and not gpus:
                raise ValueError(f"{key} needs gpus, the number on each node")
        if self.gpu_type and isinstance(self.gpus, dict):
            raise ValueError("gpus already names the types: leave out gpu_type")
        are_alike = len(self.gpus_by_type) <= 1
        for key in SHARED_GRES:
            if not (stated := getattr(self, key)):
                continue
            if isinstance(stated, list) and len(stated) != gpus:
                raise ValueError(f"{key} lists {len(stated):,} GPUs, but the node has {gpus:,}")
            if (max(stated) if isinstance(stated, list) else stated / gpus) > MAX_SHARDS:
                raise ValueError(f"{key}: over the limit of {MAX_SHARDS:,} for each GPU")
            are_alike &= isinstance(stated, int) and stated % gpus == 0
        if gpus > MAX_UNLIKE_GPUS and not are_alike:
            raise ValueError(f"over the limit of {MAX_UNLIKE_GPUS:,} unlike GPUs on a node")
        if self.cpus % (self.threads or 1):
            raise ValueError("cpus counts every thread, so it must be a multiple of threads")
        if (self.sockets or 1) * (self.threads or 1) > self.cpus:
            raise ValueError("it has more sockets than cores")
        return self


def evenly(total: int, count: int) -> list[int]:
    """As Slurm spreads a node's shards over its GPUs: the last ones get what is left over."""
    each, left = divmod(total, count)
    return [each] * (count - left) + [each + 1] * left


def _total(value: object) -> int:
    """Of a key that is yet to be checked."""
    if isinstance(value, dict):
        value = list(value.values())
    numbers = value if isinstance(value, list) else [value]
    return sum(number for number in numbers if isinstance(number, int))


class PartitionTable(_HardwareTable):
    name: Name
    node_types: list[Name] | None = None  # by default, all
    default: bool = False
    exclusive: bool = False
    max_time: Period | None = None
    min_nodes: Several | None = None
    max_nodes: Several | None = None
    max_cpus: Several | None = None
    memory_per_cpu: fields.Size | None = None  # for jobs that state no memory
    memory_per_node: _DefaultMemory | None = None
    priority: fields.Number = 0
    tier: fields.Number = 0
    memory_per_gpu: fields.Size | None = Field(default=None, repr=False)
    whole_sockets: bool | None = Field(default=None, repr=False)
    one_task_per_core: bool | None = Field(default=None, repr=False)
    spreads_shards: bool | None = Field(default=None, repr=False)
    oversubscribe: Annotated[Several, Field(le=2**15)] | None = Field(default=None, repr=False)
