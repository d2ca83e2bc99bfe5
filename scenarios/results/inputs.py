"""Writes a result's scenario, and beside it the inputs that exist nowhere else.

Those are frames, graphs and the source of code that was given in memory, and also such files of an
earlier result that this run read. Each file is named by a digest of its contents, and none is ever
removed. So no save can spoil an earlier scenario that names one.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tomli_w

from peergrid.policies.protocols.own.code import Code
from peergrid.scenarios.setup.own_code import CodeByKey, named_code
from peergrid.scenarios.setup.setup import Setup
from peergrid.scenarios.spec.in_memory import FOLDER, MemoryFile, leaves, mapped, saved_name
from peergrid.scenarios.spec.loading import Document, as_document
from peergrid.scenarios.spec.own import file_and_name
from peergrid.scenarios.spec.schema import Scenario
from peergrid.scenarios.spec.workload import LogFile


def write_scenario(setup: Setup, path: Path, folder: Path) -> None:
    """Write a run's scenario at `path`, and its inputs in `folder`, where that file will lie."""
    document = saved_document(setup.scenario, setup.grid.code, folder)
    if params := document["grid"].get("params"):  # Set-up has given a notice of any that matter.
        document["grid"]["params"] = {k: v for k, v in params.items() if None not in leaves(v)}
    path.write_text(tomli_w.dumps(document), encoding="utf-8")


def saved_document(scenario: Scenario, code: CodeByKey, folder: Path) -> Document:
    """Write the scenario's inputs in the folder, and return a document that names them there."""
    renamed: dict[str, str] = {}
    for file in _tables_and_graphs(scenario):
        if name := kept_name(file):
            keep(folder, name, file.data if isinstance(file, MemoryFile) else file.read_bytes())
            renamed |= {} if isinstance(file, MemoryFile) else {str(file): name}
    for key, reference in named_code(scenario):
        if (found := file_and_name(reference)) and (name := kept_name(found[0])):
            keep(folder, name, found[0].read_bytes())
            renamed[reference] = f"{name}:{found[1]}"
        elif (own := code.get((key, reference))) and own.source:
            source = source_file(key, own)
            keep(folder, source.saved_as, source.data)
            renamed[reference] = f"{source.saved_as}:{own.source_name}"

    def as_saved(value: Any) -> Any:
        return renamed.get(value, value) if isinstance(value, str) else value

    document: Document = mapped(as_document(scenario), as_saved)
    return document


def source_file(key: str, code: Code) -> MemoryFile:
    """Return the file that stands for code in memory."""
    data = code.source.encode()
    return MemoryFile.of(key, data, saved_name(key, data, ".py"), code.label)


def kept_name(file: Path) -> str | None:
    """Return the file's path within a result, or None if results only name it where it lies."""
    if isinstance(file, MemoryFile):
        return file.saved_as
    name = f"{FOLDER}/{file.name}"
    with suppress(OSError):
        if file.parent.name == FOLDER and file.is_file():
            stem = file.stem.rpartition("-")[0]
            return name if name == saved_name(stem, file.read_bytes(), file.suffix) else None
    return None


def keep(folder: Path, name: str, data: bytes) -> None:
    """Write an input under its name within a result, unless it is there already."""
    path = folder / name
    if path.is_file() and path.read_bytes() == data:
        return
    path.parent.mkdir(exist_ok=True)
    if path.exists():  # The user has edited it, and the edit is kept under another name.
        path.replace(folder / saved_name("edited", path.read_bytes(), path.suffix))
    with TemporaryDirectory(prefix=".draft-", dir=folder) as draft:
        Path(draft, path.name).write_bytes(data)
        Path(draft, path.name).replace(path)


def _tables_and_graphs(scenario: Scenario) -> Iterator[Path]:
    for site in scenario.site:
        yield from [site.workload.file] if isinstance(site.workload, LogFile) else ()
        yield from (series.file for series in site.series_files.values())
    yield from filter(None, (fault.trace_file for fault in scenario.fault))
    yield from filter(None, [scenario.topology.file])
