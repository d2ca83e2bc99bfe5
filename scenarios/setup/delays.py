"""Builds the model in which the holds and outages that the logs show stay as they were.

`delays_in_logs` collects them from one set-up. `with_delays` puts them into that set-up, or into a
changed one. Such a model has read the recorded waits, so its fit to them is no evidence.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import polars as pl
from msgspec import structs

from peergrid.peers.grid import SiteSpec
from peergrid.policies.model.nodes.cluster import Cluster
from peergrid.policies.model.timebase import SECOND, from_seconds
from peergrid.policies.scheduler.calendar import unreserved
from peergrid.policies.scheduler.rules import Reservation, Window
from peergrid.scenarios.columns import column_or
from .setup import Setup, replanned
from .waiting.causes import CAUSES

# These columns tell which job of a changed scenario is which job of the unchanged one.
JOB_KEY = ("site", "name", "repeat")


@dataclass(frozen=True)
class Delays:
    """The holds, caps and outages that kept the logs' jobs waiting. Times are seconds.

    `jobs` has a row for each job of the set-up, with the columns of JOB_KEY.
    Its other columns are null for a job with no `recorded` wait. The job was on hold for the first
    `hold` seconds of that wait, and spent `limit` of those at a cap that the scenario does not
    state. The hold ended `late_by` microseconds after the job's submission.

    `outages` has each site's rows of `Waiting.outages`, by the site's name.
    """

    jobs: pl.DataFrame
    outages: Mapping[str, pl.DataFrame]

    @property
    def are_found(self) -> bool:
        return bool(self.outages or self.jobs["hold"].sum())


def job_keys(setup: Setup) -> pl.DataFrame:
    """Return the columns of JOB_KEY. `repeat` tells apart a home's jobs that share a name."""
    homes = pl.Series(setup.grid.names).gather(setup.jobs["home"])
    repeat = pl.int_range(pl.len()).over("home", "name")
    return setup.jobs.select(site=homes, name="name", repeat=repeat)


def delays_in_logs(setup: Setup) -> Delays | None:
    """Return the delays, or None if no site has recorded waits."""
    if not setup.waiting:
        return None
    rows = setup.jobs.select("id", "home").partition_by("home", as_dict=True)
    found = pl.concat(own.jobs.hstack(rows[home,]) for home, own in setup.waiting.items())
    jobs = setup.jobs.select("id", "submit").join(found, "id", "left", maintain_order="left")
    # The model has the stated caps already, and a what-if may change them.
    until = pl.col("held_until")
    is_held = until > pl.col("stated_until")
    eligible = pl.col("limit_until") - pl.col("limit")
    jobs = jobs.select(
        recorded=pl.sum_horizontal(CAUSES, ignore_nulls=False),
        hold=(until - eligible) * is_held,
        limit=pl.col("limit") * (pl.col("limit_until") > pl.col("stated_until")),
        late_by=((until * SECOND).round().cast(pl.Int64) - pl.col("submit")).clip(0) * is_held,
    )
    names = setup.grid.names
    outages = {names[home]: own.outages for home, own in setup.waiting.items() if len(own.outages)}
    return Delays(job_keys(setup).hstack(jobs), outages)


def with_delays(setup: Setup, delays: Delays) -> Setup:
    """Return the set-up with these holds and outages.

    A logged hold replaces any hold that was drawn for the job. An outage becomes a reservation,
    which no job may run into, and which therefore kills none.
    """
    keys = job_keys(setup)
    if setup.scenario.workload.growth:  # A copy is held as its original was.
        keys = keys.with_columns(pl.col("name").str.replace(r"\+g\d+$", ""))
    holds = keys.join(delays.jobs, JOB_KEY, "left", maintain_order="left")["late_by"]
    if "part_of" in setup.jobs.columns:  # The last part has the job's name, but the first is held.
        last = pl.coalesce("part_of", "id")
        of_first = pl.when(last.is_first_distinct()).then(pl.lit(holds).gather(last))
        holds = setup.jobs.select(of_first).to_series()
    jobs = setup.jobs.with_columns(counted_hold=pl.coalesce(holds, column_or("counted_hold", 0)))
    sites = [_with_outages(site, delays.outages.get(site.name)) for site in setup.grid.sites]
    return replanned(setup, replace(setup.grid, sites=sites), jobs)


def _with_outages(site: SiteSpec, outages: pl.DataFrame | None) -> SiteSpec:
    if outages is None:
        return site
    added = (
        reservation
        for start, end, share, types in outages["start", "end", "share", "node_types"].iter_rows()
        for reservation in _reservations(site, from_seconds(start), from_seconds(end), share, types)
    )
    rules = structs.replace(site.rules, reservations=(*site.rules.reservations, *added))
    return replace(site, rules=rules)


def _reservations(
    site: SiteSpec, since: int, until: int, share: float, types: list[str]
) -> Iterator[Reservation]:
    """Yield reservations that take this share of those node types out of use for a time.

    The log shows the site's stated reservations as outages too, so those count towards the share.
    """
    machine, stated = site.machine, site.rules.reservations
    calendar = unreserved(stated, machine.slots, since, until)
    for start, end, free in zip(calendar.times, calendar.times[1:], calendar.free, strict=False):
        if start >= until:
            break
        window, nodes = Window(start, min(end, until) - start), tuple[int, ...]()
        slots = round(share * machine.slots) - (machine.slots - free)
        if cluster := machine.named_nodes:
            taken = {node for one in stated if one.window.span_at(start) for node in one.nodes}
            nodes = tuple(_nodes_down(cluster, share, types, taken))
            slots = sum(cluster.slots_by_node[node] for node in nodes)
        if slots > 0:
            yield Reservation("", window, slots, nodes)


def _nodes_down(cluster: Cluster, share: float, types: list[str], taken: set[int]) -> Iterator[int]:
    for kind, first in zip(cluster.types, cluster.first_nodes, strict=False):
        if kind.name in types:
            others = [node for node in range(first, first + kind.count) if node not in taken]
            yield from others[int(-((share - 1) * kind.count // 1)) :]


def may_escape_caps(before: Setup, after: Setup, delays: Delays) -> pl.Series:
    """Return which of the jobs that waited at a cap could run at another site after the change."""
    capped, found = set(before.jobs.filter(delays.jobs["limit"] > 0)["id"]), []
    if capped and after.grid.protocol.shares_jobs and not before.grid.protocol.shares_jobs:
        for home, jobs in before.plan.submissions.items():
            site = before.grid.sites[home]
            others = [other.machine for other in after.grid.sites if other.name != site.name]
            own = (job for job in jobs.jobs(home, site.machine.speed) if job.id in capped)
            found += [job.id for job in own if any(other.can_run(job) for other in others)]
    return before.jobs["id"].is_in(found)
