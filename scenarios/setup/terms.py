"""What jobs state besides their size: priorities, queues, calendars, parents and expressions."""

from functools import lru_cache
from typing import Any

import polars as pl

from peergrid.peers.grid import Grid, SiteSpec
from peergrid.policies.model.job import Terms
from peergrid.policies.model.timebase import SECOND
from .accounting import accounting_notices
from .bags import bag_terms

# Every site heeds the first; only batch rules, admission and users' code need the second.
ALWAYS_HEEDED = (
    *("requirements", "rank", "not_before", "after", "think"),
    *("max_cpus", "deadline", "budget", "fails"),
)
LABELS = ("user", "queue", "priority", "preemptible", "qos")


def with_terms(
    jobs: pl.DataFrame, grid: Grid, serial: float, notices: list[str]
) -> tuple[pl.DataFrame, list[Terms | None]]:
    """Adds the column `terms`, which indexes the list."""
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
    if not stated:
        return jobs.with_columns(terms=pl.lit(0, pl.Int8)), [None]
    table = jobs.select(stated)
    times = pl.col("^(not_before|deadline|think)$")
    table = table.with_columns((times * SECOND).round().cast(pl.Int64))
    if "budget" in stated or "deadline" in stated:
        table = table.with_columns(bag_terms(jobs))
    if "after" in stated:
        table = table.with_columns(_family(jobs, notices))
    numbers: dict[Terms | None, int] = {None: 0}
    names = table.columns

    @lru_cache(maxsize=4096)  # Most jobs state only what many others do, such as their user.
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


def go_beyond_labels(terms: list[Terms | None]) -> bool:
    return any(some and not some.are_only_labels for some in terms)


def _limits_time(site: SiteSpec) -> bool:
    cluster = site.machine.cluster
    return cluster is not None and any(partition.max_time for partition in cluster.partitions)


def _family(jobs: pl.DataFrame, notices: list[str]) -> list[pl.Series]:
    """The columns `after`, as ids, and `is_parent`."""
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
