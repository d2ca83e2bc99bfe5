"""Works out, by Slurm's rules, how much of each node in an inventory is available to jobs.

CPUs and memory that are kept for the system are left out. A node's GPUs, and the shards and MPS of
each, come from its `Gres` and from gres.conf.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

from peergrid.policies.model import units
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.spec.hardware import MAX_UNLIKE_GPUS, evenly
from .hardware import Node
from .inventory import Inventory, Stanza
from .listings import COMMAND

MIB = 2**20
_LAYOUT = ("boards", "sockets", "corespersocket", "threadspercore")
NODE_KEYS = {
    *_LAYOUT,
    "cpus",
    "cpuefctv",
    "corespeccount",
    "cpuspeclist",
    "gres",
    "features",
    "realmemory",
    "memspeclimit",
    "bytes",
    "weight",
    "state",
    "nodename",
}

MODELLED = ("gpu", "shard", "mps")
_UNTYPED = "untyped"  # GPUs without a type get this name if their node also has GPUs with a type.


def nodes_of(inventory: Inventory, counts_memory: bool) -> dict[str, Node]:
    lines, is_mps_on_all = _device_lines(inventory), has_mps_on_all_gpus(inventory)
    everywhere = inventory.settings, *inventory.partitions.values()
    counts_sockets = any(map(allocates_sockets, everywhere))
    # The nodes of one line share a stanza, so each line is worked out once.
    known, nodes = dict[tuple[int, ...], Node](), {}
    for host, stanza in inventory.nodes.items():
        own = lines.get(host, ())
        if (key := (id(stanza), *map(id, own))) not in known:
            if not {"cpus", "cpuefctv", *_LAYOUT} & set(stanza):
                place = next(iter(stanza.values())).place
                raise InputError(f"{place}: does not say how many CPUs {host} has. Run: {COMMAND}")
            node = _node(stanza, counts_memory, counts_sockets)
            known[key] = _with_gpus(node, stanza, own, is_mps_on_all)
        nodes[host] = known[key]
    return nodes


def select_options(stanza: Stanza) -> set[str]:
    """Returns the SelectTypeParameters of the cluster or of a partition, in lower case."""
    return set(map(str.lower, stanza.words("selecttypeparameters")))


def allocates_sockets(stanza: Stanza) -> bool:
    return bool(select_options(stanza) & {"cr_socket", "cr_socket_memory"})


def _node(stanza: Stanza, counts_memory: bool, counts_sockets: bool) -> Node:
    # Slurm's default of 1 MiB stands for a size that nobody has stated.
    memory = stanza.count("bytes")
    if not memory and stanza.count("realmemory") > 1:
        memory = MIB * max(stanza.count("realmemory") - stanza.count("memspeclimit"), 0)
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
    """Returns the node's sockets. If they are not stated, Slurm works them out from the CPUs."""
    if "sockets" in stanza:
        return stanza.count("boards", 1) * stanza.count("sockets", 1)
    each = stanza.count("corespersocket", 1) * stanza.count("threadspercore", 1)
    return max(_all_cpus(stanza) // (each or 1), 1)


def _threads(stanza: Stanza) -> int:
    """Returns how many CPUs each core counts as, which is 1 if `CPUs` is the number of cores."""
    cores = _sockets(stanza) * stanza.count("corespersocket", 1)
    return 1 if _all_cpus(stanza) == cores else stanza.count("threadspercore") or 1


def _cpus(stanza: Stanza, threads: int) -> int:
    """Returns the node's CPUs, less those that are kept for the system."""
    if "cpuefctv" in stanza:
        return stanza.count("cpuefctv")
    if cores := stanza.count("corespeccount"):
        return _all_cpus(stanza) - cores * threads
    if listed := stanza.text("cpuspeclist"):
        ids = replace(stanza["cpuspeclist"], text=f"[{listed}]").hosts()
        return _all_cpus(stanza) - len({int(n) // threads for n in ids if n.isdecimal()}) * threads
    return _all_cpus(stanza)


def generic_resources(stanza: Stanza) -> Iterator[tuple[str, str, int]]:
    """Yields the name, type and count of each GRES. Sockets, as in `gpu:4(S:0-1)`, are dropped."""
    for entry in filter(None, re.sub(r"\([^()]*\)?", "", stanza.text("gres").lower()).split(",")):
        name, *rest = re.sub("^gres[/:]", "", entry.strip()).split(":")
        rest = [part for part in rest if part != "no_consume"]
        count = re.fullmatch(r"[0-9]{1,18}[kmgtp]?", rest[-1]) if rest else None
        if len(rest) > 1 and not count:
            raise stanza["gres"].error("should be like gpu:4 or gpu:a100:4")
        amount = round(units.size(count[0], units.SLURM_COUNT)) if count else 1
        yield name, "".join(rest[: -1 if count else None][:1]), amount


def _device_lines(inventory: Inventory) -> dict[str, list[Stanza]]:
    """Returns each node's lines of gres.conf. A line without nodes applies to all GPU nodes."""
    lines = defaultdict[str, list[Stanza]](list)
    with_gpus = [
        host
        for host, stanza in (inventory.nodes.items() if inventory.devices else ())
        if "gres" in stanza and _stated(stanza, "gpu")
    ]
    for line in inventory.devices:
        if line.text("name").lower() in MODELLED:
            for host in ("nodename" in line and line["nodename"].hosts()) or with_gpus:
                lines[host].append(line)
    return lines


def has_mps_on_all_gpus(inventory: Inventory) -> bool:
    """Tells whether any line has the flag all_sharing, which holds for the whole cluster."""
    return any(
        "all_sharing" in line.text("flags").lower() for line in _of(inventory.devices, "mps")
    )


def _with_gpus(node: Node, stanza: Stanza, lines: Sequence[Stanza], is_mps_on_all: bool) -> Node:
    """Adds the node's GPUs. gres.conf supplies the types and counts that other files leave out."""
    gpus = _stated(stanza, "gpu")
    listed = Counter[str]()
    for line in _of(lines, "gpu"):
        listed[line.text("type").lower()] += _count(line)
    if "gres" not in stanza:
        gpus = +listed
    elif list(gpus) == [""] and listed:
        gpus = _first(gpus.total(), +listed)
    if not gpus:
        return node
    if gpus.total() > MAX_UNLIKE_GPUS:
        shards = mps = list[int]()
    else:
        shards, mps = (_by_gpu(name, stanza, lines, gpus) for name in ("shard", "mps"))
    return replace(
        node,
        gpus=gpus.total(),
        gpu_type=",".join(sorted(filter(None, gpus))) or None,
        gpu_counts=tuple((name or _UNTYPED, n) for name, n in gpus.items() if len(gpus) > 1),
        shards=tuple(shards),
        mps=tuple(mps if is_mps_on_all or not mps else _on_one_gpu(mps, list(gpus.elements()))),
    )


def _stated(stanza: Stanza, resource: str) -> Counter[str]:
    counts = Counter[str]()
    for name, gpu_type, count in generic_resources(stanza):
        if name == resource and count:
            counts[gpu_type] += count
    return counts


def _of(lines: Sequence[Stanza], resource: str) -> list[Stanza]:
    return [line for line in lines if line.text("name").lower() == resource]


def _files(line: Stanza) -> list[str]:
    return line["file"].hosts() if "file" in line else []


def _count(line: Stanza) -> int:
    return line.count("count", len(_files(line)) or 1)


def _first(count: int, listed: Counter[str]) -> Counter[str]:
    """Returns the first `count` GPUs that gres.conf lists, counted by type.

    If gres.conf lists too few, the remaining GPUs get the last type that it lists.
    """
    gpus, names = Counter[str](), list(listed)
    for name in names:
        left = count - gpus.total()
        gpus[name] = left if name == names[-1] else min(left, listed[name])
    return +gpus


def _by_gpu(name: str, stanza: Stanza, lines: Sequence[Stanza], gpus: Counter[str]) -> list[int]:
    """Returns how many shards, or how much MPS, each GPU has. The list is empty if none has any."""
    types, own = list(gpus.elements()), _of(lines, name)
    totals = _stated(stanza, name)
    if "gres" not in stanza:
        totals[""] = sum(map(_count, own))
    if not totals.total():
        return []
    places = _places_of_files(lines, types)
    if own and all(_files(line) and set(_files(line)) <= set(places) for line in own):
        spreads = [([places[file] for file in _files(line)], _count(line)) for line in own]
    else:
        every = list(range(len(types)))
        spreads = [
            ([place for place in every if types[place] == gpu_type] or every, total)
            for gpu_type, total in totals.items()
        ]
    amounts = [0] * len(types)
    for some, total in spreads:
        for place, amount in zip(some, evenly(total, len(some)), strict=True):
            amounts[place] += amount
    return amounts


def _places_of_files(lines: Sequence[Stanza], types: list[str]) -> dict[str, int]:
    """Maps each device file to its GPU's index.

    If gres.conf names no files for the GPUs, as when Slurm detects them itself, GPU number n is
    assumed to be /dev/nvidia<n>.
    """
    listed = [
        (file, line.text("type").lower()) for line in _of(lines, "gpu") for file in _files(line)
    ]
    if not listed:
        return {f"/dev/nvidia{place}": place for place in range(len(types))}
    places, free = {}, list(range(len(types)))
    for file, gpu_type in listed[: len(types)]:
        places[file] = next((place for place in free if types[place] == gpu_type), free[0])
        free.remove(places[file])
    return places


def _on_one_gpu(mps: list[int], types: list[str]) -> list[int]:
    """Keeps MPS on one GPU of each type, and sets it to 0 on the node's other GPUs.

    Slurm runs MPS on only one of a node's GPUs at a time. Here the choice is fixed: it is the GPU
    with the most MPS. A tie goes to the last GPU, since jobs that need whole GPUs take the first
    GPUs first.
    """
    chosen = {types[place]: place for place in sorted(range(len(mps)), key=mps.__getitem__)}
    return [amount if chosen[types[place]] == place else 0 for place, amount in enumerate(mps)]
