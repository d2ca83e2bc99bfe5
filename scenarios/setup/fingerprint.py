"""Makes a digest of a class or a function in memory, and of everything of the user's that it uses.

The digest changes if the code, a helper or the value of a global changes. It does not depend on
line numbers, comments, the names of cells, or the process, so it lasts through a restart. Installed
libraries count by their names and versions alone. A pickle would not serve, since its bytes depend
on all of those things, and on the order of sets.
"""

import dis
import hashlib
import inspect
import pickle
import sys
import sysconfig
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, get_type_hints

import cloudpickle

from peergrid.scenarios.errors import InputError

_ATOMS = (type(None), type(...), bool, int, float, complex, str)
# These attributes say where a class stands, or are caches, or repeat what others say.
_NOT_BEHAVIOUR = (
    *("__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__"),
    *("__msgspec_cache__", "_abc_impl", "__annotate_func__", "__annotations_cache__"),
)
# Python compiles a call in two ways, depending on whether it has seen the import of its module.
_NO_EFFECT = ("NOP", "PUSH_NULL", "EXTENDED_ARG")
_SAME_EFFECT = {"LOAD_METHOD": "LOAD_ATTR"}
_GLOBAL_OPS = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
_MADE_IN_PYTHON = 1 << 9  # This flag of a class is known as Py_TPFLAGS_HEAPTYPE.
_KINDS_OF_ARGUMENTS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class Fingerprint:
    """The `digest` of one object, and the user's `modules` from which it uses anything.

    `imports` names the user's modules that its functions import while they run.
    """

    def __init__(self, target: object) -> None:
        self.modules: list[ModuleType] = []
        self.imports: list[str] = []
        # Each object is kept beside its digest, so that no other object can take its id.
        self._seen: dict[int, tuple[object, bytes]] = {}
        self.digest = self._of(target).hex()

    def _of(self, thing: Any) -> bytes:
        if type(thing) in _ATOMS:
            return hashlib.sha256(ascii(thing).encode()).digest()
        if type(thing) in (bytes, bytearray):
            return hashlib.sha256(b"bytes" + thing).digest()
        if id(thing) not in self._seen:
            # An object that holds itself meets this in its own place.
            self._seen[id(thing)] = thing, ascii(_name_of(thing)).encode()
            digest = hashlib.sha256(b"parts")
            for part in self._contents(thing):
                digest.update(self._of(part))
            self._seen[id(thing)] = thing, digest.digest()
        return self._seen[id(thing)][1]

    def _contents(self, thing: Any) -> list[object]:
        kind = type(thing)
        if kind in (list, tuple):
            return [kind.__name__, *thing]
        if kind is dict:
            return ["dict", *thing, *thing.values()]
        if kind in (set, frozenset):
            return ["set", *sorted(map(self._of, thing))]
        if kind is CodeType:
            return ["code", *instructions(thing)]
        if isinstance(thing, ModuleType):
            return self._of_module(thing)
        if place := library_name(thing):
            return ["library", *place, _version(place[0])]
        if isinstance(thing, type | FunctionType):
            self._note(sys.modules.get(thing.__module__))
            return self._of_class(thing) if isinstance(thing, type) else self._of_function(thing)
        if kind is cached_property:
            return ["cached", thing.func]
        if isinstance(thing, Enum):
            return ["member", kind, thing.name, thing.value]
        if "__wrapped__" in (own := getattr(thing, "__dict__", {})):  # It may be a cached function.
            return ["wrapper", kind, own["__wrapped__"], _without_special_names(own)]
        reduce = cloudpickle.Pickler.dispatch_table.get(kind)
        reduced = reduce(thing) if reduce else thing.__reduce_ex__(4)
        if isinstance(reduced, str):
            return ["global", reduced]
        parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
        if len(parts) > 2 and type(parts[2]) is dict and is_library(kind.__module__):
            # Merely looking at an object, such as a graph, may leave cached values in its state.
            parts[2] = {
                name: value
                for name, value in parts[2].items()
                if not isinstance(getattr(kind, str(name), None), cached_property)
            }
        return ["object", *parts]

    def _note(self, module: ModuleType | None) -> None:
        # cloudpickle copies whatever is in `__main__`, or in no imported module, unasked.
        if module is None or module.__name__ == "__main__" or module.__name__ not in sys.modules:
            return
        if not is_library(module.__name__) and module not in self.modules:
            self.modules.append(module)

    def _of_module(self, module: ModuleType) -> list[object]:
        if is_library(module.__name__):
            return ["module", module.__name__, _version(module.__name__)]
        self._note(module)
        return ["module", _without_special_names(vars(module))]

    def _of_class(self, kind: type) -> list[object]:
        own = {name: v for name, v in sorted(vars(kind).items()) if name not in _NOT_BEHAVIOUR}
        hints = None
        if is_dataclass(kind):  # A type that is written as text may name another class.
            with suppress(NameError):
                hints = get_type_hints(kind, include_extras=True)
        return ["class", kind.__name__, type(kind), kind.__bases__, own, hints]

    def _of_function(self, function: FunctionType) -> list[object]:
        code, space = function.__code__, function.__globals__
        # A library's decorator gives its wrapper the library's own globals.
        names = [] if is_library(space.get("__name__")) else list(names_in(code, _GLOBAL_OPS))
        used = {name: space[name] for name in names if name in space}
        for name, value in (used | closure_of(function)).items():
            try:
                self._of(value)
            except (TypeError, pickle.PicklingError) as error:
                problem = f"uses {name}, which cannot be copied to the sites: {error}"
                raise InputError(f"{function.__qualname__} {problem}") from None
        defaults = function.__defaults__, function.__kwdefaults__
        imported = [self._imported(name) for name in names_in(code, ("IMPORT_NAME",))]
        return ["function", code, used, closure_of(function), defaults, vars(function), imported]

    def _imported(self, name: str) -> list[bytes]:
        """Return the source files of a user's module that a function imports as it runs."""
        with suppress(ImportError, ValueError):
            spec = find_spec(name.partition(".")[0])
            if spec and spec.origin and _is_users_file(spec.origin) and spec.name != "peergrid":
                self.imports.append(spec.name)
                folders = map(Path, spec.submodule_search_locations or ())
                files = sorted(file for folder in folders for file in folder.rglob("*.py"))
                return [file.read_bytes() for file in files or [Path(spec.origin)]]
        return []


