"""The files that a scenario reads, with those that they include or import."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from peergrid.policies.protocols.registry import PROTOCOLS
from peergrid.policies.protocols.selectors import SELECTORS
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.hardware.conf_lines import Includer
from peergrid.scenarios.spec.own import GROUPS, file_and_name
from peergrid.scenarios.spec.scheduler import ORDER_NAMES
from peergrid.scenarios.spec.schema import Scenario
from peergrid.scenarios.spec.workload import LogFile


def input_files(scenario: Scenario) -> dict[Path, str]:
    """Each file's kind. One that cannot be read is listed, but not what it would lead to."""
    sites, source = scenario.site, Path(scenario.source)
    hardware = dict.fromkeys(file for site in sites for file in site.hardware or ())
    by_kind = {
        "scenario": [source.absolute()] if source.suffix.lower() == ".toml" else [],
        "workload": [site.workload.file for site in sites if isinstance(site.workload, LogFile)],
        "hardware": [file for main in hardware for file in _with_includes(main)],
        "topology": [scenario.topology.file] if scenario.topology.file else [],
        "agreement": [site.agreement for site in sites if site.agreement],
        "series": [own.file for site in sites for own in site.series_files.values()],
        "code": list(_code(scenario)),
        "watch": scenario.watch or [],
    }
    kinds: dict[Path, str] = {}
    for kind, files in by_kind.items():
        kinds |= {file: kind for file in files if file not in kinds}
    return kinds


class _NotingIncluder(Includer):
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
    named = {("policy", scenario.grid.policy), ("selector", scenario.grid.selector)}
    orders = [scenario.scheduler.order, *(site.scheduler.order for site in scenario.site)]
    named |= {("order", order) for order in orders if order}
    for key, reference in sorted(named):
        if found := file_and_name(reference):
            yield from _with_imports([found[0]], found[0].parent)
        elif reference not in (*PROTOCOLS, *SELECTORS, *ORDER_NAMES):
            for entry in entry_points(group=GROUPS[key], name=reference):
                yield from _installed(entry.module)


def _installed(module: str) -> list[Path]:
    if not (spec := find_spec(module.partition(".")[0])):
        return []
    root = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))).parent
    return _with_imports(list(_sources(module, root)), root, only=spec.name)


def _with_imports(files: list[Path], root: Path, only: str = "") -> list[Path]:
    """The sources are read and not run, so imports inside functions are found too."""
    for file in files:
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            for name, folder in _imports(file, root):
                top = name.partition(".")[0]
                if folder != root or (top != "peergrid" and only in ("", top)):
                    files += [found for found in _sources(name, folder) if found not in files]
    return files


def _imports(file: Path, root: Path) -> Iterator[tuple[str, Path]]:
    """Each name that may be a module's, and the folder in which it would be."""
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
