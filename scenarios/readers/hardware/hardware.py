"""A cluster's hardware once it is read, whatever told of it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.host_names import fold
from peergrid.scenarios.spec.hardware import MAX_NODES, SHARED_GRES, NodeTypeTable, PartitionTable
from peergrid.scenarios.spec.loading import validated


@dataclass
class Hardware:
    node_types: list[NodeTypeTable]
    partitions: list[PartitionTable] = field(default_factory=list)
    scheduler: dict[str, Any] = field(default_factory=dict)  # keys, as in a scenario
    notices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Node:
    cpus: int = 1
    memory: float | None = None
    gpus: int = 0
    gpu_type: str | None = None
    features: tuple[str, ...] = ()
    weight: int | None = None
    gpu_counts: tuple[tuple[str, int], ...] = ()  # by type, if there are several
    shards: tuple[int, ...] = ()  # by GPU
    mps: tuple[int, ...] = ()
    threads: int | None = None
    sockets: int | None = None

    def keys(self) -> dict[str, Any]:
        """Those of its node type."""
        keys = asdict(self)
        if counts := keys.pop("gpu_counts"):
            keys |= {"gpus": dict(counts), "gpu_type": None}
        for key in SHARED_GRES:
            each = list(keys[key])
            keys[key] = sum(each) or None if len(set(each)) < 2 else each
        return keys


@dataclass
class ListedPartition:
    hosts: set[str] = field(default_factory=set)
    keys: dict[str, Any] = field(default_factory=dict)  # the rest of its table


def grouped(
    nodes: Mapping[str, Node], partitions: Mapping[str, ListedPartition], source: str
) -> Hardware:
    """Like nodes in the same partitions form a type. Types come in the order of `nodes`."""
    if len(nodes) > MAX_NODES:
        raise InputError(f"{source}: {len(nodes):,} nodes; the limit is {MAX_NODES:,}")
    memberships = defaultdict[str, tuple[str, ...]](tuple)
    for name, partition in partitions.items():
        for host in partition.hosts:
            memberships[host] += (name,)
    groups = defaultdict[tuple[Node, tuple[str, ...]], list[str]](list)
    for host, node in nodes.items():
        groups[node, memberships[host]].append(host)
    types, members = [], defaultdict[str, list[str]](list)
    names = distinct(_stem(hosts[0]) for hosts in groups.values())
    for name, ((node, within), hosts) in zip(names, groups.items(), strict=True):
        keys = node.keys() | {"name": name, "count": len(hosts), "names": fold(hosts)}
        types.append(validated(NodeTypeTable, keys, f"{source}: node {hosts[0]}"))
        for partition_name in within:
            members[partition_name].append(name)
    tables = [
        partition_table(name, members[name], source, **partition.keys)
        for name, partition in partitions.items()
        if members[name]
    ]
    return Hardware(types, tables)


def partition_table(
    name: str, node_types: list[str], source: str, /, **keys: Any
) -> PartitionTable:
    keys |= {"name": name, "node_types": node_types}
    return validated(PartitionTable, keys, f"{source}: partition {name!r}")


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Repeats are numbered, as n, n_2 and n_3."""
    used, uses, result = set(taken), Counter[str](), []
    for name in names:
        choice = name
        while choice in used:
            uses[name] += 1
            choice = f"{name}_{uses[name] + 1}"
        used.add(choice)
        result.append(choice)
    return result


def _stem(host: str) -> str:
    return re.split(r"[0-9.]", host)[0].rstrip("-_") or "node"
