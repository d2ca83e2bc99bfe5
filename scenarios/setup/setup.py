"""Puts a scenario's parts together into a `Setup`.

Every mistake in the input is found here, before Ray starts. `build_grid` needs no jobs, so live
grids and scripted tests use it too.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import polars as pl
from msgspec import structs

from peergrid.peers.faults import Fault
from peergrid.peers.grid import NETWORK, Grid, SiteSpec
from peergrid.peers.network import Network
from peergrid.peers.plan import Plan
from peergrid.policies.model.job import Terms
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.timebase import HOUR, NEVER, SECOND, from_seconds
from peergrid.policies.model.units import show_duration
from peergrid.policies.protocols.interface import MANY_SITES, ServiceSpec, Variety
from peergrid.policies.protocols.layers.directory import Directory
from peergrid.policies.protocols.own.adapter import ServiceAdapter
from peergrid.policies.protocols.own.code import SERVICE_PREFIX, Code
from peergrid.policies.protocols.registry import BASELINE, PROTOCOLS, protocol_named
from peergrid.policies.protocols.settings import Settings
from peergrid.policies.scheduler.rules import Rules
from peergrid.scenarios.columns import ARRIVAL
from peergrid.scenarios.compiled import warn_if_not_compiled
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.readers.workloads.log import Reader
from peergrid.scenarios.spec.schema import GridTable, Scenario, SiteTable
from peergrid.topology.routes import Topology
from .agreements import agreement_notices
from .budgets import with_allowances
from .clusters import pooled_cluster
from .dates import with_dates_placed
from .drawing import HERE, Workers
from .expanded import Diagnostics, ExpandedSite, LogDates, SiteNames
from .failover import with_default_replicas, with_failover
from .faults import build_faults
from .holds import with_drawn_holds
from .idle_keys import idle_key_notices
from .jobs import has_data, job_table, runtimes, submissions
from .limits import check_limits
from .long_jobs import with_long_jobs_split
from .meters import build_meters, check_meters
from .own_code import CodeByKey, own_code
from .requests import components_without, with_uneven_jobs_loosened
from .rules import site_specs
from .sites import expand_sites
from .spans import measured_span, work_begins
from .terms import has_scheduling_terms, with_terms, with_whole_bags
from .topology import build_topology
from .waiting.causes import Waiting
from .waiting.sites import LogEdges, explain_sites

ROUND_TRIPS_PER_LEASE = 4  # With fewer, grants would lapse before they could be renewed.
_TIMES = (
    "threshold",
    "bid_timeout",
    "interval",
    "hold",
    "lease",
    "reoffer",
    "service_time",
    "batch",
    "reschedule",
    "move_cost",
    "failover",
)


@dataclass(frozen=True)
class Setup:
    """A scenario that is ready to run: the engine's plan, and other data for the results."""

    scenario: Scenario
    # This is the grid that the user described. Under the policy `ideal`, the plan has a different
    # grid, in which all sites are merged into one.
    grid: Grid
    jobs: pl.DataFrame
    plan: Plan  # All peers are on one host, until `running.prepare` groups them into actors.
    diagnostics: Diagnostics
    # This gives the table that describes each site, by the site's name.
    tables: Mapping[str, SiteTable]
    # Utilization is measured between these times, in microseconds. `measured_from` leaves out a
    # warm-up, or the stragglers, which are the few jobs that a log has from long before the rest.
    # `measured_until` leaves out the later jobs that run only to compete with the measured ones.
    # None means that there is no bound.
    measured_from: int | None = None
    measured_until: int | None = None
    work_begins: float = 0  # Jobs submitted before this time, in seconds, are stragglers.
    log_edges: LogEdges = field(default_factory=LogEdges)
    # This relates the clock to the dates of each site whose log has any, by the site's name.
    dates: Mapping[str, LogDates] = field(default_factory=dict)

    @cached_property
    def waiting(self) -> dict[int, Waiting]:
        """Why the jobs of each site with recorded waits waited, by the site's number.

        The rows of a site's `Waiting.jobs` are its rows of `jobs`, in the same order.
        """
        return explain_sites(self.grid, self.jobs, self.log_edges, self.plan.faults)


