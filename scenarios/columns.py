"""Expressions for the columns that a table of jobs has only when some job needs them."""

import polars as pl


def column_or(name: str, default: bool | float | None) -> pl.Expr:
    """The column, with `default` where it is null, or in every row if there is no such column."""
    # With a bare literal the result would have one row, which a filter refuses on a large table.
    return pl.coalesce(f"^{name}$", pl.repeat(default, pl.len()))


IS_MEASURED = column_or("is_measured", True)  # only a warm-up or a window leaves jobs out
