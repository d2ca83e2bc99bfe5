"""Writes a class or a function in memory as the text of a file, so that a result can hold it.

The text has the definitions from the user's cells or files, with the imports and the present values
of the globals that they use. It is then run, and is accepted only if what it defines has the same
fingerprint as the original. So a guess that is wrong here can never give a wrong repeat.
"""

import ast
import datetime
import inspect
import linecache
import math
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from .fingerprint import Fingerprint, instructions, is_library, library_name, names_in

_OPENING = '"""peergrid saved this from code that was given in memory, to repeat a run."""\n'
_LATE_ANNOTATIONS = "from __future__ import annotations\n"
_LONGEST_VALUE = 100_000  # This is in characters.
# A value's repr may use these names, whether or not the user has imported them.
_OF_REPRS = {"np": np, "array": np.array, "inf": math.inf, "nan": math.nan, "datetime": datetime}

_Namespace = Mapping[str, Any]


class NoSourceError(Exception):
    """No file would do what the code does. The message says why."""


def source_of(target: Any, name: str, seen: Fingerprint) -> str:
    """Return the text of a file that defines `target` under `name`, or raise NoSourceError."""
    if seen.imports:
        raise NoSourceError(f"it imports your module {seen.imports[0]}")
    writer = _Writer()
    writer.write(name, target)
    for future in ("", _LATE_ANNOTATIONS):
        imports = "".join(f"{line}\n" for line in sorted(writer.imports))
        text = f"{_OPENING}\n{future}{imports}\n\n" + "\n\n\n".join(writer.statements) + "\n"
        if _digest_of(text, name) == seen.digest:
            return text
    gap = "it uses a function's variables, or something has changed since it was defined"
    raise NoSourceError(next(iter(writer.gaps), gap))


def _digest_of(text: str, name: str) -> str | None:
    module = sys.modules["own_source"] = ModuleType("own_source")
    try:
        exec(compile(text, "<source>", "exec", dont_inherit=True), vars(module))
        return Fingerprint(vars(module)[name]).digest
    except Exception:
        return None
    finally:
        del sys.modules[module.__name__]


class _Writer:
    """Collects the statements that define one name, each after those that it needs.

    `gaps` says what could not be written. That matters only if the code really uses it.
    """

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.statements: list[str] = []
        self.gaps: list[str] = []
        self._defined: dict[str, object] = {}
        # A name that is used only inside a function may be defined after that function.
        self._later: deque[tuple[str, _Namespace]] = deque()

    def write(self, name: str, value: object) -> None:
        self._define(name, value, vars(sys.modules["__main__"]))
        while self._later:
            self._look_up(*self._later.popleft())

    def _look_up(self, name: str, space: _Namespace) -> None:
        if name in space and not name.startswith("__"):
            self._define(name, space[name], space)

    def _define(self, name: str, value: Any, space: _Namespace) -> None:
        if name in self._defined:
            if self._defined[name] is not value:
                self.gaps.append(f"it uses two different things that are named {name}")
            return
        self._defined[name] = value
        if isinstance(value, ModuleType):
            if is_library(value.__name__):
                self.imports.add(f"import {_as(value.__name__, name)}")
            else:
                self.gaps.append(f"it uses your module {value.__name__}")
        elif place := library_name(value):
            # A package's own name for a thing outlasts that of the module which defines it.
            module, package = place[0], place[0].partition(".")[0]
            if getattr(sys.modules[package], place[1], None) is value:
                module = package
            self.imports.add(f"from {module} import {_as(place[1], name)}")
        elif isinstance(value, type) or isinstance(inspect.unwrap(value), FunctionType):
            self._copy_definition(name, value, space)
        else:
            self._write_value(name, value, space)

    def _copy_definition(self, name: str, value: Any, space: _Namespace) -> None:
        found = _class_in_source(value, space) if isinstance(value, type) else _function(value)
        if not found:
            self.gaps.append(f"Python has not kept the source of {name}")
            return
        node, lines, space = found
        if not isinstance(node, ast.ClassDef | ast.FunctionDef):
            self._add(f"{name} = {ast.unparse(node)}", space)
        elif node.name != name:
            self._define(node.name, value, space)
            self.statements.append(f"{name} = {node.name}")
        elif node.col_offset:
            self._add(ast.unparse(node), space)
        else:
            self._add("".join(lines[_first_line(node) - 1 : node.end_lineno]).rstrip(), space)

    def _write_value(self, name: str, value: object, space: _Namespace) -> None:
        is_odd_number = type(value) is float and not math.isfinite(value)
        with np.printoptions(threshold=_LONGEST_VALUE, floatmode="unique"):
            text = f'float("{value}")' if is_odd_number else repr(value)
        with suppress(SyntaxError, ValueError, RecursionError):
            if len(text) <= _LONGEST_VALUE:
                return self._add(f"{name} = {text}", {**space, **_OF_REPRS})
        return self.gaps.append(f"the {type(value).__name__} {name} cannot be written as code")

    def _add(self, statement: str, space: _Namespace) -> None:
        tree = ast.parse(statement)
        code = compile(tree, "<source>", "exec", dont_inherit=True)
        for name in names_in(code, ("LOAD_NAME",)):
            self._look_up(name, space)
        self.statements.append(statement)
        self._later += ((name, space) for name in names_in(code, ("LOAD_GLOBAL",)))
        for node in ast.walk(tree):
            if isinstance(node, ast.AnnAssign):  # A type may be written in quotes.
                words = ast.unparse(node.annotation).translate(str.maketrans("'[],|.", "      "))
                self._later += ((word, space) for word in words.split())
            elif isinstance(node, ast.Attribute):  # A package may not import its own modules.
                first, _, rest = ast.unparse(node).partition(".")
                if isinstance(package := space.get(first), ModuleType):
                    inner = f"{package.__name__}.{rest}"
                    self.imports |= {f"import {inner}"} if is_library(inner) else set()