def set_up(
    scenario: Scenario,
    read: Reader | None = None,
    code: CodeByKey | None = None,
    workers: Workers = HERE,
) -> Setup:
    """Read and check everything that the scenario names, and build the plan of its run.

    Pass a caching `read` to share logs among scenarios. The user's code that the scenario names is
    loaded, and so run, unless `code` is given in its place.
    """
    warn_if_not_compiled()
    for file in scenario.watch or ():
        if not os.path.isfile(file):  # noqa: PTH113  (pathlib's fails on a name that is too long)
            raise InputError(f"{scenario.source}: watch: {file} is not a file")

    diagnostics = Diagnostics()
    sites = expand_sites(scenario, diagnostics, read or cache(read_log), workers=workers)
    scenario = with_dates_placed(scenario, sites, [])
    notices = diagnostics.notices
    jobs = job_table(sites, scenario.workload)
    if jobs.is_empty():
        raise InputError(f"{scenario.source}: {_why_no_jobs(diagnostics)}")

    code = own_code(scenario) if code is None else code
    grid = build_grid(scenario, sites, notices, jobs.columns, has_data(jobs), code)
    grid = with_default_replicas(grid, scenario.grid)
    check_limits(scenario, grid, jobs)
    check_meters(scenario, grid, jobs, notices)
    notices += agreement_notices(jobs, scenario, [site.machine for site in grid.sites])
    notices += idle_key_notices(sites, scenario)
    notices += _workflow_notices(jobs, grid, scenario)

    jobs = with_uneven_jobs_loosened(jobs, grid, diagnostics.repaired)
    jobs = with_drawn_holds(jobs, sites, scenario.seed)
    jobs = with_long_jobs_split(jobs, grid, sites, scenario, notices)
    grid = with_allowances(grid, sites, jobs, scenario, notices)
    jobs = with_whole_bags(jobs, grid.names, notices)
    jobs, terms = with_terms(jobs, grid, scenario.workload.serial, notices)
    faults = build_faults(scenario, grid, SiteNames(sites, scenario.source), jobs, notices)
    plan = _plan(grid, jobs, terms, faults, notices)
    tables = {site.name: site.table for site in sites}
    since, until = measured_span(sites, jobs, scenario.workload, notices)
    begins, edges = work_begins(sites), LogEdges.of(sites, scenario.workload)
    dates = {site.name: site.dates for site in sites if site.dates}
    return Setup(
        scenario, grid, jobs, plan, diagnostics, tables, since, until, begins, edges, dates
    )


def replanned(setup: Setup, grid: Grid, jobs: pl.DataFrame) -> Setup:
    """Return the set-up with other rules at its sites, or with other jobs, on one host."""
    plan = setup.plan
    terms = list(next(iter(plan.submissions.values())).terms)
    plan = _plan(grid, jobs, terms, [*plan.faults, *plan.role_faults], [])
    return replace(setup, grid=grid, jobs=jobs, plan=plan)


def _plan(
    grid: Grid,
    jobs: pl.DataFrame,
    terms: list[Terms | None],
    faults: list[Fault],
    notices: list[str],
) -> Plan:
    """Return the plan of the run, with all peers on one host."""
    edges = [time for fault in faults for time in (fault.start, fault.end) if time != NEVER]
    inputs = [*jobs.select(first=pl.min("submit"), last=ARRIVAL.max()).row(0), *edges]
    if grid.protocol.pools_machines:
        if faults:
            notices.append(f"policy {grid.settings.policy} has no faults, so they are skipped")
        if any(site.machine.admission or site.rules.reservations for site in grid.sites):
            notices.append(
                f"policy {grid.settings.policy} drops the sites' limits and reservations too, so "
                "not all of its gain comes from sharing"
            )
        plan = _ideal_plan(grid, jobs, terms)
    else:
        named, of_roles = [f for f in faults if not f.role], [f for f in faults if f.role]
        plan = Plan(grid, submissions(jobs, terms), runtimes(jobs), named, role_faults=of_roles)
    everyone = range(len(plan.grid.names))
    plan = with_failover(plan, notices)
    inputs += [takeover.start for takeover in plan.takeovers]
    return replace(
        plan,
        origin=min(inputs),
        last_input=max(inputs),
        groups=[everyone],
        has_terms=has_scheduling_terms(terms),
    )


