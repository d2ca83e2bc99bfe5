"""Loads the users' code that a scenario names, and packs it with the modules beside it."""

import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import ExitStack
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from peergrid.policies.protocols.own.code import Code, describe
from peergrid.policies.protocols.registry import PROTOCOLS, SHIPPED
from peergrid.policies.protocols.selectors import SELECTORS
from peergrid.scenarios.errors import InputError, unknown
from peergrid.scenarios.readers.files import read_bytes
from peergrid.scenarios.spec.own import GROUPS, file_and_name, label
from peergrid.scenarios.spec.scheduler import ORDER_NAMES
from peergrid.scenarios.spec.schema import Scenario
from .own_protocol import checked_protocol, declared_metrics, misnamed_hooks
from .params import params_of

_BUILT_IN = {"policy": PROTOCOLS.keys() - SHIPPED, "order": ORDER_NAMES, "selector": SELECTORS}
_ARGUMENTS = {"order": ("job",), "selector": ("job", "bids")}
_LIBRARIES = str(Path(__file__).parent), sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")
_NOT_THE_USERS = ("__main__", "builtins", "peergrid")

CodeByKey = dict[tuple[str, str], Code]  # by the scenario's key, such as "order", and its value


def own_code(scenario: Scenario, protocol: type | None = None) -> CodeByKey:
    """`protocol` is the class that `grid.policy` stands for, if it is in memory."""
    return {
        (key, name): _load(scenario, key, name, protocol if key == "policy" else None)
        for key, name in _named_code(scenario)
    }


def unloaded_code(scenario: Scenario, metrics: Mapping[str, str]) -> CodeByKey:
    """Enough to describe a grid that will not run. Nothing that the scenario names is imported."""
    return {
        (key, name): Code(label(name), pickled=b"", digest="", metrics=metrics)
        for key, name in _named_code(scenario)
    }


def own_orders(scenario: Scenario) -> list[str]:
    """The only code that a run under `local` calls."""
    return [label(name) for key, name in _named_code(scenario) if key == "order"]


def _named_code(scenario: Scenario) -> list[tuple[str, str]]:
    schedulers = [scenario.scheduler, *(site.scheduler for site in scenario.site)]
    named = [("policy", scenario.grid.policy), ("selector", scenario.grid.selector)]
    named += dict.fromkeys(("order", scheduler.order) for scheduler in schedulers)
    return [(key, name) for key, name in named if name not in _BUILT_IN[key]]


def _load(scenario: Scenario, key: str, reference: str, target: Any) -> Code:
    from .packing import packed

    with ExitStack() as stack:
        try:
            if key == "policy" and reference in SHIPPED:
                target, modules = SHIPPED[reference], []
            elif target:
                is_ours = target.__module__.partition(".")[0] in _NOT_THE_USERS
                modules = [] if is_ours else list(filter(None, [inspect.getmodule(target)]))
            elif found := file_and_name(reference):
                target, modules = _from_file(*found, stack)
            else:
                entry = entry_points(group=GROUPS[key])[reference]
                target, modules = entry.load(), [sys.modules[entry.module.partition(".")[0]]]
            about = label(reference), _digest(modules) if modules else ""
            if key != "policy":
                _check_function(key, target)
                return Code(about[0], packed((target, None), modules), about[1])
            kind = checked_protocol(target)
            pickled = packed((kind, params_of(kind.Params, scenario)), modules)
            declared = list(kind.services), declared_metrics(kind), misnamed_hooks(kind)
            return Code(about[0], pickled, about[1], *declared)
        except InputError as error:
            raise InputError(f"{key} {label(reference)}: {error}") from None
        except (Exception, SystemExit) as error:
            problem = f"cannot be loaded: {describe(error, *_LIBRARIES)}"
            raise InputError(f"{key} {label(reference)}: {problem}") from error


def _from_file(path: Path, name: str, stack: ExitStack) -> tuple[Any, list[ModuleType]]:
    """It leaves no module behind, so that a notebook sees each edit."""
    module = ModuleType(f"own_{path.stem.replace('.', '_')}")
    module.__file__ = str(path)
    before = set(sys.modules)
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(path.parent))
    stack.callback(sys.path.remove, str(path.parent))
    try:
        exec(compile(read_bytes(path), path, "exec"), vars(module))
    finally:
        beside = [m for m in list(sys.modules.values()) if _is_in(m, path.parent)]
        roots = {root.__name__ for root in beside}
        for added in set(sys.modules) - before:
            if added.partition(".")[0] in roots:
                stack.callback(sys.modules.pop, added)
    if not hasattr(module, name):
        defined = [n for n, v in vars(module).items() if callable(v) and not n.startswith("_")]
        raise InputError(unknown("name", name, defined))
    return getattr(module, name), beside


def _is_in(module: object, folder: Path) -> bool:
    """Whether it is a module or a package that was found in the folder itself."""
    facts = getattr(module, "__dict__", {})
    name, places = facts.get("__name__", "."), [facts.get("__file__"), *facts.get("__path__", ())]
    if "." in name or name in _NOT_THE_USERS:
        return False
    return any(Path(place).parent == folder for place in places if place)


def _check_function(key: str, target: Any) -> None:
    try:
        inspect.signature(target).bind(*_ARGUMENTS[key])
    except TypeError:
        raise InputError(f"should be a function of ({', '.join(_ARGUMENTS[key])})") from None


def _digest(roots: list[ModuleType]) -> str:
    names = {root.__name__ for root in roots}
    modules = (m for name, m in sorted(sys.modules.items()) if name.partition(".")[0] in names)
    files = filter(None, (getattr(module, "__file__", None) for module in modules))
    return hashlib.sha256(b"\0".join(Path(file).read_bytes() for file in files)).hexdigest()
