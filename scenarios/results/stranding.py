"""Closes the jobs that are still open when a run stops.

A job is *stranded* if faults that never end have cut it off from every site that could run it, or
if it waits for a stranded parent. A job is *open* while it has no outcome. An open job that is not
stranded means that the protocol stalled, and the run fails.
"""

from functools import cache
from graphlib import TopologicalSorter

import polars as pl

from peergrid.peers import records as r
from peergrid.peers.faults import NODE_FAULTS, Connectivity
from peergrid.peers.plan import Plan
from peergrid.peers.records import NOBODY, Row, State
from peergrid.policies.model.job import PLAIN, Job
from peergrid.policies.model.timebase import NEVER, SECOND
from peergrid.policies.model.units import show_duration
from peergrid.policies.protocols.layers.directory import Directory
from peergrid.scenarios.errors import RunError, some
from .history import History


class _GridAfterFaults:
    """The grid after all temporary faults have ended, when only the permanent faults remain."""

    def __init__(self, plan: Plan, history: History) -> None:
        self.grid = plan.grid
        lasting = [fault for fault in plan.faults if fault.end == NEVER]
        # A site that has been taken over runs no jobs, but is not gone.
        displaced = [takeover for takeover in plan.takeovers if takeover.end == NEVER]
        absorbed = plan.failover.absorbed if plan.failover else frozenset()
        endings = (f for f in lasting if f.kind in ("kill", "pause", "leave") and f not in absorbed)
        self.gone = {peer for fault in endings for peer in fault.peers}
        if plan.failover or any(fault.kind in NODE_FAULTS for fault in plan.faults):
            self.gone |= _never_back(history)
        self.cuts = Connectivity(plan.grid.topology, [*lasting, *displaced]).at(NEVER - 1)
        self.losses = [fault for fault in lasting if fault.kind == "loss" and fault.rate]
        self.shrinkings = [f for f in lasting if f.kind in ("nodes", "drain", *NODE_FAULTS)]
        self.shrinkings += displaced
        self.has_lost_any = bool(lasting or self.gone)
        self.within_reach = cache(self._within_reach)

    def strands(self, job: Job) -> bool:
        if job.home in self.gone:
            return True
        hubs = [peer for peer, spec in self.grid.services.items() if spec.is_essential]
        if hubs and not any(self._can_talk(job.home, hub) for hub in hubs):
            return True
        # A bag is a set of jobs with one budget. This job's part of the budget is not known, so any
        # permanent fault may have left it without a site that it can afford.
        if job.terms and job.terms.bag and self.has_lost_any:
            return True
        return not any(self._can_run(site, job) for site in self.within_reach(job.home))

    def _can_run(self, site: int, job: Job) -> bool:
        machine = self.grid.sites[site].machine
        faults = [fault for fault in self.shrinkings if fault.peers[0] == site]
        down = {node for fault in faults for node in fault.named}
        slots = machine.slots_without(sum(fault.nodes for fault in faults), down)
        return all(f.kind == "nodes" for f in faults) and machine.can_run_on(job, slots, down)

    def _can_talk(self, a: int, b: int) -> bool:
        is_lossy = any(not loss.peers or a in loss.peers or b in loss.peers for loss in self.losses)
        if b in self.gone or is_lossy:
            return False
        return self.cuts.path(a, b) is not None and self.cuts.path(b, a) is not None

    def _within_reach(self, home: int) -> set[int]:
        reached, frontier = {home}, [home]
        if not all(self._can_talk(home, peer) for peer in self.grid.peers_in(Directory)):
            return reached
        while frontier and self.grid.protocol.shares_jobs:
            for partner in self.grid.topology.partners(frontier.pop()):
                if partner not in reached and self._can_talk(home, partner):
                    reached.add(partner)
                    frontier.append(partner)
        return reached


def _never_back(history: History) -> set[int]:
    """Return the peers that were killed and never restarted.

    A site that has lost too many copies of its journal stays down, even after its fault has ended.
    """
    kinds = r.Killed.kind, r.Restarted.kind
    events = history.records.filter(pl.col("kind").is_in(kinds)).sort("time", maintain_order=True)
    latest = events.group_by("peer").agg(pl.last("kind")).filter(kind=r.Killed.kind)
    return set(latest.collect()["peer"])


def with_stranded(plan: Plan, history: History) -> History:
    """Return the history with an outcome added for each stranded job.

    Raise RunError if any other job is still open. The run has then reached its *stall limit*, which
    is how long it may go without any work.
    """
    settled = history.select(r.Concluded)["job"]
    if len(settled) >= history.header.jobs:
        return history
    is_open = pl.int_range(history.header.jobs, eager=True).is_in(settled.implode()).not_()
    open_ids = set(is_open.arg_true())
    after_faults = _GridAfterFaults(plan, history)
    stranded: list[Row] = []
    for home, submissions in plan.submissions.items():
        speed = plan.grid.sites[home].machine.speed
        jobs = {job.id: job for job in submissions.jobs(home, speed) if job.id in open_ids}
        parents = {id_: set((job.terms or PLAIN).after) & jobs.keys() for id_, job in jobs.items()}
        for id_ in TopologicalSorter(parents).static_order():
            if not parents[id_] <= open_ids or after_faults.strands(jobs[id_]):
                open_ids.remove(id_)
                outcome = r.Concluded(id_, 0, NOBODY, State.STRANDED)
                stranded.append(outcome.row(history.header.end, home))
    if open_ids:
        limit = show_duration(plan.stall_limit / SECOND)
        raise RunError(
            f"no job made progress for {limit}, the stall limit, "
            f"and these are still open: {some(history.job_names.gather(sorted(open_ids)))}"
        )
    return history.with_records(stranded)