def _why_no_jobs(diagnostics: Diagnostics) -> str:
    if not diagnostics.skipped:
        return "there are no jobs to run: every workload is empty, or no site has one"
    reasons = ", ".join(
        f"{rows:,} {why.replace('_', ' ')}" for why, rows in diagnostics.skipped.items()
    )
    return f"there are no jobs to run: every row was skipped ({reasons})"


def build_grid(
    scenario: Scenario,
    sites: list[ExpandedSite],
    notices: list[str],
    stated: list[str],
    moves_data: bool,
    code: CodeByKey,
) -> Grid:
    """Build the sites, their links and the policy's services.

    `stated` names the columns of the job table, which tell what the jobs may ask for. `moves_data`
    says whether any job has input or output files to transfer.
    """
    settings = settings_of(scenario.grid, bool({"deadline", "budget"} & set(stated)))
    names = SiteNames(sites, scenario.source)
    own = code.get(("policy", settings.policy))
    clashes = [name for name in own.services if name in names.numbers] if own else []
    if clashes:
        raise InputError(
            f"{scenario.source}: the protocol has a service named as site {clashes[0]}"
        )
    notices += [notice for one in code.values() for notice in one.notices]
    if scenario.grid.params and not own:
        notices.append(f"grid.params is ignored: policy {settings.policy} has no parameters")
    grid = Grid(
        scenario.seed,
        settings,
        build_topology(scenario, sites, notices),
        site_specs(sites, scenario, names, stated),
        dict(enumerate(build_services(settings, len(sites), moves_data, own), len(sites))),
        code,
    )
    if any(meters := build_meters(scenario, sites, notices)):
        specs = zip(grid.sites, meters, strict=True)
        grid = replace(grid, sites=[replace(spec, meter=meter) for spec, meter in specs])
    notices += _unused_selector(grid)
    if not grid.protocol.shares_jobs and settings.failover is not None:
        _check_timing(scenario, grid, notices)
    elif grid.protocol.shares_jobs and not grid.protocol.pools_machines:
        _check_timing(scenario, grid, notices)
        notices += [*_quadratic_costs(grid), *_frequent_reviews(grid)]
    return grid


def settings_of(grid: GridTable, has_deadlines_or_budgets: bool = False) -> Settings:
    """Turn the `[grid]` table into the protocols' settings, with its times in microseconds."""
    values = grid.model_dump(exclude_none=True, exclude={"params"})
    values |= {key: from_seconds(values[key]) for key in _TIMES if key in values}
    shared = {key: values.pop(key) for key in Settings.__struct_fields__ if key in values}
    return Settings(**shared, other_keys=values, has_deadlines_or_budgets=has_deadlines_or_budgets)


def build_services(
    settings: Settings, sites: int, moves_data: bool, own: Code | None = None
) -> list[ServiceSpec]:
    """List the peers that the policy needs besides the sites."""
    protocol = protocol_named(settings.policy)
    network = [ServiceSpec(NETWORK, Network)] if moves_data and sites > 1 else []
    if protocol.pools_machines:
        return []
    if not protocol.shares_jobs:  # Only a site that has been taken over sends jobs away.
        return [] if settings.failover is None else network
    services = protocol.services(settings, sites)
    for name in own.services if own else ():
        services.append(ServiceSpec(SERVICE_PREFIX + name, ServiceAdapter))
    if settings.partners == "directory":
        services.append(ServiceSpec("directory", Directory))
    return services + network


def _check_timing(scenario: Scenario, grid: Grid, notices: list[str]) -> None:
    """Refuse a lease that the network is too slow to renew, and warn if bids will come late."""
    topology, settings, sites = grid.topology, grid.settings, len(grid.sites)
    if sites == 1:
        return
    round_trip = 2 * topology.latency
    if topology.graph is not None:
        # Over even links, only a partner that a site has chosen can be over one latency away.
        askers = topology.chosen_partners if topology.has_even_links else range(sites)
        delays = (topology.delay(site, p) for site in askers for p in topology.partners(site))
        round_trip = 2 * max(delays, default=topology.latency)
    shown = show_duration(round_trip / SECOND)
    if settings.lease < ROUND_TRIPS_PER_LEASE * round_trip:
        raise InputError(
            f"{scenario.source}: grid.lease: too short to renew over a round trip of {shown}: "
            f"make it at least {ROUND_TRIPS_PER_LEASE} times that"
        )
    if settings.bid_timeout and settings.bid_timeout < round_trip:
        notices.append(f"grid.bid_timeout is under the round trip of {shown}, so bids come late")


