"""Replaces a folder that a site gives as its workload with the files that the folder holds.

The checked scenario names only files. So it can be saved and run again, and each input is listed in
the result's provenance.
"""

import os
from pathlib import Path
from typing import Any

from .fields import expanded
from .in_memory import MemoryFile

Document = dict[str, Any]


def is_folder(name: object) -> bool:
    if isinstance(name, MemoryFile):
        return False
    # pathlib's test fails on a name that is too long.
    return isinstance(name, str | Path) and os.path.isdir(expanded(name))  # noqa: PTH112


def cluster_in(folder: str | Path) -> str:
    """Returns the name of the cluster that was collected into the folder, if it has one."""
    from peergrid.scenarios.readers.site_folder import read_folder

    collection = read_folder(expanded(folder)).collection
    return (collection and collection.cluster) or ""


def with_folders_opened(document: Document) -> Document:
    """Returns the document with its folders replaced. The document itself is not changed."""
    sites, common = document.get("site"), document.get("workload")
    if not isinstance(sites, list):
        return document
    has_zone = isinstance(common, dict) and bool(common.get("timezone"))
    return document | {"site": [_opened(site, has_zone) for site in sites]}


def _opened(site: Any, has_zone: bool) -> Any:
    """Whatever the scenario states wins over the folder: a time zone, a size, or hardware files."""
    workload = site.get("workload") if isinstance(site, dict) else None
    workload = workload if isinstance(workload, dict) else {"file": workload}
    if not is_folder(workload.get("file")):
        return site
    from peergrid.scenarios.readers.site_folder import read_folder

    folder = read_folder(expanded(workload["file"]))
    workload = workload | {"file": str(folder.log)}
    if folder.collection and folder.collection.timezone and not has_zone:
        workload.setdefault("timezone", folder.collection.timezone)
    stated = site.get("hardware") or []
    files = folder.hardware(with_nodes=not {"nodes", "node_types"} & set(site))
    hardware = [*map(str, files), *(stated if isinstance(stated, list) else [stated])]
    return site | {"workload": workload} | ({"hardware": hardware} if hardware else {})
