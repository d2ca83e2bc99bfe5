"""What hardware files state, before any of it is interpreted.

Every kind of file is stored under the keys of slurm.conf. Each value keeps its file and line, so
that a later error can name them.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from peergrid.policies.model import units
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers import cells
from peergrid.scenarios.readers.host_names import expand
from peergrid.scenarios.spec.fields import MAX_SECONDS
from peergrid.scenarios.spec.hardware import MAX_NODES

Lines = list[tuple[str, str]]  # Each pair is a place, such as "slurm.conf, line 3", and its text.
NOTHING = ("", "(null)", "n/a", "none")
_NO_LIMIT = (*NOTHING, "infinite", "unlimited", "-1")


@dataclass(frozen=True)
class Value:
    """One `Key=text` as it was written, with its file and line in `place`."""

    key: str
    text: str
    place: str

    def __str__(self) -> str:
        return f"{self.key}={self.text[:60]}"

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {self} {cause}")

    def hosts(self) -> list[str]:
        try:
            return [] if self.text.lower() in NOTHING else expand(self.text)
        except ValueError as error:
            raise InputError(f"{self.place}: {self.key}: {error}") from None


class Stanza(dict[str, Value]):
    """The values of a node, of a partition or of the cluster, under keys in lower case."""

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, str]], place: str) -> "Stanza":
        return cls({key.lower(): Value(key, text, place) for key, text in pairs})

    def text(self, key: str, default: str = "") -> str:
        return self[key].text if key in self and self[key].text.lower() not in NOTHING else default

    def words(self, key: str) -> list[str]:
        return [word.strip() for word in self.text(key).split(",") if word.strip()]

    def options(self, key: str) -> "Stanza":
        """Reads a list such as `bf_window=60,bf_continue` as a stanza of its own."""
        pairs = (word.partition("=")[::2] for word in self.words(key))
        return Stanza.of(pairs, self[key].place if key in self else "")

    def is_yes(self, key: str) -> bool:
        return self.text(key).lower() in ("yes", "true", "up", "1")

    def count(self, key: str, default: int = 0) -> int:
        """Reads a whole number. Returns the default if the key is absent or says "unlimited"."""
        if (text := self.text(key).lower()) in _NO_LIMIT:
            return default
        if not (match := re.fullmatch(r"([0-9]{1,18})(?:\.0)?(k?)", text)):
            raise self[key].error("should be a whole number")
        return int(match[1]) * (1024 if match[2] else 1)

    def number(self, key: str) -> float:
        """Reads a number that is not negative, and may have a fraction. It is 0 if it is absent."""
        try:
            return cells.with_local_digits(_amount, "|")(self.text(key, "0")) or 0
        except ValueError as error:
            raise InputError(f"{self[key].place}: {self[key].key}: {error}") from None

    def seconds(self, key: str, default: float | None = None) -> float | None:
        """Reads one of Slurm's times. Returns None for no limit, or the default if it is absent."""
        if (text := self.text(key).lower()) in (
            *_NO_LIMIT,
            "partition_limit",
            "invalid",
            "not_set",
        ):
            return None if text else default
        try:
            seconds = units.duration(text, units.SLURM)
        except ValueError as error:
            raise InputError(f"{self[key].place}: {self[key].key}: {error}") from None
        return seconds and min(seconds, MAX_SECONDS // 60 * 60)


def _amount(text: str) -> float:
    # sshare's RawUsage can be far larger than any number in a table of jobs.
    return float(text) if re.fullmatch(r"[0-9]{1,18}", text) else max(cells.amount(text), 0)


@dataclass
class Inventory:
    """Everything that a site's hardware files state, gathered from all of them."""

    nodes: dict[str, Stanza] = field(default_factory=dict)
    partitions: dict[str, Stanza] = field(default_factory=dict)
    # These are each partition's nodes, as listings give them.
    members: dict[str, set[str]] = field(default_factory=dict)
    node_sets: dict[str, Stanza] = field(default_factory=dict)
    devices: list[Stanza] = field(default_factory=list)  # These are the lines of gres.conf.
    settings: Stanza = field(default_factory=Stanza)
    # This is true if a slurm.conf was read. A key that is absent then has Slurm's default.
    is_configured: bool = False
    closed: set[str] = field(default_factory=set)  # These nodes are declared out of use.
    down: set[str] = field(default_factory=set)  # These nodes were down when they were listed.
    notices: list[str] = field(default_factory=list)

    def add_nodes(self, hosts: Iterable[str], stanza: Stanza) -> None:
        """Adds nodes, or adds to what is known of them. If files disagree, the later one wins."""
        for host in hosts:
            self.nodes[host] = Stanza(self.nodes[host] | stanza) if host in self.nodes else stanza
        if len(self.nodes) > MAX_NODES:
            place = next(iter(stanza.values())).place
            raise InputError(f"{place}: over the limit of {MAX_NODES:,} nodes")

    def add_partition(self, name: str, stanza: Stanza, hosts: Iterable[str] = ()) -> None:
        self.partitions[name] = over(self.partitions.get(name, Stanza()), stanza)
        self.members.setdefault(name, set()).update(hosts)


def over(defaults: Stanza, own: Stanza) -> Stanza:
    """Returns the values of `own`, with those of `defaults` for the keys that `own` lacks.

    The three keys for default memory exclude each other, so stating one of them drops the others.
    """
    ways = {"defmempercpu", "defmempergpu", "defmempernode"}
    stated = {key for key in ways if own.count(key)}
    kept = {key: value for key, value in defaults.items() if not (stated and key in ways)}
    return Stanza(kept | {key: value for key, value in own.items() if key not in ways - stated})
