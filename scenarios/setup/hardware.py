"""Decides what hardware each site has.

The scenario may state it, or name the cluster's own files, such as slurm.conf. Otherwise it is
inferred from the site's log. A site ends up either with node types, in `hardware`, or as a plain
count of identical nodes.

An *obstacle* is a feature that works only on a plain count, such as gang scheduling. If the
scenario states node types, an obstacle is an error. If the node types were only inferred, they are
dropped with a notice.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl

from peergrid.policies.scheduler.rules import SCORED_ORDERS
from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.readers.hardware.hardware import Hardware
from peergrid.scenarios.readers.workloads.log import GPU_COUNTS, peak_cpus
from peergrid.scenarios.readers.workloads.recorded_use import MARGIN, contradiction, use_of_cpus
from peergrid.scenarios.spec.hardware import MAX_NODES, NodeTypeTable
from peergrid.scenarios.spec.schema import Scenario
from peergrid.scenarios.spec.workload import LogFile
from .alterations import alter_hardware
from .expanded import UNTIMED_DEFAULTS, ExpandedSite, Keys, scheduler_keys, with_defaults
from .outdated_limits import loosened

_NODE_COLUMNS = (
    "gpus",
    "gpu_share",
    "gpu_shards",
    "mps",
    "gpu_type",
    "features",
    "nodes",
    "exclusive",
    "all_memory",
    "partition",
)
_OF_THE_QUEUE = {"max_time", "tier", "priority"}


def size_sites(
    sites: Sequence[ExpandedSite], scenario: Scenario, notices: list[str], is_live: bool
) -> None:
    """Set each site's `nodes`, `cpus_per_node` and `hardware`, and fit its jobs to them."""
    read = cache(_read)
    asks_by_node = any(site.states("nodes", "exclusive") for site in sites)
    in_the_grid = _obstacle_in_grid(sites, scenario)
    filled_size = cache(lambda: _node_that_all_jobs_fill(sites))
    for site in sites:
        table = site.table
        if table.batch_system and not is_live:
            notices.append(_batch_system_notice(site, scenario))
        if is_live and table.budget is not None:
            raise InputError(
                f"{scenario.source}: site.{table.name}.budget: only a simulation keeps to a budget"
            )
        site.cpus_per_node = table.cpus_per_node
        site.described = _described(site, scenario, read)
        site.hardware = _stated(site, scenario)
        if is_live and site.hardware and not table.batch_system:
            _check_live_gpus(site, site.hardware, scenario)
        if site.jobs is not None:
            site.jobs = with_defaults(site, site.jobs, UNTIMED_DEFAULTS)

        may_be_typed = site.hardware or table.nodes is None or table.partitions or asks_by_node
        in_a_live_grid = "a live grid" if is_live and not table.node_types else ""
        obstacle = may_be_typed and (in_a_live_grid or in_the_grid or _obstacle_at(site, scenario))
        if obstacle and (site.hardware or table.partitions):
            raise InputError(
                f"{scenario.source}: site.{table.name}: {obstacle} cannot be combined with node "
                "types or partitions: leave it out, or give the site only nodes"
            )

        # A site that states no size gets the node types that its log shows.
        if not site.hardware and _is_open_to_inference(site) and site.jobs is not None:
            from peergrid.scenarios.readers.inference.infer import infer_hardware

            hardware = infer_hardware(site.jobs, site.name)
            site.hardware = hardware and _with_described_partitions(hardware, site.described)
            if site.hardware and [k.cpus for k in site.hardware.node_types] == [filled_size()]:
                # Every job takes whole nodes, so the scheduler only has to count nodes.
                site.hardware.scheduler = {"allocate": "nodes"}
        if site.hardware and obstacle and site.jobs is not None:
            notices.append(
                f"{site.name}: {obstacle} cannot be combined with node types, so the site is a "
                "count of CPUs, and its log's nodes, GPUs and partitions are left out"
            )
            site.hardware, site.jobs = None, _as_counts_of_cpus(site.jobs)

        # Any other site is a count of identical nodes. Its nodes become one node type only if the
        # site has partitions, or if jobs ask for nodes and each node has several CPUs.
        if not site.hardware:
            site.nodes = _node_count(site, notices)
            has_nodes = table.partitions or (asks_by_node and table.cpus_per_node > 1)
            if has_nodes and 0 < site.nodes <= MAX_NODES and not obstacle:
                only = NodeTypeTable(name="n", count=site.nodes, cpus=table.cpus_per_node)
                allocate = site.log.allocate if site.log else "nodes"
                site.hardware = Hardware([only], scheduler={"allocate": allocate})

        if site.hardware:
            _set_hardware(site, site.hardware, notices)
            if _ignores_partition_priorities(site.hardware, scheduler_keys(site, scenario)):
                notices.append(f'{site.name}: its partitions\' priorities need order = "priority"')
        if site.jobs is not None and "only_nodes" in site.jobs.columns:
            site.jobs = _with_cpus_of_nodes(site, site.jobs)
        if table.add_nodes or table.partition_changes:
            _alter(site, obstacle or in_a_live_grid, scenario, notices)
        notices += _unheeded_requests(site)
        if described := site.described:
            notices += described.notices
            if site.jobs is not None:
                keys = loosened(described.scheduler, site.jobs, site.name, notices)
                site.described = replace(described, scheduler=keys)


