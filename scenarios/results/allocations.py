"""Stays on nodes. A scheduler that suspends or resizes a job breaks its attempt into several."""

import polars as pl

from peergrid.peers import records as r
from peergrid.policies.model.timebase import FULL_RATE
from .history import ATTEMPT, Chunk


def stays_of(attempts: pl.DataFrame, chunk: Chunk) -> pl.DataFrame:
    """Splits rows with `start`, `end` and `slots`.

    Adds `served`, the time that the work done would take undisturbed, and `then`, the slots that
    the attempt went on with: null after its last stay.
    """
    whole = attempts.with_columns(
        served=pl.col("end") - pl.col("start"), then=pl.lit(None, pl.Int64)
    )
    if chunk.select(r.Paced).is_empty():
        return whole
    length = pl.col("until") - pl.col("start")
    is_new = pl.any_horizontal(
        pl.col(column).ne_missing(pl.col(column).shift()) for column in (*ATTEMPT, "slots")
    )
    return (
        paced(attempts, chunk)
        .filter(
            (length > 0)
            | (length.sum().over(ATTEMPT) == 0) & pl.struct(ATTEMPT).is_first_distinct()
        )
        .group_by(stay=is_new.cum_sum(), maintain_order=True)
        .agg(
            pl.first(*ATTEMPT, "start", "slots"),
            end=pl.last("until"),
            served=(length * (pl.col("rate") / FULL_RATE)).sum().round().cast(pl.Int64),
        )
        .with_columns(then=pl.col("slots").shift(-1).over(ATTEMPT))
        .filter(pl.col("slots") > 0)
        .join(attempts.drop("start", "end", "slots"), on=ATTEMPT, maintain_order="left")
        .select(whole.columns)
    )


def paced(attempts: pl.DataFrame, chunk: Chunk) -> pl.DataFrame:
    """Each attempt's `slots` and `rate` from each `start` to its `until`, in order."""
    first = attempts.select(*ATTEMPT, "start", "slots", rate=pl.lit(FULL_RATE, pl.Int64))
    return (
        pl.concat([first, chunk.select(r.Paced, start="time", slots="slots", rate="rate")])
        .sort(*ATTEMPT, "start", maintain_order=True)
        .join(attempts.select(*ATTEMPT, "end"), on=ATTEMPT, maintain_order="left")
        .filter(pl.col("start") <= pl.col("end"))  # a peer may pace a job that has just ended
        .with_columns(until=pl.col("start").shift(-1).over(ATTEMPT).fill_null(pl.col("end")))
    )
