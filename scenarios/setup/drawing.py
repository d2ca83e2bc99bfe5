"""Gives each site its jobs, which are drawn from a model or taken from a log.

Each site has a random generator of its own, which depends only on the seed and the site's name. So
the jobs of a large grid can be drawn in several processes, and come out the same as in one.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from peergrid.peers.outcome import Call
from peergrid.policies.model.chance import digest
from peergrid.policies.model.units import SECONDS
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.workloads.adjusting import grown, with_drawn_vos, with_mapped_vos
from peergrid.scenarios.readers.workloads.models import draw_bag, draw_lublin
from peergrid.scenarios.spec.schema import Scenario
from peergrid.scenarios.spec.workload import Bag, LogFile, Lublin, Model
from peergrid.topology.split import split
from .expanded import Diagnostics, ExpandedSite, with_defaults
from .requests import with_components_merged, with_gpu_shares, with_memory_rules, with_tasks
from .spans import within_span

# Fewer sites than this are drawn sooner than another process could start.
FEWEST_SITES_TO_SHARE_OUT = 2_000
FEWEST_SITES_EACH = 250

# This holds the jobs of some consecutive sites in one table, and each site's number of jobs. One
# table passes between processes far faster than thousands of small ones.
Drawn = tuple[pl.DataFrame, list[int]]


class Workers(NamedTuple):
    """Some processes, and a function that makes one call in each and returns the values."""

    most: int
    map: Callable[[Sequence[Call]], list[Any]]


HERE = Workers(1, lambda calls: [function(*arguments) for function, arguments in calls])


def give_jobs(
    sites: Sequence[ExpandedSite], scenario: Scenario, diagnostics: Diagnostics, workers: Workers
) -> None:
    """Set the `jobs` of each site that has a workload."""
    clusters = _distinct_clusters(sites)
    for site in sites:
        if not isinstance(site.source, Model):
            site.jobs = _jobs_of(site, clusters, scenario, diagnostics)
    modelled = [site for site in sites if isinstance(site.source, Model)]
    count = min(workers.most, len(modelled) // FEWEST_SITES_EACH)
    if count < 2 or len(modelled) < FEWEST_SITES_TO_SHARE_OUT:
        workers, count = HERE, 1
    parts = split([1] * len(modelled), count)
    calls = [(_draw, ([modelled[at] for at in part], clusters, scenario)) for part in parts]
    waiting = iter(modelled)
    for drawn, said in workers.map(calls):
        diagnostics.notices += said.notices
        diagnostics.repaired += said.repaired
        for jobs, lengths in drawn:
            for length, end in zip(lengths, accumulate(lengths), strict=True):
                next(waiting).jobs = jobs.slice(end - length, length)


def _draw(
    sites: Sequence[ExpandedSite], clusters: Sequence[ExpandedSite], scenario: Scenario
) -> tuple[list[Drawn], Diagnostics]:
    diagnostics, drawn = Diagnostics(), []
    tables = (_jobs_of(site, clusters, scenario, diagnostics) for site in sites)
    each = (jobs for jobs in tables if jobs is not None)
    for _, run in groupby(each, key=lambda jobs: (jobs.columns, jobs.dtypes)):
        alike = list(run)
        drawn.append((pl.concat(alike, rechunk=True), list(map(len, alike))))
    return drawn, diagnostics


def _distinct_clusters(sites: Sequence[ExpandedSite]) -> list[ExpandedSite]:
    """Return the sites that have node types, but only one of those that a table states alike.

    Each site's requests depend on what hardware the grid has, and a grid may have 100,000 sites.
    Their logs are left out, so that these sites are cheap to send to another process.
    """
    clusters = {}
    for site in sites:
        if site.hardware:
            is_stated = bool(site.table.node_types or site.table.hardware)
            clusters[is_stated, site.table.name if is_stated else site.name] = site
    return [replace(site, jobs=None, log=None) for site in clusters.values()]


def _jobs_of(
    site: ExpandedSite,
    clusters: Sequence[ExpandedSite],
    scenario: Scenario,
    diagnostics: Diagnostics,
) -> pl.DataFrame | None:
    """Draw or take the site's jobs, complete their requests, and keep the jobs that run."""
    workload, source, jobs = scenario.workload, site.source, site.jobs
    key = f"site.{site.table.name}.workload"
    rng = np.random.default_rng(digest(scenario.seed, site.name, "workload"))
    if isinstance(source, Bag):
        jobs = draw_bag(source, workload.scale)
    elif isinstance(source, Lublin):
        cycle = workload.daily_cycle if source.daily_cycle is None else source.daily_cycle
        try:
            # Added nodes must meet the same jobs.
            nodes, cpus = site.size_before or (site.nodes, site.cpus_per_node)
            if not (nodes := source.nodes or nodes):
                raise ValueError("a site without nodes must give the model some: nodes = 64")
            begins = site.begins or 0
            hour = (begins + (site.time_of_week or 0)) % SECONDS["d"]
            jobs = draw_lublin(source, nodes, cpus, workload.scale, cycle, rng, hour)
            if begins:
                jobs = jobs.with_columns(pl.col("submit") + begins)
        except ValueError as error:
            raise InputError(f"{scenario.source}: {key}: {error}") from None
    if jobs is None:
        return None
    jobs = with_defaults(site, jobs, ("gpus", "gpu_shards", "memory"))
    jobs = with_gpu_shares(site, jobs, clusters, diagnostics.notices)
    jobs = with_tasks(with_memory_rules(site, jobs, clusters, diagnostics.notices), clusters)
    if "component_of" in jobs.columns:
        jobs = with_components_merged(jobs, diagnostics.repaired)
    if isinstance(source, Model) and source.vos and len(jobs):
        jobs = with_drawn_vos(jobs, source.vos, rng)
    elif isinstance(source, LogFile) and source.vos:
        try:
            jobs = with_mapped_vos(jobs, source.vos)
        except ValueError as error:
            raise InputError(f"{scenario.source}: {key}.vos: {error}") from None
    if "id" not in jobs.columns:
        jobs = jobs.with_row_index("number", offset=1)
    jobs = within_span(site, jobs, workload, rng, diagnostics)
    if not workload.growth or jobs.is_empty():
        return jobs
    rng = np.random.default_rng(digest(scenario.seed, site.name, "growth"))
    # The recorded waits belong to another load, so they cannot be compared with this run's.
    return grown(jobs.drop("wait", strict=False), workload.growth, rng, site.begins)
