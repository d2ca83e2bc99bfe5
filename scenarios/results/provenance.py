"""Records what a result was made from and how to repeat it, and finds what has changed since.

A result's inputs are the files that its scenario names, and any further files that those include or
import. The user's code is read to find its imports, but is never run.
"""

import ast
import hashlib
import platform
import shlex
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import entry_points, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypedDict

from peergrid.policies.protocols.registry import PROTOCOLS
from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.readers.hardware.slurm_conf import Includer
from peergrid.scenarios.setup.own_code import named_code
from peergrid.scenarios.setup.setup import Setup
from peergrid.scenarios.spec.in_memory import MemoryFile
from peergrid.scenarios.spec.own import GROUPS, file_and_name
from peergrid.scenarios.spec.schema import Scenario
from peergrid.scenarios.spec.workload import LogFile
from .folder import SCENARIO_FILE
from .inputs import kept_name, source_file
from .stored import StoredRun

REPEAT_FOLDER = "repeated"
_LIBRARIES = ("peergrid", "ray", "numpy", "networkx", "polars", "simpleeval")


class DigestedFile(TypedDict):
    """One input of a run, as summary.json lists it."""

    kind: str  # This is one of the kinds that `input_files` gives, such as "workload".
    file: str
    sha256: str | None  # It is None if the file cannot be read, or was saved during the run.


def digest_inputs(scenario: Scenario) -> list[DigestedFile]:
    """Return every file that the scenario reads, with the digest that sha256sum would give."""
    return _digested(input_files(scenario))


def _digested(kinds: Mapping[Path, str]) -> list[DigestedFile]:
    """A file that the result holds is named by its path there, which lasts through a move."""
    named = {kept_name(file) or str(file): (file, kind) for file, kind in kinds.items()}
    return [
        {"kind": kind, "file": name, "sha256": _sha256(file)}
        for name, (file, kind) in named.items()
    ]


def provenance(setup: Setup, engine: str, seconds: float) -> dict[str, Any]:
    """Return the summary's keys `versions`, `inputs` and `repeat`.

    `seconds` is how long ago the run began.
    """
    if engine == "live":  # A live grid's jobs came from no file, and no command can repeat them.
        series = (
            [one for one in digest_inputs(setup.scenario) if one["kind"] == "series"]
            if setup.grid.has_meters
            else []
        )
        return {"versions": dict(_versions()), "inputs": series, "repeat": None}
    began = time.time() - seconds
    inputs = digest_inputs(setup.scenario)
    sources = (source_file(key, code) for (key, _), code in setup.grid.code.items() if code.source)
    inputs += _digested(dict.fromkeys(sources, "code"))
    for one in inputs:
        # A file that was saved during the run may differ from what the run read, so it gets no
        # digest.
        is_on_disk = one["sha256"] and Path(one["file"]).is_absolute()
        if is_on_disk and began < Path(one["file"]).stat().st_mtime <= time.time():
            one["sha256"] = None
    words = ["peergrid", "run", SCENARIO_FILE, "--engine", engine]
    if engine == "realtime":
        words += ["--actors", str(len(setup.plan.groups))]
        words += ["--time-scale", str(setup.plan.time_scale)]
    repeat = shlex.join([*words, "--out", REPEAT_FOLDER])
    return {"versions": dict(_versions()), "inputs": inputs, "repeat": repeat}


def changes_since_result(scenario: Scenario) -> list[str]:
    """Return notices of the inputs and versions that have changed since a result was made.

    There are none unless the scenario was loaded from that result's folder.
    """
    source = Path(scenario.source)
    if source.name != SCENARIO_FILE:
        return []
    try:
        run = StoredRun(source.parent).summary.get("run", {})
    except InputError:  # The file may have been copied away from its result.
        return []
    notices = []
    if changed := changed_inputs(run, scenario):
        notices.append(f"these inputs have changed since the result was made: {some(changed)}")
    if others := [
        f"{name} {was} (now {_versions()[name]})"
        for name, was in run.get("versions", {}).items()
        if _versions().get(name, was) != was
    ]:
        notices.append(f"the result was made with other versions: {', '.join(others)}")
    return notices


