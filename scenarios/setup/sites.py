"""Expands a scenario's `[[site]]` tables into the grid's sites, each with its hardware and jobs.

A table with `count` makes several copies, and a log with `split` makes a site for each part. Jobs
are read from a log or drawn from a model. The limits on size are checked before any job is drawn,
so that a scenario which is too large is refused quickly.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from peergrid.policies.model.units import show_share
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.workloads.log import Log, Reader, Reading, span_begins
from peergrid.scenarios.readers.workloads.models import expected_jobs
from peergrid.scenarios.readers.workloads.swf import on_one_calendar
from peergrid.scenarios.spec.fields import MAX_JOBS, MAX_SITES
from peergrid.scenarios.spec.schema import Scenario, SiteTable
from peergrid.scenarios.spec.workload import Bag, LogFile, Lublin
from .clock import align_of, overlap_doubts, put_on_one_clock
from .dates import with_dates_placed
from .drawing import HERE, Workers, give_jobs
from .expanded import Diagnostics, ExpandedSite
from .hardware import size_sites
from .recorded import add_records, begin_with_collection
from .spans import mark_measured
from .streams import as_stream, jobs_in_stream, read_for_stream

MAX_USERS = 100_000_000
MAX_TYPED_NODES = 10_000_000

# A notice is given if stopping jobs at their estimates drops over this share of a log's work.
_NOTABLE_LOSS = 0.01


def expand_sites(
    scenario: Scenario,
    diagnostics: Diagnostics,
    read: Reader,
    is_live: bool = False,
    workers: Workers = HERE,
) -> list[ExpandedSite]:
    """Return the sites in the order of their numbers. The times of their jobs are in seconds."""
    _check_size(scenario, sum(table.count or 1 for table in scenario.site), "sites", MAX_SITES)
    sites = _list_sites(scenario, _read_logs(scenario, read), diagnostics)
    _check_size(scenario, len(sites), "sites", MAX_SITES)
    jobs = sum(map(_jobs_expected, sites)) * scenario.workload.scale
    jobs *= 1 + (scenario.workload.growth or 0)
    _check_size(scenario, round(jobs), "jobs", MAX_JOBS)
    users = sum(site.source.users or 0 for site in sites if isinstance(site.source, Lublin))
    _check_size(scenario, users, "users of models", MAX_USERS)

    size_sites(sites, scenario, diagnostics.notices, is_live)
    named = sum(site.nodes for site in sites if site.hardware)
    _check_size(scenario, named, "nodes of stated types", MAX_TYPED_NODES)

    for site in sites:
        begin_with_collection(site, diagnostics)
    origins = put_on_one_clock(sites, scenario.workload, diagnostics)
    scenario = _place_dates(scenario, sites, diagnostics.notices, is_live)
    diagnostics.doubts += overlap_doubts(origins, scenario.workload)
    for site in sites:
        if is_live:  # A live grid's time zero is a real midnight, whatever a log says.
            site.time_of_week = None
        add_records(site, scenario, diagnostics.notices)
    give_jobs(sites, scenario, diagnostics, workers)
    mark_measured(sites, scenario, diagnostics)
    diagnostics.notices = list(dict.fromkeys(diagnostics.notices))
    return sites


def _place_dates(
    scenario: Scenario, sites: list[ExpandedSite], notices: list[str], is_live: bool
) -> Scenario:
    """Return the scenario without dates, and give each site its table from that scenario."""
    placed = with_dates_placed(scenario, [] if is_live else sites, notices)
    pairs = [
        (old, new) for old, new in zip(scenario.site, placed.site, strict=True) if new is not old
    ]
    tables = {id(old): new for old, new in pairs}
    sources = {id(old.workload): new.workload for old, new in pairs}
    for site in sites:
        site.table = tables.get(id(site.table), site.table)
        site.source = sources.get(id(site.source), site.source)
    return placed


def _read_logs(scenario: Scenario, read: Reader) -> dict[str, Log]:
    """Return the log of each site table that has one, by the table's name."""
    files = {t.name: t.workload for t in scenario.site if isinstance(t.workload, LogFile)}
    sized = {t.name for t in scenario.site if t.nodes is not None or t.node_types or t.hardware}
    logs = {
        name: read_for_stream(own, _reading(own, scenario, name in sized), read)
        for name, own in files.items()
    }
    fixed = [name for name, own in files.items() if not align_of(own, scenario.workload)]
    for name, log in zip(fixed, on_one_calendar([logs[name] for name in fixed]), strict=True):
        logs[name] = log if log is logs[name] else replace(log, begins=span_begins(log.jobs))
    return logs


