"""Carrying on in a new process, from journals alone. The real-time engine needs this."""

from peergrid.peers import records as r
from peergrid.peers.event_queue import FAULT
from peergrid.peers.outbox import Signal, Start
from peergrid.peers.ports import open_runs
from peergrid.policies.model.resources import Allocation
from .faulty_runtime import FaultyRuntime


def revive(runtime: FaultyRuntime, since: int, now: int, was_planned: bool) -> None:
    """The old process ran every event before `since`. The peer counts as down until `now`."""
    saved, counters, backend = runtime.journal.read(), runtime.counters, runtime.backend
    kinds = [row[1] for row in saved.rows]
    runtime.incarnation = kinds.count(r.Restarted.kind)
    counters.outcomes += kinds.count(r.Concluded.kind)
    counters.open -= kinds.count(r.Concluded.kind)
    runtime.expect(next((job for job in runtime.future_jobs if job.id not in saved.jobs), None))

    for (id_, attempt), run in open_runs(saved.rows).items():
        job = saved.jobs[id_]
        limit = runtime.plan.grid.sites[runtime.id].machine.duration(job, job.estimate, run.shares)
        allocation = Allocation(run.slots, run.shares)
        backend.start(Start(run.started, job, attempt, allocation, limit, run.deadline))
        for time, paced in run.paces:
            backend.signal(
                Signal(time, job, attempt, Allocation(paced.slots, run.shares), paced.rate)
            )
        if not was_planned:  # the work died too, at a time that nobody knows
            backend.cut_short(backend.runs[id_], now, r.Ending.LOST)

    runtime.schedule_faults(since)
    runtime.outages += 1
    runtime.died_unplanned = not was_planned
    runtime.events.add(now + 1, FAULT, runtime.id, runtime.number(), runtime.end_outage, None)