def _quadratic_costs(grid: Grid) -> Iterator[str]:
    """Yield notices of settings whose cost grows with the square of the number of sites."""
    settings, sites = grid.settings, len(grid.sites)
    if sites <= MANY_SITES:
        return
    growth = "so cost grows with the square of the sites"
    if settings.partners == "directory":
        yield f"the directory lists all {sites:,} sites to each, {growth}. A topology avoids that"
    machines = [site.machine for site in grid.sites]
    named = sum(machine.named_nodes is not None for machine in machines)
    variety = Variety(len(set(machines)), named, moves_data=grid.network is not None)
    if found := grid.protocol.quadratic_cost(settings, grid.topology, variety):
        yield f"{found[0]}, {growth}. {found[1]}".removesuffix(". ")


def _frequent_reviews(grid: Grid) -> Iterator[str]:
    if (review := grid.protocol.review_period(grid.settings)) and review[1] < SECOND:
        key, period = review
        yield (
            f"grid.{key} is {show_duration(period / SECOND)}, so policy {grid.settings.policy} "
            f"holds up to {HOUR // period:,} auctions for each hour that a job waits. Each "
            f"million takes half a minute or more: lengthen grid.{key} for a quicker run"
        )


def _workflow_notices(jobs: pl.DataFrame, grid: Grid, scenario: Scenario) -> Iterator[str]:
    if "workflow" not in jobs.columns:
        return
    if grid.network is not None:
        yield (
            "workflows' files travel through home: a task that runs elsewhere fetches all its "
            "inputs from there, and sends all its outputs back before its children start"
        )
    if scenario.workload.scale != 1 or scenario.workload.growth:
        count = jobs.select("home", "workflow").drop_nulls().n_unique()
        yield f"scale and growth copy or leave out only whole workflows, and that makes {count:,}"


def _unused_selector(grid: Grid) -> Iterator[str]:
    is_unused = grid.protocol.shares_jobs and not grid.protocol.uses_selector
    if is_unused and grid.settings.selector != Settings().selector:
        users = (name for name, protocol in PROTOCOLS.items() if protocol.uses_selector)
        yield f"grid.selector is used only by the policies {', '.join(users)}"


def _ideal_plan(grid: Grid, jobs: pl.DataFrame, terms: list[Terms | None]) -> Plan:
    """Plan a run in which all CPUs form one machine at the fastest speed, under EASY."""
    machines = [site.machine for site in grid.sites]
    fastest = max((machine.top_speed for machine in machines if machine.nodes), default=1.0)
    cpus = sum(machine.cpus for machine in machines)
    pooled = SiteSpec("ideal", Machine(cpus), Rules())
    placing = "nodes", "exclusive", "partition", "gpu_shards", "mps"
    jobs = jobs.drop(placing, strict=False).with_columns(components_without(*placing, "memory"))
    if cpus and {"gpus", "features"} & set(jobs.columns):
        cluster = pooled_cluster(grid.sites, "gpu_share" in jobs.columns)
        machine = Machine(len(cluster.types), whole_nodes=False, cluster=cluster)
        pooled = SiteSpec("ideal", machine, Rules())
    ratio = pl.Series([machine.speed / fastest for machine in machines]).gather(jobs["home"])
    jobs = jobs.with_columns(
        *((pl.col(t) * ratio).round().cast(pl.Int64).clip(1) for t in ("runtime", "estimate")),
        home=0,
        requires=pl.lit(""),
    )
    settings = Settings(policy=BASELINE)
    alone = Grid(grid.seed, settings, Topology(1, grid.topology.latency), [pooled])
    terms = [own and structs.replace(own, requirements="", rank="", budget=None) for own in terms]
    return Plan(alone, submissions(jobs.sort("submit", maintain_order=True), terms), runtimes(jobs))
