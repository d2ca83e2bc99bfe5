"""Fills an inventory from a listing, which is the output of a command that lists nodes.

- `scontrol show nodes` and `scontrol show partitions` are read with or without --oneliner.
- `sinfo` may have any columns, as long as it has its header.
- `pbsnodes -a` may be that of PBS Professional or of Torque.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from peergrid.policies.model import units
from peergrid.scenarios.errors import InputError
from .inventory import Inventory, Lines, Stanza, Value

_SCONTROL_MARK = re.compile(r"(?:^|\s)(?:CPUTot|CPUAlloc|TotalNodes|TotalCPUs)=")
_FREE_TEXT = re.compile(r"(?:^|\s)(?:Reason|Comment|Extra)=")
_PAIR = re.compile(r"(?:^|(?<=\s))(\w++)=(\S*+)")
_NEWER = {"AvailableFeatures": "Features", "CPUTot": "CPUs", "Shared": "OverSubscribe"}
_SCONTROL_NODE_KEYS = {
    "cpus",
    "cpuefctv",
    "corespeccount",
    "cpuspeclist",
    "threadspercore",
    "realmemory",
    "memspeclimit",
    "gres",
    "features",
    "weight",
    "nodename",
    "sockets",
    "corespersocket",
}
_FIGURES = {"totalcpus", "totalnodes", "tres", "nodesets", "nodeindices"}

COMMAND = "sinfo -N -o %all"
_SINFO_NODE_KEYS = {
    "CPUS": "cpus",
    "MEMORY": "realmemory",
    "GRES": "gres",
    "WEIGHT": "weight",
    "SOCKETS": "sockets",
    "CORES": "corespersocket",
    "THREADS": "threadspercore",
    "AVAIL_FEATURES": "features",
    "FEATURES": "features",
}
_SINFO_PARTITION_KEYS = {
    "TIMELIMIT": "maxtime",
    "OVERSUBSCRIBE": "oversubscribe",
    "SHARE": "oversubscribe",
    "PRIO_TIER": "prioritytier",
    "PRIO_JOB_FACTOR": "priorityjobfactor",
    "PRIORITY": "priority",
    "AVAIL": "state",
    "GROUPS": "allowgroups",
    "MAX_CPUS_PER_NODE": "maxcpuspernode",
    "PREEMPT_MODE": "preemptmode",
}
_HOSTS = ("NODELIST", "HOSTNAMES", "NODE_ADDR")
_COUNTS = ("NODES", "NODES(A/I/O/T)")
_HEADINGS = (
    *_SINFO_PARTITION_KEYS,
    *_SINFO_NODE_KEYS,
    *_HOSTS,
    *_COUNTS,
    "PARTITION",
    "STATE",
    "REASON",
    "JOB_SIZE",
    "S:C:T",
    "CPUS(A/I/O/T)",
    "ACTIVE_FEATURES",
)
_RESOURCE = re.compile(r"(gpu|shard|mps):")
_DELIMITER = re.compile(r"[|;,\t]")

_PBSNODES_MARK = re.compile(r"\s*(ntype|np|pcpus|resources_available\.ncpus) = ")
_HAS = "resources_available."
_GPU_TYPES = ("gpu_type", "gputype", "gpu_model", "accelerator_model")
_SHARED = "default"  # This partition holds the nodes that are not tied to any queue.


def is_scontrol(lines: Lines) -> bool:
    return any(_SCONTROL_MARK.search(line.split("#")[0]) for _, line in lines)


def read_scontrol(lines: Lines, inventory: Inventory) -> None:
    for stanza in _scontrol_records(lines):
        if "partitionname" in stanza:
            own = {key: value for key, value in stanza.items() if key not in _FIGURES}
            defaults = stanza.options("jobdefaults")
            own.pop("jobdefaults", None)
            inventory.add_partition(stanza["partitionname"].text, Stanza(defaults | own))
            continue
        hosts = stanza["nodename"].hosts()
        node = Stanza({key: stanza[key] for key in _SCONTROL_NODE_KEYS & set(stanza)})
        inventory.add_nodes(hosts, _with_all_sockets(node))
        _note_state(stanza.text("state"), hosts, inventory)
        for name in stanza.words("partitions"):
            inventory.add_partition(name, Stanza(), hosts)


def _with_all_sockets(node: Stanza) -> Stanza:
    """Sets Boards to 1, since a listing counts sockets for the whole node, not for each board."""
    if "sockets" in node:
        node["boards"] = replace(node["sockets"], text="1")
    return node


def _note_state(state: str, hosts: list[str], inventory: Inventory) -> None:
    """Records which nodes are down, and which are only planned (in the state FUTURE).

    A listing shows only one moment, so a node that is down still counts. It will have run jobs at
    other times.
    """
    words = set(re.findall("[a-z_]+", state.lower()))
    if words & {"future", "futr"}:
        inventory.closed.update(hosts)
    elif any(word.startswith(("down", "drain", "drng", "fail", "inval", "offl")) for word in words):
        inventory.down.update(hosts)


def _scontrol_records(lines: Lines) -> Iterator[Stanza]:
    stanza = Stanza()
    for place, line in lines:
        if line.lstrip().startswith(("NodeName=", "PartitionName=")):
            if stanza:
                yield stanza
            stanza = Stanza()
        elif not stanza:
            continue
        pairs = _PAIR.findall(_FREE_TEXT.split(line)[0])
        stanza = Stanza(Stanza.of(((_NEWER.get(k, k), text) for k, text in pairs), place) | stanza)
    if stanza:
        yield stanza


def is_sinfo(lines: Lines) -> bool:
    return any(_sinfo_header(line) for _, line in lines[:20])


def read_sinfo(lines: Lines, inventory: Inventory) -> None:
    doubts = dict[str, None]()
    for row in _sinfo_rows(lines):
        partition = row.text("partition").removesuffix("*")
        hosts = next((row[key].hosts() for key in map(str.lower, _HOSTS) if key in row), None)
        if hosts is None:
            hosts = _numbered(row, partition or "node", inventory)
            doubts["names no nodes, so those in several partitions count once in each"] = None
        node = _sinfo_node(row, len(hosts))
        if any(value.text.endswith("+") for key, value in node.items() if key != "features"):
            doubts["gives unlike nodes one line, so they all get the size of the least"] = None
            node = Stanza({key: replace(v, text=v.text.rstrip("+")) for key, v in node.items()})
        if "features" in node and node["features"].key.upper() not in _HEADINGS:
            doubts["may have cut the features short"] = None
        inventory.add_nodes(hosts, _with_all_sockets(node))
        _note_state(row.text("state"), hosts, inventory)
        if partition:
            inventory.add_partition(partition, _sinfo_partition(row), hosts)
    source = lines[0][0].rpartition(", line")[0]
    inventory.notices += [f"{source} {doubt}. Better: {COMMAND}" for doubt in doubts]


def _sinfo_header(line: str) -> list[str] | None:
    """Returns the full headings if the line is sinfo's header. Narrow columns cut them short."""
    written = [cell.upper() for cell in _cells(line, _delimiter(line))]
    known = [
        next((h for h in _HEADINGS if len(cell) > 2 and h.startswith(cell)), cell)
        if cell not in _HEADINGS
        else cell
        for cell in written
    ]
    is_ours = len(set(known) & set(_HEADINGS)) > 1 and set(known) & {*_HOSTS, *_COUNTS}
    is_of_jobs = any(cell.startswith("JOBID") for cell in written)
    return known if is_ours and not is_of_jobs and "=" not in line and "#" not in line else None


