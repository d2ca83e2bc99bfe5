"""Whose log a file is. Batch systems' logs have no usual ending, so their lines tell."""

import re
from functools import partial
from itertools import islice
from pathlib import Path

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.files import check_lines, numbered_lines, read_bytes
from . import grid_engine, lsf, pbs, sacct
from .batsim import read_batsim
from .delimited import HEADER_WITHIN, read_delimited
from .log import Reader, Reading
from .swf import read_swf

_OPENING = 2**16  # bytes, within which a JSON file shows whose it is
_BY_RECORD = (
    (pbs.RECORD, pbs.read_pbs),
    (lsf.RECORD, lsf.read_lsf),
    (grid_engine.RECORD, grid_engine.read_grid_engine),
)
_SWF_LINE = re.compile(r"\s*;\s*(Version|Computer|MaxProcs)\s*:|\s*(-?[\d.]+\s+){17}-?[\d.]+\s*$")


def reader_of_json(path: Path) -> Reader:
    opening = read_bytes(path)[:_OPENING].decode("utf-8-sig", "replace")
    if grid_engine.RECORD.match(opening):
        return grid_engine.read_grid_engine
    return sacct.read_sacct_json if sacct.is_sacct_json(opening) else read_batsim


def reader_of_lines(path: Path, suffix: str, reading: Reading) -> Reader:
    check_lines(path)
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
