"""Each partition's nodes, limits and priority."""

from collections.abc import Mapping
from math import ceil
from typing import Any

from .inventory import Inventory, Record, over
from .nodes import Node, Partition
from .slurm_nodes import MIB
from .slurm_scheduler import flags_of, is_multifactor, tier_of

KEYS = {
    *("partitionname", "nodes", "default", "maxtime", "minnodes", "maxnodes", "defmempercpu"),
    *("defmempernode", "priority", "prioritytier", "priorityjobfactor", "tresbillingweights"),
    *("oversubscribe", "exclusive", "preemptmode"),
}


def partitions_of(
    inventory: Inventory, nodes: Mapping[str, Node], counts_memory: bool
) -> dict[str, Partition]:
    records, settings = inventory.partitions, inventory.settings
    weight = settings.count("priorityweightpartition") if is_multifactor(settings) else 0
    highest = max(map(_factor, records.values()), default=1)
    if flags_of(settings) & {"NO_NORMAL_PART", "NO_NORMAL_ALL"} or not highest:
        highest = 1
    defaults = [name for name, record in records.items() if record.is_yes("default")]
    return {
        name: Partition(
            inventory.members[name] | _hosts(record, inventory, nodes),
            _limits(record)
            | (_default_memory(over(settings, record)) if counts_memory else {})
            | {"default": [name] == defaults[-1:], "priority": weight * _factor(record) / highest},
        )
        for name, record in records.items()
    }


def _hosts(record: Record, inventory: Inventory, nodes: Mapping[str, Node]) -> set[str]:
    hosts = set[str]()
    for name in record["nodes"].hosts() if "nodes" in record else ():
        if name.upper() == "ALL":
            hosts.update(nodes)
        elif node_set := inventory.node_sets.get(name):
            listed = node_set["nodes"].hosts() if "nodes" in node_set else []
            hosts.update(nodes if [host.upper() for host in listed] == ["ALL"] else listed)
            feature = node_set.text("features")
            hosts.update(host for host, node in nodes.items() if feature in node.features)
        else:
            hosts.add(name)
    return hosts


def _limits(record: Record) -> dict[str, Any]:
    max_time, min_nodes = record.seconds("maxtime"), record.count("minnodes")
    sharing = record.text("oversubscribe").upper()
    return {
        "max_time": ceil(max_time / 60) * 60 if max_time else None,
        "min_nodes": min_nodes if min_nodes > 1 else None,
        "max_nodes": record.count("maxnodes") or None,
        # sinfo's column may be too narrow for the whole word.
        "exclusive": sharing.startswith("EXCL") or record.text("exclusive").upper() == "NODE",
        "tier": tier_of(record),
    }


def _default_memory(record: Record) -> dict[str, Any]:
    return {
        "memory_per_cpu": record.count("defmempercpu") * MIB or None,
        "memory_per_node": record.count("defmempernode") * MIB or None,
    }


def _factor(record: Record) -> int:
    return record.count("priorityjobfactor", record.count("priority", 1))
