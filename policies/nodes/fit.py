"""How a request fits a cluster: in which partition, on which kinds of node, and in what units."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec import Struct, structs

from peergrid.policies.kernel.node_profile import NodeProfile
from peergrid.policies.kernel.shape import NodeRange, Shape
from peergrid.policies.resources import NodeShares, Request
from .cluster import Cluster, NodeType, Partition


class Fit(Struct, frozen=True, eq=False, gc=False):
    cluster: Cluster
    shapes: list[Shape]  # one for each component
    partition: Partition
    group: int  # of that partition
    nodes: int  # the fewest that it can take
    cpus: int  # the fewest too: whole nodes may have more
    most_cpus: int
    speed: float  # of the slowest node that suits it
    is_whole: bool = False  # It takes all of each node's CPUs.
    asked: tuple[int, int] | None = None  # CPUs and GPUs, if its units were rounded up

    def fits_without(self, down: tuple[int, ...]) -> bool:
        """Whether it could start on an empty cluster that has those nodes down."""
        return _empty(self.cluster, down).fits(self.shapes, 0, 1)

    def trimmed(self, shares: NodeShares) -> NodeShares:
        """A job needs room for whole units, and reserves those. It takes only what it asked for."""
        if self.asked is None:
            return shares
        extra_cpus = 0 if self.is_whole else sum(share[1] for share in shares) - self.asked[0]
        extra_gpus = sum(share[2] for share in shares) - self.asked[1]
        return tuple(
            (node, cpus - (place < extra_cpus), gpus - (place < extra_gpus), memory)
            for place, (node, cpus, gpus, memory) in enumerate(shares)
        )


@lru_cache(maxsize=8192)
def fits_of(cluster: Cluster, request: Request, home: int) -> list[Fit]:
    """One for each partition that can take the request, the most suitable first.

    Of those that it names, that is the highest tier. Otherwise it is the default one, or else the
    lowest tier, since higher ones are for owners. Then comes wasting no GPUs, and then size.
    """
    if request.components:
        return _together(cluster, [fits_of(cluster, part, home) for part in request.components])
    named = cluster.partitions_named(home, request.partition) if request.partition else ()
    found = (_fit(cluster, n, request) for n in named or range(len(cluster.partitions)))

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
    """The component with the least choice of nodes chooses first."""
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


def _fit(cluster: Cluster, number: int, request: Request) -> Fit | None:
    partition = cluster.partitions[number]
    kinds = {n: cluster.types[n] for n in partition.types if _suits(cluster.types[n], request)}
    if request.cpus > (partition.max_cpus or request.cpus):
        return None
    if all(kind.is_pooled for kind in kinds.values()):
        request = structs.replace(request, nodes=0, exclusive=False)
    memory = request.memory or request.cpus * (partition.memory_per_cpu or 0)
    is_whole = cluster.is_counted or cluster.whole_nodes or partition.exclusive or request.exclusive
    for spread in _spreads(request, memory, partition, list(kinds.values())):
        count = spread or request.gpus or request.cpus
        cpus, gpus = -(-request.cpus // count), -(-request.gpus // count)
        unit = cpus, gpus, memory // count or partition.memory_per_node or 0
        most = 1 if spread else count
        room = {n: units for n, kind in kinds.items() if (units := _units(kind, unit, most))}
        if sum(kinds[n].count * units for n, units in room.items()) < count:
            continue
        nodes, most_nodes = (-(-count // units(room.values())) for units in (max, min))
        if not (partition.min_nodes or nodes) <= nodes <= (partition.max_nodes or nodes):
            continue
        # Every node gives a CPU, even if the job asks for fewer CPUs than nodes.
        asked = max(request.cpus, count) if spread else cpus * count
        is_even = (cpus * count, gpus * count) == (asked, request.gpus)
        exact = None if is_even else (asked, request.gpus)
        ranges = [_range(cluster, n, room[n], is_whole) for n in sorted(room)]
        shape = Shape(unit, count, ranges, is_loose=not spread)
        sizes = [kinds[n].cpus for n in room]
        in_all = sum(kinds[n].cpus * kinds[n].count for n in room)
        whole = max(asked, nodes * min(sizes)), min(in_all, most_nodes * max(sizes))
        speed = min(kinds[n].speed for n in room)
        taken = whole if is_whole else (asked, asked)
        group = cluster.groups[number]
        return Fit(cluster, [shape], partition, group, nodes, *taken, speed, is_whole, exact)
    return None


def _suits(kind: NodeType, request: Request) -> bool:
    if request.gpus and not (kind.gpus and request.gpu_type in ("", *kind.gpu_types)):
        return False
    return request.is_content_with(kind.features)


def _spreads(
    request: Request, memory: int, partition: Partition, kinds: Sequence[NodeType]
) -> Iterator[int]:
    """The numbers of nodes to try in turn. 0 is wherever there is room, unit by unit."""
    if request.nodes or (request.cpus == 1 and request.gpus <= 1):
        yield request.nodes or 1
        return
    widest = min(request.cpus, sum(kind.count for kind in kinds))
    is_by_node = (partition.max_nodes or widest) < widest or (
        partition.memory_per_node and not memory
    )
    if request.gpus or is_by_node:
        amounts = request.cpus, request.gpus, memory
        sizes = ((kind.cpus, kind.gpus or 1, kind.memory or 1) for kind in kinds)
        fewest = {max(-(-a // b) for a, b in zip(amounts, size, strict=True)) for size in sizes}
        yield from sorted(fewest)
    if not is_by_node:
        yield 0


def _units(kind: NodeType, unit: tuple[int, int, int], most: int) -> int:
    cpus, gpus, memory = unit
    by_gpus, by_memory = kind.gpus // gpus if gpus else most, kind.memory // (memory or 1)
    return min(most, kind.cpus // cpus, by_gpus, by_memory if memory else most)


def _range(cluster: Cluster, kind: int, most: int, is_whole: bool) -> NodeRange:
    first, end = cluster.first_nodes[kind : kind + 2]
    grain = cluster.types[kind].cpus if is_whole else 1
    return NodeRange(kind, first, end, cluster.ranks[kind], most, grain)


@lru_cache(maxsize=64)
def _empty(cluster: Cluster, down: tuple[int, ...]) -> NodeProfile:
    return NodeProfile.of(cluster.capacity_without(down), 0)
