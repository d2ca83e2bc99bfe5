"""Gives a site the outages, reservations and past use that Slurm's database has recorded.

The records have dates, so this comes after the logs are put on the scenario's clock. They belong to
the site, and so hold under every policy. Times are seconds on the scenario's clock.
"""

import math
from collections import defaultdict
from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl

from peergrid.scenarios.columns import column_or
from peergrid.scenarios.errors import some
from peergrid.scenarios.readers.hardware.database import Database, RecordedReservation
from peergrid.scenarios.readers.workloads.log import RECORDED_END
from peergrid.scenarios.spec.schema import Scenario
from .clusters import node_names
from .expanded import Diagnostics, ExpandedSite, NodeOutage, scheduler_keys

_START = pl.sum_horizontal("^(submit|wait)$")
# Slurm's records of a job's start and of a node's event may be this many seconds out of step.
_OUT_OF_STEP = 60
# The past use that sshare shows is traced back to the start of the log, but over no more than this
# many half-lives. Each half-life doubles any error in that use. It also halves how much that use
# still counts at the end of the log.
MOST_HALF_LIVES = 3
_COLLECTING = timedelta(hours=1)  # Collecting a long log may take this long.


def begin_with_collection(site: ExpandedSite, diagnostics: Diagnostics) -> None:
    """Apply what `peergrid collect` noted. This comes before the logs are put on one clock."""
    if not (site.described and (collection := site.described.database.collection)):
        return
    diagnostics.notices += [f"{site.name}: {gap.message}" for gap in collection.gaps]
    diagnostics.collected[site.name] = not collection.gaps
    if collection.hides_jobs:
        doubt = (
            f"Slurm hid other users' jobs when {site.name} was collected, so the site looks "
            "emptier than it was: have an operator collect it"
        )
        diagnostics.doubts.append(doubt)
        diagnostics.doubts_of_waits.append(doubt)
    log, since = site.log, collection.since.timestamp()
    if log and log.dated and len(log.jobs):
        first, last = log.jobs.select(first=pl.min("submit"), last=pl.max("submit")).row(0)
        if first < since < last:  # sacct lists an older job only if it lasted into the span.
            site.begins = max(since, log.begins or since)
            site.log = replace(log, begins=site.begins)


def add_records(site: ExpandedSite, scenario: Scenario, notices: list[str]) -> None:
    """Give the site its outages, reservations and past use, and send jobs to reservations."""
    database = site.described.database if site.described else Database()
    if database.events or database.reservations or database.use:
        if site.jobs is None or site.zero_date is None:
            notices.append(
                f"{site.name}: its node events, reservations and past use are left out, as it has "
                "no log with dates to place them by"
            )
        elif len(site.jobs):
            _place(site, site.jobs, site.zero_date, database, scenario, notices)
    if site.jobs is not None and "reservation" in site.jobs.columns:
        site.jobs = _with_reservations_as_queues(site, site.jobs, scenario, notices)


def _place(
    site: ExpandedSite,
    jobs: pl.DataFrame,
    zero: float,
    database: Database,
    scenario: Scenario,
    notices: list[str],
) -> None:
    ends = max(jobs.select(RECORDED_END.max()).item(), 0)
    taken = ends
    if collection := database.collection:
        taken = collection.collected_at.timestamp() - zero
    # If the log stops before sshare was run, it lacks some of the jobs that were billed.
    is_whole = not collection or collection.collected_at - collection.until <= _COLLECTING
    use = _use_at_zero(site, jobs, taken, database, scenario) if is_whole else {}
    if use and (described := site.described):
        users = [
            one | {"use": use.get((one["name"], one["account"]))}
            for one in described.scheduler["users"]
        ]
        site.described = replace(described, scheduler=described.scheduler | {"users": users})
    if not (database.events or database.reservations):
        return
    if not site.hardware:
        notices.append(
            f"{site.name}: its node events and reservations are left out, as its nodes have no "
            "names: list the output of `scontrol show nodes` too"
        )
        return
    if database.has_local_times:
        notices.append(
            f"{site.name}: the dates of its events and reservations state no zone, so they are "
            "taken as UTC. If its log has seconds since 1970, set workload.timezone"
        )
    names = set(node_names(site.hardware))
    site.outages = _outages(jobs, zero, ends, database, names)
    if not _states_no_reservations(site, scenario):
        site.reservations = _reservations(jobs, zero, ends, database)
    listed = {event.node for event in database.events}
    listed.update(node for one in site.reservations for node in one.nodes)
    if strange := sorted(listed - names):
        notices.append(
            f"{site.name}: events and reservations of these nodes are left out, as the site does "
            f"not have them: {some(strange)}"
        )


def _outages(
    jobs: pl.DataFrame, zero: float, ends: float, database: Database, names: set[str]
) -> list[NodeOutage]:
    """Return the spans in which nodes started no jobs. Nodes with the same span share an outage.

    Nothing is known of the time after the log's end, so every outage is over by then. Slurm
    sometimes fails to close an event, so an outage also ends if a job started on its node.
    """
    starts = _starts_by_node(jobs) if database.events else {}
    spans = defaultdict[str, list[list[float]]](list)
    for event in sorted(database.events, key=lambda event: event.start):
        start, end = event.start - zero, min(ends, (event.end or math.inf) - zero)
        if (own := starts.get(event.node)) is not None:
            later = own[own.searchsorted(start + _OUT_OF_STEP, "right") :]
            end = min([end, *later[:1].tolist()])
        if event.node in names and (start := max(start, 0)) < end:
            # Slurm begins a new event whenever a node's state or reason changes.
            if (earlier := spans[event.node]) and start <= earlier[-1][1]:
                earlier[-1][1] = max(earlier[-1][1], end)
            else:
                earlier.append([start, end])
    nodes = defaultdict[tuple[float, float], list[str]](list)
    for node, own_spans in spans.items():
        for start, end in own_spans:
            nodes[start, end].append(node)
    return [NodeOutage(*span, tuple(nodes[span])) for span in sorted(nodes)]


