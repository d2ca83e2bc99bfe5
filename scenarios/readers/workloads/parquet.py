"""Job tables as Parquet. Typed cells are read through their text, so that they mean the same."""

from io import BytesIO
from pathlib import Path

import polars as pl

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.files import read_bytes
from peergrid.scenarios.spec.fields import MAX_JOBS
from .log import Log, Reading
from .sheet import Sheet
from .table import job_table_log


def read_parquet(path: Path, reading: Reading) -> Log:
    table = pl.scan_parquet(BytesIO(read_bytes(path)))
    try:
        schema = table.collect_schema()
        if (rows := table.select(pl.len()).collect().item()) > MAX_JOBS:
            raise InputError(f"{path}: has {rows:,} rows, over the limit of {MAX_JOBS:,} jobs")

        def column(index: int) -> pl.Series:
            text = _as_text(pl.nth(index), schema.dtypes()[index]).str.strip_chars()
            return table.select(text.replace("", None)).collect().to_series()

        sheet = Sheet(path, schema.names(), column, range(1, rows + 1), "row", is_typed=True)
        return job_table_log(sheet, reading)
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path}: not a readable Parquet table: {cause}") from None


def _as_text(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if isinstance(dtype, pl.List):
        return column.cast(pl.List(pl.String)).list.join(" ")
    if isinstance(dtype, pl.Duration):
        column = column.dt.total_seconds(fractional=True)
    text = column.cast(pl.String)
    # pandas makes floats of whole numbers with gaps, ids among them.
    return text.str.strip_suffix(".0") if dtype.is_float() else text
