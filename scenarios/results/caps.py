"""Works out which caps of queues, QOS and associations each job was under.

The history stores this, so that the audit and `peergrid explain` can check limits without the
scenario. A *claim* is one cap that a job counts towards, with the amount that the job takes of it.
"""

from collections.abc import Iterator, Set
from typing import Any

import numpy as np
import polars as pl

from peergrid.peers import records as r
from peergrid.policies.model.admission import OPEN_QUEUE, Bound
from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.timebase import NEVER, SECOND
from peergrid.policies.model.units import show_duration
from peergrid.scenarios.setup.accounting import UNITS
from peergrid.scenarios.setup.setup import Setup
from .history import CLAIMS, History, StoredCap


def describe_cap(bound: Bound) -> str:
    """Describe a cap as the scenario states it, such as `max_cpus = 4 of QOS normal`."""
    cap = bound.cap
    most = cap.most // UNITS.get(cap.measure, 1)
    value = show_duration(cap.most / SECOND) if cap.measure == "time" else most
    return f"{cap.key} = {value} of {bound.owner}"


def jobs_with_ids(setup: Setup, ids: Set[int]) -> Iterator[Job]:
    """Yield the `Job` of each of these ids, as its home site was given it."""
    for home in setup.jobs["home"].gather(list(ids)).unique():
        jobs = setup.plan.submissions[home].jobs(home, setup.grid.sites[home].machine.speed)
        yield from (job for job in jobs if job.id in ids)


def claims_of(setup: Setup, history: History) -> tuple[list[StoredCap], pl.Series | None]:
    """Return the caps, and each job's claims at the sites where it ran or was rejected."""
    machines = {
        number: site.machine
        for number, site in enumerate(setup.plan.grid.sites)
        if site.machine.admission and site.machine.admission.has_caps
    }
    if not (machines and setup.plan.submissions):
        return [], None
    sites = dict(
        _places(history).filter(pl.col("site").is_in(machines)).group_by("job").all().rows()
    )
    caps: dict[StoredCap, int] = {}
    # Jobs of one kind have the same claims. This maps each kind to its row in `claims`.
    kinds: dict[tuple[Any, ...], int] = {}
    claims: list[list[dict[str, int | None]]] = [[]]
    rows = np.zeros(len(setup.jobs), np.int64)
    for job in jobs_with_ids(setup, sites.keys()):
        places: list[int] = sorted(sites[job.id])
        kind = job.home, job.request, job.estimate, job.terms, *places
        if kind not in kinds:
            kinds[kind] = len(claims)
            found = (one for site in places for one in _claims(site, machines[site], job))
            claims.append([{"cap": caps.setdefault(c, len(caps)), "amount": a} for c, a in found])
        rows[job.id] = kinds[kind]
    return list(caps), pl.Series(claims, dtype=CLAIMS).gather(rows)


def _places(history: History) -> pl.DataFrame:
    """Return each job with each site where it started or was rejected.

    Jobs that ran in parts, or went on from a checkpoint, are left out, because such an attempt does
    not have the size of the whole job.
    """
    started = history.select(r.Started, site="peer").select("job", "site")
    outcomes = history.select(r.Concluded, site="peer", state="state")
    rejected = outcomes.filter(state=r.State.REJECTED).select("job", "site")
    changed = pl.concat(history.select(record) for record in (r.Checkpointed, r.PartAwarded))
    return pl.concat([started, rejected]).unique().join(changed, "job", "anti")


def _claims(site: int, machine: Machine, job: Job) -> Iterator[tuple[StoredCap, int | None]]:
    """Yield the job's claims at one site.

    Each claim is a cap and an amount. If the amount is None, readers take the job's number of CPUs
    from the history instead.
    """
    assert machine.admission
    if (width := machine.width(job)) is None:
        if bound := machine.barred_by(job):
            yield StoredCap(site, describe_cap(bound), "", bound.cap.most, True, 1), NEVER
        return
    fit = machine.fit(job)
    queue = machine.admission.route(job, machine.duration(job, job.estimate)) or OPEN_QUEUE
    size = machine.size(job, fit, width)
    for bound in machine.admission.bounds(job, queue, fit.partition.name if fit else ""):
        shared_by, measure = str(bound.limit.whose) if bound.limit else "", bound.cap.measure
        most, per_slot = bound.cap.most, machine.cpus_per_slot
        counts_nodes = bool(measure == "nodes" and shared_by and machine.named_nodes)
        if measure == "nodes" and not machine.named_nodes:
            # This cap can never bind, however many jobs take turns on a node.
            if most >= machine.nodes:
                continue
            measure, most = "cpus", most * machine.cpus_per_node
        # The components of a heterogeneous job may spread over any number of nodes.
        if counts_nodes and job.request.components:
            continue
        is_on_record = measure == "cpus" and not (fit and fit.most_cpus > most)
        cap = StoredCap(
            site, describe_cap(bound), shared_by, most, bound.binds, per_slot, counts_nodes
        )
        yield cap, None if is_on_record else size[measure]
