"""What jobs can have of a node, from what is stated of it."""

from dataclasses import replace
from math import prod

from peergrid.scenarios.errors import InputError
from .inventory import Inventory, Stanza
from .nodes import Node
from .sinfo import COMMAND
from .slurm_gpus import device_lines, has_mps_on_all_gpus, with_gpus

MIB = 2**20
_LAYOUT = ("boards", "sockets", "corespersocket", "threadspercore")
KEYS = {
    *(*_LAYOUT, "cpus", "cpuefctv", "corespeccount", "cpuspeclist", "gres", "features"),
    *("realmemory", "memspeclimit", "bytes", "weight", "state", "nodename"),
}


def nodes_of(inventory: Inventory, counts_memory: bool) -> dict[str, Node]:
    lines, is_mps_on_all = device_lines(inventory), has_mps_on_all_gpus(inventory)
    everywhere = inventory.settings, *inventory.partitions.values()
    counts_sockets = any(map(allocates_sockets, everywhere))
    known, nodes = dict[tuple[int, ...], Node](), {}  # the nodes of one line share a stanza
    for host, stanza in inventory.nodes.items():
        own = lines.get(host, ())
        if (key := (id(stanza), *map(id, own))) not in known:
            if not {"cpus", "cpuefctv", *_LAYOUT} & set(stanza):
                place = next(iter(stanza.values())).place
                raise InputError(f"{place}: does not say how many CPUs {host} has. Run: {COMMAND}")
            node = _node(stanza, counts_memory, counts_sockets)
            known[key] = with_gpus(node, stanza, own, is_mps_on_all)
        nodes[host] = known[key]
    return nodes


def select_options(stanza: Stanza) -> set[str]:
    """Of the cluster or of a partition."""
    return set(map(str.lower, stanza.words("selecttypeparameters")))


def allocates_sockets(stanza: Stanza) -> bool:
    return bool(select_options(stanza) & {"cr_socket", "cr_socket_memory"})


def _node(stanza: Stanza, counts_memory: bool, counts_sockets: bool) -> Node:
    # Slurm's default of 1 MiB stands for a size that nobody has stated.
    memory = stanza.count("bytes") or (stanza.count("realmemory") > 1) * MIB * max(
        stanza.count("realmemory") - stanza.count("memspeclimit"), 0
    )
    threads = _threads(stanza)
    cpus = _cpus(stanza, threads)
    threads = 1 if cpus % threads else threads
    return Node(
        cpus,
        memory if memory and counts_memory else None,
        features=tuple(sorted(set(stanza.words("features")))),
        weight=stanza.count("weight", 1),
        threads=threads if threads > 1 else None,
        sockets=max(min(_sockets(stanza), cpus // threads), 1) if counts_sockets else None,
    )


def _all_cpus(stanza: Stanza) -> int:
    return stanza.count("cpus", prod(stanza.count(key, 1) for key in _LAYOUT))


def _sockets(stanza: Stanza) -> int:
    """Where they are not stated, Slurm works them out from the CPUs."""
    if "sockets" in stanza:
        return stanza.count("boards", 1) * stanza.count("sockets", 1)
    each = stanza.count("corespersocket", 1) * stanza.count("threadspercore", 1)
    return max(_all_cpus(stanza) // (each or 1), 1)


def _threads(stanza: Stanza) -> int:
    """The CPUs that a core counts as. That is one if `CPUs` is stated as the count of cores."""
    cores = _sockets(stanza) * stanza.count("corespersocket", 1)
    return 1 if _all_cpus(stanza) == cores else stanza.count("threadspercore") or 1


def _cpus(stanza: Stanza, threads: int) -> int:
    """Less those that are kept for the system."""
    if "cpuefctv" in stanza:
        return stanza.count("cpuefctv")
    if cores := stanza.count("corespeccount"):
        return _all_cpus(stanza) - cores * threads
    if listed := stanza.text("cpuspeclist"):
        ids = replace(stanza["cpuspeclist"], text=f"[{listed}]").hosts()
        return _all_cpus(stanza) - len({int(n) // threads for n in ids if n.isdecimal()}) * threads
    return _all_cpus(stanza)
