"""Finds what a dotted key of `--set` means in a scenario's document, and sets it.

A site, a fault or any other table in a list is found by its name. A key of a site or of its
scheduler may leave out the site, if only one site can be meant. Setting one key leaves the other
keys as they were.
"""

from copy import deepcopy
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from peergrid.policies.model.accounting import ROOT
from peergrid.scenarios.errors import InputError, some, unknown
from . import presets
from .fault import KINDS, FaultSpec
from .hardware import AddedNodesTable, as_added_nodes
from .scheduler import AccountTable, SchedulerTable
from .schema import Scenario, SiteTable, WorkloadTable

Document = dict[str, Any]
NOT_A_LIST = "should be a list; sites and faults are written [[site]] and [[fault]]"

_TOPOLOGY_SOURCES = ("kind", "file", "edges")
# The tables in these lists have names.
_LISTS = ("queues", "reservations", "qos", "accounts", "users", "partitions", "node_types")
# These keys are short for others, in a scheduler's table.
_SHORT = {"maintenance": "reservations.maintenance"} | {
    key: f"accounts.{ROOT}.{key}" for key in AccountTable.model_fields if "running" in key
}
_SCHEDULER_KEYS = (*SchedulerTable.model_fields, *_SHORT)
_WORKLOAD_KEYS = [field.alias or key for key, field in WorkloadTable.model_fields.items()]


def apply(document: Document, key: str, value: object) -> None:
    """Sets one dotted key in the document, such as `grid.policy` or `site.north.nodes`."""
    value = deepcopy(value)  # Later changes must not alter the caller's value.
    section, _, rest = key.partition(".")
    short = key.removeprefix("workload.")
    if short in ("demand", "load") or (short == "scale" and str(value).endswith("%")):
        raise InputError(f"{key}: for 30% more work, write growth=30%")
    if section == "fault" and rest:
        _set(*_fault(document.setdefault(section, []), rest), value, key)
    elif section == "site" and rest:
        _set_under_site(document, rest, value, key)
    elif section == "scheduler" and rest:
        _set_in_scheduler(document, None, rest, value, key)
    elif section in Scenario.model_fields and not (key == "workload" and isinstance(value, Path)):
        if section == "topology" and rest in _TOPOLOGY_SOURCES:
            for source in _TOPOLOGY_SOURCES:  # The new source replaces the one in the file.
                _subtable(document, section, key).pop(source, None)
        _set(document, key, value, key)
    elif section in (*SiteTable.model_fields, *_SCHEDULER_KEYS):
        _set_in_site(document, _only_site(document, key), key, value, key)
    elif section in _WORKLOAD_KEYS:
        _set(document, f"workload.{key}", value, key)
    else:
        inner = [*SiteTable.model_fields, *_SCHEDULER_KEYS, *_WORKLOAD_KEYS]
        nearest = get_close_matches(section, [*Scenario.model_fields, *inner], n=1, cutoff=0.7)
        if nearest and nearest[0] not in Scenario.model_fields:
            raise InputError(f"{key}: {unknown('key', section, nearest)}")
        _set(document, key, value, key)  # The schema refuses it.


def _set_under_site(document: Document, rest: str, value: object, key: str) -> None:
    """Sets `site.NAME.KEY` or `site.KEY`, or adds a site if `site.NAME` is given a table."""
    sites, first = document.setdefault("site", []), rest.partition(".")[0]
    is_named = _entry(sites, rest) is not None
    if not is_named and first in (*SiteTable.model_fields, *_SCHEDULER_KEYS):
        _set_in_site(document, _only_site(document, rest), rest, value, key)
    elif isinstance(value, dict) and isinstance(sites, list) and rest in (first, *_names(sites)):
        if not is_named:
            sites.append({"name": rest})
        site = next(site for site in _tables(sites) if str(site.get("name")) == rest)
        for inner, setting in value.items():
            _set_in_site(document, site, str(inner), setting, f"{key}.{inner}")
    elif not is_named:
        raise InputError(
            f"{key}: {unknown('site', first, _names(sites))}. "
            f"To add a site, give it a table, as in site.{first}={{nodes=64}}"
        )
    else:
        _set_in_site(document, *_named(sites, "site", rest), value, key)


