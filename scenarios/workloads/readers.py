"""Which reader takes which file."""

from collections.abc import Callable
from pathlib import Path

from scenarios.errors import InputError
from scenarios.workloads.log import Log, clean
from scenarios.workloads.swf import read_swf
from scenarios.workloads.table import read_table

Reader = Callable[[Path, str | None], Log]
_READERS = {".swf": read_swf, ".csv": read_table, ".tsv": read_table, ".txt": read_table}


def read_log(path: Path, split: str | None = None) -> Log:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in _READERS:
        raise InputError(
            f"{path}: not a known kind of workload file: "
            f"its name should end in {', '.join(_READERS)}, with or without .gz"
        )
    return clean(_READERS[suffix](path, split))
