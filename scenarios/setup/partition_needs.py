"""What jobs must tell for the rules of a partition to apply: their tasks, and their memory.

A log that is silent on these is not held to those rules.
"""

from collections.abc import Sequence

import polars as pl

from peergrid.scenarios.columns import column_or
from .expanded import ExpandedSite
from .jobs import with_defaults


def with_tasks(jobs: pl.DataFrame, sites: Sequence[ExpandedSite]) -> pl.DataFrame:
    """Only `one_task_per_core` needs them. Unless a job states its tasks, each CPU is one.

    A job whose start is recorded is left alone, since its log counts the CPUs that it was given.
    """
    if not any(p.one_task_per_core for s in sites if s.hardware for p in s.hardware.partitions):
        return jobs.drop("tasks", strict=False)
    is_request = column_or("wait", None).is_null()
    return jobs.with_columns(tasks=pl.coalesce("^tasks$", pl.when(is_request).then("cpus")))


def with_memory_rules(
    site: ExpandedSite, jobs: pl.DataFrame, sites: Sequence[ExpandedSite], notices: list[str]
) -> pl.DataFrame:
    """Settles which jobs ask for all of a node's memory, and which are known to ask for none."""
    if "all_memory" in jobs.columns:
        # Unless the cluster's own files tell what memory it counts, all of it is a whole node.
        jobs = jobs.drop("exclusive" if site.table.hardware else "all_memory")
        jobs = with_defaults(site, jobs, ["exclusive"])
    if not any(map(_gives_all_memory, sites)):
        return jobs.drop("omits_memory", strict=False)
    has_none = (column_or("memory", 0) <= 0) & ~column_or("all_memory", False)
    is_told = column_or("omits_memory", False) | bool(site.source and site.source.memory == 0)
    jobs = jobs.with_columns(omits_memory=pl.when(has_none & is_told).then(True))
    if _gives_all_memory(site):
        rule = "where a partition has no default, Slurm gives such a job all of its nodes' memory"
        if count := jobs["omits_memory"].count():
            notices.append(f"{site.name}: {count:,} of its jobs ask for no memory, and {rule}")
        elif not site.states("memory") and jobs.select(has_none.all()).item():
            notices.append(
                f"{site.name}: its workload tells nothing of memory, so memory limits none of its "
                f"jobs. If they asked for none, then {rule}. For that: "
                f"--set site.{site.table.name}.workload.memory=0"
            )
    return jobs


def _gives_all_memory(site: ExpandedSite) -> bool:
    hardware = site.hardware
    return bool(
        hardware
        and any(partition.memory_per_node == "all" for partition in hardware.partitions)
        and (site.table.memory_per_node or any(kind.memory for kind in hardware.node_types))
    )
