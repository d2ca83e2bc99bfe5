"""Loads, checks and packs the user's own code: a protocol, a queue order or a selector.

A scenario names such code by a file and a name in it, or by an installed entry point, or it holds
the code in memory. The code is loaded once, here, and pickled with the user's modules that it uses,
so that actors need none of the user's files. Whatever goes wrong in loading it becomes an
InputError.
"""

import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import MISSING, fields, replace
from difflib import get_close_matches
from importlib.metadata import entry_points
from keyword import iskeyword
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, get_type_hints

from pydantic import Field, create_model

from peergrid.policies.protocols.own.api import EVERYDAY_NAMES, Protocol, Service, has_hook
from peergrid.policies.protocols.own.checks import CHECKS
from peergrid.policies.protocols.own.code import Code, describe
from peergrid.policies.protocols.own.views import Seconds
from peergrid.policies.protocols.registry import PROTOCOLS, SHIPPED
from peergrid.policies.protocols.selectors import SELECTORS
from peergrid.scenarios.errors import InputError, unknown
from peergrid.scenarios.readers.files import read_bytes
from peergrid.scenarios.spec.fields import NOT_A_FLAG, Duration, Table
from peergrid.scenarios.spec.in_memory import MemoryCode, bare_name, leaves
from peergrid.scenarios.spec.own import GROUPS, file_and_name, label
from peergrid.scenarios.spec.scheduler import ORDER_NAMES
from peergrid.scenarios.spec.schema import Scenario
from peergrid.scenarios.spec.validation import validated
from .fingerprint import Fingerprint
from .packing import packed

_BUILT_IN = {"policy": PROTOCOLS.keys() - SHIPPED, "order": ORDER_NAMES, "selector": SELECTORS}
_ARGUMENTS = {"order": ("job",), "selector": ("job", "bids")}
_LIBRARIES = str(Path(__file__).parent), sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")
_NOT_THE_USERS = ("__main__", "builtins", "peergrid")

# A key is a pair of the scenario's key, such as "order", and its value.
CodeByKey = Mapping[tuple[str, str], Code]

_HOOKS = [n for n, method in vars(Protocol).items() if callable(method) and n[0].islower()]

# In a protocol's `Params`, each of these types is checked as the schema's type beside it.
_OUR_TYPES: list[tuple[Any, Any]] = [
    (Seconds, Duration),
    (Seconds | None, Duration | None),
    (int, Annotated[int, NOT_A_FLAG]),
    (float, Annotated[float, NOT_A_FLAG]),
]


def own_code(scenario: Scenario) -> CodeByKey:
    """Load all the code that the scenario names. Loading a file runs it."""
    return {(key, name): _load(scenario, key, name) for key, name in named_code(scenario)}


def code_in_memory(scenario: Scenario) -> CodeByKey:
    """Load only the classes and functions that the scenario holds, which runs no file."""
    named = ((key, name) for key, name in named_code(scenario) if name in scenario._code)
    return {(key, name): _load(scenario, key, name) for key, name in named}


def unloaded_code(scenario: Scenario, metrics: Mapping[str, str]) -> CodeByKey:
    """Return stand-ins for the code that the scenario names, without importing that code.

    The stand-ins are enough to describe a grid, but not to run it.
    """
    return {
        (key, name): Code(label(name), pickled=b"", digest="", metrics=metrics)
        for key, name in named_code(scenario)
    }


def own_orders(scenario: Scenario) -> list[str]:
    """Return the names of the user's own queue orders.

    Queue orders are the only code of the user's that runs under the policy `local`.
    """
    return [label(name) for key, name in named_code(scenario) if key == "order"]


def named_code(scenario: Scenario) -> list[tuple[str, str]]:
    """Return each key and value by which the scenario names code that has to be loaded."""
    schedulers = [scenario.scheduler, *(site.scheduler for site in scenario.site)]
    named = [("policy", scenario.grid.policy), ("selector", scenario.grid.selector)]
    named += dict.fromkeys(("order", scheduler.order) for scheduler in schedulers)
    return [(key, name) for key, name in named if name not in _BUILT_IN[key]]


