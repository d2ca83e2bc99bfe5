"""Works out the figures of summary.json, which docs/reference/results.md defines.

Means cover the jobs that ran, except those that are not *measured*, such as the jobs of a warm-up.
Figures are rounded, so that a run gives the same file on any number of threads.
"""

from collections.abc import Iterator
from typing import Any

import polars as pl

from peergrid.peers.outcome import Traffic
from peergrid.peers.records import Ending, State
from peergrid.policies.model.timebase import HOUR, SECOND
from peergrid.policies.protocols.registry import protocol_named
from peergrid.scenarios.columns import IS_MEASURED, column_or
from peergrid.scenarios.setup.setup import Setup
from peergrid.scenarios.spec.loading import short_source
from peergrid.scenarios.spec.own import label
from .energy import energy_of
from .faults import recovery_figures
from .history import History
from .parts import IS_WHOLE, with_parts_joined
from .tables import RAN, Tables
from .workflows import workflow_figures

FORMAT = 1
SLOWDOWN_BOUND = 10 * SECOND
# If a site has every other site as a partner, and there are at least this many, the summary says
# "all" in place of their names. That keeps the file small.
PARTNER_LISTS_UP_TO = 500
PERCENTILES = {"p90_wait": 0.9, "p95_wait": 0.95, "p99_wait": 0.99}

_WAIT = (pl.col("start") - pl.col("submit")) / SECOND
_RESPONSE = (pl.col("returned") - pl.col("submit")) / SECOND
_RUN = pl.col("served")
_SLOWDOWN = ((pl.col("finish") - pl.col("submit")) / _RUN.clip(SLOWDOWN_BOUND)).clip(1)
_AWAY = pl.col("away")
_BYTES = pl.col("input").cast(pl.Float64) + pl.col("output")


def summarize(
    setup: Setup,
    history: History,
    tables: Tables,
    faults: pl.DataFrame,
    workflows: pl.DataFrame | None,
    traffic: Traffic,
) -> dict[str, Any]:
    """Return the figures of the grid and of each site.

    `findings.sum_up` adds the summary's other keys.
    """
    whole = with_parts_joined(tables.jobs)
    jobs, is_pooled = whole.filter(IS_MEASURED & IS_WHOLE), setup.grid.protocol.pools_machines
    ran = jobs if jobs.select(RAN.all()).item() else jobs.drop(pl.selectors.string()).filter(RAN)
    is_away = (pl.col("site") != pl.col("home")) & (not is_pooled)
    ran = ran.with_columns(away=is_away)
    states = dict(jobs["state"].value_counts().rows())
    makespan = _makespan(jobs)
    work = tables.work().with_columns(away=is_away)
    used, work = Utilization(setup, tables, work), tables.of_measured_jobs(work)
    figures = ran.select(
        mean_wait=_WAIT.mean(),
        **wait_percentiles(_WAIT),
        max_wait=_WAIT.max(),
        mean_response=_RESPONSE.mean(),
        mean_bounded_slowdown=_SLOWDOWN.mean(),
        makespan=makespan,
        throughput=_ratio(pl.len() * (HOUR / SECOND), makespan),
        **{name: pl.lit(share) for name, share in used.of_grid().items()},
        migrated_job_share=_AWAY.mean().fill_null(0),
        migrated_data_share=(_BYTES.filter(_AWAY).sum() / _BYTES.sum()).fill_nan(0),
        transfer_share=((pl.col("transfer") / SECOND).sum() / _RESPONSE.sum()).fill_nan(0),
        blocked_job_share=(pl.col("blocked") > 0).mean().fill_null(0),
        mean_blocked=(pl.col("blocked") / SECOND).mean(),
    ).row(0, named=True)
    stays = tables.of_measured_jobs(tables.allocations)
    wasted = float(tables.of_measured_jobs(tables.waste())["wasted"].sum())
    unmeasured = whole.select((IS_WHOLE & ~IS_MEASURED).sum()).item()
    is_preempted = pl.col("is_suspended").fill_null(pl.col("ending") == Ending.PREEMPTED)
    own_bytes = dict(sorted(traffic.own_bytes.items()))
    energy = energy_of(setup, history, tables)
    sites = _sites(setup, jobs, ran, work, None if is_pooled else used)
    for name, more in (*_earnings(setup, tables), *energy.of_sites.items()):
        sites[name] |= more
    return _rounded(
        {
            "format": FORMAT,
            "source": short_source(setup.scenario.source),
            "policy": label(setup.scenario.grid.policy),
            "jobs": len(jobs),
            **({"unmeasured_jobs": unmeasured} if "is_measured" in jobs.columns else {}),
            "states": {state.label: states[state] for state in State if state in states},
            "skipped": dict(setup.diagnostics.skipped),
            "repaired": dict(setup.diagnostics.repaired),
            "completed_share": states.get(State.COMPLETED, 0) / len(jobs),
            "ran_share": len(ran) / len(jobs),
            **figures,
            "replans": int(jobs["losses"].sum()) - states.get(State.FAILED, 0),
            "preemptions": stays.select(is_preempted.sum()).item(),
            "wasted_cpu_seconds": wasted,
            "wasted_share": wasted and wasted / (wasted + float(work["work"].sum())),
            **recovery_figures(faults),
            **_cost_and_deadlines(jobs),
            **workflow_figures(workflows),
            **energy.of_grid,
            "messages": dict(sorted(traffic.sent.items())),
            **({"own_message_bytes": own_bytes} if own_bytes else {}),
            **_busiest(setup, traffic, tables.jobs),
            "sites": sites,
        }
    )