def instructions(code: CodeType) -> list[object]:
    """Return what compiled code does, without what depends on its place or its layout."""
    compiled = dis.Bytecode(code)
    steps = [step for step in compiled if step.opname not in _NO_EFFECT]
    offsets = [step.offset for step in steps]
    listed: list[object] = [code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount]
    listed += [code.co_flags & _KINDS_OF_ARGUMENTS, code.co_varnames]
    for step in steps:
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        is_jump = step.opcode in dis.hasjrel or step.opcode in dis.hasjabs
        listed += [_SAME_EFFECT.get(step.opname, step.opname)]
        listed += [bisect_left(offsets, value) if is_jump else value]
    for entry in getattr(compiled, "exception_entries", ()):
        listed += [bisect_left(offsets, at) for at in (entry.start, entry.end, entry.target)]
    return listed


def names_in(code: CodeType, operations: tuple[str, ...]) -> Iterator[str]:
    """Yield the names on which the code, or any code within it, does these operations."""
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in operations)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from names_in(inner, operations)


def closure_of(function: FunctionType) -> dict[str, object]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable may have no value yet.
            values[name] = cell.cell_contents
    return values


def library_name(thing: Any) -> tuple[str, str] | None:
    """Return the module and the name by which an installed library offers this, if one does."""
    module = getattr(thing, "__module__", None)
    name = getattr(thing, "__qualname__", None) or getattr(thing, "__name__", None)
    if not (isinstance(module, str) and isinstance(name, str) and is_library(module)):
        return None
    found = sys.modules[module]
    for part in name.split("."):
        found = getattr(found, part, None)  # type: ignore[assignment]
    # Some of Python's own types, such as that of functions, are in no module under their names.
    is_compiled = isinstance(thing, type) and not thing.__flags__ & _MADE_IN_PYTHON
    return (module, name) if found is thing or is_compiled else None


def is_library(name: str | None) -> bool:
    """Return whether a module is installed, so that every node has it."""
    if not name or name == "__main__" or not (module := sys.modules.get(name)):
        return False
    if name.partition(".")[0] in ("peergrid", *sys.builtin_module_names):
        return True
    places = [vars(module).get("__file__"), *vars(module).get("__path__", ())]
    if not any(places):
        return vars(module).get("__spec__") is not None
    return not any(_is_users_file(place) for place in places if place)


@cache
def _is_users_file(name: str) -> bool:
    path = Path(name)
    is_installed = {"site-packages", "dist-packages"} & set(path.parts)
    if is_installed or path.is_relative_to(sysconfig.get_path("stdlib")):
        return False
    return path.suffix == ".py" or path.is_dir()


def _without_special_names(attributes: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in attributes.items() if not name.startswith("__")}


def _version(module: str) -> str:
    top = sys.modules.get(module.partition(".")[0])
    return str(vars(top).get("__version__")) if top else ""


def _name_of(thing: object) -> str:
    return thing.__name__ if isinstance(thing, type | FunctionType) else type(thing).__name__
