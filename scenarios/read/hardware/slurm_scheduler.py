"""A scenario's scheduler keys, from slurm.conf. Defaults are those of Slurm 23.11 and later."""

import re
from collections.abc import Mapping
from typing import Any

from peergrid.scenarios.read.spec.fields import MAX_SECONDS
from peergrid.scenarios.read.workloads.cells import binary_size
from .inventory import Inventory, Stanza
from .nodes import ListedPartition, Node

_WEEK = 7 * 86400
_PREEMPTIONS = {"suspend": "suspend", "requeue": "requeue", "cancel": "requeue"}


def scheduler_of(
    inventory: Inventory, nodes: Mapping[str, Node], partitions: Mapping[str, ListedPartition]
) -> dict[str, Any]:
    settings = inventory.settings
    options = settings.options("schedulerparameters")
    keys = {
        "preset": "slurm",
        "allocate": "nodes" if _is_linear(settings) else "cpus",
        "order": "priority" if is_multifactor(settings) else "fcfs",
        "backfill": "none" if "builtin" in settings.text("schedulertype").lower() else "easy",
        "depth": options.count("bf_max_job_test", options.count("max_job_bf")) or 500,
        "window": (options.count("bf_window") or 1440) * 60,
        "backfill_interval": options.count("bf_interval") or 30,
        "gpu_weight": _gpu_weight(inventory, nodes, partitions),
        "preempt": next(
            (_PREEMPTIONS[mode] for mode in preempt_modes(inventory) if mode in _PREEMPTIONS),
            "none",
        ),
    }
    return keys | (_priority(settings) if is_multifactor(settings) else {})


def is_multifactor(settings: Stanza) -> bool:
    """It is the default, but with no weights it is the order of submission."""
    if stated := settings.text("prioritytype"):
        return "multifactor" in stated.lower()
    return any(key.startswith("priorityweight") for key in settings)


def counts_memory(settings: Stanza) -> bool:
    """Whether memory is a consumable resource."""
    units = {"cr_cpu", "cr_core", "cr_socket"}
    words = set(map(str.lower, settings.words("selecttypeparameters")))
    return any("memory" in word for word in words) or not (words & units or _is_linear(settings))


def flags_of(settings: Stanza) -> set[str]:
    return set(map(str.upper, settings.words("priorityflags")))


def tier_of(partition: Stanza) -> int:
    return partition.count("prioritytier", partition.count("priority", 1))


def preempt_modes(inventory: Inventory) -> list[str]:
    """Of each partition that a higher tier could preempt, from the lowest tier up."""
    if "partition_prio" not in inventory.settings.text("preempttype").lower():
        return []
    stanzas = sorted(inventory.partitions.values(), key=tier_of)
    lower = [stanza for stanza in stanzas if tier_of(stanza) < tier_of(stanzas[-1])]
    stated = (
        stanza.words("preemptmode") or inventory.settings.words("preemptmode") for stanza in lower
    )
    return [
        next((word for word in map(str.lower, words) if word in _PREEMPTIONS), "off")
        for words in stated
    ]


def gpu_prices(
    inventory: Inventory, nodes: Mapping[str, Node], partitions: Mapping[str, ListedPartition]
) -> list[tuple[float, int]]:
    """For each node with GPUs in a partition that bills: a GPU's price in CPUs, and their count."""
    prices = []
    for name, partition in partitions.items():
        if weights := inventory.partitions[name].options("tresbillingweights"):
            cpu, gpu = _weight(weights, "cpu") or 1, _weight(weights, "gres/gpu")
            prices += [
                ((gpu + _weight(weights, f"gres/gpu:{node.gpu_type}")) / cpu, node.gpus)
                for host in sorted(partition.hosts)
                if (node := nodes.get(host)) and node.gpus
            ]
    return prices


def _gpu_weight(
    inventory: Inventory, nodes: Mapping[str, Node], partitions: Mapping[str, ListedPartition]
) -> float:
    prices = gpu_prices(inventory, nodes, partitions)
    total = sum(price * gpus for price, gpus in prices)
    return max(round(total / sum(gpus for _, gpus in prices), 6), 0) if prices else 0


def _weight(weights: Stanza, key: str) -> float:
    if not (
        match := re.fullmatch(r"(-?(?:\d{1,9}\.?\d*|\.\d+))([KMGTP]?)", weights.text(key, "0"))
    ):
        raise weights[key].error("should be a number")
    return float(match[1]) / binary_size("1", match[2])


def _is_linear(settings: Stanza) -> bool:
    return "linear" in settings.text("selecttype").lower()


def _priority(settings: Stanza) -> dict[str, Any]:
    max_age = settings.seconds("prioritymaxage", _WEEK)
    size = settings.count("priorityweightjobsize")
    is_classic = flags_of(settings) & {"NO_FAIR_TREE", "DEPTH_OBLIVIOUS"}
    return {
        "weights": {
            "static": 1,
            "age": settings.count("priorityweightage") * 3600 / max_age if max_age else 0,
            "size": -size if settings.is_yes("priorityfavorsmall") else size,
            "fairshare": settings.count("priorityweightfairshare"),
        },
        "max_age": max_age or _WEEK,
        # A half-life of 0 means that use is never forgotten.
        "half_life": settings.seconds("prioritydecayhalflife", _WEEK) or MAX_SECONDS,
        "fairshare": "decay" if is_classic else "tree",
    }
