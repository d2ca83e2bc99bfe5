"""Turns Slurm's settings into a scenario's scheduler keys and partitions.

A setting that is absent has its default from Slurm 23.11 and later.
"""

import re
from collections.abc import Mapping
from math import ceil
from typing import Any

from peergrid.policies.model import units
from peergrid.scenarios.spec.fields import MAX_SECONDS
from .hardware import ListedPartition, Node
from .inventory import Inventory, Stanza, over
from .slurm_nodes import MIB, allocates_sockets, select_options

_WEEK = 7 * 86400
_PREEMPTIONS = {"suspend": "suspend", "requeue": "requeue", "cancel": "requeue"}
_RESOURCES = ("cpu", "mem", "node", "gres/gpu")
_BILLING_RULES = {"MAX_TRES_GRES": "max-plus-gpus", "MAX_TRES": "max"}
_FAIRSHARE_MODES = {"DEPTH_OBLIVIOUS": "depth-oblivious", "NO_FAIR_TREE": "classic"}
_UNNORMALIZED = {
    "NO_NORMAL_QOS": "qos",
    "NO_NORMAL_ASSOC": "association",
    "NO_NORMAL_TRES": "resources",
}

PARTITION_KEYS = {
    "partitionname",
    "nodes",
    "default",
    "maxtime",
    "minnodes",
    "maxnodes",
    "defmempercpu",
    "defmempernode",
    "priority",
    "prioritytier",
    "priorityjobfactor",
    "tresbillingweights",
    "oversubscribe",
    "exclusive",
    "preemptmode",
    "defmempergpu",
    "selecttypeparameters",
}
_FORCED = 4  # This many jobs may share a CPU under a bare OverSubscribe=FORCE.


def scheduler_of(inventory: Inventory) -> dict[str, Any]:
    """Returns the keys of `[scheduler]` that imitate this cluster's configuration."""
    settings = inventory.settings
    options = settings.options("schedulerparameters")
    is_builtin = "builtin" in settings.text("schedulertype").lower()
    tested = options.count("bf_max_job_test", options.count("max_job_bf")) or 500
    keys = {
        "preset": "slurm",
        "allocate": "nodes" if _is_linear(settings) else "cpus",
        "order": "priority" if _is_multifactor(settings) else "fcfs",
        "backfill": "none" if is_builtin or options.text("bf_interval") == "-1" else "easy",
        "depth": tested,
        "lookahead": tested,
        "window": (options.count("bf_window") or 1440) * 60,
        "backfill_interval": options.count("bf_interval") or 30,
        "gpu_weight": 0,
        "preempt": next(
            (_PREEMPTIONS[mode] for mode in preempt_modes(inventory) if mode in _PREEMPTIONS),
            "none",
        ),
    }
    keys |= _if_set({"lookahead_per_user": options.count("bf_max_job_user")})
    keys |= _if_set(_of_partitions(inventory))
    return keys | (_priority(settings) if _is_multifactor(settings) else {})


def _is_multifactor(settings: Stanza) -> bool:
    """Tells whether jobs are ordered by weighted priority.

    Weighted priority is Slurm's default, but without any weights it is the same as the order of
    submission.
    """
    if stated := settings.text("prioritytype"):
        return "multifactor" in stated.lower()
    return any(key.startswith("priorityweight") for key in settings)


def counts_memory(settings: Stanza) -> bool:
    """Tells whether memory is a consumable resource."""
    without_memory = {"cr_cpu", "cr_core", "cr_socket"}
    words = set(map(str.lower, settings.words("selecttypeparameters")))
    return any("memory" in word for word in words) or not (
        words & without_memory or _is_linear(settings)
    )


def _flags_of(settings: Stanza) -> set[str]:
    return set(map(str.upper, settings.words("priorityflags")))


def _tier_of(partition: Stanza) -> int:
    return partition.count("prioritytier", partition.count("priority", 1))


def preempt_modes(inventory: Inventory) -> list[str]:
    """Returns the PreemptMode of each partition below the highest tier, from the lowest up."""
    if "partition_prio" not in inventory.settings.text("preempttype").lower():
        return []
    stanzas = sorted(inventory.partitions.values(), key=_tier_of)
    lower = [stanza for stanza in stanzas if _tier_of(stanza) < _tier_of(stanzas[-1])]
    stated = (
        stanza.words("preemptmode") or inventory.settings.words("preemptmode") for stanza in lower
    )
    return [
        next((word for word in map(str.lower, words) if word in _PREEMPTIONS), "off")
        for words in stated
    ]


def is_weighed(resource: str) -> bool:
    """Tells whether the simulator models this trackable resource (TRES) of Slurm."""
    return resource in _RESOURCES or resource.startswith("gres/gpu:")


