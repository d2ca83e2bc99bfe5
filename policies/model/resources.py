"""What a job asks for, and what it gets.

Only `Machine`, the scheduler and the audit look inside these. Peers and protocols pass them on.
"""

from msgspec import Struct, structs

Attributes = tuple[tuple[str, str], ...]
# A node's number; the CPUs, whole GPUs and memory taken of it; and the parts taken of each pool.
NodeShare = tuple[int, ...]
NodeShares = tuple[NodeShare, ...]
GPU_PARTS = 720_720_000  # of one GPU. Thirds, sevenths and thousandths of it are all whole.


class Request(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Amounts are totals. With `nodes`, each of that many nodes gives an even share of them."""

    cpus: int
    memory: int = 0  # bytes
    disk: int = 0
    requires: Attributes = ()
    gpus: int = 0
    gpu_type: str = ""
    nodes: int = 0
    exclusive: bool = False  # it shares no node with another job
    partition: str = ""  # at home; with commas, any of several
    features: str = ""  # of each node: `a&b|c` is both a and b, or else c
    components: tuple["Request", ...] = ()  # of a heterogeneous job, which start together
    tasks: int = 0  # that share its CPUs
    gpu_parts: int = 0  # that it needs of each of its GPUs, if it shares them with other jobs
    gpu_shards: int = 0  # of each of its GPUs. At home this count stands in for `gpu_parts`.
    mps: int = 0  # likewise
    all_memory: bool = False  # it asks for all that each of its nodes has
    omits_memory: bool = False  # it is known to have asked for none, which a log need not tell

    @property
    def gpu_amount(self) -> float:
        """Its GPUs, with one that it shares counted as a fraction."""
        return self.gpus * self.gpu_parts / GPU_PARTS if self.gpu_parts else self.gpus

    def part(self, cpus: int) -> "Request":
        """That many of its CPUs, with their share of the rest."""
        memory, disk = (size * cpus // self.cpus for size in (self.memory, self.disk))
        return structs.replace(self, cpus=cpus, memory=memory, disk=disk)

    def is_content_with(self, features: tuple[str, ...]) -> bool:
        if self.components:
            return all(component.is_content_with(features) for component in self.components)
        choices = (choice.split("&") for choice in self.features.split("|"))
        return not self.features or any(set(choice) <= set(features) for choice in choices)


class Allocation(Struct, frozen=True, gc=False):
    slots: int  # whole nodes, or single CPUs where nodes are shared
    shares: NodeShares = ()  # none where it is enough to count slots
