"""slurm.conf and gres.conf."""

import re
from pathlib import Path

from peergrid.scenarios.errors import InputError
from .conf_lines import INCLUDE, Includer
from .inventory import Inventory, Lines, Stanza, over

_PAIR = re.compile(r'\s*+([\w.]++)\s*+=(\s*+)(?:"([^"]*+)"|(\S*+))')
_RECORDS = ("nodename", "partitionname", "nodeset", "downnodes", "frontendname")
_OUT_OF_USE = ("down", "drain", "drained", "fail", "failing", "future")
_NEWER = {
    "procs": "cpus",
    "feature": "features",
    "shared": "oversubscribe",
    "socketsperboard": "sockets",
}


def is_conf(lines: Lines) -> bool:
    """A file of comments alone counts, as gres.conf often is."""
    texts = [text for _, line in lines if (text := line.split("#")[0].strip())]
    return not texts or any(_PAIR.match(text) or INCLUDE.match(text) for text in texts)


def read_conf(path: Path, inventory: Inventory) -> None:
    # Only here does a node that states no size have one CPU.
    node_defaults, partition_defaults = Stanza.of([("Boards", "1")], str(path)), Stanza()
    hosts_seen, partitions_seen = set[str](), set[str]()
    for place, line in Includer(path, inventory.notices).statements(path):
        stanza = _record(line, place)
        kind, first = next(iter(stanza.items()))
        if kind in ("nodename", "name", "autodetect") and {"name", "autodetect"} & set(stanza):
            inventory.devices.append(stanza)
            continue
        inventory.is_configured = True
        is_default = first.text.upper() == "DEFAULT"
        if kind == "nodename" and is_default:
            node_defaults = over(node_defaults, stanza)
        elif kind == "nodename":
            stanza = over(node_defaults, stanza)
            hosts = [host for host in first.hosts() if host not in hosts_seen]  # the first counts
            hosts_seen.update(hosts)
            inventory.add_nodes(hosts, stanza)
            if stanza.text("state").lower() in _OUT_OF_USE:
                inventory.closed.update(hosts)
        elif kind == "partitionname" and is_default:
            partition_defaults = over(partition_defaults, stanza)
        elif kind == "partitionname" and first.text not in partitions_seen:
            partitions_seen.add(first.text)
            inventory.add_partition(first.text, over(partition_defaults, stanza))
        elif kind == "nodeset":
            inventory.node_sets[first.text] = stanza
        elif kind == "downnodes":
            inventory.closed.update(inventory.nodes if first.text == "ALL" else first.hosts())
        elif kind not in _RECORDS:
            inventory.settings = over(inventory.settings, stanza)


def _record(line: str, place: str) -> Stanza:
    pairs, at = list[tuple[str, str]](), 0
    while at < len(line):
        if not (pair := _PAIR.match(line, at)):
            if pairs and pairs[0][0].lower() not in _RECORDS:
                break  # such as the arguments of a program
            raise InputError(f"{place}: {line[at:].strip()[:60]!r} is not of the form Key=value")
        key, gap, quoted, bare = pair.groups()
        if gap and pairs and bare and "=" in bare:  # as in `Nodes= Default=NO`
            pairs.append((key, ""))
            at = pair.start(4)
        else:
            pairs.append((key, bare if quoted is None else quoted))
            at = pair.end()
    return Stanza({_NEWER.get(key, key): value for key, value in Stanza.of(pairs, place).items()})
