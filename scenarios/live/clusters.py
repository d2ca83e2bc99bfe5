"""What commands themselves do on the cluster of a site that has a batch system."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from peergrid.peers.engines.outcome import EngineError
from peergrid.peers.live.requests import Layout, site_place
from peergrid.peers.live.slurm.login import Login, Stop
from peergrid.peers.live.slurm.shell import Shell, last_line
from peergrid.peers.live.slurm.workdir import DIALECTS, PILOTS_STOPPED, Workdir
from peergrid.scenarios.errors import RunError
from peergrid.scenarios.read.hardware.hardware import Hardware
from peergrid.scenarios.read.hardware.readers import read_hardware
from peergrid.scenarios.read.spec.overrides import Document


class ClusterHardware:
    """Asks each cluster for its nodes once, however often a command plans its grid."""

    def __init__(self, state: Path | None = None) -> None:
        self._state = state
        self._answers: dict[tuple[str, ...], Document | EngineError] = {}

    def learn(
        self, tables: Iterable[Document], earlier: Iterable[Document], notices: list[str]
    ) -> None:
        """As node types, unless they are stated. A cluster out of reach keeps what it last had."""
        known = {table["name"]: table for table in earlier}
        for table in tables:
            kind, name = table.get("backend"), table["name"]
            if kind not in DIALECTS or "nodes" in table or "node_types" in table:
                continue
            before = known.get(name, {})
            is_known = "node_types" in before and before.get("backend") == kind
            files = list(map(Path, table.pop("hardware", ())))
            answer = _as_keys(read_hardware(files)) if files else self._ask(table, is_known)
            if not isinstance(answer, EngineError):
                _add(table, answer)
                continue
            problem = f"{name}: cannot ask {DIALECTS[kind].title} for its nodes: {answer}"
            if not is_known:
                raise RunError(problem)
            _add(table, before)
            notices.append(f"{problem}. It goes on with those that it last had")

    def _ask(self, table: Document, is_known: bool) -> Document | EngineError:
        """A new site's refusal ends the command, and leaves no site to resume."""
        kind, prefix = table["backend"], _prefix_of(table)
        if (key := (kind, *prefix)) not in self._answers:
            login = Login(self._state, prefix, table["name"]) if self._state and is_known else None
            try:
                self._answers[key] = _hardware(kind, Shell(prefix, os.environ, login=login))
            except EngineError as error:
                self._answers[key] = error
        return self._answers[key]


def resume(table: Document, site: int, state: Path) -> None:
    """Forgets, on this machine, why a site stopped calling its cluster."""
    Login(state, _prefix_of(table), table["name"]).stop.clear()
    Stop(state / site_place(site) / PILOTS_STOPPED).clear()


def withdraw(layout: Layout, sites: Iterable[int], state: Path, for_good: bool) -> list[str]:
    """Ends the batch jobs of sites that have stopped, however they did. Returns notices."""
    notices = []
    for site in (site for site in sites if layout.grid.sites[site].batch_system):
        workdir = Workdir.of(layout, site, str(state))
        try:
            workdir.withdraw()
        except EngineError as error:
            command = workdir.dialect.cancellation_of_all(workdir.label)
            notices.append(
                f"{layout.grid.names[site]} may still have jobs in {workdir.dialect.title}: "
                f"{error}. Run {'' if for_good else 'peergrid down again, or '}there: {command}"
            )
    return notices


def _add(table: Document, learnt: Document) -> None:
    """What the site states itself wins."""
    table |= {key: learnt[key] for key in ("node_types", "partitions") if key in learnt} | table
    if access := learnt.get(kind := table["backend"], {}).get("access"):
        own = table.get(kind, {})
        table[kind] = own | {"access": access | own.get("access", {})}


def _prefix_of(table: Document) -> list[str]:
    return list(table.get(table["backend"], {}).get("prefix", ()))


def _hardware(kind: str, shell: Shell) -> Document:
    """As keys of the site's table."""
    dialect = DIALECTS[kind](())
    script = f"{dialect.preamble}nodes() {{ {dialect.hardware}; }}; step nodes nodes"
    replies = shell.steps(f"{script}; step groups id -Gn")
    code, text = replies["nodes"]
    if code:
        raise EngineError(last_line(text))
    access = dict(_access_in(text, replies["groups"].text.split()))
    with TemporaryDirectory() as folder:
        (path := Path(folder, "nodes")).write_text(text, encoding="utf-8")
        return _as_keys(read_hardware([path])) | {kind: {"access": access}}


def _access_in(text: str, groups: list[str]) -> Iterator[tuple[str, Document]]:
    """Of each partition that `scontrol` lists, for a user who is in those groups."""
    for line in re.findall(r"(?m)^PartitionName=.*", text):
        keys = dict(re.findall(r"(\w+)=(\S*)", line))
        allowed, *lists = (
            [] if keys.get(key, "ALL") in ("ALL", "(null)") else keys[key].split(",")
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


def _as_keys(hardware: Hardware) -> Document:
    return {
        key: [table.model_dump(mode="json", exclude_defaults=True) for table in tables]
        for key, tables in (
            ("node_types", hardware.node_types),
            ("partitions", hardware.partitions),
        )
        if tables
    }
