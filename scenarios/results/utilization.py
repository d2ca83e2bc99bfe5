"""How much of each site's CPUs and GPUs did useful work."""

import polars as pl

from peergrid.policies.timebase import SECOND
from peergrid.scenarios.setup.setup import Setup
from .tables import Tables


class Utilization:
    """Over the makespan; or from where the logs' span begins, if they have stragglers."""

    def __init__(self, setup: Setup, tables: Tables, work: pl.DataFrame, makespan: float) -> None:
        jobs, self._seconds = tables.jobs, makespan
        self._machines = [site.machine for site in setup.plan.grid.sites]
        work = work.select("job", "site", "work")
        if (since := setup.measured_from) is not None:
            self._seconds -= (since - jobs["submit"].to_numpy().min().item()) / SECOND
            after = (pl.col("finish") - since) / (pl.col("finish") - pl.col("start"))
            share = jobs.select(after.clip(0, 1).fill_nan(0)).to_series()
            work = work.with_columns(pl.col("work") * share.gather(work["job"]))
        gpus = (jobs["gpus"] / jobs["cpus"]).gather(work["job"]) if "gpus" in jobs.columns else 0
        by_site = work.with_columns(gpus=pl.col("work") * gpus).group_by("site")
        sums = by_site.agg(pl.sum("work", "gpus")).rows()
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
