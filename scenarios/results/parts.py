"""Counts a job that `long_jobs` has split as one job again, so that its figures can be compared."""

import polars as pl

from peergrid.scenarios.columns import column_or

# This is true of every row except the parts of a split job before its last.
IS_WHOLE = column_or("part_of", None).is_null()


def with_parts_joined(jobs: pl.DataFrame) -> pl.DataFrame:
    """Return a run's jobs with the figures of each split job in the row of its last part.

    That row gets the first part's `submit`. Its `start` is that time plus the waits of all the
    parts. The rows of the earlier parts stay, with no `start` or `returned`.
    """
    if "part_of" not in jobs.columns:
        return jobs
    job = pl.coalesce("part_of", "id")
    submit = pl.first("submit").over(job)
    waited = (pl.col("start") - pl.col("submit")).sum().over(job)
    sums = (c for c in ("served", "cost", "transfer", "blocked", "losses") if c in jobs.columns)
    return jobs.with_columns(
        *(pl.when(pl.col(c).is_not_null()).then(pl.sum(c).over(job)).alias(c) for c in sums),
        submit=submit,
        start=pl.when(IS_WHOLE & pl.col("start").is_not_null()).then(submit + waited),
        returned=pl.when(IS_WHOLE).then("returned"),
    )
