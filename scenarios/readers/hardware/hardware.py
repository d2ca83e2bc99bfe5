"""The `Hardware` that a reader returns, and how single nodes are grouped into node types.

Hardware files and logs both describe nodes one by one, while a scenario lists types of node.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.host_names import fold
from peergrid.scenarios.spec.hardware import MAX_NODES, SHARED_GRES, NodeTypeTable, PartitionTable
from peergrid.scenarios.spec.validation import validated
from .database import Database


@dataclass
class Hardware:
    """A cluster in a scenario's terms, whether it was read from files or inferred from a log.

    If the files list no nodes, `node_types` is empty, and the partitions name no node types.
    """

    node_types: list[NodeTypeTable]
    partitions: list[PartitionTable] = field(default_factory=list)
    scheduler: dict[str, Any] = field(default_factory=dict)  # These are keys of `[scheduler]`.
    notices: list[str] = field(default_factory=list)
    database: Database = field(default_factory=Database)


@dataclass(frozen=True)
class Node:
    """One node. Equal nodes in the same partitions become one node type."""

    cpus: int = 1
    memory: float | None = None
    gpus: int = 0
    gpu_type: str | None = None
    features: tuple[str, ...] = ()
    weight: int | None = None
    # If the GPUs are of several types, this has the count of each.
    gpu_counts: tuple[tuple[str, int], ...] = ()
    shards: tuple[int, ...] = ()  # This and `mps` have a number for each GPU.
    mps: tuple[int, ...] = ()
    threads: int | None = None
    sockets: int | None = None

    def keys(self) -> dict[str, Any]:
        """Returns the keys of a `NodeTypeTable` for nodes like this one."""
        keys = asdict(self)
        if counts := keys.pop("gpu_counts"):
            keys |= {"gpus": dict(counts), "gpu_type": None}
        for key in SHARED_GRES:
            each = list(keys[key])
            keys[key] = each if len(set(each)) > 1 else (sum(each) or None)
        return keys


@dataclass
class ListedPartition:
    """A partition that lists its nodes by name. `keys` has the rest of its `PartitionTable`."""

    hosts: set[str] = field(default_factory=set)
    keys: dict[str, Any] = field(default_factory=dict)


def grouped(
    nodes: Mapping[str, Node], partitions: Mapping[str, ListedPartition], source: str
) -> Hardware:
    """Groups equal nodes in the same partitions into types, which keep the order of `nodes`."""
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
    name: str, node_types: list[str] | None, source: str, /, **keys: Any
) -> PartitionTable:
    keys |= {"name": name, "node_types": node_types}
    return validated(PartitionTable, keys, f"{source}: partition {name!r}")


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Makes names unique by numbering the repeats, as in n, n_2 and n_3."""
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
