"""Each partition's nodes, limits and priority."""

from collections.abc import Mapping
from math import ceil
from typing import Any

from .inventory import Inventory, Stanza, over
from .nodes import ListedPartition, Node
from .slurm_nodes import MIB
from .slurm_scheduler import flags_of, is_multifactor, tier_of

KEYS = {
    *("partitionname", "nodes", "default", "maxtime", "minnodes", "maxnodes", "defmempercpu"),
    *("defmempernode", "priority", "prioritytier", "priorityjobfactor", "tresbillingweights"),
    *("oversubscribe", "exclusive", "preemptmode"),
}


def partitions_of(
    inventory: Inventory, nodes: Mapping[str, Node], counts_memory: bool
) -> dict[str, ListedPartition]:
    stanzas, settings = inventory.partitions, inventory.settings
    weight = settings.count("priorityweightpartition") if is_multifactor(settings) else 0
    highest = max(map(_factor, stanzas.values()), default=1)
    if flags_of(settings) & {"NO_NORMAL_PART", "NO_NORMAL_ALL"} or not highest:
        highest = 1
    defaults = [name for name, stanza in stanzas.items() if stanza.is_yes("default")]
    return {
        name: ListedPartition(
            inventory.members[name] | _hosts(stanza, inventory, nodes),
            _limits(stanza)
            | (_default_memory(over(settings, stanza)) if counts_memory else {})
            | {"default": [name] == defaults[-1:], "priority": weight * _factor(stanza) / highest},
        )
        for name, stanza in stanzas.items()
    }


def _hosts(stanza: Stanza, inventory: Inventory, nodes: Mapping[str, Node]) -> set[str]:
    hosts = set[str]()
    for name in stanza["nodes"].hosts() if "nodes" in stanza else ():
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


def _limits(stanza: Stanza) -> dict[str, Any]:
    max_time, min_nodes = stanza.seconds("maxtime"), stanza.count("minnodes")
    sharing = stanza.text("oversubscribe").upper()
    return {
        "max_time": ceil(max_time / 60) * 60 if max_time else None,
        "min_nodes": min_nodes if min_nodes > 1 else None,
        "max_nodes": stanza.count("maxnodes") or None,
        # sinfo's column may be too narrow for the whole word.
        "exclusive": sharing.startswith("EXCL") or stanza.text("exclusive").upper() == "NODE",
        "tier": tier_of(stanza),
    }


def _default_memory(stanza: Stanza) -> dict[str, Any]:
    return {
        "memory_per_cpu": stanza.count("defmempercpu") * MIB or None,
        "memory_per_node": stanza.count("defmempernode") * MIB or None,
    }


def _factor(stanza: Stanza) -> int:
    return stanza.count("priorityjobfactor", stanza.count("priority", 1))
