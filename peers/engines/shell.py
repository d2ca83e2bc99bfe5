"""What Ray runs in its workers: thin shells around our own classes and functions.

Ray puts the driver's folders first on a worker's import path, where a user's `policies.py`
would hide our package. So this module imports nothing of ours, travels by value, and unpickles
its contents only once it has found the real packages.
"""

import importlib
import pickle
import sys
from pathlib import Path
from typing import Any


def _unpack(parcel: bytes) -> Any:
    as_given = sys.path[:]
    sys.path.sort(key=lambda folder: not (Path(folder) / "peergrid.py").is_file())
    try:
        for package in ("policies", "topology", "peers", "scenarios"):
            importlib.import_module(package)
    finally:
        sys.path[:] = as_given
    function, arguments = pickle.loads(parcel)
    return function(*arguments)


def pack(function: Any, *arguments: object) -> bytes:
    return pickle.dumps((function, arguments), protocol=pickle.HIGHEST_PROTOCOL)


def task(parcel: bytes) -> Any:
    return _unpack(parcel)


class Shell:
    def __init__(self, parcel: bytes) -> None:
        self._inside = _unpack(parcel)

    def call(self, method: str, *arguments: object) -> Any:
        return getattr(self._inside, method)(*arguments)


class AsyncShell:
    def __init__(self, parcel: bytes) -> None:
        self._inside = _unpack(parcel)

    async def call(self, method: str, *arguments: object) -> Any:
        return await getattr(self._inside, method)(*arguments)