def wait_percentiles(wait: pl.Expr) -> dict[str, pl.Expr]:
    """Return each percentile of the waits by its key, interpolated between the two nearest jobs."""
    return {key: wait.quantile(share, "linear").round(6) for key, share in PERCENTILES.items()}


def is_shared(summary: dict[str, Any]) -> bool:
    """Return whether the run could differ from one under `local`."""
    return protocol_named(summary["policy"]).shares_jobs and len(summary["sites"]) > 1


class Utilization:
    """The share of each site's CPUs and GPUs that did useful work.

    It covers the makespan, or the part of it that is measured. All the work within that part
    counts, even that of jobs which are not measured themselves.
    """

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
        self._work = {
            "cpus": {site: cpus for site, cpus, _ in sums},
            "gpus": {site: gpus for site, _, gpus in sums},
        }

    def of_grid(self) -> dict[str, float | None]:
        sites = range(len(self._machines))
        speeds = [machine.speed for machine in self._machines]
        weighted = self._figures(dict(zip(sites, speeds, strict=True)))["utilization"]
        figures = self._figures(dict.fromkeys(sites, 1))
        return {"utilization": None, "weighted_utilization": weighted} | figures

    def of_site(self, site: int) -> dict[str, float | None]:
        return self._figures({site: 1})

    def _figures(self, weights: dict[int, float]) -> dict[str, float | None]:
        """Return the utilization of some sites together, given the weight of each by its number."""
        figures: dict[str, float | None] = {"utilization": None}
        for name, unit in (("utilization", "cpus"), ("gpu_utilization", "gpus")):
            size = sum(getattr(self._machines[s], unit) * weight for s, weight in weights.items())
            work = sum(self._work[unit].get(s, 0) * weight for s, weight in weights.items())
            if size and self._seconds > 0:
                figures[name] = work / (size * self._seconds)
        return figures


def _makespan(jobs: pl.DataFrame) -> float | None:
    length = jobs.select(pl.col("finish").filter(RAN).max() - pl.min("submit")).item()
    return None if length is None else float(length / SECOND)


def _cost_and_deadlines(jobs: pl.DataFrame) -> dict[str, Any]:
    """Return the jobs' total cost, and how many jobs had and met deadlines.

    These figures are left out if the run has no prices, or no deadlines.
    """
    figures: dict[str, Any] = {"cost": jobs["cost"].sum()} if "cost" in jobs.columns else {}
    if "deadline" in jobs.columns:
        is_in_time = pl.col("returned") <= (pl.col("deadline") * SECOND).round()
        met = jobs.filter(is_in_time, state=State.COMPLETED)
        figures |= {"deadlines": jobs["deadline"].count(), "deadlines_met": len(met)}
    return figures


