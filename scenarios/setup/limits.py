"""Refuses work that is too large before any of it starts.

Time is counted in microseconds in 64 bits, which limits how long a run may last.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from peergrid.peers.grid import Grid
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.spec.schema import Scenario

MAX_RUN_SECONDS = 4e12  # This is a little less than `timebase.NEVER`.
MAX_CHAOS_RUNS = 100_000
_YEAR = 365.25 * 86400


def check_chaos_runs(runs: int, option: str) -> None:
    if runs > MAX_CHAOS_RUNS:
        raise InputError(
            f"{option}: {runs:,} is over the limit of {MAX_CHAOS_RUNS:,} chaos runs at a time"
        )


def check_limits(scenario: Scenario, grid: Grid, jobs: pl.DataFrame) -> None:
    """Refuse a scenario whose jobs or transfers could outlast the clock.

    This assumes the worst case, since a run that overflowed half-way would have no result.
    """
    machines = [site.machine for site in grid.sites]
    work = _seconds_of_work(grid, jobs)
    _check(scenario, work.max(), "at one site, the jobs could run for", "check their run times")
    do_move = grid.protocol.shares_jobs and len(machines) > 1
    slowdown = max(1 / _slowest_node(machine) for machine in machines)
    if do_move:
        speeds = [m.speed * _slowest_node(m) for m in machines if m.cpus]
        slowdown = max(machine.speed for machine in machines) / min(speeds, default=1.0)
    longest = jobs.select(pl.max_horizontal("runtime", "estimate").max()).item() / SECOND
    _check(
        scenario,
        max(longest, work.sum() if do_move else work.max()) * slowdown,
        "on the slowest nodes, the jobs could run for",
        "check their run times, and the speeds of sites and nodes",
    )
    if do_move:
        data = jobs.select(pl.sum_horizontal(pl.col("input", "output").cast(pl.Float64)).sum())
        network = scenario.network
        _check(
            scenario,
            data.item() / min(network.wan_bandwidth, network.lan_bandwidth),
            "moving the jobs' data could take",
            "check their sizes and the network's bandwidth",
        )


def _slowest_node(machine: Machine) -> float:
    return min(kind.speed for kind in machine.cluster.types) if machine.cluster else 1.0


def _seconds_of_work(grid: Grid, jobs: pl.DataFrame) -> NDArray[np.float64]:
    """Return, for each site, the most seconds for which its own jobs could keep it busy.

    While any job waits, fewer CPUs are free than the widest job needs. That gives a lower bound on
    the CPUs in use, and so an upper bound on the time. With dependencies or node types the bound
    does not hold, so each job is assumed to run alone.
    """
    machines = [site.machine for site in grid.sites]

    def at_home(values: list[int]) -> pl.Expr:
        return pl.lit(pl.Series(values, dtype=pl.Float64)).gather("home")

    slot = at_home([machine.cpus_per_slot for machine in machines])
    each = jobs.select(
        "home",
        seconds=pl.col("runtime") / SECOND,
        taken=(pl.col("cpus") / slot).ceil() * slot,
        size=at_home([machine.cpus for machine in machines]),
    )
    busy = (pl.col("size") - pl.max("taken") + 1).clip(1)
    may_run_alone = "after" in jobs.columns or any(machine.cluster for machine in machines)
    share = 1.0 if may_run_alone else (pl.col("taken") / busy).clip(0, 1)
    return each.group_by("home").agg((pl.col("seconds") * share).sum())["seconds"].to_numpy()


def _check(scenario: Scenario, seconds: float, what: str, fix: str) -> None:
    if seconds > MAX_RUN_SECONDS:
        raise InputError(
            f"{scenario.source}: {what} {seconds / _YEAR:,.0f} years, over the limit of "
            f"{MAX_RUN_SECONDS / _YEAR:,.0f}: {fix}"
        )
