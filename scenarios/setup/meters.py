"""Builds each site's `Meter`: its watts, and its carbon and price over time.

Carbon and price may come from files of time series. Each series is put on the scenario's clock by
the dates of the logs, or by the `start` that the scenario gives the series.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from peergrid.peers.grid import Grid
from peergrid.policies.model.meter import Meter, StepSeries, Watts
from peergrid.policies.model.timebase import NEVER, SECOND, from_seconds
from peergrid.policies.model.units import show_duration
from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.spec.energy import SERIES_KEYS, SeriesFile
from peergrid.scenarios.spec.schema import Scenario
from peergrid.scenarios.spec.workload import LogFile
from .clock import cycle_age
from .expanded import ExpandedSite

if TYPE_CHECKING:
    from peergrid.scenarios.readers.series import SeriesRows


def build_meters(
    scenario: Scenario, sites: Sequence[ExpandedSite], notices: list[str]
) -> list[Meter | None]:
    """Return each site's meter, or None for a site with no watts, carbon or varying price."""
    read, on_clock = cache(_read), cache(_on_clock)
    files = {
        (number, key): (source, read(source, key, _zone_of(site, scenario)))
        for number, site in enumerate(sites)
        for key in SERIES_KEYS
        if isinstance(source := getattr(site.table, key), SeriesFile)
    }
    file_notices = [notice for _, rows in files.values() for notice in rows.notices]
    dates = {site.zero_date for site in sites if site.zero_date is not None}
    starts = [
        rows.times[0] for source, rows in files.values() if rows.is_dated and not source.start
    ]
    first, series = min(starts, default=0), {}
    for (number, key), (source, rows) in files.items():
        where = f"{scenario.source}: site.{sites[number].table.name}.{key}"
        zero = _zero(source, rows, sites[number], dates, where)
        if zero is None:
            zero = first
            file_notices.append(
                f"the jobs have no dates, so time zero is taken as {_shown(first)}, "
                "where the series begin"
            )
        series[number, key] = on_clock(source, rows, zero, where)
    notices += dict.fromkeys(file_notices)
    meters: list[Meter | None] = []
    file = scenario.source
    for number, site in enumerate(sites):
        watts, carbon = _watts(site, file), site.table.carbon
        steady = StepSeries.constant(carbon) if isinstance(carbon, int | float) else None
        steps = series.get((number, "carbon"), steady), series.get((number, "price"))
        meters.append(Meter(watts, *steps) if watts or any(steps) else None)
    return meters


def _read(source: SeriesFile, key: str, zone: str | None) -> "SeriesRows":
    from peergrid.scenarios.readers.series import read_series

    return read_series(source, key, zone)


def _watts(site: ExpandedSite, source: str) -> tuple[Watts, ...]:
    """Return the watts of each of the site's node types.

    A site is refused if some of its node types have watts and others do not.
    """
    kinds = site.hardware.node_types if site.hardware else []
    stated = [kind.watts or site.table.watts for kind in kinds] or [site.table.watts]
    if any(stated) and not all(stated):
        raise InputError(
            f"{source}: site.{site.table.name}.node_types.{kinds[stated.index(None)].name}: "
            "has no watts, as others have: give it some, or give the site some"
        )
    return tuple(Watts(watts.idle, watts.busy) for watts in stated if watts)


def _zone_of(site: ExpandedSite, scenario: Scenario) -> str | None:
    own = site.source.timezone if isinstance(site.source, LogFile) else None
    return own or scenario.workload.timezone


def _zero(
    source: SeriesFile, rows: "SeriesRows", site: ExpandedSite, dates: set[float], where: str
) -> float | None:
    """Return the time in the file that is the scenario's time zero.

    Return None if the file has dates but the jobs have no dates to match them with.
    """
    if not rows.is_dated:
        return cycle_age(from_seconds(source.repeat), site) / SECOND if source.repeat else 0
    if source.start:
        start = datetime.fromisoformat(source.start)
        return start.replace(tzinfo=start.tzinfo or rows.zone).timestamp()
    fix = f'write {{ file = "{source.file.name}", start = "DATE" }} with its date for time zero'
    if site.zero_date is None and len(dates) > 1:
        raise InputError(f"{where}: the other sites' logs are of different dates: {fix}")
    return min(dates, default=None) if site.zero_date is None else site.zero_date


def _on_clock(source: SeriesFile, rows: "SeriesRows", zero: float, where: str) -> StepSeries:
    times, name = ((rows.times - zero) * SECOND).round().astype(np.int64), source.file.name
    if source.repeat:
        length, period = times[-1] - times[0], from_seconds(source.repeat)
        if length > period:
            span = show_duration(length / SECOND)
            raise InputError(f"{where}.repeat: is shorter than the {span} of {name}")
        return StepSeries(times, rows.values, name=name, period=period)
    end = from_seconds(rows.end - zero) if math.isfinite(rows.end) else NEVER
    return StepSeries(
        times, rows.values, (int(times[0]), end), name, zero if rows.is_dated else None
    )


