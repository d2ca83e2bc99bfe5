"""Describes the software of the process that calls `describe`.

This file's text is sent to each node of a cluster and run there, where there may be no peergrid, or
another Python. So it imports only the standard library, and its answer holds only plain values.
"""

import hashlib
import os
import platform
import sys
from importlib import invalidate_caches, metadata
from importlib.util import find_spec
from pathlib import Path


def describe(libraries: "list[str]") -> "dict[str, str | None]":
    """Returns the version of Python, of Ray, of peergrid and of each library, or None if absent.

    `source` is a digest of peergrid's source, and `executable` is the path of this Python.
    """
    invalidate_caches()  # A package may have been installed since this process last looked.
    spec = find_spec("peergrid")
    return {name: _version(name) for name in ("peergrid", *libraries)} | {
        "python": platform.python_version(),
        "ray": sys.modules["ray"].__version__,
        "source": source_digest(Path(spec.origin).parent) if spec and spec.origin else None,
        "executable": sys.executable,
    }


def source_digest(package: Path) -> str:
    """Returns a digest of a package's modules.

    Compiled files, line endings and editors' backups do not count, since they change no result.
    """
    digest = hashlib.sha256()
    for folder, inner, names in os.walk(package, followlinks=True):
        inner[:] = sorted(name for name in inner if name.isidentifier())
        for path in (Path(folder, name) for name in sorted(names)):
            if path.suffix == ".py" and path.stem.isidentifier():
                name = path.relative_to(package).as_posix().encode()
                digest.update(b"%s\0%s\0" % (name, path.read_bytes().replace(b"\r\n", b"\n")))
    return digest.hexdigest()


def _version(name: str) -> "str | None":
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
