"""Builds a site's `Cluster`, which is its nodes and partitions as its scheduler sees them.

The names of nodes are kept beside the cluster, since the scheduler knows nodes by number. A mistake
in the scenario raises ValueError with the key and the cause, and the caller adds which file and
table that key is in.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from peergrid.peers.grid import SiteSpec
from peergrid.policies.model.nodes.cluster import UNLIMITED, Cluster, GpuGroup, NodeType, Partition
from peergrid.policies.model.timebase import from_seconds
from peergrid.scenarios.errors import unknown
from peergrid.scenarios.readers.hardware.hardware import Hardware
from peergrid.scenarios.readers.host_names import expand
from peergrid.scenarios.spec.hardware import MAX_NODES, NodeTypeTable, PartitionTable
from peergrid.scenarios.spec.schema import SiteTable
from .expanded import SiteNames

_Names = tuple[str, ...]


def build_cluster(
    number: int, table: SiteTable, hardware: Hardware, whole_nodes: bool, sites: SiteNames
) -> Cluster:
    """Build the cluster of the site with that number.

    A site that states no partitions gets one unnamed partition, which has all the site's nodes.
    """
    kinds = [kind.name for kind in hardware.node_types]
    _check_distinct("node_types", kinds)
    _check_distinct("partitions", [partition.name for partition in hardware.partitions])
    numbers = {name: number for number, name in enumerate(kinds)}
    partitions = tuple(_partition(partition, numbers) for partition in hardware.partitions)
    return Cluster(
        number,
        tuple(_node_type(kind, table) for kind in hardware.node_types),
        partitions or (Partition("", tuple(numbers.values())),),
        whole_nodes,
        _partition_map(number, table, [partition.name for partition in partitions], sites),
    )


def node_names(hardware: Hardware) -> tuple[str, ...]:
    """Return the name of every node, in the order of their numbers."""
    if (count := sum(kind.count for kind in hardware.node_types)) > MAX_NODES:
        raise ValueError(f"node_types: {count:,} nodes; the limit is {MAX_NODES:,}")
    names = [name for kind in hardware.node_types for name in names_of(kind)]
    _check_distinct("node_types", names, "nodes")
    return tuple(names)


def nodes_named(text: str, cluster: Cluster | None, names: Sequence[str]) -> tuple[int, ...]:
    """Return the numbers of the nodes in a list such as `n[1-4],gpu`.

    The name of a node type or of a partition stands for all of its nodes.
    """
    if cluster is None:
        raise ValueError("node_names: the site has no node_types, so its nodes have no names")
    numbers = {name: [number] for number, name in enumerate(names)}
    for number, kind in enumerate(cluster.types):
        numbers.setdefault(kind.name, (cluster.type_of == number).nonzero()[0].tolist())
    for partition in filter(lambda partition: partition.name, cluster.partitions):
        nodes = np.isin(cluster.type_of, partition.types).nonzero()[0]
        numbers.setdefault(partition.name, nodes.tolist())
    try:
        wanted = expand(text)
    except ValueError as error:
        raise ValueError(f"node_names: {error}") from None
    for name in wanted or [text]:
        if name not in numbers:
            raise ValueError(f"node_names: {unknown('node', name, numbers)}")
    return tuple(sorted({node for name in wanted for node in numbers[name]}))


def pooled_cluster(sites: Sequence[SiteSpec], shares_gpus: bool) -> Cluster:
    """Pool all the sites' nodes into one cluster, for the policy `ideal`.

    All nodes that have the same GPU types and features are merged into one large node.
    """
    cpus = Counter[tuple[_Names, _Names]]()
    gpus = defaultdict[tuple[_Names, _Names], Counter[_Names]](Counter)
    for machine in (site.machine for site in sites if site.machine.nodes):
        plain = NodeType("", 1, machine.cpus, features=machine.features())
        for kind in machine.cluster.types if machine.cluster else (plain,):
            key = kind.gpu_types, kind.features
            cpus[key] += kind.count * kind.cpus
            for group in kind.gpu_groups:
                gpus[key][group.types] += kind.count * group.count
    types = tuple(
        NodeType(
            "",
            1,
            cpus[key],
            UNLIMITED,
            gpus[key].total(),
            *key,
            gpu_groups=tuple(GpuGroup(count, names) for names, count in gpus[key].items()),
        )
        for key in cpus
    )
    return Cluster(0, types, (Partition("", tuple(range(len(types)))),), shares_gpus=shares_gpus)


def _node_type(kind: NodeTypeTable, site: SiteTable) -> NodeType:
    memory = site.memory_per_node if kind.memory is None else kind.memory
    everywhere = (name for name, value in site.attributes.items() if value == "true")
    gpus, groups = kind.gpu_count, kind.gpu_groups
    return NodeType(
        kind.name,
        kind.count,
        kind.cpus,
        UNLIMITED if memory is None else round(memory),
        gpus,
        tuple(dict.fromkeys(name for group in groups for name in group.types)),
        tuple(sorted({*kind.features, *everywhere})),
        kind.speed,
        # By default a node weighs more the more GPUs it has, so that jobs without GPUs take other
        # nodes first.
        gpus if kind.weight is None else kind.weight,
        kind.pooled,
        groups,
        kind.threads or 1,
        kind.sockets or 1,
    )


def names_of(kind: NodeTypeTable) -> list[str]:
    if kind.names is None:
        stem = f"{kind.name}-" if kind.name[-1].isdigit() else kind.name
        return [f"{stem}{number}" for number in range(1, kind.count + 1)]
    try:
        names = expand(kind.names)
    except ValueError as error:
        raise ValueError(f"node_types.{kind.name}.names: {error}") from None
    if len(names) != kind.count:
        raise ValueError(
            f"node_types.{kind.name}: it has {len(names):,} names: set count = {len(names)}"
        )
    return names


def _partition(table: PartitionTable, numbers: dict[str, int]) -> Partition:
    keys = table.model_dump(exclude={"node_types"}, exclude_none=True)
    names = numbers if table.node_types is None else table.node_types
    for name in names:
        if name not in numbers:
            raise ValueError(f"partitions.{table.name}: {unknown('node type', name, numbers)}")
    if table.memory_per_node == "all":
        keys |= {"gives_all_memory": True, "memory_per_node": None}
    keys |= {
        k: round(size) for k, size in keys.items() if k.startswith("memory") and size is not None
    }
    keys["max_time"] = table.max_time and from_seconds(table.max_time)
    return Partition(types=tuple(sorted({numbers[name] for name in names})), **keys)


def _partition_map(
    number: int, table: SiteTable, partitions: Sequence[str], sites: SiteNames
) -> tuple[tuple[int, str, str], ...]:
    """Return `partition_map` as rows of (home, partition at that home, partition at this site).

    A key of the map is either `HOME/PARTITION`, or a bare partition, which applies to every other
    home. If both forms match a job, `HOME/PARTITION` wins.
    """
    mapped: dict[tuple[int, str], str] = {}
    for key, ours in sorted((table.partition_map or {}).items(), key=lambda pair: "/" in pair[0]):
        if ours not in partitions:
            raise ValueError(f"partition_map: {unknown('partition', ours, partitions)}")
        home, _, theirs = key.rpartition("/")
        others = {site for some in sites.numbers.values() for site in some} - {number}
        homes = sites.find(home, f"site.{table.name}.partition_map") if home else sorted(others)
        mapped |= {(site, theirs): ours for site in homes}
    return tuple((*theirs, ours) for theirs, ours in mapped.items())


def _check_distinct(key: str, names: Sequence[str], what: str = "of them") -> None:
    for name, uses in Counter(names).most_common(1):
        if uses > 1:
            raise ValueError(f"{key}: {uses} {what} are named {name!r}: rename one")
