"""Which modules Cython compiles, and whether the files that it made are there and up to date.

A module is compiled if a `.pxd` beside it declares its types. It is plain Python as well, so it
also runs uncompiled, more slowly. The build reads this file before anything is installed, so this
file imports only the standard library.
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
    """List the package's files that have this suffix.

    In a checkout the package's folders are links, which `Path.rglob` would not follow.
    """
    walk = os.walk(package, followlinks=True)
    return sorted(
        Path(at, name) for at, _, names in walk for name in names if name.endswith(suffix)
    )


def sources(package: Path = PACKAGE) -> dict[Path, str]:
    """Return the path of each module to compile, with a digest of its source files.

    The digest covers the module, its `.pxd` file, and the `.pxd` files that are cimported from
    there, directly or not.
    """
    paths = files(package, ".pxd")
    texts = [path.read_bytes() for path in paths]
    stems = [path.stem.encode() for path in paths]
    cimports = [_cimported(text, stems) for text in texts]
    digests = {}
    for number, path in enumerate(paths):
        if (source := path.with_suffix(".py")).exists():
            needed = [number]
            for one in needed:
                needed += [other for other in cimports[one] if other not in needed]
            parts = [source.read_bytes(), *(texts[one] for one in needed)]
            digests[source] = hashlib.sha256(b"\0".join(parts)).hexdigest()
    return digests


def binary(source: Path) -> Path:
    return source.with_suffix(EXTENSION_SUFFIXES[0])


def is_current(source: Path, digest: str) -> bool:
    """Return whether the module's binary exists and was built from sources with this digest.

    The build writes the digest into the binary. File dates would not do, since copies and checkouts
    change them.
    """
    return binary(source).exists() and binary(source).read_bytes().rfind(digest.encode()) >= 0


def problem(package: Path = PACKAGE) -> str | None:
    """Return a warning if any compiled code is missing or out of date, and otherwise None."""
    behind = [path for path, digest in sources(package).items() if not is_current(path, digest)]
    if any(binary(source).exists() for source in behind):
        return STALE
    return SLOW if behind else None


@cache
def warn_if_not_compiled() -> None:
    """Warn, once in each process, if the compiled code is missing or out of date.

    The warning is not among a run's notices, since the result is the same either way.
    """
    if text := problem():
        print(f"note: {text}", file=sys.stderr)


def _cimported(text: bytes, stems: list[bytes]) -> list[int]:
    """Return the index in `stems` of each `.pxd` file that `text` may name in a `cimport` line."""
    lines = [line for line in text.splitlines() if b"cimport" in line]
    words = set(re.findall(rb"\w+", b" ".join(lines)))
    return [number for number, stem in enumerate(stems) if stem in words]
