"""What set-up knows of each actual site, and of the rows that it has read."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from peergrid.scenarios.readers.hardware.hardware import Hardware
from peergrid.scenarios.readers.workloads.log import Log
from peergrid.scenarios.spec.schema import SiteTable
from peergrid.scenarios.spec.workload import Source


@dataclass
class Intake:
    skipped: Counter[str] = field(default_factory=Counter)
    repaired: Counter[str] = field(default_factory=Counter)
    notices: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # why a gain cannot be trusted, and the fix


@dataclass
class ExpandedSite:
    name: str
    table: SiteTable
    jobs: pl.DataFrame | None = None
    source: Source | None = None
    log: Log | None = None
    stated_cpus: int | None = None  # by its log
    begins: float | None = None  # where its work does after any stragglers, on the scenario's clock
    time_of_week: float | None = None  # at time zero, in seconds since its own Monday midnight
    zero_date: float | None = None  # of the scenario's time zero by its log, in seconds since 1970
    measured_from: float | None = None  # if it has a warm-up
    nodes: int = 0
    cpus_per_node: int = 1  # the mean, if they differ
    hardware: Hardware | None = None  # unless it is a plain count of nodes

    def states(self, *columns: str) -> bool:
        """Whether some job has a value in one of these columns, or gets one by default."""
        if any(getattr(self.source, c, None) for c in columns if c in Source.model_fields):
            return True
        jobs = self.jobs
        return jobs is not None and any(c in jobs.columns and jobs[c].count() for c in columns)