def _list_sites(
    scenario: Scenario, logs: dict[str, Log], diagnostics: Diagnostics
) -> list[ExpandedSite]:
    """Make a site for each copy of each table, and for each part of a split log."""
    sites: list[ExpandedSite] = []
    jobs = sum(
        (table.count or 1) * jobs_in_stream(logs[table.name], table.workload)
        for table in scenario.site
        if isinstance(table.workload, LogFile) and table.workload.is_stream
    )
    _check_size(scenario, round(jobs), "jobs", MAX_JOBS)
    for table in scenario.site:
        for name in _copies(table):
            if isinstance(table.workload, LogFile):
                overruns = table.workload.overruns or scenario.workload.overruns
                log = _with_overruns(logs[table.name], overruns)
                log = as_stream(log, table.workload, scenario.seed, name)
                sites += _from_log(name, table, log, diagnostics)
            else:
                sites.append(ExpandedSite(name, table, source=table.workload))
    sites = _merge_described_parts(sites)
    for name, uses in Counter(site.name for site in sites).items():
        if uses > 1:
            raise InputError(
                f"{scenario.source}: {uses} sites come to be named {name!r}: rename one"
            )
    return sites


def _reading(own: LogFile, scenario: Scenario, is_sized: bool) -> Reading:
    common = scenario.workload
    columns = tuple(((common.columns or {}) | (own.columns or {})).items())
    return Reading(own.split or common.split, own.timezone or common.timezone, columns, is_sized)


def _check_size(scenario: Scenario, count: int, what: str, limit: int) -> None:
    if count > limit:
        raise InputError(f"{scenario.source}: {count:,} {what}; the limit is {limit:,}")


def _jobs_expected(site: ExpandedSite) -> float:
    if isinstance(site.source, Lublin):
        table = site.table
        nodes = table.nodes or sum(kind.count for kind in table.node_types or ())
        return expected_jobs(site.source, site.source.nodes or nodes, table.cpus_per_node)
    if isinstance(site.source, Bag):
        return site.source.jobs
    return 0 if site.jobs is None else len(site.jobs)


def _copies(table: SiteTable) -> list[str]:
    if table.count is None:
        return [table.name]
    return [f"{table.name}-{copy}" for copy in range(1, table.count + 1)]


def _from_log(
    name: str, table: SiteTable, log: Log, diagnostics: Diagnostics
) -> Iterator[ExpandedSite]:
    """Yield the log's site, or a site for each of its parts if it is split."""
    diagnostics.skipped += log.skipped
    diagnostics.repaired += log.repaired
    diagnostics.notices += log.notices
    if log.jobs.is_empty():
        diagnostics.notices.append(f"{log.path.name} has no jobs that can run")
    parts = [(name, log.jobs, log.cpus or None)]
    if "part" in log.jobs.columns:
        groups = log.jobs.with_columns(pl.col("part").fill_null("none"))
        by_value = {value: log.jobs.clear() for value in log.part_cpus}
        by_value |= {value: jobs for (value,), jobs in groups.group_by("part", maintain_order=True)}
        parts = [
            (log.part_names.get(value, f"{name}-{value}"), jobs, log.part_cpus.get(value))
            for value, jobs in by_value.items()
        ]
    for part_name, jobs, stated in parts:
        yield ExpandedSite(part_name, table, jobs, table.workload, log, stated, log.begins)


def _merge_described_parts(sites: list[ExpandedSite]) -> list[ExpandedSite]:
    """Merge each part of a split log with the `[[site]]` table that describes that part.

    Such a table has the same name as the part, and no workload. Other sites are left as they are.
    """
    parts = {s.name for s in sites if s.jobs is not None and "part" in s.jobs.columns}
    described = {s.name: s for s in sites if s.source is None and s.name in parts}
    return [
        replace(site, table=own.table) if (own := described.get(site.name)) else site
        for site in sites
        if site is not described.get(site.name)
    ]


def _with_overruns(log: Log, overruns: str | None) -> Log:
    """Decide whether each job that outlasted its estimate is stopped there, or may run on.

    Most schedulers stop such a job. A job that may run on gets its run time as its estimate, and
    the column `overrun` keeps the time by which it exceeded its old estimate.
    """
    jobs, excess = log.jobs, (pl.col("runtime") - pl.col("estimate")).clip(0)
    if not (jobs["runtime"] > jobs["estimate"]).any():
        return log
    may_run = pl.lit(overruns == "run")
    if overruns is None and "may_overrun" in jobs.columns:
        may_run = pl.col("may_overrun").fill_null(False)
    overrun = jobs.select(overrun=pl.when(may_run & (excess > 0)).then(excess)).to_series()
    if overrun.count():
        jobs = jobs.with_columns(
            overrun, estimate=pl.when(overrun > 0).then("runtime").otherwise("estimate")
        )
    lost = jobs.select(excess.dot("cpus") / pl.col("runtime").dot("cpus")).item()
    notices = list(log.notices)
    if lost > _NOTABLE_LOSS:
        notices.append(
            f"{log.path.name}: stopping jobs at their estimates drops {show_share(lost)} of its "
            "work. To let them run on: --set workload.overruns=run"
        )
    repaired = log.repaired + Counter(past_its_limit=overrun.count())
    return replace(log, jobs=jobs, notices=notices, repaired=repaired)
