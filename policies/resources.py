"""What a job asks for, and what it gets.

Only `Machine`, the scheduler and the audit look inside these. Peers and protocols pass them on.
"""

from msgspec import Struct, structs

Attributes = tuple[tuple[str, str], ...]
NodeShare = tuple[int, int, int, int]  # a node's number, and the CPUs, GPUs and memory taken of it
NodeShares = tuple[NodeShare, ...]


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
    tasks: int = 0  # that share its CPUs. Only a real batch system is told.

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
