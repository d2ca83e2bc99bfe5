"""Finds data that arrived though partitions left it too little time. It knows nothing of routes."""

from collections.abc import Iterator

import polars as pl

from peergrid.peers import records as r
from peergrid.peers.plan import Plan
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.results.history import ATTEMPT, History
from peergrid.topology.routes import Topology


def crossed_a_partition(plan: Plan, history: History) -> list[int]:
    """The jobs with such an input or output."""
    if plan.grid.network is None:
        return []
    jobs = {
        job.id: job
        for home, submissions in plan.submissions.items()
        for job in submissions.jobs(home, plan.grid.sites[home].machine.speed)
    }
    found = set()
    for is_output, id_, site, began, ended in _transfers(history):
        job = jobs[id_]
        ends, size = ((site, job.home), job.output) if is_output else ((job.home, site), job.input)
        needed = size / _most_bandwidth(plan.grid.topology, *ends) * SECOND
        if _time_connected(plan, *ends, began, ended) + 1 < needed:
            found.add(id_)
    return sorted(found)


def _transfers(history: History) -> Iterator[tuple[bool, int, int, int, int]]:
    """Each with the widest span that it can have had. A part moves only some of a job's data."""
    parts = history.select(r.PartAwarded)
    for is_output, first, last in ((False, r.Queued, r.Staged), (True, r.Ended, r.Shipped)):
        begins = history.select(first, began="time")
        spans = history.select(last, site="peer", ended="time").join(begins, ATTEMPT)
        spans = spans.join(parts, ATTEMPT, how="anti")
        spans = spans.group_by(*ATTEMPT, "site").agg(pl.min("began"), pl.max("ended"))
        for id_, _, site, began, ended in spans.rows():
            yield is_output, id_, site, began, ended


def _most_bandwidth(topology: Topology, source: int, target: int) -> float:
    if topology.share_a_lan(source, target):
        return topology.lan_bandwidth
    stated = topology.graph.edges(data="bandwidth", default=0) if topology.graph else ()
    return max([topology.wan_bandwidth, *(bandwidth for _, _, bandwidth in stated)])


def _time_connected(plan: Plan, source: int, target: int, began: int, ended: int) -> int:
    connected, time = 0, began
    for fault in sorted(plan.faults, key=lambda fault: fault.start):
        from_inside, to_inside = source in fault.peers, target in fault.peers
        is_between = from_inside != to_inside and (from_inside or not fault.one_way)
        if fault.kind == "partition" and is_between and fault.start < ended:
            connected += max(0, fault.start - time)
            time = max(time, fault.end)
    return connected + max(0, ended - time)
