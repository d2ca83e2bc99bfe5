"""Turns a scenario into a live grid's config, and the config into a layout for the grid's actors.

The config is what `grid.json` stores: the scenario with one table for each site, and without
workloads or faults. A site keeps its number for good, since job ids and journals use that number.

The *layout* is all that an actor is told about its grid: the sites, the settings and the clock. It
is built from the config whenever it is needed. Building it refuses any setting that only a
simulation can honour.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache

from msgspec import structs

from peergrid.peers.grid import BatchSystem, Grid, SiteSpec
from peergrid.peers.live.requests import ESTIMATE_PATIENCE, MAX_SITES, Layout, grid_time
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.sbatch.naming import Access, Naming
from peergrid.policies.model.sbatch.options import read_options
from peergrid.policies.model.timebase import SECOND, from_seconds
from peergrid.policies.protocols.layers.rescheduler import ReschedulerSettings
from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.setup.engines import ANSWER_ALLOWANCE, SHORTEST_LEASE
from peergrid.scenarios.setup.expanded import Diagnostics, ExpandedSite, SiteNames
from peergrid.scenarios.setup.meters import (
    check_series_uses,
    coverage_notices,
    missing_meter_notices,
)
from peergrid.scenarios.setup.own_code import own_code
from peergrid.scenarios.setup.setup import build_grid, settings_of
from peergrid.scenarios.setup.sites import expand_sites
from peergrid.scenarios.spec.batch_system import AccessTable, BatchSystemTable
from peergrid.scenarios.spec.energy import SERIES_KEYS
from peergrid.scenarios.spec.in_memory import MemoryFile
from peergrid.scenarios.spec.loading import Document, as_document, check, revise, short_source
from peergrid.scenarios.spec.schema import Scenario
from peergrid.scenarios.spec.workload import LogFile
from .clusters import ClusterHardware
from .state import FORMAT, GridConfig, Member

# A live grid uses these values for keys that its scenario does not set. They replace a simulation's
# defaults, which suit jobs that run for hours on a wide-area network.
DEFAULTS = {
    ("grid", "interval"): "5s",
    ("network", "latency"): "2ms",
    ("network", "wan_bandwidth"): "1Gb/s",
}
# Time limits say little about how long real jobs take. So the default policy is `late`, which ties
# no job to a site before the job can start there.
DEFAULT_POLICY = {("grid", "policy"): "late", ("grid", "threshold"): "1s"}
# This default applies only to a protocol that already offers waiting jobs again at intervals. The
# interval is short because a site forgets the offers that it has received when it restarts.
DEFAULT_REOFFER = {"grid.reoffer": "30s"}
SECOND_LOOK = 2 * SECOND


def config_for(
    scenario: Scenario,
    earlier: GridConfig | None,
    notices: list[str],
    hardware: ClusterHardware | None = None,
) -> GridConfig:
    """Returns the config for a scenario.

    If a site is in the earlier config but not in the scenario, the site is kept unchanged.
    """
    _require_files(scenario)
    scenario = _with_hardware(_with_defaults(scenario), earlier, notices, hardware)
    document = _site_by_site(scenario, notices)
    if earlier is None:
        midnight = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0)
        epoch = round(midnight.timestamp()) * SECOND
        earlier = GridConfig(FORMAT, "", epoch, 0, [], {"site": []})
    tables = {table["name"]: table for table in earlier.scenario["site"]}
    named = {table["name"]: table for table in document["site"]}
    if kept := [m.name for m in earlier.members if m.name not in named and not m.has_left]:
        notices.append(f"not in the scenario, but in the grid until they leave: {some(kept)}")
    if left := [m.name for m in earlier.members if m.name in named and m.has_left]:
        notices.append(f"these have left the grid, and stay out until they join: {some(left)}")
    _keep_edges(document, earlier.scenario, set(kept))
    document["site"] = list((tables | named).values())
    members = earlier.members + [Member(name) for name in named if name not in tables]
    source = short_source(scenario.source)
    version = earlier.version + bool(earlier.members and document != earlier.scenario)
    changed = {"source": source, "version": version, "members": members, "scenario": document}
    return structs.replace(earlier, **changed)


def with_site(
    config: GridConfig, name: str, keys: Mapping[str, object], partners: Sequence[str]
) -> GridConfig:
    """Returns the config with a site added. The site may be new, or may have left earlier."""
    document, changes = deepcopy(config.scenario), dict(keys)
    if {"name", "count", "workload"} & {key.partition(".")[0] for key in changes}:
        raise InputError("a site that joins takes no name, count or workload among its keys")
    for partner in partners:
        config.number(partner)
    if "edges" in document["topology"]:
        others = partners if partners or name in config.names else config.names
        document["topology"]["edges"] += [[name, other] for other in others]
    elif partners:
        changes["partners"] = list(partners)
    members = list(config.members)
    if name not in config.names:
        document["site"].append({"name": name})
        members.append(Member(name))
    changes = {f"site.{name}.{key}": value for key, value in changes.items()}
    document = as_document(_with_hardware(check(document, config.source, changes), config, []))
    members = [structs.replace(m, has_left=False) if m.name == name else m for m in members]
    return structs.replace(config, members=members, scenario=document)


def scenario_of(config: GridConfig) -> Scenario:
    return check(dated_document(config), config.source, {})


def dated_document(config: GridConfig) -> Document:
    """Returns the config's scenario, with each energy series starting at the grid's real epoch."""
    document = deepcopy(config.scenario)
    zero = datetime.fromtimestamp(config.epoch // SECOND, UTC).isoformat()
    for source in (site.get(key) for site in document["site"] for key in SERIES_KEYS):
        if isinstance(source, dict):
            source.setdefault("start", zero)
    return document


def layout_of(config: GridConfig, environment: dict[str, str] | None, notices: list[str]) -> Layout:
    """Builds the layout. Raises InputError if the scenario can only be simulated."""
    scenario = scenario_of(config)
    sites = expand_sites(scenario, Diagnostics(), read_log, is_live=True)
    _check_size(scenario.source, len(sites))
    grid = build_grid(scenario, sites, notices, stated=[], moves_data=True, code=own_code(scenario))
    named = with_naming(grid.sites, [site.table.batch_system for site in sites])
    grid = replace(grid, sites=list(map(_with_batch_system, named, sites)))
    if problem := _only_simulated(grid):
        raise InputError(f"{scenario.source}: {problem}")
    check_series_uses(scenario, grid, of_jobs=())
    now = grid_time(config.epoch)
    notices += [*missing_meter_notices(grid), *coverage_notices(grid, now, now)]
    if grid.settings.failover is not None:
        notices.append("grid.failover is only simulated: a live site moves once its node is lost")
    if held := [site.name for site in sites if site.table.holds]:
        notices.append(f"holds are only simulated, so they delay no job at {some(held)}")
    if any(site.rules.checkpoint is not None for site in grid.sites):
        notices.append("real commands have no checkpoints, so a requeued job starts again")
    specs = [replace(s, rules=structs.replace(s.rules, checkpoint=None)) for s in grid.sites]
    # Real peers take time to answer, and a Slurm site may first wait for Slurm's estimate of when
    # a job would start.
    slack = grid.settings.slack + from_seconds(ANSWER_ALLOWANCE)
    if clusters := [spec for spec in specs if spec.batch_system]:
        slack += ESTIMATE_PATIENCE + SECOND
        notices += _rules_left_out(clusters)
    batch_sites = frozenset(site for site, spec in enumerate(specs) if spec.batch_system)
    settings = structs.replace(
        grid.settings, slack=slack, second_look=SECOND_LOOK, batch_sites=batch_sites
    )
    grid = replace(grid, sites=specs, settings=settings)
    left = frozenset(range(len(sites))) - set(config.present)
    return Layout(grid.without(left), config.version, config.epoch, left, environment, config.marks)


def _require_files(scenario: Scenario) -> None:
    """Refuses what is only in memory, since a live grid reads its inputs again at every start."""
    series = (one.file for site in scenario.site for one in site.series_files.values())
    held = [str(file) for file in (scenario.topology.file, *series) if isinstance(file, MemoryFile)]
    if held := [*held, *scenario._code]:
        raise InputError(
            f"{scenario.source}: a live grid outlasts this process, so it cannot take "
            f"{some(held)} from memory. Save each as a file, and name that: FILE.py:NAME for "
            "code, GraphML for a graph, CSV for a frame"
        )


def _with_defaults(scenario: Scenario) -> Scenario:
    names_policy = "policy" in scenario._as_given.get("grid", ())
    defaults = DEFAULTS if names_policy else DEFAULTS | DEFAULT_POLICY
    silent = (key for key in defaults if key[1] not in scenario._as_given.get(key[0], ()))
    states_period = {"hold", "reoffer"} & set(scenario._as_given.get("grid", ()))
    scenario = revise(scenario, {".".join(key): defaults[key] for key in silent})
    if scenario.grid.protocol.review_period(settings_of(scenario.grid)) and not states_period:
        return revise(scenario, DEFAULT_REOFFER)
    return scenario


def _with_hardware(
    scenario: Scenario,
    earlier: GridConfig | None,
    notices: list[str],
    hardware: ClusterHardware | None = None,
) -> Scenario:
    """Returns the scenario with the nodes of each cluster filled in."""
    if not any(table.batch_system for table in scenario.site):
        return scenario
    document = as_document(scenario)
    known = earlier.scenario["site"] if earlier else ()
    (hardware or ClusterHardware()).learn(document["site"], known, notices)
    return check(document, scenario.source, {})


def _with_batch_system(spec: SiteSpec, site: ExpandedSite) -> SiteSpec:
    if not (table := site.table.batch_system):
        return spec
    keys = table.prefix, table.workdir, table.options, table.max_queued, from_seconds(table.poll)
    machine = spec.machine.without_accounting()  # The cluster enforces its own accounting limits.
    return replace(spec, machine=machine, batch_system=BatchSystem(str(site.table.backend), *keys))


def _rules_left_out(clusters: list[SiteSpec]) -> list[str]:
    """Returns a notice if any of these sites has scheduling rules, which its cluster overrides."""
    names = [
        site.name
        for site in clusters
        if not site.rules.are_basic
        or site.rules.order != "fcfs"
        or site.rules.accounting.has_limits
    ]
    if not names:
        return []
    return [f"their clusters decide what starts, whatever [scheduler] says: {some(names)}"]


def _site_by_site(scenario: Scenario, notices: list[str]) -> Document:
    """Returns the scenario without workloads or faults, and with each site's size in its table."""
    if scenario.fault or any(table.workload for table in scenario.site):
        notices.append("a live grid runs what is submitted: it skips the workloads and faults")
    _check_size(scenario.source, sum(table.count or 1 for table in scenario.site))
    tables = [  # A log may be needed for a site's size, or for the sites that it splits into.
        table
        if isinstance(table.workload, LogFile)
        and (table.nodes is None or table.workload.split or scenario.workload.split)
        else table.model_copy(update={"workload": None})
        for table in scenario.site
    ]
    sized = scenario.model_copy(update={"site": tables})
    sites = expand_sites(sized, Diagnostics(), cache(read_log), is_live=True)
    names = SiteNames(sites, scenario.source)

    def each(name: str, key: str) -> list[str]:
        return [name] if name == "*" else [sites[n].name for n in names.find(name, key)]

    document = as_document(scenario)
    document.update(site=[], fault=[], workload={})
    for site in sites:
        own = site.table.model_dump(mode="json", exclude={"workload", "count"}, exclude_none=True)
        if "partners" in own:
            own["partners"] = [one for name in own["partners"] for one in each(name, "partners")]
        if "lend" in own:
            own["lend"] = {
                one: cap for name, cap in own["lend"].items() for one in each(name, "lend")
            }
        size = {} if site.table.node_types else {"nodes": site.nodes}
        document["site"].append(own | {"name": site.name} | size)
    if edges := document["topology"].get("edges"):
        ends = [[each(name, "topology.edges") for name in edge] for edge in edges]
        document["topology"]["edges"] = [
            [a, b] for these, those in ends for a in these for b in those
        ]
    return as_document(check(document, scenario.source, {}))


