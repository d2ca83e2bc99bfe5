"""How much of each site's CPUs and GPUs did useful work."""

import polars as pl

from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.columns import column_or
from peergrid.scenarios.setup.setup import Setup
from .tables import RAN, Tables


class Utilization:
    """Over the makespan, or the part of it that is measured. All work within that part counts."""

    def __init__(self, setup: Setup, tables: Tables, work: pl.DataFrame) -> None:
        jobs, self._machines = tables.jobs, [site.machine for site in setup.plan.grid.sites]
        since, until = jobs.select(pl.min("submit"), pl.col("finish").filter(RAN).max()).row(0)
        work = work.select("job", "site", "work", gpus=column_or("gpu_work", 0))
        if until is not None and setup.measured_from is not None:
            since, until = setup.measured_from, min(until, setup.measured_until or until)
            start, finish = pl.col("start"), pl.col("finish")
            within = (finish.clip(upper_bound=until) - start.clip(since)) / (finish - start)
            share = jobs.select(within.clip(0, 1).fill_nan(0)).to_series()
            work = work.with_columns(pl.col("work", "gpus") * share.gather(work["job"]))
        self._seconds = 0 if until is None else (until - since) / SECOND
        sums = work.group_by("site").agg(pl.sum("work", "gpus")).rows()
        self._work = {site: (cpus, gpus) for site, cpus, gpus in sums}

    def of_grid(self) -> dict[str, float | None]:
        sites = range(len(self._machines))
        speeds = [machine.speed for machine in self._machines]
        weighted = self._figures(dict(zip(sites, speeds, strict=True)))["utilization"]
        figures = self._figures(dict.fromkeys(sites, 1))
        return {"utilization": None, "weighted_utilization": weighted} | figures

    def of_site(self, site: int) -> dict[str, float | None]:
        return self._figures({site: 1})

    def _figures(self, weights: dict[int, float]) -> dict[str, float | None]:
        figures: dict[str, float | None] = {"utilization": None}
        for place, name in enumerate(("utilization", "gpu_utilization")):
            sizes = ((self._machines[s].cpus, self._machines[s].gpus)[place] for s in weights)
            size = sum(size * weight for size, weight in zip(sizes, weights.values(), strict=True))
            work = sum(self._work.get(s, (0, 0))[place] * weight for s, weight in weights.items())
            if size and self._seconds > 0:
                figures[name] = work / (size * self._seconds)
        return figures
