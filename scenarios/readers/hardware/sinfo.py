"""`sinfo`, with any columns, as long as it has its header."""

import re
from collections.abc import Iterator
from dataclasses import replace

from peergrid.scenarios.errors import InputError
from .inventory import Inventory, Lines, Stanza, Value
from .scontrol import note_state, with_all_sockets

COMMAND = "sinfo -N -o %all"
_OF_NODES = {
    **{"CPUS": "cpus", "MEMORY": "realmemory", "GRES": "gres", "WEIGHT": "weight"},
    **{"SOCKETS": "sockets", "CORES": "corespersocket", "THREADS": "threadspercore"},
    **{"AVAIL_FEATURES": "features", "FEATURES": "features"},
}
_OF_PARTITIONS = {
    **{"TIMELIMIT": "maxtime", "OVERSUBSCRIBE": "oversubscribe", "SHARE": "oversubscribe"},
    **{"PRIO_TIER": "prioritytier", "PRIO_JOB_FACTOR": "priorityjobfactor", "PRIORITY": "priority"},
    **{"AVAIL": "state", "GROUPS": "allowgroups", "MAX_CPUS_PER_NODE": "maxcpuspernode"},
    **{"PREEMPT_MODE": "preemptmode"},
}
_HOSTS = ("NODELIST", "HOSTNAMES", "NODE_ADDR")
_COUNTS = ("NODES", "NODES(A/I/O/T)")
_HEADINGS = (
    *(*_OF_PARTITIONS, *_OF_NODES, *_HOSTS, *_COUNTS, "PARTITION", "STATE", "REASON"),
    *("JOB_SIZE", "S:C:T", "CPUS(A/I/O/T)", "ACTIVE_FEATURES"),
)
_RESOURCE = re.compile(r"(gpu|shard|mps):")
_DELIMITER = re.compile(r"[|;,\t]")


def is_sinfo(lines: Lines) -> bool:
    return any(_header(line) for _, line in lines[:20])


def read_sinfo(lines: Lines, inventory: Inventory) -> None:
    doubts = dict[str, None]()
    for row in _rows(lines):
        partition = row.text("partition").removesuffix("*")
        hosts = next((row[key].hosts() for key in map(str.lower, _HOSTS) if key in row), None)
        if hosts is None:
            hosts = _numbered(row, partition or "node", inventory)
            doubts["names no nodes, so those in several partitions count once in each"] = None
        node = _node(row, len(hosts))
        if any(value.text.endswith("+") for key, value in node.items() if key != "features"):
            doubts["gives unlike nodes one line, so they all get the size of the least"] = None
            node = Stanza({key: replace(v, text=v.text.rstrip("+")) for key, v in node.items()})
        if "features" in node and node["features"].key.upper() not in _HEADINGS:
            doubts["may have cut the features short"] = None
        inventory.add_nodes(hosts, with_all_sockets(node))
        note_state(row.text("state"), hosts, inventory)
        if partition:
            inventory.add_partition(partition, _partition(row), hosts)
    source = lines[0][0].rpartition(", line")[0]
    inventory.notices += [f"{source} {doubt}. Better: {COMMAND}" for doubt in doubts]


def _header(line: str) -> list[str] | None:
    """The whole headings, though narrow columns cut them short."""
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


def _rows(lines: Lines) -> Iterator[Stanza]:
    header, written, delimiter = list[str](), list[str](), None
    for place, line in lines:
        if known := _header(line):
            header, delimiter = known, _delimiter(line)
            written = _cells(line, delimiter)
            continue
        cells = _cells(line, delimiter)
        # `sinfo -l` puts the date above its header, and `sinfo -M` the cluster's name.
        if not header or not any(cells) or re.match(r"CLUSTER: |\w{3} \w{3} +\d+ \d\d:", line):
            continue
        if delimiter == "," and "GRES" in header:  # a node's resources have commas between them too
            place_of_gres = header.index("GRES")
            while len(cells) > len(header) and _RESOURCE.match(cells[place_of_gres + 1]):
                cells[place_of_gres] += "," + cells.pop(place_of_gres + 1)
        if (extra := len(cells) - len(header)) > 0 and "REASON" in header:
            del cells[header.index("REASON") : header.index("REASON") + extra]
        elif extra == -1 and header[-1] in _HOSTS:  # a partition with no nodes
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
    value = next(row[key] for key in map(str.lower, _COUNTS) if key in row)
    count = Stanza(nodes=replace(value, text=value.text.split("/")[-1])).count("nodes")
    first = len(inventory.nodes) + 1
    return replace(value, text=f"{stem}-[{first}-{first + count - 1}]").hosts() if count else []


def _renamed(row: Stanza, keys: dict[str, str]) -> Stanza:
    return Stanza({key: row[name.lower()] for name, key in keys.items() if name.lower() in row})


def _node(row: Stanza, hosts: int) -> Stanza:
    node = _renamed(row, {"ACTIVE_FEATURES": "features"} | _OF_NODES)
    if value := row.get("s:c:t"):
        keys = ("sockets", "corespersocket", "threadspercore")
        for key, text in zip(keys, value.text.split(":"), strict=False):
            node.setdefault(key, replace(value, text=text))
    if (value := row.get("cpus(a/i/o/t)")) and "cpus" not in node and hosts:
        total = Stanza(cpus=replace(value, text=value.text.split("/")[-1])).count("cpus")
        node["cpus"] = replace(value, text=f"{total // hosts}{'+' if total % hosts else ''}")
    node["nodename"] = next(iter(row.values()))
    return node


def _partition(row: Stanza) -> Stanza:
    partition = _renamed(row, _OF_PARTITIONS)
    if row["partition"].text.endswith("*"):
        partition["default"] = replace(row["partition"], text="YES")
    if value := row.get("job_size"):
        least, _, most = value.text.partition("-")
        partition["minnodes"] = replace(value, text=least)
        # A narrow column leaves only the start of "infinite".
        partition["maxnodes"] = replace(value, text="" if most[:1] == "i" else most or least)
    return partition