def _load(scenario: Scenario, key: str, reference: str) -> Code:
    """Find, check and pickle one protocol, queue order or selector."""
    modules: list[ModuleType]
    with ExitStack() as stack:
        try:
            if key == "policy" and reference in SHIPPED:
                target, modules = SHIPPED[reference], []
            elif found := file_and_name(reference):
                target, modules = _from_file(*found, stack)
            elif bare_name(reference):
                target, modules = _from_memory(scenario, key, reference), []
            else:
                entry = entry_points(group=GROUPS[key])[reference]
                target, modules = entry.load(), [sys.modules[entry.module.partition(".")[0]]]
            code = Code(label(reference), b"", _digest(modules) if modules else "")
            if key == "policy":
                kind = _checked_protocol(target)
                params = _params_of(kind.Params, scenario)
                notices = _misnamed_hooks(kind) + _misplaced_checks(kind)
                code = replace(
                    code,
                    services=list(kind.services),
                    metrics=_declared_metrics(kind),
                    notices=notices + _unsaved_params(kind.Params, scenario),
                    checks=[check for check in CHECKS if has_hook(kind, check)],
                )
            else:
                _check_function(key, target)
                params = None
            if held := scenario._code.get(reference):
                seen = Fingerprint(target)
                code, modules = _with_source(code, key, held, seen), seen.modules
            return replace(code, pickled=packed((target, params), modules))
        except InputError as error:
            raise InputError(f"{key} {label(reference)}: {error}") from None
        except (Exception, SystemExit) as error:
            problem = f"cannot be loaded: {describe(error, *_LIBRARIES)}"
            raise InputError(f"{key} {label(reference)}: {problem}") from error


def _from_memory(scenario: Scenario, key: str, reference: str) -> Any:
    if (held := scenario._code.get(reference)) and held.target:
        return held.target
    raise InputError(f"it was given in memory, and was not saved. {_remedy(key, reference)}")


def _with_source(code: Code, key: str, held: MemoryCode, seen: Fingerprint) -> Code:
    """Add the digest of code in memory, and its source or else a notice that it has none."""
    from .source import NoSourceError, source_of

    name = _python_name(key, held.name)
    if seen.digest not in held.sources:
        try:
            held.sources[seen.digest] = source_of(held.target, name, seen), []
        except NoSourceError as why:
            notice = f"a saved result lacks the {key} {code.label}, since {why}"
            held.sources[seen.digest] = "", [f"{notice}. {_remedy(key, held.name)}"]
    source, lacks = held.sources[seen.digest]
    notices = [*code.notices, *lacks]
    return replace(code, digest=seen.digest, notices=notices, source=source, source_name=name)


def _python_name(key: str, reference: str) -> str:
    name = label(reference).partition(" ")[0]
    return name if name.isidentifier() and not iskeyword(name) else f"own_{key}"


def _remedy(key: str, reference: str) -> str:
    where = "scheduler.order" if key == "order" else f"grid.{key}"
    name = _python_name(key, reference)
    return (
        f"To repeat the run, put it in a file and add --set {where}=FILE.py:{name}, "
        f'or load the scenario with set={{"{where}": {name}}}'
    )


def _from_file(path: Path, name: str, stack: ExitStack) -> tuple[Any, list[ModuleType]]:
    """Run a file, and return the named object with the modules that were loaded from its folder.

    When `stack` closes, those modules are forgotten, so that a notebook sees each edit of them.
    """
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
    """Return whether this is a top-level module or package that lies directly in the folder."""
    facts = getattr(module, "__dict__", {})
    name, places = facts.get("__name__", "."), [facts.get("__file__"), *facts.get("__path__", ())]
    if "." in name or name in _NOT_THE_USERS:
        return False
    return any(Path(place).parent == folder for place in places if place)


def _check_function(key: str, target: Any) -> None:
    try:
        with suppress(ValueError):  # Some of Python's own, such as attrgetter, have no signature.
            inspect.signature(target).bind(*_ARGUMENTS[key])
    except TypeError:
        raise InputError(f"should be a function of ({', '.join(_ARGUMENTS[key])})") from None


def _digest(roots: list[ModuleType]) -> str:
    names = {root.__name__ for root in roots}
    modules = (m for name, m in sorted(sys.modules.items()) if name.partition(".")[0] in names)
    files = filter(None, (getattr(module, "__file__", None) for module in modules))
    return hashlib.sha256(b"\0".join(Path(file).read_bytes() for file in files)).hexdigest()


def _checked_protocol(target: Any) -> type[Protocol]:
    if not _is_a(target, Protocol):
        raise InputError("should be a subclass of peergrid.Policy or peergrid.Protocol")
    services, patience = target.services, target.patience
    if not _is_by_name(services, lambda kind: _is_a(kind, Service)):
        raise InputError('its services should be like {"name": a subclass of peergrid.Service}')
    if not (isinstance(patience, int | float) and patience > 0):
        raise InputError("its patience should be a number of seconds, above 0")
    for name in EVERYDAY_NAMES:
        if has_hook(target, name):
            _check_hook(target, name)
    return target  # type: ignore[no-any-return]


