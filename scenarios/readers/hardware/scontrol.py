"""`scontrol show nodes` and `scontrol show partitions`, also with --oneliner."""

import re
from collections.abc import Iterator
from dataclasses import replace

from .inventory import Inventory, Lines, Stanza

_MARK = re.compile(r"(?:^|\s)(?:CPUTot|CPUAlloc|TotalNodes|TotalCPUs)=")
_FREE_TEXT = re.compile(r"(?:^|\s)(?:Reason|Comment|Extra)=")
_PAIR = re.compile(r"(?:^|(?<=\s))(\w++)=(\S*+)")
_NEWER = {"AvailableFeatures": "Features", "CPUTot": "CPUs", "Shared": "OverSubscribe"}
_OF_NODES = {
    *("cpus", "cpuefctv", "corespeccount", "cpuspeclist", "threadspercore", "realmemory"),
    *("memspeclimit", "gres", "features", "weight", "nodename", "sockets", "corespersocket"),
}
_FIGURES = {"totalcpus", "totalnodes", "tres", "nodesets", "nodeindices"}


def is_scontrol(lines: Lines) -> bool:
    return any(_MARK.search(line.split("#")[0]) for _, line in lines)


def read_scontrol(lines: Lines, inventory: Inventory) -> None:
    for stanza in _records(lines):
        if "partitionname" in stanza:
            own = {key: value for key, value in stanza.items() if key not in _FIGURES}
            defaults = stanza.options("jobdefaults")
            own.pop("jobdefaults", None)
            inventory.add_partition(stanza["partitionname"].text, Stanza(defaults | own))
            continue
        hosts = stanza["nodename"].hosts()
        node = Stanza({key: stanza[key] for key in _OF_NODES & set(stanza)})
        inventory.add_nodes(hosts, with_all_sockets(node))
        note_state(stanza.text("state"), hosts, inventory)
        for name in stanza.words("partitions"):
            inventory.add_partition(name, Stanza(), hosts)


def with_all_sockets(node: Stanza) -> Stanza:
    """A listing counts the sockets of all boards, where slurm.conf counts those of each."""
    if "sockets" in node:
        node["boards"] = replace(node["sockets"], text="1")
    return node


def note_state(state: str, hosts: list[str], inventory: Inventory) -> None:
    """A listing shows one moment. Its nodes that are down will have run jobs at others."""
    words = set(re.findall("[a-z_]+", state.lower()))
    if words & {"future", "futr"}:
        inventory.closed.update(hosts)
    elif any(word.startswith(("down", "drain", "drng", "fail", "inval", "offl")) for word in words):
        inventory.down.update(hosts)


def _records(lines: Lines) -> Iterator[Stanza]:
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
