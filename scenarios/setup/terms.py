"""Collects each job's `Terms`: what it states besides its size, such as a priority or a deadline.

Jobs with the same terms share one object, and a term that nothing in the grid reads is left out. A
*bag* is a set of jobs at one home under one deadline and one budget.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import polars as pl

from peergrid.peers.grid import Grid, SiteSpec
from peergrid.policies.model.job import MONEY, Terms
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.errors import InputError
from .accounting import accounting_notices

# These columns are used whatever the sites' scheduling rules are.
ALWAYS_HEEDED = (
    "requirements",
    "rank",
    "not_before",
    "after",
    "think",
    "max_cpus",
    "deadline",
    "budget",
    "fails",
)
# These columns are read only by batch rules, admission checks, expressions and the user's code.
LABELS = ("user", "queue", "priority", "preemptible", "qos")

_BAG = ("home", "bag")


def with_terms(
    jobs: pl.DataFrame, grid: Grid, serial: float, notices: list[str]
) -> tuple[pl.DataFrame, list[Terms | None]]:
    """Return the jobs with a column `terms`, and the list of distinct terms that it indexes."""
    notices += accounting_notices(jobs, grid)
    stated = [column for column in ALWAYS_HEEDED if column in jobs.columns]
    has_rules = bool(grid.code) or any(
        site.machine.admission or not site.rules.are_basic for site in grid.sites
    )
    if has_rules or {"requirements", "rank"} & set(stated):
        stated += [column for column in LABELS if column in jobs.columns]
    elif "priority" in jobs.columns:
        notices.append('priorities are not used: set scheduler.order = "priority", or preempt')
    if "account" in jobs.columns and (has_rules or grid.protocol.reads_accounts):
        stated.append("account")
    if "overrun" in jobs.columns and (has_rules or any(map(_limits_time, grid.sites))):
        stated.append("overrun")
    bag_name = [pl.col("bag").alias("bag_name")] if grid.code and "bag" in jobs.columns else []
    if not (stated or bag_name):
        return jobs.with_columns(terms=pl.lit(0, pl.Int8)), [None]
    table = jobs.select(*stated, *bag_name)
    times = pl.col("^(not_before|deadline|think)$")
    table = table.with_columns((times * SECOND).round().cast(pl.Int64))
    if "budget" in stated or "deadline" in stated:
        table = table.with_columns(_bag_terms(jobs))
    if "after" in stated:
        table = table.with_columns(_parent_columns(jobs, notices))
    numbers: dict[Terms | None, int] = {None: 0}
    names = table.columns

    @lru_cache(maxsize=4096)  # Most jobs have the same terms as many other jobs.
    def number(row: tuple[Any, ...]) -> int:
        given = {key: value for key, value in zip(names, row, strict=True) if value is not None}
        if "max_cpus" in given:
            given |= {"max_cpus": int(given["max_cpus"]), "serial": serial}
        return numbers.setdefault(Terms(**given) if given else None, len(numbers))

    rows = table.iter_rows()
    if "after" in names:
        rows = (tuple(tuple(cell) if type(cell) is list else cell for cell in row) for row in rows)
    column = list(map(number, rows))
    return jobs.with_columns(terms=pl.Series(column, dtype=pl.UInt32)), list(numbers)


def has_scheduling_terms(terms: list[Terms | None]) -> bool:
    """Return whether any job has a term that affects more than its admission and queue order."""
    return any(some and not some.are_only_labels for some in terms)


def _limits_time(site: SiteSpec) -> bool:
    cluster = site.machine.cluster
    return cluster is not None and any(partition.max_time for partition in cluster.partitions)


def _parent_columns(jobs: pl.DataFrame, notices: list[str]) -> list[pl.Series]:
    """Return the columns `after`, with the parents' names turned into ids, and `is_parent`."""
    named = (
        jobs.select("id", "home", name=pl.col("after").str.split("\n"))
        .drop_nulls()
        .explode("name")
        .join(jobs.select("home", "name", parent="id"), on=["home", "name"], how="left")
    )
    if missing := named["parent"].null_count():
        notices.append(
            f"{missing:,} of the parents named in after are not waited for: "
            "they were skipped, or are at another site"
        )
    parents = named.drop_nulls().group_by("id").agg(after=pl.col("parent").sort())
    after = jobs.select("id").join(parents, on="id", how="left", maintain_order="left")["after"]
    is_parent = jobs["id"].is_in(named["parent"].drop_nulls().implode())
    return [after, is_parent.replace(False, None).alias("is_parent")]


def with_whole_bags(jobs: pl.DataFrame, homes: Sequence[str], notices: list[str]) -> pl.DataFrame:
    """Copy each bag's deadline and budget into all its rows, since any one row may state them."""
    for term in ("deadline", "budget"):
        if term not in jobs.columns or "bag" not in jobs.columns:
            continue
        in_bag, stated, whole = pl.col("bag").is_not_null(), pl.col(term), pl.max(term).over(_BAG)
        differing = jobs.filter(in_bag & (stated != whole)).select(_BAG)
        if len(differing):
            home, bag = differing.row(0)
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


def _bag_terms(jobs: pl.DataFrame) -> list[pl.Series]:
    """Return the column `bag` as a number, and `budget` as each job's part of its bag's budget.

    The parts are in proportion to the jobs' estimated work, and they add up to the whole.
    """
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
