"""How a scenario names a user's own code: as `FILE.py:NAME`, or by the name of an entry point.

A class or a function in memory has a name such as `class Mine`. Only the name is checked here.
The code is loaded later, in set-up.
"""

import re
from collections.abc import Collection
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from peergrid.scenarios.errors import unknown
from .fields import Choice
from .in_memory import bare_name

GROUPS = {
    "policy": "peergrid.policies",
    "order": "peergrid.orders",
    "selector": "peergrid.selectors",
}
_IN_A_FILE = r"^(.+\.py):(\w+)$"


def file_and_name(reference: object) -> tuple[Path, str] | None:
    """Splits `FILE.py:NAME`, and returns None for any other value."""
    found = re.match(_IN_A_FILE, reference) if isinstance(reference, str) else None
    return (Path(found[1]).expanduser(), found[2]) if found else None


def anchored(reference: object, folder: Path) -> Any:
    """Puts `folder` before a relative path in `FILE.py:NAME`. Any other value is left as it is."""
    found = file_and_name(reference)
    return f"{folder / found[0]}:{found[1]}" if found else reference


def label(reference: str) -> str:
    """Returns the reference without its file's folder, for use in tables and titles."""
    found = file_and_name(reference)
    return f"{found[0].name}:{found[1]}" if found else bare_name(reference) or reference


def built_in_or_own(key: str, built_ins: Collection[str]) -> Choice:
    """Returns the annotation for a key that names code.

    The key's value is the name of a built-in, the name of an entry point, or `FILE.py:NAME`.
    """

    def check(name: str) -> str:
        if name in built_ins or file_and_name(name) or bare_name(name):
            return str(anchored(name, Path.cwd()))
        installed = sorted(entry_points(group=GROUPS[key]).names)
        if name in installed:
            return name
        if ":" in name or name.endswith(".py"):
            raise ValueError(f"{name!r}: name your own code as FILE.py:NAME")
        raise ValueError(unknown("value", name, [*built_ins, *installed]))

    # Any text may be an entry point's name. Editors still offer the built-ins.
    return Choice(check, {"anyOf": [{"enum": list(built_ins)}, {"type": "string"}]})