def _starts_by_node(jobs: pl.DataFrame) -> dict[str, np.ndarray]:
    if not {"node_list", "wait"} <= set(jobs.columns):
        return {}
    starts = jobs.drop_nulls(["node_list", "wait"]).select("node_list", start=_START)
    by_node = starts.explode("node_list").group_by("node_list").agg(pl.col("start").sort())
    return {node: own.to_numpy() for node, own in zip(*by_node, strict=True)}


def _states_no_reservations(site: ExpandedSite, scenario: Scenario) -> bool:
    return (scenario.scheduler.stated() | site.table.scheduler.stated()).get("reservations") == []


def _reservations(
    jobs: pl.DataFrame, zero: float, ends: float, database: Database
) -> list[RecordedReservation]:
    """Return the reservations that could have held up a job of the log.

    A reservation keeps its name only if jobs ran in it, and those reservations come first.
    """
    used = set(jobs["reservation"].drop_nulls()) if "reservation" in jobs.columns else set()
    # A job may have had to fit its whole time limit before a reservation, or within one.
    horizon = ends + jobs.select(pl.max("estimate")).item()
    found = [
        one._replace(
            name=one.name if one.name in used else "",
            start=max(one.start - zero, 0),
            end=min((one.end or math.inf) - zero, horizon),
        )
        for one in database.reservations
    ]
    in_time = (one for one in found if one.start < (one.end or 0))
    return sorted(in_time, key=lambda one: (not one.name, one.start))


def queue_of(reservation: str, site: ExpandedSite) -> str:
    """Return the queue that stands for a recorded reservation.

    It differs from the name of any partition, and of any other site's reservation.
    """
    return reservation and f"{reservation}@{site.name}"


def _with_reservations_as_queues(
    site: ExpandedSite, jobs: pl.DataFrame, scenario: Scenario, notices: list[str]
) -> pl.DataFrame:
    """Let each job that ran in a reservation ask for it, and hold the job until that begins."""
    named = pl.col("reservation")
    queues = {one["name"]: one["name"] for one in scheduler_keys(site, scenario)["reservations"]}
    queues |= {one.name: queue_of(one.name, site) for one in site.reservations}
    queues = {name: queue for name, queue in queues.items() if name}
    if count := len(jobs.filter(~named.is_in(list(queues)))):
        notices.append(
            f"{site.name}: {count:,} of its jobs ran in reservations that it does not have, so "
            "they queue like any other"
        )
    if not queues:
        return jobs.drop("reservation")
    queue = named.replace_strict(queues, default=None, return_dtype=pl.String)
    jobs = jobs.with_columns(queue=pl.coalesce(queue, "^queue$"))
    if site.reservations and "wait" in jobs.columns:
        opened = (
            jobs.select("reservation", start=_START)
            .with_row_index()
            .sort("start")
            .join_asof(_openings(site), on="start", by="reservation", check_sortedness=False)
            .sort("index")["opened"]
        )
        eligible = pl.max_horizontal(opened, "^eligible$")
        jobs = jobs.with_columns(eligible=pl.when(eligible > pl.col("submit")).then(eligible))
    return jobs.drop("reservation")


def _openings(site: ExpandedSite) -> pl.DataFrame:
    """Return the times at which reservations open.

    A reservation that was changed while it was open has several records, but opens only once.
    """
    open_until, rows = dict[str, float](), []
    for one in sorted(site.reservations, key=lambda one: one.start):
        if one.start > open_until.get(one.name, -1):
            rows.append((one.name, one.start, one.start))
        open_until[one.name] = max(open_until.get(one.name, 0), one.end or 0)
    schema = {"reservation": pl.String, "start": pl.Float64, "opened": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def _use_at_zero(
    site: ExpandedSite, jobs: pl.DataFrame, taken: float, database: Database, scenario: Scenario
) -> dict[tuple[str, str], float]:
    """Work out each user's use at time zero from the use that sshare showed at the time `taken`.

    That use includes the log's own jobs, which the simulation bills again. So their part is
    subtracted, and the decay of what is left is undone.
    """
    if not (database.use and {"user", "vo", "wait"} <= set(jobs.columns)):
        return {}
    keys = scheduler_keys(site, scenario)
    half_life = keys["half_life"]
    if taken - (site.begins or 0) > MOST_HALF_LIVES * half_life:
        return {}
    rate = math.log(2) / half_life
    factors = {qos["name"]: qos["usage_factor"] for qos in keys["qos"] or ()}
    price = pl.coalesce("^billing$", "cpus")
    if factors and "qos" in jobs.columns:
        price *= pl.col("qos").replace_strict(factors, default=1.0, return_dtype=pl.Float64)
    age_at_start = (taken - _START).clip(0)
    age_at_end = (age_at_start - column_or("runtime", 0)).clip(0)
    left = ((-rate * age_at_end).exp() - (-rate * age_at_start).exp()) / rate
    billed = jobs.group_by("user", "vo").agg((price * left).sum().alias("use"))
    logged = {(user, account): use for user, account, use in billed.rows()}
    growth = 2 ** min(taken / half_life, 20)
    older = {whose: use - logged.get(whose, 0) for whose, use in database.use.items()}
    return {whose: use * growth for whose, use in older.items() if use > 0}
