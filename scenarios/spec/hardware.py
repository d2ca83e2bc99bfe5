"""The keys of a site's `node_types` and `partitions`.

The readers of hardware files and of logs produce these same tables, so all hardware passes the same
checks. docs/simulate/nodes.md explains how the keys work together.
"""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from peergrid.policies.model.nodes.cluster import GpuGroup
from . import fields
from .energy import WattsTable
from .fields import Count, Name, Period, Several, SparseTable, Table

MAX_NODES = 1_000_000  # This is the most nodes that one site's node types may add up to.
# This is the most GPUs that a node may have if its GPUs differ in type or in number of shards.
MAX_UNLIKE_GPUS = 1024
# This is the most shards that one GPU may have. A fraction of a GPU is counted in `GPU_PARTS`,
# which is too coarse to tell finer shards apart.
MAX_SHARDS = 20_000
SHARED_GRES = ("shards", "mps")  # These are Slurm's two ways for jobs to share a GPU.
_Feature = Annotated[Name, Field(pattern=r"^[^&|]+$")]
_Each = Annotated[Count, Field(le=10**8)]


def _or_else(advice: str) -> WrapValidator:
    """Gives a key that has several forms one error message, in place of one for each form."""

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
    fields.number_or_text("size", "4GiB", "all"),
]


class NodeTypeTable(SparseTable):
    """Nodes of one kind. See docs/simulate/nodes.md."""

    name: Name
    """The type's name."""
    count: Annotated[Several, Field(le=MAX_NODES)] = 1
    """How many such nodes the site has."""
    names: str | None = None
    """The nodes' host names, such as `"n[01-40]"`. By default, they are the type's name and a
    number."""
    cpus: Annotated[_Each, Field(ge=1)] = 1
    """The CPUs of each node, where each thread counts as one. A node with GPUs has, by default, a
    core for each GPU or shard."""
    memory: fields.Size | None = None
    """The memory of each node. By default, it is the site's `memory_per_node`."""
    gpus: _Gpus = 0
    """The GPUs of each node: a number, or one for each type, as in `{ a100 = 2, t4 = 1 }`."""
    gpu_type: Name | None = None
    """The type of all the node's GPUs, in any letter case. If several names are given, with commas
    between them, a job may ask for the GPUs by any of those names."""
    features: list[_Feature] = Field(default_factory=list)
    """The features that a job may ask for. The site's `attributes` that are true count as features
    too."""
    speed: fields.Speed = 1.0
    """Multiplies the site's `speed` on these nodes."""
    weight: Count | None = None
    """Nodes of the lowest weight are taken first. By default, a node's weight is its number of
    GPUs."""
    pooled: bool = Field(default=False, repr=False)
    """Whether each node stands for several nodes of unknown size. A job's `nodes` and `exclusive`
    are ignored if only pooled nodes suit the job."""
    watts: WattsTable | None = Field(default=None, repr=False)
    """The power that each node draws, in place of the site's `watts`."""
    shards: _Shards | None = Field(default=None, repr=False)
    """The shards into which Slurm divides the node's GPUs: a total that is spread evenly, or a list
    with a number for each GPU."""
    mps: _Shards | None = Field(default=None, repr=False)
    """The MPS shares of the node's GPUs, given like `shards`."""
    threads: Several | None = Field(default=None, repr=False)
    """The CPUs of each core, by default 1. Jobs never share a core."""
    sockets: Several | None = Field(default=None, repr=False)
    """The sockets of each node, by default 1."""

    @property
    def gpus_by_type(self) -> dict[str, int]:
        """The number of GPUs of each type. GPUs of no stated type are under the name `""`."""
        if isinstance(self.gpus, dict):
            return self.gpus
        return {self.gpu_type or "": self.gpus} if self.gpus else {}

    @property
    def gpu_count(self) -> int:
        return sum(self.gpus_by_type.values())

    @property
    def gpu_groups(self) -> tuple[GpuGroup, ...]:
        """The node's GPUs, grouped where they are alike. A type with commas has several names."""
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
        """Sets the default of `cpus` to one core for each GPU or shard.

        Each job takes a core, so a node with fewer cores could not use all its GPUs.
        """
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
    """Spreads a node's shards over its GPUs as Slurm does: the last GPUs get the remainder."""
    each, left = divmod(total, count)
    return [each] * (count - left) + [each + 1] * left


