"""`scontrol show nodes` and `scontrol show partitions`, also with --oneliner."""

import re
from collections.abc import Iterator

from .inventory import Inventory, Lines, Record

_MARK = re.compile(r"(?:^|\s)(?:CPUTot|CPUAlloc|TotalNodes|TotalCPUs)=")
_FREE_TEXT = re.compile(r"(?:^|\s)(?:Reason|Comment|Extra)=")
_PAIR = re.compile(r"(?:^|(?<=\s))(\w++)=(\S*+)")
_NEWER = {"AvailableFeatures": "Features", "CPUTot": "CPUs", "Shared": "OverSubscribe"}
_OF_NODES = {
    *("cpus", "cpuefctv", "corespeccount", "cpuspeclist", "threadspercore", "realmemory"),
    *("memspeclimit", "gres", "features", "weight", "nodename"),
}
_FIGURES = {"totalcpus", "totalnodes", "tres", "nodesets", "nodeindices"}


def is_scontrol(lines: Lines) -> bool:
    return any(_MARK.search(line.split("#")[0]) for _, line in lines)


def read_scontrol(lines: Lines, inventory: Inventory) -> None:
    for record in _records(lines):
        if "partitionname" in record:
            own = {key: value for key, value in record.items() if key not in _FIGURES}
            defaults = record.options("jobdefaults")
            own.pop("jobdefaults", None)
            inventory.add_partition(record["partitionname"].text, Record(defaults | own))
            continue
        hosts = record["nodename"].hosts()
        inventory.add_nodes(hosts, Record({key: record[key] for key in _OF_NODES & set(record)}))
        note_state(record.text("state"), hosts, inventory)
        for name in record.words("partitions"):
            inventory.add_partition(name, Record(), hosts)


def note_state(state: str, hosts: list[str], inventory: Inventory) -> None:
    """A listing shows one moment. Its nodes that are down will have run jobs at others."""
    words = set(re.findall("[a-z_]+", state.lower()))
    if words & {"future", "futr"}:
        inventory.closed.update(hosts)
    elif any(word.startswith(("down", "drain", "drng", "fail", "inval", "offl")) for word in words):
        inventory.down.update(hosts)


def _records(lines: Lines) -> Iterator[Record]:
    record = Record()
    for place, line in lines:
        if line.lstrip().startswith(("NodeName=", "PartitionName=")):
            if record:
                yield record
            record = Record()
        elif not record:
            continue
        pairs = _PAIR.findall(_FREE_TEXT.split(line)[0])
        record = Record(Record.of(((_NEWER.get(k, k), text) for k, text in pairs), place) | record)
    if record:
        yield record