def _delimiter(header: str) -> str | None:
    return found[0] if (found := _DELIMITER.search(header.strip())) else None


def _cells(line: str, delimiter: str | None) -> list[str]:
    return [cell.strip().strip('"') for cell in line.split(delimiter)]


def _sinfo_rows(lines: Lines) -> Iterator[Stanza]:
    header, written, delimiter = list[str](), list[str](), None
    for place, line in lines:
        if known := _sinfo_header(line):
            header, delimiter = known, _delimiter(line)
            written = _cells(line, delimiter)
            continue
        cells = _cells(line, delimiter)
        # `sinfo -l` puts the date above its header, and `sinfo -M` the cluster's name.
        if not header or not any(cells) or re.match(r"CLUSTER: |\w{3} \w{3} +\d+ \d\d:", line):
            continue
        # A node's resources have commas between them too.
        if delimiter == "," and "GRES" in header:
            place_of_gres = header.index("GRES")
            while len(cells) > len(header) and _RESOURCE.match(cells[place_of_gres + 1]):
                cells[place_of_gres] += "," + cells.pop(place_of_gres + 1)
        if (extra := len(cells) - len(header)) > 0 and "REASON" in header:
            del cells[header.index("REASON") : header.index("REASON") + extra]
        elif extra == -1 and header[-1] in _HOSTS:  # This is a partition with no nodes.
            continue
        elif extra:
            raise InputError(
                f"{place}: {len(cells)} cells under {len(header)} headings. Run: {COMMAND}"
            )
        row = Stanza()
        for heading, key, cell in zip(header, written, cells, strict=True):
            row.setdefault(heading.lower(), Value(key, cell, place))
        if not delimiter and re.search(r"(^|,)gpu(:[^:,(]*[^\d:,(][^:,(]*)?:?$", row.text("gres")):
            raise row["gres"].error(f"is cut short. Run: {COMMAND}")
        yield row


