"""`pbsnodes -a` of PBS Pro and of Torque."""

import re
from collections import defaultdict
from collections.abc import Iterator

from peergrid.scenarios.readers.workloads.cells import binary_size
from .inventory import Inventory, Lines, Stanza
from .scontrol import note_state

_MARK = re.compile(r"\s*(ntype|np|pcpus|resources_available\.ncpus) = ")
_HAS = "resources_available."
_GPU_TYPES = ("gpu_type", "gputype", "gpu_model", "accelerator_model")
_SHARED = "default"  # the partition of nodes that no queue has to itself


def is_pbsnodes(lines: Lines) -> bool:
    return any(_MARK.match(line) for _, line in lines)


def read_pbsnodes(lines: Lines, inventory: Inventory) -> None:
    hosts = defaultdict[str, dict[str, Stanza]](dict)
    for name, vnode in _vnodes(lines):
        # Logs name hosts, of which `pbsnodes -av` lists the parts, such as n1[0].
        host = vnode.text(_HAS + "host", name.split("[")[0]) if "[" in name else name
        hosts[host][name] = vnode
    shared = []
    for host, named in hosts.items():
        vnodes = list(named.values())
        inventory.add_nodes([host], _node(vnodes))
        note_state(vnodes[0].text("state"), [host], inventory)
        queues = {q for v in vnodes for key in ("queue", _HAS + "qlist") for q in _words(v, key)}
        for queue in sorted(queues):
            inventory.add_partition(queue, Stanza(), [host])
        if not queues:
            shared.append(host)
    if shared and len(shared) < len(hosts):
        inventory.add_partition(_SHARED, Stanza.of([("Default", "YES")], ""), shared)


def _vnodes(lines: Lines) -> Iterator[tuple[str, Stanza]]:
    name, vnode = "", Stanza()
    for place, line in lines:
        key, equals, text = line.strip().partition(" =")
        if equals and name:
            vnode |= Stanza.of([(key, text.strip())], place)
        elif re.fullmatch(r"[\w.\[\]-]+", key):
            if vnode:
                yield name, vnode
            name, vnode = key, Stanza()
    if vnode:
        yield name, vnode


def _node(vnodes: list[Stanza]) -> Stanza:
    """Under the keys of slurm.conf."""
    # A resource that starts with @ is another vnode's, and is counted there.
    vnodes = [Stanza({k: v for k, v in vnode.items() if v.text[:1] != "@"}) for vnode in vnodes]
    cpus = sum(v.count(_HAS + "ncpus", v.count("np")) for v in vnodes)
    gpus = sum(v.count(_HAS + "ngpus", v.count("gpus")) for v in vnodes)
    gpu_type = next(filter(None, map(_gpu_type, vnodes)), "")
    features = [word for vnode in vnodes for word in vnode.words("properties")]
    features += [
        value.key.removeprefix(_HAS)
        for vnode in vnodes
        for key, value in vnode.items()
        if key.startswith(_HAS) and value.text == "True"
    ]
    keys = {
        "CPUs": cpus,
        "Bytes": round(sum(map(_memory, vnodes))),
        "Gres": f"gpu:{gpu_type}:{gpus}",
        "Features": ",".join(features),
    }
    place = next((value.place for vnode in vnodes for value in vnode.values()), "")
    return Stanza.of(((key, str(value)) for key, value in keys.items()), place)


def _words(vnode: Stanza, key: str) -> list[str]:
    """Where a host's vnodes differ, `pbsnodes -a` does not say what they have."""
    return [word for word in vnode.words(key) if word != "<various>" and word[0] != "@"]


def _gpu_type(vnode: Stanza) -> str:
    named = [word for key in _GPU_TYPES for word in _words(vnode, _HAS + key)]
    named += re.findall(r"gpu_product_name=([^;,]+)", vnode.text("gpu_status"))
    return re.sub(r"[\s:()]+", "_", named[0].strip()) if named else ""


def _memory(vnode: Stanza) -> float:
    value = vnode.get(_HAS + "mem") or vnode.options("status").get("physmem")
    if not value:
        return 0
    if not (size := re.fullmatch(r"([0-9]{1,18})([kmgtp]?)([bw]?)", value.text.lower())):
        raise value.error("is not one of PBS's sizes, such as 64gb")
    return binary_size(size[1], size[2]) * (8 if size[3] == "w" else 1)
