"""Learns the nodes and partitions of each site that has a batch system.

The nodes and partitions are written into the site's table in the scenario, as if the user had
stated them. A key that the user did state is never replaced.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from peergrid.peers.live.client import Cluster
from peergrid.peers.outcome import EngineError
from peergrid.scenarios.errors import RunError
from peergrid.scenarios.readers.hardware.formats import read_hardware
from peergrid.scenarios.readers.hardware.hardware import Hardware
from peergrid.scenarios.spec.loading import Document
from peergrid.scenarios.spec.schema import BACKENDS

# These keys are left out of the tables that are learnt. Their effect depends on each job's options,
# and the real cluster applies them itself.
_LEFT_TO_SLURM = {
    "shards", "mps", "threads", "sockets",
    "memory_per_gpu", "whole_sockets", "one_task_per_core", "spreads_shards", "oversubscribe",
}  # fmt: skip


class ClusterHardware:
    """Asks each cluster for its nodes once, however often a command plans its grid."""

    def __init__(self, state: Path | None = None) -> None:
        self._state = state
        self._answers: dict[tuple[str, ...], Document | EngineError] = {}

    def learn(
        self, tables: Iterable[Document], earlier: Iterable[Document], notices: list[str]
    ) -> None:
        """Adds node types to each cluster's table, unless the table states its size.

        If a cluster cannot be reached, it keeps the nodes and partitions from its table in
        `earlier`, and a notice says so.
        """
        known = {table["name"]: table for table in earlier}
        for table in tables:
            kind, name = table.get("backend"), table["name"]
            if kind not in {*BACKENDS} - {"process"} or "nodes" in table or "node_types" in table:
                continue
            before = known.get(name, {})
            is_known = "node_types" in before and before.get("backend") == kind
            files = list(map(Path, table.pop("hardware", ())))
            stated = read_hardware(files, site=name) if files else Hardware([])
            answer = _as_keys(stated) if stated.node_types else self._ask(table, is_known)
            if not isinstance(answer, EngineError):
                _add(table, answer)
                continue
            problem = f"{name}: {answer}"
            if not is_known:
                raise RunError(problem)
            _add(table, before)
            notices.append(f"{problem}. It goes on with those that it last had")

    def _ask(self, table: Document, is_known: bool) -> Document | EngineError:
        """Asks a cluster for its nodes. Returns the keys for its table, or the error that occurred.

        A refused login is remembered only for a site whose nodes are already known. For a new site,
        the refusal ends the command, so `peergrid resume` would have no site to clear it from.
        """
        if (key := (table["backend"], *_prefix_of(table))) not in self._answers:
            cluster = cluster_of(table, self._state if is_known else None)
            try:
                self._answers[key] = _keys_from(table["backend"], *cluster.describe())
            except EngineError as error:
                self._answers[key] = error
        return self._answers[key]


def _add(table: Document, learnt: Document) -> None:
    """Adds the learnt keys to a site's table, without replacing any key that the table has."""
    table |= {key: learnt[key] for key in ("node_types", "partitions") if key in learnt} | table
    kind = table["backend"]
    if access := learnt.get(kind, {}).get("access"):
        own = table.get(kind, {})
        table[kind] = own | {"access": access | own.get("access", {})}


def _access_in(text: str, groups: list[str]) -> Iterator[tuple[str, Document]]:
    """Yields each partition that `scontrol` lists, with the access of a user who is in `groups`."""
    for line in re.findall(r"(?m)^PartitionName=.*", text):
        keys = dict(re.findall(r"(\w+)=(\S*)", line))
        allowed, *lists = (
            list[str]() if keys.get(key, "ALL") in ("ALL", "(null)") else keys[key].split(",")
            for key in ("AllowGroups", "AllowAccounts", "DenyAccounts", "AllowQos", "DenyQos")
        )
        is_ours = not allowed or bool(set(allowed) & set(groups))
        is_special = "YES" in (keys.get("RootOnly"), keys.get("ReqResv"))
        # A partition that is down takes jobs, and starts them once it is up again.
        states = ("UP", "DOWN") if keys.get("Default") == "YES" else ("UP",)
        access = {
            "open": is_ours and not is_special and keys.get("State", "UP") in states,
            "preemptible": keys.get("PreemptMode", "OFF") not in ("OFF", "GANG"),
        }
        names = "allow_accounts", "deny_accounts", "allow_qos", "deny_qos"
        yield keys["PartitionName"], access | dict(zip(names, lists, strict=True))


def cluster_of(table: Document, state: Path | None) -> Cluster:
    return Cluster(table["name"], table["backend"], _prefix_of(table), state)


def _prefix_of(table: Document) -> list[str]:
    return list(table.get(table["backend"], {}).get("prefix", ()))


def _keys_from(kind: str, text: str, groups: list[str]) -> Document:
    access = dict(_access_in(text, groups))
    with TemporaryDirectory() as folder:
        path = Path(folder, "nodes")
        path.write_text(text, encoding="utf-8")
        return _as_keys(read_hardware([path])) | {kind: {"access": access}}


def _as_keys(hardware: Hardware) -> Document:
    return {
        key: [
            table.model_dump(mode="json", exclude_defaults=True, exclude=_LEFT_TO_SLURM)
            for table in tables
        ]
        for key, tables in (
            ("node_types", hardware.node_types),
            ("partitions", hardware.partitions),
        )
        if tables
    }
