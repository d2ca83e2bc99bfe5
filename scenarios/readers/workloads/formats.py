"""Picks the reader for a workload file, and applies the rules that all formats share.

SWF, Parquet and JSON are known by their endings. Batch systems' logs have no usual ending, so they
are recognized by their first lines. Most readers are imported only when they may be needed, which
keeps the start of a command quick.
"""

import re
from functools import partial
from itertools import islice
from pathlib import Path

import polars as pl

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.files import (
    PARQUET,
    check_lines,
    check_size,
    numbered_lines,
    suffix_of,
    text_blocks,
    workbook_in,
)
from peergrid.scenarios.readers.local_time import zone
from peergrid.scenarios.readers.tables import HEADER_WITHIN
from .log import Log, Reader, Reading, clean
from .swf import read_swf
from .wfformat import is_wfformat, read_wfformat

_OPENING = 2**16  # A JSON file shows its format within this many characters.
_SWF_LINE = re.compile(r"\s*;\s*(Version|Computer|MaxProcs)\s*:|\s*(-?[\d.]+\s+){17}-?[\d.]+\s*$")


def read_log(path: Path, reading: Reading | None = None) -> Log:
    """Reads a workload file of any format, and returns its usable jobs."""
    reading = reading or Reading()
    if reading.timezone:
        zone(reading.timezone)  # A wrong name is refused even if no time needs the zone.
    notices = workbook.notices if (workbook := workbook_in(path)) else ()
    try:
        log = clean(_reader(path, reading)(path, reading))
    except InputError as error:
        if notices:  # The jobs may be on another sheet.
            raise InputError(f"{error}. {notices[0]}") from None
        raise
    log.notices += notices
    # An accent may be saved as part of its letter or as a separate character. Both spellings must
    # give the same name.
    log.jobs = log.jobs.with_columns(pl.col("^(user|group|vo)$").str.normalize("NFC"))
    return log


def _reader(path: Path, reading: Reading) -> Reader:
    suffix = suffix_of(path)
    if suffix == ".swf":
        check_lines(path)
        return read_swf
    if suffix in PARQUET:
        from .job_table import read_parquet

        return read_parquet
    return _reader_of_json(path) if suffix == ".json" else _reader_of_lines(path, suffix, reading)


def _reader_of_json(path: Path) -> Reader:
    from . import grid_engine, sacct
    from .batsim import read_batsim

    check_size(path)
    opening = next(text_blocks(path), "")[:_OPENING]
    if grid_engine.RECORD.match(opening):
        return grid_engine.read_grid_engine
    if is_wfformat(opening):
        return read_wfformat
    return sacct.read_sacct_json if sacct.is_sacct_json(opening) else read_batsim


def _reader_of_lines(path: Path, suffix: str, reading: Reading) -> Reader:
    from . import grid_engine, lsf, pbs, sacct
    from .job_table import read_delimited

    check_lines(path)
    head = [line for _, line in islice(numbered_lines(path), HEADER_WITHIN)]
    if any("\0" in line for line in head):
        raise InputError(f"{path}: not UTF-8 text: unpack it, or save it as UTF-8 text or CSV")
    for record, read in (
        (pbs.RECORD, pbs.read_pbs),
        (lsf.RECORD, lsf.read_lsf),
        (grid_engine.RECORD, grid_engine.read_grid_engine),
    ):
        if any(map(record.match, head)):
            return read
    if is_wfformat("\n".join(head)):
        return read_wfformat
    if sacct.is_sacct_json("\n".join(head)):
        return sacct.read_sacct_json
    if (layout := sacct.layout_of(head)) and not layout.is_mapped_by(reading):
        return partial(sacct.read_sacct, layout=layout)
    if suffix not in (".csv", ".tsv") and any(map(_SWF_LINE.match, head)):
        return read_swf
    if head and re.match(r"\d+[\w.+]*\|", head[0]):
        raise InputError(f"{path}: has no header. If it is from Slurm, run: {sacct.COMMAND}")
    return read_delimited