def _total(value: object) -> int:
    """Adds up the whole numbers in a value that has not been checked yet, and ignores the rest."""
    if isinstance(value, dict):
        value = list(value.values())
    numbers = value if isinstance(value, list) else [value]
    return sum(number for number in numbers if isinstance(number, int))


class PartitionTable(SparseTable):
    """A set of nodes with limits of its own. A job runs within one partition. See
    docs/simulate/nodes.md."""

    name: Name
    """The partition's name."""
    node_types: list[Name] | None = None
    """The names of the node types in the partition. By default, the partition has all the site's
    node types."""
    default: bool = False
    """Whether a job that names no partition goes here, if it fits."""
    exclusive: bool = False
    """Whether its jobs take whole nodes."""
    max_time: Period | None = None
    """The longest time limit that a job may have."""
    min_nodes: Several | None = None
    """The fewest nodes that a job may take."""
    max_nodes: Several | None = None
    """The most nodes that a job may take."""
    max_cpus: Several | None = None
    """The most CPUs that a job may take."""
    memory_per_cpu: fields.Size | None = None
    """The memory for each CPU of a job that states no memory. It overrides `memory_per_node`."""
    memory_per_node: _DefaultMemory | None = None
    """The memory on each node for a job that states no memory. With `"all"`, a job takes all the
    memory of its nodes, but only if the job is known to have asked for no memory."""
    priority: fields.Number = 0
    """A number that is added to the static priority of the partition's jobs."""
    tier: fields.Number = 0
    """Jobs of a higher tier go first, under any `order`. Where tiers differ, the tiers alone decide
    which job may preempt which."""
    memory_per_gpu: fields.Size | None = Field(default=None, repr=False)
    """The memory for each GPU of a job that states no memory. It overrides `memory_per_cpu` and
    `memory_per_node`."""
    whole_sockets: bool | None = Field(default=None, repr=False)
    """Whether a job's CPUs on each node are rounded up to whole sockets."""
    one_task_per_core: bool | None = Field(default=None, repr=False)
    """Whether each task of a job is rounded up to whole cores."""
    spreads_shards: bool | None = Field(default=None, repr=False)
    """Whether a job's shards or MPS shares on a node may be spread over several of that node's
    GPUs."""
    oversubscribe: Annotated[Several, Field(le=2**15)] | None = Field(default=None, repr=False)
    """How many of the partition's jobs may hold the same CPU at once. Where jobs take whole nodes,
    it is how many may hold the same node."""


class AddedNodesTable(Table):
    """Nodes that are added to the site's stated, read or inferred hardware. See
    docs/simulate/hardware.md."""

    like: Name | None = None
    """A node type, a node's name, or a partition whose nodes are alike. The new nodes are copies
    of those, and join the same partitions. It may be left out if all the site's nodes are alike."""
    count: Annotated[int, fields.NOT_A_FLAG, Field(ge=-MAX_NODES, le=MAX_NODES)] = 1
    """How many nodes are added. It may be 0, and a negative count takes such nodes away."""
    cpus: Annotated[_Each, Field(ge=1)] | None = None
    """The CPUs of each new node, if they differ."""
    memory: fields.Size | None = None
    """The memory of each new node, if it differs."""
    gpus: _Gpus | None = None
    """The GPUs of each new node, if they differ."""
    gpu_type: Name | None = None
    """The type of the new nodes' GPUs, if it differs."""
    features: list[_Feature] | None = None
    """The features of the new nodes, if they differ."""
    speed: fields.Speed | None = None
    """The speed of the new nodes, if it differs."""


def as_added_nodes(value: Any) -> list[Any]:
    """Expands the short forms of `add_nodes`, which are a single table and a plain count."""
    if isinstance(value, list):
        return value
    return [value if isinstance(value, dict) else {"count": value}]
