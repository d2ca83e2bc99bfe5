"""What a site has, and what a job would take of it.

Hubs and brokers get a copy of each site's `Machine`, so they judge whether a job fits by the same
rules as the site itself. A machine knows nothing of what is running now.
"""

from collections.abc import Collection, Iterable

from msgspec import Struct, structs

from peergrid.policies.model.nodes.cluster import Cluster
from peergrid.policies.model.nodes.fit import Fit, fits_of
from peergrid.policies.model.sbatch.naming import Naming
from peergrid.policies.model.shares.agreement import Agreement
from . import matching
from .admission import Admission, Bound, Size
from .job import Job
from .resources import GPU_PARTS, Attributes, NodeShares, Request
from .timebase import NEVER


class Machine(Struct, frozen=True, array_like=True):
    """A site's hardware, with the terms on which it admits jobs.

    Capacity is counted in *slots*, which are whole nodes, or single CPUs where jobs share nodes. If
    the machine has a `cluster`, that describes its nodes, and the sizes of a node here are only
    means.
    """

    nodes: int
    cpus_per_node: int = 1
    speed: float = 1.0
    whole_nodes: bool = True
    # None means that memory is not stated, and so is never a limit.
    memory_per_node: int | None = None
    disk: int | None = None
    attributes: Attributes = ()
    admission: Admission | None = None
    # This is the price of one CPU for one second.
    price: float = 0.0
    cluster: Cluster | None = None
    # Only a site of a live grid has this.
    naming: Naming | None = None

    @property
    def agreement(self) -> Agreement | None:
        return self.admission.agreement if self.admission else None

    @property
    def cpus(self) -> int:
        return self.cluster.cpus if self.cluster else self.nodes * self.cpus_per_node

    @property
    def most_cpus_per_node(self) -> int:
        """The most CPUs that jobs can hold on one node at once."""
        return max(self.cluster.slots_by_type) if self.cluster else self.cpus_per_node

    @property
    def gpus(self) -> int:
        return self.cluster.gpus if self.cluster else 0

    @property
    def top_speed(self) -> float:
        return (
            self.speed * max(kind.speed for kind in self.cluster.types)
            if self.cluster
            else self.speed
        )

    @property
    def named_nodes(self) -> Cluster | None:
        """The cluster, if it matters which nodes a job gets."""
        return self.cluster if self.cluster and not self.whole_nodes else None

    @property
    def slots(self) -> int:
        if self.whole_nodes:
            return self.nodes
        return self.cluster.slots if self.cluster else self.cpus

    @property
    def cpus_per_slot(self) -> int:
        return self.cpus_per_node if self.whole_nodes else 1

    @property
    def slots_per_node(self) -> int:
        return 1 if self.whole_nodes else self.cpus_per_node

    def slots_without(self, nodes: int, named: Collection[int]) -> int:
        """Return the number of slots that are up while some nodes are down.

        A site with named nodes goes by `named`, which has the numbers of the nodes that are down.
        Any other site goes by `nodes`, which is their count.
        """
        if cluster := self.named_nodes:
            return cluster.slots - sum(cluster.slots_by_node[node] for node in named)
        return max(0, self.slots - nodes * self.slots_per_node)

    def can_run(self, job: Job) -> bool:
        return self.width(job) is not None

    def obstacle(self, job: Job) -> str | None:
        """Return why a live site cannot give the job what its sbatch options name, or None."""
        return self.naming.obstacle(job) if self.naming else None

    def can_run_on(self, job: Job, slots: int, down: Collection[int]) -> bool:
        """Whether the job fits while only `slots` slots are up, and the nodes `down` are down."""
        if (width := self.width(job)) is None or width > slots:
            return False
        if not (down and self.cluster and (fit := self.fit(job))):
            return True
        return fit.fits_without(tuple(down))

    def fit(self, job: Job) -> Fit | None:
        """How the job fits the most suitable partition that takes it.

        This is None if no partition takes it, or if the site has no cluster.
        """
        for fit in self._fits_within_limits(job) if self.cluster else ():
            # A node's speed counts as at least 1 here, so that slow nodes alone never put a job
            # over the time limit.
            limit, speed = fit.partition.max_time, max(fit.speed, 1)
            if self.naming and not self.naming.offers(fit.partition.name, job):
                continue
            if limit is not None and self.admission and self.admission.lifts_time_limits(job):
                return fit
            if limit is not None and job.terms and not job.has_time_limit:
                if job.terms.limit == "default":
                    return fit
                continue
            if limit is None or job.asked_of(self._at_speed(job, job.estimate, speed)) <= limit:
                return fit
        return None

    def width(self, job: Job) -> int | None:
        """The slots that a plan must find for the job, or None if it can never run here."""
        request = job.request
        if self.naming and self.naming.obstacle(job):
            return None
        if self.cluster:
            return self._width_in_cluster(job)
        nodes = -(-request.cpus // self.cpus_per_node)
        if nodes > self.nodes or request.gpus:
            return None
        if (request.features or request.components) and not request.is_content_with(
            self.features()
        ):
            return None
        if (request.memory or request.disk or request.requires) and not self._provides(
            request, nodes
        ):
            return None
        width = nodes if self.whole_nodes else request.cpus
        if not self.whole_nodes and self.memory_per_node:
            # Each CPU comes with its share of the node's memory, so memory is never overbooked.
            width = max(width, -(-request.memory * self.cpus_per_node // self.memory_per_node))
        if self.admission and self._exceeded(job, None, width):
            return None
        return None if (job.terms or self.admission) and not self._agrees(job, width) else width

    def size(self, job: Job, fit: Fit | None, width: int) -> Size:
        """Return the amounts that caps count for a job that takes `width` slots.

        Slow nodes do not add to the job's time, since the job did not choose them.
        """
        cpus, parts = width * self.cpus_per_slot, job.request.components or (job.request,)
        time = job.asked_of(self._at_speed(job, job.estimate, max(fit.speed, 1) if fit else 1))
        if job.terms and not job.has_time_limit:
            time = NEVER if job.terms.limit == "unlimited" else 0
        return {
            "jobs": 1,
            "cpus": cpus,
            "gpus": sum(part.gpus * (part.gpu_parts or GPU_PARTS) for part in parts),
            "nodes": fit.nodes if fit else -(-cpus // self.cpus_per_node),
            "time": time,
        }

    def barred_by(self, job: Job) -> Bound | None:
        """The limit that keeps a job from ever running here, if the site could otherwise run it."""
        if not (self.admission and self.admission.accounting) or self.can_run(job):
            return None
        bare = self.without_accounting()
        width = bare.width(job)
        return None if width is None else self._exceeded(job, bare.fit(job), width)

    def without_accounting(self) -> "Machine":
        admission = self.admission and structs.replace(self.admission, accounting=None)
        return structs.replace(self, admission=admission)

    def _fits_within_limits(self, job: Job) -> list[Fit]:
        assert self.cluster
        fits = fits_of(self.cluster, job.request, job.home)
        if not (self.admission and self.admission.accounting):
            return fits
        allowed = (
            self._on_few_nodes(job, fit)
            for fit in fits
            if not self._exceeded(job, fit, fit.nodes if self.whole_nodes else fit.cpus)
        )
        return [fit for fit in allowed if fit]

    def _on_few_nodes(self, job: Job, fit: Fit) -> Fit | None:
        """Return a fit that keeps the job within its caps on nodes, or None if there is none.

        If `fit` could spread the job over too many nodes, the result has a fixed number of nodes.
        """
        assert self.admission and self.cluster
        shape = fit.shapes[0]
        if self.whole_nodes or job.request.components or not shape.is_loose:
            return fit
        widest = min(shape.count, self.nodes)
        most = min([widest, *self.admission.most_nodes(job, fit.partition.name)])
        if most == widest:
            return fit
        for nodes in range(fit.nodes, most + 1):
            for even in fits_of(self.cluster, structs.replace(job.request, nodes=nodes), job.home):
                if even.partition == fit.partition and not self._exceeded(job, even, even.cpus):
                    return even
        return None

    def _exceeded(self, job: Job, fit: Fit | None, width: int) -> Bound | None:
        """Return a cap of its QOS or association that the job would exceed even alone, or None."""
        if not (self.admission and self.admission.accounting):
            return None
        partition = fit.partition.name if fit else ""
        return self.admission.exceeded(job, partition, self.size(job, fit, width))

    def memory_use(self, running: Iterable[Request]) -> float:
        """The share of all memory that those requests take, or 0 if memory is not stated."""
        memory = (self.memory_per_node or 0) * self.nodes
        return sum(request.memory for request in running) / memory if memory else 0.0

    def features(self) -> tuple[str, ...]:
        """The features that every node has."""
        return tuple(name for name, value in self.attributes if value == "true")

    def facts(self) -> matching.Facts:
        """Return the values that requirements and ranks can read as `site.NAME`."""
        hardware = {"nodes": self.nodes, "cpus": self.cpus, "speed": self.speed}
        hardware |= {"price": self.price} | ({"gpus": self.gpus} if self.cluster else {})
        sizes = {"memory_per_node": self.memory_per_node, "disk": self.disk}
        stated = {name: matching.typed(text) for name, text in self.attributes}
        return hardware | {name: size for name, size in sizes.items() if size is not None} | stated

    def rank(self, job: Job, forecasts: matching.Facts) -> float:
        """How much the job wants this site."""
        return matching.rank(job.terms.rank, job, {**forecasts, **self.facts()}) if job.terms else 0

    def cost(self, job: Job) -> int:
        """Return the most that the job can cost here, in millionths of the unit of money.

        That is the cost of its whole estimate, since the job is stopped at its estimate.
        """
        return round(self.price * job.request.cpus * self.duration(job, job.estimate))

    def duration(self, job: Job, at_home: int, shares: NodeShares = ()) -> int:
        """Convert the time `at_home`, which is at the job's own speed, to a time at this site."""
        speed = self.speed * self._node_speed(job, shares) if self.cluster else self.speed
        return at_home if job.speed == speed else round(at_home * job.speed / speed) or 1

    def work_done(self, job: Job, served: int, shares: NodeShares) -> int:
        """Convert the run time `served` at this site to a time at the job's own speed."""
        return int(served * self.speed * self._node_speed(job, shares) / job.speed)

    def _node_speed(self, job: Job, shares: NodeShares) -> float:
        """Return the speed of the job's nodes, or if it has none yet, the slowest it could get."""
        if not (self.cluster and self.cluster.has_speeds):
            return 1.0
        if shares:
            return self.cluster.speed_of(share[0] for share in shares)
        return fit.speed if (fit := self.fit(job)) else 1.0

    def _at_speed(self, job: Job, at_home: int, node_speed: float) -> int:
        speed = self.speed * node_speed
        return at_home if job.speed == speed else round(at_home * job.speed / speed) or 1

    def _width_in_cluster(self, job: Job) -> int | None:
        fit, request = self.fit(job), job.request
        if fit is None or (
            (request.disk or request.requires) and not self._has_disk_and_attributes(request)
        ):
            return None
        width, most = (fit.nodes,) * 2 if self.whole_nodes else (fit.cpus, fit.most_cpus)
        return None if (job.terms or self.admission) and not self._agrees(job, most) else width

    def _agrees(self, job: Job, width: int) -> bool:
        """Whether the site's admission and the job's own terms both let it run here."""
        admission = self.admission
        if admission and not admission.has_room(job, width, self.duration(job, job.estimate)):
            return False
        if job.terms and job.terms.budget is not None and self.cost(job) > job.terms.budget:
            return False
        sides = (job.terms and job.terms.requirements, admission and admission.requirements)
        return all(matching.matches(side, job, self.facts()) for side in sides if side)

    def _provides(self, request: Request, nodes: int) -> bool:
        has_memory = self.memory_per_node is None or request.memory <= nodes * self.memory_per_node
        return has_memory and self._has_disk_and_attributes(request)

    def _has_disk_and_attributes(self, request: Request) -> bool:
        has_disk = self.disk is None or request.disk <= self.disk
        return has_disk and all(wanted in self.attributes for wanted in request.requires)