def _alter(site: ExpandedSite, obstacle: object, scenario: Scenario, notices: list[str]) -> None:
    """Add nodes and change partitions. This comes last, so that it changes no job's request."""
    had_types = bool(site.hardware)
    try:
        alter_hardware(site, notices)
        if site.hardware and not had_types:
            jobs = _obstacle_in_grid([site], scenario)
            if obstacle := obstacle or jobs or _obstacle_at(site, scenario):
                raise ValueError(f"add_nodes: {obstacle} cannot be combined with unlike nodes")
    except ValueError as error:
        raise InputError(f"{scenario.source}: site.{site.table.name}.{error}") from None
    if site.hardware:
        _count_nodes(site, site.hardware)


def _batch_system_notice(site: ExpandedSite, scenario: Scenario) -> str:
    """Return a notice of how a Slurm site is simulated. Refuse the site if it states no size."""
    table = site.table
    if not (table.nodes is not None or table.node_types or table.hardware or site.log):
        raise InputError(
            f"{scenario.source}: site.{table.name}: only a live grid asks its cluster for its "
            "nodes. To simulate it, give it nodes, node_types or hardware"
        )
    return f"{site.name} is simulated with its own scheduler, and without its cluster's other jobs"


def _check_live_gpus(site: ExpandedSite, hardware: Hardware, scenario: Scenario) -> None:
    """Refuse nodes with several types of GPU at a live site that runs jobs itself.

    Such a site gives a job any of its GPUs, so the job could get a type of GPU that it did not ask
    for.
    """
    if any(len(kind.gpus_by_type) > 1 for kind in hardware.node_types):
        raise InputError(
            f"{scenario.source}: site.{site.table.name}: a live site that runs jobs itself cannot "
            "tell its GPUs apart: make a site for each type"
        )


def _read(paths: tuple[Path, ...], timezone: str | None, site: str) -> Hardware:
    from peergrid.scenarios.readers.hardware.formats import read_hardware

    return read_hardware(paths, timezone, site)


def _described(
    site: ExpandedSite,
    scenario: Scenario,
    read: Callable[[tuple[Path, ...], str | None, str], Hardware],
) -> Hardware | None:
    if not (files := site.table.hardware):
        return None
    own = site.source.timezone if isinstance(site.source, LogFile) else None
    return read(tuple(files), own or scenario.workload.timezone, site.table.name)


def _stated(site: ExpandedSite, scenario: Scenario) -> Hardware | None:
    """Return the node types that the site's files or its own keys state, if any."""
    table, described = site.table, site.described
    size = "nodes" if table.nodes is not None else "node_types" if table.node_types else None
    where = f"{scenario.source}: site.{table.name}"
    if described and described.node_types:
        if size:
            raise InputError(f"{where}: its hardware files list nodes, so leave out {size}")
        return described
    if described and not (size or site.log):
        raise InputError(
            f"{where}: its hardware describes no nodes, and it has no log that shows them: list "
            "slurm.conf or the output of `scontrol show nodes` too"
        )
    return Hardware(table.node_types) if table.node_types else None


def _with_described_partitions(inferred: Hardware, described: Hardware | None) -> Hardware:
    """Give the partitions that a log shows the limits and priorities that the site's files state.

    The files list no nodes, so each partition keeps the nodes that its jobs were seen to use.
    """
    stated = {one.name: one for one in described.partitions} if described else {}
    partitions = [
        one.model_copy(update=stated[one.name].model_dump(include=_OF_THE_QUEUE))
        if one.name in stated
        else one
        for one in inferred.partitions
    ]
    return replace(inferred, partitions=partitions)


def _node_that_all_jobs_fill(sites: Sequence[ExpandedSite]) -> int | None:
    """Return the jobs' CPUs per node if that is the same for all jobs in the grid, or else None."""
    sizes = set()
    for site in sites:
        if site.jobs is not None and "nodes" in site.jobs.columns:
            sizes |= set((site.jobs["cpus"] / site.jobs["nodes"]).unique())
        elif site.source or site.jobs is not None:
            return None
    return sizes.pop() if len(sizes) == 1 else None


def _is_open_to_inference(site: ExpandedSite) -> bool:
    table = site.table
    says_nothing = table.nodes is None and table.cpus_per_node == 1 and not table.memory_per_node
    return says_nothing and site.stated_cpus is None


def _obstacle_in_grid(sites: Sequence[ExpandedSite], scenario: Scenario) -> str:
    if scenario.grid.coallocate:
        return "grid.coallocate"
    if any(site.states("min_cpus", "max_cpus") for site in sites):
        return "jobs with min_cpus or max_cpus"
    return ""


