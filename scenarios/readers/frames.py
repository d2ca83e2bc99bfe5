"""Turns a frame of polars or pandas into a Parquet file, and typed columns into text.

Every typed cell passes through text, so that it means the same as in a CSV. pandas is not a
dependency, and its frames are converted without pyarrow.
"""

import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from typing import Any

import numpy as np
import polars as pl


def is_frame(value: object) -> bool:
    return isinstance(value, pl.DataFrame | pl.LazyFrame) or _is_of_pandas(value, "DataFrame")


def is_series(value: object, key: Sequence[str]) -> bool:
    """Tells whether this is a pandas Series that is given as a carbon intensity or a price."""
    return _is_of_pandas(value, "Series") and not {"carbon", "price"}.isdisjoint(key[-2:])


def as_parquet(frame: Any, is_series: bool) -> tuple[bytes, int]:
    """Returns the frame as a file, with its number of rows. Equal frames give equal bytes.

    If the frame `is_series`, a pandas index of times counts as a column even if it has no name.
    """
    is_ours = isinstance(frame, pl.DataFrame | pl.LazyFrame)
    table = frame.lazy().collect() if is_ours else _of_pandas(frame, is_series)
    table = pl.DataFrame([_storable(column) for column in table]).rechunk()
    table.write_parquet(file := BytesIO(), statistics=False, row_group_size=2**18)
    return file.getvalue(), len(table)


def as_text(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Writes a typed column as a person would in a CSV. A missing value becomes null."""
    if isinstance(dtype, pl.List | pl.Array):
        return column.cast(pl.List(pl.String)).list.join(" ")
    if isinstance(dtype, pl.Duration):
        # The unit is written out, so that no heading such as "minutes" can change it.
        micros = column.dt.total_microseconds()
        fraction = ("." + (micros % 10**6).cast(pl.String).str.zfill(6)).str.strip_suffix(".000000")
        exact = (micros // 10**6).cast(pl.String) + fraction + "s"
        return pl.when(micros >= 0).then(exact).otherwise((micros / 1e6).cast(pl.String))
    if dtype.is_float():
        # pandas stores a column of whole numbers, even of ids, as floats if some cells are empty.
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)


def _is_of_pandas(value: object, kind: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, getattr(pandas, kind))


def _storable(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Object:
        return _of_objects(column.to_list()).alias(column.name)
    # The numbers behind categories depend on what else the process has seen.
    return column.cast(pl.String) if isinstance(column.dtype, pl.Categorical | pl.Enum) else column


def _of_pandas(frame: Any, is_series: bool) -> pl.DataFrame:
    if frame.ndim == 1:
        frame = frame.to_frame("value" if frame.name is None else frame.name)
    columns = [(str(name), column) for name, column in frame.items()]
    names = Counter(name for name, _ in columns)
    if repeated := [name for name, uses in names.items() if uses > 1]:
        raise ValueError(f"two columns are named {repeated[0]!r}: remove one")
    for level, name in reversed(list(enumerate(frame.index.names))):
        values = frame.index.get_level_values(level)
        is_all_there_is = len(columns) == 1 and not _is_of_pandas(frame.index, "RangeIndex")
        if name is None and is_series and (values.dtype.kind in "mM" or is_all_there_is):
            name = "time"
        if name is not None and str(name) not in names:
            columns.insert(0, (str(name), values.to_series()))
    return pl.DataFrame([_of_column(column).alias(name) for name, column in columns])


def _of_column(column: Any) -> pl.Series:
    if zone := getattr(column.dtype, "tz", None):
        in_utc = _of_column(column.dt.tz_convert(None)).dt.replace_time_zone("UTC")
        with suppress(pl.exceptions.PolarsError):  # polars knows only zones that have names.
            return in_utc.dt.convert_time_zone(str(zone))
        column = column.map(lambda time: time.isoformat(), na_action="ignore")
    kind = column.dtype.kind if isinstance(column.dtype, np.dtype) else "O"
    if kind in "mM":
        return pl.Series(column.to_numpy().astype(f"{kind}8[us]"))
    if kind in "biuf":
        return pl.Series(column.to_numpy(), nan_to_null=True)
    cells = zip(column.tolist(), column.isna().tolist(), strict=True)
    return _of_objects([None if is_missing else cell for cell, is_missing in cells])


def _of_objects(cells: list[Any]) -> pl.Series:
    """Keeps the cells' type if all have the same, and else writes each cell as text."""
    kinds = {type(cell) for cell in cells if cell is not None}
    if kinds <= {str}:
        return pl.Series(cells, dtype=pl.String)
    if kinds in ({int}, {float}, {bool}):
        with suppress(OverflowError, TypeError):
            return pl.Series(cells)
    return pl.Series([None if cell is None else _text(cell) for cell in cells], dtype=pl.String)


def _text(cell: object) -> str:
    if isinstance(cell, list | tuple | np.ndarray):
        return " ".join(map(_text, cell))
    if isinstance(cell, set | frozenset):
        return " ".join(sorted(map(_text, cell)))
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
