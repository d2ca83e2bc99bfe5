"""What a scenario holds in place of a file: a frame or a graph, or a class or a function.

A frame or a graph is held as the bytes of a file. So the readers of files read it, and a saved
result has exactly what the run read. A class or a function is held as it is, and the checked
scenario has only its name.
"""

import hashlib
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

# A saved result keeps these inputs in a folder of this name, beside its scenario.
FOLDER = "scenario-inputs"
_CODE_NAME = re.compile(r"(?:class|function) (\S+(?: \(\d+\))?)")

# Before Python 3.12, only the system's own kind of path can have a subclass.
if TYPE_CHECKING:
    _SystemPath = Path
else:
    _SystemPath = type(Path())


def saved_name(stem: str, data: bytes, suffix: str) -> str:
    """Returns an input's path within a result. Inputs that differ never get the same path."""
    return f"{FOLDER}/{stem}-{hashlib.sha256(data).hexdigest()[:16]}{suffix}"


class MemoryFile(_SystemPath):
    """The bytes of a file that is on no disk.

    As a path it is the key under which the user gave it, so messages name that key. `saved_as` is
    its path within a result, which ends as its format's files do. `about` describes it in a label.
    """

    data = b""
    saved_as = about = ""

    @classmethod
    def of(cls, key: str, data: bytes, saved_as: str, about: str) -> Self:
        file = cls(key.replace("/", "\N{DIVISION SLASH}"))
        file.data, file.saved_as, file.about = data, saved_as, about
        return file

    def under(self, key: str) -> Self:
        return self.of(key, self.data, self.saved_as, self.about)

    def __eq__(self, other: object) -> bool:
        is_like = isinstance(other, MemoryFile) and self.saved_as == other.saved_as
        return is_like and str(self) == str(other)

    def __hash__(self) -> int:
        return hash((str(self), self.saved_as))

    def __repr__(self) -> str:
        return f"<{self}: {self.about}, {self.saved_as}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (str(self), self.data, self.saved_as, self.about)

    def __deepcopy__(self, memo: object) -> Self:
        return self


class MemoryCode:
    """A class or a function. Like a file of code, it is read anew whenever a run is set up."""

    def __init__(self, name: str, target: Any = None, pickled: bytes = b"") -> None:
        self.name, self._target, self._pickled = name, target, pickled
        # Set-up keeps here the source and the notices of each version of the code, by its digest.
        self.sources: dict[str, tuple[str, list[str]]] = {}

    @classmethod
    def of(cls, target: Callable[..., Any]) -> Self:
        inner = getattr(target, "func", target)  # A partial function has no name of its own.
        name = re.sub(r"\W", "", str(getattr(inner, "__name__", type(inner).__name__))) or "_"
        return cls(f"{'class' if isinstance(target, type) else 'function'} {name}", target)

    @property
    def target(self) -> Any:
        """The class or the function, or None if it could not be sent to this process."""
        if self._target is None and self._pickled:
            self._target = pickle.loads(self._pickled)
        return self._target

    def __reduce__(self) -> tuple[Any, ...]:
        """Sends the code to be unpickled only on demand, and only if it can be sent.

        A sweep's task gets the code from its plan, and may lack the modules that this copy names.
        """
        import cloudpickle

        pickled = self._pickled
        with suppress(TypeError, pickle.PicklingError):
            pickled = pickled or cloudpickle.dumps(self._target)
        return type(self), (self.name, None, pickled)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def bare_name(reference: object) -> str | None:
    """Returns `Mine` for `class Mine`, and None for a value that names no code in memory."""
    found = _CODE_NAME.fullmatch(reference) if isinstance(reference, str) else None
    return found[1] if found else None


def described(value: object) -> str:
    """Returns a few words for a value that JSON cannot hold, for use in a label."""
    if isinstance(value, MemoryCode):
        return bare_name(value.name) or value.name
    return value.about if isinstance(value, MemoryFile) else str(value)


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Returns a copy of a document, with `change` applied to all but its tables and lists."""
    if isinstance(value, dict):
        return {key: mapped(inner, change) for key, inner in value.items()}
    return [mapped(inner, change) for inner in value] if isinstance(value, list) else change(value)


def leaves(value: object) -> Iterator[object]:
    """Yields all of a document's values but its tables and lists."""
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from leaves(inner)
    else:
        yield value


def with_code_named(document: dict[str, Any]) -> tuple[dict[str, Any], dict[str, MemoryCode]]:
    """Returns the document with a name in place of each class or function, and those by name."""
    by_name: dict[str, MemoryCode] = {}

    def named(value: object) -> object:
        if not isinstance(value, MemoryCode):
            return value
        name, number = value.name, 1
        while by_name.setdefault(name, value).target is not value.target:
            name = f"{value.name} ({(number := number + 1)})"
        return name

    return mapped(document, named), by_name