def _only_site(document: Document, key: str) -> Document:
    """Returns the site that a key without a site means: the only one, or the only one with jobs.

    A key for a price or a budget means the only site that has a price, whichever sites have jobs.
    """
    sites = _tables(document.get("site"))
    mark = "price" if key.startswith(("price", "budget")) else "workload"
    meant = [site for site in sites if mark in site] or sites
    if len(meant) != 1:
        choices = some(f"site.{name}.{key}" for name in _names(meant))
        raise InputError(f"{key}: say which site: {choices or 'there are none'}")
    return meant[0]


def _set_in_site(document: Document, site: Document, path: str, value: object, key: str) -> None:
    first, _, rest = path.partition(".")
    if first == "scheduler" and rest:
        _set_in_scheduler(document, site, rest, value, key)
    elif first in _SCHEDULER_KEYS and first not in SiteTable.model_fields:
        _set_in_scheduler(document, site, path, value, key)
    elif first == "add_nodes" and rest:
        _set_added_nodes(site, rest, value, key)
    elif first == "partitions" and rest and "partitions" not in site:
        _set_by_name(site.setdefault("partition_changes", []), rest, value, key)
    elif first == "node_types" and rest and "node_types" not in site:
        raise InputError(f"{key}: the site states no node_types. To add nodes: add_nodes.TYPE=8")
    else:
        if first == "workload" and rest and isinstance(site.get(first), str | Path):
            site[first] = {"file": site[first]}
        _set(site, path, value, key)


def _set_in_scheduler(
    document: Document, site: Document | None, path: str, value: object, key: str
) -> None:
    """Sets a key of `[scheduler]`, or of a site's own scheduler.

    A scheduler's own list or table replaces the whole of the one that it would inherit. So before
    one entry is changed, the inherited list or table is copied into the scheduler.
    """
    first, dot, rest = path.partition(".")
    if path == "maintenance" and not isinstance(value, dict):
        raise InputError(f"{key}: write like maintenance.at=2024-03-05 and maintenance.duration=2d")
    path = _SHORT.get(first, first) + dot + rest
    first, _, rest = path.partition(".")
    own = _subtable(document if site is None else site, "scheduler", key)
    if rest and first not in own and first in SchedulerTable.model_fields:
        common = _subtable(document, "scheduler", key)
        named = presets.SCENARIOS.get(str(document.get("preset")), {}).get("scheduler", {})
        preset = presets.SCHEDULERS.get(str((named | common | own).get("preset")), {})
        # A preset's weights need no copy, since they are merged with the stated weights later. The
        # exception is a site that only inherits its preset: its own weights would replace them.
        has_own_preset = site is None or "preset" in own or "hardware" in site
        inherited = {} if first == "weights" and has_own_preset else preset
        if first in (inherited := presets.under(inherited, common)):
            own[first] = deepcopy(inherited[first])
    _set(own, path, value, key)


def _set_added_nodes(site: Document, rest: str, value: object, key: str) -> None:
    """Sets `add_nodes.LIKE.KEY`. Either LIKE or KEY may be left out, and KEY defaults to `count`.

    LIKE names the nodes to copy, such as a node type, or is the number of an entry in `add_nodes`.
    """
    added = site["add_nodes"] = as_added_nodes(site.get("add_nodes", []))
    like, _, inner = rest.rpartition(".")
    if inner not in AddedNodesTable.model_fields:
        like, inner = rest, "count"
    tables = _tables(added)
    found = [table for table in tables if not like or str(table.get("like")) == like]
    if not found and like.isdecimal():
        found = [table for number, table in enumerate(tables, 1) if number == int(like)]
    if len(found) > 1:
        choices = (f"add_nodes.{tables.index(table) + 1}.{inner}" for table in found)
        raise InputError(f"{key}: say which nodes: {some(choices)}")
    if not found:
        found = [{"like": like} if like and not like.isdecimal() else {}]
        added += found
    found[0] |= value if isinstance(value, dict) and inner == "count" else {inner: value}


def _set(table: Document, path: str, value: object, key: str) -> None:
    first, _, rest = path.partition(".")
    if rest and first in _LISTS and isinstance(table.setdefault(first, []), list):
        _set_by_name(table[first], rest, value, key)
    else:
        _set_in_table(table, path, value, key)


