"""Divides each priced site's `budget` among the other homes, and into its periods."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import polars as pl
from msgspec import structs

from peergrid.peers.grid import Grid
from peergrid.policies.model.budget import Allowance
from peergrid.policies.model.job import MONEY
from peergrid.policies.model.timebase import DAY, SECOND, from_seconds
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.spec.schema import Scenario
from .expanded import ExpandedSite
from .spans import work_begins

MAX_PERIODS = 100_000
_MONTH_WITHOUT_DATES = 30 * DAY


def with_allowances(
    grid: Grid,
    sites: Sequence[ExpandedSite],
    jobs: pl.DataFrame,
    scenario: Scenario,
    notices: list[str],
) -> Grid:
    """Give each home a part of each budget, in proportion to the work that its jobs ask for."""
    if all(site.table.budget is None for site in sites):
        return grid
    if grid.settings.coallocate:
        raise InputError(f"{scenario.source}: a site's budget cannot be combined with coallocate")
    if grid.protocol.pools_machines:
        notices.append(f"policy {grid.settings.policy} has no prices, so budgets are ignored")
    work = (pl.col("cpus") * (pl.col("estimate") / SECOND)).ceil().cast(pl.Int128)
    asked: dict[int, int] = dict(jobs.group_by("home").agg(work.sum()).rows())
    last: int = jobs.select(pl.max("submit")).item()
    first = min(from_seconds(work_begins(sites)), last)
    allowances: dict[int, list[Allowance]] = {home: [] for home in asked}
    for number, site in enumerate(sites):
        if (budget := site.table.budget) is None:
            continue
        starts = _period_starts(site.table.budget_period, first, last, sites)
        if len(starts) > MAX_PERIODS:
            raise InputError(
                f"{scenario.source}: site.{site.table.name}.budget_period: "
                f"over the limit of {MAX_PERIODS:,} periods"
            )
        edges = (first, *(start for start in starts if first < start <= last), last)
        whole = sum(asked.values()) - asked.get(number, 0)
        for home in asked.keys() - {number}:
            amount = round(budget * MONEY) * asked[home] // whole
            allowances[home].append(Allowance(number, amount, edges))
    specs = enumerate(grid.sites)
    return replace(
        grid,
        sites=[replace(spec, allowances=allowances.get(n, ())) for n, spec in specs],
        settings=structs.replace(grid.settings, has_site_budgets=True),
    )


def _period_starts(
    period: float | str | None, first: int, last: int, sites: Sequence[ExpandedSite]
) -> Sequence[int]:
    """Return when the periods begin. Months are those of the first log that has dates."""
    if period is None:
        return ()
    if not isinstance(period, str):
        return range(0, last + 1, from_seconds(period))
    if not (log := next((site.dates for site in sites if site.dates), None)):
        return range(0, last + 1, _MONTH_WITHOUT_DATES)
    since, until = (log.date_at(time / SECOND) for time in (first, last))
    months = range(12 * since.year + since.month, 12 * until.year + until.month)
    dates = (datetime(month // 12, month % 12 + 1, 1, tzinfo=log.zone) for month in months)
    return [from_seconds(date.timestamp() - log.zero) for date in dates]
