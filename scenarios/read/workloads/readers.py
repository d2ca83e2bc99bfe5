"""Which reader takes which file. Batch systems' logs have no usual ending, so their lines tell."""

import re
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.read.files import check_lines, numbered_lines, read_bytes
from . import grid_engine, lsf, pbs, sacct
from .batsim import read_batsim
from .delimited import HEADER_WITHIN, read_delimited
from .local_time import zone
from .log import Log, Reading, clean
from .parquet import read_parquet
from .swf import read_swf

Reader = Callable[[Path, Reading], Log]
_OPENING = 2**16  # bytes, within which a JSON file shows whose it is
_BY_RECORD = (
    (pbs.RECORD, pbs.read_pbs),
    (lsf.RECORD, lsf.read_lsf),
    (grid_engine.RECORD, grid_engine.read_grid_engine),
)
_SWF_LINE = re.compile(r"\s*;\s*(Version|Computer|MaxProcs)\s*:|\s*(-?[\d.]+\s+){17}-?[\d.]+\s*$")


def read_log(path: Path, reading: Reading | None = None) -> Log:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    reading = reading or Reading()
    if reading.timezone:
        zone(reading.timezone)  # a wrong name is refused even where no time needs it
    if suffix in (".parquet", ".pq"):
        return clean(read_parquet(path, reading))
    read = _reader_of_json(path) if suffix == ".json" else _reader_of_lines(path, suffix, reading)
    return clean(read(path, reading))


def _reader_of_json(path: Path) -> Reader:
    opening = read_bytes(path)[:_OPENING].decode("utf-8-sig", "replace")
    if grid_engine.RECORD.match(opening):
        return grid_engine.read_grid_engine
    return sacct.read_sacct_json if sacct.is_sacct_json(opening) else read_batsim


def _reader_of_lines(path: Path, suffix: str, reading: Reading) -> Reader:
    check_lines(path)
    if suffix == ".swf":
        return read_swf
    head = [line for _, line in islice(numbered_lines(path), HEADER_WITHIN)]
    if any("\0" in line for line in head):
        raise InputError(f"{path}: not UTF-8 text: unpack it, or save it as UTF-8 text or CSV")
    for record, read in _BY_RECORD:
        if any(map(record.match, head)):
            return read
    if sacct.is_sacct_json("\n".join(head)):
        return sacct.read_sacct_json
    if (layout := sacct.layout_of(head)) and not layout.is_mapped_by(reading):
        return partial(sacct.read_sacct, layout=layout)
    if suffix not in (".csv", ".tsv") and any(map(_SWF_LINE.match, head)):
        return read_swf
    if any(re.match(r"\d+[\w.+]*\|", line) for line in head[:1]):
        raise InputError(f"{path}: has no header. If it is from Slurm, run: {sacct.COMMAND}")
    return read_delimited
