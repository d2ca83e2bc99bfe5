"""What a site has, and what a job would take of it."""

from collections.abc import Iterable

from msgspec import Struct

from peergrid.policies.shares.agreement import Agreement
from . import matching
from .admission import Admission
from .job import Job
from .resources import Attributes, Request


class Machine(Struct, frozen=True, array_like=True):
    """Capacity is counted in *slots*: whole nodes, or single CPUs where nodes are shared."""

    nodes: int
    cpus_per_node: int = 1
    speed: float = 1.0
    whole_nodes: bool = True
    memory_per_node: int | None = None  # None: not stated, so never a limit
    disk: int | None = None
    attributes: Attributes = ()
    admission: Admission | None = None
    price: float = 0.0  # of a CPU-second

    @property
    def agreement(self) -> Agreement | None:
        return self.admission.agreement if self.admission else None

    @property
    def cpus(self) -> int:
        return self.nodes * self.cpus_per_node

    @property
    def slots(self) -> int:
        return self.nodes if self.whole_nodes else self.cpus

    @property
    def cpus_per_slot(self) -> int:
        return self.cpus_per_node if self.whole_nodes else 1

    @property
    def slots_per_node(self) -> int:
        return 1 if self.whole_nodes else self.cpus_per_node

    def can_run(self, job: Job) -> bool:
        return self.width(job) is not None

    def width(self, job: Job) -> int | None:
        """The slots that a plan must find for the job, or None if it can never run here."""
        request = job.request
        nodes = -(-request.cpus // self.cpus_per_node)
        if nodes > self.nodes:
            return None
        if (request.memory or request.disk or request.requires) and not self._provides(
            request, nodes
        ):
            return None
        width = nodes if self.whole_nodes else request.cpus
        if not self.whole_nodes and self.memory_per_node:
            # Each CPU comes with its share of the node's memory, so memory is never overbooked.
            width = max(width, -(-request.memory * self.cpus_per_node // self.memory_per_node))
        return None if (job.terms or self.admission) and not self._agrees(job, width) else width

    def memory_use(self, running: Iterable[Request]) -> float:
        memory = (self.memory_per_node or 0) * self.nodes
        return sum(request.memory for request in running) / memory if memory else 0.0

    def facts(self) -> matching.Facts:
        """What expressions can ask of the site."""
        hardware = {"nodes": self.nodes, "cpus": self.cpus, "speed": self.speed}
        hardware["price"] = self.price
        sizes = {"memory_per_node": self.memory_per_node, "disk": self.disk}
        stated = {name: matching.typed(text) for name, text in self.attributes}
        return hardware | {name: size for name, size in sizes.items() if size is not None} | stated

    def rank(self, job: Job, forecasts: matching.Facts) -> float:
        """How much the job wants this site."""
        return matching.rank(job.terms.rank, job, {**forecasts, **self.facts()}) if job.terms else 0

    def cost(self, job: Job) -> int:
        """The most that the job can cost here, in millionths: it is stopped at its estimate."""
        return round(self.price * job.request.cpus * self.duration(job, job.estimate))

    def duration(self, job: Job, at_home: int) -> int:
        """How long work takes here that takes `at_home` at the job's own speed."""
        if job.speed == self.speed:
            return at_home
        return round(at_home * job.speed / self.speed) or 1

    def _agrees(self, job: Job, width: int) -> bool:
        admission = self.admission
        if admission and not admission.has_room(job, width, self.duration(job, job.estimate)):
            return False
        if job.terms and job.terms.budget is not None and self.cost(job) > job.terms.budget:
            return False
        sides = (job.terms and job.terms.requirements, admission and admission.requirements)
        return all(matching.matches(side, job, self.facts()) for side in sides if side)

    def _provides(self, request: Request, nodes: int) -> bool:
        return (
            (self.memory_per_node is None or request.memory <= nodes * self.memory_per_node)
            and (self.disk is None or request.disk <= self.disk)
            and all(wanted in self.attributes for wanted in request.requires)
        )
