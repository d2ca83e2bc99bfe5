"""Which modules Cython compiles, and whether the files that it made are there and up to date.

A module is compiled if a `.pxd` beside it declares its types. It is plain Python as well, so it
also runs as it is, more slowly. The build reads this file before anything is installed, so it
imports only the standard library.
"""

import hashlib
import os
import re
import sys
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
SLOW = (
    "this peergrid is not compiled, so it is slow: install a C compiler and Python's headers "
    "(on Debian, gcc and python3-dev), then run `make build` or reinstall with --no-cache-dir"
)
STALE = "the source has changed since it was compiled, and the old code runs: run `make build`"


def files(package: Path, suffix: str) -> list[Path]:
    """In a checkout the package's folders are links, which `Path.rglob` would not follow."""
    walk = os.walk(package, followlinks=True)
    return sorted(
        Path(at, name) for at, _, names in walk for name in names if name.endswith(suffix)
    )


def sources(package: Path = PACKAGE) -> dict[Path, str]:
    """Each module to compile, with a digest of all that it is made from."""
    declarations = {path: path.read_bytes() for path in files(package, ".pxd")}
    digests = {}
    for own in declarations:
        if (source := own.with_suffix(".py")).exists():
            parts = [
                source.read_bytes(),
                *map(declarations.__getitem__, _with_cimports(own, declarations)),
            ]
            digests[source] = hashlib.sha256(b"\0".join(parts)).hexdigest()
    return digests


def binary(source: Path) -> Path:
    return source.with_suffix(EXTENSION_SUFFIXES[0])


def is_current(source: Path, digest: str) -> bool:
    """The build writes the digest into the binary, since copies and checkouts change dates."""
    return binary(source).exists() and binary(source).read_bytes().rfind(digest.encode()) >= 0


def problem(package: Path = PACKAGE) -> str | None:
    behind = [path for path, digest in sources(package).items() if not is_current(path, digest)]
    if any(binary(source).exists() for source in behind):
        return STALE
    return SLOW if behind else None


@cache
def warn_if_not_compiled() -> None:
    """Once only. It is not among a run's notices, since the result is the same either way."""
    if text := problem():
        print(f"note: {text}", file=sys.stderr)


def _with_cimports(own: Path, declarations: dict[Path, bytes]) -> list[Path]:
    found = [own]
    for file in found:
        lines = [line for line in declarations[file].decode().splitlines() if "cimport" in line]
        named = {f"{word}.pxd" for word in re.findall(r"\w+", " ".join(lines))}
        found += [other for other in declarations if other.name in named and other not in found]
    return found
