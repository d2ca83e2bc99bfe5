"""What jobs can have of a node, from what is stated of it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import prod

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.read.workloads.cells import binary_size
from .inventory import Inventory, Record
from .nodes import Node
from .sinfo import COMMAND

MIB = 2**20
_LAYOUT = ("boards", "sockets", "corespersocket", "threadspercore")
KEYS = {
    *(*_LAYOUT, "cpus", "cpuefctv", "corespeccount", "cpuspeclist", "gres", "features"),
    *("realmemory", "memspeclimit", "bytes", "weight", "state", "nodename"),
}


def nodes_of(inventory: Inventory, counts_memory: bool) -> dict[str, Node]:
    known, nodes = dict[int, Node](), {}  # the nodes of one line share a record
    for host, record in inventory.nodes.items():
        if id(record) not in known:
            if not {"cpus", "cpuefctv", *_LAYOUT} & set(record):
                place = next(iter(record.values())).place
                raise InputError(f"{place}: does not say how many CPUs {host} has. Run: {COMMAND}")
            known[id(record)] = _node(record, counts_memory)
        nodes[host] = known[id(record)]
    return nodes | _with_devices(nodes, inventory)


def generic_resources(record: Record) -> Iterator[tuple[str, str, int]]:
    """Each as its name, type and count. Listings add the sockets, as in gpu:a100:4(S:0-1)."""
    for entry in filter(None, re.sub(r"\([^()]*\)?", "", record.text("gres").lower()).split(",")):
        name, *rest = re.sub("^gres[/:]", "", entry.strip()).split(":")
        rest = [part for part in rest if part != "no_consume"]
        count = re.fullmatch(r"([0-9]{1,18})([kmgtp]?)", rest[-1]) if rest else None
        if len(rest) > 1 and not count:
            raise record["gres"].error("should be like gpu:4 or gpu:a100:4")
        amount = round(binary_size(count[1], count[2])) if count else 1
        yield name, "".join(rest[: -1 if count else None][:1]), amount


def _node(record: Record, counts_memory: bool) -> Node:
    gpus = Counter[str]()
    for name, gpu_type, count in generic_resources(record):
        if name == "gpu":
            gpus[gpu_type] += count
    # Slurm's default of 1 MiB stands for a size that nobody has stated.
    memory = record.count("bytes") or (record.count("realmemory") > 1) * MIB * max(
        record.count("realmemory") - record.count("memspeclimit"), 0
    )
    return Node(
        _cpus(record),
        memory if memory and counts_memory else None,
        gpus.total(),
        _types(gpus),
        tuple(sorted(set(record.words("features")))),
        record.count("weight", 1),
    )


def _cpus(record: Record) -> int:
    """Less those that are kept for the system."""
    if "cpuefctv" in record:
        return record.count("cpuefctv")
    layout = prod(record.count(key, 1) for key in _LAYOUT)
    cpus, threads = record.count("cpus", layout), record.count("threadspercore", 1)
    is_core_a_cpu = "corespersocket" in record and cpus * threads == layout
    if cores := record.count("corespeccount"):
        return cpus - cores * (1 if is_core_a_cpu else threads)
    if listed := record.text("cpuspeclist"):
        ids = replace(record["cpuspeclist"], text=f"[{listed}]").hosts()
        each = 1 if is_core_a_cpu else max(threads, 1)
        return cpus - len({int(n) // each for n in ids if n.isdecimal()}) * each
    return cpus


def _types(gpus: Counter[str]) -> str | None:
    return ",".join(sorted(filter(None, +gpus))) or None


def _with_devices(nodes: dict[str, Node], inventory: Inventory) -> dict[str, Node]:
    """gres.conf supplies the types and counts of GPUs that the other files leave out."""
    devices = defaultdict[str, Counter[str]](Counter)
    for record in inventory.devices:
        if record.text("name").lower() == "gpu":
            files = len(record["file"].hosts()) if "file" in record else 1
            hosts = record["nodename"].hosts() if "nodename" in record else None
            for host in hosts or (host for host, node in nodes.items() if node.gpus):
                devices[host][record.text("type").lower()] += record.count("count", files)
    return {
        host: replace(
            node,
            gpus=node.gpus if "gres" in inventory.nodes[host] else gpus.total(),
            gpu_type=node.gpu_type or _types(gpus),
        )
        for host, gpus in devices.items()
        if (node := nodes.get(host)) and (node.gpus or "gres" not in inventory.nodes[host])
    }