def _as(own_name: str, name: str) -> str:
    return own_name if own_name == name else f"{own_name} as {name}"


_Found = tuple[ast.AST, list[str], _Namespace]


def _function(value: Any) -> _Found | None:
    function = inspect.unwrap(value)
    code, lines = function.__code__, linecache.getlines(function.__code__.co_filename)
    there = (node for node in _nodes("".join(lines)) if _first_line(node) == code.co_firstlineno)
    nodes = [node for node in there if getattr(node, "name", "<lambda>") == code.co_name]
    if len(nodes) > 1:  # Several lambdas stand in one line.
        nodes = [node for node in nodes if _compiled(node) == _flat(code)]
    return (nodes[0], lines, function.__globals__) if nodes else None


def _compiled(node: ast.AST) -> list[object]:
    outer = compile(ast.unparse(node), "<source>", "exec", dont_inherit=True)
    return _flat(next(inner for inner in outer.co_consts if isinstance(inner, CodeType)))


def _flat(code: CodeType) -> list[object]:
    return [_flat(part) if isinstance(part, CodeType) else part for part in instructions(code)]


def _class_in_source(kind: type, space: _Namespace) -> _Found | None:
    """Find a class by its methods' lines, or else by its fields. It has no line of its own."""
    for member in vars(kind).values():
        if isinstance(method := inspect.unwrap(member), FunctionType):
            lines = linecache.getlines(method.__code__.co_filename)
            for node in _classes(kind, lines):
                if node.lineno <= method.__code__.co_firstlineno <= (node.end_lineno or 0):
                    return node, lines, method.__globals__
    if kind.__module__ != space.get("__name__") and kind.__module__ in sys.modules:
        space = vars(sys.modules[kind.__module__])
    # A notebook's cells are in this cache, with no time of change, and with the newest last.
    cells = [file for file, entry in list(linecache.cache.items()) if entry[1:2] == (None,)]
    for file in filter(None, (space.get("__file__"), *reversed(cells))):
        lines = linecache.getlines(file)
        for node in reversed(list(_classes(kind, lines))):
            fields = (one.target for one in node.body if isinstance(one, ast.AnnAssign))
            if list(map(ast.unparse, fields)) == list(inspect.get_annotations(kind)):
                return node, lines, space
    return None


def _classes(kind: type, lines: list[str]) -> Iterator[ast.ClassDef]:
    text = "".join(lines)
    for node in _nodes(text) if kind.__name__ in text else ():
        if isinstance(node, ast.ClassDef) and node.name == kind.__name__:
            yield node


@lru_cache(maxsize=16)
def _nodes(text: str) -> list[ast.ClassDef | ast.FunctionDef | ast.Lambda]:
    try:
        nodes = ast.walk(ast.parse(text))
    except (SyntaxError, ValueError):
        return []
    return [n for n in nodes if isinstance(n, ast.ClassDef | ast.FunctionDef | ast.Lambda)]


def _first_line(node: ast.ClassDef | ast.FunctionDef | ast.Lambda) -> int:
    return min([node.lineno, *(one.lineno for one in getattr(node, "decorator_list", ()))])
