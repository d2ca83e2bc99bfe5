"""`--set KEY=VALUE`: changes to a scenario's tables before they are checked."""

import tomllib
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from peergrid.scenarios.errors import InputError, unknown
from .documents import parse_toml

Document = dict[str, Any]
_TOPOLOGY_SOURCES = ("kind", "file", "edges")


def parse_settings(settings: Iterable[str] | None, seed: int | None) -> dict[str, object]:
    pairs = (split_setting("--set", setting) for setting in settings or ())
    changes = {key: parse_value(value, f"--set {key}") for key, value in pairs}
    return changes if seed is None else changes | {"seed": seed}


def split_setting(option: str, setting: str) -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not equals or not key.strip():
        raise InputError(f"{option} {setting}: write KEY=VALUE, such as grid.policy=local")
    return key.strip(), value.strip()


def parse_value(text: str, where: str = "a value") -> object:
    """A TOML value; anything else is text, so that words and units need no quotes."""
    try:
        return parse_toml(f"value = {text}", where)["value"]
    except tomllib.TOMLDecodeError:
        return text


def apply(document: Document, key: str, value: object) -> None:
    section, _, rest = key.partition(".")
    table, path = document, key
    if section in ("site", "fault") and rest:
        table, path = _named(document.get(section, []), section, rest)
    elif section == "topology" and rest in _TOPOLOGY_SOURCES:
        for source in _TOPOLOGY_SOURCES:  # the new source replaces the file's
            _subtable(document, section, key).pop(source, None)
    *parents, last = path.split(".")
    for parent in parents:
        table = _subtable(table, parent, key)
    table[last] = deepcopy(value)  # later changes must not reach into the caller's own


def _subtable(table: Document, name: str, key: str) -> Document:
    inner = table.setdefault(name, {})
    if not isinstance(inner, dict):
        raise InputError(f"{key}: {name} is a value and not a table, so it has no keys")
    return inner


def _named(tables: object, section: str, rest: str) -> tuple[Document, str]:
    """Names may contain dots, so the longest one that matches wins."""
    listed = tables if isinstance(tables, list) else []
    by_name = {str(t["name"]): t for t in listed if isinstance(t, dict) and "name" in t}
    for name in sorted(by_name, key=len, reverse=True):
        if rest.startswith(f"{name}."):
            return by_name[name], rest.removeprefix(f"{name}.")
    if rest in by_name:
        raise InputError(f"{section}.{rest}: name one of its keys, as in {section}.{rest}.KEY")
    name = rest.partition(".")[0]
    raise InputError(f"{section}.{rest}: {unknown(section, name, by_name)}")
