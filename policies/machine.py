"""What a site has, and what a job would take of it."""

from msgspec import Struct

from policies.job import Attributes, Job


class Machine(Struct, frozen=True, array_like=True):
    """Capacity is counted in *slots*: whole nodes, or single CPUs where nodes are shared."""

    nodes: int
    cpus_per_node: int = 1
    speed: float = 1.0
    whole_nodes: bool = True
    memory_per_node: int | None = None  # None: not stated, so never a limit
    disk: int | None = None
    attributes: Attributes = ()

    @property
    def cpus(self) -> int:
        return self.nodes * self.cpus_per_node

    @property
    def slots(self) -> int:
        return self.nodes if self.whole_nodes else self.cpus

    @property
    def cpus_per_slot(self) -> int:
        return self.cpus_per_node if self.whole_nodes else 1

    def width(self, job: Job) -> int | None:
        """The slots that the job takes, or None if this machine can never run it."""
        nodes = -(-job.cpus // self.cpus_per_node)
        if nodes > self.nodes:
            return None
        if (job.memory or job.disk or job.requires) and not self._provides(job, nodes):
            return None
        if self.whole_nodes:
            return nodes
        if self.memory_per_node:
            # Each CPU comes with its share of the node's memory, so memory is never overbooked.
            return max(job.cpus, -(-job.memory * self.cpus_per_node // self.memory_per_node))
        return job.cpus

    def duration(self, job: Job, at_home: int) -> int:
        """How long work takes here that takes `at_home` at the job's own speed."""
        if job.speed == self.speed:
            return at_home
        return round(at_home * job.speed / self.speed) or 1

    def _provides(self, job: Job, nodes: int) -> bool:
        return (
            (self.memory_per_node is None or job.memory <= nodes * self.memory_per_node)
            and (self.disk is None or job.disk <= self.disk)
            and all(wanted in self.attributes for wanted in job.requires)
        )
