"""What commands themselves do on the cluster of a site that has a batch system."""

import os
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from peergrid.peers.engines.outcome import EngineError
from peergrid.peers.live.requests import Layout
from peergrid.peers.live.slurm.shell import Shell, last_line
from peergrid.peers.live.slurm.workdir import DIALECTS, Workdir
from peergrid.scenarios.errors import RunError
from peergrid.scenarios.read.hardware.hardware import Hardware
from peergrid.scenarios.read.hardware.readers import read_hardware
from peergrid.scenarios.read.spec.overrides import Document


def learn_hardware(
    tables: Iterable[Document], earlier: Iterable[Document], notices: list[str]
) -> None:
    """As node types, unless they are stated. A cluster out of reach keeps what it last had."""
    known = {table["name"]: table for table in earlier}
    for table in tables:
        kind, name = table.get("backend"), table["name"]
        if kind not in DIALECTS or "nodes" in table or "node_types" in table:
            continue
        try:
            files, prefix = table.pop("hardware", ()), table.get(kind, {}).get("prefix", ())
            hardware = read_hardware(list(map(Path, files))) if files else _hardware(kind, prefix)
            table |= _as_keys(hardware) | table
        except EngineError as error:
            problem = f"{name}: cannot ask {DIALECTS[kind].title} for its nodes: {error}"
            if "node_types" not in (before := known.get(name, {})) or before.get("backend") != kind:
                raise RunError(problem) from None
            table |= {key: before[key] for key in ("node_types", "partitions") if key in before}
            notices.append(f"{problem}. It goes on with those that it last had")


def withdraw(layout: Layout, sites: Iterable[int], state: Path, for_good: bool) -> list[str]:
    """Ends the batch jobs of sites that have stopped, however they did. Returns notices."""
    notices = []
    for site in (site for site in sites if layout.grid.sites[site].batch_system):
        workdir = Workdir.of(layout, site, str(state))
        try:
            workdir.withdraw(keep_results=True)
        except EngineError as error:
            command = workdir.dialect.cancellation_of_all(workdir.label)
            notices.append(
                f"{layout.grid.names[site]} may still have jobs in {workdir.dialect.title}: "
                f"{error}. Run {'' if for_good else 'peergrid down again, or '}there: {command}"
            )
    return notices


def _hardware(kind: str, prefix: Iterable[str]) -> Hardware:
    dialect = DIALECTS[kind](())
    script = f"{dialect.preamble}nodes() {{ {dialect.hardware}; }}; step nodes nodes"
    code, text = Shell(list(prefix), os.environ).steps(script)["nodes"]
    if code:
        raise EngineError(last_line(text))
    with TemporaryDirectory() as folder:
        (path := Path(folder, "nodes")).write_text(text, encoding="utf-8")
        return read_hardware([path])


def _as_keys(hardware: Hardware) -> Document:
    return {
        key: [table.model_dump(mode="json", exclude_defaults=True) for table in tables]
        for key, tables in (
            ("node_types", hardware.node_types),
            ("partitions", hardware.partitions),
        )
        if tables
    }