def _numbered(row: Stanza, stem: str, inventory: Inventory) -> list[str]:
    """Makes up names for the nodes of a row that only counts them."""
    value = next(row[key] for key in map(str.lower, _COUNTS) if key in row)
    count = Stanza(nodes=replace(value, text=value.text.split("/")[-1])).count("nodes")
    first = len(inventory.nodes) + 1
    return replace(value, text=f"{stem}-[{first}-{first + count - 1}]").hosts() if count else []


def _renamed(row: Stanza, keys: dict[str, str]) -> Stanza:
    return Stanza({key: row[name.lower()] for name, key in keys.items() if name.lower() in row})


def _sinfo_node(row: Stanza, hosts: int) -> Stanza:
    node = _renamed(row, {"ACTIVE_FEATURES": "features"} | _SINFO_NODE_KEYS)
    if value := row.get("s:c:t"):
        keys = ("sockets", "corespersocket", "threadspercore")
        for key, text in zip(keys, value.text.split(":"), strict=False):
            node.setdefault(key, replace(value, text=text))
    if (value := row.get("cpus(a/i/o/t)")) and "cpus" not in node and hosts:
        total = Stanza(cpus=replace(value, text=value.text.split("/")[-1])).count("cpus")
        node["cpus"] = replace(value, text=f"{total // hosts}{'+' if total % hosts else ''}")
    node["nodename"] = next(iter(row.values()))
    return node


def _sinfo_partition(row: Stanza) -> Stanza:
    partition = _renamed(row, _SINFO_PARTITION_KEYS)
    if row["partition"].text.endswith("*"):
        partition["default"] = replace(row["partition"], text="YES")
    if value := row.get("job_size"):
        least, _, most = value.text.partition("-")
        partition["minnodes"] = replace(value, text=least)
        # A narrow column leaves only the start of "infinite".
        partition["maxnodes"] = replace(value, text="" if most[:1] == "i" else most or least)
    return partition


def is_pbsnodes(lines: Lines) -> bool:
    return any(_PBSNODES_MARK.match(line) for _, line in lines)


def read_pbsnodes(lines: Lines, inventory: Inventory) -> None:
    hosts = defaultdict[str, dict[str, Stanza]](dict)
    for name, vnode in _vnodes(lines):
        # `pbsnodes -av` lists the parts of a host (its vnodes), such as n1[0]. Logs name whole
        # hosts, so the parts are grouped by host.
        host = vnode.text(_HAS + "host", name.split("[")[0]) if "[" in name else name
        hosts[host][name] = vnode
    shared = []
    for host, named in hosts.items():
        vnodes = list(named.values())
        inventory.add_nodes([host], _pbs_node(vnodes))
        _note_state(vnodes[0].text("state"), [host], inventory)
        queues = {q for v in vnodes for key in ("queue", _HAS + "qlist") for q in _words(v, key)}
        for queue in sorted(queues):
            inventory.add_partition(queue, Stanza(), [host])
        if not queues:
            shared.append(host)
    if shared and len(shared) < len(hosts):
        inventory.add_partition(_SHARED, Stanza.of([("Default", "YES")], ""), shared)


def _vnodes(lines: Lines) -> Iterator[tuple[str, Stanza]]:
    """Yields the name and the values of each entry. PBS may list a host as several vnodes."""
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


def _pbs_node(vnodes: list[Stanza]) -> Stanza:
    """Adds up the vnodes of one host, under the keys of slurm.conf."""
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
        "Bytes": round(sum(map(_pbs_memory, vnodes))),
        "Gres": f"gpu:{gpu_type}:{gpus}",
        "Features": ",".join(features),
    }
    place = next((value.place for vnode in vnodes for value in vnode.values()), "")
    return Stanza.of(((key, str(value)) for key, value in keys.items()), place)


def _words(vnode: Stanza, key: str) -> list[str]:
    """Reads a list. It skips `<various>`, which stands where a host's vnodes differ."""
    return [word for word in vnode.words(key) if word != "<various>" and word[0] != "@"]


def _gpu_type(vnode: Stanza) -> str:
    named = [word for key in _GPU_TYPES for word in _words(vnode, _HAS + key)]
    named += re.findall(r"gpu_product_name=([^;,]+)", vnode.text("gpu_status"))
    return re.sub(r"[\s:()]+", "_", named[0].strip()) if named else ""


def _pbs_memory(vnode: Stanza) -> float:
    value = vnode.get(_HAS + "mem") or vnode.options("status").get("physmem")
    if not value:
        return 0
    with suppress(ValueError):
        if math.isfinite(size := units.size(value.text, units.PBS)):
            return size
    raise value.error("is not one of PBS's sizes, such as 64gb")