def _obstacle_at(site: ExpandedSite, scenario: Scenario) -> str:
    keys = scheduler_keys(site, scenario)
    if keys["sharing"] in ("gang", "independent"):
        return f'sharing = "{keys["sharing"]}"'
    return "scheduler.owners" if keys["owners"] else ""


def _node_count(site: ExpandedSite, notices: list[str]) -> int:
    """Return the site's number of nodes.

    If the scenario states no number, the site gets enough nodes for the CPUs that its log states.
    If the log states none either, the site gets enough nodes for the log's peak use.
    """
    table = site.table
    if table.nodes is not None or site.jobs is None:
        return table.nodes or 0
    cpus, how = peak_cpus(site.jobs) if site.stated_cpus is None else (site.stated_cpus, "")
    if how and "part" in site.jobs.columns:
        notices.append(f"{table.name}: each site that it is split into has its peak use")
    elif how:
        notices.append(
            f"{site.name} gets {cpus:,} CPUs, {how}. To choose: --set site.{table.name}.nodes=N"
        )
    if "wait" in site.jobs.columns and site.jobs["wait"].count():
        peak = use_of_cpus(site.jobs).peak
        if how and peak > cpus:
            notices.append(f"{site.name}: {contradiction(peak, cpus, 'CPUs')}")
        elif peak > MARGIN * cpus:
            notices.append(
                f"{site.name}: its log contradicts itself: records overlap to hold up to "
                f"{peak:,} CPUs, and it states {cpus:,}. The site gets what it states"
            )
    return -(-cpus // table.cpus_per_node)


def _set_hardware(site: ExpandedSite, hardware: Hardware, notices: list[str]) -> None:
    site.hardware = replace(hardware, partitions=site.table.partitions or hardware.partitions)
    _count_nodes(site, hardware)
    notices += hardware.notices


def _count_nodes(site: ExpandedSite, hardware: Hardware) -> None:
    site.nodes = sum(kind.count for kind in hardware.node_types)
    site.cpus_per_node = sum(kind.count * kind.cpus for kind in hardware.node_types) // site.nodes


def _ignores_partition_priorities(hardware: Hardware, keys: Keys) -> bool:
    priorities = {partition.priority for partition in hardware.partitions}
    return len(priorities) > 1 and keys["order"] not in SCORED_ORDERS and keys["preempt"] == "none"


def _as_counts_of_cpus(jobs: pl.DataFrame) -> pl.DataFrame:
    """Drop what the jobs ask of nodes. A job that states only GPUs gets one CPU per GPU."""
    if "only_gpus" in jobs.columns:
        gpus = pl.coalesce("^gpus$", "cpus").ceil()
        jobs = jobs.with_columns(cpus=pl.when("only_gpus").then(gpus).otherwise("cpus"))
    return jobs.drop(_NODE_COLUMNS, strict=False)


def _with_cpus_of_nodes(site: ExpandedSite, jobs: pl.DataFrame) -> pl.DataFrame:
    """Give CPUs to each job that states only a number of nodes.

    For each node that it asks for, the job gets the CPUs of the smallest node in its partition.
    """
    size = pl.lit(site.cpus_per_node)
    if hardware := site.hardware:
        sizes = {kind.name: kind.cpus for kind in hardware.node_types}
        size = pl.lit(min(sizes.values()))
        least = {
            partition.name: min(sizes.get(name, 1) for name in partition.node_types)
            for partition in hardware.partitions
            if partition.node_types and "partition" in jobs.columns
        }
        size = pl.col("partition").replace_strict(least, default=size) if least else size
    return jobs.with_columns(pl.col("cpus") * pl.when("only_nodes").then(size).otherwise(1))


def _unheeded_requests(site: ExpandedSite) -> Iterator[str]:
    """Yield a notice for each thing that the site's own jobs ask for but the site cannot give."""
    if site.jobs is None or not site.nodes or set(_NODE_COLUMNS).isdisjoint(site.jobs.columns):
        return
    jobs, hardware = site.jobs, site.hardware

    def values(column: str) -> pl.Series:
        return jobs.get_column(column, default=pl.Series(dtype=pl.String)).drop_nulls()

    named = {name for names in values("partition").unique() for name in names.split(",")}
    unknown = named - {partition.name for partition in (hardware.partitions if hardware else ())}
    if unknown and (len(named) > 1 or (hardware and hardware.partitions)):
        yield f"{site.name} has no partition {some(sorted(unknown))}: such jobs go where they fit"
    if hardware and hardware.partitions and values("partition").str.contains(",").any():
        yield f"{site.name}: a job that names several partitions is queued in only one of them"
    if hardware:
        return
    if "nodes" in jobs.columns and (jobs["nodes"] != jobs["cpus"]).any():
        yield f"{site.name} is a count of CPUs, so its jobs' numbers of nodes are not heeded"
    counts = GPU_COUNTS & set(jobs.columns)
    if counts and (wanting := len(jobs.filter(pl.any_horizontal(pl.col(counts) > 0)))):
        yield f"{site.name} has no GPUs, and {wanting:,} of its jobs need some: give it node_types"
