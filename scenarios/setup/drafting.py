"""Writes the scenario of `peergrid init`, which states the hardware that some logs imply.

Running the draft gives the same schedule as running the logs, so the user can correct it one value
at a time.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.spec.fields import Table
from peergrid.scenarios.spec.loading import load
from .expanded import Diagnostics, ExpandedSite
from .sites import expand_sites

_HEAD = """\
# Hardware that a log shows is a lower bound: what no job used is missing.
# Correct it here, or replace a site's nodes and partitions with: hardware = "slurm.conf"
"""
_UNITS = {
    "TiB": 2**40,
    "TB": 10**12,
    "GiB": 2**30,
    "GB": 10**9,
    "MiB": 2**20,
    "MB": 10**6,
    "KiB": 2**10,
    "kB": 10**3,
    "B": 1,
}


def draft_scenario(logs: Sequence[str], folder: Path) -> tuple[str, list[str]]:
    """Return the text of a scenario file that is to be saved in `folder`, and any notices."""
    for name in logs:
        if name.lower().endswith(".toml") or not Path(name).is_file():
            raise InputError(f"{name}: not a log file")
    diagnostics = Diagnostics()
    sites = expand_sites(load(*logs), diagnostics, read_log)
    text = "\n".join([_HEAD, *(_site(site, folder) for site in sites)])
    return text, [notice for notice in diagnostics.notices if "peergrid init" not in notice]


def _site(site: ExpandedSite, folder: Path) -> str:
    assert site.log
    workload = as_seen_from(folder, site.log.path)
    lines = ["[[site]]", f"name = {inline_toml(site.name)}", f"workload = {inline_toml(workload)}"]
    if hardware := site.hardware:
        lines.append(f"scheduler = {inline_toml(hardware.scheduler)}")
        lines += _array("node_types", hardware.node_types)
        lines += _array("partitions", hardware.partitions)
    else:
        lines.append(f"nodes = {site.nodes}  # of one CPU each")
    return "\n".join(lines) + "\n"


def as_seen_from(folder: Path, log: Path) -> str:
    """Return the path by which a scenario in `folder` should name the log.

    The path is relative if the folder and the log are near each other, so that they can be moved
    together.
    """
    whole = log.parent.resolve() / log.name
    relative = os.path.relpath(whole, folder.resolve())
    name = str(whole) if relative.startswith(("~", "../../../")) else relative
    if not name.isprintable():
        raise InputError(f"{name!r} cannot be named in a scenario: rename it")
    return name


def _array(key: str, tables: Sequence[Table]) -> list[str]:
    rows = [table.model_dump(exclude_defaults=True) for table in tables]
    # By default a node has one CPU for each GPU, so `cpus = 1` must be written out.
    rows = [row | {"cpus": row.get("cpus", 1)} if "gpus" in row else row for row in rows]
    rows = [row | {"memory": _size(row["memory"])} if "memory" in row else row for row in rows]
    return [f"{key} = [", *(f"    {inline_toml(row)}," for row in rows), "]"] if rows else []


def inline_toml(value: Any) -> str:
    """Write a value as TOML on one line. tomli_w would spread tables and lists over many."""
    if isinstance(value, dict):
        pairs = ", ".join(f"{_key(key)} = {inline_toml(own)}" for key, own in value.items())
        return f"{{ {pairs} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(inline_toml, value))}]"
    return tomli_w.dumps({"key": value}).removeprefix("key = ").rstrip("\n")


def _key(key: str) -> str:
    """Quote a key if TOML requires it, as it does for a GPU type such as 1g.10gb."""
    return tomli_w.dumps({key: 0}).removesuffix(" = 0\n")


def _size(size: float) -> str:
    """Write a size in the largest unit that divides it. Rounding could change the schedule."""
    return next(f"{int(size) // each}{unit}" for unit, each in _UNITS.items() if size % each == 0)
