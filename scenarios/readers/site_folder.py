"""Finds the log and the hardware files in a folder that stands for a site.

`peergrid collect` writes such a folder, but one that was filled by hand will do. Files are known by
their contents. Any others, such as notes, are left alone, unless they have the name of a collected
file: the run would then silently lack that file's limits or outages.
"""

import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from peergrid.scenarios.errors import InputError, some
from .collected import COLLECTED_FILES, Collection, read_collection
from .files import numbered_lines
from .hardware import formats
from .tables import HEADER_WITHIN
from .workloads import sacct

# Any text with `Key=value` in it looks like configuration, so these two are known by their names.
_CONFIGURATION = ("slurm.conf", "gres.conf")
_OF_RESULTS = ("summary.json", "sweep.json", "grid.json")
_LISTS_NODES = (formats.CONF, formats.PBSNODES, formats.SCONTROL, formats.SINFO)
_NOTHING = re.compile(r"\s*(No \w+ in the system)?\s*")  # scontrol says this of an empty list.
_HEAD = 20 * HEADER_WITHIN


@dataclass(frozen=True)
class SiteFolder:
    log: Path
    kinds: dict[Path, str]  # This has the kind of each hardware file.
    collection: Collection | None

    def hardware(self, with_nodes: bool) -> list[Path]:
        return [p for p, kind in self.kinds.items() if with_nodes or kind not in _LISTS_NODES]


def read_folder(folder: Path) -> SiteFolder:
    try:
        files = sorted(p for p in folder.iterdir() if p.is_file() and not p.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder}: cannot be read: {error.strerror}") from None
    if any(file.name in _OF_RESULTS for file in files):
        raise InputError(
            f"{folder}: holds results, and not a collected site. To run them again, name the "
            ".toml file in it"
        )
    logs, kinds = [], {}
    for file in files:
        head = [line for _, line in islice(numbered_lines(file), _HEAD)]
        if sacct.layout_of(head[:HEADER_WITHIN]) or sacct.is_sacct_json("\n".join(head)):
            logs.append(file)
            continue
        kind = formats.kind_of([("", line) for line in head])
        if kind and (kind != formats.CONF or file.name in _CONFIGURATION):
            kinds[file] = kind
        elif file.name in COLLECTED_FILES and not _NOTHING.fullmatch("\n".join(head)):
            raise InputError(
                f"{file}: is not what peergrid collect writes there, or has lost its header: "
                "collect it again, or remove it"
            )
    if not logs:
        cause = "has no output of sacct" if files else "is empty"
        raise InputError(f"{folder}: {cause}: give a folder that peergrid collect wrote, or a log")
    if len(logs) > 1:
        names = some(log.name for log in logs)
        raise InputError(f"{folder}: has several logs, {names}: join them, or name each one")
    notes = next((file for file, kind in kinds.items() if kind == formats.COLLECTION), None)
    return SiteFolder(logs[0], kinds, read_collection(notes) if notes else None)