def _set_in_table(table: Document, path: str, value: object, key: str) -> None:
    *parents, last = path.split(".")
    for parent in parents:
        table = _subtable(table, parent, key)
    table[last] = value


def _set_by_name(tables: list[Any], path: str, value: object, key: str) -> None:
    """Sets a key in one of the `tables`. `path` begins with that table's name or number.

    If no table has that name, a new table is added.
    """
    name, _, rest = path.partition(".")
    if name not in _names(tables) and name in map(str, range(1, len(_tables(tables)) + 1)):
        is_nameless = "name" not in (table := _tables(tables)[int(name) - 1])
        found = (table, rest) if is_nameless else None
    else:
        found = _entry(tables, path)
    if found is None:
        # The names of users may have dots.
        name, _, rest = (path, "", "") if isinstance(value, dict) else path.rpartition(".")
        found = {"name": name}, rest
        tables.append(found[0])
    table, rest = found
    if rest and table.get("name") != "":
        _set_in_table(table, rest, value, key)
    elif isinstance(value, dict):
        table |= value
    else:
        raise InputError(f"{key}: give a name and then one of its keys, or a table of its keys")


def _subtable(table: Document, name: str, key: str) -> Document:
    inner = table.setdefault(name, {})
    if not isinstance(inner, dict):
        raise InputError(f"{key}: {name} is a value and not a table, so it has no keys")
    return inner


def _tables(tables: object) -> list[Document]:
    return [t for t in tables if isinstance(t, dict)] if isinstance(tables, list) else []


def _names(tables: object) -> list[str]:
    return [str(table["name"]) for table in _tables(tables) if "name" in table]


def _entry(tables: object, path: str) -> tuple[Document, str] | None:
    """Finds the table whose name `path` begins with, and returns it with the key that follows.

    Names may contain dots, so the longest name that matches wins.
    """
    by_name = {str(table["name"]): table for table in _tables(tables) if "name" in table}
    for name in sorted(by_name, key=len, reverse=True):
        if path.startswith(f"{name}."):
            return by_name[name], path.removeprefix(f"{name}.")
    return (by_name[path], "") if path in by_name else None


def _named(tables: object, section: str, rest: str) -> tuple[Document, str]:
    """Finds the site or fault that `rest` names, which must be followed by a key."""
    found = _entry(tables, rest)
    if not (found and found[1]):
        raise InputError(f"{section}.{rest}: name one of its keys, as in {section}.{rest}.KEY")
    return found


def _fault(tables: object, rest: str) -> tuple[Document, str]:
    """Finds the fault that `rest` begins with, and returns it with the key that follows.

    A fault is found by its name, or else by its number or its kind. If the scenario has just one
    fault, `rest` may be the key alone. If the scenario has no fault of the given kind, or no fault
    at all, a fault is added.
    """
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"fault.{rest}: fault {NOT_A_LIST}")
    which, _, key = rest.partition(".")
    if any(f"{rest}.".startswith(f"{table['name']}.") for table in tables if "name" in table):
        return _named(tables, "fault", rest)
    labels = [str(table.get("name", number)) for number, table in enumerate(tables, 1)]
    if which in map(str, range(1, len(tables) + 1)) and key:
        return tables[int(which) - 1], key
    if which in KINDS and key:
        found = [table for table in tables if table.get("kind", "kill") == which]
        new = {"kind": which}
    elif which in FaultSpec.model_fields:
        found, new, key = tables, {}, rest
    elif not key and which not in (*KINDS, *labels):
        raise InputError(f"fault.{rest}: {unknown('key', which, FaultSpec.model_fields)}")
    else:
        raise InputError(
            f"fault.{rest}: {unknown('fault', which, labels)}. "
            "To add a fault, give its kind, as in fault.kill.share=30%"
        )
    if len(found) > 1:
        choices = (f"fault.{labels[n]}.{key}" for n, table in enumerate(tables) if table in found)
        raise InputError(f"fault.{rest}: say which fault: {some(choices)}")
    if not found:
        tables.append(new)
    return found[0] if found else new, key
