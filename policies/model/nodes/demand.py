"""Works out what a request takes of a node of each type, under its partition's rules.

`fit.py` cuts a request into equal *units*, each of which must lie on one node. This module says how
large a unit is on each type of node, and how many units such a node has room for.

A *pool* is a set of a node's GPUs that is counted separately, as `cluster.py` explains.
"""

from msgspec import Struct

from peergrid.policies.kernel.shape import NodeRange
from peergrid.policies.model.resources import GPU_PARTS, Request
from .cluster import UNLIMITED, Cluster, GpuGroup, NodeType, Partition


class Demand(Struct, frozen=True, gc=False):
    """A request in one partition, before it is cut into units."""

    cluster: Cluster
    # This is the number of the partition.
    number: int
    request: Request
    # This is the job's memory in all, which may come from the partition's default.
    memory: int
    is_whole: bool  # The job takes all the CPUs of each of its nodes.
    takes_all_memory: bool
    # If each task takes whole cores, this is how many tasks there are.
    tasks: int
    # A *piece* is an amount of GPU that must come from a single pool. Each GPU that the job asks
    # for is placed as this many pieces. If the job's shards may be spread over several GPUs, each
    # shard is one piece.
    pieces: int
    # This maps each node type that suits the job to a pair: the size of a piece in each of the
    # type's pools, and how many GPUs the job can have on one such node. The list of sizes is empty
    # if the cluster has no pools.
    gpus: dict[int, tuple[list[int], int]]

    @classmethod
    def of(cls, cluster: Cluster, number: int, request: Request, is_at_home: bool) -> "Demand":
        partition = cluster.partitions[number]
        memory = request.memory or default_memory(request, partition)
        by_default = request.omits_memory and partition.gives_all_memory and not memory
        takes_all_memory = request.all_memory or by_default
        counts_shards = is_at_home and cluster.shares_gpus and request.gpu_shards + request.mps > 0
        pieces = 1
        if counts_shards and partition.spreads_shards:
            pieces = request.gpu_shards or request.mps
        gpus: dict[int, tuple[list[int], int]] = {}
        for n in partition.types:
            if request.features and not request.is_content_with(cluster.types[n].features):
                continue
            if not request.gpus:
                gpus[n] = _NO_GPUS
            elif (found := _gpus_of(cluster, n, request, counts_shards, pieces))[1]:
                gpus[n] = found
        has_threads = partition.one_task_per_core and any(
            cluster.types[n].threads > 1 for n in gpus
        )
        is_exclusive = request.exclusive and not all(cluster.types[n].is_pooled for n in gpus)
        return cls(
            cluster,
            number,
            request,
            0 if takes_all_memory else memory,
            cluster.is_counted or cluster.whole_nodes or partition.exclusive or is_exclusive,
            takes_all_memory,
            request.tasks * has_threads,
            pieces if request.gpus and cluster.pool_count else 0,
            gpus,
        )

    def ranges(self, count: int, most: int) -> list[NodeRange]:
        """Return the ranges of nodes that have room for a unit, if the job has `count` units.

        No node is given more than `most` units.
        """
        cluster, request, found = self.cluster, self.request, []
        partition = cluster.partitions[self.number]
        each_cpus, gpus = -(-request.cpus // count), -(-request.gpus // count)
        each_memory = self.memory // count or partition.memory_per_node or 0
        # Slurm gives default memory for every CPU that a job holds, even if the job asked for fewer
        # CPUs.
        per_cpu = 0 if request.memory else partition.memory_per_cpu or 0
        per_cpu *= self.memory == per_cpu * request.cpus
        for n, (sizes, usable) in self.gpus.items():
            kind, cpus, memory, memory_grain = cluster.types[n], each_cpus, each_memory, 1
            if self.tasks and kind.threads > 1:
                per_task = rounded_up(-(-request.cpus // self.tasks), kind.threads)
                cpus = -(-self.tasks // count) * per_task
            if self.takes_all_memory:
                memory, memory_grain = (0, 1) if kind.memory == UNLIMITED else (1, kind.memory or 1)
            elif per_cpu and kind.threads > 1:
                memory, memory_grain = per_cpu * cpus, per_cpu * kind.threads
            grain = kind.cpus if self.is_whole else _grain(kind, partition, cpus)
            units = min(
                most, (kind.cpus - kind.cpus % grain) // cpus, usable // gpus if gpus else most
            )
            if memory:
                units = min(units, (kind.memory - kind.memory % memory_grain) // memory)
            if units:
                first, end = cluster.first_nodes[n], cluster.first_nodes[n + 1]
                nodes = NodeRange(n, first, end, cluster.ranks[n], units, cpus, memory)
                nodes.round_up(grain, memory_grain)
                if sizes:
                    nodes.use_pools(sizes)
                if cluster.tally_count and (tally := cluster.tally_of(n, self.number)):
                    nodes.use_tally(*tally)
                found.append(nodes)
        return found


_NO_GPUS: tuple[list[int], int] = [], 0


def rounded_up(amount: int, grain: int) -> int:
    return amount + -amount % grain


def default_memory(request: Request, partition: Partition) -> int:
    whole_gpus = 0 if request.gpu_parts else request.gpus
    by_gpu = whole_gpus * (partition.memory_per_gpu or 0)
    return by_gpu or request.cpus * (partition.memory_per_cpu or 0)


def _grain(kind: NodeType, partition: Partition, cpus: int) -> int:
    """Return the *grain* of a node type. A job gets a node's CPUs in multiples of the grain.

    Cores that are kept for the system may leave a socket incomplete. Only a job that takes the
    whole node gets the cores that are left over.
    """
    if not partition.whole_sockets:
        return kind.threads
    socket = kind.cpus // kind.threads // kind.sockets * kind.threads
    return socket if cpus <= socket * kind.sockets else kind.cpus


def _gpus_of(
    cluster: Cluster, number: int, request: Request, counts_shards: bool, pieces: int
) -> tuple[list[int], int]:
    """Return a piece's size in each pool of a node type, and how many GPUs a job can have there."""
    kind, pools = cluster.types[number], cluster.pools[number]
    if not cluster.pool_count:
        return [], kind.gpus * GpuGroup(kind.gpus, kind.gpu_types).is_of(request.gpu_type)
    sizes = []
    for pool in pools:
        size = (cluster.shares_gpus and request.gpu_parts) or GPU_PARTS
        if counts_shards:
            asked = request.gpu_shards or request.mps
            offered = pool.shards if request.gpu_shards else pool.mps
            size = offered and asked // pieces * GPU_PARTS // offered
        sizes.append(size if size <= GPU_PARTS and pool.is_of(request.gpu_type) else 0)
    pairs = zip(pools, sizes, strict=True)
    return sizes, sum(pool.count * GPU_PARTS // size for pool, size in pairs if size) // pieces
