"""Bags: jobs of one home under one deadline and one budget."""

from collections.abc import Sequence

import polars as pl

from peergrid.policies.model.job import MONEY
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.errors import InputError

_BAG = ("home", "bag")


def with_whole_bags(jobs: pl.DataFrame, homes: Sequence[str], notices: list[str]) -> pl.DataFrame:
    """Any row of a bag may state its deadline and its budget, and then they stand in every row."""
    for term in ("deadline", "budget"):
        if term not in jobs.columns or "bag" not in jobs.columns:
            continue
        in_bag, stated, whole = pl.col("bag").is_not_null(), pl.col(term), pl.max(term).over(_BAG)
        for home, bag in jobs.filter(in_bag & (stated != whole)).select(_BAG).rows():
            raise InputError(
                f"site {homes[home]}: the rows of bag {bag!r} differ in {term}, which is that "
                "of the whole bag: state it once, or the same in each"
            )
        jobs = jobs.with_columns(pl.when(in_bag).then(whole).otherwise(stated).alias(term))
    if "deadline" in jobs.columns and (late := (jobs["deadline"] * SECOND <= jobs["submit"]).sum()):
        notices.append(
            f"{late:,} jobs are due before they are submitted: "
            "a deadline is a time on the scenario's clock, and not a duration"
        )
    return jobs


def bag_terms(jobs: pl.DataFrame) -> list[pl.Series]:
    """The columns `bag`, as a number, and `budget`: each job's part, in proportion to its work."""
    budget = (pl.col("budget") * MONEY).round().cast(pl.Int64)
    if "bag" not in jobs.columns:
        return jobs.select([budget] if "budget" in jobs.columns else []).get_columns()
    columns = [pl.col("bag").rank("dense")]
    if "budget" in jobs.columns:
        work = (pl.col("cpus") * pl.col("estimate").cast(pl.Float64)).cum_sum()
        so_far = pl.min_horizontal((budget * (work / work.max())).cast(pl.Int64), budget)
        part = (so_far - so_far.shift(fill_value=0)).over(_BAG)
        columns.append(pl.when(pl.col("bag").is_null()).then(budget).otherwise(part))
    return jobs.select(columns).get_columns()
