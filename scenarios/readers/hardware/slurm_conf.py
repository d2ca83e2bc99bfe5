"""Reads slurm.conf and gres.conf into an inventory, with the files that they include."""

import re
from collections.abc import Iterator
from glob import escape, glob
from pathlib import Path

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.files import check_lines, numbered_lines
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

MAX_DEPTH = 20
MAX_INCLUDES = 10_000
_INCLUDE = re.compile(r"(?i)include\s+(?!=)(.+)")


def is_conf(lines: Lines) -> bool:
    """Tells whether these lines are configuration. A gres.conf may have only comments."""
    texts = [text for _, line in lines if (text := line.split("#")[0].strip())]
    return not texts or any(_PAIR.match(text) or _INCLUDE.match(text) for text in texts)


def read_conf(path: Path, inventory: Inventory) -> None:
    # A node that states no size has one CPU in slurm.conf, but is an error in a listing.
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
            # If a node is defined twice, the first definition counts.
            hosts = [host for host in first.hosts() if host not in hosts_seen]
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
    """Parses one statement into its keys. An old name of a key is replaced by the current one."""
    pairs, at = list[tuple[str, str]](), 0
    while at < len(line):
        if not (pair := _PAIR.match(line, at)):
            if pairs and pairs[0][0].lower() not in _RECORDS:
                break  # The rest is free text, such as a program's arguments.
            raise InputError(f"{place}: {line[at:].strip()[:60]!r} is not of the form Key=value")
        key, gap, quoted, bare = pair.groups()
        if gap and pairs and bare and "=" in bare:  # The value is empty, as in `Nodes= Default=NO`.
            pairs.append((key, ""))
            at = pair.start(4)
        else:
            pairs.append((key, bare if quoted is None else quoted))
            at = pair.end()
    return Stanza({_NEWER.get(key, key): value for key, value in Stanza.of(pairs, place).items()})


def lines_of(path: Path) -> Lines:
    """Returns the lines of any hardware file, each with its place for messages."""
    check_lines(path)
    lines = [(f"{path}, line {n}", line) for n, line in numbered_lines(path)]
    if any("\0" in line for _, line in lines):
        raise InputError(f"{path}: not UTF-8 text: unpack it, or save it as UTF-8")
    return lines


class Includer:
    """Follows the Include lines of one configuration, and refuses cycles among them."""

    def __init__(self, main: Path, notices: list[str]) -> None:
        self.main, self.notices = main, notices
        self.cluster = ""
        self.includes = 0

    def statements(self, path: Path, within: tuple[Path, ...] = ()) -> Iterator[tuple[str, str]]:
        """Yields the place and text of each statement, with included files in their places."""
        within += (path.resolve(),)
        for place, line in _joined(lines_of(path)):
            if named := re.match(r'(?i)clustername\s*=\s*"?([^\s"]+)', line):
                self.cluster = named[1]
            if not (include := _INCLUDE.fullmatch(line)):
                yield place, line
                continue
            for file in self._files(include[1].strip('"').replace("%c", self.cluster), path, place):
                self.includes += 1
                if file.resolve() in within:
                    raise InputError(f"{place}: {file.name} comes to include itself")
                if len(within) > MAX_DEPTH or self.includes > MAX_INCLUDES:
                    raise InputError(
                        f"{place}: over the limit of {MAX_INCLUDES:,} includes, {MAX_DEPTH} deep"
                    )
                yield from self.statements(file, within)

    def _files(self, name: str, including: Path, place: str) -> list[Path]:
        """Finds the files that an Include names.

        Users work on a copy of the cluster's files, so an absolute path is also looked for beside
        the main file. The path's leading folders are dropped one by one until a file is found.
        """
        written = Path(name)
        choices = [written]
        if written.is_absolute():
            # A pattern such as *.conf keeps one folder, or it would match Slurm's other files too.
            last = len(written.parts) - (1 if written.name.startswith("*") else 0)
            choices += [Path(*written.parts[first:]) for first in range(max(last - 20, 1), last)]
        for choice in choices:
            for folder in (self.main.parent, including.parent):
                pattern = "*".join(map(escape, str(choice).split("*")))
                found = (folder / name for name in glob(pattern, root_dir=folder))  # noqa: PTH207
                if files := sorted(file for file in found if file.is_file()):
                    return files
        if "*" not in name:
            raise InputError(f"{place}: cannot find {name[:200]}: copy it beside {self.main.name}")
        self.notices.append(f"{place}: no file matches Include {name}")
        return []


def _joined(lines: Lines) -> Iterator[tuple[str, str]]:
    """Drops comments, and joins a line that ends in a backslash to the next."""
    first, pieces = "", list[str]()
    for place, line in [*lines, ("", "")]:
        text = re.split(r"(?<!\\)#", line)[0].replace("\\#", "#").rstrip()
        first = first if pieces else place
        pieces.append(text.removesuffix("\\"))
        if not text.endswith("\\"):
            if statement := "".join(pieces).strip():
                yield first, statement
            pieces = []
