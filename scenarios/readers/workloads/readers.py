"""Which reader takes which file. Only those that may be needed are imported."""

from pathlib import Path

import polars as pl

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.files import check_lines, workbook_in
from .local_time import zone
from .log import Log, Reader, Reading, clean
from .swf import read_swf


def read_log(path: Path, reading: Reading | None = None) -> Log:
    reading = reading or Reading()
    if reading.timezone:
        zone(reading.timezone)  # a wrong name is refused even where no time needs it
    notices = workbook.notices if (workbook := workbook_in(path)) else ()
    try:
        log = clean(_reader(path, reading)(path, reading))
    except InputError as error:
        if notices:  # the jobs may be on another sheet
            raise InputError(f"{error}. {notices[0]}") from None
        raise
    log.notices += notices
    # An accent may be saved as a character of its own, and the name is still the same.
    log.jobs = log.jobs.with_columns(pl.col("^(user|group|vo)$").str.normalize("NFC"))
    return log


def _reader(path: Path, reading: Reading) -> Reader:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".swf":
        check_lines(path)
        return read_swf
    if suffix in (".parquet", ".pq"):
        from .parquet import read_parquet

        return read_parquet
    from .recognition import reader_of_json, reader_of_lines

    return reader_of_json(path) if suffix == ".json" else reader_of_lines(path, suffix, reading)
