"""Calls a function in a new process, in which the compiled modules run as plain Python.

Compiled code does not check its indexes. Python refuses one that is too large, and here it also
refuses a negative one, which it would otherwise count from the end.
"""

import ast
import pickle
import subprocess
import sys
from collections.abc import Mapping
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from math import inf
from numbers import Integral
from pathlib import Path
from types import ModuleType


def call_uncompiled(function, *arguments):
    """The function must be at the top level of a module or of a test file."""
    child = subprocess.run(
        [sys.executable, "-P", __file__],
        input=pickle.dumps((function, arguments)),
        capture_output=True,
    )
    assert child.returncode == 0, child.stderr.decode()
    return pickle.loads(child.stdout)


class _TooLong(BaseException):
    pass


_indexes_left = inf


def unless_longer_than(indexes, function, *arguments):
    """In that process: the result, or None if it takes more than so many uses of an index."""
    global _indexes_left
    _indexes_left = indexes
    try:
        return function(*arguments)
    except _TooLong:
        return None
    finally:
        _indexes_left = inf


class _Indexed:
    __slots__ = ("_items",)

    def __init__(self, items):
        self._items = items

    def __getitem__(self, index):
        return self._items[_checked(index)]

    def __setitem__(self, index, value):
        self._items[_checked(index)] = value

    def __delitem__(self, index):
        del self._items[_checked(index)]


def _checked(index):
    global _indexes_left
    if (_indexes_left := _indexes_left - 1) < 0:
        raise _TooLong
    for one in index if type(index) is tuple else (index,):
        if isinstance(one, int | Integral) and one < 0:
            raise IndexError(f"the index {index} is negative")
    return index


def _guard(items):
    return items if isinstance(items, Mapping) else _Indexed(items)


class _Loader(SourceFileLoader):
    def get_code(self, name):
        """Turns each `items[index]` into `_guard(items)[index]`."""
        tree = ast.parse(self.get_source(name))
        for node in list(ast.walk(tree)):
            if isinstance(node, ast.Subscript):
                node.value = ast.Call(ast.Name("_guard", ast.Load()), [node.value], [])
        return compile(ast.fix_missing_locations(tree), self.path, "exec")

    def exec_module(self, module):
        module._guard = _guard
        super().exec_module(module)


class _Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        for folder in path or () if name.startswith("peergrid.") else ():
            source = Path(folder, f"{name.rpartition('.')[2]}.py")
            if source.with_suffix(".pxd").exists():
                return spec_from_file_location(name, source, loader=_Loader(name, str(source)))
        return None


if __name__ == "__main__":
    sys.meta_path.insert(0, _Finder)
    tests = sys.modules["tests"] = ModuleType("tests")  # a library may have installed that name
    tests.__path__ = [str(Path(__file__).parent)]
    sys.modules["tests.uncompiled"] = sys.modules[__name__]
    sys.path.append(str(Path(__file__).parents[1]))  # as pytest is set to do
    function, arguments = pickle.load(sys.stdin.buffer)
    sys.stdout.buffer.write(pickle.dumps(function(*arguments)))
