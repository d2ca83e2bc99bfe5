"""Works out the energy and carbon of a run. docs/simulate/energy.md states the model.

A node that is up draws its idle watts, and more in proportion to how much of it is in use. Power is
worked out for one *group* of nodes at a time. At a site that tracks which nodes a job gets, each
node is its own group. At any other site, all the nodes form one group.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from peergrid.peers import records as r
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.meter import KWH, Meter
from peergrid.policies.model.resources import GPU_PARTS
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.columns import column_or
from peergrid.scenarios.setup.setup import Setup
from .history import ATTEMPT, History
from .tables import Tables

ENERGY_FIGURES = {  # This gives the name and the unit of each figure, by its key in summary.json.
    "energy_kwh": ("energy", "kWh"),
    "carbon_kg": ("carbon", "kg"),
    "job_energy_kwh": ("jobs' energy", "kWh"),
    "job_carbon_kg": ("jobs' carbon", "kg"),
}
_CHANGES = {"group": pl.Int64, "time": pl.Int64, "used": pl.Float64, "up": pl.Float64}
_OUTAGES = (r.Killed, r.Restarted, r.TakenOver, r.Returned, r.Resized, r.NodeDown, r.NodeUp)


@dataclass(frozen=True)
class Energy:
    """The figures of energy and carbon, for the whole grid and by the name of each site."""

    of_grid: dict[str, Any]
    of_sites: dict[str, dict[str, float]]


def energy_of(setup: Setup, history: History, tables: Tables) -> Energy:
    """Return the run's energy and carbon, which are empty unless some site states its watts."""
    sites = setup.plan.grid.sites
    metered = {n: s.meter for n, s in enumerate(sites) if s.meter and s.meter.watts}
    if not metered or tables.pieces is None:
        return Energy({}, {})
    since, until = _span(setup, tables.jobs, tables.pieces)
    uses = _uses(tables, history).partition_by("site", as_dict=True)
    outages, of_sites = _outages(history), {}
    for number, meter in metered.items():
        machine = sites[number].machine
        used = _in_nodes(uses.get((number,)), machine)
        up = pl.DataFrame(
            _nodes_up(machine, outages.get(number, []), since), _CHANGES, orient="row"
        )
        whole = _summed(pl.concat([_changes(used), up]), machine, meter, (since, until))
        own = _summed(_changes(tables.of_measured_jobs(used)), machine, meter, None)
        of_sites[sites[number].name] = whole | {f"job_{key}": sum_ for key, sum_ in own.items()}
    known = {key: [s[key] for s in of_sites.values() if key in s] for key in ENERGY_FIGURES}
    totals: dict[str, Any] = {key: sum(sums) for key, sums in known.items() if sums}
    return Energy(totals | {"energy_seconds": (until - since) / SECOND}, of_sites)


def _span(setup: Setup, jobs: pl.DataFrame, pieces: pl.DataFrame) -> tuple[int, int]:
    """Return the times between which energy is measured.

    Utilization is measured over the same span, with one difference. This span lasts until the last
    attempt ends, even if that attempt's work was wasted.
    """
    since = setup.measured_from or jobs.select(pl.min("submit")).item()
    until = pieces.select(pl.max("end")).item() or since
    return since, max(since, min(until, setup.measured_until or until))


def _uses(tables: Tables, history: History) -> pl.DataFrame:
    """Return a row for each piece of an attempt, with the CPUs and GPUs that its job asked for.

    A piece is a time in which a job's size and speed do not change. At a site with named nodes, a
    piece has one row for each node that it ran on.
    """
    assert tables.pieces is not None
    asked = tables.jobs.select(
        "cpus", gpus=column_or("gpus", 0), most=pl.coalesce("^max_cpus$", "cpus")
    )
    taken = history.select(r.CpusTaken, node="node", node_cpus="amount")
    gpus = history.select(r.GpusTaken, node="node", node_gpus="amount")
    pools = history.pool_holdings().group_by(*ATTEMPT, "node").agg(pl.sum("parts"))
    taken = taken.join(gpus, [*ATTEMPT, "node"], "left").join(pools, [*ATTEMPT, "node"], "left")
    taken = taken.with_columns(node_gpus=pl.coalesce(pl.col("parts") / GPU_PARTS, "node_gpus", 0))
    taken = taken.with_columns(all_cpus=pl.sum("node_cpus").over(ATTEMPT))
    return tables.pieces.hstack(asked[tables.pieces["job"]]).join(taken, ATTEMPT, "left")


