"""What a job asks for, and what it gets.

Only `Machine`, the scheduler and the audit look inside these. Peers and protocols pass them on.
"""

from msgspec import Struct

Attributes = tuple[tuple[str, str], ...]


class Request(Struct, frozen=True, array_like=True, gc=False):
    cpus: int
    memory: int = 0  # bytes, over all its nodes
    disk: int = 0
    requires: Attributes = ()

    def part(self, cpus: int) -> "Request":
        """That many of its CPUs, with their share of the rest."""
        memory, disk = (size * cpus // self.cpus for size in (self.memory, self.disk))
        return Request(cpus, memory, disk, self.requires)


class Allocation(Struct, frozen=True, gc=False):
    """A site's nodes are alike, so it is enough to count them."""

    slots: int  # whole nodes, or single CPUs where nodes are shared