def changed_inputs(run: Mapping[str, Any], scenario: Scenario) -> list[str]:
    """Return the input files that have changed since a run.

    `run` is the value of the key `run` in that run's summary. The original scenario file is
    ignored, since the result has its own resolved copy.
    """
    if not run.get("inputs"):
        return []
    then, now = (
        {one["file"]: one["sha256"] for one in inputs if one["kind"] != "scenario"}
        for inputs in (run["inputs"], digest_inputs(scenario))
    )
    return [file for file in then | now if then.get(file) != now.get(file)]


def _sha256(path: Path) -> str | None:
    if isinstance(path, MemoryFile):
        return hashlib.sha256(path.data).hexdigest()
    with suppress(OSError):
        if path.is_file():  # Reading a pipe might never end.
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


@cache
def _versions() -> Mapping[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


def input_files(scenario: Scenario) -> dict[Path, str]:
    """Return the kind of each file that the scenario reads, by its path.

    A file that cannot be read is listed too, but the files that it would include or import are not.
    """
    sites, source = scenario.site, Path(scenario.source)
    hardware = dict.fromkeys(file for site in sites for file in site.hardware or ())
    logs = (site.workload for site in sites if isinstance(site.workload, LogFile))
    by_kind = {
        "scenario": [source.absolute()] if source.suffix.lower() == ".toml" else [],
        "workload": [file for own in logs for file in own.files],
        "hardware": [file for main in hardware for file in _with_includes(main)],
        "topology": [scenario.topology.file] if scenario.topology.file else [],
        "agreement": [site.agreement for site in sites if site.agreement],
        "series": [own.file for site in sites for own in site.series_files.values()],
        "faults": [fault.trace_file for fault in scenario.fault if fault.trace_file],
        "code": list(_code(scenario)),
        "watch": scenario.watch or [],
    }
    kinds: dict[Path, str] = {}
    for kind, files in by_kind.items():
        kinds |= {file: kind for file in files if file not in kinds}
    return kinds


class _NotingIncluder(Includer):
    """A reader of slurm.conf that notes each file that it opens."""

    def __init__(self, main: Path) -> None:
        super().__init__(main, [])
        self.opened: list[Path] = []

    def statements(self, path: Path, within: tuple[Path, ...] = ()) -> Iterator[tuple[str, str]]:
        self.opened.append(path)
        return super().statements(path, within)


def _with_includes(main: Path) -> list[Path]:
    includer = _NotingIncluder(main)
    with suppress(InputError):
        list(includer.statements(main))
    return includer.opened


def _code(scenario: Scenario) -> Iterator[Path]:
    for key, reference in sorted(named_code(scenario)):
        if found := file_and_name(reference):
            yield from _with_imports([found[0]], found[0].parent)
        elif reference not in PROTOCOLS:
            for entry in entry_points(group=GROUPS[key], name=reference):
                yield from _installed(entry.module)


def _installed(module: str) -> list[Path]:
    if not (spec := find_spec(module.partition(".")[0])):
        return []
    root = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))).parent
    return _with_imports(list(_sources(module, root)), root, only=spec.name)


def _with_imports(files: list[Path], root: Path, only: str = "") -> list[Path]:
    """Extend `files` with the source files under `root` that they import, directly or not.

    If `only` names a package, absolute imports of other packages are left out. The sources are
    parsed and not run, so imports inside functions are found too.
    """
    for file in files:
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            for name, folder in _imports(file, root):
                top = name.partition(".")[0]
                if folder != root or (top != "peergrid" and only in ("", top)):
                    files += [found for found in _sources(name, folder) if found not in files]
    return files


def _imports(file: Path, root: Path) -> Iterator[tuple[str, Path]]:
    """Yield each imported name that may be a module, with the folder in which it would lie."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, root) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(file.parents):
            folder = file.parents[node.level - 1] if node.level else root
            prefix = f"{node.module}." if node.module else ""
            yield from ((prefix + alias.name, folder) for alias in node.names)


def _sources(module: str, folder: Path) -> Iterator[Path]:
    for part in module.split("."):
        yield from filter(Path.is_file, (folder / f"{part}.py", folder / part / "__init__.py"))
        folder /= part