def _earnings(setup: Setup, tables: Tables) -> Iterator[tuple[str, dict[str, float]]]:
    """Yield what each site with a varying price earned."""
    sites = enumerate(setup.plan.grid.sites)
    varying = {n: site.name for n, site in sites if site.meter and site.meter.price}
    if varying and tables.costs is not None:
        sums = dict(
            tables.of_measured_jobs(tables.costs).group_by("site").agg(pl.sum("cost")).rows()
        )
        yield from ((name, {"earned": sums.get(n, 0.0)}) for n, name in varying.items())


def _busiest(setup: Setup, traffic: Traffic, jobs: pl.DataFrame) -> dict[str, Any]:
    """Name the peer that served the most messages, with the share of the run it spent on them.

    Messages are not counted by job, so the figure includes any warm-up.
    """
    if not traffic.served or not (makespan := _makespan(jobs)):
        return {}
    peer = max(sorted(traffic.served), key=traffic.served.__getitem__)
    busy = traffic.served[peer] * setup.grid.settings.service_time / SECOND
    return {"busiest_peer": setup.grid.names[peer], "busiest_peer_load": busy / makespan}


def _ratio(amount: pl.Expr, whole: float | None) -> pl.Expr:
    return amount / whole if whole else pl.lit(None)


def _sites(
    setup: Setup,
    jobs: pl.DataFrame,
    ran: pl.DataFrame,
    work: pl.DataFrame,
    used: Utilization | None,
) -> dict[str, dict[str, Any]]:
    """Return each site's figures, by its name.

    A site's waits cover the jobs that were submitted there. Its utilization and lending cover the
    work that ran there.
    """
    grid = setup.grid
    submitted = dict(jobs["home"].value_counts().rows())
    as_home = ran.group_by("home").agg(
        pl.col("^cost$").sum(),
        pl.col("^wait$").mean(),
        ran=pl.len(),
        mean_wait=_WAIT.mean(),
        **wait_percentiles(_WAIT),
        max_wait=_WAIT.max(),
        mean_response=_RESPONSE.mean(),
    )
    units = {"cpu": pl.col("work")}
    if any(site.machine.gpus for site in grid.sites):
        units["gpu"] = pl.col("gpu_work") if "gpu_work" in work.columns else pl.col("work") * 0
    away = {unit: amount.filter(_AWAY).sum() for unit, amount in units.items()}
    as_borrower = work.group_by("home").agg(**away)
    as_runner = work.group_by("site").agg(pl.sum("work"), **away)
    borrowers = {row["home"]: row for row in as_borrower.iter_rows(named=True)}
    homes = {row["home"]: row for row in as_home.iter_rows(named=True)}
    runners = {row["site"]: row for row in as_runner.iter_rows(named=True)}
    sites = {}
    for number, site in enumerate(grid.sites):
        home, runner = homes.get(number, {}), runners.get(number, {})
        partners = grid.topology.partners(number)
        sites[site.name] = {
            "nodes": site.machine.nodes,
            "cpus": site.machine.cpus,
            **({"gpus": site.machine.gpus} if site.machine.gpus else {}),
            "partners": "all"
            if len(partners) == len(grid.sites) - 1 >= PARTNER_LISTS_UP_TO
            else [grid.names[partner] for partner in partners],
            "jobs": submitted.get(number, 0),
            "ran": home.get("ran", 0),
            **{
                key: home.get(key)
                for key in ("mean_wait", *PERCENTILES, "max_wait", "mean_response")
            },
            **(used.of_site(number) if used else {"utilization": None}),
            **{
                f"{way}_{unit}_seconds": row.get(unit, 0.0)
                for unit in units
                for way, row in (("lent", runner), ("borrowed", borrowers.get(number, {})))
            },
        }
        if home.get("wait") is not None:
            sites[site.name]["recorded_wait"] = home["wait"]
        if "cost" in jobs.columns:
            earned = runner.get("work", 0.0) * site.machine.price
            sites[site.name] |= {"earned": earned, "spent": home.get("cost", 0.0)}
    return sites


def _rounded(figures: dict[str, Any]) -> dict[str, Any]:
    """Round to 13 digits, since a sum's last digits depend on how threads share the work."""
    rounded = dict(figures)
    for key, value in figures.items():
        if isinstance(value, dict):
            rounded[key] = _rounded(value)
        elif isinstance(value, float):
            rounded[key] = float(f"{value:.13g}")
    return rounded
