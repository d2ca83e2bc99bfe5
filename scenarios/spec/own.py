"""How a scenario names a user's code: `FILE.py:NAME`, or the name of an entry point."""

import re
from collections.abc import Collection
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from peergrid.scenarios.errors import unknown
from .fields import Choice

GROUPS = {
    "policy": "peergrid.policies",
    "order": "peergrid.orders",
    "selector": "peergrid.selectors",
}
_IN_A_FILE = r"^(.+\.py):(\w+)$"


def file_and_name(reference: object) -> tuple[Path, str] | None:
    found = re.match(_IN_A_FILE, reference) if isinstance(reference, str) else None
    return (Path(found[1]).expanduser(), found[2]) if found else None


def anchored(reference: object, folder: Path) -> Any:
    found = file_and_name(reference)
    return f"{folder / found[0]}:{found[1]}" if found else reference


def label(reference: str) -> str:
    found = file_and_name(reference)
    return f"{found[0].name}:{found[1]}" if found else reference


def built_in_or_own(key: str, built_ins: Collection[str]) -> Choice:
    def check(name: str) -> str:
        if name in built_ins or file_and_name(name):
            return str(anchored(name, Path.cwd()))
        installed = sorted(entry_points(group=GROUPS[key]).names)
        if name in installed:
            return name
        if ":" in name or name.endswith(".py"):
            raise ValueError(f"{name!r}: name your own code as FILE.py:NAME")
        raise ValueError(unknown("value", name, [*built_ins, *installed]))

    # Any text may be an entry point's name. Editors still offer the built-ins.
    return Choice(check, {"anyOf": [{"enum": list(built_ins)}, {"type": "string"}]})
