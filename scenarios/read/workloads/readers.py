"""Which reader takes which file. Batch systems' logs have no usual ending, so their lines tell."""

import re
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.read.files import check_lines, numbered_lines
from . import pbs, sacct
from .batsim import read_batsim
from .delimited import HEADER_WITHIN, read_delimited
from .log import Log, Reading, clean
from .parquet import read_parquet
from .swf import read_swf

Reader = Callable[[Path, Reading], Log]
_NOT_BY_LINE = {".json": read_batsim, ".parquet": read_parquet, ".pq": read_parquet}
_SWF_LINE = re.compile(r"\s*;\s*(Version|Computer|MaxProcs)\s*:|\s*(-?[\d.]+\s+){17}-?[\d.]+\s*$")


def read_log(path: Path, reading: Reading | None = None) -> Log:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    read = _NOT_BY_LINE.get(suffix) or _reader_of_lines(path, suffix)
    return clean(read(path, reading or Reading()))


def _reader_of_lines(path: Path, suffix: str) -> Reader:
    check_lines(path)
    if suffix == ".swf":
        return read_swf
    head = [line for _, line in islice(numbered_lines(path), HEADER_WITHIN)]
    if any("\0" in line for line in head):
        raise InputError(f"{path}: not UTF-8 text: unpack it, or save it as UTF-8 text or CSV")
    if any(map(pbs.RECORD.match, head)):
        return pbs.read_pbs
    if layout := sacct.layout_of(head):
        return partial(sacct.read_sacct, layout=layout)
    if suffix not in (".csv", ".tsv") and any(map(_SWF_LINE.match, head)):
        return read_swf
    if any(re.match(r"\d+[\w.+]*\|", line) for line in head[:1]):
        raise InputError(f"{path}: has no header. If it is from Slurm, run:\n  {sacct.COMMAND}")
    return read_delimited
