"""Loads the users' code that a scenario names, and packs it with the modules beside it."""

import hashlib
import inspect
import sys
from contextlib import ExitStack
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from peergrid.policies.own.api import Policy
from peergrid.policies.own.code import Code, describe
from peergrid.policies.protocols.registry import PROTOCOLS
from peergrid.policies.selectors import SELECTORS
from peergrid.scenarios.errors import InputError, unknown
from peergrid.scenarios.read.files import read_bytes
from peergrid.scenarios.read.spec.own import GROUPS, file_and_name, label
from peergrid.scenarios.read.spec.scheduler import ORDER_NAMES
from peergrid.scenarios.read.spec.schema import Scenario

_BUILT_IN = {"policy": PROTOCOLS, "order": ORDER_NAMES, "selector": SELECTORS}
_ARGUMENTS = {"order": ("job",), "selector": ("job", "bids")}
_NOT_THE_USERS = ("__main__", "peergrid")


def own_code(scenario: Scenario) -> dict[tuple[str, str], Code]:
    schedulers = [scenario.scheduler, *(site.scheduler for site in scenario.site)]
    named = [("policy", scenario.grid.policy), ("selector", scenario.grid.selector)]
    named += dict.fromkeys(("order", scheduler.order) for scheduler in schedulers)
    return {(key, name): _load(key, name) for key, name in named if name not in _BUILT_IN[key]}


def _load(key: str, reference: str) -> Code:
    with ExitStack() as stack:
        try:
            if found := file_and_name(reference):
                target, modules = _from_file(*found, stack)
            else:
                entry = entry_points(group=GROUPS[key])[reference]
                target, modules = entry.load(), [sys.modules[entry.module.partition(".")[0]]]
            _check_kind(key, target)
            for module in modules:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            return Code(label(reference), cloudpickle.dumps(target), _digest(modules))
        except InputError as error:
            raise InputError(f"{key} {label(reference)}: {error}") from None
        except (Exception, SystemExit) as error:
            problem = f"cannot be loaded: {describe(error, __file__)}"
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


def _check_kind(key: str, target: Any) -> None:
    if key == "policy":
        if not (isinstance(target, type) and issubclass(target, Policy)):
            raise InputError("should be a subclass of peergrid.Policy")
        return
    try:
        inspect.signature(target).bind(*_ARGUMENTS[key])
    except TypeError:
        raise InputError(f"should be a function of ({', '.join(_ARGUMENTS[key])})") from None


def _digest(roots: list[ModuleType]) -> str:
    names = {root.__name__ for root in roots}
    modules = (m for name, m in sorted(sys.modules.items()) if name.partition(".")[0] in names)
    files = filter(None, (getattr(module, "__file__", None) for module in modules))
    return hashlib.sha256(b"\0".join(Path(file).read_bytes() for file in files)).hexdigest()
