"""SWF rows that refer to others: the parts of one job, and jobs that follow another."""

from collections import Counter

import polars as pl

CONTINUED, LAST_PARTS = 2, (3, 4)  # statuses


def with_parts_joined(jobs: pl.DataFrame, skipped: Counter[str]) -> pl.DataFrame:
    """A job that was swapped out has a row for each part, and should have one for the whole."""
    status, runtime = pl.col("status"), pl.col("runtime")
    is_part = status.is_in([CONTINUED, *LAST_PARTS]).fill_null(False) & (pl.col("id") != "-1")
    is_first = pl.int_range(pl.len()).over("id", "run") == 0
    # In logs that were joined, an id may come again after its last part.
    run = status.is_in(LAST_PARTS).shift(fill_value=False).cum_sum().over("id")
    rows = jobs.with_row_index("row")
    parts, wholes = rows.filter(is_part).with_columns(run=run), rows.filter(~is_part)
    joined = parts.with_columns(runtime.sum().over("id", "run")).filter(is_first).drop("run")
    timed = wholes.filter(runtime.is_not_null())
    joined = joined.join(timed, on="id", how="anti")
    wholes = wholes.join(joined, on="id", how="anti")
    skipped["job_part"] += len(jobs) - len(joined) - len(wholes)
    return pl.concat([wholes, joined]).sort("row").drop("row")


def with_preceding_jobs(jobs: pl.DataFrame, repaired: Counter[str]) -> pl.DataFrame:
    """Keeps `after` where it names one earlier row. `think` is then 0 or more."""
    rows = jobs.with_row_index("row")
    named = rows.filter(pl.col("id").is_unique()).select(after="id", parent="row")
    rows = rows.join(named, on="after", how="left", maintain_order="left")
    follows = pl.col("parent") < pl.col("row")
    rows = rows.with_columns(
        after=pl.when(follows).then("after"),
        think=pl.when(follows).then(pl.col("think").fill_null(0)),
    )
    repaired["unknown_preceding_job"] += jobs["after"].count() - rows["after"].count()
    if not rows["after"].count():
        return jobs.drop("after", "think")
    # A model with feedback cannot know when such a job is submitted.
    submit = rows["submit"].to_list()
    for row, parent in rows.filter(follows, pl.col("submit").is_null())["row", "parent"].rows():
        submit[row] = submit[parent]
    return rows.with_columns(submit=pl.Series(submit, dtype=pl.Float64)).drop("row", "parent")
