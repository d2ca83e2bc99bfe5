"""Ids for the rows of one exported file, which other tools need to be distinct."""

from collections import Counter

import polars as pl


def distinct_ids(rows: pl.DataFrame, column: str) -> pl.Series:
    """An id that several homes use becomes HOME/JOB. A job's later rows get `#2` and up."""
    if rows[column].n_unique() == len(rows):
        return rows[column]
    is_shared = pl.col("home").n_unique().over(column) > 1
    full = pl.when(is_shared).then(pl.format("{}/{}", "home", column)).otherwise(column)
    names = rows.select(full).to_series().to_list()
    taken, uses = set(names), Counter[str]()
    for row, name in enumerate(names):
        uses[name] += 1
        if uses[name] > 1:
            while f"{name}#{uses[name]}" in taken:
                uses[name] += 1
            names[row] = f"{name}#{uses[name]}"
    return pl.Series(column, names, pl.String)