def _in_nodes(uses: pl.DataFrame | None, machine: Machine) -> pl.DataFrame:
    """Return how many nodes each row of `uses` keeps busy, which may be a fraction.

    The number is worked out from the row's CPUs and from its GPUs, and the larger one counts.
    """
    if uses is None:
        spans = dict.fromkeys(["job", "group", "start", "end"], pl.Int64)
        return pl.DataFrame(schema=spans | {"used": pl.Float64})
    cpus = pl.coalesce("part_cpus", "most")
    if cluster := machine.named_nodes:
        sizes = np.array([(kind.cpus, kind.gpus) for kind in cluster.types])
        group, size = pl.col("node"), [pl.lit(pl.Series(row)) for row in sizes[cluster.type_of].T]
        busy_share = (cpus / pl.col("all_cpus")).clip(0, 1)
        of_cpus = pl.col("node_cpus") * busy_share / size[0].gather(group)
        of_gpus = pl.col("node_gpus") / size[1].gather(group).clip(1)
    else:
        group, taken = pl.lit(0, pl.Int64), pl.col("slots") * machine.cpus_per_slot
        of_cpus = pl.min_horizontal(taken, cpus) / machine.cpus_per_node
        of_gpus = pl.col("gpus") * (machine.nodes / machine.gpus if machine.gpus else 0.0)
    # A job's pace is its speed, where 1 is normal. Jobs that take turns on a node run at a pace
    # below 1, and share its power in that proportion. A job that has grown may run at a pace above
    # 1, so the pace is clipped.
    used = pl.max_horizontal(of_cpus, of_gpus) * pl.col("pace").clip(0, 1)
    return uses.select("job", group.alias("group"), "start", "end", used=used)


def _changes(used: pl.DataFrame) -> pl.DataFrame:
    return pl.concat(
        used.select("group", time=edge, used=pl.col("used") * sign, up=0.0)
        for edge, sign in (("start", 1), ("end", -1))
    )


def _outages(history: History) -> dict[int, list[tuple[int, r.Record]]]:
    """Return each site's records of going down and coming up, with their times, in order."""
    kinds = [record.kind for record in _OUTAGES]
    by_site: dict[int, list[tuple[int, r.Record]]] = {}
    for row in history.stored[0].filter(pl.col("kind").is_in(kinds)).collect().iter_rows():
        by_site.setdefault(row[2], []).append((row[0], r.record_in(row)))
    return by_site


def _nodes_up(
    machine: Machine, outages: list[tuple[int, r.Record]], since: int
) -> Iterator[tuple[int, int, float, float]]:
    """Yield each change in the nodes that have power, as a row of `_CHANGES`.

    A kill that leaves the jobs running leaves the nodes on too.
    """
    is_named = bool(machine.named_nodes)
    up = dict.fromkeys(range(machine.nodes), 1.0) if is_named else {0: float(machine.nodes)}
    first, is_on = min(since, outages[0][0]) if outages else since, True
    is_displaced = False  # A site that restarts at another site leaves its own nodes off.
    yield from ((group, first, 0, nodes) for group, nodes in up.items())
    for time, record in outages:
        changed = {}
        match record:
            case r.Killed(keeps_jobs=False) if is_on:
                is_on = False
                yield from ((group, time, 0, -nodes) for group, nodes in up.items())
            case r.TakenOver() | r.Returned():
                is_displaced = type(record) is r.TakenOver
            case r.Restarted() if not (is_on or is_displaced):
                is_on = True
                yield from ((group, time, 0, nodes) for group, nodes in up.items())
            case r.Resized(slots=slots) if not is_named:
                changed = {0: slots / machine.slots_per_node}
            case r.NodeDown(node=node) | r.NodeUp(node=node) if is_named:
                changed = {node: float(type(record) is r.NodeUp)}
        yield from ((group, time, 0, n - up[group]) for group, n in changed.items() if is_on)
        up |= changed


def _summed(
    changes: pl.DataFrame, machine: Machine, meter: Meter, span: tuple[int, int] | None
) -> dict[str, float]:
    """Sum the energy and carbon within `span`, or over all the changes if it is None.

    A group's power stays the same from one of its changes to the next.
    """
    # Sorting by every column makes the sums the same for any order of records.
    changes = changes.sort(*_CHANGES)
    groups, start = changes["group"].to_numpy(), changes["time"].to_numpy()
    later = pl.col("time").shift(-1).over("group").fill_null(span[1] if span else pl.col("time"))
    end = changes.select(later).to_series().to_numpy()
    if span:
        start, end = start.clip(*span), np.maximum(start, end).clip(*span)
    used, up = changes.select(pl.col("used", "up").cum_sum().over("group").round(12)).to_numpy().T
    cluster = machine.named_nodes
    idle, busy = np.array(meter.watts)[cluster.type_of[groups] if cluster else 0].T
    watts = idle * up + (busy - idle) * used.clip(0, 1 if cluster else machine.nodes)
    sums = {"energy_kwh": float((watts * (end - start)).sum()) / KWH}
    if meter.carbon:
        sums["carbon_kg"] = float((watts * meter.carbon.integral(start, end)).sum()) / KWH / 1000
    return sums