def _keep_edges(document: Document, earlier: Document, sites: set[str]) -> None:
    """Copies the earlier topology's edges for `sites`, which the new scenario does not name."""
    if "edges" in document["topology"]:
        edges = earlier.get("topology", {}).get("edges", ())
        document["topology"]["edges"] += [edge for edge in edges if sites & set(edge)]


def _check_size(source: str, sites: int) -> None:
    if sites > MAX_SITES:
        raise InputError(f"{source}: {sites:,} sites; a live grid has at most {MAX_SITES}")


def _has_several_nodes(site: SiteSpec) -> bool:
    return bool(site.machine.cluster and site.machine.nodes > 1 and not site.batch_system)


def _only_simulated(grid: Grid) -> str | None:
    """Returns why the grid cannot be live, or None if it can."""
    settings = grid.settings
    if settings.lease < from_seconds(SHORTEST_LEASE):
        return f"grid.lease: a live grid needs at least {SHORTEST_LEASE:g} s"
    for what, is_used in (
        (f'grid.policy = "{settings.policy}"', grid.protocol.pools_machines),
        ("a site of several named nodes", any(_has_several_nodes(site) for site in grid.sites)),
        (
            "a share or a cap at a site with a batch system",
            any(site.batch_system and site.machine.agreement for site in grid.sites),
        ),
        ("grid.coallocate", settings.coallocate),
        ("grid.reschedule", settings.of(ReschedulerSettings).reschedule),
        ('scheduler.sharing = "gang"', any(site.rules.sharing == "gang" for site in grid.sites)),
    ):
        if is_used:
            return f"{what} can only be simulated: leave it out for a live grid"
    return None


