"""Explains the recorded waits of every site of a grid, with all that the scenario knows of it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from peergrid.peers.faults import Fault
from peergrid.peers.grid import Grid
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.setup.eligibility import as_logged
from peergrid.scenarios.setup.expanded import ExpandedSite
from peergrid.scenarios.setup.jobs import job_table
from peergrid.scenarios.spec.schema import WorkloadTable
from .causes import Waiting, explain_waits
from .stated import stated_of


@dataclass(frozen=True)
class LogEdges:
    """What is known of the time before and after each site's jobs, by the site's number."""

    # These jobs of the log are not simulated. They shared the real machine with those that are.
    cut_jobs: dict[int, pl.DataFrame] = field(default_factory=dict)
    begins: dict[int, float] = field(default_factory=dict)  # See `Stated.begins`.

    @classmethod
    def of(cls, sites: Sequence[ExpandedSite], workload: WorkloadTable) -> "LogEdges":
        cut_jobs = {
            home: job_table([replace(site, jobs=site.cut_jobs)], workload).with_columns(home=home)
            for home, site in enumerate(sites)
            if site.cut_jobs is not None and len(site.cut_jobs)
        }
        return cls(cut_jobs, {n: site.begins for n, site in enumerate(sites) if site.begins})


def explain_sites(
    grid: Grid, jobs: pl.DataFrame, edges: LogEdges, faults: Sequence[Fault]
) -> dict[int, Waiting]:
    """Return the waiting of each site that has recorded waits, by the site's number."""
    if "wait" not in jobs.columns:
        return {}
    faults_at = defaultdict[int, list[Fault]](list)
    for fault in faults:
        for peer in fault.peers:
            faults_at[peer].append(fault)
    timed = as_logged(jobs).filter(pl.col("wait").count().over("home") > 0)
    cut, found = edges.cut_jobs, {}
    for (home,), own in timed.group_by("home", maintain_order=True):
        log = pl.concat([own, cut[home]], how="diagonal_relaxed") if home in cut else own
        log = log.with_columns(pl.col("submit", "runtime", "estimate") / SECOND)
        site = grid.sites[home]
        stated = stated_of(log, home, site, faults_at[home])
        waiting = explain_waits(log, site.machine, replace(stated, begins=edges.begins.get(home)))
        found[home] = replace(waiting, jobs=waiting.jobs.head(len(own)))
    return found
