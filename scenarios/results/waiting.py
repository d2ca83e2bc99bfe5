"""Sums up why jobs waited in the logs, for each site, partition and user.

`setup/waiting/` splits each job's recorded wait by its causes. docs/concepts/waiting.md has the
method, and the columns of waiting.csv.
"""

from collections.abc import Iterator
from typing import Any

import polars as pl

from peergrid.policies.model.timebase import SECOND
from peergrid.policies.model.units import show_time
from peergrid.scenarios.columns import IS_MEASURED
from peergrid.scenarios.setup.expanded import LogDates
from peergrid.scenarios.setup.setup import Setup
from peergrid.scenarios.setup.waiting.causes import CAUSES, Waiting

# A cause is offered as a reason for a bad fit if it has this share of a site's waiting.
NOTABLE = 0.1
_WAIT = pl.sum_horizontal(CAUSES)
_FIGURES = [
    pl.len().alias("jobs"),
    _WAIT.mean().round(6).alias("recorded_wait"),
    *(pl.when(_WAIT.sum() > 0).then((pl.sum(c) / _WAIT.sum()).round(12)).alias(c) for c in CAUSES),
]


def add_recorded_waiting(summary: dict[str, Any], setup: Setup) -> None:
    """Add `recorded_waiting` to each site of the summary whose log shows any waiting."""
    if (jobs := _counted(setup)) is not None:
        for site in jobs.group_by("home").agg(_FIGURES).drop_nulls().iter_rows(named=True):
            summary["sites"][site["home"]]["recorded_waiting"] = {c: site[c] for c in CAUSES}


def waiting_table(setup: Setup) -> pl.DataFrame | None:
    """Return the rows of waiting.csv, or None if no log records waits."""
    if (jobs := _counted(setup)) is None:
        return None
    names = {"site": "home"} | {by: by for by in ("partition", "user") if by in jobs.columns}
    return pl.concat(
        jobs.drop_nulls(column)
        .group_by("home", pl.col(column).cast(pl.String).alias("name"), maintain_order=True)
        .agg(_FIGURES)
        .sort(pl.col("jobs") * pl.col("recorded_wait"), descending=True, maintain_order=True)
        .select(pl.lit(by).alias("by"), pl.all())
        for by, column in names.items()
    )


def _counted(setup: Setup) -> pl.DataFrame | None:
    """Return the jobs whose waits count, with their homes' names and their times by cause.

    Stragglers are left out, since the log does not show what else ran while they waited.
    """
    if not setup.waiting:
        return None
    jobs = setup.jobs.select("home", "submit", "user", "^partition$", is_measured=IS_MEASURED)
    by_home = jobs.partition_by("home", as_dict=True)
    return pl.concat(
        by_home[home,]
        .hstack(waiting.jobs.select(CAUSES))
        .filter("is_measured", pl.col("submit") >= setup.log_edges.begins.get(home, 0) * SECOND)
        .with_columns(home=pl.lit(setup.grid.names[home]))
        for home, waiting in setup.waiting.items()
    ).drop_nulls(CAUSES)


def shown_by_log(summary: dict[str, Any], setup: Setup, name: str) -> list[str]:
    """Describe what a site's log shows that its model may lack, and what to do about each."""
    if not (shares := summary["sites"][name].get("recorded_waiting")):
        return []
    if setup.tables[name].holds:  # The model has holds already.
        shares = shares | {"held": 0}
    fetch = "" if name in setup.diagnostics.collected else ", or fetch them with peergrid collect"
    waiting = setup.waiting[setup.grid.names.index(name)]
    return list(_remedies(shares, waiting, fetch, setup.dates.get(name)))


def _remedies(
    shares: dict[str, float], waiting: Waiting, fetch: str, dates: LogDates | None
) -> Iterator[str]:
    for cause in sorted(("limit", "outage", "held"), key=lambda cause: -shares[cause]):
        if shares[cause] < NOTABLE:
            return
        opening = f"{shares[cause]:.0%} of the waiting in its log was"
        if cause == "held":
            yield (f"{opening} on hold while CPUs were free: peergrid calibrate learns such holds")
        elif cause == "limit" and len(waiting.caps):
            caps = waiting.caps.group_by("by", "measure", "most", maintain_order=True).len()
            by, measure, most, _ = caps.sort("len", maintain_order=True).row(-1)
            what = measure if measure == "jobs" else f"{measure[:-1].upper()}s"
            yield (
                f"{opening} at limits, such as {most:,g} running {what} for one {by}: state them "
                f"under scheduler.qos{fetch}"
            )
        elif cause == "outage" and len(waiting.outages):
            lost = pl.col("cpus") * (pl.col("end") - pl.col("start"))
            start = waiting.outages.sort(lost)["start"][-1]
            when = f"{dates.date_at(start):%Y-%m-%d %H:%M}" if dates else show_time(start)
            yield (
                f"{opening} in outages, the largest at {when}: state them under "
                f"scheduler.reservations{fetch}"
            )
