"""What a job asks for, and what it gets.

Only `Machine`, the scheduler and the audit look inside these types. Peers and protocols pass them
on.
"""

from msgspec import Struct, structs

Attributes = tuple[tuple[str, str], ...]
# A share says what a job takes of one node. It lists the node's number, and then the job's CPUs,
# whole GPUs and memory there. A *pool* is a set of a node's GPUs that is counted separately. If the
# node has pools, the share goes on to list how many parts of a GPU the job takes from each pool.
NodeShare = tuple[int, ...]
NodeShares = tuple[NodeShare, ...]
# One GPU has this many parts, so that its thirds, sevenths and thousandths are all whole.
GPU_PARTS = 720_720_000


class Request(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What a job asks for.

    Amounts are totals, and sizes are bytes. If `nodes` is set, the totals are spread evenly over
    that many nodes.
    """

    cpus: int
    memory: int = 0
    disk: int = 0
    requires: Attributes = ()
    gpus: int = 0
    gpu_type: str = ""
    nodes: int = 0
    # The job shares no node with another job.
    exclusive: bool = False
    # This names a partition at the site where the job was submitted, which is called its home. If
    # it names several, with commas between them, the job may run in any of them.
    partition: str = ""
    # Each node must have these features. `a&b|c` means both a and b, or else c.
    features: str = ""
    # A heterogeneous job has several components, which start together.
    components: tuple["Request", ...] = ()
    # This many tasks share the job's CPUs.
    tasks: int = 0
    # If the job shares its GPUs with other jobs, it needs this many parts of each.
    gpu_parts: int = 0
    # At the job's home, these counts of Slurm's `shard` and `mps` resources are used instead of
    # `gpu_parts`.
    gpu_shards: int = 0
    mps: int = 0
    # The job asks for all the memory of each of its nodes.
    all_memory: bool = False
    # The job is known to have asked for no memory. This stays false if the job's log simply does
    # not record memory.
    omits_memory: bool = False

    @property
    def gpu_amount(self) -> float:
        """The number of GPUs that the job asks for. A shared GPU counts as a fraction."""
        return self.gpus * self.gpu_parts / GPU_PARTS if self.gpu_parts else self.gpus

    def part(self, cpus: int) -> "Request":
        """A request for that many of the CPUs, with their share of the memory and the disk."""
        memory, disk = (size * cpus // self.cpus for size in (self.memory, self.disk))
        return structs.replace(self, cpus=cpus, memory=memory, disk=disk)

    def is_content_with(self, features: tuple[str, ...]) -> bool:
        """Whether a node with those features suits the job."""
        if self.components:
            return all(component.is_content_with(features) for component in self.components)
        choices = (choice.split("&") for choice in self.features.split("|"))
        return not self.features or any(set(choice) <= set(features) for choice in choices)


class Allocation(Struct, frozen=True, gc=False):
    """What a job has been given."""

    # Slots are whole nodes, or single CPUs where jobs share nodes.
    slots: int
    # This is empty at a site that only counts slots, and does not track which nodes a job gets.
    shares: NodeShares = ()