def with_naming(
    sites: Sequence[SiteSpec], tables: Sequence[BatchSystemTable | None]
) -> list[SiteSpec]:
    """Returns the sites, with a `Naming` added to each site's machine.

    A `Naming` lists the partitions, features and GPU types that a site knows. It is used to match
    the names in a job's sbatch options to that site.
    """
    clusters, named = frozenset(site for site, table in enumerate(tables) if table), []
    for number, (site, table) in enumerate(zip(sites, tables, strict=True)):
        table, machine = table or BatchSystemTable(), site.machine
        partitions = machine.cluster.partitions if machine.cluster else ()
        naming = Naming(
            number,
            clusters,
            _known(machine),
            next((partition.name for partition in partitions if partition.default), ""),
            tuple((kind, *pair) for kind, names in table.map.items() for pair in names.items()),
            tuple((name, value) for name, value, _ in read_options(table.options) if name),
            tuple(_access(*entry) for entry in table.access.items()),
        )
        named.append(replace(site, machine=structs.replace(machine, naming=naming)))
    return named


def _known(machine: Machine) -> frozenset[tuple[str, str]]:
    """Returns the kind and the name of each queue, partition, feature and GPU type of a machine."""
    known = {("constraint", feature) for feature in machine.features()}
    if machine.admission:
        known |= {("partition", queue.name) for queue in machine.admission.queues}
    if cluster := machine.cluster:
        known |= {("partition", partition.name) for partition in cluster.partitions}
        known |= {("constraint", name) for kind in cluster.types for name in kind.features}
        known |= {("gpu", name) for kind in cluster.types for name in kind.gpu_types}
    return frozenset(known)


def _access(partition: str, table: AccessTable) -> Access:
    lists = table.allow_accounts, table.deny_accounts, table.allow_qos, table.deny_qos
    return Access(partition, table.open, table.preemptible, *map(tuple, lists))