def _check_hook(protocol: type[Protocol], name: str) -> None:
    """Refuse a method that has a hook's name, and cannot be called as that hook."""
    arguments = EVERYDAY_NAMES[name]
    signature = inspect.signature(getattr(protocol, name))
    with suppress(TypeError):
        signature.bind(*arguments)
        if name not in CHECKS or "self" not in signature.parameters:
            return
    how = "a @staticmethod, " if name in CHECKS else ""
    raise InputError(
        f"peergrid calls {name} as {how}{name}({', '.join(arguments)}): "
        "write it so, or rename it if it is for something else"
    )


def _declared_metrics(protocol: type[Protocol]) -> dict[str, str]:
    tables = [protocol.metrics, *(service.metrics for service in protocol.services.values())]
    if not all(_is_by_name(table, lambda unit: isinstance(unit, str)) for table in tables):
        raise InputError('its metrics should be like {"name": "unit"}')
    return {name: unit for table in tables for name, unit in table.items()}


def _misnamed_hooks(protocol: type[Protocol]) -> list[str]:
    """Return a notice for each method that seems to be a misspelled hook.

    A hook is a method of `Protocol` that peergrid calls.
    """
    left_out = [hook for hook in _HOOKS if getattr(protocol, hook) is getattr(Protocol, hook)]
    return [
        f"{protocol.__name__}.{name} is not called by peergrid: did you mean {meant}?"
        for name, method in vars(protocol).items()
        if callable(method) and name not in _HOOKS and not hasattr(method, "handles")
        for meant in get_close_matches(_bare(name), left_out, n=1, cutoff=0.9)
    ]


def _misplaced_checks(protocol: type[Protocol]) -> list[str]:
    return [
        f"{service.__name__}.{check} is not called by peergrid: checks belong to the protocol"
        for service in protocol.services.values()
        for check in CHECKS
        if callable(getattr(service, check, None))
    ]


def _unsaved_params(kind: Any, scenario: Scenario) -> list[str]:
    """Return a notice for each parameter that TOML cannot hold, unless it has its default."""
    defaults = {field.name: field.default for field in fields(kind)}
    return [
        f"a saved result lacks grid.params.{name}, since TOML has no None. "
        f'To repeat the run, load its scenario with set={{"grid.params.{name}": {value!r}}}'
        for name, value in (scenario.grid.params or {}).items()
        if None in leaves(value) and value != defaults[name]
    ]


def _bare(name: str) -> str:
    return name.lower().removeprefix("on_").removeprefix("job_").removesuffix("_job")


def _is_a(target: object, base: type) -> bool:
    return isinstance(target, type) and issubclass(target, base)


def _is_by_name(table: object, is_right: Callable[[object], bool]) -> bool:
    return isinstance(table, Mapping) and all(
        isinstance(name, str) and name and name.isprintable() and is_right(value)
        for name, value in table.items()
    )


def _params_of(kind: Any, scenario: Scenario) -> object:
    """Check `[grid.params]` against a protocol's `Params` dataclass, and return an instance.

    The dataclass is turned into a table of the schema, so that its errors look like any other
    key's.
    """
    if "__dataclass_fields__" not in vars(kind):
        raise InputError("its Params should be a dataclass: put @dataclass above it")
    hints = get_type_hints(kind, include_extras=True)
    keys: dict[str, Any] = {}
    # A default may be written as it would be in a scenario, such as "5m".
    stated = {f.name: f.default for f in fields(kind) if f.init and isinstance(f.default, str)}
    stated |= scenario.grid.params or {}
    for number, field in enumerate(field for field in fields(kind) if field.init):
        hint = next((b for a, b in _OUR_TYPES if a == hints[field.name]), hints[field.name])
        is_needed = field.default is MISSING and field.default_factory is MISSING
        # Under an alias, a key may have any name, even one that pydantic uses itself.
        keys[f"key{number}"] = hint, Field(... if is_needed else None, alias=field.name)
    params = create_model("params", __base__=Table, **keys)
    grid = create_model("grid", __base__=Table, params=(params, ...))
    whole = create_model("scenario", __base__=Table, grid=(grid, ...))
    checked: Any = validated(whole, {"grid": {"params": stated}}, scenario.source)
    given = checked.grid.params
    try:
        return kind(**{keys[key][1].alias: getattr(given, key) for key in given.model_fields_set})
    except ValueError as error:  # The dataclass's own `__post_init__` may raise this.
        raise InputError(f"{scenario.source}: grid.params: {error}") from None
