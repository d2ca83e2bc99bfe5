"""polars expressions for the optional columns of a table of jobs.

Such a table has a column only if some job needs it, so code reads it through `column_or`.
"""

import polars as pl


def column_or(name: str, default: bool | float | None) -> pl.Expr:
    """Selects the column, with `default` where it is null or where there is no such column."""
    # With a bare literal the result would have one row, which a filter refuses on a large table.
    return pl.coalesce(f"^{name}$", pl.repeat(default, pl.len()))


# A job is measured, and so counts in the results, unless it falls in a warm-up or outside the
# window of time that the run measures.
IS_MEASURED = column_or("is_measured", True)

# A job reaches its site at this time. `counted_hold` is how long the job is held first, in
# microseconds. That time counts as waiting, because the wait is still measured from `submit`.
ARRIVAL = (pl.col("submit") + column_or("counted_hold", 0)).alias("submit")


def workflow_arrival(jobs: pl.DataFrame, submit: pl.Expr | None = None) -> pl.Expr:
    """Selects the first submit time in each job's workflow, or else the job's own.

    Whatever chooses jobs by their times goes by this, so that it keeps workflows whole.
    """
    submit = pl.col("submit") if submit is None else submit
    if "workflow" not in jobs.columns:
        return submit
    first = submit.min().over(name for name in ("home", "workflow") if name in jobs.columns)
    return pl.when(pl.col("workflow").is_not_null()).then(first).otherwise(submit)
