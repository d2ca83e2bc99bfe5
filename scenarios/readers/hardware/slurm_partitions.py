"""Each partition's nodes, limits and priority."""

import re
from collections.abc import Mapping
from math import ceil
from typing import Any

from .inventory import Inventory, Stanza, over
from .nodes import ListedPartition, Node
from .slurm_nodes import MIB, allocates_sockets, select_options
from .slurm_scheduler import flags_of, is_multifactor, tier_of

KEYS = {
    *("partitionname", "nodes", "default", "maxtime", "minnodes", "maxnodes", "defmempercpu"),
    *("defmempernode", "priority", "prioritytier", "priorityjobfactor", "tresbillingweights"),
    *("oversubscribe", "exclusive", "preemptmode", "defmempergpu", "selecttypeparameters"),
}
_FORCED = 4  # the jobs that may share a CPU under a bare OverSubscribe=FORCE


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
            | _sharing(stanza, settings)
            | (_default_memory(over(settings, stanza), inventory) if counts_memory else {})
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
    return {
        "max_time": ceil(max_time / 60) * 60 if max_time else None,
        "min_nodes": min_nodes if min_nodes > 1 else None,
        "max_nodes": stanza.count("maxnodes") or None,
        "tier": tier_of(stanza),
    }


def _sharing(stanza: Stanza, settings: Stanza) -> dict[str, Any]:
    """How its jobs take CPUs and shards. A partition may choose cores or sockets for itself."""
    sharing, jobs_per_cpu = stanza.text("oversubscribe").upper(), 1
    if sharing.startswith("FORC"):  # sinfo's column may be too narrow for the whole word
        if not (forced := re.fullmatch(r"FORCE?(?::([0-9]{1,9}))?", sharing)):
            raise stanza["oversubscribe"].error("should be like FORCE or FORCE:2")
        jobs_per_cpu = int(forced[1] or _FORCED)
    has_own_unit = any(word.startswith(("cr_core", "cr_socket")) for word in select_options(stanza))
    return {
        "exclusive": sharing.startswith("EXCL") or stanza.text("exclusive").upper() == "NODE",
        "oversubscribe": jobs_per_cpu if jobs_per_cpu > 1 else None,
        "whole_sockets": allocates_sockets(stanza if has_own_unit else settings) or None,
        "one_task_per_core": "cr_one_task_per_core" in select_options(settings) or None,
        "spreads_shards": "multiple_sharing_gres_pj" in select_options(settings) or None,
    }


def _default_memory(stanza: Stanza, inventory: Inventory) -> dict[str, Any]:
    """With no default, a job gets all of it. Only slurm.conf tells that memory is counted."""
    per_cpu, per_node = stanza.count("defmempercpu") * MIB, stanza.count("defmempernode") * MIB
    is_all = inventory.is_configured and not (per_cpu or per_node)
    return {
        "memory_per_cpu": per_cpu or None,
        "memory_per_node": "all" if is_all else per_node or None,
        "memory_per_gpu": stanza.count("defmempergpu") * MIB or None,
    }


def _factor(stanza: Stanza) -> int:
    return stanza.count("priorityjobfactor", stanza.count("priority", 1))