def _shown(date: float) -> str:
    return f"{np.datetime64(round(date), 's')} UTC".replace("T", " ", 1)


def check_meters(scenario: Scenario, grid: Grid, jobs: pl.DataFrame, notices: list[str]) -> None:
    """Refuse a series that cannot be used as asked, and add notices of what the results omit."""
    if not grid.has_meters:
        return
    stated = jobs.select("^(requirements|rank)$")
    check_series_uses(scenario, grid, [text for column in stated for text in column.unique()])
    if grid.protocol.pools_machines:
        notices.append(
            f"policy {grid.settings.policy} runs jobs at no one site, so it has no energy, "
            "carbon or cost"
        )
        return
    since, until = jobs.select(
        pl.min("submit"), (pl.col("submit") + pl.col("runtime")).max().alias("end")
    ).row(0)
    # A sweep may use `from` to cut the logs into windows of time. It is no mistake if one such
    # window lies outside a series.
    if scenario.workload.from_ is None:
        _check_dates(scenario, grid, since, until)
    notices += [*missing_meter_notices(grid), *coverage_notices(grid, since, until)]


def check_series_uses(scenario: Scenario, grid: Grid, of_jobs: Sequence[str]) -> None:
    """Refuse a varying price or carbon wherever one fixed value is needed.

    Expressions, deadlines and budgets are worked out before a job's start is known, so they cannot
    tell which value of a series will apply. `of_jobs` holds the jobs' own expressions.
    """
    for site in grid.sites:
        admission, facts = site.machine.admission, dict(site.machine.attributes)
        texts = [*of_jobs, site.rules.rank, admission and admission.requirements]
        for key, steps in _series(site.meter):
            use = f"site.{key} in an expression" if _asks(texts, key) and key not in facts else ""
            if key == "price" and grid.settings.has_deadlines_or_budgets:
                use = "the planning of deadlines and budgets"
            if use:
                fix = "give one number" if key == "price" else "use an attribute of another name"
                raise InputError(
                    f"{scenario.source}: site.{site.name}.{key}: {steps.name or 'it'} cannot be "
                    f"used for {use}: {fix}, or choose by each bid's {key} in your own policy"
                )


def _asks(expressions: Iterable[object], key: str) -> bool:
    return any(re.search(rf"\bsite\s*\.\s*{key}\b", str(text)) for text in expressions)


def _series(meter: Meter | None) -> list[tuple[str, StepSeries]]:
    return [(key, steps) for key in SERIES_KEYS if (steps := getattr(meter, key, None))]


def _check_dates(scenario: Scenario, grid: Grid, since: int, until: int) -> None:
    """Refuse a dated series that covers none of the jobs, unless the user gave it a `start`."""
    stated = {
        source.file.name
        for table in scenario.site
        for source in table.series_files.values()
        if source.start
    }
    for site in grid.sites:
        for key, steps in _series(site.meter):
            first, end = steps.covers
            zero, covers_some = steps.zero, first <= until and since < end
            if zero is None or steps.name in stated or covers_some:
                continue
            raise InputError(
                f"{scenario.source}: site.{site.name}.{key}: {steps.name} begins on "
                f"{_shown(zero + first / SECOND)} and covers none of the jobs, which begin on "
                f"{_shown(zero + since / SECOND)}: to move it, write "
                f'{{ file = "{steps.name}", start = "DATE" }} with its date for time zero'
            )


def missing_meter_notices(grid: Grid) -> Iterator[str]:
    """Yield notices of the sites that the totals of energy and carbon leave out."""
    meters = {site.name: site.meter or Meter() for site in grid.sites if site.machine.nodes}
    has_watts = any(meter.watts for meter in meters.values())
    has_carbon = any(meter.carbon for meter in meters.values())
    if (has_watts or has_carbon) and (unknown := [n for n, m in meters.items() if not m.watts]):
        yield f"energy and carbon leave out the sites that state no watts: {some(unknown)}"
    if has_carbon and (unknown := [n for n, m in meters.items() if m.watts and not m.carbon]):
        yield f"carbon leaves out the sites that state none: {some(unknown)}"


def coverage_notices(grid: Grid, since: int, until: int) -> list[str]:
    """Return a notice for each series that begins after the run does, or ends before it."""
    notices = []
    for steps in (steps for site in grid.sites for _, steps in _series(site.meter)):
        about = f"{steps.name} does not cover the run: its"
        if (first := steps.covers[0]) > since:
            notices.append(f"{about} first value is used before {show_duration(first / SECOND)}")
        if (end := steps.covers[1]) < until:
            after = f"after {show_duration(end / SECOND)}" if end > 0 else "throughout"
            notices.append(f"{about} last value is used {after}")
    return list(dict.fromkeys(notices))
