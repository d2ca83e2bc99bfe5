"""How a request fits a cluster: in which partition, on which types of node, and in what units.

A request is cut into equal *units*, each of which must lie on one node. A `Shape` gives the number
of units, and the nodes that can take them. If the shape is *loose*, a node takes as many units as
it has room for. Otherwise each node takes one unit. A fit does not depend on what is running, so
fits are cached.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import gcd

from msgspec import Struct, structs

from peergrid.policies.kernel import CPUS, GPUS, POOLS
from peergrid.policies.kernel.node_profile import NodeProfile
from peergrid.policies.kernel.shape import NodeRange, Shape
from peergrid.policies.model.resources import GPU_PARTS, NodeShares, Request
from .cluster import Cluster, Partition
from .demand import Demand, rounded_up


class Fit(Struct, frozen=True, eq=False, gc=False):
    """One way for a request to run in one partition."""

    cluster: Cluster
    # There is one shape for each component of the job.
    shapes: list[Shape]
    partition: Partition
    # This is the number of the partition's group. Partitions that share nodes are one group.
    group: int
    # These are the fewest nodes and CPUs that the job can take. Rounding up on each node may give
    # the job as many as `most_cpus`.
    nodes: int
    cpus: int
    most_cpus: int
    # This is the speed of the slowest node that suits the job.
    speed: float
    # If the request did not divide evenly into units, these are the CPUs and GPUs that the job
    # asked for, and `trimmed` removes the surplus. If each task takes whole cores, the CPU count
    # here is 0, which tells `trimmed` to remove no CPUs.
    asked: tuple[int, int] | None = None

    def fits_without(self, down: tuple[int, ...]) -> bool:
        """Whether the job could start on an empty cluster while the nodes `down` are down."""
        return _empty(self.cluster, down).fits(self.shapes, 0, 1)

    def trimmed(self, shares: NodeShares) -> NodeShares:
        """Return the shares without the CPUs and GPUs that rounding up the units added.

        A job needs room for whole units, and reserves those, but it takes only what it asked for.
        """
        if self.asked is None:
            return shares
        shape, (cpus, gpus) = self.shapes[0], self.asked
        by_kind = {nodes.kind: nodes for nodes in shape.ranges}
        extra_gpus, trimmed = sum(share[GPUS] for share in shares) - gpus, []
        for place, share in enumerate(map(list, shares)):
            nodes = by_kind.get(int(self.cluster.type_of[share[0]]))
            if nodes and cpus and place < nodes.cpus * shape.count - cpus:
                share[CPUS] = rounded_up(nodes.cpus - 1, nodes.grain)
                if nodes.tally:
                    share[nodes.tally] = share[CPUS]
            if place < extra_gpus:
                share[GPUS] -= 1
                pools = range(POOLS, POOLS + self.cluster.pool_count)
                for pool in [pool for pool in pools if share[pool]][-1:]:
                    share[pool] -= GPU_PARTS
            trimmed.append(tuple(share))
        return tuple(trimmed)


@lru_cache(maxsize=8192)
def fits_of(cluster: Cluster, request: Request, home: int) -> list[Fit]:
    """A fit for each partition that can take the request, with the most suitable first.

    Among partitions that the request names, the highest tier is the most suitable. If it names
    none, the default partition comes first, and then the lowest tier, since a higher tier is
    usually meant for the group that owns the nodes. Ties go to a partition that has nodes without
    GPUs, and then to the one with the most suitable nodes.
    """
    if request.components:
        return _together(cluster, [fits_of(cluster, part, home) for part in request.components])
    named = cluster.partitions_named(home, request.partition) if request.partition else ()
    numbers = named or range(len(cluster.partitions))
    found = (_fit(Demand.of(cluster, n, request, home == cluster.site)) for n in numbers)

    def preference(fit: Fit) -> tuple[float, ...]:
        has_gpus = all(cluster.types[kind].gpus for kind in fit.partition.types)
        size, tier = fit.shapes[0].nodes, fit.partition.tier
        return (
            (-tier, has_gpus, -size)
            if named
            else (not fit.partition.default, tier, has_gpus, -size)
        )

    fits = [fit for fit in found if fit]
    return sorted(fits, key=preference) if len(fits) > 1 else fits


def _together(cluster: Cluster, components: Sequence[list[Fit]]) -> list[Fit]:
    """Combine the best fit of each component of a heterogeneous job into one fit.

    The component with the fewest suitable nodes is placed first. The result is an empty list if the
    components cannot all run at once.
    """
    if not all(components):
        return []
    each = sorted((fits[0] for fits in components), key=lambda f: f.shapes[0].nodes)
    limit = min(filter(None, (fit.partition.max_time for fit in each)), default=None)
    whole = Fit(
        cluster,
        [fit.shapes[0] for fit in each],
        structs.replace(components[0][0].partition, max_time=limit),
        components[0][0].group,
        sum(fit.nodes for fit in each),
        sum(fit.cpus for fit in each),
        sum(fit.most_cpus for fit in each),
        min(fit.speed for fit in each),
    )
    return [whole] if whole.fits_without(()) else []


def _fit(demand: Demand) -> Fit | None:
    cluster, request = demand.cluster, demand.request
    partition = cluster.partitions[demand.number]
    if request.cpus > (partition.max_cpus or request.cpus):
        return None
    for count, is_loose in _cuts(demand):
        ranges = demand.ranges(count, count if is_loose else 1)
        if sum([(one.end - one.first) * one.most for one in ranges]) < count:
            continue
        room = [one.most for one in ranges]
        nodes, most_nodes = -(-count // max(room)), -(-count // min(room))
        if not (partition.min_nodes or nodes) <= nodes <= (partition.max_nodes or nodes):
            continue
        cpus, gpus = -(-request.cpus // count), -(-request.gpus // count)
        whole_gpus = 0 if request.gpu_parts and cluster.shares_gpus else gpus
        spreads_load = partition.oversubscribe > 1
        shape = Shape(count, ranges, whole_gpus, gpus * demand.pieces, is_loose, spreads_load)
        # Every node gives a CPU, even if the job asks for fewer CPUs than nodes.
        asked = cpus * count if is_loose else max(request.cpus, count)
        is_even = (cpus * count, gpus * count) == (asked, request.gpus)
        exact = None if is_even else (0 if demand.tasks else asked, request.gpus)
        kinds = [cluster.types[one.kind] for one in ranges]
        if demand.is_whole:
            sizes = [kind.cpus for kind in kinds]
            least, most = max(asked, nodes * min(sizes)), most_nodes * max(sizes)
        else:
            least, most = _cpus_taken(shape, ranges, asked, bool(demand.tasks))
        most = min(most, sum([kind.cpus * kind.count for kind in kinds]))
        group, speed = cluster.groups[demand.number], min([kind.speed for kind in kinds])
        return Fit(cluster, [shape], partition, group, nodes, least, most, speed, exact)
    return None


def _cpus_taken(
    shape: Shape, ranges: Sequence[NodeRange], asked: int, is_by_task: bool
) -> tuple[int, int]:
    """Return the fewest and the most CPUs that a job can hold, after rounding up on each node."""
    units, count = {(one.cpus, one.grain) for one in ranges}, shape.count
    if shape.is_loose:
        grain = gcd(*(grain for _, grain in units))
        fewest = rounded_up(count * min(units)[0], grain)
        # If CPUs alone decide how many units a node takes, only the last node's CPUs are rounded
        # up.
        is_tight = len(units) == 1 and grain % ranges[0].cpus == 0
        if is_tight and not (shape.gpus or shape.pieces or any(one.memory for one in ranges)):
            return fewest, fewest
        return fewest, count * max(rounded_up(*unit) for unit in units)
    fewer = 0 if is_by_task else ranges[0].cpus * count - asked  # These nodes give a CPU less.
    full = [rounded_up(cpus, grain) for cpus, grain in units]
    trimmed = [rounded_up(cpus - 1, grain) for cpus, grain in units]
    least, most = (of(full) * (count - fewer) + of(trimmed) * fewer for of in (min, max))
    return least, most


def _cuts(demand: Demand) -> Iterator[tuple[int, bool]]:
    """Yield the ways to cut a request, in the order in which to try them.

    Each way is a number of units, and whether one node may take several of the units.
    """
    cluster, request, memory = demand.cluster, demand.request, demand.memory
    kinds = [cluster.types[number] for number in demand.gpus]
    nodes = 0 if all(kind.is_pooled for kind in kinds) else request.nodes
    if nodes or (request.cpus == 1 and request.gpus <= 1):
        yield nodes or 1, False
        return
    partition = cluster.partitions[demand.number]
    widest = min(request.cpus, sum(kind.count for kind in kinds))
    is_by_node = (partition.max_nodes or widest) < widest or (
        partition.memory_per_node and not memory
    )
    if request.gpus or is_by_node:
        fewest = set()
        for kind, (_, gpus) in zip(kinds, demand.gpus.values(), strict=True):
            per_task = rounded_up(-(-request.cpus // (demand.tasks or 1)), kind.threads)
            amounts = demand.tasks * per_task or request.cpus, request.gpus, memory
            sizes = kind.cpus, gpus or 1, kind.memory or 1
            fewest.add(max(-(-a // b) for a, b in zip(amounts, sizes, strict=True)))
        yield from ((nodes, False) for nodes in sorted(fewest))
    if is_by_node:
        return
    threads = gcd(*(kind.threads for kind in kinds))
    # If each unit is one whole core, no threads are wasted.
    if threads > 1 and not (request.gpus or demand.tasks):
        yield -(-request.cpus // threads), True
    yield request.gpus or demand.tasks or request.cpus, True


@lru_cache(maxsize=64)
def _empty(cluster: Cluster, down: tuple[int, ...]) -> NodeProfile:
    return NodeProfile.of(cluster.capacity_without(down), 0)