def _weights(stanza: Stanza, key: str) -> dict[str, float]:
    """Reads a list such as `CPU=1,Mem=0.25G`.

    Slurm's weight for memory is for each MiB. It is converted to a weight for each GiB.
    """
    weights = {}
    for resource, value in stanza.options(key).items():
        match = re.fullmatch(r"(?i)(-?(?:\d{1,10}\.?\d*|\.\d+))([KMGTP]?)", value.text)
        if not match:
            raise value.error("should be a number")
        weight, unit = float(match[1]), match[2].upper()
        if resource == "mem":
            weights["memory"] = weight * 2**30 / units.size(f"1{unit}", units.SLURM)
        elif is_weighed(resource):
            weights[resource.removeprefix("gres/")] = weight / units.size(
                f"1{unit}", units.SLURM_COUNT
            )
    return weights


def partition_qos(inventory: Inventory) -> dict[str, str]:
    return {name: qos for name, own in inventory.partitions.items() if (qos := own.text("qos"))}


def _of_partitions(inventory: Inventory) -> dict[str, Any]:
    stanzas, flags = inventory.partitions.items(), _flags_of(inventory.settings)
    billing = {
        name: {key: max(price, 0) for key, price in _weights(stanza, "tresbillingweights").items()}
        or {"cpu": 0}
        for name, stanza in stanzas
        if stanza.text("tresbillingweights")
    }
    return {
        "partition_qos": partition_qos(inventory),
        "partition_billing": billing,
        "billing_rule": next(
            (rule for flag, rule in _BILLING_RULES.items() if flag in flags), None
        ),
    }


def _if_set(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value}


def _is_linear(settings: Stanza) -> bool:
    return "linear" in settings.text("selecttype").lower()


def _priority(settings: Stanza) -> dict[str, Any]:
    max_age = settings.seconds("prioritymaxage", _WEEK)
    size = settings.count("priorityweightjobsize")
    flags = _flags_of(settings)
    resources = _weights(settings, "priorityweighttres")
    if "memory" in resources and not flags & {"NO_NORMAL_TRES", "NO_NORMAL_ALL"}:
        # Here the weight applies to the job's fraction of the partition's memory, so the conversion
        # to GiB is undone.
        resources["memory"] /= 1024
    optional = {
        "dampening": settings.count("fairsharedampeningfactor"),
        "unnormalized": [
            term for flag, term in _UNNORMALIZED.items() if flags & {flag, "NO_NORMAL_ALL"}
        ],
    }
    return _if_set(optional) | {
        "weights": {
            "static": 1,
            "age": settings.count("priorityweightage") * 3600 / max_age if max_age else 0,
            "size": -size if settings.is_yes("priorityfavorsmall") else size,
            "fairshare": settings.count("priorityweightfairshare"),
            "qos": settings.count("priorityweightqos"),
            "association": settings.count("priorityweightassoc"),
            **_if_set({"resources": resources}),
        },
        "max_age": max_age or _WEEK,
        # A half-life of 0 means that use is never forgotten.
        "half_life": settings.seconds("prioritydecayhalflife", _WEEK) or MAX_SECONDS,
        "fairshare": next(
            (mode for flag, mode in _FAIRSHARE_MODES.items() if flag in flags), "tree"
        ),
    }


def partitions_of(
    inventory: Inventory, nodes: Mapping[str, Node], counts_memory: bool
) -> dict[str, ListedPartition]:
    """Returns each partition with its nodes, limits and priority."""
    stanzas, settings = inventory.partitions, inventory.settings
    weight = settings.count("priorityweightpartition") if _is_multifactor(settings) else 0
    highest = max(map(_factor, stanzas.values()), default=1)
    if _flags_of(settings) & {"NO_NORMAL_PART", "NO_NORMAL_ALL"} or not highest:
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
        "tier": _tier_of(stanza),
    }


def _sharing(stanza: Stanza, settings: Stanza) -> dict[str, Any]:
    """Returns the keys for how jobs take CPUs and shards, which a partition may set for itself."""
    sharing, jobs_per_cpu = stanza.text("oversubscribe").upper(), 1
    if sharing.startswith("FORC"):  # sinfo's column may be too narrow for the whole word.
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
    """Returns the keys for the default memory, which a job gets if it asks for none.

    If no default is set, Slurm gives such a job all of its nodes' memory. That rule is applied only
    if slurm.conf was read, since a listing does not say whether memory is counted.
    """
    per_cpu, per_node = stanza.count("defmempercpu") * MIB, stanza.count("defmempernode") * MIB
    is_all = inventory.is_configured and not (per_cpu or per_node)
    return {
        "memory_per_cpu": per_cpu or None,
        "memory_per_node": "all" if is_all else per_node or None,
        "memory_per_gpu": stanza.count("defmempergpu") * MIB or None,
    }


def _factor(stanza: Stanza) -> int:
    return stanza.count("priorityjobfactor", stanza.count("priority", 1))
