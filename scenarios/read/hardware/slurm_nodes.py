"""What jobs can have of a node, from what is stated of it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import prod

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.read.workloads.cells import binary_size
from .inventory import Inventory, Stanza
from .nodes import Node
from .sinfo import COMMAND

MIB = 2**20
_LAYOUT = ("boards", "sockets", "corespersocket", "threadspercore")
KEYS = {
    *(*_LAYOUT, "cpus", "cpuefctv", "corespeccount", "cpuspeclist", "gres", "features"),
    *("realmemory", "memspeclimit", "bytes", "weight", "state", "nodename"),
}


def nodes_of(inventory: Inventory, counts_memory: bool) -> dict[str, Node]:
    known, nodes = dict[int, Node](), {}  # the nodes of one line share a stanza
    for host, stanza in inventory.nodes.items():
        if id(stanza) not in known:
            if not {"cpus", "cpuefctv", *_LAYOUT} & set(stanza):
                place = next(iter(stanza.values())).place
                raise InputError(f"{place}: does not say how many CPUs {host} has. Run: {COMMAND}")
            known[id(stanza)] = _node(stanza, counts_memory)
        nodes[host] = known[id(stanza)]
    return nodes | _with_devices(nodes, inventory)


def generic_resources(stanza: Stanza) -> Iterator[tuple[str, str, int]]:
    """Each as its name, type and count. Listings add the sockets, as in gpu:a100:4(S:0-1)."""
    for entry in filter(None, re.sub(r"\([^()]*\)?", "", stanza.text("gres").lower()).split(",")):
        name, *rest = re.sub("^gres[/:]", "", entry.strip()).split(":")
        rest = [part for part in rest if part != "no_consume"]
        count = re.fullmatch(r"([0-9]{1,18})([kmgtp]?)", rest[-1]) if rest else None
        if len(rest) > 1 and not count:
            raise stanza["gres"].error("should be like gpu:4 or gpu:a100:4")
        amount = round(binary_size(count[1], count[2])) if count else 1
        yield name, "".join(rest[: -1 if count else None][:1]), amount


def _node(stanza: Stanza, counts_memory: bool) -> Node:
    gpus = Counter[str]()
    for name, gpu_type, count in generic_resources(stanza):
        if name == "gpu":
            gpus[gpu_type] += count
    # Slurm's default of 1 MiB stands for a size that nobody has stated.
    memory = stanza.count("bytes") or (stanza.count("realmemory") > 1) * MIB * max(
        stanza.count("realmemory") - stanza.count("memspeclimit"), 0
    )
    return Node(
        _cpus(stanza),
        memory if memory and counts_memory else None,
        gpus.total(),
        _types(gpus),
        tuple(sorted(set(stanza.words("features")))),
        stanza.count("weight", 1),
    )


def _cpus(stanza: Stanza) -> int:
    """Less those that are kept for the system."""
    if "cpuefctv" in stanza:
        return stanza.count("cpuefctv")
    layout = prod(stanza.count(key, 1) for key in _LAYOUT)
    cpus, threads = stanza.count("cpus", layout), stanza.count("threadspercore", 1)
    is_core_a_cpu = "corespersocket" in stanza and cpus * threads == layout
    if cores := stanza.count("corespeccount"):
        return cpus - cores * (1 if is_core_a_cpu else threads)
    if listed := stanza.text("cpuspeclist"):
        ids = replace(stanza["cpuspeclist"], text=f"[{listed}]").hosts()
        each = 1 if is_core_a_cpu else max(threads, 1)
        return cpus - len({int(n) // each for n in ids if n.isdecimal()}) * each
    return cpus


def _types(gpus: Counter[str]) -> str | None:
    return ",".join(sorted(filter(None, +gpus))) or None


def _with_devices(nodes: dict[str, Node], inventory: Inventory) -> dict[str, Node]:
    """gres.conf supplies the types and counts of GPUs that the other files leave out."""
    devices = defaultdict[str, Counter[str]](Counter)
    for stanza in inventory.devices:
        if stanza.text("name").lower() == "gpu":
            files = len(stanza["file"].hosts()) if "file" in stanza else 1
            hosts = stanza["nodename"].hosts() if "nodename" in stanza else None
            for host in hosts or (host for host, node in nodes.items() if node.gpus):
                devices[host][stanza.text("type").lower()] += stanza.count("count", files)
    return {
        host: replace(
            node,
            gpus=node.gpus if "gres" in inventory.nodes[host] else gpus.total(),
            gpu_type=node.gpu_type or _types(gpus),
        )
        for host, gpus in devices.items()
        if (node := nodes.get(host)) and (node.gpus or "gres" not in inventory.nodes[host])
    }
